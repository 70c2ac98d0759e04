"""Converts the text cells of a table row to the values of a case."""

import json
from ast import literal_eval
from contextlib import suppress
from typing import Any

from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.json_values import parse_strict_json
from ubench_tasks.parsing.normalization import normalize_key

SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"}
_VALIDATED_COLUMNS = {
    *("question", "answer", "reply", "id", "tags"),
    *("origin", "category", "block", "turns"),
}
_LIST_COLUMNS = {"context", "contexts", "history", "tools", "toolcalls", "toolresults", "tags"}


class TableRow(dict[str, Any]):
    """A row of a table whose cells have not been parsed yet."""


class InvalidCell(str):
    """A spreadsheet cell that has no value. The string is the error message."""


class NumericCell(str):
    """A number that its spreadsheet formats differently, such as 4.50. It compares as a number."""


def parse_cells(row: dict[str, Any], location: str) -> dict[str, Any]:
    """Return the table row `row` with its JSON cells and tags parsed, and empty cells as None.

    The question and reply are never parsed. A number-formatted spreadsheet cell in `answer`, and
    digits in `mission` (a simulated user's turn limit), become numbers. Other cells stay strings.
    Raise `UbenchError` at `location` for a spreadsheet error, such as #N/A, in a standard column.
    """
    parsed_row = {}
    for column_name, value in row.items():
        normalized_name = normalize_key(column_name)
        if normalized_name in _VALIDATED_COLUMNS:
            _reject_error_cells(column_name, value, location)
        if isinstance(value, NumericCell) and normalized_name == "answer":
            value = parse_strict_json(value)
        elif isinstance(value, str) and normalized_name not in ("question", "reply"):
            if value.startswith(("{", "[")):
                value = parse_structured_cell(value, allow_python=normalized_name in _LIST_COLUMNS)
            elif normalized_name == "tags":
                value = value.split(",")
            elif normalized_name == "mission" and value.isdecimal():
                value = int(value)
        parsed_row[column_name] = None if value == "" else value
    return parsed_row


def parse_structured_cell(cell: str, *, allow_python: bool) -> Any:
    """Return `cell` parsed as JSON, or unchanged if it cannot be parsed.

    With `allow_python`, also accept a Python literal, which is how pandas saves a list.
    """
    with suppress(ValueError):
        return parse_strict_json(cell, exact_keys=True)
    if allow_python:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return json.loads(json.dumps(literal_eval(cell)))
    return cell


def parse_if_structured(value: object) -> Any:
    """Return `value` parsed if it is a string with a JSON or Python list or object.

    Any other value, or a string that cannot be parsed, is returned unchanged.
    """
    if isinstance(value, str) and value.startswith(("[", "{")):
        return parse_structured_cell(value, allow_python=True)
    return value


def _reject_error_cells(column_name: str, value: object, location: str) -> None:
    """Raise `UbenchError` if `value`, or a value in the dict `value`, is a spreadsheet error."""
    cells = value.values() if isinstance(value, dict) else [value]
    for cell in cells:
        if isinstance(cell, InvalidCell):
            raise UbenchError(cell, location)
        if isinstance(cell, str) and cell in SPREADSHEET_ERRORS:
            message = f"column `{column_name}` contains the spreadsheet error {cell}"
            raise UbenchError(message, location)
