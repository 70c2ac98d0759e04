"""The sequential test's evidence matches SciPy, and simulated quick runs keep its guarantees."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ubench_tasks.stats.sequential import compute_log_evidence

SIMULATIONS = run_path(str(Path(__file__).parents[2] / "scripts/simulate.py"))


@given(st.integers(0, 20), st.integers(0, 20), st.integers(21, 40))
def test_log_evidence_is_hypergeometric_likelihood_ratio(
    success_count, failure_count, required_count
):
    sample_size = success_count + failure_count
    success_totals = np.arange(required_count - 1, 61)
    null_logprob, *alternative_logprobs = stats.hypergeom.logpmf(
        success_count, 60, success_totals, sample_size
    )
    mean_logprob = special.logsumexp(alternative_logprobs) - np.log(len(alternative_logprobs))
    log_evidence = compute_log_evidence(success_count, sample_size, 60, required_count)
    assert log_evidence == pytest.approx(mean_logprob - null_logprob, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("case_count", "max_sample_size"), [(300, 75), (1000, 100)])
@pytest.mark.parametrize("pass_rate", [0.6, 0.95])
def test_quick_run_far_from_threshold_needs_few_cases(case_count, max_sample_size, pass_rate):
    sample_size, error_rate = SIMULATIONS["simulate_early_stopping"](
        case_count, round(pass_rate * case_count), trial_count=400
    )
    assert sample_size <= max_sample_size
    assert error_rate == 0


@pytest.mark.slow
@pytest.mark.parametrize("pass_count", [239, 240])
def test_quick_run_at_threshold_is_rarely_wrong(pass_count):
    _, error_rate = SIMULATIONS["simulate_early_stopping"](300, pass_count, trial_count=1500)
    assert error_rate <= 0.01
