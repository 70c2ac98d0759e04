"""Quantiles match NumPy, and a histogram counts every value."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.stats.distributions import compute_distribution, compute_quantile

VALUES = st.lists(st.floats(-1e6, 1e6), min_size=1)


@given(VALUES, st.sampled_from([0, 0.25, 0.5, 0.75, 1]))
def test_compute_quantile_matches_numpy(values, level):
    assert compute_quantile(values, level) == np.quantile(values, level, method="inverted_cdf")


@given(VALUES)
def test_compute_distribution_counts_every_value(values):
    assert sum(compute_distribution(values).histogram) == len(values)
