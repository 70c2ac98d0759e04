"""Finds the fastest exact decoding path for a model, from its configuration and a self-check."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.decoders.stepped import RecurrentState
from ubench_tasks.engine.kernels import LinearKernels
from ubench_tasks.engine.model_runner import ModelRunner
from ubench_tasks.engine.request import GenerationRequest
from ubench_tasks.engine.sequence import ScheduledChunk, Sequence

_ATTENTION_LAYER_TYPES = {"attention", "full_attention", "sliding_attention", "chunked_attention"}
# The self-check runs two prompts with a shared prefix, of token ids that every vocabulary has.
_PREFIX = [11, 38, 65, 24, 51, 78, 17, 44]
_SUFFIXES = [71, 30, 57], [83, 22, 49]
_PROMPTS = [_PREFIX + suffix for suffix in _SUFFIXES]
_PAD_TOKEN_ID = 5
_NUM_PAD_TOKENS = 4
_NUM_COMPARED_POSITIONS = 2
_SELF_CHECK_SLOTS = 16
_FLOAT32_TOLERANCE = 1e-4
_HALF_PRECISION_TOLERANCE = 0.1
_UNREPLACEABLE_ATTENTION = "its attention cannot be replaced"


class ModelSupport(NamedTuple):
    """The decoding path of a model, and what the self-check measured."""

    path: Literal["packed", "stepped", "batched"]
    fallback_reason: str = ""
    """Why `path` is not "packed"."""
    max_packed_length: float = inf
    """The longest sequence for `path`. A longer one takes the batched path."""
    preserves_logit_order: bool = False
    """Whether the model applies only a monotonic function to the output of its LM head."""
    kv_bytes_per_token: int = 0
    supports_padding: bool = True
    """Whether `generate` gives a padded batch the logits that each prompt has alone."""


MODEL_SUPPORT_CACHE = WeakKeyDictionary[Any, ModelSupport]()
"""The result for each model. A caller that stored it for the same weights may insert it."""


def get_model_support(model: Any) -> ModelSupport:
    """Return the fastest decoding method that reproduces the logits of `model`, with its limits.

    It is "packed" (continuous batching), "stepped" (one token a step) or "batched"
    (`model.generate`). The transformers `model` is tested on two short prompts, and the result is
    cached. If that runs out of memory, return "batched" without caching.
    """
    if model not in MODEL_SUPPORT_CACHE:
        try:
            with use_eval_mode(model), LinearKernels(model).use_inference_mode():
                MODEL_SUPPORT_CACHE[model] = _run_self_check(model)
        except torch.OutOfMemoryError:
            return ModelSupport("batched", "its self-check ran out of memory")
    return MODEL_SUPPORT_CACHE[model]


@contextmanager
def use_eval_mode(model: Any) -> Iterator[None]:
    """Put `model` in evaluation mode during the block, then restore the mode of each module."""
    training_modules = [module for module in model.modules() if module.training]
    if training_modules:
        model.eval()
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


def _run_self_check(model: Any) -> ModelSupport:
    """Return the fastest path on which `model` reproduces the logits of a plain forward pass.

    In order, "packed" (continuous batching), "stepped" (one token a step, with the model's own
    cache) and "batched" (`model.generate`) are considered, on two short prompts. The result
    includes the path's length limit, and why it is not "packed".
    """
    text_config = model.config.get_text_config()
    is_bidirectional = getattr(text_config, "use_bidirectional_attention", False) is True
    if model.config.is_encoder_decoder or is_bidirectional:
        return ModelSupport("batched", "its attention to the prompt is bidirectional")
    if len({parameter.device for parameter in model.parameters()}) > 1:
        return ModelSupport("batched", "it is spread over several devices")
    input_ids = torch.tensor(_PROMPTS, device=model.device)
    expected = model(input_ids=input_ids, use_cache=False).logits[:, -_NUM_COMPARED_POSITIONS:]

    runner = ModelRunner(model, EngineConfig(num_kv_slots=_SELF_CHECK_SLOTS))
    layer_types = set(getattr(text_config, "layer_types", None) or ())
    if unsupported_types := layer_types - _ATTENTION_LAYER_TYPES:
        fallback_reason = f"it has {' and '.join(sorted(unsupported_types))} layers"
    else:
        fallback_reason = _describe_mismatch(lambda: _compute_packed_logits(runner), expected)
    if not fallback_reason:
        return ModelSupport(
            "packed",
            max_packed_length=_get_max_packed_length(text_config, runner.sliding_windows),
            preserves_logit_order=_is_logit_order_preserved(model),
            kv_bytes_per_token=sum(cache[0].nbytes for cache in runner.kv_cache.values()),
        )

    supports_padding = not _describe_mismatch(lambda: _compute_batched_logits(model), expected)
    if _describe_mismatch(lambda: _compute_stepped_logits(model), expected):
        return ModelSupport("batched", fallback_reason, supports_padding=supports_padding)
    max_length = get_static_rope_length(text_config)
    return ModelSupport("stepped", fallback_reason, max_length, supports_padding=supports_padding)


def _describe_mismatch(compute_logits: Callable[[], Tensor], expected: Tensor) -> str:
    """Return why `compute_logits` fails or differs from the logits `expected`, or "" if neither.

    The tolerance is relative, and depends on the dtype. Only `torch.OutOfMemoryError` propagates.
    """
    try:
        actual = compute_logits()
        centered_logits = expected - expected.mean(dim=-1, keepdim=True)
        logit_norm = centered_logits.float().nan_to_num(0, 0, 0).norm()
        # Equal infinite logits would otherwise differ by NaN.
        error_norm = torch.where(actual == expected, 0, actual - expected).float().norm()
    except torch.OutOfMemoryError:
        raise
    except NotImplementedError as error:
        return str(error)
    except Exception:
        return _UNREPLACEABLE_ATTENTION
    tolerance = _FLOAT32_TOLERANCE if expected.dtype == torch.float32 else _HALF_PRECISION_TOLERANCE
    if error_norm <= tolerance * logit_norm:
        return ""
    return "it mixes tokens outside standard attention"


def _compute_packed_logits(runner: ModelRunner) -> Tensor:
    """Return the last two logit rows of each test prompt, from packed passes of `runner`.

    A packed pass concatenates sequences without padding. The prompts' shared prefix runs first,
    then both suffixes. Raise `NotImplementedError` if the model bypasses the engine's attention
    function.
    """
    prefix_slots = np.arange(len(_PREFIX))
    prefix_sequence = Sequence(0, GenerationRequest(_PREFIX, 1), slots=prefix_slots)
    runner.compute_logits([ScheduledChunk(prefix_sequence, _PREFIX, 1)])
    if not runner.kv_cache:
        raise NotImplementedError(_UNREPLACEABLE_ATTENTION)
    chunks = []
    next_slot = len(_PREFIX)
    for prompt, suffix in zip(_PROMPTS, _SUFFIXES, strict=True):
        slots = np.concatenate([prefix_slots, np.arange(next_slot, next_slot + len(suffix))])
        next_slot += len(suffix)
        sequence = Sequence(0, GenerationRequest(prompt, 1), slots=slots)
        chunks.append(ScheduledChunk(sequence, suffix, _NUM_COMPARED_POSITIONS))
    return runner.compute_logits(chunks).reshape(len(_PROMPTS), _NUM_COMPARED_POSITIONS, -1)


def _compute_stepped_logits(model: Any) -> Tensor:
    """Return the last two logit rows of each test prompt, feeding `model` one token a step.

    The rows of its cache are reordered once, to test that too.
    """
    state = RecurrentState(model, _PREFIX).copy_to_batch(len(_PROMPTS))
    state.run_step([suffix[:1] for suffix in reversed(_SUFFIXES)])
    state.select_rows([1, 0])
    step_logits = [
        state.run_step([[suffix[position]] for suffix in _SUFFIXES])
        for position in range(-_NUM_COMPARED_POSITIONS, 0)
    ]
    return torch.stack(step_logits, dim=1)


def _compute_batched_logits(model: Any) -> Tensor:
    """Return the last two logit rows of each test prompt, from a left-padded `model.generate`."""
    padded_prompts = [[_PAD_TOKEN_ID] * _NUM_PAD_TOKENS + prompt for prompt in _PROMPTS]
    token_ids = torch.tensor(padded_prompts, device=model.device)

    def force_last_token(input_ids: Tensor, scores: Tensor) -> Tensor:
        """Replace `scores`, so that `generate` selects the last token of each prompt."""
        return torch.zeros_like(scores).scatter(1, token_ids[:, -1:], 1)

    output = model.generate(
        input_ids=token_ids[:, :-1],
        attention_mask=(token_ids[:, :-1] != _PAD_TOKEN_ID).long(),
        logits_processor=[force_last_token],
        max_new_tokens=_NUM_COMPARED_POSITIONS,
        do_sample=False,
        num_beams=1,
        pad_token_id=_PAD_TOKEN_ID,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(output.logits, dim=1)


def _is_logit_order_preserved(model: Any) -> bool:
    """Return whether `model` keeps the order of three logits that replace its LM head's output.

    This tests that any later scaling or soft-capping is monotonic. Return False if the model is not
    on a CPU, if the head's `forward` is not already patched, or if the test raises.
    """
    lm_head = model.get_output_embeddings()
    if "forward" not in vars(lm_head) or model.device.type != "cpu":
        return False
    probe_logits = torch.tensor([[[1.0, 3.0, 2.0]]])
    original_forward = vars(lm_head)["forward"]
    vars(lm_head)["forward"] = lambda _: probe_logits.clone()
    try:
        logits = model(input_ids=torch.tensor([_PREFIX[:1]]), use_cache=False).logits
        return bool(logits[0, 0].argsort().tolist() == [0, 2, 1] and logits.isfinite().all())
    except Exception:
        return False
    finally:
        vars(lm_head)["forward"] = original_forward


def _get_max_packed_length(text_config: Any, sliding_windows: set[int | None]) -> float:
    """Return the longest sequence that the engine's packed attention computes exactly, or `inf`.

    Beyond it, `text_config` enables an unsupported feature, such as RoPE scaling or chunked
    attention. A sliding window is a limit only if `sliding_windows`, the sizes that the layers
    passed to the attention function, contains none.
    """
    length_limits = [get_static_rope_length(text_config)]
    for setting_name in ("attention_chunk_size", "index_topk", "keep_window_size"):
        length_limits.append(getattr(text_config, setting_name, 0))
    layer_types = getattr(text_config, "layer_types", None) or ["sliding_attention"]
    if "sliding_attention" in layer_types and not any(sliding_windows):
        # The model applies its window only through the mask, which packed attention replaces.
        length_limits.append(getattr(text_config, "sliding_window", 0))
    if getattr(text_config, "attn_temperature_tuning", False):
        length_limits.append(text_config.floor_scale - 1)
    return float(min(filter(None, length_limits)))


def get_static_rope_length(text_config: Any) -> float:
    """Return the length up to which the RoPE of `text_config` is independent of the batch.

    That is the original context length under LongRoPE or Llama 4 scaling, and otherwise `inf`.
    """
    rope_parameters = getattr(text_config, "rope_parameters", None) or {}
    if rope_parameters.get("rope_type") == "longrope" or "llama_4_scaling_beta" in rope_parameters:
        return float(rope_parameters["original_max_position_embeddings"])
    return inf
