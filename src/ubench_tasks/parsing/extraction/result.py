"""The result of an extraction."""

from collections.abc import Iterable
from typing import NamedTuple

_MAX_LISTED_CANDIDATES = 8


class Extraction(NamedTuple):
    """The answer in a text, or the candidates of which none is the answer.

    A function that returns `Extraction | None` returns None if the text says nothing about the
    answer, so that the caller can try another part of the reply.
    """

    answer: str | None
    candidates: tuple[str, ...] = ()
    """Without an answer: the values that the text negates, hedges or leaves a choice between."""

    def list_values(self) -> tuple[str, ...]:
        """Return the answer, or without one, the candidates."""
        return (self.answer,) if self.answer else self.candidates

    def describe_failure(self, answer_kind: str) -> str:
        """Return why there is no answer. `answer_kind` is a noun such as "label"."""
        if not self.candidates:
            return f"the reply has no {answer_kind}"
        listed_candidates = ", ".join(map(repr, self.candidates[:_MAX_LISTED_CANDIDATES]))
        return f"the reply has no single definite {answer_kind}; candidates: {listed_candidates}"


NO_ANSWER = Extraction(None)


def reject_candidates(candidates: Iterable[str]) -> Extraction:
    """Return an extraction without an answer that lists the distinct `candidates`."""
    return Extraction(None, tuple(dict.fromkeys(candidates)))


def require_agreement(extractions: Iterable[Extraction | None]) -> Extraction | None:
    """Return the extraction on which all `extractions` agree, or else a rejection of their values.

    Items that are None are ignored. Return None if there are no others.
    """
    distinct_extractions = list(dict.fromkeys(filter(None, extractions)))
    if len(distinct_extractions) <= 1:
        return next(iter(distinct_extractions), None)
    return reject_candidates(
        value for extraction in distinct_extractions for value in extraction.list_values()
    )
