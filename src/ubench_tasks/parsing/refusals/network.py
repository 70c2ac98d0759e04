"""A small convolutional network on word embeddings that finds refusals and claims, in NumPy.

`scripts/refusals/torch_network.py` defines the same network in torch, for training.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float32]
type Indices = NDArray[np.intp]
type TokenizedReply = Sequence[Sequence[str]]
"""The tokens of each clause of a reply. Neither a reply nor a clause is empty."""

RESERVED_TOKENS = ("<end>", "<unknown>", "<start>")
END_ID, UNKNOWN_ID, START_ID = range(len(RESERVED_TOKENS))
CLAUSE_CLASSES = ("R", "C", "N", "D")
"""The outputs for a clause: refusal, claim, neutral and disclaimer."""
DILATION = 2
"""The distance between the three inputs of the second convolution."""
LEADING_CLAUSE_COUNT = 4
"""The number of clauses at the start of a reply that are context for all later ones."""
POSITION_DECAY = 0.8
"""The weight of a clause in the reply's mean feature vector, relative to the clause before it."""
MAX_CONTEXT_LOGIT = 1.5
"""The most that the rest of a reply can add to, or take from, the logit of its refusing clause."""
_BLOCK_ROW_COUNT = 16
_PADDING_ID = -1
_MIN_PREFIX_LENGTH = 4
_MAX_PREFIX_LENGTH = 12


class Prediction(NamedTuple):
    """The classification of one reply."""

    refusal_logit: float
    """The log-odds that the reply as a whole declines the question."""
    refusal_probabilities: list[float]
    """For each clause, the probability that it declines or reports missing information."""
    claim_probabilities: list[float]
    """For each clause, the probability that it answers or guesses."""


class RefusalNetwork:
    """Classifies replies and each of their clauses, in time linear in the number of tokens."""

    def __init__(self, vocabulary: Sequence[str], weights: Mapping[str, Matrix]) -> None:
        """Create a network from `weights` by name, with one embedding per `vocabulary` item."""
        self.vocabulary = vocabulary
        self.weights = weights
        self._token_ids = dict(zip(vocabulary, range(len(vocabulary)), strict=True))

    def predict(self, replies: Sequence[TokenizedReply]) -> list[Prediction]:
        """Classify `replies`, which must not be empty, in one batch.

        A clause has six outputs, of which four are the logits of `CLAUSE_CLASSES`. The fifth is
        subtracted from its log-odds of being a refusal, as for a remark after an answer. A reply's
        logit is the maximum of these differences, plus a bounded term from the mean of the sixth.
        """
        clause_counts = np.array(list(map(len, replies)))
        reply_starts = clause_counts.cumsum() - clause_counts
        positions = np.arange(clause_counts.sum()) - reply_starts.repeat(clause_counts)
        outputs = self._compute_outputs(self._encode_clauses(replies), positions)
        *class_logits, discounts, context_logits = outputs.T.astype(np.float64)
        refusal_odds, claim_odds, *other_odds = np.exp(class_logits)
        non_refusal_odds = sum(other_odds, claim_odds)
        clause_logits = np.log(refusal_odds / non_refusal_odds) - np.maximum(discounts, 0)
        clause_weights = POSITION_DECAY**positions
        mean_logits = np.add.reduceat(context_logits * clause_weights, reply_starts)
        mean_logits /= np.add.reduceat(clause_weights, reply_starts)
        reply_logits = np.maximum.reduceat(clause_logits, reply_starts)
        reply_logits += MAX_CONTEXT_LOGIT * np.tanh(mean_logits)
        total_odds = refusal_odds + non_refusal_odds
        refusal_probabilities = (refusal_odds / total_odds).tolist()
        claim_probabilities = (claim_odds / total_odds).tolist()
        reply_bounds = pairwise([*reply_starts.tolist(), len(positions)])
        return [
            Prediction(logit, refusal_probabilities[start:end], claim_probabilities[start:end])
            for logit, (start, end) in zip(reply_logits.tolist(), reply_bounds, strict=True)
        ]

    def _find_prefix_id(self, token: str) -> int:
        """Return the id of the longest prefix of `token` in the vocabulary, or `UNKNOWN_ID`."""
        for prefix_length in range(min(len(token), _MAX_PREFIX_LENGTH), _MIN_PREFIX_LENGTH - 1, -1):
            if token_id := self._token_ids.get(token[:prefix_length]):
                return token_id
        return UNKNOWN_ID

    def _encode_clauses(self, replies: Sequence[TokenizedReply]) -> Matrix:
        """Return a feature vector for each clause of `replies`: two convolutions, max-pooled.

        The replies are concatenated, with enough padding that none affects another.
        """
        get_token_id = self._token_ids.get
        separator_ids = [END_ID, *[_PADDING_ID] * DILATION]
        token_ids: list[int] = []
        clause_starts = []
        for clauses in replies:
            clause_start = len(token_ids)
            token_ids.append(START_ID)
            for tokens in clauses:
                clause_starts.append(clause_start)
                token_ids += [
                    get_token_id(token) or self._find_prefix_id(token) for token in tokens
                ]
                clause_start = len(token_ids)
            token_ids += separator_ids
        token_id_array = np.array(token_ids)
        is_padding = token_id_array == _PADDING_ID
        features = self.weights["embeddings"][token_id_array].astype(np.float32)
        features[is_padding] = 0
        features = self._convolve(features, "first", 1)
        features[is_padding] = 0
        features += self._convolve(features, "second", DILATION)
        features[is_padding] = 0
        return np.maximum.reduceat(features, clause_starts)

    def _convolve(self, vectors: Matrix, layer_name: str, distance: int) -> Matrix:
        """Return the ReLU of a convolution over each of `vectors` and those `distance` away."""
        left, center, right = self.weights[f"{layer_name}_weight"].reshape(3, vectors.shape[1], -1)
        outputs = _multiply_in_blocks(vectors, center)
        outputs[distance:] += _multiply_in_blocks(vectors[:-distance], left)
        outputs[:-distance] += _multiply_in_blocks(vectors[distance:], right)
        outputs += self.weights[f"{layer_name}_bias"]
        return np.maximum(outputs, 0, out=outputs)

    def _compute_outputs(self, features: Matrix, positions: Indices) -> Matrix:
        """Return the six outputs of each clause, given its `features` and position in its reply.

        A clause's context is the previous clause, and the maximum over the reply's leading ones.
        """
        weights = self.weights
        clause_indices = np.arange(len(features))
        previous = features[clause_indices - 1] * (positions > 0)[:, None]
        leading = np.zeros_like(features)
        for position in range(min(LEADING_CLAUSE_COUNT, int(positions.max()))):
            is_later = positions > position
            source_indices = (clause_indices - positions)[is_later] + position
            leading[is_later] = np.maximum(leading[is_later], features[source_indices])
        hidden = _multiply_in_blocks(
            np.hstack((features, previous, leading)), weights["context_weight"]
        )
        hidden = np.maximum(hidden + weights["context_bias"], 0)
        outputs: Matrix = hidden @ weights["output_weight"] + features @ weights["shortcut_weight"]
        return outputs + weights["output_bias"]


def _multiply_in_blocks(vectors: Matrix, weight: Matrix) -> Matrix:
    """Return the matrix product of `vectors` and `weight`, computed 16 rows at a time.

    For a larger product, BLAS starts threads that spin on every core without saving any time.
    """
    split_index = len(vectors) - len(vectors) % _BLOCK_ROW_COUNT
    blocks = vectors[:split_index].reshape(-1, _BLOCK_ROW_COUNT, len(weight))
    block_products = (blocks @ weight).reshape(split_index, weight.shape[1])
    return np.concatenate((block_products, vectors[split_index:] @ weight))
