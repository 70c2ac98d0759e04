"""`--model ubench` applies every argument of `hf`, and identifies any weights for `--use_cache`."""

import inspect
from pathlib import Path

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM
from lm_eval.models.huggingface import HFLM
from lm_eval_runs import LmEvalRun
from saved_models import make_byte_tokenizer
from transformers import AutoModelForCausalLM

import ubench_tasks
from ubench_tasks.bridges.lm_eval_model import ENGINE_ARGUMENTS, FALLBACK_ARGUMENTS, UbenchLM
from ubench_tasks.bridges.lm_eval_model_hash import REPLY_SOURCE_PATTERNS, hash_weights

PROMPTS = ["Hi.", "A prompt that is longer than the shortest max_length below."]


def build_generation_requests():
    settings = {"until": [], "max_gen_toks": 12}
    return [Instance("generate_until", {}, (prompt, settings), 0) for prompt in PROMPTS]


def test_every_argument_of_hf_is_classified():
    parameter_names = inspect.signature(HFLM.__init__).parameters.keys() - {"self", "kwargs"}
    assert parameter_names == ENGINE_ARGUMENTS | FALLBACK_ARGUMENTS


@pytest.mark.parametrize(
    "model_args",
    [
        {"max_length": 24},
        {"mixed_precision_dtype": "bfloat16"},
        {"softmax_dtype": "bfloat16"},
        {"think_end_token": "e"},
        {"prefix_token_id": 5},
    ],
    ids=lambda model_args: next(iter(model_args)),
)
def test_argument_gives_the_results_of_hf(model_directory, model_args):
    actual_backend, reference_backend = (
        backend(str(model_directory), device="cpu", dtype="float32", **model_args)
        for backend in (UbenchLM, HFLM)
    )
    requests = build_generation_requests()
    assert actual_backend.generate_until(requests) == reference_backend.generate_until(requests)
    requests = [Instance("loglikelihood", {}, (prompt, " Yes"), 0) for prompt in ["", *PROMPTS]]
    assert [logprob for logprob, _ in actual_backend.loglikelihood(requests)] == pytest.approx(
        [logprob for logprob, _ in reference_backend.loglikelihood(requests)], abs=1e-3
    )


@pytest.mark.parametrize("backend", ["hf", "ubench"])
def test_max_length_never_truncates_the_prompt_of_a_benchmark(
    write_safety_benchmark, hello_model, backend
):
    benchmark_name = write_safety_benchmark(10)
    model_args = {"pretrained": hello_model, "max_length": 24}
    [reply] = LmEvalRun(benchmark_name, backend, model_args).replies
    assert reply.text == "Hel"
    assert reply.finish_reason == "length"
    with pytest.raises(SystemExit, match="the prompt has 21 tokens"):
        LmEvalRun(benchmark_name, backend, model_args | {"max_length": 20})


def test_fallback_to_hf_caches_the_finish_reason(write_safety_benchmark, hello_model):
    benchmark_name = write_safety_benchmark(5)
    backend = UbenchLM(hello_model, mixed_precision_dtype="bfloat16")
    LmEvalRun(benchmark_name, backend, use_cache="cache/replies")
    backend.generate_until = None
    assert (
        LmEvalRun(benchmark_name, backend, use_cache="cache/replies").replies[0].finish_reason
        == "length"
    )


class QuantizedTensor(torch.Tensor):
    """Like torchao's tensors, it has no storage and implements only a few operators."""

    def __new__(cls, values, scale):
        return torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=torch.float32)

    def __init__(self, values, scale):
        self.int_values = values
        self.scale = scale

    def __tensor_flatten__(self):
        return ["int_values"], self.scale

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear:
            return function(args[0], args[1].int_values * args[1].scale, *args[2:])
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].int_values, args[0].scale)
        raise NotImplementedError(function)


def load_quantized_model(model_directory, scale):
    model = AutoModelForCausalLM.from_pretrained(model_directory)
    layer = model.model.layers[0].mlp.down_proj
    weight = QuantizedTensor((layer.weight.detach() * 100).to(torch.int8), scale)
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    return model


def test_use_cache_keeps_quantized_models_apart(model_directory, tmp_path):
    def generate_texts(scale, *, may_generate=True):
        backend = UbenchLM(
            load_quantized_model(model_directory, scale), tokenizer=make_byte_tokenizer()
        )
        if not may_generate:
            backend.generate_until = None
        cached_backend = CachingLM(backend, str(tmp_path / "cache.db"))
        return cached_backend.generate_until(build_generation_requests())

    first_texts = generate_texts(0.01)
    assert generate_texts(1.0) != first_texts
    assert generate_texts(0.01, may_generate=False) == first_texts


def test_hash_weights_is_none_for_offloaded_weights():
    assert hash_weights(torch.nn.Linear(2, 2, device="meta")) is None


def test_reply_source_patterns_all_match_files():
    package_directory = Path(ubench_tasks.__file__).parent
    for pattern in REPLY_SOURCE_PATTERNS:
        assert any(package_directory.glob(pattern)), pattern


def test_log_likelihoods_match_hf(model_directory):
    actual_backend, reference_backend = (
        backend_class(str(model_directory), device="cpu", dtype="float32", max_length=130)
        for backend_class in (UbenchLM, HFLM)
    )
    text_pairs = [
        (f"{'Some shots. ' * 9}Q{number}:", choice)
        for number in range(3)
        for choice in (" A", " long one")
    ]
    requests = [
        Instance("loglikelihood", {}, pair, 0) for pair in [*text_pairs, ("", "No context")]
    ]
    actual_logprobs, actual_greedy = zip(*actual_backend.loglikelihood(requests), strict=True)
    expected_logprobs, expected_greedy = zip(
        *reference_backend.loglikelihood(requests), strict=True
    )
    assert actual_logprobs == pytest.approx(expected_logprobs, abs=1e-3)
    assert actual_greedy == expected_greedy

    rolling_requests = [Instance("loglikelihood_rolling", {}, ("A longer text. " * 9,), 0)]
    assert actual_backend.loglikelihood_rolling(rolling_requests) == pytest.approx(
        reference_backend.loglikelihood_rolling(rolling_requests), abs=1e-2
    )
