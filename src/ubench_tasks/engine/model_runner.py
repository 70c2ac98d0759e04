"""Runs a transformers model on a packed batch of scheduled chunks."""

from typing import Any

import torch
from torch import Tensor

from ubench_tasks.engine.attention import (
    FORWARD_CONTEXT,
    PACKED_ATTENTION,
    ForwardContext,
    use_attention_implementation,
)
from ubench_tasks.engine.config import EngineConfig
from ubench_tasks.engine.sequence import ScheduledChunk


class ModelRunner:
    """A model with the KV cache that its forward passes share."""

    def __init__(self, model: Any, config: EngineConfig) -> None:
        """Store the transformers `model`, and `config`, which has the KV cache size.

        The KV cache is not allocated until the first forward pass.
        """
        self._model = model
        self.config = config
        self.kv_cache: dict[int, Tensor] = {}
        """By layer index, [num_kv_slots, 2 * num_kv_heads, head_dim]: keys, then values."""
        self.sliding_windows: set[int | None] = set()
        """The window sizes that the model's layers have passed to the attention function."""

    def compute_logits(self, chunks: list[ScheduledChunk]) -> Tensor:
        """Run one forward pass over `chunks`, and write their keys and values to the KV cache.

        A chunk is the next tokens of one sequence. Return the logits of the last `num_logits`
        tokens of each chunk, concatenated to the shape [total num_logits, vocab_size].
        """
        input_ids: list[int] = []
        position_ids: list[int] = []
        logit_indices: list[int] = []
        for chunk in chunks:
            sequence_length = len(chunk.sequence.slots)
            input_ids += chunk.token_ids
            position_ids += range(sequence_length - len(chunk.token_ids), sequence_length)
            logit_indices += range(len(input_ids) - chunk.num_logits, len(input_ids))
        device = self._model.device
        text_config = self._model.config.get_text_config()
        context = ForwardContext(chunks, self.config, self.kv_cache, self.sliding_windows, device)
        with (
            use_attention_implementation(text_config, PACKED_ATTENTION),
            FORWARD_CONTEXT.set(context),
        ):
            logits: Tensor = self._model(
                input_ids=torch.tensor([input_ids], device=device),
                position_ids=torch.tensor([position_ids], device=device),
                logits_to_keep=torch.tensor(logit_indices, dtype=torch.long, device=device),
                use_cache=False,
            ).logits
        # Some models ignore `logits_to_keep`.
        return logits[0] if logits.shape[1] == len(logit_indices) else logits[0, logit_indices]
