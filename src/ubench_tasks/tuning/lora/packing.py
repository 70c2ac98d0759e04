"""Computes a batch's losses with packed sequences and a cache of the shared prompt prefix.

The prefix is most of a prompt. Its keys and values are recomputed periodically with the current
adapter, and are constants in between: no gradient flows through them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from transformers import AttentionInterface

from ubench_tasks.engine.attention import use_attention_implementation
from ubench_tasks.engine.model_support import get_model_support

_MAX_PACK_TOKENS = 1536
"""The token budget of one forward pass, without the shared prefixes."""
_MAX_UNFUSED_LENGTH = 1024
"""Up to this length on a CPU, explicit attention takes half the fused kernel's time."""
_MAX_PREFIX_USES = 32
_MAX_PREFIX_AGE_STEPS = 16
_PACKED_ATTENTION = "ubench_training"
_PREFIX_ATTENTION = "ubench_prefix"

type _KVCache = dict[int, tuple[Tensor, Tensor]]
"""The keys and values of each layer, by its index."""


@dataclass(frozen=True)
class TokenizedExample:
    """A prompt and its answer. Only the `token_ids` from `answer_start` on have a loss."""

    token_ids: Sequence[int]
    answer_start: int
    prefix_key: str
    """Examples with the same key have the same system prompt, few-shot turns and tools."""
    weight: float = 1.0


@dataclass
class _CachedPrefix:
    """The keys and values of a shared prefix, as computed at `created_step`."""

    created_step: int
    use_count: int = 0
    kv_cache: _KVCache = field(default_factory=dict)


class SequencePacker:
    """Puts several examples into one forward pass, if the model supports packed attention."""

    def __init__(self, model: Any, examples: Sequence[TokenizedExample]) -> None:
        """Prepare to pack several training examples into each forward pass of `model`.

        `examples` must be non-empty and include all that will be trained on: they determine the
        shared prompt prefixes, and whether the model supports packing at their length.
        """
        self._model = model
        self._current_step = 0
        self._cached_prefixes: dict[str, _CachedPrefix] = {}
        max_length = max(len(example.token_ids) for example in examples)
        self._can_pack = _can_pack_sequences(model, max_length)
        self._prefix_lengths = _find_prefix_lengths(examples)

    def iter_packs(self, batch: Sequence[TokenizedExample]) -> Iterator[list[TokenizedExample]]:
        """Yield `batch` in groups that each fit into one forward pass.

        Each call counts as one training step, and evicts the cached prefixes that are too old or
        used too often. If the model cannot be packed, each example is a group.
        """
        self._current_step += 1
        self._cached_prefixes = {
            prefix_key: prefix
            for prefix_key, prefix in self._cached_prefixes.items()
            if prefix.use_count < _MAX_PREFIX_USES
            and self._current_step - prefix.created_step < _MAX_PREFIX_AGE_STEPS
        }
        pack: list[TokenizedExample] = []
        pack_token_count = 0
        for example in batch:
            token_count = len(example.token_ids) - self._prefix_lengths[example.prefix_key]
            fits_in_pack = self._can_pack and pack_token_count + token_count <= _MAX_PACK_TOKENS
            if pack and not fits_in_pack:
                yield pack
                pack = []
                pack_token_count = 0
            pack.append(example)
            pack_token_count += token_count
        yield pack

    def compute_losses(self, pack: Sequence[TokenizedExample]) -> Tensor:
        """Return the summed cross-entropy of the answer tokens of each example in `pack`.

        `pack` is a group from `iter_packs`, which takes one forward pass. No gradient flows through
        the cached prompt prefixes.
        """
        input_ids: list[int] = []
        position_ids: list[int] = []
        logit_indices: list[int] = []
        sequence_lengths = []
        answers = [example.token_ids[example.answer_start :] for example in pack]
        for example, answer in zip(pack, answers, strict=True):
            prefix_length = self._prefix_lengths[example.prefix_key] if self._can_pack else 0
            suffix_ids = example.token_ids[prefix_length:-1]
            input_ids += suffix_ids
            position_ids += range(prefix_length, prefix_length + len(suffix_ids))
            sequence_lengths.append(len(suffix_ids))
            logit_indices += range(len(input_ids) - len(answer), len(input_ids))
        model_inputs = {"input_ids": self._to_tensor([input_ids]), "use_cache": False}
        if self._can_pack:
            prefix_caches = [self._get_prefix_cache(example) for example in pack]
            with use_attention_implementation(self._model.config, _PACKED_ATTENTION):
                logits = self._model(
                    **model_inputs,
                    position_ids=self._to_tensor([position_ids]),
                    logits_to_keep=self._to_tensor(logit_indices),
                    sequence_lengths=sequence_lengths,
                    prefix_caches=prefix_caches,
                ).logits[0]
        else:
            logits = self._model(**model_inputs).logits[0, logit_indices]
        label_ids = self._to_tensor([token_id for answer in answers for token_id in answer])
        token_losses = cross_entropy(logits.float(), label_ids, reduction="none")
        answer_losses = token_losses.split([len(answer) for answer in answers])
        return torch.stack([losses.sum() for losses in answer_losses])

    def _get_prefix_cache(self, example: TokenizedExample) -> _KVCache:
        """Return each layer's attention keys and values for the shared prefix of `example`.

        They are computed without gradients if not cached, and each call counts towards their
        eviction. The result is empty if the prompt shares no prefix.
        """
        prefix = self._cached_prefixes.setdefault(
            example.prefix_key, _CachedPrefix(self._current_step)
        )
        prefix.use_count += 1
        prefix_length = self._prefix_lengths[example.prefix_key]
        if prefix_length and not prefix.kv_cache:
            input_ids = self._to_tensor([example.token_ids[:prefix_length]])
            with (
                torch.no_grad(),
                use_attention_implementation(self._model.config, _PREFIX_ATTENTION),
            ):
                self._model(
                    input_ids, use_cache=False, logits_to_keep=1, prefix_cache=prefix.kv_cache
                )
            # Autocast would reuse the adapter's weights as cast here, where they get no gradient.
            torch.clear_autocast_cache()
        return prefix.kv_cache

    def _to_tensor(self, values: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
        """Return `values` as a tensor on the model's device."""
        return torch.tensor(values, device=self._model.device)


def _find_prefix_lengths(examples: Sequence[TokenizedExample]) -> dict[str, int]:
    """Return, by `prefix_key`, how many leading tokens the prompts of those `examples` share.

    The length is 0 if a key has only one distinct prompt.
    """
    prompts_by_key: defaultdict[str, set[Any]] = defaultdict(set)
    for example in examples:
        # The last prompt token is never shared, as it predicts the first token of the answer.
        prompt_ids = tuple(example.token_ids[: example.answer_start - 1])
        prompts_by_key[example.prefix_key].add(prompt_ids)
    return {
        prefix_key: len(commonprefix(list(prompts))) if len(prompts) > 1 else 0  # noqa: RUF071
        for prefix_key, prompts in prompts_by_key.items()
    }


def _can_pack_sequences(model: Any, max_length: int) -> bool:
    """Return whether several sequences of up to `max_length` tokens can share a pass of `model`.

    It must be a text-only model that the engine can pack, without attention soft-capping or a
    shorter sliding window.
    """
    config = model.config
    base_model = model.get_base_model() if hasattr(model, "get_base_model") else model
    model_support = get_model_support(base_model)
    sliding_window = getattr(config, "sliding_window", None) or max_length
    return (
        model_support.path == "packed"
        and max_length <= min(sliding_window, model_support.max_packed_length)
        and config is config.get_text_config()
        and not getattr(config, "attn_logit_softcapping", None)
    )


def _attend_and_cache_prefix(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    prefix_cache: _KVCache,
    **_: object,
) -> tuple[Tensor, None]:
    """Return `(causal attention output, None)`, as a transformers attention function.

    It also stores `key` and `value`, of batch size 1, in `prefix_cache` under the layer index of
    `module`. `attention_mask` is ignored.
    """
    prefix_cache[module.layer_idx] = key[0].contiguous(), value[0].contiguous()
    attention_output = scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=scaling, enable_gqa=True
    )
    return attention_output.transpose(1, 2).contiguous(), None


def _attend_packed(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    sequence_lengths: list[int],
    prefix_caches: Sequence[_KVCache],
    **_: object,
) -> tuple[Tensor, None]:
    """Return `(attention output, None)` for sequences concatenated in one batch row.

    `sequence_lengths` splits `query`, `key` and `value`. Each sequence attends causally to itself,
    and to all of its cached prompt prefix in `prefix_caches` for the layer of `module`.
    `attention_mask` is ignored.
    """
    queries, keys, values = (tensor[0].split(sequence_lengths, 1) for tensor in (query, key, value))
    empty_prefix = key[0, :, :0].detach(), value[0, :, :0].detach()
    sequence_outputs = []
    for index, prefix_cache in enumerate(prefix_caches):
        prefix_key, prefix_value = prefix_cache.get(module.layer_idx, empty_prefix)
        sequence_outputs.append(
            _attend_sequence(
                queries[index], keys[index], values[index], prefix_key, prefix_value, scale=scaling
            )
        )
    return torch.cat(sequence_outputs, 1).transpose(0, 1).contiguous()[None], None


def _attend_sequence(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    prefix_key: Tensor,
    prefix_value: Tensor,
    *,
    scale: float,
) -> Tensor:
    """Attend from `query` to all of `prefix_key`, and causally to `key`.

    Every tensor has the shape (heads, tokens, head_dim). The query heads that share a key-value
    head are folded into its token dimension.
    """
    head_count, token_count, head_dim = query.shape
    kv_head_count, prefix_length, _ = prefix_key.shape
    causal_mask = value.new_full((token_count, token_count), -torch.inf).triu(1)
    causal_mask = causal_mask.repeat(head_count // kv_head_count, 1)
    grouped_query = query.reshape(kv_head_count, -1, head_dim) * scale
    if query.is_cpu and prefix_length + token_count <= _MAX_UNFUSED_LENGTH:
        prefix_scores = grouped_query @ prefix_key.mT
        suffix_scores = torch.baddbmm(causal_mask, grouped_query, key.mT)
        attention_weights = torch.cat([prefix_scores, suffix_scores], -1).softmax(-1)
        prefix_weights, suffix_weights = attention_weights.split([prefix_length, token_count], -1)
        attention_output = torch.baddbmm(prefix_weights @ prefix_value, suffix_weights, value)
    else:
        all_keys = torch.cat([prefix_key, key], 1)
        all_values = torch.cat([prefix_value, value], 1)
        padded_mask = torch.nn.functional.pad(causal_mask, (prefix_length, 0))
        attention_output = scaled_dot_product_attention(
            grouped_query[None], all_keys[None], all_values[None], padded_mask, scale=1
        )
    return attention_output.reshape(head_count, token_count, head_dim)


AttentionInterface.register(_PACKED_ATTENTION, _attend_packed)
AttentionInterface.register(_PREFIX_ATTENTION, _attend_and_cache_prefix)
