"""Golden test of the elements and attributes of the JUnit XML report."""

from xml.etree import ElementTree

from ubench_tasks.cli import main

APPLICATION = """
def answer(question):
    if question == "crash":
        raise OSError("down")
    return "a"
"""
BENCHMARKS = {
    "passing": ("q", "a", "checks: [equals, contains]\ngates: {equals: 1}"),
    "failing": ("q", "b", "checks: [equals]\ngates: {equals: 1}"),
    "erring": ("crash", "a", "checks: [equals]\ngates: {equals: 1}"),
    "ungated": ("q", "a", "checks: [length]"),
}


def describe_test_case(test_case):
    outcomes = [(outcome.tag, list(outcome.attrib)) for outcome in test_case]
    return test_case.attrib, outcomes


def test_junit_structure_is_unchanged(project):
    (project / "junit_app.py").write_text(APPLICATION)
    for name, (question, answer, definition) in BENCHMARKS.items():
        (project / f"{name}.jsonl").write_text(
            f'{{"question": "{question}", "answer": "{answer}"}}'
        )
        header = f"name: {name}\ndata: {{test: {name}.jsonl}}\n"
        (project / f"{name}.ubench.yaml").write_text(header + definition)

    main(["run", *BENCHMARKS, "--model=python:junit_app:answer", "--junit-xml=report.xml"])

    xml_text = (project / "report.xml").read_text()
    assert xml_text.startswith('<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="ubench">')
    [suite] = ElementTree.fromstring(xml_text)
    assert suite.tag == "testsuite"
    assert float(suite.attrib.pop("time")) >= 0
    assert suite.attrib == {
        "name": "python:junit_app:answer",
        "tests": "4",
        "failures": "1",
        "errors": "1",
        "skipped": "1",
    }
    assert [child.tag for child in suite] == ["testcase"] * 4 + ["system-out"]
    assert [describe_test_case(test_case) for test_case in suite.iter("testcase")] == [
        ({"classname": "passing", "name": "equals >= 1"}, []),
        ({"classname": "failing", "name": "equals >= 1"}, [("failure", ["message"])]),
        ({"classname": "erring", "name": "equals >= 1"}, [("error", ["message"])]),
        ({"classname": "ungated", "name": "measured"}, [("skipped", ["message"])]),
    ]


def test_junit_structure_of_stopped_run_is_unchanged(project):
    main(["run", "no_such_benchmark", "--model=python:builtins:str", "--junit-xml=report.xml"])

    [suite] = ElementTree.parse(project / "report.xml").getroot()
    assert suite.get("name") == "stopped"
    assert [describe_test_case(test_case) for test_case in suite] == [
        ({"classname": "ubench", "name": "run"}, [("error", ["message"])])
    ]
