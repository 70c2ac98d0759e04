"""Rendering of reports as GitHub-flavored Markdown, in which untrusted text has no effect."""

import re
from collections.abc import Iterable, Iterator

from ubench_tasks.reports.document import (
    Block,
    Cell,
    Line,
    Report,
    Span,
    Table,
    get_spans,
    sanitize_text,
)

_MAX_COMMENT_LENGTH = 64_000
"""In characters. GitHub rejects a comment of more than 65,536."""
_PARAGRAPH_SEPARATOR = "\n\n"
_HEADING_PREFIXES = ("", "## ", "### ")
"""By `Line.level`."""
_VERDICT_STYLES = ("pass", "fail", "inconclusive", "measured")
_SAFE_TEXT = re.compile(r"(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[ .,;%()=+/'·≈…▁-█-]|[:>](?= |=|$))*")
_AUTOLINK_OR_LIST = re.compile(r"(?i)www\.|\bgh-\d|^\s*[-+>=]+ |^\s*\d+[.)] ")


def render_markdown(report: Report) -> str:
    """Return `report` as Markdown.

    If it has a summary, that comes first, and its content follows in a collapsed section, truncated
    to fit a GitHub comment.
    """
    title_line = f"## {_render_span(Span(report.title))}"
    if not report.build_summary:
        paragraphs = [title_line, *_render_blocks(report.build_blocks())]
        return _PARAGRAPH_SEPARATOR.join(paragraphs) + "\n"
    paragraphs = [title_line, *_render_blocks(report.build_summary())]
    comment_length = sum(map(len, paragraphs))
    paragraphs.append("<details><summary>Details</summary>")
    for paragraph in _render_blocks(report.build_blocks()):
        comment_length += len(paragraph) + len(_PARAGRAPH_SEPARATOR)
        if comment_length >= _MAX_COMMENT_LENGTH:
            paragraphs.append("The rest is too long for a comment; `ubench show` has it.")
            break
        paragraphs.append(paragraph)
    paragraphs.append("</details>")
    return _PARAGRAPH_SEPARATOR.join(paragraphs) + "\n"


def _render_blocks(blocks: Iterable[Block]) -> Iterator[str]:
    """Yield a Markdown paragraph for each line and table in `blocks`. Charts are omitted."""
    for block in blocks:
        if isinstance(block, Line):
            yield _HEADING_PREFIXES[block.level] + _render_spans(block.spans)
        elif isinstance(block, Table):
            table = block.drop_empty_columns()
            delimiter_row = "|---" * len(table.headers) + "|"
            body_rows = map(_render_row, table.rows)
            yield "\n".join([_render_row(table.headers), delimiter_row, *body_rows])


def _render_row(cells: Iterable[Cell]) -> str:
    """Return `cells` as one table row, with the pipes in them escaped."""
    cell_texts = (_render_spans(get_spans(cell)) for cell in cells)
    escaped_texts = (re.sub(r"(\\*)\|", r"\1\1\\|", text) for text in cell_texts)
    return f"| {' | '.join(escaped_texts)} |"


def _render_spans(spans: Iterable[Span]) -> str:
    """Return the styled texts `spans` as one line of Markdown, separated by single spaces."""
    span_texts = (_render_span(span._replace(text=span.text.strip())) for span in spans)
    return " ".join(filter(None, span_texts)).replace(" , ", ", ")


def _render_span(span: Span) -> str:
    """Return `span` as one line of Markdown, with secrets redacted, in bold if it is a verdict.

    Text that could be markup, a link or a mention becomes a code span.
    """
    text = sanitize_text(span.text).replace("\n", " ")
    if not _SAFE_TEXT.fullmatch(text) or _AUTOLINK_OR_LIST.search(text):
        longest_backtick_run = max(map(len, re.findall("`+", text)), default=0)
        fence = "`" * (longest_backtick_run + 1)
        text = f"{fence} {text.strip()} {fence}"
    return f"**{text}**" if span.style in _VERDICT_STYLES else text
