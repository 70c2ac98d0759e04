"""Rendering of reports in the terminal, with Rich."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ubench_tasks.reports.document import Block, Line, Span, Table, get_spans, sanitize_text

_PIPED_OUTPUT_WIDTH = 160
_RICH_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "measured": "bold",
    "warn": "yellow",
    "marked": "underline yellow",
    "name": "",
    "added": "green",
    "removed": "red",
}


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print the lines and tables in `blocks` to standard output. Charts are omitted."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console = Console(highlight=False, width=_PIPED_OUTPUT_WIDTH)
    previous_block: Block | None = None
    for block in blocks:
        if not isinstance(block, Line | Table):
            continue
        continues_paragraph = (
            isinstance(block, Line) and not block.level and isinstance(previous_block, Line)
        )
        if previous_block and not continues_paragraph:
            console.print()
        if isinstance(block, Line):
            console.print(_build_rich_text(block.spans))
        else:
            console.print(_build_rich_table(block.drop_empty_columns()))
        previous_block = block


def _build_rich_text(spans: Iterable[Span]) -> Text:
    """Return `spans` as styled text, in which neither Rich markup nor control codes apply."""
    return Text.assemble(
        *((sanitize_text(span.text), _RICH_STYLES.get(span.style, span.style)) for span in spans)
    )


def _build_rich_table(table: Table) -> RichTable:
    """Return `table` as a Rich table that wraps long cells."""
    rich_table = RichTable(
        box=box.HORIZONTALS if table.prose else box.SIMPLE_HEAD,
        show_lines=table.prose,
        show_edge=False,
        collapse_padding=True,
    )
    for header in table.headers:
        rich_table.add_column(_build_rich_text(get_spans(header)), overflow="fold")
    for row in table.rows:
        rich_table.add_row(*(_build_rich_text(get_spans(cell)) for cell in row))
    return rich_table
