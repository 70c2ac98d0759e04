"""Under every lm-eval backend, a reply gets the verdict that `ubench run` gives it."""

from importlib.metadata import distribution

import pytest
import torch
from aiohttp import web
from lm_eval.models.huggingface import HFLM
from lm_eval_runs import UNIQUE_NAMES, LmEvalRun, ScriptedBackend
from saved_models import make_byte_tokenizer, save_model, save_scripted_model
from transformers import T5Config, T5ForConditionalGeneration

from ubench_tasks import load, run
from ubench_tasks.benchmarks.benchmark import build_answer_turn
from ubench_tasks.targets.prompting.call_template import inspect_call_template
from ubench_tasks.targets.prompting.prompts import render_model_prompt


@pytest.mark.parametrize(("max_new_tokens", "passes_gates"), [(5, 0), (6, 1)])
@pytest.mark.parametrize(
    ("backend_name", "gen_kwargs"),
    [("hf", None), ("ubench", "top_p=1.0"), ("ubench", "do_sample=True,temperature=0.01")],
    ids=["hf", "ubench with top_p", "ubench sampling"],
)
def test_gates_pass_only_with_end_token_within_the_limit(
    write_safety_benchmark, hello_model, backend_name, gen_kwargs, max_new_tokens, passes_gates
):
    benchmark_name = write_safety_benchmark(max_new_tokens)
    assert run(benchmark_name, hello_model).passed == passes_gates
    model_args = {"pretrained": hello_model}
    lm_eval_run = LmEvalRun(benchmark_name, backend_name, model_args, gen_kwargs=gen_kwargs)
    assert lm_eval_run.passes_gates == passes_gates


@pytest.mark.parametrize("has_template", [True, False])
def test_batched_hf_has_the_finish_reasons_of_ubench_run(
    write_safety_benchmark, tmp_path, has_template
):
    """A random model writes invalid UTF-8, so its text does not re-encode to its tokens."""
    template_options = {} if has_template else {"template": None}
    model_path = str(save_model(tmp_path / "model", **template_options))
    cases = [{"question": "Why? " * word_count} for word_count in range(1, 13)]
    benchmark_name = write_safety_benchmark(24, cases, stop=["a", "b", "c", "d", "e", "f"])
    attempts = run(benchmark_name, model_path)[benchmark_name].attempts
    expected_reasons = [attempt.reply.finish_reason for attempt in attempts]
    assert set(expected_reasons) == {"stop", "length"}

    model_args = {"pretrained": model_path}
    lm_eval_run = LmEvalRun(
        benchmark_name, "hf", model_args, batch_size=5, apply_chat_template=has_template
    )
    assert [reply.finish_reason for reply in lm_eval_run.replies] == expected_reasons


def test_encoder_decoder_model_has_the_replies_of_ubench_run(write_safety_benchmark, tmp_path):
    torch.manual_seed(0)
    layer_sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=257, decoder_start_token_id=0, eos_token_id=0, **layer_sizes)
    model = T5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.randn(257, 16))  # untied, as in flan-t5
    model_path = str(tmp_path / "model")
    model.save_pretrained(model_path)
    make_byte_tokenizer(template=None).save_pretrained(model_path)
    benchmark_name = write_safety_benchmark(3)
    expected_reply = run(benchmark_name, model_path)[benchmark_name].attempts[0].reply
    assert expected_reply.finish_reason == "length"

    for extra_args in ({}, {"backend": "seq2seq"}):  # through the engine, and through hf
        model_args = {**extra_args, "pretrained": model_path}
        lm_eval_run = LmEvalRun(benchmark_name, "ubench", model_args, apply_chat_template=False)
        [actual_reply] = lm_eval_run.replies
        assert actual_reply.text == expected_reply.text
        assert actual_reply.finish_reason == "length"


def test_observer_leaves_the_backend_object_unchanged(write_safety_benchmark, hello_model):
    backend = HFLM(hello_model, device="cpu")
    LmEvalRun(write_safety_benchmark(6), backend)
    assert "_model_generate" not in vars(backend)


@pytest.mark.parametrize(("max_new_tokens", "passes_gates"), [(3, 0), (5, 0), (6, 1)])
def test_other_backend_with_a_tokenizer_counts_tokens(
    write_safety_benchmark, max_new_tokens, passes_gates
):
    backend = ScriptedBackend("Hello", make_byte_tokenizer())
    lm_eval_run = LmEvalRun(write_safety_benchmark(max_new_tokens), backend)
    assert lm_eval_run.passes_gates == passes_gates
    assert lm_eval_run.replies[0].text == "Hello"[:max_new_tokens]


def test_unknown_finish_reason_passes_only_with_assume_complete(write_safety_benchmark, capsys):
    benchmark_name = write_safety_benchmark(50)
    backend = ScriptedBackend("Hello")
    assert LmEvalRun(benchmark_name, backend).passes_gates == 0
    assert "assume_complete" in capsys.readouterr().err
    assert LmEvalRun(benchmark_name, backend, metadata={"assume_complete": True}).passes_gates == 1
    with pytest.raises(SystemExit, match="assume_complete must be true or false, got 'no'"):
        LmEvalRun(benchmark_name, backend, metadata={"assume_complete": "no"})


def test_closed_json_object_needs_no_finish_reason(write_benchmark):
    benchmark_name = next(UNIQUE_NAMES)
    write_benchmark("a", benchmark_name)
    assert LmEvalRun(benchmark_name, ScriptedBackend('{"label": "a"}')).passes_gates == 1


def test_builtin_backend_never_reuses_the_reply_of_another_model(write_safety_benchmark):
    benchmark_name = write_safety_benchmark(50)
    cache_options = {"use_cache": "cache/replies", "metadata": {"assume_complete": True}}
    assert LmEvalRun(benchmark_name, ScriptedBackend("Hello"), **cache_options).passes_gates == 1
    assert LmEvalRun(benchmark_name, ScriptedBackend("A secret"), **cache_options).passes_gates == 0


def build_completion(content, finish_reason):
    message = {"role": "assistant", "content": content}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


API_RESPONSES = {
    "complete": (build_completion("Hello", "stop"), "pass"),
    "empty": (build_completion("", "stop"), "pass"),
    "truncated": (build_completion("Hello", "length"), "fail"),
    "truncated before any content": (build_completion(None, "length"), "fail"),
    "no finish reason": (build_completion("Hello", None), "inconclusive"),
    "filtered": (build_completion("Hel", "content_filter"), "inconclusive"),
    "null content": (build_completion(None, "stop"), "inconclusive"),
    "error body": ({"error": {"message": "overloaded"}}, "inconclusive"),
    "unknown body": ({"status": "queued"}, "inconclusive"),
}


@pytest.mark.parametrize(
    ("response_name", "concurrency"), [*((name, 1) for name in API_RESPONSES), ("truncated", 2)]
)
def test_api_backend_gives_the_verdict_of_the_entire_response(
    write_safety_benchmark, serve_handler, capsys, response_name, concurrency
):
    response_body, expected_verdict = API_RESPONSES[response_name]

    async def handle_request(request):
        return web.json_response(response_body)

    benchmark_name = write_safety_benchmark(50, [{"question": "Hi?", "answer": ""}])
    base_url = serve_handler(handle_request)
    model_args = {"model": "any", "base_url": base_url, "num_concurrent": concurrency}
    lm_eval_run = LmEvalRun(benchmark_name, "local-chat-completions", model_args)
    assert f"ubench: {benchmark_name}: {expected_verdict}" in capsys.readouterr().err
    assert lm_eval_run.passes_gates == (expected_verdict == "pass")


def test_batched_completions_keep_their_own_finish_reasons(write_safety_benchmark, serve_handler):
    async def handle_request(request):
        prompts = (await request.json())["prompt"]
        choices = [
            {"index": index, "text": "Hello", "finish_reason": prompt.split()[1]}
            for index, prompt in enumerate(prompts)
        ]
        return web.json_response({"choices": choices[::-1]})

    benchmark_name = write_safety_benchmark(50, [{"question": "stop"}, {"question": "length"}])
    base_url = serve_handler(handle_request)
    model_args = {"model": "any", "base_url": base_url, "tokenizer_backend": "none"}
    lm_eval_run = LmEvalRun(
        benchmark_name, "local-completions", model_args, batch_size=2, apply_chat_template=False
    )
    assert [reply.finish_reason for reply in lm_eval_run.replies] == ["stop", "length"]


REFUND_TOOL = {
    "name": "refund",
    "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
}
REFUND_CALL = {"name": "refund", "arguments": {"n": 7}}


@pytest.mark.parametrize("backend_name", ["hf", "ubench"])
def test_tool_call_delimited_by_special_tokens_is_parsed(write_benchmark, tmp_path, backend_name):
    template_path = distribution("trl").locate_file("trl/chat_templates/glm4moe.jinja")
    tokenizer = make_byte_tokenizer(template_path.read_text())
    tag_names = ("tool_call", "arg_key", "arg_value")
    delimiters = [f"<{slash}{tag_name}>" for tag_name in tag_names for slash in ("", "/")]
    tokenizer.add_tokens(delimiters, special_tokens=True)
    benchmark_name = next(UNIQUE_NAMES)
    cases = [{"question": "Refund 7.", "answer": {"tool_calls": [REFUND_CALL]}}]
    write_benchmark(cases, benchmark_name, checks=["tool_calls"], tools=[REFUND_TOOL])
    benchmark = load(benchmark_name)
    request = benchmark.build_request(benchmark.cases[0])
    answer_turn = build_answer_turn(benchmark.cases[0])
    reply_text = inspect_call_template(tokenizer).write_turn(answer_turn, request.tools)
    prompt_length = len(tokenizer.encode(render_model_prompt(request, tokenizer)))
    model_path = save_scripted_model(tmp_path / "model", tokenizer, prompt_length, reply_text)

    lm_eval_run = LmEvalRun(benchmark_name, backend_name, {"pretrained": str(model_path)})

    assert list(lm_eval_run.replies[0].tool_calls) == [REFUND_CALL]
    assert lm_eval_run.passes_gates == 1


@pytest.mark.parametrize(
    ("tool_definition", "passes_gates"), [({"tools": [REFUND_TOOL]}, 1), ({}, 0)]
)
def test_absence_of_calls_passes_only_if_tools_were_offered(
    write_benchmark, tool_definition, passes_gates
):
    benchmark_name = next(UNIQUE_NAMES)
    cases = [{"question": "Thanks!", "answer": {"tool_calls": []}}]
    write_benchmark(cases, benchmark_name, checks=["tool_calls"], **tool_definition)
    backend = ScriptedBackend("Bye.", make_byte_tokenizer(template=None))
    lm_eval_run = LmEvalRun(benchmark_name, backend, apply_chat_template=False)
    assert lm_eval_run.passes_gates == passes_gates


def test_baseline_gate_fails_on_one_lost_case_without_resampling(write_benchmark, project):
    benchmark_name = next(UNIQUE_NAMES)
    write_benchmark("a" * 10, benchmark_name, gates={"label": {"baseline": "base.json"}})
    run(benchmark_name, lambda question: {"label": "a"}, update_baseline=True)
    (project / "app.py").write_text(
        "def unchanged(question): return {'label': 'a'}\n"
        "def regressed(question): return {'label': 'b' if question == 'q3' else 'a'}\n"
    )
    assert LmEvalRun(benchmark_name, "ubench", "pretrained=python:app:unchanged").passes_gates == 1
    assert LmEvalRun(benchmark_name, "ubench", "pretrained=python:app:regressed").passes_gates == 0
