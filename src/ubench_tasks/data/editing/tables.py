"""Edits of cells and rows in the text of a CSV or TSV file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ubench_tasks.data.columns import ColumnResolver, map_fields_to_columns
from ubench_tasks.data.editing.lines import (
    BOM,
    LINE_ENDING,
    detect_line_ending,
    permute_spans,
    skip_line_ending,
)
from ubench_tasks.data.tables import detect_csv_layout, iter_table_rows
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import as_text

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[-+]?[\d.,]+")


def format_tags(tags: Sequence[object]) -> str:
    """Return `tags` stripped and joined by ", ", or as a JSON list if that would be ambiguous.

    It is ambiguous if a tag has a comma or a line break, or starts with `[` or `{`.
    """
    tag_texts = [as_text(tag).strip() for tag in tags]
    is_ambiguous = any(re.search(r"^[\[{]|[,\r\n]", text) for text in tag_texts)
    return as_text(list(tags)) if is_ambiguous else ", ".join(tag_texts)


class TableEditor:
    """The rows of one CSV or TSV `text`. Each edit returns a new text, which needs a new editor.

    A row's index counts only cases, not titles, headers or blank lines.
    """

    def __init__(self, path: Path, text: str, columns: ColumnResolver) -> None:
        """Detect the separator, the header and the row offsets of `text`, the content of `path`.

        `columns` maps a case's key names to the file's column names.
        """
        self._path = path
        self._text = text
        self._columns = columns
        self._layout = detect_csv_layout(
            path, LINE_ENDING.sub("\n", text.removeprefix(BOM)), columns
        )
        self._content_start = len(BOM) if text.startswith(BOM) else 0
        line_starts = [self._content_start, *(match.end() for match in LINE_ENDING.finditer(text))]
        self._header, header_location = next(self._layout.iter_lines())
        self._header_start = line_starts[_parse_line_index(header_location)]
        self._row_starts = [
            line_starts[_parse_line_index(location)]
            for _, location in iter_table_rows(self._layout.iter_lines(), columns)
        ]
        quoted_pattern = "" if self._layout.has_literal_quotes else '(?: *"(?:[^"]|"")*+")?'
        unquoted_pattern = rf"[^{re.escape(self._layout.separator)}\r\n]*"
        self._cell_pattern = re.compile(quoted_pattern + unquoted_pattern)

    def remove_row(self, row_index: int) -> str:
        """Return the text without row `row_index`."""
        row_start = self._row_starts[row_index]
        next_line_start = skip_line_ending(self._text, self._find_row_end(row_start))
        return self._text[:row_start] + self._text[next_line_start:]

    def reorder_rows(self, order: Sequence[int]) -> str:
        """Return the text in which row `order[i]` is row `i`."""
        spans = [(start, self._find_row_end(start)) for start in self._row_starts]
        return permute_spans(self._text, spans, order)

    def set_fields(self, row_index: int | None, fields: Mapping[str, object]) -> str:
        """Return the text with `fields` in row `row_index`, or in a new last row if that is None.

        Case keys are mapped to the table's column names, and missing columns are added. None as a
        value empties its cell, and adds no column.
        """
        column_names = [name or f"column{index}" for index, name in enumerate(self._header)]
        renamed_fields = map_fields_to_columns(
            dict.fromkeys(column_names, ""), fields, self._columns
        )
        cell_values = {
            name: value
            for name, value in renamed_fields.items()
            if name in column_names or value is not None
        }
        if new_names := [name for name in cell_values if name not in column_names]:
            editor = TableEditor(self._path, self._add_columns(new_names), self._columns)
            return editor._write_row(row_index, column_names + new_names, cell_values)
        return self._write_row(row_index, column_names, cell_values)

    def _write_row(
        self, row_index: int | None, column_names: list[str], cell_values: Mapping[str, object]
    ) -> str:
        """Return the text with `cell_values` in row `row_index`, or in a new last row if None.

        `cell_values` is keyed by `column_names`, which lists the file's columns in order.
        """
        if row_index is None:
            start = end = self._find_row_end(max([self._header_start, *self._row_starts]))
            prefix = detect_line_ending(self._text)
            cells = [""] * len(column_names)
        else:
            start = self._row_starts[row_index]
            end = self._find_row_end(start)
            prefix = ""
            cells = self._split_cells(start)
        for column_name, value in cell_values.items():
            column_index = column_names.index(column_name)
            cells += [""] * (column_index + 1 - len(cells))
            cells[column_index] = self._format_cell(column_name, value, cells[column_index])
        return self._text[:start] + prefix + self._layout.separator.join(cells) + self._text[end:]

    def _add_columns(self, column_names: Sequence[str]) -> str:
        """Return the table's text with the new columns `column_names` appended.

        Each header line, including a repeated one, gets the names, and each row gets empty cells.
        """
        text = self._text
        row_starts = set(self._row_starts)
        header_cells = self._split_cells(self._header_start)
        new_header = [*header_cells, *(self._format_cell("", name, "") for name in column_names)]
        start = self._content_start
        fragments = [text[:start]]
        while start < len(text):
            cells = self._split_cells(start)
            end = start + len(self._layout.separator.join(cells))
            is_row = start in row_starts
            # Below the title, a line that is no case is a header, a blank row or a code fence.
            has_text = any(cell.strip(' "`') for cell in cells)
            if not is_row and start >= self._header_start and has_text:
                cells += new_header[len(cells) :]
            elif is_row or len(cells) == len(header_cells) > 1:  # Also a padded title or spacer.
                cells += [""] * (len(new_header) - len(cells))
            line_ending = LINE_ENDING.match(text, end)
            start = line_ending.end() if line_ending else len(text)
            fragments += [self._layout.separator.join(cells), text[end:start]]
        return "".join(fragments)

    def _split_cells(self, row_start: int) -> list[str]:
        """Return the raw cells, with their quotes, of the row at the offset `row_start`."""
        cells = []
        cell_start = row_start
        while match := self._cell_pattern.match(self._text, cell_start):
            cells.append(match[0])
            if not self._text.startswith(self._layout.separator, match.end()):
                break
            cell_start = match.end() + 1
        return cells

    def _find_row_end(self, row_start: int) -> int:
        """Return the offset after the last cell of the row at the offset `row_start`."""
        return row_start + len(self._layout.separator.join(self._split_cells(row_start)))

    def _format_cell(self, column_name: str, value: object, old_cell: str) -> str:
        """Return `value` as a raw cell, in quotes if it needs them or `old_cell` had them.

        Text that a spreadsheet would evaluate gets a leading space, and a list is comma-separated
        if `column_name` is "tags". Raise `UbenchError` if the cell needs quotes but the file treats
        them as text.
        """
        if column_name.lower() == "tags" and isinstance(value, list):
            text = format_tags(value)
        else:
            text = as_text(value)
        if text.startswith(_FORMULA_PREFIXES) and not _SIGNED_NUMBER.fullmatch(text):
            text = f" {text}"  # A spreadsheet would evaluate it. Our reader strips the space.
        has_delimiter = any(delimiter in text for delimiter in (self._layout.separator, "\r", "\n"))
        if self._layout.has_literal_quotes:
            if has_delimiter:
                cause = "this file has no quoted cells"
                message = f"{cause}, so a cell cannot contain a separator or a line break"
                raise UbenchError(message, self._path)
            return text
        was_quoted = old_cell.strip().startswith('"')
        if not (has_delimiter or '"' in text or text.startswith(" ") or was_quoted):
            return text
        escaped_text = text.replace('"', '""').replace("\n", detect_line_ending(self._text))
        return f'"{escaped_text}"'


def _parse_line_index(source_location: str) -> int:
    """Return the zero-based line index in a `source_location` of the form `file:line`."""
    return int(source_location.rpartition(":")[2]) - 1
