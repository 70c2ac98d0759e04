"""The sign test matches SciPy, and computed sample sizes have their power in simulations."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ubench_tasks.stats.paired_tests import (
    compute_rate_test_power,
    compute_sign_test_p_value,
    compute_sign_test_power,
    find_required_case_count,
)


@given(st.integers(0, 60), st.integers(1, 60))
def test_sign_test_p_value_matches_scipy(worse_count, better_count):
    scipy_result = stats.binomtest(worse_count, worse_count + better_count, alternative="greater")
    p_value = compute_sign_test_p_value(worse_count, better_count)
    assert p_value == pytest.approx(scipy_result.pvalue)


@pytest.mark.slow
def test_required_case_count_gives_sign_test_its_power(run_cli):
    compute_power = partial(compute_sign_test_power, drop=0.05, churn=0.02)
    case_count = find_required_case_count(compute_power, 0.8)
    simulated_counts = np.random.default_rng(0).multinomial(case_count, [0.07, 0.02, 0.91], 4000)
    detections = [
        compute_sign_test_p_value(worse_count, better_count) < 0.05
        for worse_count, better_count, _ in simulated_counts
    ]
    assert 0.78 < np.mean(detections) < 0.84
    assert f" {case_count} independent" in run_cli("size", "--drop", 0.05).stdout


def test_required_case_count_gives_rate_test_its_power():
    compute_power = partial(compute_rate_test_power, rate=0.9, drop=0.05)
    case_count = find_required_case_count(compute_power, 0.8)
    pass_counts = np.random.default_rng(0).binomial(case_count, 0.85, 4000)
    assert 0.78 < np.mean(stats.binom.cdf(pass_counts, case_count, 0.9) <= 0.05) < 0.86
