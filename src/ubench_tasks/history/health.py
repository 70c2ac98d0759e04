"""Finds the cases that never fail, always fail or are flaky, and rates a benchmark's difficulty."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ubench_tasks.history.packed_scores import unpack_to_array
from ubench_tasks.history.reader import History, StoredMetric
from ubench_tasks.history.series import EntryKey, MetricSeries, ScoreVector, get_entry_key
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records.score_diff import ERROR_SCORE

MAX_HEALTH_RUNS = 200
USEFUL_PASS_RATE_RANGE = (0.6, 0.7)
_TOO_EASY_PASS_RATE = 0.8
_MIN_FLAKY_CHANGE_COUNT = 2


@dataclass(frozen=True)
class BenchmarkHealth:
    """How well a benchmark and its cases distinguish between runs."""

    benchmark: Annotated[str, JsonKey("benchmark")]
    check_name: Annotated[str, JsonKey("check")]
    run_count: Annotated[int, JsonKey("runs")]
    entry_count: Annotated[int, JsonKey("entrants")]
    latest_run_id: Annotated[str, JsonKey("latest_run")]
    best_pass_rate: Annotated[float, JsonKey("best")]
    """The highest pass rate among the latest runs of all leaderboard entries."""
    difficulty: Annotated[str, JsonKey("difficulty")]
    never_failing_ids: Annotated[list[str], JsonKey("never_fail")]
    always_failing_ids: Annotated[list[str], JsonKey("always_fail")]
    flaky_ids: Annotated[list[str], JsonKey("flip")]


def compute_health(history: History, series: MetricSeries) -> BenchmarkHealth | None:
    """Find the cases of `series` that never fail, always fail or are flaky; rate its difficulty.

    It reads the per-case scores of the last `MAX_HEALTH_RUNS` comparable runs from `history`.
    Return None if there is no such run, or if the check is numeric and so cannot fail.
    """
    metrics = [
        metric
        for metric in series.comparable_metrics[-MAX_HEALTH_RUNS:]
        if metric.value is not None and not metric.numeric
    ]
    if not metrics:
        return None
    latest_metric = metrics[-1]
    runs_by_model = _load_pass_rates_by_model(history, metrics)
    pass_rates = np.array([run for model_runs in runs_by_model.values() for run in model_runs])
    has_passed = (pass_rates > 0).any(axis=0)
    has_failed = (pass_rates < 1).any(axis=0)
    is_flaky = ((pass_rates > 0) & (pass_rates < 1)).any(axis=0)  # between repeats of one run
    for model_runs in runs_by_model.values():
        is_flaky |= _count_outcome_changes(model_runs) >= _MIN_FLAKY_CHANGE_COUNT
    best_pass_rate = _find_best_pass_rate(series.comparable_metrics)
    case_ids = np.array(history.read_cases(latest_metric.result_number).ids, object)
    return BenchmarkHealth(
        benchmark=series.benchmark,
        check_name=latest_metric.check_name,
        run_count=len(metrics),
        entry_count=len(set(map(get_entry_key, metrics))),
        latest_run_id=latest_metric.run_id,
        best_pass_rate=best_pass_rate,
        difficulty=_classify_difficulty(best_pass_rate),
        never_failing_ids=case_ids[has_passed & ~has_failed].tolist(),
        always_failing_ids=case_ids[has_failed & ~has_passed].tolist(),
        flaky_ids=case_ids[is_flaky].tolist(),
    )


def _load_pass_rates_by_model(
    history: History, metrics: Sequence[StoredMetric]
) -> dict[str, list[ScoreVector]]:
    """Return, by model name, the per-case pass rates of each run in `metrics`. An error is NaN.

    A run is omitted if its scores equal those of the previous run of the same model and prompt.
    Scores for which lower is better are complemented.
    """
    latest_metric = metrics[-1]
    scores_by_result = history.read_packed_scores(
        latest_metric.check_name, (metric.result_number for metric in metrics)
    )
    runs_by_model = defaultdict(list)
    previous_scores: dict[EntryKey, bytes] = {}
    for metric in metrics:
        entry_key = get_entry_key(metric)
        packed_scores = scores_by_result[metric.result_number]
        # Returning to an earlier prompt, with the same outcomes as then, is not flakiness.
        if previous_scores.get(entry_key) != packed_scores:
            scores = unpack_to_array(packed_scores)
            scores = np.where(scores == ERROR_SCORE, np.nan, scores)
            pass_rates = scores if latest_metric.higher_is_better else 1 - scores
            runs_by_model[metric.model].append(pass_rates)
        previous_scores[entry_key] = packed_scores
    return runs_by_model


def _count_outcome_changes(runs: Sequence[ScoreVector]) -> ScoreVector:
    """Return how often each case's outcome changed over `runs`, ignoring NaN outcomes."""
    previous_outcomes = runs[0]
    change_counts = np.zeros(len(previous_outcomes))
    for outcomes in runs[1:]:
        change_counts += np.abs(outcomes - previous_outcomes) > 0
        previous_outcomes = np.where(np.isnan(outcomes), previous_outcomes, outcomes)
    return change_counts


def _find_best_pass_rate(metrics: Sequence[StoredMetric]) -> float:
    """Return the highest of the latest pass rates of each model and prompt in `metrics`.

    A metric without a value is ignored. At least one must have a value. A rate for which lower is
    better is complemented.
    """
    latest_pass_rates = {
        get_entry_key(metric): metric.value if metric.higher_is_better else 1 - metric.value
        for metric in metrics
        if metric.value is not None
    }
    return max(latest_pass_rates.values())


def _classify_difficulty(best_pass_rate: float) -> str:
    """Return "hard", "useful", "nearly too easy" or "too easy" for `best_pass_rate`.

    The ranges are: below 0.6, 0.6 to 0.7 inclusive, below 0.8, and the rest.
    """
    min_useful_rate, max_useful_rate = USEFUL_PASS_RATE_RANGE
    if best_pass_rate >= _TOO_EASY_PASS_RATE:
        return "too easy"
    if best_pass_rate > max_useful_rate:
        return "nearly too easy"
    return "useful" if best_pass_rate >= min_useful_rate else "hard"
