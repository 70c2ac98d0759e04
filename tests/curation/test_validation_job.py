"""`ubench validate` sorts cases by their ratings."""

from pathlib import Path

from ubench_tasks.data.loader import read_cases

TEACHER_MODULE = """
def rate_case(prompt):
    if '"q3"' in prompt:
        return "?"
    return {"verdict": 1 if '"q2"' in prompt else 5, "reason": "why"}
"""


def read_ratings(file_name):
    return [(case.question, case.fields.get("rating")) for case in read_cases(Path(file_name))]


def test_validate_writes_each_case_once_when_repeated(run_cli, write_benchmark):
    write_benchmark("abaa")
    Path("teacher.py").write_text(TEACHER_MODULE)
    Path("b.jsonl").write_text('{"question": "older", "answer": "b"}')
    validate_options = ["--model=python:teacher:rate_case", "--move=b=b.jsonl", "--overwrite"]

    for _ in range(2):
        assert run_cli("validate", "mine", "mine.jsonl", *validate_options).exit_code == 0

    assert read_ratings("mine.valid.jsonl") == [("q0", 5)]
    assert read_ratings("b.jsonl") == [("older", None), ("q1", 5)]
    assert read_ratings("mine.review.jsonl") == [("q2", 1), ("q3", None)]
