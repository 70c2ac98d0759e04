"""95% confidence intervals for a mean over cases, where cases of one cluster are correlated."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from math import cos, fsum, hypot, pi, sin, sqrt, tan
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)
_CONFIDENCE_LEVEL = 0.95
_MAX_EXACT_DEGREES_OF_FREEDOM = 1000
_BISECTION_STEPS = 50


def compute_wilson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval for `rate`. `sample_size` may be fractional."""
    shrinkage = Z_95 * Z_95 / sample_size
    center = (rate + shrinkage / 2) / (1 + shrinkage)
    half_width = sqrt(shrinkage * rate * (1 - rate) + shrinkage * shrinkage / 4) / (1 + shrinkage)
    low = 0.0 if rate == 0 else center - half_width
    high = 1.0 if rate == 1 else center + half_width
    return low, high


@cache
def _compute_t_critical_value(degrees_of_freedom: int) -> float:
    """Return the 97.5% quantile of Student's t distribution with `degrees_of_freedom`."""
    # SciPy alone would double the size of the minimal installation.
    if degrees_of_freedom > _MAX_EXACT_DEGREES_OF_FREEDOM:  # Fisher's expansion
        first_order_term = (Z_95**3 + Z_95) / (4 * degrees_of_freedom)
        second_order_term = (5 * Z_95**5 + 16 * Z_95**3 + 3 * Z_95) / (96 * degrees_of_freedom**2)
        return Z_95 + first_order_term + second_order_term
    low_angle = 0.0
    high_angle = pi / 2
    for _ in range(_BISECTION_STEPS):
        angle = (low_angle + high_angle) / 2
        if _compute_central_t_probability(angle, degrees_of_freedom) < _CONFIDENCE_LEVEL:
            low_angle = angle
        else:
            high_angle = angle
    return sqrt(degrees_of_freedom) * tan(low_angle)


def _compute_central_t_probability(angle: float, degrees_of_freedom: int) -> float:
    """Return the probability that |t| is below sqrt(`degrees_of_freedom`) * tan(`angle`).

    The series are Abramowitz and Stegun 26.7.3 and 26.7.4.
    """
    parity = degrees_of_freedom % 2
    series_sum = 0.0
    term = cos(angle) ** parity
    for power in range(parity, degrees_of_freedom - 1, 2):
        series_sum += term
        term = term * cos(angle) ** 2 * (power + 1) / (power + 2)
    if parity:
        return 2 / pi * (angle + sin(angle) * series_sum)
    return sin(angle) * series_sum


def _compute_variance_of_mean(values: Sequence[float], clusters: Sequence[Hashable]) -> float:
    """Return the cluster-robust variance of the mean of `values`.

    `clusters` has the cluster id of each value, and needs at least two distinct ids.
    """
    mean = fsum(values) / len(values)
    residuals_by_cluster: defaultdict[Hashable, float] = defaultdict(float)
    for value, cluster in zip(values, clusters, strict=True):
        residuals_by_cluster[cluster] += value - mean
    cluster_count = len(residuals_by_cluster)
    sum_of_squares = fsum(residual * residual for residual in residuals_by_cluster.values())
    return cluster_count / (cluster_count - 1) * sum_of_squares / len(values) ** 2


def compute_rate_interval(
    values: Sequence[float], clusters: Sequence[Hashable]
) -> tuple[float, float]:
    """Return Wilson's 95% interval for the mean of `values` in [0, 1], adjusted for `clusters`.

    `clusters` has the cluster id of each value; correlation within one reduces the effective sample
    size.
    """
    rate = fsum(values) / len(values)
    return compute_wilson_interval(rate, compute_effective_sample_size(values, clusters))


def compute_effective_sample_size(values: Sequence[float], clusters: Sequence[Hashable]) -> float:
    """Return how many independent cases would give the observed variance of the mean of `values`.

    `values` are in [0, 1], and `clusters` has the cluster id of each. The result is shrunk for few
    degrees of freedom. It lies between the size for fully correlated clusters and the number of
    cases.
    """
    case_count = len(values)
    cluster_sizes = Counter(clusters).values()
    min_size = case_count * case_count / sum(size * size for size in cluster_sizes)
    if len(cluster_sizes) in (1, case_count):
        return min_size
    variance = _compute_variance_of_mean(values, clusters)
    if not variance:
        return min_size
    rate = fsum(values) / case_count
    small_sample_factor = (Z_95 / _compute_t_critical_value(len(cluster_sizes) - 1)) ** 2
    return max(min_size, min(case_count, rate * (1 - rate) / variance) * small_sample_factor)


def compute_mean_interval(
    values: Sequence[float], clusters: Sequence[Hashable]
) -> tuple[float, float] | None:
    """Return Student's cluster-robust 95% interval for the mean of unbounded `values`.

    `clusters` has the cluster id of each value. Return None for fewer than two clusters, or if the
    width would be zero.
    """
    cluster_count = len(set(clusters))
    if cluster_count < 2 or min(values) == max(values):
        return None
    mean = fsum(values) / len(values)
    standard_error = sqrt(_compute_variance_of_mean(values, clusters))
    half_width = _compute_t_critical_value(cluster_count - 1) * standard_error
    return (mean - half_width, mean + half_width) if half_width else None


def compute_difference_interval(
    differences: Sequence[float], clusters: Sequence[Hashable]
) -> tuple[float, float]:
    """Return the Bonett-Price interval for the mean of paired `differences` in [-1, 1].

    It is a cluster-robust 95% interval, clipped to [-1, 1]; `clusters` has the cluster id of each
    difference. One improved and one regressed pseudo-cluster are added, so the width is never zero.
    """
    cluster_size = round(len(differences) / len(set(clusters)))
    padded_values = list(differences)
    padded_clusters = list(clusters)
    for pseudo_difference in (1.0, -1.0):
        padded_values += [pseudo_difference] * cluster_size
        padded_clusters += [("pseudo", pseudo_difference)] * cluster_size
    center = fsum(padded_values) / len(padded_values)
    half_width = Z_95 * sqrt(_compute_variance_of_mean(padded_values, padded_clusters))
    return max(center - half_width, -1.0), min(center + half_width, 1.0)


def average_rates(rates: Sequence[tuple[float, float, float]]) -> tuple[float, float, float]:
    """Return the mean of independent `rates` and its MOVER interval, each as (rate, low, high)."""
    mean = fsum(rate for rate, _, _ in rates) / len(rates)
    lower_margin = hypot(*(rate - low for rate, low, _ in rates)) / len(rates)
    upper_margin = hypot(*(high - rate for rate, _, high in rates)) / len(rates)
    return mean, mean - lower_margin, mean + upper_margin
