"""Reads CSV and TSV files, and finds the header and rows of any table."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.flat_rows import JSON_COLUMNS, decode_row
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.disk import MAX_DATA_BYTES, MEGABYTE, read_text

type LocatedRow = tuple[dict[str, Any] | UbenchError, str]
"""A row or its error, and its `file:line`."""

_MAX_HEADER_SEARCH_ROWS = 20
_MAX_DISPLAYED_NAME_LENGTH = 40
_CODE_FENCE_ROW = ["```"]


def resolve_located_row(
    row: dict[str, Any], location: str, resolver: ColumnResolver, is_table_row: bool = False
) -> LocatedRow:
    """Return `row` with its columns renamed to case keys by `resolver`, and `location`.

    Text cells are parsed if `is_table_row`, and a row of an exported dataset is decoded first. If
    the row is invalid, a `UbenchError` is returned in its position, not raised.
    """
    try:
        if JSON_COLUMNS in row:
            row = decode_row(row)
            is_table_row = False
        # An import asks for `--map` instead, once it has read the entire table.
        if resolver.strict or not is_table_row:
            resolver.reject_conflicting_keys(row)
        return resolver.resolve_row(row, location, is_table_row), location
    except ValueError as error:
        return UbenchError(str(error), location), location
    except UbenchError as error:
        return error, location


def find_header_index(rows: Iterable[list[str]], resolver: ColumnResolver) -> int | None:
    """Return the index of the header among the first 20 `rows`, or None if there is none.

    It is the first row in which `resolver` recognizes a question column. If that row has only one
    non-empty cell, it may be a title, and the widest such row is the header.
    """
    cell_counts = {
        row_index: sum(map(bool, cells))
        for row_index, cells in enumerate(islice(rows, _MAX_HEADER_SEARCH_ROWS))
        if resolver.is_header(cells)
    }
    if not cell_counts:
        return None
    first_index = min(cell_counts)
    if cell_counts[first_index] > 1:
        return first_index
    return max(cell_counts, key=cell_counts.__getitem__)


def build_missing_header_error(
    tables: Iterable[Iterable[list[str]]], resolver: ColumnResolver, path: Path
) -> UbenchError:
    """Return the error for the file at `path`, in which none of `tables` has a question column.

    It says that the file is empty, or lists the probable header: the first row that has the most
    common width. It names the column that `resolver` maps to the question, or explains how to map
    one.
    """
    shaped_rows = [
        ((table_index, len(cells)), cells)
        for table_index, table in enumerate(tables)
        for cells in islice(table, _MAX_HEADER_SEARCH_ROWS)
        if any(cells)
    ]
    if not shaped_rows:
        return UbenchError("the file is empty", path)
    shape_counts = Counter(shape for shape, cells in shaped_rows if sum(map(bool, cells)) > 1)
    _, probable_header = max(shaped_rows, key=lambda shaped_row: shape_counts[shaped_row[0]])
    column_names = [cell[:_MAX_DISPLAYED_NAME_LENGTH] for cell in probable_header]
    if mapped_column := resolver.mapping.get("question"):
        return UbenchError(
            format_unknown_choice("column", mapped_column, column_names), f"{path}:1"
        )
    message = (
        f"no column is called question, query or input among {', '.join(column_names)}; "
        "rename it, or give --map question=COLUMN to `ubench init` or `ubench import`, "
        "or write {file: NAME, question: COLUMN} under `data`"
    )
    return UbenchError(message, f"{path}:1")


def iter_table_rows(
    lines: Iterable[tuple[list[str], str]], resolver: ColumnResolver
) -> Iterator[LocatedRow]:
    """Yield each data row of a table, or its error, with its location.

    `lines` are `(cells, location)` pairs, header first, and `resolver` renames the columns to case
    keys. Blank rows, repeated headers and code fences are skipped. A row with extra cells or
    without a required one is an error. Raise `UbenchError` if two columns have the same name.
    """
    lines = iter(lines)
    header, location = next(lines)
    for column_name in header:
        if column_name and header.count(column_name) > 1:
            raise UbenchError(f"two columns are called {column_name!r}", location)
    for cells, location in lines:
        # Concatenated files repeat the header, possibly from before a column was added.
        is_header = len(cells) >= min(len(header), 2) and cells == header[: len(cells)]
        if not any(cells) or is_header or cells == _CODE_FENCE_ROW:
            continue
        if any(cells[len(header) :]):
            message = "the row has more cells than the header; quote text that has the separator"
            yield UbenchError(message, location), location
        elif missing_column := _find_missing_column(header, cells, resolver):
            message = f"the row is short: it has no cell for {missing_column}"
            yield UbenchError(f"{message}; add it, even if it is empty", location), location
        else:
            padded_cells = cells + [""] * len(header)
            row = {
                column_name or f"column{index}": cell
                for index, (column_name, cell) in enumerate(zip(header, padded_cells, strict=False))
                if column_name or cell
            }
            yield resolve_located_row(row, location, resolver, is_table_row=True)


def _find_missing_column(
    header: list[str], cells: list[str], resolver: ColumnResolver
) -> str | None:
    """Return the first required column of `header` for which `cells` is too short, or None.

    `resolver` decides what is required: trailing empty cells are often omitted, but an omitted
    answer is probably a mistake.
    """
    for column_index in range(len(cells), len(header)):
        column_name = header[column_index]
        if column_name and resolver.is_required(column_name, column_index):
            return column_name
    return None


def _has_literal_quotes(text: str, separator: str) -> bool:
    """Return whether the quotation marks in the table `text` are data, not CSV quoting.

    That is so, as in many TSV files, if all rows have equally many of `separator`, and reading the
    marks as quoting fails or merges rows.
    """
    if '"' not in text:
        return False
    lines = [line for line in text.split("\n") if separator in line]
    if not lines:
        return False
    separator_count = lines[-1].count(separator)
    full_lines = [line for line in lines if line.count(separator) == separator_count]
    is_rectangular = len(full_lines) == len(lines) - lines.index(full_lines[0])
    if not is_rectangular:
        return False
    if separator != "\t" and any(line.count('"') % 2 for line in full_lines):
        return False
    try:
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        # An unclosed quote would absorb entire rows, up to the next quote.
        return any(
            cell.count(separator) >= separator_count and "\n" in cell
            for cells in reader
            for cell in cells
        )
    except csv.Error:
        return True


class CsvLayout(NamedTuple):
    """The text of a CSV or TSV file, with its dialect and the row index of its header."""

    path: Path
    text: str
    separator: str
    has_literal_quotes: bool = False
    header_index: int = 0

    def iter_lines(self, strict: bool = True) -> Iterator[tuple[list[str], str]]:
        """Yield the stripped cells and the `file:line` of each row, starting at the header.

        With `strict`, raise `UbenchError` for malformed quoting.
        """
        reader = csv.reader(
            io.StringIO(self.text),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_NONE if self.has_literal_quotes else csv.QUOTE_MINIMAL,
        )
        file_name = str(self.path)
        line_number = 1
        try:
            for row_index, cells in enumerate(reader):
                if row_index >= self.header_index:
                    yield [cell.strip() for cell in cells], f"{file_name}:{line_number}"
                line_number = reader.line_num + 1
        except csv.Error as error:
            location = f"{file_name}:{line_number}"
            raise UbenchError(f"a quote is misplaced: {error}", location) from None


def detect_csv_layout(path: Path, text: str, resolver: ColumnResolver) -> CsvLayout:
    """Detect the separator, quoting and header of `text`, the contents of the table at `path`.

    Raise `UbenchError` if no separator gives a header that `resolver` recognizes.
    """
    csv.field_size_limit(MAX_DATA_BYTES)

    def split_rows(separator: str) -> Iterator[list[str]]:
        """Yield the cells of each row of the file when it is split at `separator`."""
        return (cells for cells, _ in CsvLayout(path, text, separator).iter_lines(strict=False))

    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    for separator in separators:
        header_index = find_header_index(split_rows(separator), resolver)
        if header_index is not None:
            has_literal_quotes = _has_literal_quotes(text, separator)
            return CsvLayout(path, text, separator, has_literal_quotes, header_index)
    raise build_missing_header_error(map(split_rows, separators), resolver, path)


def iter_csv_rows(path: Path, resolver: ColumnResolver) -> Iterator[LocatedRow]:
    """Yield each row of the CSV or TSV file at `path`, or its error, with its `file:line`.

    `resolver` renames the columns to case keys. Raise `UbenchError` if the file has no header or
    has malformed quoting.
    """
    layout = detect_csv_layout(path, read_text(path, MAX_DATA_BYTES), resolver)
    return iter_table_rows(layout.iter_lines(), resolver)


def verify_uncompressed_size(byte_count: int, path: Path) -> None:
    """Raise `UbenchError` if `byte_count`, the uncompressed size of `path`, is over the limit."""
    if byte_count > MAX_DATA_BYTES:
        message = f"the file decompresses to {byte_count // MEGABYTE:,} MB"
        raise UbenchError(f"{message}, over the limit of {MAX_DATA_BYTES // MEGABYTE} MB", path)
