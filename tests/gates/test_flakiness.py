"""The sequential rule that tells a lost case from a flaky one."""

from pathlib import Path
from runpy import run_path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.gates.flakiness import MAX_TRIALS, TrialCounts, classify_case

SIMULATIONS = run_path(str(Path(__file__).parents[2] / "scripts/simulate.py"))


@pytest.mark.slow
@given(st.sampled_from([0.6, 1]), st.lists(st.booleans(), min_size=MAX_TRIALS))
def test_classify_case_terminates_and_never_loses_mostly_passing_case(pass_rate, outcomes):
    for trial_count in range(1, MAX_TRIALS + 1):
        pass_count = sum(outcomes[:trial_count])
        status = classify_case(pass_rate, TrialCounts(pass_count, trial_count - pass_count))
        if status != "undecided":
            break
    assert status != "undecided"
    if status == "lost":
        assert 2 * pass_count < trial_count


def test_simulated_baseline_gate_fails_only_after_loss():
    pass_probabilities = SIMULATIONS["make_pass_probabilities"](30, 10)
    changes = {"unchanged": [], "lost": [0.0] * 3}
    statistics = SIMULATIONS["simulate_baseline_gate"](pass_probabilities, changes, 10, 4)
    assert sum(statistics["unchanged"].is_red) <= 2
    assert all(statistics["lost"].is_red)
