"""Edits of JSON, YAML, CSV and text files that preserve their format."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.data.editing.documents import EditableDocument
from ubench_tasks.data.editing.lines import replace_text
from ubench_tasks.data.editing.rows import RowEdit, apply_row_edits
from ubench_tasks.data.editing.transaction import EditConflictError, FileTransaction
from ubench_tasks.errors import UbenchError

TEXTS = st.text("ab :#-'\"\n,é[", max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=6,
)
FILE_FORMATS = [
    ("a.json", json.dumps),
    ("a.json", lambda data: json.dumps(data, indent="\t")),
    ("a.yaml", yaml.safe_dump),
    ("a.yaml", lambda data: yaml.safe_dump(data, default_flow_style=None)),
]


@given(VALUES, VALUES, st.sampled_from(FILE_FORMATS))
def test_set_value_replaces_any_value_with_any_other(old_value, new_value, file_format):
    file_name, dump_data = file_format
    path = Path(file_name)
    text = dump_data({"a": 1, "m": old_value, "z": [2]})
    document = EditableDocument(path, text)
    document.set_value(("m",), new_value)
    parse_text = json.loads if path.suffix == ".json" else yaml.safe_load
    assert parse_text(document.text) == {"a": 1, "m": new_value, "z": [2]}


def test_set_value_rejects_value_behind_alias():
    with pytest.raises(UbenchError, match="b cannot be changed alone"):
        EditableDocument(Path("a.yaml"), "a: &one x\nb: *one\n").set_value(("b",), "y")


@pytest.mark.parametrize(
    ("file_name", "old_text", "fields", "expected_text"),
    [
        ("a.csv", "text;Label\nq;a\n", {"answer": {"label": "b"}}, "text;Label\nq;b\n"),
        ("a.csv", "text,label\nq,a", {"tags": ["x", "y"]}, 'text,label,tags\nq,a,"x, y"'),
        ("a.csv", "text,label\nq,a", {"question": "=1+1"}, 'text,label\n" =1+1",a'),
        ("a.jsonl", '{"text":"q","label":"a"}', {"answer": "b"}, '{"text":"q","label":"b"}'),
        ("a.jsonl", '{"text":"q", "Block":true}', {"block": None}, '{"text":"q"}'),
        ("a.json", '[\n {"text": "q"}\n]', None, "[\n]"),
        (
            "a.json",
            r'{"template_data": "[{\"query\":\"q\"}]"}',
            {"question": "r"},
            r'{"template_data": "[{\"query\":\"r\"}]"}',
        ),
    ],
)
def test_apply_row_edits_keeps_key_names_of_file(file_name, old_text, fields, expected_text):
    assert apply_row_edits(Path(file_name), old_text, [RowEdit(0, fields)]) == expected_text


def test_replace_text_keeps_unchanged_lines():
    assert replace_text("\ufeff\na\r\nb\nc\n\n", "a\nB\nc") == "\ufeff\na\r\nB\nc\n\n"


def test_transaction_saves_no_file_after_concurrent_change(project):
    transaction = FileTransaction()
    paths = [project / "a", project / "b"]
    for path in paths:
        path.write_text("old")
        transaction.edit_file(path, str.upper)
    paths[1].write_text("theirs")
    with pytest.raises(EditConflictError, match="nothing was saved"):
        transaction.commit(lambda: None)
    assert [path.read_text() for path in paths] == ["old", "theirs"]
