"""Partitions the attention of a packed forward pass into a few dense, masked blocks.

Adjacent sequences share most of their keys. A tile has the queries of several sequences and the
union of their keys, so a shared key is gathered once and multiplied with many queries in one
matmul. Tiles of similar size are padded into a block, which is one attention call.

A long prefix that many queries share is removed from the tiles, as in cascade attention. All of
those queries attend to all of its keys, so it needs no mask and is one large matmul.
"""

from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.kv_cache import IntArray, count_common_prefix

_MAX_SPAN_QUERIES = 128
"""A long prefill is split into spans, each of which skips the keys that come after it."""
_KEY_ALIGNMENT = 16

type ChunkSlots = tuple[IntArray, int]
"""The slots of a sequence, and how many of the last ones are the queries of this pass."""


@dataclass(frozen=True, slots=True)
class _Span:
    """Consecutive queries of one sequence: the last `num_queries` tokens of `slots`."""

    slots: IntArray
    query_start: int
    """The index of the first query in the packed batch."""
    num_queries: int
    num_shared_keys: int
    """The length of the prefix of `slots` that the previous span has too."""


@dataclass(frozen=True, slots=True)
class SharedPrefix:
    """Keys to which all of a range of queries attend."""

    slots: IntArray
    query_range: slice
    """The indices of those queries in the packed batch."""


@dataclass(slots=True)
class _Tile:
    """Adjacent spans that attend to the union of their keys."""

    spans: list[_Span] = field(default_factory=list)
    num_queries: int = 0
    num_keys: int = 0


@dataclass(frozen=True, slots=True)
class AttentionBlock:
    """The padded tiles of one attention call.

    The `query_*` arrays have shape [num_tiles, num_queries], and the `key_*` arrays have shape
    [num_tiles, num_keys]. A query attends to a key if its span is between the key's first and last
    span, and its position is not before the key's.
    """

    query_indices: IntArray
    """The index of each query in the packed batch, or -1 for padding."""
    query_spans: IntArray
    query_positions: IntArray
    key_slots: IntArray
    key_first_spans: IntArray
    key_last_spans: IntArray
    key_positions: IntArray


def plan_attention(
    chunk_slots: Iterable[ChunkSlots], config: EngineConfig, *, use_shared_prefixes: bool
) -> tuple[list[SharedPrefix], list[AttentionBlock]]:
    """Partition the attention of a packed batch, and return its shared prefixes and blocks.

    `chunk_slots` has each sequence's KV cache slots and its number of new tokens. A block is one
    padded, masked attention call, sized by the cost model `config`. With `use_shared_prefixes`, a
    long prefix that many queries share is removed from the blocks, to be attended to once.
    """
    shared_prefixes = []
    spans: list[_Span] = []
    for prefix_length, group in _group_spans_by_prefix(_split_into_spans(chunk_slots)):
        query_range = slice(group[0].query_start, group[-1].query_start + group[-1].num_queries)
        num_products = prefix_length * (query_range.stop - query_range.start)
        if (
            use_shared_prefixes
            and prefix_length >= config.min_shared_prefix_length
            and num_products >= config.min_shared_prefix_products
        ):
            shared_prefixes.append(SharedPrefix(group[0].slots[:prefix_length], query_range))
            spans += [replace(span, slots=span.slots[prefix_length:]) for span in group]
        else:
            spans += group
    # Removing a prefix changes what adjacent spans share.
    for index, span in enumerate(spans):
        num_shared_keys = count_common_prefix(spans[index - 1].slots, span.slots) if index else 0
        spans[index] = replace(span, num_shared_keys=num_shared_keys)
    tiles = sorted(_build_tiles(spans, config), key=lambda tile: (tile.num_queries, tile.num_keys))
    return shared_prefixes, [_build_block(tile_group) for tile_group in _group_tiles(tiles, config)]


def _split_into_spans(chunk_slots: Iterable[ChunkSlots]) -> Iterator[_Span]:
    """Yield the new tokens of each sequence in spans of at most 128 consecutive queries.

    `chunk_slots` has each sequence's KV cache slots and its number of new tokens. A span has the
    slots up to its last query, its offset in the packed batch, and the number of leading slots that
    it shares with the previous span.
    """
    query_start = 0
    previous_slots = None
    for slots, num_new_tokens in chunk_slots:
        for span_start in range(len(slots) - num_new_tokens, len(slots), _MAX_SPAN_QUERIES):
            span_slots = slots[: span_start + _MAX_SPAN_QUERIES]
            num_queries = len(span_slots) - span_start
            num_shared_keys = (
                0 if previous_slots is None else count_common_prefix(previous_slots, span_slots)
            )
            yield _Span(span_slots, query_start, num_queries, num_shared_keys)
            query_start += num_queries
            previous_slots = span_slots


def _group_spans_by_prefix(spans: Iterable[_Span]) -> Iterator[tuple[int, list[_Span]]]:
    """Yield `(prefix length, group)` for groups of adjacent `spans` that share a KV cache prefix.

    A span is a run of one sequence's queries, and the prefix precedes every query of its group. A
    span starts a new group if joining would reduce prefix length times query count, or leave a
    prefix shorter than half of its context.
    """
    prefix_length = num_queries = 0
    group: list[_Span] = []
    for span in spans:
        context_length = len(span.slots) - span.num_queries
        merged_length = min(prefix_length, span.num_shared_keys, context_length)
        merged_queries = num_queries + span.num_queries
        # A span joins if that moves no fewer products out of the tiles, and the prefix is at least
        # half of its context.
        if group and (
            merged_length * merged_queries < prefix_length * num_queries
            or 2 * merged_length < context_length
        ):
            yield prefix_length, group
            group = []
        prefix_length = merged_length if group else context_length
        num_queries = merged_queries if group else span.num_queries
        group.append(span)
    yield prefix_length, group


def _estimate_cost(num_queries: int, num_keys: int, config: EngineConfig) -> float:
    """Return the cost of attention of `num_queries` to `num_keys`, in query-key products.

    It includes the cost in `config` of gathering each key from the KV cache.
    """
    return num_keys * (num_queries + config.key_gather_cost)


def _should_extend_tile(tile: _Tile, span: _Span, config: EngineConfig) -> bool:
    """Return whether adding `span` to `tile` lowers both the total cost and the cost per query.

    A span is a run of one sequence's queries, and a tile is a group of spans that attend to the
    union of their keys. `config` is the cost model. `tile` must not be empty.
    """
    tile_cost = _estimate_cost(tile.num_queries, tile.num_keys, config)
    separate_cost = tile_cost + _estimate_cost(span.num_queries, len(span.slots), config)
    merged_keys = tile.num_keys + len(span.slots) - span.num_shared_keys
    merged_cost = _estimate_cost(tile.num_queries + span.num_queries, merged_keys, config)
    proportional_cost = tile_cost * (1 + span.num_queries / tile.num_queries)
    return merged_cost < min(separate_cost, proportional_cost)


def _build_tiles(spans: Iterable[_Span], config: EngineConfig) -> list[_Tile]:
    """Greedily merge adjacent `spans` of queries into tiles, and return the tiles.

    A tile's queries attend to the union of their keys, in which a shared key counts once. A span
    joins the previous tile if that is cheaper by the cost model `config`.
    """
    tiles: list[_Tile] = []
    for span in spans:
        num_new_keys = len(span.slots)
        if tiles and _should_extend_tile(tiles[-1], span, config):
            num_new_keys -= span.num_shared_keys
        else:
            tiles.append(_Tile())
        tiles[-1].spans.append(span)
        tiles[-1].num_queries += span.num_queries
        tiles[-1].num_keys += num_new_keys
    return tiles


def _group_tiles(tiles: list[_Tile], config: EngineConfig) -> list[list[_Tile]]:
    """Split `tiles`, which must be sorted by size, into groups that are one attention call each.

    A tile is a set of queries with their keys, and those of a group are padded to one size. A new
    group starts when padding would cost more than another call, or exceed
    `config.max_keys_per_call`.
    """
    groups: list[list[_Tile]] = []
    padded_queries = padded_keys = 0
    for tile in tiles:
        num_tiles = len(groups[-1]) if groups else 0
        group_cost = num_tiles * _estimate_cost(padded_queries, padded_keys, config)
        separate_cost = group_cost + _estimate_cost(tile.num_queries, tile.num_keys, config)
        padded_queries = tile.num_queries
        padded_keys = max(padded_keys, tile.num_keys)
        merged_cost = (num_tiles + 1) * _estimate_cost(padded_queries, padded_keys, config)
        if (
            not num_tiles
            or merged_cost > separate_cost + config.attention_call_overhead
            or (num_tiles + 1) * padded_keys > config.max_keys_per_call
        ):
            groups.append([])
            padded_keys = tile.num_keys
        groups[-1].append(tile)
    return groups


def _build_block(tiles: list[_Tile]) -> AttentionBlock:
    """Pad `tiles` to one size, and return the index arrays of their attention call.

    A tile is a group of query spans with the union of their keys. The arrays give each query's
    batch index (-1 for padding), span and position, and each key's KV cache slot, position and the
    range of spans that attend to it. The number of keys is padded to a multiple of 16.
    """
    padded_queries = max(tile.num_queries for tile in tiles)
    max_keys = max(tile.num_keys for tile in tiles)
    padded_keys = (max_keys + _KEY_ALIGNMENT - 1) // _KEY_ALIGNMENT * _KEY_ALIGNMENT
    block = AttentionBlock(
        *np.zeros((3, len(tiles), padded_queries), np.int64),
        *np.zeros((4, len(tiles), padded_keys), np.int64),
    )
    block.query_indices.fill(-1)
    block.key_last_spans.fill(-1)  # no query attends to a padding key
    for tile_index, tile in enumerate(tiles):
        # Padding must not point at an unwritten slot, which may contain NaN.
        block.key_slots[tile_index] = tile.spans[0].slots[0]
        span_columns = np.empty(0, np.int64)
        query_offset = key_offset = 0
        for span_index, span in enumerate(tile.spans):
            span_length = len(span.slots)
            num_shared_keys = span.num_shared_keys if span_index else 0
            key_end = key_offset + span_length - num_shared_keys
            new_keys = tile_index, slice(key_offset, key_end)
            block.key_slots[new_keys] = span.slots[num_shared_keys:]
            block.key_first_spans[new_keys] = span_index
            block.key_positions[new_keys] = np.arange(num_shared_keys, span_length)
            span_columns = np.concatenate(
                [span_columns[:num_shared_keys], np.arange(key_offset, key_end)]
            )
            block.key_last_spans[tile_index, span_columns] = span_index
            key_offset = key_end

            queries = tile_index, slice(query_offset, query_offset + span.num_queries)
            query_end = span.query_start + span.num_queries
            block.query_indices[queries] = np.arange(span.query_start, query_end)
            block.query_spans[queries] = span_index
            block.query_positions[queries] = np.arange(span_length - span.num_queries, span_length)
            query_offset += span.num_queries
    return block
