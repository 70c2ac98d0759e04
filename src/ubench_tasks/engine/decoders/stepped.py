"""The path for models with recurrent or convolutional layers, which cannot be packed or padded.

The prompts' shared prefix is computed once, and its state is copied for each sequence. From there,
each sequence advances one token per step: through the rest of its prompt, then through its output.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ubench_tasks.engine.kernels import LinearKernels
from ubench_tasks.engine.kv_cache import count_common_prefix
from ubench_tasks.engine.request import GenerationRequest, IndexedCompletion, TokenIds
from ubench_tasks.engine.sampler import NEAR_TIE, NON_FINITE, sample_greedy
from ubench_tasks.engine.stopping import StoppingCriteria

_MIN_SHARED_PREFIX_LENGTH = 32
_MAX_STATE_BYTES = 512 * 2**20
_MAX_BATCH_SIZE = 128


class RecurrentState:
    """A model's native cache, for a batch of sequences that all have `num_tokens` tokens."""

    def __init__(self, model: Any, prefix_token_ids: TokenIds) -> None:
        """Run `model` on `prefix_token_ids` as a batch of one sequence, and keep its cache."""
        self._model = model
        self._cache: Any = None
        self.num_tokens = 0
        parameter_names = signature(model.forward).parameters
        self._cache_keyword = next(
            (name for name in ("cache", "cache_params") if name in parameter_names),
            "past_key_values",
        )
        self.run_step([prefix_token_ids])

    def run_step(self, token_ids: Sequence[TokenIds]) -> Tensor:
        """Run the model on `token_ids` [batch_size, length], advancing the cache and `num_tokens`.

        Return the logits of the last position: [batch_size, vocab_size].
        """
        input_ids = torch.tensor(token_ids, device=self._model.device)
        new_length = self.num_tokens + input_ids.shape[1]
        position_ids = torch.arange(self.num_tokens, new_length, device=input_ids.device)
        output = self._model(
            input_ids=input_ids,
            position_ids=position_ids.expand_as(input_ids),
            use_cache=True,
            logits_to_keep=1,
            **{self._cache_keyword: self._cache},
        )
        self._cache = output[self._cache_keyword]
        self.num_tokens = new_length
        logits: Tensor = output.logits[:, -1]
        return logits

    def select_rows(self, row_indices: Sequence[int]) -> None:
        """Keep the sequences at `row_indices`, in that order. A repeated index copies its row."""
        self._cache.reorder_cache(torch.tensor(row_indices, device=self._model.device))

    def copy_to_batch(self, batch_size: int) -> RecurrentState:
        """Return a new state with `batch_size` copies of the first sequence."""
        batch_state = deepcopy(self, {id(self._model): self._model})
        batch_state.select_rows([0] * batch_size)
        return batch_state

    @property
    def num_bytes(self) -> int:
        """The size of the cache's tensors."""
        total_bytes = 0
        for layer in getattr(self._cache, "layers", ()):
            for attribute in vars(layer).values():
                values = attribute.values() if isinstance(attribute, dict) else [attribute]
                total_bytes += sum(value.nbytes for value in values if isinstance(value, Tensor))
        return total_bytes


class SteppedDecoder:
    """Decodes groups of requests with a shared prefix in lockstep."""

    def __init__(self, model: Any, stopping_criteria: StoppingCriteria) -> None:
        """Decode with the recurrent `model` until `stopping_criteria` end each output."""
        self._model = model
        self._stopping_criteria = stopping_criteria
        self._kernels = LinearKernels(model)

    def generate(self, requests: dict[int, GenerationRequest]) -> Iterator[IndexedCompletion]:
        """Decode greedily those `requests` that share a prompt prefix, computing that prefix once.

        Yield the key and completion of each one that finishes, and pop it from `requests`. A
        request stays there, for another decoder, if it shares no prefix, has nearly tied or
        non-finite logits, or runs out of memory.
        """
        for prefix_length, request_indices in _group_by_prefix(requests):
            with suppress(torch.OutOfMemoryError):  # the batched path shrinks its batches to fit
                yield from self._decode_group(prefix_length, request_indices, requests)

    def _decode_group(
        self, prefix_length: int, request_indices: list[int], requests: dict[int, GenerationRequest]
    ) -> Iterator[IndexedCompletion]:
        """Prefill the `prefix_length` tokens that `request_indices` share, and decode them.

        Yield the key and completion of each request that finishes, and remove it from `requests`.
        `request_indices` is sorted in place by prompt length, and split into batches to limit
        memory.
        """
        prefix_token_ids = requests[request_indices[0]].prompt_token_ids[:prefix_length]
        with self._kernels.use_inference_mode():
            prefix_state = RecurrentState(self._model, prefix_token_ids)
        # Keys and values grow with each token, and are copied at each step.
        max_length = max(requests[index].estimated_length for index in request_indices)
        batch_size = _MAX_STATE_BYTES * prefix_length // (prefix_state.num_bytes * max_length + 1)
        batch_size = max(min(batch_size, _MAX_BATCH_SIZE), 1)
        request_indices.sort(key=lambda index: len(requests[index].prompt_token_ids))
        for batch_start in range(0, len(request_indices), batch_size):
            batch_indices = request_indices[batch_start : batch_start + batch_size]
            yield from self._decode_batch(prefix_state, batch_indices, requests)

    def _decode_batch(
        self,
        prefix_state: RecurrentState,
        request_indices: list[int],
        requests: dict[int, GenerationRequest],
    ) -> Iterator[IndexedCompletion]:
        """Decode `request_indices` greedily, one token per step, from copies of `prefix_state`.

        That is the model's cache after their shared prefix. Yield the key and completion of each
        request that finishes, and remove it from `requests`. One with nearly tied or non-finite
        logits is abandoned, and stays there.
        """
        with self._kernels.use_inference_mode():
            state = prefix_state.copy_to_batch(len(request_indices))
        rows = [(index, list(requests[index].prompt_token_ids)) for index in request_indices]
        while rows:
            with self._kernels.use_inference_mode():
                logits = state.run_step([[token_ids[state.num_tokens]] for _, token_ids in rows])
                sampled_ids = sample_greedy(logits, detect_ties=self._model.dtype == torch.float32)
            running_rows = []
            for row_index, (request_index, token_ids) in enumerate(rows):
                if len(token_ids) == state.num_tokens:  # the prompt has been consumed
                    if sampled_ids[row_index] in (NEAR_TIE, NON_FINITE):
                        continue
                    token_ids.append(sampled_ids[row_index])
                    request = requests[request_index]
                    output_ids = token_ids[len(request.prompt_token_ids) :]
                    if self._stopping_criteria.is_finished(request, output_ids):
                        del requests[request_index]
                        completion = self._stopping_criteria.build_completion(request, output_ids)
                        yield request_index, completion
                        continue
                running_rows.append(row_index)
            if 0 < len(running_rows) < len(rows):
                with self._kernels.use_inference_mode():
                    state.select_rows(running_rows)
            rows = [rows[row_index] for row_index in running_rows]


def _group_by_prefix(requests: dict[int, GenerationRequest]) -> list[tuple[int, list[int]]]:
    """Return `(prefix length, request keys)` for each group of `requests` with a shared prefix.

    A group has two or more requests. A prompt joins one if it shares at least 32 tokens, half of
    its own tokens and half of the group's prefix so far. A prefix never includes a prompt's last
    token.
    """
    groups: list[tuple[int, list[int]]] = []
    for index in sorted(requests, key=lambda index: list(requests[index].prompt_token_ids)):
        context = np.array(requests[index].prompt_token_ids[:-1], np.int64)
        if groups:
            prefix_length, request_indices = groups[-1]
            prefix = requests[request_indices[0]].prompt_token_ids[:prefix_length]
            shared_length = count_common_prefix(np.array(prefix, np.int64), context)
            if shared_length >= max(_MIN_SHARED_PREFIX_LENGTH, len(context) / 2, prefix_length / 2):
                request_indices.append(index)
                groups[-1] = shared_length, request_indices
                continue
        groups.append((len(context), [index]))
    return [group for group in groups if len(group[1]) > 1]
