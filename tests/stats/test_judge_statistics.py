"""A judge's agreement with labels, the rates corrected for its errors, and its calibrator."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact
from statsmodels.stats.inter_rater import cohens_kappa

from ubench_tasks.stats.agreement import ConfusionCounts
from ubench_tasks.stats.calibrator import fit_calibrator


@given(st.tuples(*[st.integers(1, 40)] * 4))
def test_confusion_counts_match_reference_libraries(cell_counts):
    counts = ConfusionCounts(*cell_counts)
    table = np.reshape(cell_counts, (2, 2))
    assert counts.kappa == pytest.approx(cohens_kappa(table, return_results=False))
    p_value = fisher_exact(table, "greater").pvalue
    assert counts.is_better_than_random == (p_value < 0.05) or p_value == pytest.approx(0.05)


@pytest.mark.slow
def test_corrected_interval_covers_true_rate():
    rng = np.random.default_rng(0)
    covered_count = 0
    for true_rate in rng.uniform(0.3, 0.95, 300):
        true_passes, false_passes = rng.binomial(64, [0.85, 0.15]).tolist()
        observed_rate = rng.binomial(50, 0.15 + 0.7 * true_rate) / 50
        counts = ConfusionCounts(true_passes, 64 - true_passes, false_passes, 64 - false_passes)
        _, lower_bound, upper_bound = counts.correct_rate(observed_rate, 50)
        covered_count += lower_bound <= true_rate <= upper_bound
    assert covered_count >= 276


@pytest.mark.slow
def test_sample_interval_rarely_misses_on_either_side():
    rng = Random(0)
    too_high_count = 0
    too_low_count = 0
    for _ in range(300):
        true_positive_rate = rng.uniform(0.75, 1)
        false_positive_rate = rng.uniform(0, 0.25)
        true_passes = rng.binomialvariate(50, true_positive_rate)
        false_passes = rng.binomialvariate(50, false_positive_rate)
        correct_count = rng.binomialvariate(80, 0.8)
        pass_count = rng.binomialvariate(correct_count, true_positive_rate)
        pass_count += rng.binomialvariate(80 - correct_count, false_positive_rate)
        counts = ConfusionCounts(true_passes, 50 - true_passes, false_passes, 50 - false_passes)
        lower_bound, upper_bound = counts.compute_sample_interval(pass_count / 80, 80)
        too_high_count += lower_bound > correct_count / 80
        too_low_count += upper_bound < correct_count / 80
    assert too_high_count <= 15
    assert too_low_count <= 15


def test_fit_calibrator_rejects_noise_features():
    rng = np.random.default_rng(0)
    labels = rng.random(100) < 0.5
    verdicts = labels ^ (rng.random(100) < 0.1)
    features = np.column_stack([verdicts, rng.normal(size=(100, 30))])
    calibrator, verdicts_by_round = fit_calibrator(
        features.tolist(), verdicts.tolist(), labels.tolist()
    )
    assert calibrator is None
    assert verdicts_by_round == [verdicts.tolist()]
