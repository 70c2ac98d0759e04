"""A saved model replies as `generate(do_sample=False)` does, through `ubench` and lm-eval."""

import pytest
import torch
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager
from peft import PeftModel
from saved_models import CHAT_TEMPLATE, REAL_MODEL, make_byte_tokenizer, save_adapter, save_model
from transformers import AutoModelForCausalLM, T5Config, T5ForConditionalGeneration

from ubench_tasks import UbenchError, run
from ubench_tasks.bridges import get_builtin_directory

SHORT_GENERATION = {"max_new_tokens": 8}
REJECT_SYSTEM_TURN = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"


def get_reply_texts(model, **run_options):
    """Run the benchmark `mine` on `model`, and return the text of each reply."""
    return [attempt.reply.text for attempt in run("mine", model, **run_options)["mine"].attempts]


def generate_reference_texts(model, prompt_format):
    """Return the replies of `model.generate` to both default questions in `prompt_format`."""
    tokenizer = make_byte_tokenizer()
    reply_texts = []
    for question in ("q0", "q1"):
        input_ids = torch.tensor([tokenizer.encode(prompt_format.format(question))])
        token_ids = model.eval().generate(input_ids, do_sample=False, **SHORT_GENERATION)[0]
        reply_start = 1 if model.config.is_encoder_decoder else input_ids.shape[1]
        reply_texts.append(tokenizer.decode(token_ids[reply_start:], skip_special_tokens=True))
    return reply_texts


@pytest.mark.parametrize(
    ("chat_template", "prompt_format"),
    [
        (CHAT_TEMPLATE, "<system>Hi\n<user>{}\n<assistant>"),
        (None, "Hi\n\nUser: {}\nAssistant:"),
        (REJECT_SYSTEM_TURN + CHAT_TEMPLATE, "<user>Hi\n\n{}\n<assistant>"),
    ],
    ids=["chat template", "no template", "no system role"],
)
def test_local_model_matches_generate_on_rendered_prompt(
    write_benchmark, tmp_path, chat_template, prompt_format
):
    write_benchmark(system="Hi", generation=SHORT_GENERATION)
    model_directory = save_model(tmp_path / "model", template=chat_template)
    model = AutoModelForCausalLM.from_pretrained(model_directory)
    assert get_reply_texts(model_directory) == generate_reference_texts(model, prompt_format)


def test_local_model_with_adapter_matches_peft(write_benchmark, model_directory, tmp_path):
    write_benchmark(generation=SHORT_GENERATION)
    adapter_directory = str(save_adapter(model_directory, tmp_path / "adapter"))
    base_model = AutoModelForCausalLM.from_pretrained(model_directory)
    peft_model = PeftModel.from_pretrained(base_model, adapter_directory)
    base_texts = get_reply_texts(model_directory)
    adapter_texts = get_reply_texts(model_directory, adapter=adapter_directory)
    assert adapter_texts != base_texts
    assert adapter_texts == generate_reference_texts(peft_model, "<user>{}\n<assistant>")


def test_encoder_decoder_model_matches_generate(write_benchmark, tmp_path):
    write_benchmark(generation=SHORT_GENERATION)
    layer_sizes = {"vocab_size": 257, "d_model": 32, "d_ff": 32, "num_layers": 1, "d_kv": 8}
    torch.manual_seed(0)
    config = T5Config(**layer_sizes, decoder_start_token_id=5, eos_token_id=0)
    model = T5ForConditionalGeneration(config)
    model.save_pretrained(tmp_path / "t5")
    make_byte_tokenizer(None).save_pretrained(tmp_path / "t5")
    reply_texts = get_reply_texts(tmp_path / "t5")
    assert reply_texts == generate_reference_texts(model, "User: {}\nAssistant:")


def test_prompt_beyond_context_length_is_an_error(write_benchmark, tmp_path):
    write_benchmark(["a", {"question": "long " * 20, "answer": "a"}], generation=SHORT_GENERATION)
    result = run("mine", save_model(tmp_path / "model", context_length=64))["mine"]
    assert result.error_count == 1
    assert result.truncated_count == 1
    assert "the model takes 64" in result.attempts[1].reply.error


def test_load_model_rejects_unknown_device(write_benchmark, model_directory):
    write_benchmark()
    with pytest.raises(UbenchError, match="cannot load the model"):
        get_reply_texts(model_directory, device="abacus")


def test_load_model_rejects_checkpoint_with_missing_weights(write_benchmark, model_directory):
    write_benchmark()
    AutoModelForCausalLM.from_pretrained(model_directory).model.save_pretrained(model_directory)
    with pytest.raises(UbenchError, match="missing 1 weight of LlamaForCausalLM, such as lm_head"):
        get_reply_texts(model_directory)


@pytest.mark.parametrize(
    ("free_bytes", "expected_advice"), [(1e5, "--dtype bfloat16"), (1e3, "--device cpu")]
)
def test_load_model_rejects_weights_larger_than_free_memory(
    model_directory, write_benchmark, monkeypatch, free_bytes, expected_advice
):
    monkeypatch.setattr("ubench_tasks.targets.local.loader.get_free_memory", lambda _: free_bytes)
    with pytest.raises(UbenchError, match=expected_advice):
        run(write_benchmark(), model_directory, device="cuda")


def test_lm_eval_backend_matches_hf_in_sampling_and_loglikelihood(model_directory):
    def query_backend(backend_name):
        backend = get_model(backend_name)(pretrained=str(model_directory), device="cpu")
        sampling_arguments = ("Hi", {"do_sample": True, "temperature": 1.0, "max_gen_toks": 5})
        torch.manual_seed(0)
        texts = backend.generate_until([Instance("generate_until", {}, sampling_arguments, 0)])
        [(logprob, is_greedy)] = backend.loglikelihood(
            [Instance("loglikelihood", {}, ("a", "b"), 0)]
        )
        return texts, logprob, is_greedy

    expected_texts, expected_logprob, expected_is_greedy = query_backend("hf")
    sampled_texts, logprob, is_greedy = query_backend("ubench")
    assert sampled_texts == expected_texts
    assert logprob == pytest.approx(expected_logprob, abs=1e-4)
    assert is_greedy == expected_is_greedy


@pytest.mark.model
def test_pretrained_model_replies_alike_in_run_and_both_lm_eval_backends():
    result = run("emergency", REAL_MODEL, limit=4)["emergency"]
    assert result.metrics["format"].value > 0
    task_directory = get_builtin_directory("tasks")
    for backend_name in ("hf", "ubench"):
        evaluation = simple_evaluate(
            backend_name,
            {"pretrained": REAL_MODEL, "dtype": "float32"},
            tasks=["ubench_emergency"],
            task_manager=TaskManager(include_path=task_directory, include_defaults=False),
            apply_chat_template=True,
            device="cpu",
            limit=4,
        )
        samples = evaluation["samples"]["ubench_emergency"]
        lm_eval_texts = [sample["resps"][0][0] for sample in samples]
        assert lm_eval_texts == [attempt.reply.text for attempt in result.attempts]
