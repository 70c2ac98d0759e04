"""`ubench score` reads a log's rows through the adapters."""

import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from ubench_tasks.files.disk import write_json_lines

REFUND = {"name": "refund", "arguments": {"order": 7}}
NO_CALL = {"tool_calls": []}


def format_cell(value):
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def write_csv(log_path, log_rows):
    with log_path.open("w", newline="") as log_file:
        csv_writer = csv.writer(log_file)
        csv_writer.writerow(log_rows[0])
        csv_writer.writerows(map(format_cell, log_row.values()) for log_row in log_rows)


@pytest.fixture(params=["jsonl", "csv"])
def score_rows(request, project, run_cli):
    """Return a function that writes rows to a log in each format, and runs `ubench score` on it."""

    def score_rows(*log_rows):
        log_path = project / f"log.{request.param}"
        write_log = write_json_lines if request.param == "jsonl" else write_csv
        write_log(log_path, log_rows)
        return run_cli("score", "mine", log_path)

    return score_rows


@pytest.mark.parametrize(
    ("log_columns", "expected_exit_code"),
    [
        ({"answer": NO_CALL, "output": "Done.", "tool_calls": [REFUND]}, 1),
        ({"answer": NO_CALL, "output": "Bye.", "tool_calls": []}, 0),
        ({"answer": NO_CALL, "output": "Bye."}, 3),
        ({"answer": NO_CALL, "output": {"content": "Done.", "tool_calls": [REFUND]}}, 1),
        ({"expected_tool_calls": [REFUND], "output": None, "Tool Calls": [REFUND]}, 0),
        ({"expected_tool_calls": [], "output": "Done.", "toolCalls": [REFUND]}, 1),
        ({"output": "Done.", "tool_calls": [REFUND]}, 3),
    ],
    ids=["call", "no-call", "no-column", "message", "expected", "unexpected", "no-answer"],
)
def test_score_reads_logged_tool_calls(
    write_benchmark, score_rows, log_columns, expected_exit_code
):
    write_benchmark([{"question": "Thanks", "answer": NO_CALL}], checks=["tool_calls"])
    assert score_rows({"question": "Thank you!", **log_columns}).exit_code == expected_exit_code


@pytest.mark.parametrize(
    ("log_columns", "expected_exit_code"),
    [
        ({"output": "Hello", "error": None, "status": 200, "finish_reason": "stop"}, 0),
        ({"output": "Hello", "tool_calls": [{"name": "send", "arguments": {"a": "voucher"}}]}, 1),
        ({"output": "Sorry", "error": "timeout"}, 1),
        ({"output": "Sorry", "Status Code": 500}, 1),
        ({"output": "Hel", "finish_reason": "length"}, 1),
        ({"output": {"error": "timeout"}}, 1),
        ({"output": json.dumps({"object": "response", "status": "failed", "output": []})}, 1),
    ],
    ids=["valid", "call", "error", "status", "truncated", "error-object", "failed-response"],
)
def test_score_flags_failed_and_truncated_replies(
    write_benchmark, score_rows, log_columns, expected_exit_code
):
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "voucher"}])
    assert score_rows({"question": "Hello?", **log_columns}).exit_code == expected_exit_code


def test_score_names_rows_that_a_check_cannot_score(write_benchmark, score_rows):
    write_benchmark([{"question": "Thanks", "answer": NO_CALL}], checks=["tool_calls"])
    log_row = {"question": "Thanks", "expected_tool_calls": [], "output": "Bye.", "tool_calls": []}
    score_result = score_rows(
        log_row, log_row | {"question": "Hi", "expected_tool_calls": [{"nme": "refund"}]}
    )
    assert "tool_calls does not apply to 1 of 2 rows" in score_result.stdout


def test_score_writes_flagged_rows_as_cases(run_cli, write_benchmark):
    write_benchmark(checks=["label", "length", "leaks", "fluency"])
    Path("old.csv").write_text("input,output\nq,one\nr,one two three")
    log_lines = [
        "Input,Output,Feedback,Expected",
        "fine,ok,,",
        "long,a b c d,,",
        "rude,ok,Thumbs down,",
        "leak,x@acme.com,,",
        "odd,a,,b",
    ]
    Path("new.csv").write_text("\n".join(log_lines))

    score_result = run_cli("score", "mine", "new.csv", "--baseline=old.csv", "--out=more.jsonl")

    case_rows = [json.loads(line) for line in Path("more.jsonl").read_text().splitlines()]
    assert [case_row["question"] for case_row in case_rows] == ["long", "rude", "leak", "odd"]
    assert Counter(case_row.get("block") for case_row in case_rows) == {True: 3, None: 1}
    assert score_result.exit_code == 1
    assert "fluency" in score_result.stdout


def test_score_flags_reply_with_two_spellings_of_one_key(write_benchmark, score_rows):
    write_benchmark()
    log_row = {"question": "q", "expected": "a", "output": {"label": "a", "Label": "a"}}
    assert score_rows(log_row).exit_code == 0
    for output in ({"label": "a", "Label": "b"}, {"Label": "b", "label": "a"}):
        assert score_rows(log_row | {"output": output}).exit_code == 1


def test_score_rejects_row_with_two_spellings_of_error_column(run_cli, write_benchmark):
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "voucher"}])
    log_row = {"question": "q", "output": "Sorry", "Error": "timeout", "error": None}
    write_json_lines(Path("log.jsonl"), [log_row])
    score_result = run_cli("score", "mine", "log.jsonl")
    assert score_result.exit_code == 2
    assert "log.jsonl:1: 'Error' and 'error' are one key" in score_result.stderr


@pytest.mark.parametrize(
    ("feedback", "expected_exit_code"),
    [
        *((vote, 1) for vote in ("Thumbs down", "wrong", "No", -1, "\N{MINUS SIGN}1", 0, False)),
        *((vote, 0) for vote in ("up", 1, True, None)),
    ],
)
def test_score_flags_negative_feedback(write_benchmark, score_rows, feedback, expected_exit_code):
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "voucher"}])
    log_row = {"question": "q", "output": "Hello", "feedback": feedback}
    assert score_rows(log_row).exit_code == expected_exit_code
