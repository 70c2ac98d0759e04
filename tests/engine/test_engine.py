"""The engine gives the tokens and log-likelihoods of transformers, on every decoding path."""

import random
from dataclasses import replace

import pytest
import torch
from engine_runs import (
    DEVICES,
    ONE_ARCHITECTURE_PER_PATH,
    assert_matches_generate,
    get_support,
    run_engine,
)
from peft import LoraConfig, get_peft_model
from tiny_models import (
    EOS_TOKEN_ID,
    PACKED_MODEL_TYPES,
    generate_reference_tokens,
    make_prefix_tree_requests,
    make_tiny_model,
)

from ubench_tasks.engine import GenerationRequest
from ubench_tasks.engine.config import EngineConfig


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", PACKED_MODEL_TYPES)
def test_packed_path_matches_generate(model_type, device):
    assert_matches_generate(make_tiny_model(model_type).to(device), make_prefix_tree_requests())


@pytest.mark.parametrize("model_type", ["llama", "phi", "gemma2"])
def test_packed_path_matches_generate_with_larger_vocabulary(model_type):
    assert_matches_generate(
        make_tiny_model(model_type, vocab_size=2049), make_prefix_tree_requests()
    )


def test_packed_path_matches_generate_with_lora():
    lora_config = LoraConfig(
        target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"
    )
    assert_matches_generate(
        get_peft_model(make_tiny_model(), lora_config).eval(), make_prefix_tree_requests()
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", ["bloom", "t5", "rwkv"])
def test_fallback_path_matches_generate(model_type, device):
    assert_matches_generate(
        make_tiny_model(model_type).to(device), make_prefix_tree_requests(), is_packed=False
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", ["lfm2", "qwen3_5_text", "mamba"])
def test_stepped_path_matches_generate_and_computes_shared_prefix_once(model_type, device):
    model = make_tiny_model(model_type).to(device)
    prefix = list(range(3, 90))
    prefixed_requests = [GenerationRequest([*prefix, *range(5, end)], 6) for end in range(6, 14)]
    assert get_support(model).path == "stepped"
    assert_matches_generate(
        model, [*make_prefix_tree_requests(max_new_tokens=6), *prefixed_requests], is_packed=False
    )

    token_counts = []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: token_counts.append(inputs[0].numel())
    )
    run_engine(model, prefixed_requests)
    assert sum(token_counts) < 3 * len(prefix)


def test_generate_with_longrope_keeps_short_prompts_independent_of_long_ones():
    rope_parameters = {
        "rope_type": "longrope",
        "rope_theta": 100.0,
        "short_factor": [1.0] * 4,
        "long_factor": [9.0] * 4,
    }
    model = make_tiny_model(
        "phi3", rope_parameters=rope_parameters, original_max_position_embeddings=48
    )
    assert_matches_generate(model, make_prefix_tree_requests(max_new_tokens=8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generation_settings", "is_packed"),
    [
        ({"repetition_penalty": 1.4}, True),
        ({"eos_token_id": [EOS_TOKEN_ID, 17, 40, 63]}, True),
        ({"do_sample": True, "temperature": 3.0, "top_k": 5}, True),
        ({"no_repeat_ngram_size": 2}, False),
        ({"min_length": 18, "eos_token_id": [EOS_TOKEN_ID, 17, 40, 63]}, False),
        ({"suppress_tokens": list(range(10, 50))}, False),
    ],
)
def test_generate_applies_generation_config(generation_settings, is_packed):
    model = make_tiny_model()
    model.generation_config.update(**generation_settings)
    assert_matches_generate(model, make_prefix_tree_requests(), is_packed)


@pytest.mark.parametrize("model_type", ONE_ARCHITECTURE_PER_PATH)
def test_generate_stops_at_stop_string_and_removes_it(model_type):
    model = make_tiny_model(model_type)
    requests = make_prefix_tree_requests()
    full_texts = [completion.text for completion in run_engine(model, requests)]
    stop_string = max(full_texts, key=len)[5:7]

    completions = run_engine(model, [replace(request, stop=(stop_string,)) for request in requests])
    assert [completion.text for completion in completions] == [
        full_text.split(stop_string)[0] for full_text in full_texts
    ]
    stopped_completions = [
        completion
        for completion, full_text in zip(completions, full_texts, strict=True)
        if stop_string in full_text
    ]
    assert {completion.finish_reason for completion in stopped_completions} == {"stop"}
    for completion in stopped_completions:
        assert len(completion.token_ids) - len(completion.text) == len(stop_string) == 2


def test_generate_rejects_overlong_and_empty_prompts_and_truncates_at_context_length():
    model = make_tiny_model("gpt2", max_position_embeddings=32)
    requests = [GenerationRequest([5] * prompt_length, 9) for prompt_length in (32, 30, 0)]
    overlong, truncated, empty = run_engine(model, requests)
    assert overlong.error == "the prompt has 32 tokens; the model takes 32"
    assert len(truncated.token_ids) == 2
    assert truncated.finish_reason == "length"
    assert empty.error == "the prompt is empty"


@pytest.mark.parametrize("model_type", ONE_ARCHITECTURE_PER_PATH)
def test_generate_reports_nan_logits_as_error(model_type):
    model = make_tiny_model(model_type)
    model.get_output_embeddings().weight.data[7] = torch.nan
    assert all(
        "NaN" in completion.error for completion in run_engine(model, make_prefix_tree_requests())
    )


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ONE_ARCHITECTURE_PER_PATH)
@pytest.mark.parametrize(
    "allocation_error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_generate_shrinks_batch_after_out_of_memory(model_type, allocation_error):
    model = make_tiny_model(model_type)
    requests = make_prefix_tree_requests()
    expected = run_engine(model, requests)
    max_input_tokens = 200

    def enforce_token_limit(module, inputs):
        if inputs[0].numel() > max_input_tokens:
            raise allocation_error

    model.get_input_embeddings().register_forward_pre_hook(enforce_token_limit)
    assert run_engine(model, requests) == expected
    max_input_tokens = 0
    assert all("out of memory" in completion.error for completion in run_engine(model, requests))


def test_generate_restores_training_mode_and_attention_implementation():
    model = make_tiny_model("gpt2").train()
    model.transformer.h[0].eval()
    training_flags = [module.training for module in model.modules()]
    completions = run_engine(model, make_prefix_tree_requests())
    assert [module.training for module in model.modules()] == training_flags
    assert model.config._attn_implementation == "sdpa"
    assert completions == run_engine(model.eval(), make_prefix_tree_requests())


def compute_reference_logprob(model, request):
    """Return the log-likelihood of the continuation of `request` from a plain forward pass."""
    prompt_ids = torch.tensor([request.prompt_token_ids], device=model.device)
    target_ids = torch.tensor([request.continuation_token_ids], device=model.device)
    if model.config.is_encoder_decoder:
        logits = model(input_ids=prompt_ids, labels=target_ids).logits
    else:
        logits = model(input_ids=torch.cat([prompt_ids, target_ids[:, :-1]], 1)).logits
    logprobs = logits[0, -target_ids.shape[1] :].log_softmax(-1)
    return logprobs.gather(1, target_ids.T).sum().item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", ["llama", "gemma2", "granitemoehybrid", "bloom", "t5"])
def test_continuation_logprob_matches_plain_forward_pass(model_type, device):
    model = make_tiny_model(model_type).to(device)
    rng = random.Random(0)
    requests = []
    for request in make_prefix_tree_requests():
        random_ids = rng.choices(range(2, 90), k=rng.randint(1, 30))
        requests.append(replace(request, continuation_token_ids=tuple(random_ids)))
    greedy_ids = generate_reference_tokens(model, replace(requests[0], max_new_tokens=4))
    requests.append(replace(requests[0], continuation_token_ids=tuple(greedy_ids)))

    config = EngineConfig(num_kv_slots=400, max_num_batched_tokens=24)
    completions = run_engine(model, requests, config)
    for request, completion in zip(requests, completions, strict=True):
        expected_logprob = compute_reference_logprob(model, request)
        assert completion.logprob == pytest.approx(expected_logprob, abs=1e-3)
    assert completions[-2].is_greedy is False
    assert completions[-1].is_greedy is True
