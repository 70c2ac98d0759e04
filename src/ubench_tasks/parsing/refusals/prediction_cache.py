"""Classifies texts in batches, and keeps the latest results for the calls that follow."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ubench_tasks.parsing.refusals.clauses import Clause, split_clauses, tokenize_clause

if TYPE_CHECKING:
    from ubench_tasks.parsing.refusals.classifier import RefusalClassifier
    from ubench_tasks.parsing.refusals.network import Prediction

_MAX_CACHED_TEXTS = 512


class ClassifiedText(NamedTuple):
    """The clauses of a text, and the classifier's prediction; None if there are no clauses."""

    clauses: list[Clause]
    prediction: Prediction | None


_results_by_text: dict[str, ClassifiedText] = {}


@cache
def _get_classifier() -> RefusalClassifier:
    """Return the built-in classifier. It is imported on first use, since NumPy is slow to load."""
    from ubench_tasks.parsing.refusals.classifier import load_classifier

    return load_classifier()


def classify_text(text: str) -> ClassifiedText:
    """Return the clauses of `text` and their classification, from the cache if it has them."""
    return _results_by_text.get(text) or classify_texts([text])[text]


def classify_texts(texts: Sequence[str]) -> dict[str, ClassifiedText]:
    """Return the classification of each of `texts`, by text, and cache it for `classify_text`.

    One call for many texts is several times as fast as a call for each.
    """
    results = {
        text: _results_by_text.get(text) or ClassifiedText(split_clauses(text), None)
        for text in dict.fromkeys(texts)
    }
    new_texts = [
        text for text, result in results.items() if result.clauses and not result.prediction
    ]
    if new_texts:
        replies = [
            tuple(tuple(tokenize_clause(clause.text)) for clause in results[text].clauses)
            for text in new_texts
        ]
        distinct_replies = list(dict.fromkeys(replies))  # Texts may differ only in their numbers.
        predictions = _get_classifier().predict(distinct_replies)
        predictions_by_reply = dict(zip(distinct_replies, predictions, strict=True))
        for text, reply in zip(new_texts, replies, strict=True):
            results[text] = ClassifiedText(results[text].clauses, predictions_by_reply[reply])
    if len(_results_by_text) + len(results) > _MAX_CACHED_TEXTS:
        _results_by_text.clear()
    _results_by_text.update(results)
    return results
