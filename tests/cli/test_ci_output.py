"""The JUnit XML and Markdown outputs of `ubench run`."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

MODEL_OPTION = "--model=python:app:answer"


@pytest.fixture(autouse=True)
def write_project(write_benchmark):
    """Write an application, and a benchmark for each verdict."""
    Path("app.py").write_text(
        "def answer(q):\n    return {'q0': {'label': 'a'}, 'q1': '</details> @all \\0 <b>'}[q]\n"
    )
    write_benchmark("a", "good", gates={"label": 1})
    write_benchmark("ab", "bad", gates={"label": 1})
    write_benchmark("aaa", "open", gates={"label": 0.5})
    write_benchmark("a", "ungated", gates={"label": 0})


def read_junit_outcomes():
    """Return the tags inside each test case of junit.xml, by benchmark name."""
    return {
        test_case.get("classname"): [element.tag for element in test_case]
        for test_case in ElementTree.parse("junit.xml").iter("testcase")
    }


def test_junit_has_a_test_for_each_gate(run_cli):
    assert run_cli("run", MODEL_OPTION, "--junit-xml=junit.xml").exit_code == 1
    assert read_junit_outcomes() == {
        "good": [],
        "bad": ["failure"],
        "open": ["error"],
        "ungated": ["skipped"],
    }
    assert "</details> @all" in ElementTree.parse("junit.xml").find(".//failure").text
    assert run_cli("run", "missing", MODEL_OPTION, "--junit-xml=junit.xml").exit_code == 2
    assert read_junit_outcomes() == {"ubench": ["error"]}
    assert "would overwrite" in run_cli("run", MODEL_OPTION, "--junit-xml=app.py").stderr


@pytest.mark.slow
def test_markdown_report_fits_a_pull_request_comment(run_cli, write_benchmark):
    cli_result = run_cli("run", MODEL_OPTION, "--format=markdown")
    summary, _, details = cli_result.stdout.partition("<details>")
    assert cli_result.exit_code == 1
    assert "**FAIL**" in summary
    assert "| bad |" in summary
    assert "` </details> @all" in details
    write_benchmark(["b"] * 3000, "large")
    cli_result = run_cli("run", "large", MODEL_OPTION, "--format=markdown", "--failures=3000")
    assert len(cli_result.stdout) < 65_536
    assert "too long for a comment" in cli_result.stdout
    assert run_cli("run", "good", MODEL_OPTION, "--format=csv").stdout.startswith("benchmark,id,")
