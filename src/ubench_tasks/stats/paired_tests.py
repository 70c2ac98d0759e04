"""The exact sign test for two runs on the same cases, and the power and sample size of tests."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from math import exp, lgamma, log
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

ALPHA = 0.05
SCORE_TOLERANCE = 1e-9
"""A change of score up to this size is floating-point error."""
MAX_CASE_COUNT = 1_000_000
_NEGLIGIBLE_TERM_RATIO = 1e-17
_MAX_NEIGHBOR_COUNT = 40


def compute_sign_test_p_value(worse_count: int, better_count: int) -> float:
    """Return the one-sided p-value of `worse_count` regressions and `better_count` improvements.

    It is the exact probability of at least `worse_count` regressions if each change is equally
    likely in either direction.
    """
    # Importing SciPy would take longer than computing a leaderboard.
    if worse_count == 0:
        return 1.0
    if worse_count <= better_count:
        return 1 - compute_sign_test_p_value(better_count + 1, worse_count - 1)
    change_count = worse_count + better_count
    term = exp(
        lgamma(change_count + 1)
        - lgamma(worse_count + 1)
        - lgamma(better_count + 1)
        - change_count * log(2)
    )
    p_value = 0.0
    while term > p_value * _NEGLIGIBLE_TERM_RATIO:
        p_value += term
        term = term * (change_count - worse_count) / (worse_count + 1)
        worse_count += 1
    return p_value


def compute_two_sided_p_value(worse_count: int, better_count: int) -> float:
    """Return the p-value of the two-sided sign test of `worse_count` against `better_count`."""
    smaller_count, larger_count = sorted((worse_count, better_count))
    return min(1.0, 2 * compute_sign_test_p_value(larger_count, smaller_count))


def encode_clusters(clusters: Iterable[Hashable]) -> list[int]:
    """Replace each id in `clusters` with an index, numbered in order of first appearance."""
    indices_by_cluster: dict[Hashable, int] = {}
    return [indices_by_cluster.setdefault(cluster, len(indices_by_cluster)) for cluster in clusters]


def count_cluster_changes(gains: ArrayLike, cluster_indices: ArrayLike) -> tuple[int, int]:
    """Return how many clusters have a negative sum of `gains`, and how many a positive one.

    `cluster_indices` is the output of `encode_clusters`. A gain of NaN is ignored.
    """
    import numpy as np

    cluster_gains = np.bincount(
        np.asarray(cluster_indices), np.nan_to_num(np.asarray(gains), nan=0)
    )
    worse_count = np.count_nonzero(cluster_gains < -SCORE_TOLERANCE)
    better_count = np.count_nonzero(cluster_gains > SCORE_TOLERANCE)
    return int(worse_count), int(better_count)


def is_significant_change(worse_count: int, better_count: int, total_gain: float) -> bool:
    """Return whether the two-sided sign test is significant, in the direction of `total_gain`.

    `worse_count` and `better_count` are the regressions and improvements. The p-value must be below
    `ALPHA`, and their majority must match the sign of `total_gain`, the summed change in score.
    """
    is_significant = compute_two_sided_p_value(worse_count, better_count) < ALPHA
    return is_significant and (better_count - worse_count) * total_gain > 0


def compute_rate_test_power(case_count: int, rate: float, drop: float) -> float:
    """Return the power of the one-sided binomial test to detect that `rate` fell by `drop`.

    The test has `case_count` cases and the significance level `ALPHA`. `drop` is absolute, and must
    not exceed `rate`.
    """
    from scipy.stats import binom

    critical_count = binom.ppf(ALPHA, case_count, rate)
    if binom.cdf(critical_count, case_count, rate) > ALPHA:
        critical_count -= 1
    return float(binom.cdf(critical_count, case_count, rate - drop))


def compute_sign_test_power(case_count: int, drop: float, churn: float) -> float:
    """Return the power of the sign test to detect a `drop` in the pass rate of `case_count` cases.

    The test is one-sided, at the significance level `ALPHA`. `churn` is the fraction of cases that
    also changes in each direction; `drop + 2 * churn` must be in (0, 1].
    """
    import numpy as np
    from scipy.stats import binom

    discordance_rate = drop + 2 * churn
    min_changes, max_changes = binom.interval(1 - 1e-9, case_count, discordance_rate)
    change_counts = np.arange(min_changes, max_changes + 1)
    critical_counts = binom.isf(ALPHA, change_counts, 0.5)
    powers = binom.sf(critical_counts, change_counts, (drop + churn) / discordance_rate)
    return float(binom.pmf(change_counts, case_count, discordance_rate) @ powers)


def find_required_case_count(
    compute_power: Callable[[int], float], target_power: float
) -> int | None:
    """Return a case count from which `compute_power` stays at or above `target_power`.

    Return None if that takes more than `MAX_CASE_COUNT` cases.
    """

    def has_enough_power(case_count: int) -> bool:
        """Return whether `case_count` and the next few counts all reach `target_power`.

        Exact power is not monotonic in the case count.
        """
        neighbor_count = min(case_count // 5 + 1, _MAX_NEIGHBOR_COUNT)
        return all(
            compute_power(case_count + offset) >= target_power for offset in range(neighbor_count)
        )

    required_count = bisect_left(range(1, MAX_CASE_COUNT + 1), True, key=has_enough_power) + 1
    return required_count if required_count <= MAX_CASE_COUNT else None
