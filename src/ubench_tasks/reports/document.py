"""The format-independent model of a report: lines, tables and charts, and their values as text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from typing import NamedTuple

from ubench_tasks.formatting import format_count
from ubench_tasks.redaction import SECRETS

_MAX_CELL_LENGTH = 300


class Span(NamedTuple):
    """Plain text with a style, and optionally the URL of a page of `ubench serve`.

    `style` is a verdict, `bold`, `dim`, `warn`, `marked`, `added`, `removed` or `name`. The text
    of a `name` may wrap at any character.
    """

    text: str
    style: str = ""
    link: str = ""


class Bar(NamedTuple):
    """A rate and its confidence interval as a graphic. Text formats omit it."""

    value: float
    low: float
    high: float


type Cell = str | int | Span | Bar | list[Span]


@dataclass(frozen=True)
class Line:
    """A paragraph or a heading."""

    spans: Sequence[Span]
    level: int = 0
    """1 for the title of a chapter, 2 for a heading, and 0 for a paragraph."""


@dataclass(frozen=True)
class Table:
    """Rows of cells below a row of headers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    prose: bool = False
    """Whether the cells contain long texts, so that horizontal rules separate the rows."""

    def drop_empty_columns(self, *, keep_bars: bool = False) -> Table:
        """Return a copy of the table without the columns whose cells have no text.

        With `keep_bars`, a column that contains a confidence interval graphic (`Bar`) is kept too.
        """

        def is_visible(cell: Cell) -> bool:
            """Return whether the table `cell` has text; for a bar graphic, return `keep_bars`."""
            if isinstance(cell, Bar):
                return keep_bars
            return any(span.text for span in get_spans(cell))

        columns = zip(*self.rows, strict=True) if self.rows else zip(self.headers)
        column_mask = [any(map(is_visible, column)) for column in columns]
        rows = [list(compress(row, column_mask)) for row in self.rows]
        return Table(list(compress(self.headers, column_mask)), rows, self.prose)


class ChartPoint(NamedTuple):
    """A metric's value at a time, with the URL of its run."""

    timestamp: float
    value: float
    link: str


@dataclass(frozen=True)
class Chart:
    """A line chart of metrics over time. Only HTML renders it."""

    title: str
    is_rate: bool
    """Whether the values lie between 0 and 1."""
    series: Mapping[str, Sequence[ChartPoint]]
    """The points of each line, by its name in the legend."""
    breaks: Mapping[float, str]
    """The timestamps that no line connects with earlier ones, each with the reason."""


type Block = Line | Table | Chart


@dataclass(frozen=True)
class Report:
    """One subject in several forms, each of which is built only when a format needs it."""

    title: str
    build_blocks: Callable[[], Iterable[Block]]
    """Returns the content for the terminal, Markdown and HTML."""
    build_json: Callable[[], object]
    build_rows: Callable[[], Iterable[Mapping[str, object]]]
    """Returns the flat rows for CSV."""
    build_summary: Callable[[], Iterable[Block]] | None = None
    """Returns the top of a pull request comment, below which the content is collapsed."""


def get_spans(cell: Cell) -> list[Span]:
    """Return the table `cell` as a list of styled texts, which is empty for a bar graphic.

    An integer gets thousands separators.
    """
    if isinstance(cell, Bar):
        return []
    if isinstance(cell, list):
        return cell
    if isinstance(cell, Span):
        return [cell]
    return [Span(cell if isinstance(cell, str) else f"{cell:,}")]


def make_line(text: str, style: str = "") -> Line:
    """Return a paragraph with `text` in one `style`."""
    return Line([Span(text, style)])


def make_heading(text: str, *trailing_spans: Span) -> Line:
    """Return a heading with `text` in bold, followed by `trailing_spans`."""
    return Line([Span(text, "bold"), *trailing_spans], level=2)


def make_title(text: str) -> Line:
    """Return a top-level heading of a report, with `text` in bold."""
    return Line([Span(text, "bold")], level=1)


def make_verdict_span(verdict_name: str) -> Span:
    """Return `verdict_name`, such as "pass", as upper-case text styled for that verdict."""
    return Span(verdict_name.upper(), verdict_name)


def make_bar(is_rate: bool, value: float | None, low: float | None, high: float | None) -> Cell:
    """Return a table cell that draws `value` with its confidence interval from `low` to `high`.

    The cell is "" unless `is_rate` and all three numbers are known.
    """
    if not is_rate or value is None or low is None or high is None:
        return ""
    return Bar(value or 0, low or 0, high or 0)


def make_id_links(
    case_ids: Sequence[str], max_count: int | None, build_link: Callable[[str], str]
) -> list[Span]:
    """Return comma-separated links to `case_ids`, with the URLs that `build_link` returns.

    Those beyond `max_count` are summarized as "and N more". None means no limit.
    """
    listed_ids = case_ids[:max_count]
    spans: list[Span] = []
    for case_id in listed_ids:
        if spans:
            spans.append(Span(", "))
        spans.append(Span(case_id, link=build_link(case_id)))
    omitted_count = len(case_ids) - len(listed_ids)
    if omitted_count:
        spans.append(Span(f" and {omitted_count:,} more"))
    return spans


def sanitize_text(text: str) -> str:
    """Return untrusted `text` with secrets redacted and control characters escaped."""
    text = SECRETS.redact_identifier(text)
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def truncate_text(value: object, max_length: int = _MAX_CELL_LENGTH) -> str:
    """Return `value` as text of at most `max_length` characters, plus a note on the rest.

    Secrets are redacted first, because a truncated secret would not be recognized.
    """
    redacted_text = SECRETS.redact_text(str(value))
    omitted_count = len(redacted_text) - max_length
    if omitted_count <= 0:
        return redacted_text
    return f"{redacted_text[:max_length]}… ({format_count(omitted_count, 'more character')})"


def format_value(is_rate: bool, value: float | None, sign: str = "") -> str:
    """Format `value` as a percentage if `is_rate`, or else with four significant digits.

    None is formatted as "-". `sign` is the sign option of a format specification, such as "+".
    """
    if value is None:
        return "-"
    return f"{value:{sign}.1%}" if is_rate else f"{value:{sign}.4g}"


def format_interval(is_rate: bool, low: float | None, high: float | None, sign: str = "") -> str:
    """Return "LOW to HIGH", as percentages if `is_rate`, or "" if `low` is None.

    `sign` is the sign option of a format specification, such as "+".
    """
    if low is None:
        return ""
    return f"{format_value(is_rate, low, sign)} to {format_value(is_rate, high, sign)}"


def format_timestamp(timestamp: float) -> str:
    """Format the Unix `timestamp` as the local date and time."""
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"
