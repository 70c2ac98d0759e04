"""An invalid benchmark or case file gives one error message with the file, line and cause."""

import pytest

from ubench_tasks import load

DEFINITION = "name: mine\ndata: {test: mine.jsonl}\nchecks: [label]\n"
CASE_LINE = b'{"question": "q", "answer": "a"}\n'


def get_error_message(run_cli, project, definition_text=DEFINITION, case_bytes=CASE_LINE):
    """Run a benchmark with these files, and return the one line of its usage error."""
    (project / "mine.ubench.yaml").write_text(definition_text)
    (project / "mine.jsonl").write_bytes(case_bytes)
    run_result = run_cli("run", "mine", "--model", "python:builtins:str")
    assert run_result.exit_code == 2
    [error_message] = run_result.stderr.splitlines()
    return error_message


@pytest.mark.parametrize(
    ("invalid_line", "expected_error"),
    [
        ("sytem: Hi", "did you mean 'system'"),
        ("name: again", "given twice"),
        ("system: Reply: briefly", "not YAML"),
        ("system: \x01", "not YAML"),
        ("system: {file: none.txt}", "no file"),
        ("generation: {max_new_tokens: 0}", "max_new_tokens"),
        ("gates: {lable: 0.9}", "did you mean 'label'"),
        ("gates: {label: 90}", "write 90% as 0.9"),
        ("examples: [{question: Hi}]", "needs an answer"),
    ],
)
def test_invalid_definition_reports_line_and_cause(run_cli, project, invalid_line, expected_error):
    error_message = get_error_message(run_cli, project, definition_text=DEFINITION + invalid_line)
    assert "mine.ubench.yaml:4: " in error_message
    assert expected_error in error_message


@pytest.mark.parametrize(
    ("invalid_line", "expected_error"),
    [
        (b'{"question": "r", ', "not a JSON object"),
        (b'["r"]', "a case must be an object"),
        (b'{"question": " ", "answer": "a"}', "empty"),
        (b'{"question": "r", "anwser": "a"}', "did you mean 'answer'"),
        (b'{"question": "r"}', "no label"),
        (b'{"question": "caf\xe9", "answer": "a"}', "UTF-8"),
    ],
)
def test_invalid_case_reports_line_and_cause(run_cli, project, invalid_line, expected_error):
    error_message = get_error_message(run_cli, project, case_bytes=CASE_LINE + b"\n" + invalid_line)
    assert "mine.jsonl:3: " in error_message
    assert expected_error in error_message


def test_empty_case_file_is_rejected(run_cli, project):
    assert "no cases" in get_error_message(run_cli, project, case_bytes=b"\n")


def test_deeply_nested_definition_is_rejected(run_cli, project):
    assert "nest" in get_error_message(run_cli, project, DEFINITION + "system: " + "[" * 5000)


def test_example_that_leaks_test_case_is_rejected(run_cli, project):
    leaking_definition = DEFINITION + "examples: [{question: Q, answer: a}]"
    assert "would show the model" in get_error_message(run_cli, project, leaking_definition)


def test_load_accepts_bom_crlf_unquoted_text_and_any_key_case(project):
    definition_text = DEFINITION + "examples: [{question: Is it late?, answer: no}]\n"
    (project / "mine.ubench.yaml").write_text(definition_text, encoding="utf-8-sig", newline="\r\n")
    case_text = '\n{"Question": "q", "ANSWER": "a"}  \n\n'
    (project / "mine.jsonl").write_text(case_text, encoding="utf-8-sig", newline="\r\n")
    benchmark = load("mine")
    assert [(case.question, case.answer) for case in benchmark.examples] == [("Is it late?", "no")]
    assert [(case.question, case.answer) for case in benchmark.cases] == [("q", "a")]
