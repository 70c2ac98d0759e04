"""The output of the commands that produce a run: the report, JUnit XML and samples."""

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import EXIT_CODES, add_report_size_options
from ubench_tasks.cli.output import add_format_options, emit_report, resolve_output_format
from ubench_tasks.errors import UbenchError

if TYPE_CHECKING:
    from ubench_tasks.records import Run

_SAMPLES_HEADER = rb'{"benchmark":'
_JUNIT_HEADER = rb"(?:<\?xml[^>]*>)?\s*<testsuite"
_HEADER_BYTE_COUNT = 200


def add_run_output_options(parser: ArgumentParser) -> None:
    """Add to `parser` the report's format and size options, `--junit-xml` and `--samples`."""
    add_format_options(parser)
    parser.add_argument(
        "--junit-xml", type=Path, metavar="FILE", help="also write JUnit XML, with a test per gate"
    )
    parser.add_argument(
        "--samples", type=Path, metavar="FILE", help="also write one JSON line per reply"
    )
    add_report_size_options(parser)


def prepare_output_files(arguments: Namespace) -> None:
    """Validate the output paths in `arguments`, and write a failing result to any `--junit-xml`.

    Raise `UbenchError` if `--out`, `--samples` or `--junit-xml` would overwrite an unrelated file.
    Without the failing result, CI would show the previous run's if this run is interrupted.
    """
    resolve_output_format(arguments)
    _validate_replaceable_file(arguments.samples, "--samples", "samples", _SAMPLES_HEADER)
    _validate_replaceable_file(arguments.junit_xml, "--junit-xml", "test results", _JUNIT_HEADER)
    write_junit_xml(arguments.junit_xml, [], ["the run did not end; see its output"])


def _validate_replaceable_file(
    output_path: Path | None, flag_name: str, content_description: str, header_pattern: bytes
) -> None:
    """Raise `UbenchError` if `output_path` is a directory, or a file with unrelated contents.

    None, a new or empty file, and a file whose start matches the regex `header_pattern` are
    accepted. `flag_name` and `content_description` appear in the message.
    """
    if output_path is None:
        return
    if output_path.is_dir():
        raise UbenchError(f"{flag_name} must be a file, got a directory", output_path)
    if not output_path.is_file():
        return
    with output_path.open("rb") as output_file:
        header = output_file.read(_HEADER_BYTE_COUNT)
    if header and not re.match(header_pattern, header):
        message = f"{flag_name} would overwrite a file that contains no {content_description}"
        raise UbenchError(message, output_path)


def write_junit_xml(
    junit_path: Path | None, runs: Sequence[Run], error_messages: Sequence[str] = ()
) -> None:
    """Write `runs` as JUnit XML to `junit_path`; do nothing if that is None.

    `error_messages` describe runs that did not finish, and are reported as errors.
    """
    if junit_path:
        from ubench_tasks.files.disk import write_text
        from ubench_tasks.reports.junit import render_junit

        write_text(junit_path, render_junit(runs, error_messages))


def report_run(run: Run, arguments: Namespace) -> int:
    """Output the report of `run`, and any `--junit-xml` and `--samples` files in `arguments`.

    The samples are one JSON line per reply. Return the exit code: 1 if the run failed, 3 if it is
    inconclusive, and otherwise 0, also if it has no results.
    """
    from ubench_tasks.files.disk import write_json_lines
    from ubench_tasks.records.serialization import serialize_attempt, serialize_run

    write_junit_xml(arguments.junit_xml, [run])
    output_format = resolve_output_format(arguments)
    if output_format == "json" and not arguments.out:
        print(json.dumps(serialize_run(run)))
    elif output_format != "terminal":
        from ubench_tasks.reports.runs import build_run_report

        emit_report(build_run_report(run, arguments.failures, arguments.details), arguments)
    elif run.results:
        from ubench_tasks.reports import terminal
        from ubench_tasks.reports.result_tables import iter_run_blocks

        terminal.print_blocks(iter_run_blocks(run, arguments.failures, arguments.details))
    if arguments.samples:
        sample_rows = (
            {"benchmark": result.name, **serialize_attempt(attempt)}
            for result in run.results
            for attempt in result.attempts
        )
        write_json_lines(arguments.samples, sample_rows)
    return EXIT_CODES[run.verdict] if run.results else 0
