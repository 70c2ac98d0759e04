"""Checks on an answer with several labels: `{"labels": [{"label": ..., "confidence": ...}]}`."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ubench_tasks.checks.base import Context, JsonObjectCheck, passed_unless
from ubench_tasks.checks.hooks import ConstantBaselineMixin
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, Score, as_text


def extract_label_set(answer: object) -> frozenset[str] | None:
    """Return the labels in the list `answer["labels"]`, or None if there is no such list.

    An entry is a label, or an object with the key "label".
    """
    entries = answer.get("labels") if isinstance(answer, dict) else None
    if not isinstance(entries, list):
        return None
    return frozenset(
        as_text(entry.get("label", entry) if isinstance(entry, dict) else entry)
        for entry in entries
    )


class _LabelSetComparison(NamedTuple):
    """The predicted and expected labels of one reply. `reason` is empty if they are equal."""

    predicted: frozenset[str]
    expected: frozenset[str]
    reason: str

    def score_overlap(self, label_count: int) -> Score:
        """Return a score of the number of correctly predicted labels divided by `label_count`.

        If `label_count` is 0, the score is 1 if the sets are equal, and 0 otherwise.
        """
        if not label_count:
            return Score(float(not self.reason), self.reason)
        return Score(len(self.predicted & self.expected) / label_count, self.reason)


def _compare_label_sets(context: Context) -> _LabelSetComparison:
    """Return the predicted and expected labels of `context`, and how they differ.

    A reply without a list of labels predicts none, and always differs.
    """
    expected = extract_label_set(normalize_value(context.expected)) or frozenset()
    predicted = extract_label_set(context.normalized_fields)
    if predicted is None:
        reason = context.parsed_object.error or "the reply has no list of labels"
        return _LabelSetComparison(frozenset(), expected, reason)
    reasons = [f"{label!r} is missing" for label in sorted(expected - predicted)]
    reasons += [f"{label!r} does not belong" for label in sorted(predicted - expected)]
    return _LabelSetComparison(predicted, expected, "; ".join(reasons))


class _MultiLabelCheck(JsonObjectCheck):
    """A check that requires the expected answer to have a list of labels."""

    def fault(self, case: Case) -> str | None:
        """Return an error message if the answer of `case` has no list "labels", or else None."""
        if extract_label_set(normalize_value(case.answer)) is None:
            return "the answer has no labels"
        return None


class LabelSetCheck(_MultiLabelCheck, ConstantBaselineMixin):
    """Passes if the reply has exactly the expected labels, in any order."""

    serialized_name = "LabelSet"

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return a list whose only item is the set of labels that `case` expects."""
        return [extract_label_set(normalize_value(case.answer))]

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` has exactly the expected labels, in any order."""
        return passed_unless(_compare_label_sets(context).reason)


class SetPrecisionCheck(_MultiLabelCheck):
    """The fraction of the predicted labels that are expected."""

    serialized_name = "SetPrecision"

    @property
    def numeric(self) -> bool:
        """True: the score is a fraction."""
        return True

    def score(self, context: Context) -> Score:
        """Return the fraction of the labels predicted in `context` that are expected.

        An empty list of labels scores 1 if none is expected, and 0 otherwise.
        """
        comparison = _compare_label_sets(context)
        return comparison.score_overlap(len(comparison.predicted))


class SetRecallCheck(_MultiLabelCheck):
    """The fraction of the expected labels that are predicted."""

    serialized_name = "SetRecall"

    @property
    def numeric(self) -> bool:
        """True: the score is a fraction."""
        return True

    def score(self, context: Context) -> Score:
        """Return the fraction of the labels expected in `context` that are predicted.

        If none is expected, an empty list of labels scores 1, and any other reply 0.
        """
        comparison = _compare_label_sets(context)
        return comparison.score_overlap(len(comparison.expected))
