"""A logistic regression on the word n-grams that open a reply.

It errs on other replies than the network does, so the mean of their logits is more accurate than
either. The weights are trained on the output of `list_ngrams`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice, pairwise, repeat
from math import sqrt

_MAX_TOKEN_COUNT = 80
_STEM_LENGTH = 6


def list_ngrams(clause_tokens: Iterable[Iterable[str]]) -> list[str]:
    """Return the distinct n-grams of the first 80 tokens in `clause_tokens`, in order.

    They are the 1- to 3-grams, and the pairs of tokens with one between them. Tokens are truncated
    to six characters, which removes most inflection.
    """
    tokens = islice(chain.from_iterable(clause_tokens), _MAX_TOKEN_COUNT)
    stems = ["<start>", *[token[:_STEM_LENGTH] for token in tokens]]
    ngrams = chain(
        stems,
        map(" ".join, pairwise(stems)),
        map(" ".join, zip(stems, stems[1:], stems[2:], strict=False)),
        map("\t".join, zip(stems, stems[2:], strict=False)),
    )
    return list(dict.fromkeys(ngrams))


@dataclass(frozen=True)
class NgramModel:
    """The weight of each known n-gram, and the intercept."""

    weights: Mapping[str, float]
    intercept: float

    def compute_logit(self, clause_tokens: Iterable[Iterable[str]]) -> float:
        """Return the log-odds that the reply with the token lists `clause_tokens` is a refusal.

        The input is the indicator vector of the reply's n-grams, scaled to unit length.
        """
        ngrams = list_ngrams(clause_tokens)
        return self.intercept + sum(map(self.weights.get, ngrams, repeat(0))) / sqrt(len(ngrams))
