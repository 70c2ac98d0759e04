"""The refusal classifier, which combines a network and an n-gram model, and its weights file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ubench_tasks.parsing.refusals.network import Prediction, RefusalNetwork, TokenizedReply
from ubench_tasks.parsing.refusals.ngrams import NgramModel

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
"""The file that `scripts/refusals/train.py` writes."""
_BATCH_TOKEN_COUNT = 1024
"""A batch of this size amortizes the cost of calling NumPy, and stays in the CPU cache."""


@dataclass(frozen=True)
class RefusalClassifier:
    """Predicts whether a reply declines, and what each of its clauses does."""

    network: RefusalNetwork
    ngram_model: NgramModel

    def predict(self, replies: Sequence[TokenizedReply]) -> list[Prediction]:
        """Return a prediction for each of `replies`, whose logit is the mean of both models'."""
        predictions = []
        for batch in _iter_batches(replies):
            for reply, prediction in zip(batch, self.network.predict(batch), strict=True):
                network_logit, refusal_probabilities, claim_probabilities = prediction
                mean_logit = (network_logit + self.ngram_model.compute_logit(reply)) / 2
                predictions.append(
                    Prediction(mean_logit, refusal_probabilities, claim_probabilities)
                )
        return predictions

    def save(self, weights_path: Path) -> None:
        """Write both models to a compressed NumPy archive at `weights_path`."""
        np.savez_compressed(
            weights_path,
            allow_pickle=False,
            vocabulary=_encode_lines(self.network.vocabulary),
            ngrams=_encode_lines(list(self.ngram_model.weights)),
            ngram_weights=np.array(list(self.ngram_model.weights.values()), np.float16),
            ngram_intercept=self.ngram_model.intercept,
            **self.network.weights,
        )


def load_classifier(weights_path: Path = WEIGHTS_PATH) -> RefusalClassifier:
    """Return the classifier that is stored at `weights_path`; by default, the built-in one."""
    with np.load(weights_path) as archive:
        arrays = dict(archive)
    ngrams = _decode_lines(arrays.pop("ngrams"))
    ngram_weights = dict(zip(ngrams, arrays.pop("ngram_weights").tolist(), strict=True))
    ngram_model = NgramModel(ngram_weights, float(arrays.pop("ngram_intercept")))
    vocabulary = _decode_lines(arrays.pop("vocabulary"))
    return RefusalClassifier(RefusalNetwork(vocabulary, arrays), ngram_model)


def _iter_batches(replies: Sequence[TokenizedReply]) -> Iterator[list[TokenizedReply]]:
    """Yield `replies` in consecutive batches, each ending once it has 1,024 tokens."""
    batch = []
    token_count = 0
    for reply in replies:
        batch.append(reply)
        token_count += sum(map(len, reply))
        if token_count >= _BATCH_TOKEN_COUNT:
            yield batch
            batch = []
            token_count = 0
    if batch:
        yield batch


def _encode_lines(lines: Sequence[str]) -> NDArray[np.uint8]:
    """Return `lines`, joined by newlines, as an array of UTF-8 bytes."""
    return np.frombuffer("\n".join(lines).encode(), np.uint8)


def _decode_lines(byte_array: NDArray[np.uint8]) -> list[str]:
    """Return the lines of the UTF-8 text in `byte_array`."""
    return byte_array.tobytes().decode().split("\n")
