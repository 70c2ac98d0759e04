"""The one definition of "this case got worse", for gates, comparisons and live reports."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, isfinite, isnan

from ubench_tasks.records.result import CheckInfo
from ubench_tasks.records.score import Attempt, Scale, Score
from ubench_tasks.records.upgrades import upgrade_check_info
from ubench_tasks.stats.paired_tests import SCORE_TOLERANCE, compute_sign_test_p_value

ERROR_SCORE = inf
"""The score of a case with an error, or with nothing to measure, in one of its repeats."""

TIMING_ALPHA = 0.01
TIMING_NOISE_SECONDS = 0.005
TIMING_NOISE_FRACTION = 0.1
TIMING_OUTLIER_FACTOR = 2
TIMING_OUTLIER_SECONDS = 0.05


@dataclass(frozen=True)
class ScoreDiff:
    """The ids of the cases whose score under one check differs between two runs."""

    worse: list[str] = field(default_factory=list)
    better: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    """Cases whose value moved under a check for which neither direction is better."""


def compute_case_score(scale: Scale, scores: Sequence[Score]) -> float:
    """Return the mean of `scores`, the non-empty scores of one case's repeats.

    Return `ERROR_SCORE` (infinity) if any is an error or, on a numeric `scale`, had nothing to
    measure.
    """
    score_sum = 0.0
    for score in scores:
        if scale.lacks_value(score):
            return ERROR_SCORE
        score_sum += score.value or 0
    return score_sum / len(scores)


def group_scores_by_case(check_name: str, attempts: Iterable[Attempt]) -> dict[str, list[Score]]:
    """Return, by case id, the score that `check_name` gave each repeat."""
    scores_by_case = defaultdict(list)
    for attempt in attempts:
        if (score := attempt.scores.get(check_name)) is not None:
            scores_by_case[attempt.case.id].append(score)
    return dict(scores_by_case)


def compute_score_change(before: float, after: float, *, is_timed: bool) -> float:
    """Return `after - before`, or 0 where that is rounding error or, if `is_timed`, jitter."""
    noise_level = SCORE_TOLERANCE
    if is_timed:
        noise_level = max(TIMING_NOISE_SECONDS, TIMING_NOISE_FRACTION * min(before, after))
    change = after - before
    return change if abs(change) > noise_level else 0.0


def diff_case_scores(
    before: Mapping[str, float],
    after: Mapping[str, float],
    *,
    direction: int,
    worst_score: float | None,
    is_timed: bool = False,
) -> ScoreDiff:
    """Classify each case that has a score in both `before` and `after`, in the order of `after`.

    A case in error counts as the `worst_score`, as it does in a rate. Whether an error can decide
    a verdict is up to the gate.

    Args:
        before: The result of `compute_case_score` by case id. NaN stands for no score.
        after: The same for the later run, with only the cases that were not edited.
        direction: 1 if a higher score is better, -1 if a lower one is, and 0 if neither is.
        worst_score: The worst possible score. If None, an error is worse than any value.
        is_timed: Whether the scores are seconds, which differ in every run. A change then counts
            only if the sign test finds it across the cases, or if it is an outlier.
    """
    score_diff = ScoreDiff()
    changes: dict[str, float] = {}
    for case_id, new_score in after.items():
        old_score = before.get(case_id, new_score)
        if worst_score is not None:
            old_score = worst_score if old_score == ERROR_SCORE else old_score
            new_score = worst_score if new_score == ERROR_SCORE else new_score
        if old_score == new_score or isnan(old_score) or isnan(new_score):
            continue
        if new_score == ERROR_SCORE:
            score_diff.worse.append(case_id)
        elif old_score == ERROR_SCORE:
            score_diff.better.append(case_id)
        elif change := compute_score_change(old_score, new_score, is_timed=is_timed):
            changes[case_id] = change
    if is_timed:
        changes = _remove_timing_noise(changes, before, after)
    for case_id, change in changes.items():
        if direction == 0:
            score_diff.changed.append(case_id)
        elif direction * change < 0:
            score_diff.worse.append(case_id)
        else:
            score_diff.better.append(case_id)
    return score_diff


def diff_recorded_scores(
    before: Mapping[str, float], after: Mapping[str, float], check_name: str, check: CheckInfo
) -> ScoreDiff:
    """Return the ids of the cases that got worse, got better or changed in no direction.

    `before` and `after` have the scores by case id under the check `check_name`, and only cases in
    both are compared. `check` gives the direction, the score of an error, and whether timing noise
    is ignored.
    """
    check = upgrade_check_info(check_name, check)
    return diff_case_scores(
        before,
        after,
        direction=check.direction or 0,
        worst_score=check.worst_score,
        is_timed=is_timing_check(check_name, check),
    )


def is_timing_check(check_name: str, check: CheckInfo) -> bool:
    """Return whether the scores of `check`, whose name is `check_name`, are seconds."""
    return bool(check.numeric and upgrade_check_info(check_name, check).is_timed)


def _remove_timing_noise(
    changes: Mapping[str, float], before: Mapping[str, float], after: Mapping[str, float]
) -> dict[str, float]:
    """Return those `changes`, in seconds by case id, that are not timing noise.

    All slowdowns, or all speedups, are kept if a sign test finds them significant, and otherwise
    only the outliers. `before` and `after` have each case's seconds in the two runs.
    """
    slower_ids = [case_id for case_id, change in changes.items() if change > 0]
    faster_ids = [case_id for case_id, change in changes.items() if change < 0]
    significant_ids = {
        *_select_real_slowdowns(slower_ids, changes, before),
        *_select_real_slowdowns(faster_ids, changes, after),
    }
    return {case_id: change for case_id, change in changes.items() if case_id in significant_ids}


def _select_real_slowdowns(
    case_ids: list[str], changes: Mapping[str, float], faster_run: Mapping[str, float]
) -> list[str]:
    """Return those `case_ids` whose slowdown relative to `faster_run` is not timing noise.

    All qualify if a sign test finds that they outnumber the other `changes`. Otherwise only those
    do whose slower time exceeds twice the maximum in `faster_run` plus 50 ms. Both mappings have
    seconds by case id.
    """
    if compute_sign_test_p_value(len(case_ids), len(changes) - len(case_ids)) < TIMING_ALPHA:
        return case_ids
    max_seconds = max(filter(isfinite, faster_run.values()), default=0)
    outlier_threshold = TIMING_OUTLIER_FACTOR * max_seconds + TIMING_OUTLIER_SECONDS
    return [
        case_id
        for case_id in case_ids
        if faster_run[case_id] + abs(changes[case_id]) > outlier_threshold
    ]
