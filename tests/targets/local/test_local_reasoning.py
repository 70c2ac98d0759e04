"""Reasoning of local models: scripted models behind the real chat templates in TRL's package."""

from importlib.metadata import distribution
from itertools import count

import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from saved_models import make_byte_tokenizer, save_model, save_scripted_model
from transformers import AutoTokenizer

from ubench_tasks import Request, UbenchError, load, open_target, run
from ubench_tasks.parsing.reasoning import TAG_PATTERN
from ubench_tasks.records import Message
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.targets.local.reasoning import ReasoningOptions

REASONING = "It may be b.\n\nOr it may be something else. No, wait: it is the first."
THINK_BLOCK = f"<think>\n{REASONING}\n</think>\n\n"
HARMONY_BLOCK = f"<|channel|>analysis<|message|>{REASONING}<|end|><|start|>assistant"
ANSWER_PREFIXES = {
    "qwen3": THINK_BLOCK,
    "glm4moe": f"\n{THINK_BLOCK}",
    "qwen3_5_think": f"{REASONING}\n</think>\n\n",
    "deepseek_r1_distill": f"{REASONING}\n</think>\n\n",
    "gptoss": f"{HARMONY_BLOCK}<|channel|>final<|message|>",
    "gemma4": f"<|channel>thought\n{REASONING}\n<channel|>",
    "mistral_medium_3_5": f"[THINK]{REASONING}[/THINK]",
    "muse_glimmer": f" to=self<|message|>{REASONING}<|eom|><|start|>assistant to=user<|message|>",
    "smollm2": THINK_BLOCK,  # its template has no reasoning format
}
"""What a model generates before its answer, by the name of its chat template."""
UNIQUE_NAMES = (f"reasoning{number}" for number in count())  # Unitxt caches a card by its name


def make_tokenizer(template_name, script, are_tags_special=True):
    """Return a tokenizer with the template `template_name` and a token for each tag of `script`."""
    template_path = distribution("trl").locate_file(f"trl/chat_templates/{template_name}.jinja")
    tokenizer = make_byte_tokenizer(template_path.read_text())
    tokenizer.bos_token = tokenizer.eos_token
    tags = {*TAG_PATTERN.findall(script), "<think>", "</think>", "[THINK]", "[/THINK]"}
    tokenizer.add_tokens(sorted(tags), special_tokens=are_tags_special)
    return tokenizer


def tokenize_prompt(tokenizer, request, effort):
    """Return the prompt tokens of `request` at the reasoning `effort`."""
    target = EngineTarget(None, tokenizer, "", reasoning=ReasoningOptions(effort))
    [(prompt_ids, _)] = target.tokenize_prompts([request])
    return list(prompt_ids)


def render_prompt(template_name, effort):
    """Return the prompt that the template `template_name` gives one question at `effort`."""
    tokenizer = make_tokenizer(template_name, "")
    request = Request((Message("user", "Which?"),), 5)
    return tokenizer.decode(tokenize_prompt(tokenizer, request, effort))


@pytest.fixture
def script_model(write_benchmark, tmp_path):
    """Return a function that writes a benchmark, and saves a model that answers it by a script."""

    def script_model(tokenizer, script, request=None, effort=None, **overrides):
        if isinstance(tokenizer, str):
            tokenizer = make_tokenizer(tokenizer, script)
        defaults = {"generation": {"max_new_tokens": 5, "stop": ["\n"]}, "checks": ["equals"]}
        cases = [{"question": "Which?", "answer": "a"}]
        benchmark = load(write_benchmark(cases, **defaults | overrides))
        request = request or benchmark.build_request(benchmark.cases[0])
        prompt_length = len(tokenize_prompt(tokenizer, request, effort))
        return save_scripted_model(tmp_path / "model", tokenizer, prompt_length, script)

    return script_model


def run_single_case(model_directory, **run_options):
    """Run the benchmark `mine`, and return its only attempt."""
    return run("mine", model_directory, **run_options)["mine"].attempts[0]


def score_with_lm_eval(benchmark_name, backend_name, **model_arguments):
    """Return the `equals` score of the exported `benchmark_name` on an lm-eval backend."""
    task_name = f"ubench_{benchmark_name}"
    evaluation = simple_evaluate(
        backend_name,
        model_arguments,
        tasks=[task_name],
        task_manager=TaskManager(include_path="tasks", include_defaults=False),
        apply_chat_template=True,
        device="cpu",
    )
    return evaluation["results"][task_name]["equals,none"]


@pytest.mark.parametrize("template_name", ANSWER_PREFIXES)
def test_token_limit_and_stop_strings_apply_only_to_answer(script_model, template_name):
    attempt = run_single_case(script_model(template_name, ANSWER_PREFIXES[template_name] + "a\nb"))
    assert attempt.reply.reasoning == REASONING
    assert attempt.reply.text == "a"
    assert attempt.reply.reasoning_tokens > len(REASONING)
    assert attempt.scores["equals"].value is True


@pytest.mark.model
def test_answer_is_truncated_at_token_limit_with_pretrained_tokenizer(script_model):
    try:
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    except OSError:
        pytest.skip("the hub does not serve SmolLM3")
    model_directory = script_model(tokenizer, THINK_BLOCK + "one two three four five six")
    reply = run_single_case(model_directory).reply
    assert reply.reasoning == REASONING
    assert reply.text == "one two three four five"
    assert reply.truncation == "at the token limit"


def test_reply_truncated_while_reasoning_is_reported(script_model, run_cli):
    model_directory = script_model("qwen3", THINK_BLOCK + "a", checks=[{"contains": "It may"}])
    result = run("mine", model_directory, reasoning_tokens=10)["mine"]
    attempt = result.attempts[0]
    assert attempt.scores["contains"].reason == "the reply was truncated while reasoning"
    assert "raise --reasoning-tokens" in result.notes[0]
    assert "truncated while reasoning" in run_cli("show", "--case", attempt.case.id).stdout
    assert run_single_case(model_directory).reply.text == "a"  # not the cached reply


@pytest.mark.parametrize(
    ("template_name", "script", "expected_text"),
    [
        ("qwen3", "a b c d", "a b c"),
        ("qwen3", "\n\na", ""),
        ("qwen3", "<b and so on", "<b an"),
        ("gptoss", "<|channel|>final<|message|>a", "a"),
        ("gptoss", f"{HARMONY_BLOCK}<|channel|>final <|constrain|>json<|message|>a", "a"),
        ("gptoss", "a b c d", "a b c"),
    ],
)
def test_answer_is_found_without_reasoning_or_after_variant_header(
    script_model, template_name, script, expected_text
):
    assert run_single_case(script_model(template_name, script)).reply.text == expected_text


def test_tool_call_in_commentary_channel_is_parsed(script_model):
    call_header = "<|channel|>commentary to=functions.hours <|constrain|>json<|message|>"
    tool = {"name": "hours", "description": "When it is open."}
    script = HARMONY_BLOCK + call_header + '{"day": 1}'
    reply = run_single_case(script_model("gptoss", script, tools=[tool], generation={})).reply
    assert reply.tool_calls == ({"name": "hours", "arguments": {"day": 1}},)


def test_effort_is_passed_to_chat_template():
    assert "Reasoning: low" in render_prompt("gptoss", "low")
    assert "<|think|>" in render_prompt("gemma4", "high")


@pytest.mark.parametrize(
    ("template_name", "expected_suffix"),
    [
        ("gptoss", "<|channel|>final<|message|>"),
        ("qwen3", "</think>\n\n"),
        ("qwen3_5_think", "</think>\n\n"),
        ("deepseek_r1_distill", "</think>\n\n"),
    ],
)
def test_prompt_skips_reasoning_if_effort_is_off(template_name, expected_suffix):
    assert render_prompt(template_name, "off").endswith(expected_suffix)


def test_effort_without_template_support_prefills_empty_block_or_adds_note(script_model):
    model_directory = script_model("smollm2", "<think>bcda")
    reply = run_single_case(model_directory, reasoning="off").reply
    assert reply.reasoning == ""
    assert reply.text == "a"
    assert "no levels of effort" in run("mine", model_directory, reasoning="high")["mine"].notes[0]
    with pytest.raises(UbenchError, match="unknown reasoning 'hihg'"):
        run("mine", model_directory, reasoning="hihg")


@pytest.mark.parametrize(
    ("effort", "script", "expected_reasoning"),
    [("high", THINK_BLOCK + "n", REASONING), (None, "n", "")],
    ids=["high effort", "default effort"],
)
def test_judge_choices_are_scored_after_reasoning(script_model, effort, script, expected_reasoning):
    request = Request((Message("user", "Is it?"),), 9, choices=("y", "n"))
    model_directory = script_model("qwen3", script, request, effort)
    [(_, reply)] = open_target(model_directory, reasoning=effort).generate([request])
    assert reply.text == "n"
    assert reply.reasoning == expected_reasoning
    assert reply.choice_probabilities[1] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("template_name", ["qwen3", "qwen3_5_think"])
def test_lm_eval_backends_score_answer_after_reasoning(script_model, run_cli, template_name):
    script = ANSWER_PREFIXES[template_name] + "a\nb"
    benchmark_name = next(UNIQUE_NAMES)
    tokenizer = make_tokenizer(template_name, script, are_tags_special=False)
    model_path = str(script_model(tokenizer, script, name=benchmark_name))
    assert run_cli("export").exit_code == 0
    for backend_name in ("ubench", "hf"):
        for arguments in ({}, {"think_end_token": "</think>"}):
            score = score_with_lm_eval(
                benchmark_name, backend_name, pretrained=model_path, **arguments
            )
            assert score == 1
    truncated_score = score_with_lm_eval(
        benchmark_name, "ubench", pretrained=model_path, reasoning_tokens=9
    )
    assert truncated_score == 0


@pytest.mark.slow
def test_lm_eval_backend_that_drops_reasoning_delimiters_is_rejected(script_model, run_cli):
    benchmark_name = next(UNIQUE_NAMES)
    script = ANSWER_PREFIXES["qwen3_5_think"] + "a"
    model_path = str(script_model("qwen3_5_think", script, name=benchmark_name))
    run_cli("export")
    assert score_with_lm_eval(benchmark_name, "ubench", pretrained=model_path) == 1
    with pytest.raises(SystemExit, match="drops </think>"):
        score_with_lm_eval(benchmark_name, "hf", pretrained=model_path)


def test_template_that_requires_content_parts_receives_question():
    assert "Which?" in render_prompt("smolvlm", None)


def test_template_that_drops_a_message_is_rejected(write_benchmark, tmp_path):
    write_benchmark(examples=[{"question": "Hi", "answer": {"label": "a"}}])
    model_directory = save_model(tmp_path / "model", template="{{ messages[-1].content }}")
    with pytest.raises(UbenchError, match="omits a message with the role 'user'"):
        run("mine", model_directory)
