"""The rows of a case file as they are written, and edits that are verified by reading them back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.editing.references import Row, RowIndex
from ubench_tasks.data.editing.rows import RowEdit, apply_row_edits, is_table_format, reorder_rows
from ubench_tasks.data.editing.transaction import FileTransaction
from ubench_tasks.data.readers import read_rows
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_json
from ubench_tasks.files.litmus import parse_embedded_json
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.formatting import format_count
from ubench_tasks.records import as_text, hash_json

CASE_KEYS = (
    *("id", "question", "answer", "tags", "category", "origin", "source"),
    *("turns", "mission", "filter", "block", "checks"),
)
_LITMUS_KEYS = {"query": "question", "response": "answer"}


@dataclass(frozen=True)
class PlannedRow:
    """One row of a file after an edit."""

    source_index: int | None
    """The index of the row before the edit, or None for a new row."""
    fields: Row = field(default_factory=dict)
    """The keys to write. The value None removes a key."""


def normalize_case_key(key: str) -> str:
    """Return `key` stripped and lowercased if it is a standard case key, or else unchanged.

    The standard keys are those in `CASE_KEYS`, such as `question` and `tags`.
    """
    normalized_key = key.strip().lower()
    return normalized_key if normalized_key in CASE_KEYS else key


def merge_fields(row: Row, fields: Row) -> dict[str, Any]:
    """Return `row` updated with `fields`, without the keys whose value is None."""
    return {key: value for key, value in {**row, **fields}.items() if value is not None}


@dataclass(frozen=True)
class RowFile:
    """The rows of `path` under a case's key names. Unlike a `Case`, a row has no derived values."""

    path: Path
    columns: ColumnResolver = field(default_factory=ColumnResolver)
    inline_key: str | None = None
    """The top-level key that has the rows, if `path` is a benchmark file."""
    is_litmus: bool = False

    @cached_property
    def rows(self) -> list[Row]:
        """The rows as they were on disk at the first access."""
        return self._read_rows(self.path)

    @cached_property
    def index(self) -> RowIndex:
        """The cached index of the file's rows, which finds a row again after others have moved."""
        return RowIndex(self.rows)

    def plan_unchanged(self) -> list[PlannedRow]:
        """Return one `PlannedRow` for each row of the file, with its index and no changes.

        The caller modifies this list to describe an edit, and passes it to `rewrite`.
        """
        return [PlannedRow(index) for index in range(len(self.rows))]

    def rewrite(self, transaction: FileTransaction, row_plan: Sequence[PlannedRow]) -> None:
        """Add an edit to `transaction` that gives the file the rows of `row_plan`, in that order.

        Each entry has the index of an existing row, or None for a new one, and the fields to
        change. Rows that are not listed are removed. Nothing is written yet. Raise `UbenchError` if
        the edited text would be read as any other rows.
        """
        row_plan = [
            PlannedRow(row.source_index, self._encode_fields(row.fields)) for row in row_plan
        ]
        edits: list[RowEdit] = []
        source_indices: list[int] = []
        row_count = len(self.rows)
        for row in row_plan:
            if row.source_index is None or row.fields:
                edits.append(RowEdit(row.source_index, row.fields, self.columns))
            if row.source_index is None:
                source_indices.append(row_count)
                row_count += 1
            else:
                source_indices.append(row.source_index)
        removed_indices = sorted(set(range(row_count)).difference(source_indices), reverse=True)
        edits += [RowEdit(index, None, self.columns) for index in removed_indices]
        rank_by_index = {index: rank for rank, index in enumerate(sorted(source_indices))}
        order = [rank_by_index[index] for index in source_indices]
        key_path = (self.inline_key,) if self.inline_key else ()

        def edit_text(text: str) -> str:
            """Return the file's `text` with the planned row edits and order applied.

            Raise `UbenchError` if the result would not be read back as the planned rows.
            """
            text = apply_row_edits(self.path, text, edits, key_path)
            if source_indices != sorted(source_indices):
                text = reorder_rows(self.path, text, order, self.columns, key_path)
            self._verify_text(text, row_plan)
            return text

        transaction.edit_file(self.path, edit_text)

    def _encode_fields(self, fields: Row) -> Row:
        """Return `fields` with an answer of "" as `[""]`, if the format would read "" as no answer.

        Those formats are CSV, TSV and the templates of Google's Litmus.
        """
        if fields.get("answer") == "" and (self.is_litmus or is_table_format(self.path)):
            return {**fields, "answer": [""]}
        return fields

    def _read_rows(self, path: Path) -> list[Row]:
        """Return the rows of `path`, parsed as this file's format, with lowercase case keys.

        Keys without a value are dropped. Raise `UbenchError` for a malformed row.
        """
        rows: Iterable[Any]
        if self.is_litmus:
            rows = map(_rename_litmus_keys, _read_litmus_rows(path))
        elif self.inline_key:
            rows = YamlDocument(path).data.get(self.inline_key) or []
        else:
            rows = (row for row, _ in read_rows(path, self.columns))
        normalized_rows: list[Row] = []
        for row in rows:
            if isinstance(row, UbenchError):
                raise row
            normalized_row = {
                normalize_case_key(key): value for key, value in row.items() if value is not None
            }
            if normalized_row.get("tags") == [""]:  # an empty cell
                del normalized_row["tags"]
            normalized_rows.append(normalized_row)
        return normalized_rows

    def _verify_text(self, text: str, row_plan: Sequence[PlannedRow]) -> None:
        """Raise `UbenchError` unless the file content `text` is read back as `row_plan` expects.

        Each planned row is an existing or new row with its changed fields applied. `text` is parsed
        from a temporary file.
        """
        with TemporaryDirectory() as directory:
            path = Path(directory, self.path.name)
            path.write_bytes(text.encode(errors="backslashreplace"))
            try:
                actual_rows = self._read_rows(path)
            except UbenchError as error:
                cause = str(error).replace(str(path), str(self.path))
                raise UbenchError(f"nothing was saved: {cause}") from None
        if len(actual_rows) != len(row_plan):
            row_count = format_count(len(actual_rows), "row")
            cause = f"the file would have {row_count}, expected {len(row_plan)}"
            raise UbenchError(f"nothing was saved: {cause}; edit the file itself", self.path)
        row_pairs = zip(row_plan, actual_rows, strict=True)
        for row_number, (planned_row, actual) in enumerate(row_pairs, start=1):
            source_index = planned_row.source_index
            source_row = {} if source_index is None else self.rows[source_index]
            if not planned_row.fields and actual == source_row:
                continue
            expected = merge_fields(source_row, planned_row.fields)
            for key in {**expected, **actual}:
                if not self._is_equivalent(key, expected.get(key), actual.get(key)):
                    values = f"{actual.get(key)!r:.200}, expected {expected.get(key)!r:.200}"
                    cause = f"{key} of row {row_number} would be read back as {values}"
                    raise UbenchError(f"nothing was saved: {cause}", self.path)

    def _is_equivalent(self, key: str, expected: object, actual: object) -> bool:
        """Return whether the read-back value `actual` of `key` equals the written `expected`.

        CSV and TSV values are compared as stripped text, and an integer label equals its string.
        """
        if key == "answer" and isinstance(actual, dict) and "label" in actual:
            expected = expected if isinstance(expected, dict) else {"label": expected}
            if type(expected.get("label")) is int:  # a label column is read as text
                return actual in (expected, expected | {"label": str(expected["label"])})
        if is_table_format(self.path):
            return _format_cells(expected) == _format_cells(actual)
        return hash_json(expected) == hash_json(actual)


def _format_cells(value: object) -> object:
    """Return `value` with its scalars as the stripped text of a table's cells."""
    if isinstance(value, Mapping):
        return {key: _format_cells(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_format_cells(item) for item in value]
    return as_text(value).strip()


def _read_litmus_rows(path: Path) -> Any:
    """Return the test cases of `path`, a template of Google's Litmus or a JSON list of them.

    Their `[FILE: …]` references stay unresolved.
    """
    data = read_json(path)
    return data if isinstance(data, list) else parse_embedded_json(data, "template_data", path)


def _rename_litmus_keys(row: Row) -> Row:
    """Return `row`, a test case of Google's Litmus, with query and response as question and answer.

    An empty response becomes None.
    """
    renamed_row = {_LITMUS_KEYS.get(key.strip().lower(), key): value for key, value in row.items()}
    return renamed_row | {"answer": None} if renamed_row.get("answer") == "" else renamed_row
