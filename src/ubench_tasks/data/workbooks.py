"""Reads the sheets of an xlsx workbook, with each cell as a spreadsheet program displays it."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from ubench_tasks.data.cells import SPREADSHEET_ERRORS, InvalidCell, NumericCell
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.tables import (
    LocatedRow,
    build_missing_header_error,
    find_header_index,
    iter_table_rows,
    verify_uncompressed_size,
)
from ubench_tasks.errors import UbenchError, describe_exception

_LOGGER = logging.getLogger(__name__)
_MERGE_OR_FORMULA_TAG = re.compile(rb"<(?:\w+:)?(mergeCell|f)[ >/]")
_DECIMAL_OR_GROUPED_FORMAT = re.compile(r"0\.0|#,#")
_CHARACTER_ESCAPE = re.compile(r"_x([\dA-Fa-f]{4})_")


class _MergedRange(NamedTuple):
    """The first column and the rows of a merged cell, numbered from 1."""

    column: int
    first_row: int
    last_row: int


@dataclass(frozen=True)
class _Worksheet:
    """The cells of one sheet, as text."""

    title: str
    is_hidden: bool
    rows: list[list[str]]
    merged_ranges: list[_MergedRange]

    def fill_merged_cells(self, header_index: int) -> None:
        """Copy each merged cell below the row `header_index` into every row that it spans."""
        for column, first_row, last_row in self.merged_ranges:
            if first_row > header_index + 1:
                for row in self.rows[first_row:last_row]:
                    row[column - 1] = self.rows[first_row - 1][column - 1]

    def iter_lines(self, header_index: int, path: Path) -> Iterator[tuple[list[str], str]]:
        """Yield the cells of each row from `header_index` on, padded to the header's width.

        Each comes with its location, as "`path`[sheet]:row".
        """
        # A sheet does not store the trailing empty cells of a row.
        empty_cells = [""] * len(self.rows[header_index])
        for row_number, cells in enumerate(self.rows[header_index:], start=header_index + 1):
            yield cells + empty_cells[len(cells) :], f"{path}[{self.title}]:{row_number}"


def iter_xlsx_rows(path: Path, resolver: ColumnResolver) -> Iterator[LocatedRow]:
    """Yield each row of the workbook at `path`, or its error, with its sheet and row number.

    Sheets that are hidden, or have no question column known to `resolver`, are skipped with a
    warning. Raise `UbenchError` if that leaves none, or the file is unreadable.
    """
    try:
        _verify_archive_size(path)
        sheets = list(_iter_sheets(path.read_bytes()))
    except UbenchError:
        raise
    except Exception as error:
        raise UbenchError(f"cannot read the workbook: {describe_exception(error)}", path) from None
    data_sheets = []
    for sheet in sheets:
        header_index = None if sheet.is_hidden else find_header_index(sheet.rows, resolver)
        if header_index is not None:
            data_sheets.append((sheet, header_index))
        elif any(map(any, sheet.rows)):
            reason = "it is hidden" if sheet.is_hidden else "it has no question column"
            _LOGGER.warning("%s: the sheet %r is skipped because %s", path, sheet.title, reason)
    if not data_sheets:
        visible_tables = (sheet.rows for sheet in sheets if not sheet.is_hidden)
        raise build_missing_header_error(visible_tables, resolver, path)
    for sheet, header_index in data_sheets:
        sheet.fill_merged_cells(header_index)
        yield from iter_table_rows(sheet.iter_lines(header_index, path), resolver)


def _verify_archive_size(path: Path) -> None:
    """Raise `UbenchError` if the workbook at `path` is too large when decompressed.

    The declared sizes can be trusted: `ZipFile` never reads a member past its declared size.
    """
    with ZipFile(path) as archive:
        declared_size = sum(member.file_size for member in archive.infolist())
    verify_uncompressed_size(max(path.stat().st_size, declared_size), path)


def _iter_sheets(workbook_bytes: bytes) -> Iterator[_Worksheet]:
    """Yield each sheet of the xlsx `workbook_bytes`, with its cells as displayed text.

    A sheet also has its title, visibility and merged ranges. A formula gives its saved value.
    openpyxl's slow mode and a second pass are used only for merged cells and formulas.
    """
    from openpyxl import load_workbook

    with ZipFile(BytesIO(workbook_bytes)) as archive:
        sheet_xmls = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
        xml_tags = {tag for xml in sheet_xmls for tag in _MERGE_OR_FORMULA_TAG.findall(xml)}
    has_merged_cells = b"mergeCell" in xml_tags
    workbook = load_workbook(
        BytesIO(workbook_bytes), read_only=not has_merged_cells, data_only=True
    )
    formula_workbook = None
    if b"f" in xml_tags:
        formula_workbook = load_workbook(BytesIO(workbook_bytes), read_only=True)
    for sheet in workbook.worksheets:
        formula_rows = _iter_cell_rows(formula_workbook[sheet.title]) if formula_workbook else ()
        formula_coordinates = {
            cell.coordinate for cells in formula_rows for cell in cells if cell.data_type == "f"
        }
        rows = [
            [_format_cell(cell, formula_coordinates) for cell in cells]
            for cells in _iter_cell_rows(sheet)
        ]
        merged_ranges = [
            _MergedRange(cell_range.min_col, cell_range.min_row, cell_range.max_row)
            for cell_range in (sheet.merged_cells.ranges if has_merged_cells else ())
        ]
        yield _Worksheet(sheet.title, sheet.sheet_state != "visible", rows, merged_ranges)


def _iter_cell_rows(sheet: Any) -> Any:
    """Return an iterator over the rows of cells of the openpyxl `sheet`.

    A read-only sheet's stored dimensions are reset first, because they can be wrong.
    """
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # some programs write incorrect dimensions
    return sheet.iter_rows()


def _format_cell(cell: Any, formula_coordinates: set[str]) -> str:
    """Return the text that the openpyxl `cell` displays, or an `InvalidCell` for an error.

    A cell among `formula_coordinates` that has no saved value is also an error.
    """
    value = cell.value
    if value is None:
        coordinate = getattr(cell, "coordinate", "")
        # A formula whose result is the empty string has another data type.
        if coordinate in formula_coordinates and cell.data_type == "n":
            advice = "open the workbook in a spreadsheet program, and save it"
            return InvalidCell(f"the formula in {coordinate} has no saved value; {advice}")
        return ""
    if isinstance(value, str):
        if cell.data_type == "e" or value in SPREADSHEET_ERRORS:
            return InvalidCell(f"the cell {cell.coordinate} contains the error {value}")
        text = _CHARACTER_ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
        return text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return _format_number(value, cell.number_format)


def _format_number(number: float, number_format: str) -> str:
    """Return `number` as text, with the leading zeros or percent sign of `number_format`.

    With a decimal or thousands format the text is a `NumericCell`, which later compares as a
    number.
    """
    if set(number_format) == {"0"} and number == int(number):
        return str(int(number)).zfill(len(number_format))
    if number_format.endswith("%"):
        return f"{number * 100:.15g}%"
    text = f"{number:.15g}"
    return NumericCell(text) if _DECIMAL_OR_GROUPED_FORMAT.search(number_format) else text
