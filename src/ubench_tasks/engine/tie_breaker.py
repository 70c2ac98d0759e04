"""Recomputes the logits of a near tie independently of the batch."""

from typing import Any

import numpy as np
from torch import Tensor

from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.kv_cache import EMPTY_ARRAY, count_common_prefix
from ubench_tasks.engine.model_runner import ModelRunner
from ubench_tasks.engine.request import GenerationRequest
from ubench_tasks.engine.sequence import ScheduledChunk, Sequence

_CHUNK_SIZE = 128


class TieBreaker:
    """Runs one sequence of at most `max_length` tokens at a time, in chunks of a fixed size.

    A chunk's result is bitwise reproducible, so the chunks that a sequence shares with the previous
    one are reused.
    """

    def __init__(self, model: Any, max_length: int) -> None:
        """Run `model` with a separate KV cache for one sequence of up to `max_length` tokens."""
        self._runner = ModelRunner(model, EngineConfig(num_kv_slots=max_length))
        self._cached_token_ids = EMPTY_ARRAY

    def compute_logits(self, token_ids: list[int]) -> Tensor:
        """Return the logits of the token after `token_ids`, of shape [1, vocab_size].

        They are computed unbatched in fixed-size chunks, so they are bitwise reproducible. Chunks
        shared with the previous call are reused from the KV cache.
        """
        token_array = np.array(token_ids, np.int64)
        common_length = count_common_prefix(self._cached_token_ids, token_array[:-1])
        num_cached_tokens = common_length // _CHUNK_SIZE * _CHUNK_SIZE
        self._cached_token_ids = EMPTY_ARRAY  # an exception leaves the KV cache partly overwritten
        for chunk_start in range(num_cached_tokens, len(token_ids), _CHUNK_SIZE):
            chunk_end = min(chunk_start + _CHUNK_SIZE, len(token_ids))
            sequence = Sequence(0, GenerationRequest(token_ids, 1), slots=np.arange(chunk_end))
            num_logits = 1 if chunk_end == len(token_ids) else 0
            chunk = ScheduledChunk(sequence, token_ids[chunk_start:chunk_end], num_logits)
            logits = self._runner.compute_logits([chunk])
        self._cached_token_ids = token_array
        return logits
