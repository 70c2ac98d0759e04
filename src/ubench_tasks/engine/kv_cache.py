"""Slot allocation and prefix caching for the KV cache. The model runner owns the tensors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubench_tasks.engine.request import TokenIds

type IntArray = NDArray[np.int64]
EMPTY_ARRAY: IntArray = np.empty(0, np.int64)
_MAX_CACHED_PREFIXES = 16


class SlotAllocator:
    """A reference-counting allocator of KV cache slots. One slot stores one token."""

    def __init__(self, num_slots: int) -> None:
        """Start with `num_slots` free slots."""
        self._ref_counts = np.zeros(num_slots, np.int32)
        # A stack reuses recently freed slots, so a small run touches little memory.
        self._free_stack: IntArray = np.arange(num_slots - 1, -1, -1)
        self.num_free_slots = num_slots

    def allocate_slots(self, num_slots: int) -> IntArray:
        """Return the indices of `num_slots` free slots, each now with a reference count of 1.

        The caller must ensure that enough are free.
        """
        self.num_free_slots -= num_slots
        slots = self._free_stack[self.num_free_slots : self.num_free_slots + num_slots][::-1].copy()
        self._ref_counts[slots] = 1
        return slots

    def share_slots(self, slots: IntArray) -> IntArray:
        """Increment the reference counts of `slots`, and return `slots`."""
        self._ref_counts[slots] += 1
        return slots

    def release_slots(self, slots: IntArray) -> None:
        """Decrement the reference counts of `slots`, and free those that reach 0."""
        self._ref_counts[slots] -= 1
        freed_slots = slots[self._ref_counts[slots] == 0]
        stack_top = self.num_free_slots
        self._free_stack[stack_top : stack_top + len(freed_slots)] = freed_slots[::-1]
        self.num_free_slots += len(freed_slots)


class _CachedPrompt(NamedTuple):
    """A prompt, and the slot of each of its tokens."""

    token_ids: IntArray
    slots: IntArray


class PrefixCache:
    """Retains the slots of the latest prompt and of a few dissimilar earlier ones."""

    def __init__(self, allocator: SlotAllocator, max_cached_tokens: int) -> None:
        """Start an empty prompt cache that will reference the KV cache slots of `allocator`.

        `max_cached_tokens` limits the total length of all cached prompts except the latest.
        """
        self._allocator = allocator
        self._max_cached_tokens = max_cached_tokens
        self._prompts: list[_CachedPrompt] = []

    def match_prefix(self, token_ids: TokenIds) -> IntArray:
        """Return the slots of the longest cached prefix of `token_ids`, which may be empty.

        Their reference counts are unchanged.
        """
        token_array = np.array(token_ids, np.int64)
        prefix_slots = (
            prompt.slots[: count_common_prefix(prompt.token_ids, token_array)]
            for prompt in reversed(self._prompts)
        )
        return max(prefix_slots, key=len, default=EMPTY_ARRAY)

    def insert_prompt(self, token_ids: TokenIds, slots: IntArray) -> None:
        """Cache the KV cache `slots` of the prompt `token_ids`; increment their reference counts.

        First evict each cached prompt of which over half is a prefix of `token_ids`, then the
        oldest ones beyond the limits on prompt count and total tokens.
        """
        new_prompt = _CachedPrompt(
            np.array(token_ids, np.int64), self._allocator.share_slots(slots)
        )
        for index in reversed(range(len(self._prompts))):
            cached_token_ids = self._prompts[index].token_ids
            common_length = count_common_prefix(cached_token_ids, new_prompt.token_ids)
            if 2 * common_length > len(cached_token_ids):
                self._evict_prompt(index)
        while (
            len(self._prompts) >= _MAX_CACHED_PREFIXES
            or sum(len(prompt.token_ids) for prompt in self._prompts) > self._max_cached_tokens
        ):
            self._evict_prompt(0)
        self._prompts.append(new_prompt)

    def evict_all(self) -> None:
        """Release the slots of every cached prompt."""
        while self._prompts:
            self._evict_prompt(-1)

    def _evict_prompt(self, index: int) -> None:
        """Remove the cached prompt at `index`, and release its slots."""
        self._allocator.release_slots(self._prompts.pop(index).slots)


def count_common_prefix(left: IntArray, right: IntArray) -> int:
    """Return the length of the longest common prefix of the arrays `left` and `right`."""
    min_length = min(len(left), len(right))
    if not min_length:
        return 0
    is_different = left[:min_length] != right[:min_length]
    mismatch_index = int(is_different.argmax())
    return mismatch_index if is_different[mismatch_index] else min_length
