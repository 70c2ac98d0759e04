"""The renderer of each output format. Each one escapes untrusted text for its format."""

import csv
import io
import json
from collections.abc import Callable

from ubench_tasks.reports.document import Report
from ubench_tasks.reports.markdown import render_markdown

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def render_json(report: Report) -> str:
    """Return `report` as one line of JSON."""
    return json.dumps(report.build_json()) + "\n"


def render_csv(report: Report) -> str:
    """Return the rows of `report` as CSV, with a column for each key that any row has."""
    rows = list(report.build_rows())
    column_names = list(dict.fromkeys(key for row in rows for key in row))
    csv_buffer = io.StringIO()
    writer = csv.DictWriter(csv_buffer, column_names)
    writer.writeheader()
    writer.writerows({key: _encode_csv_value(value) for key, value in row.items()} for row in rows)
    return csv_buffer.getvalue()


def _encode_csv_value(value: object) -> object:
    """Return `value` for a CSV cell: a dict, list or tuple as JSON, and other values unchanged.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def render_html(report: Report) -> str:
    """Return `report` as a self-contained HTML page without links."""
    from ubench_tasks.reports.html import get_environment

    template = get_environment().get_template("report.html")
    return template.render(title=report.title, blocks=report.build_blocks())


RENDERERS: dict[str, Callable[[Report], str]] = {
    "json": render_json,
    "csv": render_csv,
    "markdown": render_markdown,
    "html": render_html,
}
