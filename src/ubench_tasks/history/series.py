"""Selects the recorded metrics of a benchmark that are comparable with each other."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.history.packed_scores import unpack_to_array
from ubench_tasks.history.reader import History, StoredMetric
from ubench_tasks.records import Scale
from ubench_tasks.records.score_diff import ERROR_SCORE

type ScoreVector = NDArray[np.float64]
"""One score for each case."""
type EntryKey = tuple[str, str, str]
"""The model name, model version and prompt that identify a leaderboard entry."""


@dataclass(frozen=True)
class MetricSeries:
    """The recorded metrics of one benchmark, the oldest first."""

    benchmark: str
    comparable_metrics: list[StoredMetric]
    """Those of complete runs with the cases and the check of the last complete run."""
    partial_count: int
    """The number of runs that skipped cases or gates."""
    incomparable_count: int
    """The number of complete runs with other cases or another check."""
    complete_metrics: Sequence[StoredMetric] = ()
    """Those of all complete runs, comparable or not."""


def load_series(
    history: History,
    benchmark_names: Sequence[str],
    check_name: str | None,
    run_ids: Collection[str] = (),
) -> list[MetricSeries]:
    """Return the series of `check_name`, or of the main check, for each of `benchmark_names`.

    A series is a benchmark's recorded metrics, oldest first, with those that are comparable to the
    latest complete run. Empty `benchmark_names` selects all. If `run_ids` is given, only those runs
    count. They must have selected the same cases, and are then treated as complete.

    Raises:
        UbenchError: If a benchmark, or `check_name` in a benchmark, was never recorded.
    """
    recorded_names = history.list_benchmark_names()
    benchmark_names = [
        name if name in recorded_names else name.removeprefix("ubench_") for name in benchmark_names
    ]
    if unknown_names := set(benchmark_names) - set(recorded_names):
        raise UbenchError(
            format_unknown_choice("recorded benchmark", min(unknown_names), recorded_names)
        )
    metrics_by_benchmark = defaultdict(list)
    for metric in history.list_metrics(benchmark_names, check_name):
        if not run_ids:
            metrics_by_benchmark[metric.benchmark].append(metric)
        elif metric.run_id in run_ids:
            metrics_by_benchmark[metric.benchmark].append(metric._replace(is_complete=True))
    if check_name and recorded_names:
        if missing_names := set(benchmark_names) - metrics_by_benchmark.keys():
            raise UbenchError(
                f"no recorded result of {min(missing_names)} has the check {check_name!r}"
            )
        if not metrics_by_benchmark:
            raise UbenchError(f"no recorded result has the check {check_name!r}")
    # Splits, such as `refill.validation`, come after all test sets.
    sorted_names = sorted(metrics_by_benchmark, key=lambda name: ("." in name, name))
    return [_build_series(name, metrics_by_benchmark[name]) for name in sorted_names]


def _build_series(benchmark_name: str, metrics: Sequence[StoredMetric]) -> MetricSeries:
    """Partition `metrics` by whether they are complete, and comparable with the last such one.

    A complete metric is from a run of all cases and gates. Comparable ones also have the same
    cases, check name and check definition. The series counts the partial and incomparable ones.
    """
    complete_metrics = [metric for metric in metrics if metric.is_complete]
    comparison_keys = {
        metric.result_number: (metric.cases_hash, metric.check_name, metric.definition_hash)
        for metric in complete_metrics
    }
    latest_key = comparison_keys.get(max(comparison_keys, default=0))
    comparable_metrics = [
        metric for metric in complete_metrics if comparison_keys[metric.result_number] == latest_key
    ]
    return MetricSeries(
        benchmark_name,
        comparable_metrics,
        partial_count=len(metrics) - len(complete_metrics),
        incomparable_count=len(complete_metrics) - len(comparable_metrics),
        complete_metrics=complete_metrics,
    )


def get_entry_key(metric: StoredMetric) -> EntryKey:
    """Return the model, model version and prompt hash of `metric`: its leaderboard entry."""
    return metric.model, metric.model_version, metric.prompt_hash


def unpack_effective_scores(metric: StoredMetric, packed_scores: bytes) -> ScoreVector:
    """Decompress the per-case `packed_scores` of `metric`, and replace each error.

    An error becomes the worst score if the metric is bounded, and otherwise NaN.
    """
    scores = unpack_to_array(packed_scores)
    worst_score = Scale(metric.numeric, metric.bounded, metric.higher_is_better).worst_score
    return np.where(scores == ERROR_SCORE, np.nan if worst_score is None else worst_score, scores)
