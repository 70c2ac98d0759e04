"""Runs as JUnit XML, and the explanations that it shares with pytest."""

from copy import replace
from xml.etree import ElementTree

import pytest
from report_records import (
    BOOLEAN_CHECK,
    SECRET,
    make_attempt,
    make_errored_attempt,
    make_gate,
    make_result,
    make_run,
)

from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.explanations import explain_cases, explain_result
from ubench_tasks.reports.junit import render_junit


def render_suite(run):
    [suite] = ElementTree.fromstring(render_junit([run]))
    return suite


@pytest.mark.parametrize(
    ("verdict", "expected_tags"), [("pass", []), ("fail", ["failure"]), ("inconclusive", ["error"])]
)
def test_render_junit_maps_gate_verdict_to_outcome(verdict, expected_tags):
    [test_case] = render_suite(make_run(make_result(gates=[make_gate(verdict)])))
    assert [outcome.tag for outcome in test_case] == expected_tags


@pytest.mark.parametrize(("verdict", "tag"), [("measured", "skipped"), ("inconclusive", "error")])
def test_render_junit_never_passes_ungated_benchmark(verdict, tag):
    suite = render_suite(make_run(make_result(gates=[], verdict=verdict)))
    assert suite.find(f"testcase/{tag}") is not None
    assert suite.find("system-out").text == "mine: not gated: equals"


def test_render_junit_counts_skipped_benchmark():
    suite = render_suite(make_run(skipped_benchmarks={"other": "no gate in this phase"}))
    assert suite.get("tests") == "2"
    assert suite.get("skipped") == "1"
    assert suite.find("testcase/skipped").get("message") == "no gate in this phase"


def test_render_junit_reports_unfinished_run_as_error():
    root = ElementTree.fromstring(render_junit([], ["unknown model"]))
    assert root.find("testsuite/testcase/error").get("message") == "unknown model"


def test_render_junit_stays_well_formed_with_untrusted_reply():
    SECRETS.add_secrets(SECRET)
    attempt = make_attempt(reply_text=f"</failure>&\x00\ufffe {SECRET}")
    gate = make_gate(failure_count=1, worst_attempt_indices=[0])
    failure = render_suite(make_run(make_result([attempt], gates=[gate]))).find("testcase/failure")
    assert "actual: </failure>&\\x00\\ufffe [secret]" in failure.text


def test_explain_result_lists_metric_changes_and_worst_case():
    gate = make_gate(failure_count=1, worst_attempt_indices=[1], worse_ids=["c1"])
    assert explain_result(make_result(gates=[gate], is_partial=True)).splitlines() == [
        "mine FAIL: equals >= 1 (1 of 2)",
        "equals is 50.0% (95% interval 10.0% to 90.0%) over 2 cases, a partial run, on model",
        "worse: c1",
        "",
        "c1: question c1",
        "  expected: a",
        "  actual: b",
        "  equals: differs",
    ]


@pytest.mark.parametrize(
    ("error_count", "expected_phrase"), [(1, "1 case is in error"), (7, "7 cases are in error")]
)
def test_explain_result_counts_errors_without_gate(error_count, expected_phrase):
    attempts = [make_errored_attempt(f"c{index}") for index in range(error_count)]
    explanation = explain_result(make_result(attempts, gates=[], error_count=error_count))
    assert explanation.startswith(f"mine INCONCLUSIVE: {expected_phrase}\n")
    assert explanation.endswith("and 2 more") == (error_count == 7)


def test_explain_cases_has_only_failing_cases():
    assert list(explain_cases(make_result())) == ["c1"]


def test_explain_cases_attributes_variant_to_its_original():
    attempt = make_attempt("c0~typos", "b")
    variant_attempt = replace(attempt, case=replace(attempt.case, variant_of="c0"))
    assert list(explain_cases(make_result([variant_attempt]))) == ["c0"]


def test_explain_cases_blames_untrusted_judge_for_every_case():
    check = replace(BOOLEAN_CHECK, untrusted_reason="it always says yes")
    explanations = explain_cases(make_result(checks={"equals": check}))
    assert explanations == dict.fromkeys(["c0", "c1"], "equals: it always says yes")


def test_explain_cases_reports_inconclusive_gate_without_failing_case():
    result = make_result([make_attempt()], gates=[make_gate("inconclusive")])
    assert explain_cases(result) == {"c0": "INCONCLUSIVE: equals >= 1 (1 of 2)"}
