"""Continuous batching with chunked prefill: selects the tokens of each forward pass.

Prompts are admitted in sorted order, and each reuses the slots of its longest cached prefix. So
every node of the prompts' prefix tree is computed once. The scheduler handles no tensors.
"""

from array import array
from collections import deque
from collections.abc import Iterable

import numpy as np

from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.kv_cache import EMPTY_ARRAY, PrefixCache, SlotAllocator
from ubench_tasks.engine.sequence import ScheduledChunk, Sequence
from ubench_tasks.engine.speculative import NgramProposer, to_token_string
from ubench_tasks.engine.stopping import StoppingCriteria

_INITIAL_OUTPUT_LENGTH = 48
_OUTPUT_LENGTH_WINDOW = 16
"""The number of outputs over which the moving average of their length adapts."""
_MIN_RESERVED_SLOTS = 8
_MAX_PRIORITY_STRAGGLERS = 2
_ACCEPTED_DRAFT_SAVING = 1.15
"""What an accepted draft token saves, in tokens, besides its fraction of a pass's overhead."""


class Scheduler:
    """Schedules sequences. It accepts more once idle, and keeps its prefix cache and proposer."""

    def __init__(self, stopping_criteria: StoppingCriteria, config: EngineConfig) -> None:
        """Start with no sequences and an empty KV cache, within the limits of `config`.

        `stopping_criteria` decides when a sequence is finished.
        """
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []
        self._stopping_criteria = stopping_criteria
        self._config = config
        self._allocator = SlotAllocator(config.num_kv_slots)
        self._proposer = NgramProposer(stopping_criteria.eos_token_ids)
        self._prefix_cache = PrefixCache(
            self._allocator, max_cached_tokens=config.num_kv_slots // 4
        )
        self._mean_output_length = float(_INITIAL_OUTPUT_LENGTH)

    def add_sequences(self, sequences: Iterable[Sequence]) -> None:
        """Queue `sequences` by priority, then by prompt, so that shared prefixes are adjacent."""
        self._waiting += sorted(
            sequences,
            key=lambda sequence: (
                sequence.request.priority,
                array("i", sequence.request.prompt_token_ids),
            ),
        )

    @property
    def unfinished_sequences(self) -> list[Sequence]:
        """The running sequences, followed by the waiting ones."""
        return [*self._running, *self._waiting]

    def schedule(self) -> list[ScheduledChunk]:
        """Return each sequence's tokens for the next forward pass, with KV cache slots allocated.

        Each running sequence gets at least one token, and waiting ones are admitted while the token
        budget and the KV cache allow. If slots run out, sequences are preempted. The list is empty
        once all sequences are finished.
        """
        while self._allocator.num_free_slots < len(self._running):
            self._preempt_sequence()
        max_batched_tokens = self._config.max_num_batched_tokens
        # Each running sequence is guaranteed one token. This is the budget beyond those.
        token_budget = min(max_batched_tokens, self._allocator.num_free_slots) - len(self._running)
        # A draft token costs one token. If accepted, it saves one and a fraction of a pass.
        batch_size = min(len(self._running) + len(self._waiting), max_batched_tokens)
        overhead_per_sequence = self._config.forward_overhead / max(batch_size, 1)
        min_draft_probability = 1 / (_ACCEPTED_DRAFT_SAVING + overhead_per_sequence)

        chunks = []
        for sequence in self._running:
            chunk = self._schedule_chunk(sequence, 1 + max(token_budget, 0), min_draft_probability)
            chunks.append(chunk)
            token_budget -= len(chunk.token_ids) - 1

        num_reserved_slots = sum(map(self._estimate_future_slots, self._running))
        while token_budget > 0 and self._waiting and not self._is_blocked_by_priority():
            admitted = self._admit_sequence(num_reserved_slots)
            if admitted is None:
                break
            chunk = self._schedule_chunk(admitted, token_budget, min_draft_probability)
            chunks.append(chunk)
            token_budget -= len(chunk.token_ids)
            num_reserved_slots += self._estimate_future_slots(admitted)
        return chunks

    def append_tokens(self, chunk: ScheduledChunk, sampled_token_ids: Iterable[int]) -> bool:
        """Append `sampled_token_ids` to the sequence of `chunk`; return whether it is finished.

        Appending ends with the first token that differs from the speculative draft token at its
        index in `chunk`. A finished sequence is freed. Otherwise the KV cache slots of its rejected
        draft tokens are released.
        """
        sequence = chunk.sequence
        request = sequence.request
        is_finished = False
        draft_token_ids = [*chunk.draft_token_ids, None]
        for token_id, draft_token_id in zip(sampled_token_ids, draft_token_ids, strict=False):
            if not request.continuation_token_ids:
                self._proposer.record_token(sequence.token_string, token_id)
            sequence.output_token_ids.append(token_id)
            sequence.token_string += chr(token_id)
            is_finished = self._stopping_criteria.is_finished(request, sequence.output_token_ids)
            if is_finished or token_id != draft_token_id:
                break
        if is_finished:
            deviation = len(sequence.output_token_ids) - self._mean_output_length
            self._mean_output_length += deviation / _OUTPUT_LENGTH_WINDOW
            self.free_sequence(sequence)
        elif len(sequence.slots) >= sequence.num_tokens:  # it has slots of rejected drafts
            num_computed_tokens = sequence.num_tokens - 1
            self._allocator.release_slots(sequence.slots[num_computed_tokens:])
            sequence.slots = sequence.slots[:num_computed_tokens]
        return is_finished

    def free_sequence(self, sequence: Sequence) -> None:
        """Remove `sequence` from the running sequences, and release its KV cache slots."""
        self._running.remove(sequence)
        self._allocator.release_slots(sequence.slots)
        sequence.slots = EMPTY_ARRAY
        sequence.token_string = ""

    def _is_blocked_by_priority(self) -> bool:
        """Return whether the next waiting sequence must wait for running ones of higher priority.

        That is so while more than two of those are running, since larger passes would delay them.
        """
        next_priority = self._waiting[0].request.priority
        num_urgent = sum(sequence.request.priority < next_priority for sequence in self._running)
        return num_urgent > _MAX_PRIORITY_STRAGGLERS

    def _estimate_future_slots(self, sequence: Sequence) -> int:
        """Return how many KV cache slots the remaining output of `sequence` is likely to need."""
        expected_tokens = int(self._mean_output_length) - len(sequence.output_token_ids)
        return min(sequence.num_remaining_tokens, max(expected_tokens, _MIN_RESERVED_SLOTS))

    def _admit_sequence(self, num_reserved_slots: int) -> Sequence | None:
        """Start and return the next waiting sequence, with the slots of its cached prefix.

        Return None if it does not fit in the KV cache beside the `num_reserved_slots` of the
        running sequences. If none is running it always starts, evicting the prefix cache if
        necessary.
        """
        sequence = self._waiting[0]
        prefix_slots = self._prefix_cache.match_prefix(sequence.token_ids[:-1])
        num_new_slots = (
            sequence.num_tokens - len(prefix_slots) + self._estimate_future_slots(sequence)
        )
        is_cache_full = num_new_slots + num_reserved_slots > self._allocator.num_free_slots
        if self._running and is_cache_full:
            return None
        sequence.slots = self._allocator.share_slots(prefix_slots)
        sequence.token_string = to_token_string(sequence.token_ids)
        if is_cache_full:
            self._prefix_cache.evict_all()
        self._running.append(self._waiting.popleft())
        return sequence

    def _schedule_chunk(
        self, sequence: Sequence, max_tokens: int, min_draft_probability: float
    ) -> ScheduledChunk:
        """Allocate slots for up to `max_tokens` next tokens of `sequence`, and return that chunk.

        Uncomputed tokens come first. Draft tokens follow: the continuation being scored, or n-gram
        proposals more probable than `min_draft_probability`. A chunk that completes the prefill
        adds the prompt to the prefix cache.
        """
        request = sequence.request
        num_computed_tokens = len(sequence.slots)
        new_tokens = sequence.token_string[num_computed_tokens : num_computed_tokens + max_tokens]
        token_ids = [ord(token) for token in new_tokens]
        num_logits = 0
        if num_computed_tokens + len(token_ids) == sequence.num_tokens:
            max_draft_tokens = min(max_tokens - len(token_ids), sequence.num_remaining_tokens - 1)
            # A continuation that is being scored is a draft that is always accepted.
            continuation = request.continuation_token_ids[len(sequence.output_token_ids) :]
            if continuation:
                draft_token_ids = list(continuation[:max_draft_tokens])
            else:
                draft_token_ids = self._proposer.propose_draft(
                    sequence.token_string, max_draft_tokens, min_draft_probability
                )
            token_ids += draft_token_ids
            num_logits = 1 + len(draft_token_ids)
        new_slots = self._allocator.allocate_slots(len(token_ids))
        sequence.slots = np.concatenate([sequence.slots, new_slots])
        prompt_length = len(request.prompt_token_ids)
        if num_logits and num_computed_tokens < prompt_length:  # this chunk completes the prefill
            self._prefix_cache.insert_prompt(
                request.prompt_token_ids, sequence.slots[:prompt_length]
            )
        return ScheduledChunk(sequence, token_ids, num_logits)

    def _preempt_sequence(self) -> None:
        """Free slots by requeueing the newest running sequence, which is recomputed later.

        If only one sequence is running, evict the prefix cache instead.
        """
        if len(self._running) == 1:
            self._prefix_cache.evict_all()
        else:
            self._waiting.appendleft(self._running[-1])
            self.free_sequence(self._running[-1])
