"""The fast path: continuous batching without padding, prefix caching and speculative decoding."""

from collections.abc import Iterator
from copy import replace
from itertools import chain
from typing import Any, NamedTuple

import torch

from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.kernels import LinearKernels
from ubench_tasks.engine.kv_cache import EMPTY_ARRAY
from ubench_tasks.engine.lm_head import PrunedLMHead
from ubench_tasks.engine.model_runner import ModelRunner
from ubench_tasks.engine.request import Completion, GenerationRequest, IndexedCompletion
from ubench_tasks.engine.sampler import (
    NEAR_TIE,
    NON_FINITE,
    NON_FINITE_ERROR,
    apply_repetition_penalty,
    build_logits_completion,
    build_logprob_completion,
    compute_logprobs,
    sample_greedy,
)
from ubench_tasks.engine.scheduler import Scheduler
from ubench_tasks.engine.sequence import ScheduledChunk, Sequence
from ubench_tasks.engine.stopping import StoppingCriteria
from ubench_tasks.engine.tie_breaker import TieBreaker

OUT_OF_MEMORY_ERROR = "the device ran out of memory even for this prompt alone"
_MIN_BATCHED_TOKENS = 32


class _DecoderState(NamedTuple):
    """A scheduler, and the runner whose KV cache it allocates."""

    scheduler: Scheduler
    runner: ModelRunner


class PackedDecoder:
    """Decodes with packed batches.

    With `owns_model`, it prepacks the weights and keeps the prefix cache between calls.
    """

    def __init__(
        self,
        model: Any,
        stopping_criteria: StoppingCriteria,
        *,
        owns_model: bool,
        preserves_logit_order: bool,
    ) -> None:
        """Prepare `model` for continuous batching, until `stopping_criteria` end each output.

        With `owns_model`, its weights are irreversibly converted to oneDNN's layout where that
        applies. `preserves_logit_order` states that the model only applies a monotonic function
        after its LM head, which allows skipping the logits of tokens that cannot be the greedy
        choice.
        """
        self._model = model
        self._stopping_criteria = stopping_criteria
        self._kernels = LinearKernels(model)
        self._repetition_penalty = model.generation_config.repetition_penalty or 1.0
        # On a GPU, a retained KV cache would take memory from other models.
        self._retains_state = owns_model and model.device.type == "cpu"
        self._retained_state: _DecoderState | None = None
        self._lm_head = model.get_output_embeddings()
        self._pruned_head = None
        if (
            preserves_logit_order
            and self._repetition_penalty == 1
            and self._lm_head in self._kernels
            and PrunedLMHead.can_replace(self._lm_head)
        ):
            self._pruned_head = PrunedLMHead(self._lm_head)
        if owns_model:
            self._kernels.prepack_weights()

    def generate(
        self, requests: dict[int, GenerationRequest], config: EngineConfig
    ) -> Iterator[IndexedCompletion]:
        """Yield the key and completion of each of `requests`.

        They must all generate text, all ask for logits, or all score a continuation. After running
        out of memory, continue with half the sizes of `config`. A request that does not fit alone
        gets an error.
        """
        sequences = [Sequence(index, request) for index, request in requests.items()]
        while sequences:
            max_lengths = [sequence.max_num_tokens for sequence in sequences]
            num_slots = config.num_kv_slots
            if not self._retains_state:
                num_slots = min(num_slots, sum(max_lengths))
            config = replace(config, num_kv_slots=max(num_slots, *max_lengths))
            self._tie_breaker = TieBreaker(self._model, max(max_lengths))
            state = self._take_state(config)
            state.scheduler.add_sequences(sequences)
            try:
                yield from self._run_steps(state)
                self._retained_state = state if self._retains_state else None
                return
            except torch.OutOfMemoryError:
                sequences = state.scheduler.unfinished_sequences
                del state  # frees the KV cache
            for sequence in sequences:
                sequence.slots = EMPTY_ARRAY
            longest = max(sequences, key=lambda sequence: sequence.max_num_tokens)
            if (
                config.max_num_batched_tokens <= _MIN_BATCHED_TOKENS
                and config.num_kv_slots <= longest.max_num_tokens
            ):
                sequences.remove(longest)
                yield longest.request_index, Completion(error=OUT_OF_MEMORY_ERROR)
            config = replace(
                config,
                num_kv_slots=config.num_kv_slots // 2,
                max_num_batched_tokens=max(config.max_num_batched_tokens // 2, _MIN_BATCHED_TOKENS),
                max_keys_per_call=config.max_keys_per_call // 2,
            )

    def _take_state(self, config: EngineConfig) -> _DecoderState:
        """Return the scheduler and KV cache of the previous call, or new ones for `config`.

        The previous ones are reused only if they have at least `config.num_kv_slots`. The decoder
        drops its reference either way, so that the state of an interrupted call is never reused.
        """
        state = self._retained_state
        self._retained_state = None
        if state is not None and state.runner.config.num_kv_slots >= config.num_kv_slots:
            return state
        scheduler = Scheduler(self._stopping_criteria, config)
        return _DecoderState(scheduler, ModelRunner(self._model, config))

    def _run_steps(self, state: _DecoderState) -> Iterator[IndexedCompletion]:
        """Run forward passes until the scheduler of `state` is idle, and yield the completions."""
        while chunks := state.scheduler.schedule():
            request = chunks[0].sequence.request
            if request.logit_token_ids:
                yield from self._run_logits_step(state, chunks)
            elif request.continuation_token_ids:
                yield from self._run_logprob_step(state, chunks)
            else:
                yield from self._run_generation_step(state, chunks)

    def _run_generation_step(
        self, state: _DecoderState, chunks: list[ScheduledChunk]
    ) -> Iterator[IndexedCompletion]:
        """Run one forward pass over `chunks`, and append their greedy tokens to their sequences.

        Yield the request index and completion of each sequence that finishes. One with non-finite
        logits is freed in the scheduler of `state`, and gets a completion with an error.
        """
        with self._kernels.use_inference_mode():
            sampled_token_ids = self._sample_tokens(state.runner, chunks)
        row_start = 0
        for chunk in chunks:
            sequence = chunk.sequence
            chunk_token_ids = sampled_token_ids[row_start : row_start + chunk.num_logits]
            row_start += chunk.num_logits
            try:
                resolved_token_ids = self._resolve_ties(sequence, chunk_token_ids)
                if state.scheduler.append_tokens(chunk, resolved_token_ids):
                    completion = self._stopping_criteria.build_completion(
                        sequence.request, sequence.output_token_ids
                    )
                    yield sequence.request_index, completion
            except FloatingPointError:
                state.scheduler.free_sequence(sequence)
                yield sequence.request_index, Completion(error=NON_FINITE_ERROR)

    def _run_logits_step(
        self, state: _DecoderState, chunks: list[ScheduledChunk]
    ) -> Iterator[IndexedCompletion]:
        """Prefill `chunks`, and yield the index and completion of each fully prefilled request.

        The completion has the next-token logits that it asked for, and its sequence is freed in the
        scheduler of `state`.
        """
        with self._kernels.use_inference_mode():
            logits = state.runner.compute_logits(chunks)
        prefilled_sequences = (chunk.sequence for chunk in chunks if chunk.num_logits)
        for sequence, row_logits in zip(prefilled_sequences, logits, strict=True):
            state.scheduler.free_sequence(sequence)
            yield sequence.request_index, build_logits_completion(row_logits, sequence.request)

    def _run_logprob_step(
        self, state: _DecoderState, chunks: list[ScheduledChunk]
    ) -> Iterator[IndexedCompletion]:
        """Run one forward pass that scores the given continuation tokens of `chunks`.

        Each sequence's tokens, total log-probability and all-greedy flag are updated. Yield the
        request index and completion of each one whose continuation is fully scored.
        """
        target_token_ids = []
        for chunk in chunks:
            num_scored = len(chunk.sequence.output_token_ids)
            continuation = chunk.sequence.request.continuation_token_ids
            target_token_ids.append(continuation[num_scored : num_scored + chunk.num_logits])
        with self._kernels.use_inference_mode():
            logprobs, greedy_flags = compute_logprobs(
                state.runner.compute_logits(chunks), list(chain.from_iterable(target_token_ids))
            )
        row_start = 0
        for chunk, chunk_token_ids in zip(chunks, target_token_ids, strict=True):
            sequence = chunk.sequence
            rows = slice(row_start, row_start + chunk.num_logits)
            row_start = rows.stop
            sequence.cumulative_logprob += sum(logprobs[rows])
            sequence.is_greedy &= all(greedy_flags[rows])
            if state.scheduler.append_tokens(chunk, chunk_token_ids):
                completion = build_logprob_completion(
                    sequence.cumulative_logprob, sequence.is_greedy
                )
                yield sequence.request_index, completion

    def _sample_tokens(self, runner: ModelRunner, chunks: list[ScheduledChunk]) -> list[int]:
        """Run a forward pass over `chunks`, and return the greedy token id for each row of logits.

        The repetition penalty is applied, or else the pruned LM head is used if there is one. A row
        gives the negative sentinel `NEAR_TIE` if its top two logits nearly tie in float32, and
        `NON_FINITE` if they are not finite.
        """
        if pruned_head := self._pruned_head:
            # Leaving `use_inference_mode` removes this patch.
            vars(self._lm_head)["forward"] = pruned_head
            columns = sample_greedy(runner.compute_logits(chunks), detect_ties=True)
            candidate_ids = pruned_head.candidate_token_ids
            return [column if column < 0 else candidate_ids[column] for column in columns]
        logits = runner.compute_logits(chunks)
        if self._repetition_penalty != 1:
            logits = logits.float()
            context_token_ids = [
                chunk.sequence.token_ids + chunk.draft_token_ids[:num_drafts]
                for chunk in chunks
                for num_drafts in range(chunk.num_logits)
            ]
            apply_repetition_penalty(logits, context_token_ids, self._repetition_penalty)
        return sample_greedy(logits, detect_ties=self._model.dtype == torch.float32)

    def _resolve_ties(self, sequence: Sequence, sampled_token_ids: list[int]) -> Iterator[int]:
        """Yield `sampled_token_ids`, with each `NEAR_TIE` sentinel replaced by the exact token.

        That token is recomputed from `sequence` independently of the batch, so the caller must
        append each token to it before requesting the next. Raise `FloatingPointError` at the
        sentinel `NON_FINITE`.
        """
        for token_id in sampled_token_ids:
            if token_id == NEAR_TIE:
                token_id = self._break_tie(sequence.token_ids)
            if token_id == NON_FINITE:
                raise FloatingPointError
            yield token_id

    def _break_tie(self, token_ids: list[int]) -> int:
        """Return the greedy token after `token_ids`, computed independently of the batch.

        The repetition penalty is applied. Non-finite logits give the sentinel `NON_FINITE`.
        """
        with self._kernels.use_inference_mode():
            logits = self._tie_breaker.compute_logits(token_ids)
            if self._repetition_penalty != 1:
                apply_repetition_penalty(logits, [token_ids], self._repetition_penalty)
            return sample_greedy(logits, detect_ties=False)[0]
