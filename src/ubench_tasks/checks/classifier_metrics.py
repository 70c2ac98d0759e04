"""Metrics of a classifier: macro-F1, and the probability margin of the expected label."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import replace

from ubench_tasks.checks.base import Context
from ubench_tasks.checks.hooks import AggregateMetricMixin, LabelProbabilitiesMixin
from ubench_tasks.checks.labels import (
    LabelCheck,
    get_expected_labels,
)
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.parsing.json_values import get_at_path, split_json_path
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.parsing.words import extract_label
from ubench_tasks.records import Attempt, Case, Metric, Request, Score, as_text
from ubench_tasks.stats.f1 import ERROR_LABEL, compute_macro_f1

LOW_MARGIN_THRESHOLD = 0.2
"""The margin below which a small change to the prompt or model is likely to change the label."""
_MAX_REPORTED_LABELS = 5


class MacroF1Check(LabelCheck, AggregateMetricMixin):
    """Scores each case as `label` does. The metric is the mean F1 of the expected labels."""

    serialized_name = "MacroF1"

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return no answers, since macro-F1 has no majority-class baseline."""
        return ()

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` has an expected label; store its label in the score."""
        score = super().score(context)
        return Score(
            score.value, score.reason, label=score.extracted or None, extracted=score.extracted
        )

    def compute_metric(self, attempts: Sequence[Attempt], errors_pass: bool = False) -> Metric:
        """Return the macro-F1 of `attempts` with its confidence interval.

        An error counts as a correct prediction if `errors_pass`, and as an incorrect one otherwise.
        The value is None if this check scored no attempt.
        """
        scored_cases = [
            (attempt.case, attempt.scores[self.name])
            for attempt in attempts
            if self.name in attempt.scores
        ]
        if not scored_cases:
            return Metric(None, None, None, 0, 0)
        label_pairs = [
            self.get_label_pair(case, score, errors_pass) for case, score in scored_cases
        ]
        clusters = [case.cluster for case, _ in scored_cases]
        error_count = sum(score.is_error for _, score in scored_cases)
        return Metric(*compute_macro_f1(label_pairs, clusters), len(scored_cases), error_count)

    def get_label_pair(
        self, case: Case, score: Score, errors_pass: bool = False
    ) -> tuple[str, str | None]:
        """Return the expected label of `case` and the predicted label in `score`.

        Of several correct labels, the expected one is that predicted, or else the first. An error
        predicts the expected label if `errors_pass`, and an incorrect one otherwise.
        """
        correct_labels = get_expected_labels(self.project_case(case))
        if score.is_error:
            return correct_labels[0], correct_labels[0] if errors_pass else ERROR_LABEL
        if score.label in correct_labels:
            return score.label, score.label
        return correct_labels[0], score.label


class MarginCheck(LabelCheck, LabelProbabilitiesMixin):
    """The probability of the expected label, minus that of the most likely other label."""

    serialized_name = "Margin"
    requires = ("probabilities",)

    @property
    def numeric(self) -> bool:
        """True: the score is a difference of probabilities."""
        return True

    @property
    def bounded(self) -> bool:
        """False: the score lies between -1 and 1."""
        return False

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return no answers, since the margin has no majority-class baseline."""
        return ()

    def prepare_request(self, request: Request, cases: Sequence[Case]) -> Request:
        """Return `request`, extended to ask for the probability of each label in `cases`.

        `labels` becomes their sorted expected labels, and `label_key` the label's key in a JSON
        reply, or "" for plain text.
        """
        answers = [self.project_case(case).answer for case in cases]
        spellings = (
            as_text(label)
            for answer in answers
            for label in ensure_list(get_at_path(answer, "label", answer))
        )
        spelling_by_label = {
            normalize_text(spelling): spelling for spelling in spellings if spelling
        }
        label_key = (
            "label" if isinstance(answers[0], dict) else "".join(split_json_path(self.path)[-1:])
        )
        labels = tuple(sorted(spelling_by_label.values()))
        return replace(request, labels=labels, label_key=label_key)

    def needs_complete_reply(self, context: Context) -> bool:
        """Return False, since truncation does not affect the label probabilities."""
        return False

    def score(self, context: Context) -> Score:
        """Return the expected label's probability minus the highest one of any other label.

        The reason lists the five most probable labels. The score is an error if the reply in
        `context` has no label probabilities.
        """
        probabilities = context.reply.label_probabilities
        if not probabilities:
            return Score(None, "only a local model tells the probabilities of the labels")
        other_labels = probabilities.keys() - _select_correct_labels(context.case, probabilities)
        best_other_probability = max((probabilities[label] for label in other_labels), default=0)
        margin = get_expected_probability(context.case, probabilities) - best_other_probability
        ranked_labels = sorted(probabilities, key=lambda label: -probabilities[label])
        reason = ", ".join(
            f"{label} {probabilities[label]:.2f}" for label in ranked_labels[:_MAX_REPORTED_LABELS]
        )
        return Score(margin, reason)


def _select_correct_labels(case: Case, labels: Iterable[str]) -> set[str]:
    """Return those of `labels` that are correct for `case` once normalized."""
    correct_labels = get_expected_labels(case)
    return {
        label
        for label in labels
        if normalize_text(label) in correct_labels or extract_label(label) in correct_labels
    }


def get_expected_probability(case: Case, probabilities: Mapping[str, float]) -> float:
    """Return the highest of `probabilities` among the correct labels of `case`, or 0."""
    correct_labels = _select_correct_labels(case, probabilities)
    return max((probabilities[label] for label in correct_labels), default=0)
