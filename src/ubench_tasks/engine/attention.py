"""The attention function for packed batches, which reads and writes a slot-based KV cache.

In the shapes below, `group_size` is the number of query heads for each key-value head.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from ubench_tasks.engine.attention_layout import AttentionBlock, plan_attention
from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.kernels import apply_onednn_linear, should_use_onednn_attention
from ubench_tasks.engine.kv_cache import IntArray
from ubench_tasks.engine.sequence import ScheduledChunk

PACKED_ATTENTION = "ubench_packed"
"""The name under which the attention function is registered with transformers."""
FORWARD_CONTEXT: ContextVar[ForwardContext] = ContextVar("forward_context")
"""The current forward pass. Not every model passes keyword arguments on to its attention."""
_MAX_SCORES_PER_MATMUL = 2**18
_MIN_QUERIES_PER_MATMUL = 64
_attend_with_lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
"""Returns the attention output, and the log-sum-exp (LSE) of each query's scores."""


@contextmanager
def use_attention_implementation(model_config: Any, name: str) -> Iterator[None]:
    """Select the attention function registered as `name` in `model_config`, during the block."""
    original_name = model_config._attn_implementation
    model_config._attn_implementation = name
    try:
        yield
    finally:
        model_config._attn_implementation = original_name


class _AttentionMetadata:
    """The index tensors and masks that the layers of one pass share, for one sliding window."""

    def __init__(
        self,
        chunks: list[ScheduledChunk],
        config: EngineConfig,
        query: Tensor,
        group_size: int,
        sliding_window: int | None,
        use_shared_prefixes: bool,
    ) -> None:
        """Plan the attention of `chunks`, and build its indices and masks on `query`'s device.

        `config` is the cost model, and `group_size` the number of query heads per key-value head.
        Keys at least `sliding_window` positions back are masked. With `use_shared_prefixes`, long
        shared prefixes are attended to separately.
        """
        self._device = query.device
        chunk_slots = ((chunk.sequence.slots, len(chunk.token_ids)) for chunk in chunks)
        shared_prefixes, self.blocks = plan_attention(
            chunk_slots, config, use_shared_prefixes=use_shared_prefixes
        )
        self.shared_prefixes = [
            (self._to_tensor(prefix.slots), prefix.query_range) for prefix in shared_prefixes
        ]
        self.key_slots = [self._to_tensor(block.key_slots.ravel()) for block in self.blocks]
        query_indices = np.concatenate([block.query_indices.ravel() for block in self.blocks])
        num_tokens = query.shape[2]
        self.pad_indices = self._to_tensor(query_indices.clip(min=0))
        """Gathers the queries from the packed order into the padded order of the blocks."""
        self.unpad_indices = self._to_tensor(query_indices.argsort()[-num_tokens:])
        """Gathers the outputs from the padded order back into the packed order."""
        self.masks = [
            self._build_mask(block, query.dtype, group_size, sliding_window)
            for block in self.blocks
        ]

    def _to_tensor(self, array: IntArray) -> Tensor:
        """Return `array` as a tensor on the device of the queries."""
        return torch.from_numpy(array).to(self._device)

    def _build_mask(
        self, block: AttentionBlock, dtype: torch.dtype, group_size: int, sliding_window: int | None
    ) -> Tensor:
        """Return the additive attention mask of `block` in `dtype`: 0, or -inf where masked.

        A key is masked if it is padding, belongs to another sequence, follows the query, or is at
        least `sliding_window` positions back. Each query is repeated for the `group_size` heads
        that share a key-value head: [num_tiles, 1, num_queries * group_size, num_keys].
        """
        query_spans = self._to_tensor(block.query_spans)[:, :, None]
        query_positions = self._to_tensor(block.query_positions)[:, :, None]
        distances = query_positions - self._to_tensor(block.key_positions)[:, None]
        is_masked = query_spans < self._to_tensor(block.key_first_spans)[:, None]
        is_masked |= query_spans > self._to_tensor(block.key_last_spans)[:, None]
        is_masked |= distances < 0
        if sliding_window:
            is_masked |= distances >= sliding_window
        mask = torch.zeros_like(is_masked, dtype=dtype).masked_fill_(is_masked, -torch.inf)
        return mask.repeat_interleave(group_size, dim=1)[:, None]


class ForwardContext:
    """The state of one forward pass. It updates the runner's `kv_cache` and `sliding_windows`."""

    def __init__(
        self,
        chunks: list[ScheduledChunk],
        config: EngineConfig,
        kv_cache: dict[int, Tensor],
        sliding_windows: set[int | None],
        device: torch.device,
    ) -> None:
        """Prepare one forward pass over `chunks` on `device`, with the sizes in `config`.

        The pass writes each layer's keys and values to `kv_cache`, and adds each layer's window
        size to `sliding_windows`.
        """
        self._chunks = chunks
        self._config = config
        self._kv_cache = kv_cache
        self._sliding_windows = sliding_windows
        self._max_sequence_length = max(len(chunk.sequence.slots) for chunk in chunks)
        self._metadata: dict[tuple[int | None, int], _AttentionMetadata] = {}
        new_slots = [chunk.sequence.slots[-len(chunk.token_ids) :] for chunk in chunks]
        self._slot_mapping = torch.from_numpy(np.concatenate(new_slots)).to(device)

    def _get_metadata(
        self, query: Tensor, group_size: int, layer_options: Mapping[str, Any]
    ) -> _AttentionMetadata:
        """Return the attention indices and masks for a layer, cached by window and `group_size`.

        `group_size` is the number of query heads per key-value head. The sliding window in
        `layer_options` is recorded in the runner's set, and ignored if no sequence exceeds it.
        Shared prefixes are split off only if `query` is on the CPU, with no window or soft cap.
        """
        window = layer_options.get("sliding_window")
        self._sliding_windows.add(window)
        if not window or window >= self._max_sequence_length:
            window = None
        if (window, group_size) not in self._metadata:
            # The kernel that returns the LSE exists only for the CPU, and has no soft cap.
            use_shared_prefixes = query.device.type == "cpu" and not (
                window or layer_options.get("softcap")
            )
            self._metadata[window, group_size] = _AttentionMetadata(
                self._chunks, self._config, query, group_size, window, use_shared_prefixes
            )
        return self._metadata[window, group_size]

    def _store_kv(self, layer_index: int, key: Tensor, value: Tensor) -> Tensor:
        """Write `key` and `value` to the KV cache slots of this pass, and return the cache.

        The cache of layer `layer_index` is allocated on first use, with shape [num_kv_slots, 2 *
        num_kv_heads, head_dim]; the key heads come first.
        """
        if layer_index not in self._kv_cache:
            _, num_kv_heads, _, head_dim = value.shape
            self._kv_cache[layer_index] = value.new_empty(
                self._config.num_kv_slots, 2 * num_kv_heads, head_dim
            )
        layer_cache = self._kv_cache[layer_index]
        new_kv = torch.cat([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
        layer_cache.index_copy_(0, self._slot_mapping, new_kv)
        return layer_cache

    def compute_attention(
        self,
        layer_index: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        layer_options: Mapping[str, Any],
    ) -> Tensor:
        """Cache `key` and `value`, and return the causal attention of `query` to each sequence.

        `query` has shape [1, num_heads, num_tokens, head_dim], `key` and `value` have shape
        [1, num_kv_heads, num_tokens, head_dim]. The result is [1, num_tokens, num_heads, head_dim].
        `layer_options` are the keywords that transformers passes, such as `scaling` and `softcap`.
        """
        _, num_heads, num_tokens, head_dim = query.shape
        num_kv_heads = key.shape[1]
        group_size = num_heads // num_kv_heads
        scale = layer_options.get("scaling") or head_dim**-0.5
        metadata = self._get_metadata(query, group_size, layer_options)
        layer_cache = self._store_kv(layer_index, key, value)

        # The query heads of a group become additional queries of their key-value head:
        # [num_kv_heads, num_tokens, group_size, head_dim].
        queries = query[0].view(num_kv_heads, group_size, num_tokens, head_dim)
        queries = queries.transpose(1, 2).contiguous()
        padded_queries = queries.index_select(1, metadata.pad_indices)
        padded_shape = num_kv_heads, len(metadata.pad_indices), group_size
        output = query.new_empty(*padded_shape, head_dim)
        lse = query.new_empty(padded_shape, dtype=torch.float32)

        block_start = 0
        for block, key_slots, mask in zip(
            metadata.blocks, metadata.key_slots, metadata.masks, strict=True
        ):
            num_tiles, num_queries = block.query_indices.shape
            block_range = slice(block_start, block_start + num_tiles * num_queries)
            block_start = block_range.stop
            tiled_shape = num_kv_heads, num_tiles, -1, head_dim
            # [num_tiles, 2 * num_kv_heads, num_keys, head_dim]
            block_kv = (
                layer_cache.index_select(0, key_slots)
                .view(num_tiles, -1, 2 * num_kv_heads, head_dim)
                .transpose(1, 2)
            )
            keys, values = block_kv[:, :num_kv_heads], block_kv[:, num_kv_heads:]
            # [num_tiles, num_kv_heads, num_queries * group_size, head_dim]
            block_queries = padded_queries[:, block_range].view(tiled_shape).transpose(0, 1)
            if metadata.shared_prefixes:
                block_output, block_lse = _attend_with_lse(
                    block_queries, keys, values, attn_mask=mask, scale=scale
                )
                lse[:, block_range].view(tiled_shape[:3]).copy_(block_lse.transpose(0, 1))
            else:
                block_output = _compute_masked_attention(
                    block_queries, keys, values, mask, scale, layer_options.get("softcap")
                )
            output[:, block_range].view(tiled_shape).copy_(block_output.transpose(0, 1))
        output = output.index_select(1, metadata.unpad_indices)

        if metadata.shared_prefixes:
            lse = lse.index_select(1, metadata.unpad_indices)
            use_onednn = should_use_onednn_attention(query.device, query.dtype)
            merge_prefix = _merge_prefix_with_onednn if use_onednn else _merge_prefix_with_sdpa
            for prefix_slots, query_range in metadata.shared_prefixes:
                merge_prefix(
                    layer_cache.index_select(0, prefix_slots),
                    queries[:, query_range],
                    output[:, query_range],
                    lse[:, query_range],
                    scale,
                )
        return output.transpose(0, 1).reshape(1, num_tokens, num_heads, head_dim)


def _merge_prefix_with_sdpa(
    prefix_kv: Tensor, queries: Tensor, suffix_output: Tensor, suffix_lse: Tensor, scale: float
) -> None:
    """Merge the attention of `queries` to a shared prefix into `suffix_output`, in place.

    `prefix_kv` has shape [prefix_length, 2 * num_kv_heads, head_dim]. `queries` and
    `suffix_output`, their attention to the later keys, have shape [num_kv_heads, num_queries,
    group_size, head_dim]. `suffix_lse`, the log-sum-exp of those scores, has no `head_dim`. `scale`
    multiplies the scores.
    """
    keys, values = prefix_kv.transpose(0, 1)[None].chunk(2, dim=1)
    prefix_output, prefix_lse = _attend_with_lse(
        queries.flatten(1, 2)[None], keys, values, scale=scale
    )
    prefix_weight = torch.sigmoid(prefix_lse.reshape(suffix_lse.shape) - suffix_lse)
    suffix_output.lerp_(
        prefix_output.reshape(suffix_output.shape), prefix_weight[..., None].to(suffix_output.dtype)
    )


def _merge_prefix_with_onednn(
    prefix_kv: Tensor, queries: Tensor, suffix_output: Tensor, suffix_lse: Tensor, scale: float
) -> None:
    """Merge the attention of `queries` to a shared prefix into `suffix_output`, in place.

    `prefix_kv` has the prefix's keys and values, `suffix_output` is the attention to the later
    keys, and `suffix_lse` is the log-sum-exp of their scores. That suffix enters the softmax as one
    extra key. The matmuls use oneDNN, and the shapes are those of `_merge_prefix_with_sdpa`.
    """
    prefix_length = len(prefix_kv)
    num_kv_heads, _, _, head_dim = queries.shape
    keys = prefix_kv.new_zeros(num_kv_heads, prefix_length + 1, head_dim)
    values = prefix_kv.new_zeros(num_kv_heads, head_dim, prefix_length + 1)
    torch.mul(prefix_kv[:, :num_kv_heads].transpose(0, 1), scale, out=keys[:, :prefix_length])
    values[:, :, :prefix_length] = prefix_kv[:, num_kv_heads:].permute(1, 2, 0)
    rows_per_matmul = max(_MAX_SCORES_PER_MATMUL // prefix_length, _MIN_QUERIES_PER_MATMUL)
    for head_index in range(num_kv_heads):
        row_blocks = (
            tensor[head_index].flatten(0, 1).split(rows_per_matmul)
            for tensor in (queries, suffix_output, suffix_lse)
        )
        for query_rows, output_rows, lse_rows in zip(*row_blocks, strict=True):
            scores = apply_onednn_linear(keys[head_index], None, query_rows)
            scores[:, prefix_length] = lse_rows
            torch.softmax(scores, -1, out=scores)
            prefix_output = apply_onednn_linear(values[head_index], None, scores)
            torch.addcmul(prefix_output, output_rows, scores[:, prefix_length:], out=output_rows)


def _compute_masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float | None
) -> Tensor:
    """Return scaled dot-product attention under the additive `mask`, with an optional `softcap`."""
    if softcap:
        scores: Tensor = (query @ key.mT * scale / softcap).tanh() * softcap + mask
        return scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype) @ value
    return scaled_dot_product_attention(query, key, value, mask, scale=scale)


def _forward_packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object,
    **layer_options: object,
) -> tuple[Tensor, None]:
    """Compute the attention of the layer `module`, as an attention function of transformers.

    The forward pass in `FORWARD_CONTEXT` caches `key` and `value` and does the work. Return the
    output, and None for the weights. Raise `NotImplementedError` if there is an `attention_mask`,
    if the layer has attention sinks, or if `key` and `value` differ in shape.
    """
    has_sinks = layer_options.get("s_aux") is not None
    if attention_mask is not None or has_sinks or key.shape != value.shape:
        raise NotImplementedError(
            "its attention uses a custom mask, sinks, or keys and values of different shapes"
        )
    context = FORWARD_CONTEXT.get()
    return context.compute_attention(module.layer_idx, query, key, value, layer_options), None


AttentionInterface.register(PACKED_ATTENTION, _forward_packed_attention)
