"""Training focuses on the scenarios that fail."""

import pytest

from ubench_tasks import load, run
from ubench_tasks.tuning.lora.sampling import compute_failure_rates, compute_loss_weights


def test_loss_weights_favour_failing_scenarios(write_trainable_benchmark):
    write_trainable_benchmark()
    failure_rates = compute_failure_rates(run("mine", lambda _: "a")["mine"])
    assert set(failure_rates) == {"b", "t1"}

    passing_weight, failing_weight = compute_loss_weights(load("mine").cases[:2], failure_rates)
    assert failing_weight > 2 * passing_weight
    assert failing_weight + passing_weight == pytest.approx(2)
