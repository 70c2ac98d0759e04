"""Reduces a run to the scores from 0 to 1 that tuning maximizes."""

from collections.abc import Iterator
from statistics import fmean

from ubench_tasks.records import Attempt, Result, Run


def iter_attempt_scores(result: Result) -> Iterator[tuple[Attempt, float]]:
    """Yield each scored attempt of `result` with its mean score, where 1 is the best.

    The mean is over the checks that score from 0 to 1 and have a gate, or over all that score so if
    none has one. A lower-is-better score is inverted.
    """
    bounded_checks = {name: check for name, check in result.checks.items() if check.bounded}
    gated_names = {gate.check_name for gate in result.gates}
    gated_checks = {name: check for name, check in bounded_checks.items() if name in gated_names}
    checks_by_name = gated_checks or bounded_checks
    for attempt in result.attempts:
        score_values = []
        for check_name, check in checks_by_name.items():
            if check_name in attempt.scores:
                value = check.get_effective_value(attempt.scores[check_name]) or 0
                score_values.append(value if check.higher_is_better else 1 - value)
        if score_values:
            yield attempt, fmean(score_values)


def compute_run_score(run: Run) -> float:
    """Return the mean over the benchmarks in `run` of their mean attempt score, from 0 to 1.

    A benchmark without a scored attempt counts as 0.
    """
    benchmark_scores = []
    for result in run.results:
        attempt_scores = [score for _, score in iter_attempt_scores(result)]
        benchmark_scores.append(fmean(attempt_scores or [0]))
    return fmean(benchmark_scores)
