"""Confidence intervals match SciPy and statsmodels, and cover the truth in seeded simulations."""

import random
from pathlib import Path
from runpy import run_path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import stdtrit
from statsmodels.stats.proportion import proportion_confint

from ubench_tasks.stats.intervals import (
    _compute_t_critical_value,
    compute_difference_interval,
    compute_mean_interval,
    compute_rate_interval,
)

SIMULATIONS = run_path(str(Path(__file__).parents[2] / "scripts/simulate.py"))
BINARY_OUTCOMES = st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=200)


@given(BINARY_OUTCOMES)
def test_rate_interval_of_independent_cases_is_wilson_interval(outcomes):
    low, high = compute_rate_interval(outcomes, range(len(outcomes)))
    expected_interval = proportion_confint(sum(outcomes), len(outcomes), method="wilson")
    assert (low, high) == pytest.approx(expected_interval, abs=1e-6)
    assert low < high


@given(BINARY_OUTCOMES, st.integers(2, 5))
def test_rate_interval_does_not_narrow_with_duplicate_cases(outcomes, copy_count):
    clusters = list(range(len(outcomes)))
    low, high = compute_rate_interval(outcomes, clusters)
    copied_low, copied_high = compute_rate_interval(outcomes * copy_count, clusters * copy_count)
    assert copied_high - copied_low >= high - low - 1e-9


@pytest.mark.parametrize("case_count", [10, 30, 300])
@pytest.mark.parametrize("cluster_size", [1, 5])
def test_rate_interval_covers_true_rate(case_count, cluster_size):
    assert SIMULATIONS["simulate_rate_coverage"](case_count, cluster_size, trial_count=600) >= 0.925


def test_mean_interval_matches_student_interval():
    values = [1.0, 4.0, 2.5, 9.0]
    expected_interval = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_mean_interval(values, range(4)) == pytest.approx(tuple(expected_interval))


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 4, 5, 30, 999, 1000, 1001, 10**6])
def test_t_critical_value_matches_scipy(degrees_of_freedom):
    expected_value = stdtrit(degrees_of_freedom, 0.975)
    assert _compute_t_critical_value(degrees_of_freedom) == pytest.approx(expected_value, rel=1e-8)


@pytest.mark.parametrize(("cluster_count", "cluster_size"), [(10, 1), (100, 1), (20, 4)])
@pytest.mark.parametrize(("worse_rate", "better_rate"), [(0.02, 0.1), (0.2, 0.2), (0.05, 0.5)])
def test_difference_interval_covers_true_difference(
    cluster_count, cluster_size, worse_rate, better_rate
):
    rng = random.Random(0)
    weights = [worse_rate, better_rate, 1 - worse_rate - better_rate]
    clusters = [cluster for cluster in range(cluster_count) for _ in range(cluster_size)]
    covered_count = 0
    for _ in range(500):
        cluster_changes = rng.choices([-1, 1, 0], weights, k=cluster_count)
        case_changes = [cluster_changes[cluster] for cluster in clusters]
        low, high = compute_difference_interval(case_changes, clusters)
        covered_count += low <= better_rate - worse_rate <= high
    assert covered_count >= 0.92 * 500


@pytest.mark.parametrize(
    ("case_count", "label_count", "cluster_size"), [(30, 3, 1), (300, 3, 5), (300, 20, 1)]
)
def test_macro_f1_interval_covers_true_value(case_count, label_count, cluster_size):
    assert (
        SIMULATIONS["simulate_f1_coverage"](case_count, label_count, cluster_size, trial_count=400)
        >= 0.92
    )
