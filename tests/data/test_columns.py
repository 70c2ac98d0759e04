"""The column resolver, in strict and in lenient mode."""

from pathlib import Path

import pytest

from ubench_tasks.data.column_aliases import CASE_KEYS
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.loader import _CaseRow, read_cases
from ubench_tasks.files.disk import write_json_lines


@pytest.mark.parametrize("strict", [True, False])
def test_is_header_accepts_strict_alias_in_both_modes(strict):
    assert ColumnResolver(strict=strict).is_header(["Utterance", "Team"])


@pytest.mark.parametrize("column_name", ["Sentence", "premise", "__expected1"])
def test_is_header_accepts_import_alias_only_if_lenient(column_name):
    assert ColumnResolver(strict=False).is_header([column_name])
    assert not ColumnResolver(strict=True).is_header([column_name])


@pytest.mark.parametrize(("is_log", "expected_key"), [(False, "answer"), (True, "reply")])
def test_resolve_row_reads_output_as_reply_only_in_log(is_log, expected_key):
    source_row = {"Input": "q", "Output": "a"}
    resolved_row = ColumnResolver(is_log=is_log).resolve_row(source_row, "", is_table_row=False)
    assert resolved_row[expected_key] == "a"


def test_labels_column_collects_list_valued_slots():
    row = {"query": "q", "labels": ["a", "b"], "actions": ["x"], "parts": ["arm"], "rating": 5}
    write_json_lines(Path("new.jsonl"), [row])
    [case] = read_cases(Path("new.jsonl"))
    assert case.question == "q"
    assert case.answer == {"label": ["a", "b"], "parts": ["arm"]}


def test_case_keys_match_fields_of_row_model():
    assert _CaseRow.model_fields.keys() == CASE_KEYS
