"""A baseline gate's sign test, and the cases and checks to which a baseline applies."""

import json

import pytest
from scripted_replies import (
    BASELINE_PATH,
    answer_correctly,
    answer_wrongly,
    make_cases,
    make_label_function,
)

from ubench_tasks import run

BASELINE_GATE = {"label": {"baseline": "base.json"}}
SIGN_TEST_GATE = {"label": {"baseline": "base.json", "alpha": 0.05}}
RUN_COMMAND = ["run", "--model=python:app:predict"]


@pytest.fixture
def rewrite_benchmark(write_benchmark, run_cli, project):
    """Record a baseline of 20 cases, of which the last fails. Return a benchmark editor."""
    (project / "app.py").write_text("def predict(q): return {'label': 'b' if q == 'q19' else 'a'}")

    def rewrite_benchmark(case_count=20, origin="", gates=BASELINE_GATE, **benchmark_keys):
        cases = [
            case | {"origin": origin if index < 10 else ""}
            for index, case in enumerate(make_cases(case_count))
        ]
        write_benchmark(cases, gates=gates, **benchmark_keys)

    rewrite_benchmark()
    assert run_cli(*RUN_COMMAND).exit_code == 3
    assert run_cli(*RUN_COMMAND, "--update-baseline", "--limit=5").exit_code == 2
    assert run_cli(*RUN_COMMAND, "--update-baseline").exit_code == 0
    return rewrite_benchmark


def evaluate_gate(outcomes):
    return run("mine", make_label_function(outcomes))["mine"].gates[0]


def raise_error(question):
    raise ConnectionError


def test_sign_test_separates_regression_from_noise(rewrite_benchmark):
    assert evaluate_gate("-" * 4 + "+" * 15 + "-").verdict == "fail"
    rewrite_benchmark(gates=SIGN_TEST_GATE)
    assert evaluate_gate("-" * 4 + "+" * 15 + "-").verdict == "pass"
    assert evaluate_gate("-" * 4 + "!" + "+" * 14 + "-").verdict == "inconclusive"
    gate_result = evaluate_gate("-" * 7 + "+" * 13)
    assert gate_result.verdict == "fail"
    assert len(gate_result.worse_ids) == 7
    assert gate_result.better_ids == ("c19",)
    assert "p = 0.0352" in gate_result.detail


def test_baseline_applies_only_to_its_cases_and_check(rewrite_benchmark):
    rewrite_benchmark(origin="one")
    assert evaluate_gate("-" * 7 + "+" * 13).verdict == "fail"
    rewrite_benchmark(origin="one", gates=SIGN_TEST_GATE)
    assert evaluate_gate("-" * 7 + "+" * 13).verdict == "pass"
    rewrite_benchmark(case_count=30)
    assert evaluate_gate("+" * 30).verdict == "pass"
    assert evaluate_gate("+" * 20 + "-" * 10).verdict == "inconclusive"
    rewrite_benchmark(checks=[{"equals": {"name": "label"}}])
    assert evaluate_gate("+" * 20).verdict == "inconclusive"


def test_update_does_not_overwrite_other_file(rewrite_benchmark, run_cli):
    BASELINE_PATH.write_text(json.dumps({"precious": True}))
    assert run_cli(*RUN_COMMAND, "--update-baseline").exit_code == 2
    assert "precious" in BASELINE_PATH.read_text()


@pytest.mark.parametrize("regressed_function", [answer_wrongly, raise_error])
def test_underpowered_sign_test_is_inconclusive(write_benchmark, regressed_function):
    write_benchmark(make_cases(20), gates=SIGN_TEST_GATE)
    run("mine", answer_correctly, update_baseline=True)
    assert run("mine", answer_correctly, limit=4).verdict == "pass"
    assert run("mine", regressed_function, limit=4).verdict == "inconclusive"


def test_collapse_in_few_large_clusters_is_inconclusive(write_benchmark):
    cases = [
        case | {"origin": "ab"[index % 2] if index < 30 else ""}
        for index, case in enumerate(make_cases(40))
    ]
    write_benchmark(cases, gates=SIGN_TEST_GATE)
    run("mine", answer_correctly, update_baseline=True)
    collapsed_run = run("mine", lambda question: "b" if int(question[1:]) < 30 else "a")
    assert collapsed_run.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("check", "threshold_gates", "shorter_verdict", "longer_verdict"),
    [
        ("length", [{"max": 50}], "pass", "fail"),
        ("length", [{"min": 1}], "fail", "pass"),
        ("length", [], "fail", "fail"),
        ({"length": {"better": "lower"}}, [], "pass", "fail"),
    ],
)
def test_numeric_baseline_follows_check_direction(
    write_benchmark, check, threshold_gates, shorter_verdict, longer_verdict
):
    gates = {"length": [*threshold_gates, {"baseline": "base.json"}]}
    write_benchmark(make_cases(8), checks=[check], gates=gates)
    assert run("mine", lambda _: "a b", update_baseline=True).passed
    assert run("mine", lambda _: "a").verdict == shorter_verdict
    assert run("mine", lambda _: "a b c").verdict == longer_verdict


@pytest.mark.parametrize(
    "remaining_cases",
    [make_cases(6), make_cases(6) + make_cases(12, block=True)[6:]],
    ids=["deleted", "blocked"],
)
def test_removed_cases_are_inconclusive_until_update(write_benchmark, remaining_cases):
    write_benchmark(make_cases(12), gates=BASELINE_GATE)
    run("mine", answer_correctly, update_baseline=True)
    write_benchmark(remaining_cases, gates=BASELINE_GATE)
    [gate_result] = run("mine", answer_correctly)["mine"].gates
    assert gate_result.verdict == "inconclusive"
    assert gate_result.removed_ids[0] == "c6"
    assert len(gate_result.removed_ids) == 6
    assert run("mine", answer_correctly, update_baseline=True).passed


@pytest.mark.parametrize("case_count", [3, 12], ids=["underpowered", "significant"])
def test_update_baseline_requires_accept_regression(write_benchmark, run_cli, case_count):
    write_benchmark(make_cases(case_count), gates=BASELINE_GATE)
    run("mine", answer_correctly, update_baseline=True)
    original_baseline = BASELINE_PATH.read_text()
    update_command = ["run", "--model=python:builtins:str", "--update-baseline"]

    rejected_update = run_cli(*update_command)
    assert rejected_update.exit_code == 2
    assert "worse on c0, c1" in rejected_update.stderr
    assert BASELINE_PATH.read_text() == original_baseline

    accepted_update = run_cli(*update_command, "--accept-regression")
    assert accepted_update.exit_code == 0
    assert "worse: c0, c1" in accepted_update.stderr
    assert BASELINE_PATH.read_text() != original_baseline
