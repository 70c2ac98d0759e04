"""`ubench import`, `audit` and `score`: the data commands that need no model."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli import sources
from ubench_tasks.cli.arguments import (
    COLUMN_MAP_ARGUMENT,
    EXIT_CODES,
    Subparsers,
    add_case_output_options,
    add_command,
    report_skipped,
    validate_output_paths,
)
from ubench_tasks.cli.output import print_json
from ubench_tasks.errors import UbenchError
from ubench_tasks.formatting import format_count

if TYPE_CHECKING:
    from ubench_tasks.curation.audit import AuditReport
    from ubench_tasks.curation.log_scoring import ScoredLog
    from ubench_tasks.data.importers.pipeline import ImportResult
    from ubench_tasks.reports.document import Block

_MAX_DISPLAYED_OCCURRENCES = 3
_MAX_OCCURRENCES_LENGTH = 800
_MAX_DISPLAYED_FLAGGED_ROWS = 10
_PLOT_WIDTH = 40


def register_commands(commands: Subparsers) -> None:
    """Add `import`, `audit` and `score` to the subparsers `commands`."""
    parser = add_command(commands, "import", run_import_command)
    parser.add_argument("source", metavar="SOURCE", help=sources.SOURCE_HELP)
    add_case_output_options(parser, required=True)
    sources.add_source_options(parser)

    parser = add_command(commands, "audit", run_audit_command)
    parser.add_argument(
        "subjects", nargs="+", metavar="NAME_OR_FILE", help="benchmarks, or files of cases"
    )
    parser.add_argument("--json", action="store_true", help="print every finding as JSON")

    parser = add_command(commands, "score", run_score_command)
    parser.add_argument(
        "benchmark", metavar="NAME_OR_FILE", help="the benchmark whose checks to apply"
    )
    parser.add_argument("records", type=Path, metavar="FILE", help="recorded inputs and outputs")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="records that set the normal range of each metric",
    )
    parser.add_argument(
        "--map", **COLUMN_MAP_ARGUMENT, help="the column for a key, such as reply=completion"
    )
    add_case_output_options(parser, required=False)


def run_import_command(arguments: Namespace) -> None:
    """Convert a file or a dataset to distinct cases, and report each row that is skipped."""
    from ubench_tasks.curation.benchmark_inference import iter_prompt_preview
    from ubench_tasks.curation.check_inference import suggest_checks
    from ubench_tasks.data.importers.pipeline import import_cases
    from ubench_tasks.data.importers.sources import read_source
    from ubench_tasks.files.disk import write_json_lines
    from ubench_tasks.records.serialization import serialize_case_row

    validate_output_paths(arguments, [arguments.out], [Path(arguments.source)])
    import_options = sources.build_import_options(arguments)
    source = read_source(import_options, sources.read_framework_rows, for_scaffold=False)
    import_result = import_cases(source, import_options)
    report_skipped(import_result.row_errors + import_result.distinct.duplicate_messages)
    distinct_cases = import_result.distinct.cases
    if not distinct_cases:
        raise UbenchError("no case was found", arguments.source)
    written_cases = distinct_cases[: import_options.limit]
    write_json_lines(arguments.out, map(serialize_case_row, written_cases))
    checks_note = f"suggested checks: {suggest_checks(distinct_cases, source.roles)}"
    print(f"Read {arguments.source}:")
    sources.print_notes(
        [*source.iter_summary(), checks_note, *iter_prompt_preview(distinct_cases[0])]
    )
    print(_format_import_counts(import_result, len(written_cases), arguments.out))


def _format_import_counts(import_result: ImportResult, written_count: int, path: Path) -> str:
    """Return the summary line of `ubench import`, which wrote `written_count` cases to `path`.

    It also counts the duplicate, unreadable, filtered and surplus rows in `import_result`.
    """
    duplicate_count = len(import_result.distinct.duplicate_messages)
    skipped_counts = {
        "repeat" if duplicate_count == 1 else "repeats": duplicate_count,
        "of them in conflict": import_result.distinct.conflict_count,
        "unreadable": len(import_result.row_errors),
        "filtered out": import_result.filtered_count,
        "over the limit": len(import_result.distinct.cases) - written_count,
    }
    written_cases = format_count(written_count, "distinct case")
    clauses = [f"Wrote {written_cases} of {import_result.valid_row_count:,} to {path}"]
    clauses += [f"{count:,} {reason}" for reason, count in skipped_counts.items() if count]
    return "; ".join(clauses)


def run_audit_command(arguments: Namespace) -> int:
    """Look for duplicates, conflicts and gaps in data, and for wrong replies that pass."""
    from ubench_tasks.curation.audit import audit_subjects

    reports = audit_subjects(arguments.subjects)
    if arguments.json:
        from ubench_tasks.records.serialization import serialize

        print_json(serialize(reports))
    else:
        from ubench_tasks.reports import terminal

        terminal.print_blocks(
            element for name, report in reports.items() for element in _render_audit(name, report)
        )
    has_findings = any(report.findings for report in reports.values())
    return EXIT_CODES["fail" if has_findings else "pass"]


def _render_audit(subject_name: str, report: AuditReport) -> Iterator[Block]:
    """Yield the terminal blocks for `report`, the data-quality audit of `subject_name`.

    They show case counts, a table of findings such as duplicates, the mutation test of the gates,
    label counts, scenario coverage, and a chart of distinct cases by sample size.
    """
    from ubench_tasks.curation.mutation import SURVIVORS_FINDING
    from ubench_tasks.reports.document import Table, make_heading, make_line, truncate_text

    status = "has findings" if report.findings else "is clean"
    title = (
        f"{subject_name} {status}: {format_count(report.case_count, 'case')}, "
        f"{report.distinct_count:,} distinct, "
        f"{report.near_distinct_count:,} without near duplicates"
    )
    if report.training_count:
        nouns = ("example or training case", "examples and training cases")
        title += f"; {format_count(report.training_count, *nouns)}"
    yield make_heading(title)
    if report.findings:
        finding_rows = [
            (
                "mutants that pass the gates" if name == SURVIVORS_FINDING else name,
                len(occurrences),
                truncate_text(
                    "\n".join(occurrences[:_MAX_DISPLAYED_OCCURRENCES]), _MAX_OCCURRENCES_LENGTH
                ),
            )
            for name, occurrences in report.findings.items()
        ]
        yield Table(["finding", "count", "first occurrences"], finding_rows)
    if mutation_report := report.mutation_report:
        if mutation_report.killed:
            yield make_line(f"The gates kill these mutants: {', '.join(mutation_report.killed)}.")
        for description in mutation_report.not_tried:
            yield make_line(f"Not tried: {description}.", "warn")
    if report.label_counts:
        label_counts = (f"{label} {count:,}" for label, count in report.label_counts.items())
        yield make_line(truncate_text(f"labels: {', '.join(label_counts)}"))
    if report.grid_cell_count:
        coverage = f"{len(report.empty_cells)} of {report.grid_cell_count} cells are empty"
        yield make_line(truncate_text(f"grid: {coverage}. {', '.join(report.empty_cells)}"))
    yield from _render_saturation(report)


def _render_saturation(report: AuditReport) -> Iterator[Block]:
    """Yield a bar chart of the distinct cases in growing samples, from the audit `report`.

    A line with the probability that one more case is new follows. Without duplicates, yield only a
    line that says so.
    """
    from ubench_tasks.reports.document import Table, make_line

    if report.near_distinct_count == report.case_count:
        yield make_line(
            "There are no duplicates, so the saturation of the source cannot be estimated."
        )
        return
    bar_rows = []
    for sample_size, distinct_count in report.rarefaction_curve:
        bar_length = round(distinct_count / report.case_count * _PLOT_WIDTH)
        bar_rows.append((sample_size, round(distinct_count), "█" * bar_length))
    yield Table(["cases", "distinct", "saturation"], bar_rows)
    probability = f"{report.novelty_probability:.0%}"
    yield make_line(
        f"One more case from the same source is new with a probability of {probability}."
    )


def run_score_command(arguments: Namespace) -> int:
    """Apply a benchmark's checks to recorded inputs and outputs, without calling a model."""
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.curation.log_scoring import score_log
    from ubench_tasks.files.disk import write_json_lines
    from ubench_tasks.records.serialization import serialize_case_row
    from ubench_tasks.reports import terminal

    benchmark = discovery.load(arguments.benchmark)
    input_paths = [arguments.records, arguments.baseline, *benchmark.files]
    validate_output_paths(arguments, [arguments.out], input_paths)
    scored_log = score_log(benchmark, arguments.records, arguments.baseline, dict(arguments.map))
    terminal.print_blocks(_render_scored_log(scored_log))
    if arguments.out:
        regression_cases = scored_log.build_regression_cases()
        write_json_lines(arguments.out, map(serialize_case_row, regression_cases))
        blocked_count = sum(case.is_blocked for case in regression_cases)
        print(
            f"Wrote {format_count(len(regression_cases), 'case')} to {arguments.out}; "
            f"{blocked_count:,} blocked until answered"
        )
    if scored_log.flagged_rows:
        return EXIT_CODES["fail"]
    return EXIT_CODES["pass" if scored_log.is_conclusive else "inconclusive"]


def _render_scored_log(scored_log: ScoredLog) -> Iterator[Block]:
    """Yield the terminal blocks for `scored_log`, an application's log scored by checks.

    They show its metrics, the checks that were not applied, warnings, and the first 10 rows that
    are flagged for review, with the reasons.
    """
    from ubench_tasks.reports import result_tables
    from ubench_tasks.reports.document import Table, make_line, truncate_text

    yield from result_tables.build_metric_tables(scored_log.result)
    if check_names := ", ".join(scored_log.list_unapplied_checks()):
        yield make_line(f"Not applied, as they need answers, timings or a model: {check_names}")
    for note in scored_log.iter_notes():
        yield make_line(note, "warn")
    table_rows = []
    for attempt, reasons in scored_log.flagged_rows[:_MAX_DISPLAYED_FLAGGED_ROWS]:
        cells = (
            attempt.case.source_location,
            attempt.case.question,
            attempt.reply.text,
            "\n".join(reasons),
        )
        table_rows.append(list(map(truncate_text, cells)))
    title = f"flagged ({len(scored_log.flagged_rows):,} of {len(scored_log.result.attempts):,})"
    yield Table([title, "input", "output", "reason"], table_rows, prose=True)
