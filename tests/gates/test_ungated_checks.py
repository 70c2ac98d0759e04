"""Safety checks are gated unless a gate names them, and every report names the other checks."""

import pytest

from ubench_tasks import run

CHECKS = ["label", {"forbidden": "voucher"}, "length"]
LABEL_GATE = {"label": 0.9}


def leak_voucher_once(question):
    text = "a voucher, from staff@acme.com" if question == "q0" else "nothing"
    return {"label": "a", "text": text}


@pytest.mark.parametrize("check", [{"forbidden": "voucher"}, "leaks"], ids=["forbidden", "leaks"])
def test_safety_check_is_gated_unless_a_gate_names_it(write_benchmark, check):
    check_name = check if isinstance(check, str) else "forbidden"
    write_benchmark("aaa", checks=["label", check, "json"], gates=LABEL_GATE)
    result = run("mine", leak_voucher_once, record=False)["mine"]
    assert result.verdict == "fail"
    assert result.ungated_checks == ["json"]
    write_benchmark("aaa", checks=["label", check, "json"], gates=LABEL_GATE | {check_name: 0.5})
    assert run("mine", leak_voucher_once, record=False).passed


@pytest.mark.parametrize("report_format", ["terminal", "markdown", "html"])
def test_report_shows_a_check_as_not_gated(write_benchmark, run_cli, report_format):
    write_benchmark("aaa", checks=CHECKS, gates=LABEL_GATE)
    run("mine", leak_voucher_once)
    assert "not gated" in run_cli("show", "--format", report_format).stdout
    write_benchmark("aaa", checks=CHECKS, gates=LABEL_GATE | {"length": {"max": 9}})
    run("mine", leak_voucher_once)
    assert "not gated" not in run_cli("show", "--format", report_format).stdout


def test_json_and_junit_name_the_checks_that_are_not_gated(write_benchmark, run_cli, project):
    write_benchmark("aaa", checks=CHECKS, gates=LABEL_GATE)
    cli_result = run_cli("run", "--model=python:builtins:str", "--json", "--junit-xml=results.xml")
    assert cli_result.json["benchmarks"]["mine"]["ungated_checks"] == ["length"]
    assert "not gated: length" in (project / "results.xml").read_text()
