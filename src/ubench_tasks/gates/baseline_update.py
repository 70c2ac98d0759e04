"""Builds a check's next baseline, which is never weaker than the previous one unless accepted."""

from collections.abc import Mapping, Sequence
from copy import replace
from itertools import batched

from ubench_tasks.gates.baseline import BaselineGate
from ubench_tasks.gates.baseline_comparison import BaselineComparison, Resamples, count_trials
from ubench_tasks.gates.baseline_file import SCORE_DECIMALS, CheckBaseline
from ubench_tasks.gates.flakiness import (
    MAX_TRIALS,
    MIN_BASELINE_TRIALS,
    TrialCounts,
    compute_baseline_trial_count,
)
from ubench_tasks.records import Attempt, GateResult, Score
from ubench_tasks.stats.paired_tests import (
    ALPHA,
    compute_sign_test_p_value,
    count_cluster_changes,
    encode_clusters,
)

MIN_REAL_IMPROVEMENT = 0.5
"""The increase of a case's pass rate from which its stored score is replaced."""


class BaselineUpdate:
    """The update of the baseline of `gate`, from `attempts` and the gate's resamples."""

    def __init__(
        self, gate: BaselineGate, attempts: Sequence[Attempt], *, accept_regression: bool
    ) -> None:
        """Read the previous baseline of `gate`, and compare `attempts` with it, with no tolerance.

        With `accept_regression`, the new baseline may be worse than the previous one.
        """
        self.gate = replace(gate, tolerance=0)
        self._resamples = gate.resamples or Resamples(is_deterministic=True)
        self._cases = self.gate.collect_scored_cases(attempts)
        previous_baseline = gate.read_baseline()
        self._comparison = self.gate.build_comparison(
            attempts, previous_baseline, allow_edited=True
        )
        self._enforced_comparison = None if accept_regression else self._comparison
        """The comparison with the previous baseline, unless the next one may be weaker."""
        stored_fingerprints = previous_baseline.cases if previous_baseline else {}
        self._skipped_ids = {
            attempt.case.id
            for attempt in attempts
            if attempt.case.id not in self._cases
            and stored_fingerprints.get(attempt.case.id) == attempt.case.fingerprint
        }
        """The unedited cases that have no score in this run."""
        self._select_undecided_cases = self.gate.build_case_selector(self._enforced_comparison)

    def select_suspect_cases(self) -> Sequence[str]:
        """Return the ids of the cases to resample, to determine whether they have regressed.

        These are failing cases that may be flaky. If only the sign test decides the gate, they are
        the consistently worse cases with fewer than `MIN_BASELINE_TRIALS` scores.
        """
        if self.gate.counts_lost_cases or self._resamples.is_deterministic:
            return self._select_undecided_cases()
        return [
            case_id
            for case_id in self._find_repeatably_worse_ids()
            if len(self._get_scores(case_id)) < MIN_BASELINE_TRIALS
        ]

    def select_undersampled_cases(self) -> Sequence[str]:
        """Return the ids of the cases with too few scores to be stored as stable or flaky.

        A formerly flaky case without a failure needs `MAX_TRIALS` scores. The list is empty if the
        scores are deterministic, or if only the sign test decides the gate.
        """
        if self._resamples.is_deterministic or not self.gate.counts_lost_cases:
            return []
        counts_by_case = self._count_trials()
        mostly_failing_count = sum(
            0 < counts.pass_count <= counts.failure_count for counts in counts_by_case.values()
        )
        required_count = compute_baseline_trial_count(mostly_failing_count)
        comparison = self._enforced_comparison
        previous_pass_rates = comparison.baseline_pass_rates if comparison else {}
        undersampled_ids = []
        for case_id, counts in counts_by_case.items():
            # Without the extra trials, each update could mistake a flaky case for a stable one.
            looks_fixed = 0 < previous_pass_rates.get(case_id, 0) < 1 and not counts.failure_count
            if counts.completed_count < (MAX_TRIALS if looks_fixed else required_count):
                undersampled_ids.append(case_id)
        return undersampled_ids

    def evaluate_previous_baseline(self) -> GateResult | None:
        """Return the gate's result against the baseline being replaced, if there is one."""
        return self.gate.evaluate_comparison(self._comparison) if self._comparison else None

    def find_regressed_ids(self) -> Sequence[str]:
        """Return the cases that got worse than in the previous baseline, and block the update.

        The list is empty if there is no previous baseline, or if the regression is accepted.
        """
        if not self._enforced_comparison:
            return []
        gate_result = self.gate.evaluate_comparison(self._enforced_comparison)
        if gate_result.has_regressed:
            return gate_result.worse_ids or list(self._cases)
        return [] if self.gate.counts_lost_cases else self._find_repeatably_worse_ids()

    def build_baseline(self) -> CheckBaseline:
        """Return the check's next baseline, with per-case scores and pass rates. Write no file.

        The scores of a boolean check come from the median of the resampled runs. Unless regressions
        are accepted, scores and pass rates that are lower only by noise keep their stored values,
        and skipped cases keep their entries.
        """
        check = self.gate.check
        comparison = self._enforced_comparison
        scores = {case_id: scored_case.min_mean for case_id, scored_case in self._cases.items()}
        pass_rates = {}
        trial_count = 1
        if self.gate.counts_lost_cases:
            counts_by_case = self._count_trials()
            pass_rates = {
                case_id: round(counts.pass_count / counts.completed_count, SCORE_DECIMALS)
                for case_id, counts in counts_by_case.items()
            }
            trial_count = min(
                (counts.completed_count for counts in counts_by_case.values()), default=1
            )
            scores = self._select_median_run(scores)
        if comparison:
            scores |= self._select_retained_scores(scores, pass_rates, comparison)
            if pass_rates and (comparison.baseline.trials > 1 or trial_count == 1):
                for case_id in comparison.baseline_scores:
                    previous_rate = comparison.baseline_pass_rates[case_id]
                    pass_rates[case_id] = max(pass_rates[case_id], previous_rate)
                trial_count = max(trial_count, comparison.baseline.trials)
        baseline = CheckBaseline(
            definition=check.build_definition(), scores=scores, trials=trial_count
        )
        explicit_pass_rates = {
            case_id: pass_rate
            for case_id, pass_rate in pass_rates.items()
            if pass_rate != baseline.get_pass_rate(case_id, higher_is_better=check.higher_is_better)
        }
        if comparison:
            scores |= self._select_skipped_cases(comparison.baseline.scores)
            explicit_pass_rates |= self._select_skipped_cases(comparison.baseline.pass_rates)
        return baseline.model_copy(update={"scores": scores, "pass_rates": explicit_pass_rates})

    def _select_retained_scores(
        self,
        scores: Mapping[str, float],
        pass_rates: Mapping[str, float],
        comparison: BaselineComparison,
    ) -> dict[str, float]:
        """Return the previous scores that stay in the baseline instead of the new `scores`.

        If no case is worse, or the run is significantly better, none stay. Otherwise all stay,
        except those whose `pass_rates` rose by at least 0.5. Keeping the better of each pair would
        make the next run look like a regression.
        """
        if not self._has_lower_score(scores, comparison) or self._has_clearly_improved(comparison):
            return {}
        return {
            case_id: previous_score
            for case_id, previous_score in comparison.baseline_scores.items()
            if not pass_rates
            or pass_rates[case_id] - comparison.baseline_pass_rates[case_id] < MIN_REAL_IMPROVEMENT
        }

    def _select_skipped_cases(self, values_by_case: Mapping[str, float]) -> dict[str, float]:
        """Return the entries of `values_by_case` for the unedited cases that this run skipped."""
        return {
            case_id: value
            for case_id, value in values_by_case.items()
            if case_id in self._skipped_ids
        }

    def _get_scores(self, case_id: str) -> list[Score]:
        """Return the scores of `case_id` from the run, followed by those from resampling."""
        return [*self._cases[case_id].scores, *self._resamples.scores.get(case_id, ())]

    def _count_trials(self) -> dict[str, TrialCounts]:
        """Count the passes, failures and errors in the run and its resamples, by case id."""
        return {
            case_id: count_trials(self.gate.check, self._get_scores(case_id))
            for case_id in self._cases
        }

    def _select_median_run(self, first_run: dict[str, float]) -> dict[str, float]:
        """Return the scores of the run with the median total, among `first_run` and the resamples.

        A lucky run as the baseline would make the sign test find a regression in many later runs.
        Return `first_run` if there are no resamples, or if it is significantly worse than the
        median run.
        """
        direction = self.gate.check.direction
        run_means_by_case = []
        for case_id, scored_case in self._cases.items():
            outcomes = [bool(score.value) for score in self._get_scores(case_id)]
            outcomes_by_run = batched(outcomes, len(scored_case.scores), strict=False)
            run_means_by_case.append(
                [round(sum(run) / len(run), SCORE_DECIMALS) for run in outcomes_by_run]
            )
        sorted_runs = sorted(
            zip(*run_means_by_case, strict=False), key=lambda run: direction * sum(run)
        )
        if len(sorted_runs) < 2:
            return first_run
        median_run = dict(zip(self._cases, sorted_runs[(len(sorted_runs) - 1) // 2], strict=True))
        gains = [direction * (first_run[case_id] - median_run[case_id]) for case_id in self._cases]
        cluster_indices = encode_clusters(
            scored_case.case.cluster for scored_case in self._cases.values()
        )
        p_value = compute_sign_test_p_value(*count_cluster_changes(gains, cluster_indices))
        # The run that writes a baseline must pass it.
        return first_run if p_value < ALPHA else median_run

    def _has_lower_score(self, scores: Mapping[str, float], comparison: BaselineComparison) -> bool:
        """Return whether one of `scores` is worse than in `comparison`, even if only by noise.

        If the check prefers no direction, any difference from the baseline counts.
        """
        changes = (
            scores[case_id] - previous_score
            for case_id, previous_score in comparison.baseline_scores.items()
        )
        return any(change and self.gate.check.direction * change <= 0 for change in changes)

    def _has_clearly_improved(self, comparison: BaselineComparison) -> bool:
        """Return whether the sign test finds a significant improvement in `comparison`."""
        direction = self.gate.check.direction
        return direction != 0 and comparison.run_sign_test(-direction).worst_case_p_value < ALPHA

    def _find_repeatably_worse_ids(self) -> list[str]:
        """Return the ids of the cases that are worse than the baseline and score alike on reruns.

        All scores of such a case in this run must be equal. If the check prefers neither higher nor
        lower scores, any change counts as worse. The list is empty for a latency check, without a
        previous baseline, or if regressions are accepted.
        """
        if not self._enforced_comparison or (self.gate.check.timed and self.gate.check.numeric):
            return []
        score_diff = self._enforced_comparison.diff_scores()
        return [
            case_id
            for case_id in (*score_diff.worse, *score_diff.changed)
            if len({score.value for score in self._get_scores(case_id)}) == 1
        ]
