"""Edits of the rows in the text of a case file, in JSON Lines, JSON, YAML, CSV or TSV."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ubench_tasks.data.columns import ColumnResolver, map_fields_to_columns
from ubench_tasks.data.editing.documents import EditableDocument
from ubench_tasks.data.editing.lines import (
    BOM,
    delete_span,
    detect_line_ending,
    find_line_end,
    permute_spans,
)
from ubench_tasks.data.editing.tables import TableEditor
from ubench_tasks.data.readers import iter_json_objects
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import format_json_lines
from ubench_tasks.files.validation import KeyPath
from ubench_tasks.parsing.normalization import normalize_key

_LITMUS_ROWS_KEY = "template_data"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class RowEdit:
    """The addition, update or removal of one row."""

    index: int | None
    """The index of the row, or None to append one."""
    fields: Mapping[str, object] | None
    """The values to write under a case's key names, or None to remove the row.

    The value None removes a key.
    """
    columns: ColumnResolver = field(default_factory=ColumnResolver)


class _RowEditor(Protocol):
    """The rows of one text. Each method returns the edited text."""

    def set_fields(self, row_index: int | None, fields: Mapping[str, object]) -> str:
        """Return the text with `fields` in row `row_index`, or in a new last row if None."""

    def remove_row(self, row_index: int) -> str:
        """Return the text without row `row_index`."""

    def reorder_rows(self, order: Sequence[int]) -> str:
        """Return the text in which row `order[i]` has become row `i`."""


def is_editable_format(path: Path) -> bool:
    """Return whether `path` is a text file, which means any suffix but .xlsx and .parquet."""
    return path.suffix.lower() not in (".xlsx", ".parquet")


def is_table_format(path: Path) -> bool:
    """Return whether `path` is a CSV or TSV file."""
    return path.suffix.lower() in (".csv", ".tsv")


def apply_row_edits(path: Path, text: str, edits: Sequence[RowEdit], key_path: KeyPath = ()) -> str:
    """Return the `text` of the case file `path` with `edits` applied in order.

    Each edit appends, updates or removes one row, and nothing is written. `key_path` locates the
    rows in a document that has more than cases. Raise `UbenchError` for a binary format.
    """
    for edit in edits:
        text = _apply_operation(path, text, edit.columns, key_path, partial(_apply_edit, edit))
    return text


def reorder_rows(
    path: Path, text: str, order: Sequence[int], columns: ColumnResolver, key_path: KeyPath = ()
) -> str:
    """Return the `text` of the case file `path` in which row `order[i]` has become row `i`.

    Each row keeps its formatting, and nothing is written. `columns` recognizes the column names,
    and `key_path` locates the rows in a document that has more than cases. Raise `UbenchError` for
    a binary format.
    """
    return _apply_operation(
        path, text, columns, key_path, lambda editor: editor.reorder_rows(order)
    )


def _apply_edit(edit: RowEdit, editor: _RowEditor) -> str:
    """Return the text of `editor` with the row of `edit` removed, updated or appended.

    An `edit` without an index appends, and one with an index but no fields removes.
    """
    if edit.fields is None and edit.index is not None:
        return editor.remove_row(edit.index)
    return editor.set_fields(edit.index, edit.fields or {})


def _apply_operation(
    path: Path,
    text: str,
    columns: ColumnResolver,
    key_path: KeyPath,
    operation: Callable[[_RowEditor], str],
) -> str:
    """Call `operation` with the row editor for the format of `text`, and return the new text.

    The suffix of `path` and the content select CSV or TSV, JSON Lines, or a list in a JSON or YAML
    document. That list is at `key_path`, or else is detected with `columns`, even inside the JSON
    string of a Google Litmus template. Raise `UbenchError` for .xlsx and .parquet.
    """
    if not is_editable_format(path):
        message = f"only a text file can be edited here, got {path.suffix}; use `ubench import`"
        raise UbenchError(message, path)
    if is_table_format(path):
        return operation(TableEditor(path, text, columns))
    try:
        document = EditableDocument(path, text)
    except ValueError:
        return operation(JsonLinesEditor(path, text, columns))
    data = document.data
    if isinstance(data, dict) and not key_path:
        embedded_json = data.get(_LITMUS_ROWS_KEY)
        if isinstance(embedded_json, str):
            edited_json = _apply_operation(path, embedded_json, columns, (), operation)
            document.set_value((_LITMUS_ROWS_KEY,), edited_json)
            return document.text
        rows = columns.find_nested_rows(data)
        if _LITMUS_ROWS_KEY not in data and not rows:
            return operation(JsonLinesEditor(path, text, columns))
        key_path = rows[0][0][:1] if rows else (_LITMUS_ROWS_KEY,)
    return operation(_DocumentListEditor(path, document, key_path, columns))


@dataclass(frozen=True)
class _DocumentListEditor:
    """The rows in the list at `key_path` of a JSON or YAML document."""

    path: Path
    document: EditableDocument
    key_path: KeyPath
    columns: ColumnResolver

    def set_fields(self, row_index: int | None, fields: Mapping[str, object]) -> str:
        """Return the document's text with `fields` in item `row_index`, or in a new last item.

        None as `row_index` appends, and None as a value removes its key. The document is mutated.
        """
        rows = self.document.get_value(self.key_path)
        if row_index is None:
            new_row = _build_row(self.path, rows[-1] if rows else {}, fields, self.columns)
            self.document.insert_value((*self.key_path, len(rows)), new_row)
        else:
            row = _update_row(self.path, rows[row_index], fields, self.columns)
            self.document.set_value((*self.key_path, row_index), row)
        return self.document.text

    def remove_row(self, row_index: int) -> str:
        """Remove list item `row_index` from the document, and return its new text."""
        self.document.remove_value((*self.key_path, row_index))
        return self.document.text

    def reorder_rows(self, order: Sequence[int]) -> str:
        """Move list item `order[i]` of the document to index `i`, and return its new text."""
        self.document.reorder_items(self.key_path, order)
        return self.document.text


class JsonLinesEditor:
    """The JSON objects of one text. A malformed line counts as a row, and is left unchanged."""

    def __init__(self, path: Path, text: str, columns: ColumnResolver) -> None:
        """Locate the JSON objects in `text`, the content of `path`.

        `columns` maps a case's key names to those of the file.
        """
        self._path = path
        self._columns = columns
        self._text = text.removeprefix(BOM)
        self._bom = text.removesuffix(self._text)
        self._objects = list(iter_json_objects(self._text))

    @property
    def row_count(self) -> int:
        """The number of rows, including malformed ones."""
        return len(self._objects)

    def get_row_text(self, row_index: int, fields: Mapping[str, object]) -> str:
        """Return the JSON text of row `row_index` alone, with `fields` written into it.

        None as a value removes its key. The rest keeps its formatting, and the editor is not
        changed.
        """
        _, start, end = self._objects[row_index]
        document = EditableDocument(self._path, self._text[start:end], is_json=True)
        document.set_value((), _update_row(self._path, document.data, fields, self._columns))
        return document.text

    def append_row_text(self, row_text: str) -> str:
        """Return the text with `row_text` as a new line after the last row."""
        text = self._text
        line_ending = detect_line_ending(text)
        if not self._objects:
            return self._bom + text + row_text + line_ending
        offset = find_line_end(text, self._objects[-1][2])
        return self._bom + text[:offset] + line_ending + row_text + text[offset:]

    def set_fields(self, row_index: int | None, fields: Mapping[str, object]) -> str:
        """Return the text with `fields` in object `row_index`, or in a new last line if None.

        None as a value removes its key. A new line uses the key names of the last object.
        """
        if row_index is None:
            rows = (row for row, _, _ in reversed(self._objects) if isinstance(row, dict))
            new_row = _build_row(self._path, next(rows, {}), fields, self._columns)
            return self.append_row_text(format_json_lines([new_row])[:-1])
        _, start, end = self._objects[row_index]
        row_text = self.get_row_text(row_index, fields)
        return self._bom + self._text[:start] + row_text + self._text[end:]

    def remove_row(self, row_index: int) -> str:
        """Return the text without object `row_index` and any comma that follows it."""
        _, start, end = self._objects[row_index]
        if self._text.startswith(",", end):
            end += 1
        return self._bom + delete_span(self._text, start, end)

    def reorder_rows(self, order: Sequence[int]) -> str:
        """Return the text in which object `order[i]` is object `i`."""
        spans = [(start, end) for _, start, end in self._objects]
        return self._bom + permute_spans(self._text, spans, order)


def _rename_fields(
    path: Path, row: Mapping[str, Any], fields: Mapping[str, object], columns: ColumnResolver
) -> dict[str, Any]:
    """Return `fields` with a case's key names mapped by `columns` to those that `row` uses.

    A label stays an integer if `row` has one. Raise `UbenchError`, naming `path`, if a mapped
    column is missing from `row` or its columns are ambiguous.
    """
    try:
        renamed_fields = map_fields_to_columns(row, fields, columns)
    except ValueError as error:
        raise UbenchError(str(error), path) from None
    for key, value in renamed_fields.items():
        has_integer_label = normalize_key(key) in ("label", "labels") and type(row.get(key)) is int
        if has_integer_label and isinstance(value, str) and _INTEGER.fullmatch(value):
            renamed_fields[key] = int(value)
    return renamed_fields


def _update_row(
    path: Path, row: dict[str, Any], fields: Mapping[str, object], columns: ColumnResolver
) -> dict[str, Any]:
    """Return a copy of the file's `row` updated with `fields`, in which None removes a key.

    `columns` maps the case keys of `fields`, such as `question`, to the names that `row` uses.
    Raise `UbenchError`, naming `path`, if that is ambiguous or a mapped column is missing.
    """
    renamed_fields = _rename_fields(path, row, fields, columns)
    return {
        key: value
        for key, value in (row | renamed_fields).items()
        if value is not None or key not in renamed_fields
    }


def _build_row(
    path: Path, last_row: dict[str, Any], fields: Mapping[str, object], columns: ColumnResolver
) -> dict[str, Any]:
    """Return a new row with `fields`, under the key names that `last_row` of the file uses.

    Fields whose value is None are omitted.
    """
    row = _rename_fields(path, last_row, fields, columns)
    return {key: value for key, value in row.items() if value is not None}
