"""A property test of edits from two tabs and the disk, in random order.

Each row has a unique `source`, by which the test follows it. Questions are repeated, so that
derived ids shift, and answers are few, so that an edit of the wrong row would not conflict.
"""

import itertools
import json
import random

import pytest
from case_files import FORMATTERS, for_each_format

from ubench_tasks.data.readers import read_rows

pytestmark = pytest.mark.slow

STEP_COUNT = 60


def read_file_rows(path):
    rows = (row for row, _ in read_rows(path))
    rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
    return [row | {"block": True} if "block" in row else row for row in rows]


def edit_on_disk(rng, rows, create_row):
    index = rng.randrange(len(rows))
    action = rng.choice(["remove", "insert", "shuffle", "change"])
    if action == "remove" and len(rows) > 3:
        return rows[:index] + rows[index + 1 :]
    if action == "shuffle":
        return rng.sample(rows, len(rows))
    if action == "change":
        return [*rows[:index], rows[index] | {"context": f"c{rng.random()}"}, *rows[index + 1 :]]
    return [*rows[:index], create_row(), *rows[index:]]


def plan_edit(action, rows, loaded_row, name):
    """Return the fields to submit, and the rows after them, or None if the row is not on disk."""
    if action == "add":
        other_keys = {"context": loaded_row["context"], "turns": ["more"], "source": name}
        copy = {key: value for key, value in loaded_row.items() if key not in ("id", "block")}
        fields = {"question": name, "other_keys": json.dumps(other_keys)}
        return fields, [*rows, copy | {"question": name, "source": name}]
    sources = [row["source"] for row in rows]
    fields = {"category": name} if action == "save" else {}
    if loaded_row["source"] not in sources:
        return fields, None
    index = sources.index(loaded_row["source"])
    new_rows = {"save": [rows[index] | fields], "block": [rows[index] | {"block": True}]}
    return fields, rows[:index] + new_rows.get(action, []) + rows[index + 1 :]


@for_each_format
def test_no_edit_changes_another_case_or_loses_a_key(
    write_benchmark, project, open_form, file_format
):
    rng = random.Random(file_format)
    row_numbers = itertools.count()
    write_benchmark(checks=["equals"], data={"test": f"cases.{file_format}"})
    path = project / f"cases.{file_format}"

    def create_row(question=None):
        number = next(row_numbers)
        row = {"question": question or f"q{number}", "answer": rng.choice("ab")}
        row |= {"source": f"s{number}", "context": f"c{number}", "turns": ["more"]}
        return row | {"id": f"id{number}"} if rng.random() < 0.25 else row

    rows = [create_row(question) for question in ["x"] * 5 + ["y"] * 3 + [None] * 2]
    path.write_text(FORMATTERS[file_format](rows))
    open_tabs = {}
    status_codes = []
    for step in range(STEP_COUNT):
        actor = rng.choice(["first tab", "second tab", "disk"])
        if actor == "disk":
            rows = edit_on_disk(rng, rows, create_row)
            path.write_text(FORMATTERS[file_format](rows))
            continue
        if actor in open_tabs:
            action, form, loaded_row = open_tabs.pop(actor)
            fields, expected_rows = plan_edit(action, rows, loaded_row, f"edit {step}")
            status_codes.append(form.submit(action=action, **fields).status_code)
            if status_codes[-1] == 303:
                rows = expected_rows
            assert read_file_rows(path) == rows, f"{action} in step {step}"
        index = rng.randrange(len(rows))
        action = rng.choice(["save", "add", "block", "remove"])
        if (
            actor == "first tab"
            and "second tab" in open_tabs
            and open_tabs["second tab"][2] in rows
        ):
            index = rng.choice([index, rows.index(open_tabs["second tab"][2])])
        form = open_form("/benchmark/mine", "/cases", index)
        if action in ("save", "add"):
            form = open_form(f"/benchmark/mine/case?reference={form.fields['reference']}")
        open_tabs[actor] = action, form, rows[index]
    assert status_codes.count(303) > len(status_codes) / 2
