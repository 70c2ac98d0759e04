"""Reads rows from any supported file format. An invalid row is yielded as its error."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ubench_tasks.data.arrow import iter_parquet_rows
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.tables import LocatedRow, iter_csv_rows, resolve_located_row
from ubench_tasks.data.workbooks import iter_xlsx_rows
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import MAX_DATA_BYTES, read_text
from ubench_tasks.files.validation import KeyPath
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.parsing.json_values import parse_json_prefix, parse_strict_json

NOT_AN_OBJECT_MESSAGE = 'a case must be an object, such as {"question": ..., "answer": ...}'
_OBJECT_SEPARATORS = re.compile(r"(?:[\s,\[\]]|```\w*)*+")
# An object that follows a key is part of the invalid row, and is not a row itself.
_REST_OF_INVALID_ROW = re.compile(r'(?:":\s*\[?\s*\{|[^\n{])*+')
_LIST_OF_LISTS = re.compile(r"\s*\[\s*\[")
_INITIAL_WINDOW_SIZE = 1024
_WINDOW_GROWTH_FACTOR = 8
_WINDOW_END_MARGIN = 8
"""A parse error this close to the end of a window may come from a truncated token."""


def read_rows(path: Path, resolver: ColumnResolver | None = None) -> Iterator[LocatedRow]:
    """Yield each row of the file at `path`, or its error, with its `file:line`.

    The suffix selects the format, and JSON is the default. `resolver`, by default a strict one,
    renames columns to case keys. An unreadable file raises `UbenchError`.
    """
    read_format = _READERS_BY_SUFFIX.get(path.suffix.lower(), _iter_json_rows)
    return read_format(path, resolver or ColumnResolver())


def _iter_json_rows(path: Path, resolver: ColumnResolver) -> Iterator[LocatedRow]:
    """Yield each JSON object in `path` as a row, or its error, with its location.

    Objects can be one per line, concatenated, in an array or in a wrapper object. Text between them
    is yielded as an error. `resolver` renames their keys.
    """
    text = read_text(path, MAX_DATA_BYTES)
    file_name = str(path)
    if _LIST_OF_LISTS.match(text):
        with suppress(ValueError):
            document = parse_strict_json(text, exact_keys=True)
            if nested_rows := resolver.find_nested_rows(document):
                yield from _iter_numbered_rows(nested_rows, file_name, resolver)
                return
    for value, line_number in iter_numbered_objects(text):
        location = f"{file_name}:{line_number}"
        if isinstance(value, ValueError):
            message = f"not a JSON object: {getattr(value, 'msg', value)}"
            yield UbenchError(message, location), location
        elif (nested_rows := resolver.find_nested_rows(value)) is not None:
            yield from _iter_numbered_rows(nested_rows, file_name, resolver)
        else:
            yield resolve_located_row(value, location, resolver)


def iter_numbered_objects(text: str) -> Iterator[tuple[Any, int]]:
    """Yield each top-level JSON object in `text`, or its `ValueError`, with its line number."""
    line_number = 1
    previous_start = 0
    for value, start, _ in iter_json_objects(text):
        line_number += text.count("\n", previous_start, start)
        previous_start = start
        yield value, line_number


def iter_json_objects(text: str) -> Iterator[tuple[Any, int, int]]:
    """Yield each top-level JSON object in `text`, or its `ValueError`, with its start and end."""
    end = 0
    while (start := _skip_pattern(_OBJECT_SEPARATORS, text, end)) < len(text):
        try:
            if text[start] != "{":
                raise ValueError(NOT_AN_OBJECT_MESSAGE)
            value, end = _decode_object(text, start)
        except ValueError as error:
            value = error
            end = _skip_pattern(_REST_OF_INVALID_ROW, text, start + 1)
        yield value, start, end


def _decode_object(text: str, start: int) -> tuple[Any, int]:
    """Return the JSON value at offset `start` of `text`, and its end offset.

    Raise `ValueError` if it is invalid. The decoder sees a growing window, so that an error does
    not cost a scan of the entire text.
    """
    window_size = _INITIAL_WINDOW_SIZE
    while True:
        window = text[start : start + window_size]
        try:
            value, length = parse_json_prefix(window, exact_keys=True)
        except ValueError as error:
            is_near_end = getattr(error, "pos", 0) >= len(window) - _WINDOW_END_MARGIN
            is_truncated = is_near_end or "Unterminated" in str(error)
            if not is_truncated or start + len(window) >= len(text):
                raise
            window_size *= _WINDOW_GROWTH_FACTOR
        else:
            return value, start + length


def _skip_pattern(pattern: re.Pattern[str], text: str, offset: int) -> int:
    """Return the offset in `text` after a match of `pattern` at `offset`, or `offset` if none."""
    match = pattern.match(text, offset)
    return match.end() if match else offset


def _iter_numbered_rows(
    nested_rows: list[tuple[KeyPath, Any]], file_name: str, resolver: ColumnResolver
) -> Iterator[LocatedRow]:
    """Yield each of `nested_rows`, or its error, located as "`file_name`: row N".

    `resolver` renames their keys to case keys.
    """
    for row_number, (_, row) in enumerate(nested_rows, start=1):
        yield _resolve_list_item(row, f"{file_name}: row {row_number}", resolver)


def _resolve_list_item(item: object, location: str, resolver: ColumnResolver) -> LocatedRow:
    """Return `item` with its keys renamed to case keys by `resolver`, and `location`.

    An error takes the row's position if `item` is an error, is not an object or has ambiguous keys.
    """
    if isinstance(item, UbenchError):
        return item, location
    if isinstance(item, dict):
        return resolve_located_row(item, location, resolver)
    return UbenchError(NOT_AN_OBJECT_MESSAGE, location), location


def _iter_yaml_rows(path: Path, resolver: ColumnResolver) -> Iterator[LocatedRow]:
    """Yield each row of the YAML file at `path`, or its error, with its `file:line`.

    Raise `UbenchError` unless the document is a list or wraps one. `resolver` renames the keys.
    """
    document = YamlDocument(path)
    rows = resolver.find_nested_rows(document.data)
    if rows is None:
        items = document.data or []
        if not isinstance(items, list):
            raise UbenchError("expected a list of cases", f"{path}:1")
        rows = [((index,), row) for index, row in enumerate(items)]
    return (_resolve_list_item(row, document.locate(key_path), resolver) for key_path, row in rows)


_READERS_BY_SUFFIX: dict[str, Callable[[Path, ColumnResolver], Iterator[LocatedRow]]] = {
    ".csv": iter_csv_rows,
    ".tsv": iter_csv_rows,
    ".xlsx": iter_xlsx_rows,
    ".parquet": iter_parquet_rows,
    ".yaml": _iter_yaml_rows,
    ".yml": _iter_yaml_rows,
}
