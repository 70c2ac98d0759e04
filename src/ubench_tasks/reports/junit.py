"""Rendering of runs as JUnit XML, with one test case for each gate, as under pytest."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ubench_tasks.records import Result, Run
from ubench_tasks.reports.document import sanitize_text
from ubench_tasks.reports.explanations import explain_result
from ubench_tasks.reports.result_tables import describe_ungated_checks

_OUTCOME_TAG_BY_VERDICT = {"fail": "failure", "inconclusive": "error", "measured": "skipped"}
_OUTCOME_TAG_BY_COUNTER = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_DELETE_NONCHARACTERS = dict.fromkeys((0xFFFE, 0xFFFF))


def render_junit(runs: Iterable[Run], error_messages: Iterable[str] = ()) -> str:
    """Return a JUnit XML document with a test suite for each of `runs` and a test for each gate.

    A skipped benchmark is a skipped test. `error_messages` has one message for each run that did
    not finish, which becomes a suite with one error.
    """
    root = Element("testsuites", name="ubench")
    for run in runs:
        test_cases = [case for result in run.results for case in _iter_test_cases(result)]
        for benchmark_name, reason in run.skipped_benchmarks.items():
            test_cases.append(_build_test_case(benchmark_name, "left out", "skipped", reason))
        suite = _add_suite(root, run.model, test_cases)
        suite.set("time", f"{run.seconds or 0:.3f}")
        ungated_lines = [
            f"{result.name}: {describe_ungated_checks(result)}"
            for result in run.results
            if result.ungated_checks
        ]
        if ungated_lines:
            SubElement(suite, "system-out").text = _sanitize_xml_text("\n".join(ungated_lines))
    for message in error_messages:
        _add_suite(root, "stopped", [_build_test_case("ubench", "run", "error", message)])
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_suite(root: Element, suite_name: str, test_cases: list[Element]) -> Element:
    """Append a `testsuite` with `test_cases` and their outcome counts to `root`, and return it."""
    suite = SubElement(
        root, "testsuite", name=_sanitize_xml_text(suite_name), tests=str(len(test_cases))
    )
    for counter_name, outcome_tag in _OUTCOME_TAG_BY_COUNTER.items():
        outcome_count = sum(case.find(outcome_tag) is not None for case in test_cases)
        suite.set(counter_name, str(outcome_count))
    suite.extend(test_cases)
    return suite


def _iter_test_cases(result: Result) -> Iterator[Element]:
    """Yield a JUnit `testcase` element for each gate of `result`.

    A failed gate is a failure, and an inconclusive one an error. A result without a gate yields one
    element, which is skipped, or an error if the result is inconclusive.
    """
    for gate in result.gates:
        details = "" if gate.verdict == "pass" else explain_result(result, gate)
        outcome_tag = _OUTCOME_TAG_BY_VERDICT.get(gate.verdict)
        yield _build_test_case(result.name, gate.gate_name, outcome_tag, gate.detail, details)
    if not result.gates:
        is_ungated = result.verdict == "measured"
        message = "the benchmark has no gate" if is_ungated else "some cases are in error"
        details = "" if is_ungated else explain_result(result)
        outcome_tag = _OUTCOME_TAG_BY_VERDICT[result.verdict]
        yield _build_test_case(result.name, "measured", outcome_tag, message, details)


def _build_test_case(
    benchmark_name: str, test_name: str, outcome_tag: str | None, message: str, details: str = ""
) -> Element:
    """Return a JUnit `testcase` element named `test_name`, in the class `benchmark_name`.

    `outcome_tag` is "failure", "error" or "skipped", a child with `message` and `details`, or None
    for a pass.
    """
    test_case = Element("testcase", classname=benchmark_name, name=_sanitize_xml_text(test_name))
    if outcome_tag:
        outcome = SubElement(test_case, outcome_tag, message=_sanitize_xml_text(message))
        outcome.text = _sanitize_xml_text(details)
    return test_case


def _sanitize_xml_text(text: str) -> str:
    """Return `text` with secrets redacted, and the characters that XML forbids escaped."""
    sanitized_lines = map(sanitize_text, text.split("\n"))
    return "\n".join(sanitized_lines).translate(_DELETE_NONCHARACTERS)
