"""Compares one run with its baseline: the sign test over all cases, and the status of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ubench_tasks.checks import Check
from ubench_tasks.gates.baseline_file import UNBOUNDED_SCORE, CheckBaseline
from ubench_tasks.gates.flakiness import CaseStatus, TrialCounts, classify_case, is_expected_to_pass
from ubench_tasks.records import Case, Score
from ubench_tasks.records.score_diff import (
    ERROR_SCORE,
    ScoreDiff,
    compute_score_change,
    diff_case_scores,
)
from ubench_tasks.stats.paired_tests import (
    compute_sign_test_p_value,
    count_cluster_changes,
    encode_clusters,
)


@dataclass(frozen=True)
class Resamples:
    """The scores that one check gave to additional replies, requested after the run's own."""

    is_deterministic: bool = False
    """If set, no case is resampled, as its score could only be the same."""
    scores: dict[str, list[Score]] = field(default_factory=dict)
    """By case id."""


class ScoredCase(NamedTuple):
    """A case with its scores from one check."""

    case: Case
    scores: Sequence[Score]
    """One for each independent repeat."""
    min_mean: float
    """The mean score with every error at the minimum."""
    max_mean: float
    """The mean score with every error at the maximum."""


class SignTest(NamedTuple):
    """The one-sided sign test for a regression. A negative change is a regression."""

    worst_case_p_value: float
    """With every error counted as a failure."""
    best_case_p_value: float
    """With every error counted as a pass."""
    min_attainable_p_value: float
    """If every case had the worst possible score."""
    worst_case_changes: Sequence[float]
    best_case_changes: Sequence[float]
    min_total_change: float
    """The sum of changes if every case had the worst possible score."""

    def has_undetectable_regression(
        self, changes: Sequence[float], alpha: float, is_bounded: bool
    ) -> bool:
        """Return whether `changes` include a regression that the sign test has no power to detect.

        Some per-case change must be negative. In addition, either no scores could reach the level
        `alpha`, or `is_bounded` is set and the total score has at least halved.
        """
        has_collapsed = is_bounded and sum(changes) <= self.min_total_change / 2
        return min(changes) < 0 and (self.min_attainable_p_value >= alpha or has_collapsed)


def count_trials(check: Check, scores: Sequence[Score]) -> TrialCounts:
    """Count the passes, failures and errors among the `scores` of `check`."""
    error_count = sum(score.is_error for score in scores)
    failure_count = sum(map(check.is_failure, scores))
    return TrialCounts(len(scores) - error_count - failure_count, failure_count, error_count)


class BaselineComparison:
    """Pairs `cases` with `baseline`. Its methods also see scores added to `resamples` later.

    Args:
        check: The check whose scores are compared.
        cases: The run's scores by case id.
        baseline: The stored scores of `check`.
        fingerprints: The stored fingerprint of each case, by id.
        resamples: None for a front end that cannot resample.
        recorded_statuses: The statuses that resampling found, when a recorded run is rescored.

    Attributes:
        baseline_scores: The stored scores of the cases that ran and were not edited.
        baseline_pass_rates: For a boolean check, the stored pass rates of the cases that ran.
    """

    def __init__(
        self,
        check: Check,
        cases: Mapping[str, ScoredCase],
        baseline: CheckBaseline,
        fingerprints: Mapping[str, str],
        resamples: Resamples | None,
        recorded_statuses: Mapping[str, CaseStatus],
    ) -> None:
        """Pair the scores of `check` in `cases` with those in `baseline`, by case id.

        A case counts as edited unless it has its stored hash in `fingerprints`. `resamples`
        contains the scores of additional replies. If it is None, an earlier run's
        `recorded_statuses` (such as "flaky") are used.
        """
        self.check = check
        self.cases = cases
        self.baseline = baseline
        self.resamples = resamples
        self._recorded_statuses = recorded_statuses
        self._is_timed = check.timed and check.numeric
        stored_ids = [case_id for case_id in cases if case_id in baseline.scores]
        self.baseline_scores = {
            case_id: baseline.scores[case_id]
            for case_id in stored_ids
            if fingerprints.get(case_id) == cases[case_id].case.fingerprint
        }
        self.baseline_pass_rates = {
            case_id: baseline.get_pass_rate(case_id, higher_is_better=check.higher_is_better)
            for case_id in (() if check.numeric else stored_ids)
        }
        self._has_flaky_cases = any(
            0 < pass_rate < 1 for pass_rate in self.baseline_pass_rates.values()
        )
        self._failing_ids = {
            case_id
            for case_id in self.baseline_pass_rates
            if any(score.is_error or check.is_failure(score) for score in cases[case_id].scores)
        }

    def run_sign_test(self, direction: int) -> SignTest:
        """Test for a decrease of the scores if `direction` is 1, and for an increase if -1.

        The test is one-sided, against the baseline, with one vote for each cluster of correlated
        cases. Errors and new or edited cases could have any score, so the result has a worst-case
        and a best-case p-value, and the lowest attainable one.
        """
        min_score = 0.0 if self.check.bounded else -UNBOUNDED_SCORE
        max_score = 1.0 if self.check.bounded else UNBOUNDED_SCORE
        worst_case_changes = []
        best_case_changes = []
        min_changes = []
        for case_id, scored_case in self.cases.items():
            # A new or edited case could have had any score, and is treated like an error.
            baseline_min = self.baseline_scores.get(case_id, min_score)
            baseline_max = self.baseline_scores.get(case_id, max_score)
            change_bounds = (
                direction
                * compute_score_change(baseline_max, scored_case.min_mean, is_timed=self._is_timed),
                direction
                * compute_score_change(baseline_min, scored_case.max_mean, is_timed=self._is_timed),
            )
            worst_case_changes.append(min(change_bounds))
            best_case_changes.append(max(change_bounds))
            min_changes.append(
                min_score - baseline_max if direction > 0 else baseline_min - max_score
            )
        cluster_indices = encode_clusters(
            scored_case.case.cluster for scored_case in self.cases.values()
        )

        def compute_p_value(changes: Sequence[float]) -> float:
            """Return the p-value of the per-case `changes`, summed by cluster."""
            return compute_sign_test_p_value(*count_cluster_changes(changes, cluster_indices))

        return SignTest(
            worst_case_p_value=compute_p_value(worst_case_changes),
            best_case_p_value=compute_p_value(best_case_changes),
            min_attainable_p_value=compute_p_value(min_changes),
            worst_case_changes=worst_case_changes,
            best_case_changes=best_case_changes,
            min_total_change=sum(min_changes),
        )

    def diff_scores(self) -> ScoreDiff:
        """Return the ids of the unedited cases whose mean score differs from the baseline's.

        They are grouped as worse, better, or changed if the check prefers no direction. An error
        counts as the worst score.
        """
        current_scores = {
            case_id: min_mean if min_mean == max_mean else ERROR_SCORE
            for case_id, (_, _, min_mean, max_mean) in self.cases.items()
        }
        return diff_case_scores(
            self.baseline_scores,
            current_scores,
            direction=self.check.direction,
            worst_score=self.check.scale.worst_score,
            is_timed=self._is_timed,
        )

    def classify_cases(self) -> dict[str, CaseStatus]:
        """Return the status of each case that mostly passed in the baseline, but failed or erred.

        It is "lost" (it keeps failing), "flaky", "error", or "undecided" (it needs resampling).
        """
        resampled_ids = self.resamples.scores.keys() if self.resamples else set()
        suspect_ids = self._failing_ids | resampled_ids
        statuses: dict[str, CaseStatus] = {}
        for case_id, pass_rate in self.baseline_pass_rates.items():
            if case_id in suspect_ids and is_expected_to_pass(pass_rate):
                status = self._classify_case(case_id, pass_rate)
                if status != "passing":
                    statuses[case_id] = status
        return statuses

    def find_flaky_ids(self, statuses: Mapping[str, CaseStatus]) -> list[str]:
        """Return the ids of the unedited baseline cases that pass only intermittently.

        A case's entry in `statuses` decides. If that is missing or "undecided", the case is flaky
        if its baseline pass rate is strictly between 0 and 1.
        """
        flaky_ids = []
        for case_id in self.baseline_scores:
            status = statuses.get(case_id, "undecided")
            if status == "undecided":
                is_flaky = 0 < self.baseline_pass_rates[case_id] < 1
            else:
                is_flaky = status == "flaky"
            if is_flaky:
                flaky_ids.append(case_id)
        return flaky_ids

    def get_resamples(self, case_id: str) -> Sequence[Score]:
        """Return the scores of the additional replies requested so far for the case `case_id`."""
        return self.resamples.scores.get(case_id, ()) if self.resamples else ()

    def _classify_case(self, case_id: str, baseline_pass_rate: float) -> CaseStatus:
        """Classify `case_id` as "passing", "flaky", "lost" (keeps failing), "undecided" or "error".

        Its scores and resamples are compared with `baseline_pass_rate`; an edited case that fails
        is an "error". If they are too few to decide, it is "undecided" while resampling is
        possible, and "lost" if the scores are deterministic. Without resampling, it has the status
        that an earlier run stored, or else is "flaky" if it was in the baseline, "undecided" if it
        passed once or other cases are flaky, and otherwise "lost".
        """
        if case_id not in self.baseline_scores:
            # An edit may hide a loss, and no further trial can reveal that.
            return "error" if case_id in self._failing_ids else "passing"
        scores = [*self.cases[case_id].scores, *self.get_resamples(case_id)]
        trial_counts = count_trials(self.check, scores)
        status = classify_case(baseline_pass_rate, trial_counts)
        if status != "undecided":
            return status
        if self.resamples:
            return "lost" if self.resamples.is_deterministic else "undecided"
        if case_id in self._recorded_statuses:
            return self._recorded_statuses[case_id]
        if baseline_pass_rate < 1:
            return "flaky"
        may_be_flaky = trial_counts.pass_count or self._has_flaky_cases
        return "undecided" if may_be_flaky else "lost"
