"""A decision in the review queue moves one pair, and its undo moves the same pair back."""

import json

import pytest
from case_files import FORMATTERS

from ubench_tasks.data.loader import read_cases

PAIR = {"question": "same", "answer": "a"}


def write_rows(project, status, rows):
    row_path = project / f"mine.{status}.jsonl"
    row_path.write_text(FORMATTERS["jsonl"](rows))
    return row_path


def read_rows(project, status):
    lines = (project / f"mine.{status}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture
def submit_decision(open_form):
    """Decide on the pair at `index`, and return the form that undoes it."""

    def submit_decision(action, index=0):
        response = open_form("/review", index=index).submit(action=action)
        return open_form(response.headers["location"])

    return submit_decision


@pytest.mark.parametrize(("action", "status"), [("accept", "valid"), ("reject", "rejected")])
@pytest.mark.parametrize("row_ids", ["abcd", "aaaa", [None] * 4], ids=["distinct", "equal", "none"])
def test_undo_removes_only_its_own_copy(project, submit_decision, action, status, row_ids):
    earlier_row, *pending_rows = [PAIR | {"id": row_id} if row_id else PAIR for row_id in row_ids]
    row_path = write_rows(project, status, [earlier_row])
    write_rows(project, "review", pending_rows)
    submit_decision(action)
    text_after_first_decision = row_path.read_text()
    undo_form = submit_decision(action, index=1)
    assert len(read_rows(project, status)) == 3
    assert read_rows(project, "review") == [pending_rows[1]]
    assert undo_form.submit(action="undo").status_code == 303
    assert undo_form.submit(action="undo").status_code == 409
    assert row_path.read_text() == text_after_first_decision
    assert read_rows(project, "review") == pending_rows[1:]


def test_valid_pairs_keep_unique_ids(project, submit_decision):
    row_path = write_rows(project, "valid", [PAIR | {"id": "a"}])
    write_rows(project, "review", [PAIR | {"id": "a"}])
    submit_decision("accept")
    assert len(read_cases(row_path)) == 2


def test_decision_from_second_tab_does_not_move_identical_pair(project, open_form):
    write_rows(project, "review", [PAIR, PAIR])
    first_tab = open_form("/review")
    second_tab = open_form("/review")
    first_tab.submit(action="accept")
    assert second_tab.submit(action="reject").status_code == 409
    assert read_rows(project, "review") == [PAIR]


def test_undo_restores_text_of_row(project, submit_decision):
    line = '{"Text": "q", "label": 3, "weight": 1.50, "rating": null}\n'
    row_path = project / "mine.review.jsonl"
    row_path.write_text(line)
    submit_decision("accept").submit(action="undo")
    assert row_path.read_text() == line


def test_validate_keeps_different_decisions_on_identical_pairs(
    write_benchmark, project, run_cli, submit_decision
):
    write_benchmark([PAIR | {"id": "kept"}, PAIR | {"id": "duplicate"}], checks=["equals"])
    (project / "teacher.py").write_text("def rates(text): return {'verdict': 2, 'reason': 'no'}")
    command = ["validate", "mine", "mine.jsonl", "--model=python:teacher:rates", "--overwrite"]
    run_cli(*command)
    submit_decision("accept")
    submit_decision("reject")
    run_cli(*command)
    assert [row["id"] for row in read_rows(project, "valid")] == ["kept"]
