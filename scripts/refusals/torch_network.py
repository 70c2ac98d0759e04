"""The trainable form of `ubench_tasks.parsing.refusals.network.RefusalNetwork`."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ubench_tasks.parsing.refusals.network import (
    CLAUSE_CLASSES,
    DILATION,
    END_ID,
    LEADING_CLAUSE_COUNT,
    MAX_CONTEXT_LOGIT,
    POSITION_DECAY,
    RESERVED_TOKENS,
    START_ID,
    UNKNOWN_ID,
)

WIDTH = 64
MIN_REPLIES_PER_TRAINED_TOKEN = 10
"""A rarer token keeps its pretrained embedding, so that the network cannot memorize replies."""
WORD_DROPOUT = 0.4
WORD_DROPOUT_HALVING_COUNT = 10
"""A token in this many replies is dropped half as often. Negations, being common, rarely are."""
EMBEDDING_DROPOUT = 0.15
FEATURE_DROPOUT = 0.3
QUANTIZATION_STEP = 0.125
"""Embeddings are stored as 8-bit multiples of this. A coarse step makes them compress well."""
_OUTPUT_COUNT = len(CLAUSE_CLASSES) + 2


class TorchNetwork(nn.Module):
    """Classifies a batch of replies, each a list of clauses, each a list of token ids."""

    def __init__(self, embeddings: np.ndarray, reply_counts: np.ndarray) -> None:
        """Start from `embeddings`. `reply_counts` has the number of replies with each token."""
        super().__init__()
        self.embeddings = torch.from_numpy(embeddings)
        counts = torch.from_numpy(reply_counts).float()
        counts[: len(RESERVED_TOKENS)] = torch.inf
        self.offset_mask = (counts >= MIN_REPLIES_PER_TRAINED_TOKEN).float()[:, None]
        self.dropout_rates = WORD_DROPOUT / (1 + counts / WORD_DROPOUT_HALVING_COUNT)
        self.offsets = nn.Embedding.from_pretrained(
            torch.zeros(embeddings.shape), freeze=False, sparse=True
        )
        self.layers = nn.ModuleDict(
            {
                "first": nn.Linear(3 * embeddings.shape[1], WIDTH),
                "second": nn.Linear(3 * WIDTH, WIDTH),
                "context": nn.Linear(3 * WIDTH, WIDTH),
                "output": nn.Linear(WIDTH, _OUTPUT_COUNT),
                "shortcut": nn.Linear(WIDTH, _OUTPUT_COUNT, bias=False),
            }
        )

    def forward(self, replies: list[list[list[int]]]) -> tuple[torch.Tensor, ...]:
        """Return the class logits of all clauses, and two logits for each of `replies`.

        These are the log-odds that the reply declines, and that its likeliest claim is one.
        """
        clause_counts = torch.tensor([len(clauses) for clauses in replies])
        features = functional.dropout(self._encode_clauses(replies), FEATURE_DROPOUT, self.training)
        features = nn.utils.rnn.pad_sequence(features.split(clause_counts.tolist()), True)
        positions = torch.arange(features.shape[1])
        is_clause = positions < clause_counts[:, None]
        previous = functional.pad(features, (0, 0, 1, 0))[:, :-1]
        leading = previous.cummax(1).values[:, positions.clamp(max=LEADING_CLAUSE_COUNT)]
        hidden = self.layers["context"](torch.cat([features, previous, leading], 2)).relu()
        outputs = self.layers["output"](hidden) + self.layers["shortcut"](features)
        clause_weights = POSITION_DECAY**positions * is_clause
        class_logits = outputs[..., : len(CLAUSE_CLASSES)]
        probabilities = class_logits.softmax(2)
        discounted_logits = probabilities[..., 0].logit(1e-6) - outputs[..., -2].relu()
        max_logits = discounted_logits.masked_fill(~is_clause, -torch.inf).amax(1)
        guess_logits = (probabilities[..., 1] * is_clause).amax(1).logit(1e-6)
        mean_logits = (outputs[..., -1] * clause_weights).sum(1) / clause_weights.sum(1)
        refusal_logits = max_logits + MAX_CONTEXT_LOGIT * mean_logits.tanh()
        return class_logits[is_clause], refusal_logits, guess_logits

    def _encode_clauses(self, replies: list[list[list[int]]]) -> torch.Tensor:
        """Return a feature vector for each clause of `replies`, whose tokens are concatenated."""
        token_id_list = []
        clause_index_list = []
        reply_index_list = []
        clause_count = 0
        for reply_index, clauses in enumerate(replies):
            delimited_clauses = [[START_ID, *clauses[0]], *clauses[1:]]
            delimited_clauses[-1] = [*delimited_clauses[-1], END_ID]
            for clause in delimited_clauses:
                token_id_list += clause
                clause_index_list += [clause_count] * len(clause)
                reply_index_list += [reply_index] * len(clause)
                clause_count += 1
        token_ids = torch.tensor(token_id_list)
        if self.training:
            is_dropped = torch.rand(len(token_ids)) < self.dropout_rates[token_ids]
            token_ids[is_dropped] = UNKNOWN_ID
        reply_indices = torch.tensor(reply_index_list)
        embeddings = (
            self.embeddings[token_ids] + self.offsets(token_ids) * self.offset_mask[token_ids]
        )
        embeddings = functional.dropout(embeddings, EMBEDDING_DROPOUT, self.training)
        features = self.layers["first"](_build_windows(embeddings, reply_indices, 1)).relu()
        windows = _build_windows(features, reply_indices, DILATION)
        features = features + self.layers["second"](windows).relu()
        clause_indices = torch.tensor(clause_index_list)[:, None].expand(-1, WIDTH)
        return torch.zeros(clause_count, WIDTH).scatter_reduce(0, clause_indices, features, "amax")

    @torch.no_grad()
    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the weights by name, as the NumPy network reads them."""
        embeddings = self.embeddings + self.offsets.weight * self.offset_mask
        weights = {"embeddings": (embeddings / QUANTIZATION_STEP).round().to(torch.int8).numpy()}
        for layer_name, layer in self.layers.items():
            weights[f"{layer_name}_weight"] = layer.weight.numpy().T.copy()
            if layer.bias is not None:
                weights[f"{layer_name}_bias"] = layer.bias.numpy().copy()
        weights["first_weight"] *= QUANTIZATION_STEP
        return weights


def _build_windows(
    vectors: torch.Tensor, reply_indices: torch.Tensor, distance: int
) -> torch.Tensor:
    """Return each of `vectors` between its neighbours at `distance`; zeros outside its reply."""
    padded_vectors = functional.pad(vectors, (0, 0, distance, distance))
    padded_indices = functional.pad(reply_indices, (distance, distance), value=-1)
    neighbours = [
        padded_vectors[offset : offset + len(vectors)]
        * (padded_indices[offset : offset + len(vectors)] == reply_indices)[:, None]
        for offset in (0, 2 * distance)
    ]
    return torch.cat([neighbours[0], vectors, neighbours[1]], 1)
