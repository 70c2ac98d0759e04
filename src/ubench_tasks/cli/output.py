"""The options that choose the format and the destination of a report."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import validate_output_paths
from ubench_tasks.errors import UbenchError

if TYPE_CHECKING:
    from ubench_tasks.reports.document import Report

_FORMATS_BY_SUFFIX = {".md": "markdown", ".json": "json", ".csv": "csv", ".html": "html"}
_BYTE_ORDER_MARK = "\ufeff"


def add_format_options(parser: ArgumentParser) -> None:
    """Add `--format`, `--json`, `--out` and `--overwrite` to `parser`."""
    output_group = parser.add_argument_group("output")
    output_group.add_argument(
        "--format",
        choices=["terminal", *_FORMATS_BY_SUFFIX.values()],
        help="report format (default: from the suffix of --out, or else terminal)",
    )
    output_group.add_argument(
        "--json", action="store_const", const="json", dest="format", help="same as --format json"
    )
    output_group.add_argument(
        "--out", type=Path, metavar="FILE", help="write to this .md, .json, .csv or .html file"
    )
    output_group.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def resolve_output_format(arguments: Namespace) -> str:
    """Return "terminal", "markdown", "json", "csv" or "html", as `arguments` select.

    `--format` has priority, then the suffix of `--out`; the default is "terminal". Raise
    `UbenchError` if `--out` exists without `--overwrite`, or has no file format.
    """
    if not arguments.out:
        return arguments.format or "terminal"
    validate_output_paths(arguments, [arguments.out], [])
    suffix_format = _FORMATS_BY_SUFFIX.get(arguments.out.suffix.lower(), "terminal")
    output_format: str = arguments.format or suffix_format
    if output_format == "terminal":
        message = f"--out needs one of the suffixes {', '.join(_FORMATS_BY_SUFFIX)}"
        raise UbenchError(f"{message}, or a --format other than terminal", arguments.out)
    return output_format


def is_human_readable(arguments: Namespace) -> bool:
    """Return whether the report format that `arguments` select is neither JSON nor CSV."""
    return resolve_output_format(arguments) not in ("json", "csv")


def print_json(data: object) -> None:
    """Print `data` as one line of JSON, with secrets redacted."""
    from ubench_tasks.records.redaction import redact_data

    print(json.dumps(redact_data(data)))


def emit_report(report: Report, arguments: Namespace) -> None:
    """Render `report` in the format that `arguments` select, to `--out` or standard output.

    A written file is announced on standard error; a CSV file starts with a byte order mark. An
    invalid `--out` raises `UbenchError`.
    """
    output_format = resolve_output_format(arguments)
    if output_format == "terminal":
        from ubench_tasks.reports import terminal

        terminal.print_blocks(report.build_blocks())
        return
    from ubench_tasks.files.disk import write_text
    from ubench_tasks.reports.renderers import RENDERERS

    report_text = RENDERERS[output_format](report)
    if not arguments.out:
        sys.stdout.buffer.write(report_text.encode(errors="backslashreplace"))
        return
    if output_format == "csv":
        report_text = _BYTE_ORDER_MARK + report_text  # Excel needs it to detect UTF-8.
    write_text(arguments.out, report_text)
    print(f"Wrote {arguments.out}", file=sys.stderr)
