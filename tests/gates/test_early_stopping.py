"""A quick run stops once its gates are decided."""

import pytest
from scripted_replies import make_label_function

from ubench_tasks import run


def run_quickly(outcomes):
    return run("mine", make_label_function(outcomes), quick=True)["mine"]


@pytest.mark.parametrize(("pass_count", "expected_verdict"), [(285, "pass"), (180, "fail")])
def test_quick_run_stops_early_despite_sorted_cases(write_benchmark, pass_count, expected_verdict):
    write_benchmark("a" * 300, gates={"label": 0.8})
    outcomes = "+" * pass_count + "-" * (300 - pass_count)
    result = run_quickly(outcomes)
    assert result.verdict == expected_verdict
    assert result.is_partial
    assert result.case_count < 150
    assert run_quickly(outcomes).case_count == result.case_count


def test_quick_run_does_not_stop_on_errors(write_benchmark):
    write_benchmark("a" * 100, gates={"label": 0.5})
    result = run_quickly("!" * 100)
    assert result.verdict == "inconclusive"
    assert result.case_count == 100
    assert not result.is_partial


@pytest.mark.parametrize(
    ("outcomes", "expected_verdict"), [("+" * 300, "pass"), ("+-" * 150, "fail")], ids=["0", "0.5"]
)
def test_quick_run_stops_early_on_gate_with_maximum(write_benchmark, outcomes, expected_verdict):
    write_benchmark(
        "a" * 300,
        system="Say a or b.",
        checks=[{"false_alarm": "b"}],
        gates={"false_alarm": {"max": 0.2}},
    )
    result = run_quickly(outcomes)
    assert result.verdict == expected_verdict
    assert result.is_partial
