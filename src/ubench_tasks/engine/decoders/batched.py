"""The general path: transformers' `generate`, on static batches of prompts of similar length."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ubench_tasks.engine.decoders.packed import OUT_OF_MEMORY_ERROR
from ubench_tasks.engine.kernels import LinearKernels
from ubench_tasks.engine.request import Completion, GenerationRequest, IndexedCompletion
from ubench_tasks.engine.sampler import NEAR_TIE, NON_FINITE, NON_FINITE_ERROR, sample_greedy
from ubench_tasks.engine.stopping import StoppingCriteria


class BatchedDecoder:
    """Decodes with `model.generate`.

    Without `allow_padding`, all prompts of a batch have the same length, as generation settings
    that count tokens require.
    """

    def __init__(
        self, model: Any, stopping_criteria: StoppingCriteria, *, allow_padding: bool
    ) -> None:
        """Decode with `model` until `stopping_criteria` end each output.

        `allow_padding` permits prompts of different lengths in one batch.
        """
        self._model = model
        self._stopping_criteria = stopping_criteria
        self._allow_padding = allow_padding
        self._kernels = LinearKernels(model)

    def generate(
        self, requests: dict[int, GenerationRequest], max_batch_tokens: int
    ) -> Iterator[IndexedCompletion]:
        """Decode `requests` greedily in static batches, and yield each key and completion.

        The prompts and outputs of a batch have at most `max_batch_tokens`, which is halved after
        running out of memory. A batch always has at least one request, and one that runs out of
        memory alone gets a completion with an error.
        """

        def get_sort_key(index: int) -> tuple[int, int]:
            """Return the token limit and the prompt length of the request at `index`."""
            return requests[index].max_new_tokens, len(requests[index].prompt_token_ids)

        waiting = deque(sorted(requests, key=get_sort_key))
        while waiting:
            batch_indices = [waiting.popleft()]
            first_request = requests[batch_indices[0]]
            while waiting and self._can_join_batch(
                requests[waiting[0]], first_request, len(batch_indices), max_batch_tokens
            ):
                batch_indices.append(waiting.popleft())
            try:
                with self._kernels.use_inference_mode():
                    completions = self._decode_batch([requests[index] for index in batch_indices])
            except torch.OutOfMemoryError:
                if len(batch_indices) > 1:
                    max_batch_tokens //= 2
                    waiting.extendleft(reversed(batch_indices))
                    continue
                completions = [Completion(error=OUT_OF_MEMORY_ERROR)]
            yield from zip(batch_indices, completions, strict=True)

    def _can_join_batch(
        self,
        request: GenerationRequest,
        first_request: GenerationRequest,
        batch_size: int,
        max_batch_tokens: int,
    ) -> bool:
        """Return whether `request` can join the batch of `batch_size` that `first_request` started.

        They must have the same `max_new_tokens`, and the same prompt length unless padding is
        allowed. The batch, padded to the estimated length of `request`, must fit
        `max_batch_tokens`.
        """
        needs_padding = len(request.prompt_token_ids) != len(first_request.prompt_token_ids)
        return (
            request.max_new_tokens == first_request.max_new_tokens
            and (self._allow_padding or not needs_padding)
            and (batch_size + 1) * request.estimated_length <= max_batch_tokens
        )

    def _decode_batch(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        """Return the greedy completions of `requests`, in order, from one padded `generate` call.

        They must have the same `max_new_tokens`. In float32, a request whose top two logits nearly
        tie is decoded again alone. Non-finite logits give a completion with an error.
        """
        model = self._model
        eos_token_ids = self._stopping_criteria.eos_token_ids
        pad_token_id = min(eos_token_ids, default=0)
        padded_length = max(len(request.prompt_token_ids) for request in requests)
        input_ids = torch.full((len(requests), padded_length), pad_token_id)
        attention_mask = torch.zeros_like(input_ids)
        for row_index, request in enumerate(requests):
            prompt_length = len(request.prompt_token_ids)
            prompt_start = 0 if model.config.is_encoder_decoder else padded_length - prompt_length
            prompt_range = slice(prompt_start, prompt_start + prompt_length)
            input_ids[row_index, prompt_range] = torch.tensor(request.prompt_token_ids)
            attention_mask[row_index, prompt_range] = 1
        detect_ties = len(requests) > 1 and model.dtype == torch.float32
        collector = _OutputCollector(requests, self._stopping_criteria, detect_ties)
        model.generate(
            input_ids=input_ids.to(model.device),
            attention_mask=attention_mask.to(model.device),
            max_new_tokens=requests[0].max_new_tokens,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            stop_strings=None,
            eos_token_id=sorted(eos_token_ids) or None,
            pad_token_id=pad_token_id,
            logits_processor=[collector.check_scores],
            stopping_criteria=[collector.record_tokens],
        )
        completions = []
        for row_index, request in enumerate(requests):
            abort_reason = collector.abort_reasons.get(row_index)
            if abort_reason == NEAR_TIE:
                completions += self._decode_batch([request])
            elif abort_reason == NON_FINITE:
                completions.append(Completion(error=NON_FINITE_ERROR))
            else:
                output_ids = collector.output_token_ids[row_index]
                completions.append(self._stopping_criteria.build_completion(request, output_ids))
        return completions


class _OutputCollector:
    """Callbacks for `generate` that collect each row's tokens and decide when the row stops."""

    def __init__(
        self,
        requests: Sequence[GenerationRequest],
        stopping_criteria: StoppingCriteria,
        detect_ties: bool,
    ) -> None:
        """Track one batch row for each of `requests`, until `stopping_criteria` end it.

        With `detect_ties`, a row is aborted when its top two logits nearly tie.
        """
        self._requests = requests
        self._stopping_criteria = stopping_criteria
        self._detect_ties = detect_ties
        self._is_finished = [False] * len(requests)
        self.output_token_ids: list[list[int]] = [[] for _ in requests]
        self.abort_reasons: dict[int, int] = {}
        """`NEAR_TIE` or `NON_FINITE`, by the index of each row that was aborted."""

    def check_scores(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Mark as aborted each unfinished row whose next-token `scores` are unusable.

        They are unusable if they are not finite or, with tie detection, the top two nearly tie. The
        reason is stored in `abort_reasons`. As a logits processor, it returns `scores` unchanged.
        """
        for row_index, token_id in enumerate(sample_greedy(scores, detect_ties=self._detect_ties)):
            if token_id in (NEAR_TIE, NON_FINITE) and not self._is_finished[row_index]:
                self.abort_reasons[row_index] = token_id
                self._is_finished[row_index] = True
        return scores

    def record_tokens(self, input_ids: Tensor, scores: object, **_: object) -> Tensor:
        """Append the last token of `input_ids` to the output of each unfinished batch row.

        Return a boolean tensor of the rows that are now finished, as a stopping criterion of
        `generate` does.
        """
        for row_index, token_id in enumerate(input_ids[:, -1].tolist()):
            if not self._is_finished[row_index]:
                output_ids = self.output_token_ids[row_index]
                output_ids.append(token_id)
                self._is_finished[row_index] = self._stopping_criteria.is_finished(
                    self._requests[row_index], output_ids
                )
        return torch.tensor(self._is_finished, device=input_ids.device)
