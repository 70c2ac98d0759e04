"""A check that skips omits its own score, and no exception of a check ends the run."""

import pytest

from ubench_tasks import UbenchError, load, load_run, run

CASES = [{"id": f"c{number}", "question": str(number)} for number in range(10)]


@pytest.fixture
def write_check(write_benchmark, project):
    """Return a function that writes a benchmark whose check runs a statement for some cases."""

    def write_rule(statement, case_count, return_expression="True", cases=CASES, **definition):
        (project / "rules.py").write_text(
            "import asyncio, unittest, pytest, ubench_tasks\n"
            "@ubench_tasks.check\n"
            "def rule(input):\n"
            f"    if int(input) < {case_count}:\n"
            f"        {statement}\n"
            f"    return {return_expression}\n"
        )
        write_benchmark(cases, **{"checks": [{"python": "rules:rule"}]} | definition)

    return write_rule


@pytest.mark.parametrize(
    "statement",
    ["pytest.skip('n/a')", "raise ubench_tasks.Skip('n/a')", "raise unittest.SkipTest('n/a')"],
)
def test_skipped_score_is_excluded_from_the_rate_and_noted(write_check, statement):
    write_check(statement, 2, return_expression="input != '9'", gates={"rule": 0.85})
    first_run = run("mine", str)
    result = first_run["mine"]
    assert result.verdict == "pass"
    assert result.metrics["rule"].value == 7 / 8
    assert result.error_count == 0
    assert result.notes == ["rule: 2 of 10 skipped (c0, c1): n/a"]
    assert load_run(first_run.id)["mine"].attempts[0].skipped == {"rule": "n/a"}


@pytest.mark.parametrize(
    ("skip_count", "return_expression", "gate", "expected_verdict"),
    [
        (5, "True", "all", "pass"),
        (6, "True", "all", "inconclusive"),
        (10, "True", "all", "inconclusive"),
        (6, "input != '9'", 0.9, "inconclusive"),
        (6, "input != '9'", "all", "fail"),
    ],
)
def test_mostly_skipped_gate_is_inconclusive(
    write_check, skip_count, return_expression, gate, expected_verdict
):
    write_check("pytest.skip()", skip_count, return_expression, gates={"rule": gate})
    assert run("mine", str).verdict == expected_verdict


def test_gate_on_a_tag_counts_the_skips_of_that_tag(write_check):
    cases = [case | {"tags": ["urgent"] if int(case["question"]) < 3 else []} for case in CASES]
    write_check("pytest.skip()", 2, cases=cases, gates={"rule": {"min": 1, "tag": "urgent"}})
    assert run("mine", str)["mine"].gates[0].detail.startswith("2 of 3 scores were skipped")


def test_skip_among_case_checks_keeps_the_other_scores(write_check):
    cases = [
        {"id": "both", "question": "0", "checks": [{"python": "rules:rule"}, {"equals": "9"}]},
        {"id": "alone", "question": "1", "checks": [{"python": "rules:rule"}]},
    ]
    write_check("pytest.skip('n/a')", 2, cases=cases, checks=[])
    result = run("mine", str)["mine"]
    assert result.verdict == "fail"
    assert result.attempts[0].skipped == {"case_checks.rule": "n/a"}
    assert result.attempts[1].skipped == {"case_checks": "n/a"}


def test_skip_does_not_hide_another_benchmarks_failure_under_pytest(
    write_check, write_benchmark, pytester
):
    write_check("pytest.skip()", 1)
    failing_path = write_benchmark(CASES, name="failing", checks=[{"equals": "never"}])
    pytest_result = pytester.runpytest_inprocess(
        failing_path.parent, "--ubench-model=python:builtins:str", "-p", "no:cacheprovider"
    )
    assert pytest_result.ret == 1
    pytest_result.assert_outcomes(passed=1, failed=1)


@pytest.mark.parametrize(
    ("statement", "expected_value", "expected_reason"),
    [
        ("pytest.fail('rude')", False, "rude"),
        ("raise SystemExit(0)", None, "the check raised SystemExit: 0 (rules.py:5)"),
        ("raise asyncio.CancelledError", None, "the check raised CancelledError (rules.py:5)"),
        ("raise GeneratorExit", None, "the check raised GeneratorExit (rules.py:5)"),
    ],
)
def test_base_exception_affects_only_its_case(
    write_check, statement, expected_value, expected_reason
):
    write_check(statement, 1)
    first_attempt, second_attempt, *_ = run("mine", str)["mine"].attempts
    assert first_attempt.scores["rule"].value is expected_value
    assert first_attempt.scores["rule"].reason == expected_reason
    assert second_attempt.outcome == "pass"


def test_interrupt_in_a_check_stops_the_run(write_check):
    write_check("raise KeyboardInterrupt", 1)
    with pytest.raises(KeyboardInterrupt):
        run("mine", str)


def test_skip_while_importing_a_check_is_rejected(write_benchmark, project):
    (project / "rules.py").write_text("import pytest\npytest.importorskip('not_installed')\n")
    write_benchmark(CASES, checks=[{"python": "rules:rule"}])
    with pytest.raises((UbenchError, pytest.skip.Exception)) as exception_info:
        load("mine")
    assert exception_info.type is UbenchError
    assert "cannot import rules:rule" in str(exception_info.value)
