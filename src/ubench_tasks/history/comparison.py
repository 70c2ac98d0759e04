"""The paired difference between two runs, on the cases and checks that they have in common."""

from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from ubench_tasks.errors import UbenchError
from ubench_tasks.formatting import format_count
from ubench_tasks.history.packed_scores import unpack_to_array
from ubench_tasks.history.reader import History, StoredCases, StoredMetric
from ubench_tasks.history.series import unpack_effective_scores
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records import Run
from ubench_tasks.records.result import CheckInfo
from ubench_tasks.records.score_diff import (
    ScoreDiff,
    compute_score_change,
    diff_recorded_scores,
    is_timing_check,
)
from ubench_tasks.stats.intervals import compute_difference_interval, compute_mean_interval
from ubench_tasks.stats.paired_tests import (
    compute_two_sided_p_value,
    count_cluster_changes,
    encode_clusters,
    is_significant_change,
)

_NO_CLEAR_CHANGE = "no clear change"
_MAX_LISTED_EXCLUSIONS = 5


@dataclass(frozen=True)
class MetricDifference:
    """The change of one check's metric from run A to run B, over the cases that both scored."""

    benchmark: Annotated[str, JsonKey("benchmark")]
    check_name: Annotated[str, JsonKey("check")]
    bounded: Annotated[bool, JsonKey("bounded")]
    case_count: Annotated[int, JsonKey("cases")]
    value_a: Annotated[float, JsonKey("a")]
    value_b: Annotated[float, JsonKey("b")]
    difference: Annotated[float, JsonKey("difference")]
    low: Annotated[float | None, JsonKey("low")]
    high: Annotated[float | None, JsonKey("high")]
    p_value: Annotated[float, JsonKey("p")]
    finding: Annotated[str, JsonKey("finding")]
    """One of "better", "worse", "higher", "lower" and "no clear change"."""
    worse: Annotated[list[str], JsonKey("worse")]
    better: Annotated[list[str], JsonKey("better")]
    changed: Annotated[list[str], JsonKey("changed")] = field(default_factory=list)
    """Case ids, as in `ScoreDiff`."""


@dataclass(frozen=True)
class RunComparison:
    """The differences between two runs."""

    run_id_a: Annotated[str, JsonKey("a")]
    run_id_b: Annotated[str, JsonKey("b")]
    differences: Annotated[list[MetricDifference], JsonKey("differences")]
    exclusions: Annotated[list[str], JsonKey("left_out")]
    """A sentence for each benchmark, check or group of cases that could not be compared."""


class _PairedScores:
    """The scores of one check in two results, aligned on the cases that are equal in both."""

    def __init__(
        self,
        history: History,
        metric_a: StoredMetric,
        metric_b: StoredMetric,
        cases_by_result: Mapping[int, StoredCases],
    ) -> None:
        """Load the per-case scores of `metric_a` and `metric_b` from `history`, and align them.

        `cases_by_result` has the case list of each result, by result number.
        """
        self._metric_a = metric_a
        self._metric_b = metric_b
        self._cases_a = cases_by_result[metric_a.result_number]
        self._cases_b = cases_by_result[metric_b.result_number]
        self._indices_a, self._indices_b = _match_cases(self._cases_a, self._cases_b)
        scores_by_result = history.read_packed_scores(
            metric_b.check_name, [metric_a.result_number, metric_b.result_number]
        )
        self._packed_a = scores_by_result[metric_a.result_number]
        self._packed_b = scores_by_result[metric_b.result_number]

    def count_unpaired_cases(self) -> int:
        """Return the number of cases that are in only one result, or were edited."""
        return len({*self._cases_a.ids, *self._cases_b.ids}) - len(self._indices_b)

    def diff_cases(self, check: CheckInfo) -> ScoreDiff:
        """Return the ids of the cases whose score under `check` differs between the two results.

        They are grouped as worse, better, or changed if `check` prefers neither direction.
        """
        case_ids = [self._cases_b.ids[index] for index in self._indices_b.tolist()]
        scores_a = unpack_to_array(self._packed_a)[self._indices_a].tolist()
        scores_b = unpack_to_array(self._packed_b)[self._indices_b].tolist()
        return diff_recorded_scores(
            dict(zip(case_ids, scores_a, strict=True)),
            dict(zip(case_ids, scores_b, strict=True)),
            self._metric_b.check_name,
            check,
        )

    def compute_difference(self, check: CheckInfo) -> MetricDifference | None:
        """Test the change of the mean score of `check`. Return None if no case has both scores.

        The result has both means over the paired cases, the interval of their difference, the
        p-value of a two-sided sign test, its finding, and the ids of the cases that changed.
        """
        metric = self._metric_b
        scores_a = unpack_effective_scores(self._metric_a, self._packed_a)[self._indices_a]
        scores_b = unpack_effective_scores(metric, self._packed_b)[self._indices_b]
        is_scored = ~np.isnan(scores_b - scores_a)
        if not is_scored.any():
            return None
        scores_a = scores_a[is_scored]
        scores_b = scores_b[is_scored]
        changes = scores_b - scores_a
        clusters = [self._cases_b.clusters[index] for index in self._indices_b[is_scored].tolist()]
        compute_interval = compute_difference_interval if metric.bounded else compute_mean_interval
        low, high = compute_interval(changes.tolist(), clusters) or (None, None)
        gains = changes if metric.higher_is_better else -changes
        if is_timing_check(metric.check_name, check):
            exceeds_noise = [
                compute_score_change(score_a, score_b, is_timed=True) != 0
                for score_a, score_b in zip(scores_a, scores_b, strict=True)
            ]
            gains = gains * exceeds_noise
        worse_count, better_count = count_cluster_changes(gains, encode_clusters(clusters))
        if not is_significant_change(worse_count, better_count, gains.sum()):
            finding = _NO_CLEAR_CHANGE
        elif metric.bounded:
            finding = "better" if better_count > worse_count else "worse"
        else:  # For an unbounded number, the preferred direction is often subjective.
            finding = "higher" if scores_b.mean() > scores_a.mean() else "lower"
        score_diff = self.diff_cases(check)
        return MetricDifference(
            benchmark=metric.benchmark,
            check_name=metric.check_name,
            bounded=metric.bounded,
            case_count=len(clusters),
            value_a=float(scores_a.mean()),
            value_b=float(scores_b.mean()),
            difference=float(changes.mean()),
            low=low,
            high=high,
            p_value=compute_two_sided_p_value(worse_count, better_count),
            finding=finding,
            worse=score_diff.worse,
            better=score_diff.better,
            changed=score_diff.changed,
        )


def compare_runs(history: History, run_a: Run, run_b: Run) -> RunComparison:
    """Compare each check that `run_a` and `run_b` share, on the cases that are equal in both.

    Return each metric's paired difference, and a sentence for each benchmark, check or group of
    cases that was excluded because it changed or is in only one run.

    Raises:
        UbenchError: If the runs have no scored case in common.
    """
    metrics_a = _load_run_metrics(history, run_a)
    metrics_b = _load_run_metrics(history, run_b)
    result_numbers = {metric.result_number for metric in (*metrics_a.values(), *metrics_b.values())}
    cases_by_result = {number: history.read_cases(number) for number in result_numbers}
    differences = []
    exclusions = []
    for benchmark_name, check_name in metrics_b | metrics_a:
        metric_a = metrics_a.get((benchmark_name, check_name))
        metric_b = metrics_b.get((benchmark_name, check_name))
        if metric_a is None or metric_b is None:
            other_metrics = metrics_b if metric_a else metrics_a
            is_benchmark_shared = any(name == benchmark_name for name, _ in other_metrics)
            subject = f"{benchmark_name}: {check_name}" if is_benchmark_shared else benchmark_name
            exclusions.append(f"{subject} is only in {'A' if metric_a else 'B'}")
            continue
        if metric_a.definition_hash != metric_b.definition_hash:
            exclusions.append(f"{benchmark_name}: the check {check_name} or its judge has changed")
            continue
        paired_scores = _PairedScores(history, metric_a, metric_b, cases_by_result)
        unpaired_count = paired_scores.count_unpaired_cases()
        if unpaired_count:
            unpaired_cases = format_count(unpaired_count, "case")
            exclusions.append(f"{benchmark_name}: {unpaired_cases} edited or in only one run")
        check = run_b[benchmark_name].checks[check_name]
        difference = paired_scores.compute_difference(check)
        if difference is None:
            continue
        if check.is_mean:
            differences.append(difference)
        elif not unpaired_count and metric_a.value is not None and metric_b.value is not None:
            differences.append(_apply_aggregate_values(difference, metric_a.value, metric_b.value))
    exclusions = list(dict.fromkeys(exclusions))
    if not differences:
        reasons = "; ".join(exclusions[:_MAX_LISTED_EXCLUSIONS])
        raise UbenchError(f"these runs share no scored case: {reasons}")
    return RunComparison(run_a.id, run_b.id, differences, exclusions)


def diff_stored_scores(
    history: History,
    metric_a: StoredMetric,
    metric_b: StoredMetric,
    cases_by_result: Mapping[int, StoredCases],
    check: CheckInfo,
) -> ScoreDiff:
    """Return the unedited cases whose score changed from `metric_a` to `metric_b`.

    `cases_by_result` has the case lists by result number, and `check` the direction of the scores.
    The diff is empty if the check's definition changed.
    """
    if metric_a.definition_hash != metric_b.definition_hash:
        return ScoreDiff()
    return _PairedScores(history, metric_a, metric_b, cases_by_result).diff_cases(check)


def _load_run_metrics(history: History, run: Run) -> dict[tuple[str, str], StoredMetric]:
    """Load the metrics of `run` from `history`, keyed by (benchmark name, check name)."""
    metrics = history.list_metrics(run_id=run.id)
    return {(metric.benchmark, metric.check_name): metric for metric in metrics}


def _apply_aggregate_values(
    mean_difference: MetricDifference, value_a: float, value_b: float
) -> MetricDifference:
    """Restate `mean_difference` with `value_a` and `value_b` of a metric that is not a mean.

    An example is macro-F1. The interval is dropped. The finding of the per-case sign test is kept
    only if both differences have the same sign, and is otherwise "no clear change".
    """
    has_same_direction = (value_b - value_a) * mean_difference.difference > 0
    return replace(
        mean_difference,
        value_a=value_a,
        value_b=value_b,
        difference=value_b - value_a,
        low=None,
        high=None,
        finding=mean_difference.finding if has_same_direction else _NO_CLEAR_CHANGE,
    )


def _match_cases(
    cases_a: StoredCases, cases_b: StoredCases
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return two aligned arrays: the indices in `cases_a` and `cases_b` of their shared cases.

    A case is shared if both its id and its content hash are equal.
    """
    if cases_a == cases_b:
        all_indices = np.arange(len(cases_b.ids))
        return all_indices, all_indices
    keys_a = zip(cases_a.ids, cases_a.fingerprints, strict=True)
    keys_b = zip(cases_b.ids, cases_b.fingerprints, strict=True)
    indices_by_key = {case_key: index for index, case_key in enumerate(keys_a)}
    index_pairs = [
        (indices_by_key[case_key], index_b)
        for index_b, case_key in enumerate(keys_b)
        if case_key in indices_by_key
    ]
    index_matrix = np.array(index_pairs, np.intp).reshape(-1, 2)
    return index_matrix[:, 0], index_matrix[:, 1]
