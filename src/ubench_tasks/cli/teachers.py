"""`ubench synth` and `validate`: the data commands that need a teacher model."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import (
    EXIT_CODES,
    Subparsers,
    add_case_output_options,
    add_command,
    add_options,
    build_run_config,
    parse_name_value,
    show_progress,
    validate_output_paths,
)
from ubench_tasks.config import options
from ubench_tasks.errors import UbenchError
from ubench_tasks.formatting import format_count

if TYPE_CHECKING:
    from ubench_tasks.benchmarks.benchmark import Benchmark
    from ubench_tasks.curation.synthesis_job import SynthesisSummary
    from ubench_tasks.targets import Target

_RATINGS = range(1, 6)
_MAX_DISPLAYED_REJECTION_REASONS = 8


def register_commands(commands: Subparsers) -> None:
    """Add `synth` and `validate` to the subparsers `commands`."""
    _add_synth_arguments(add_command(commands, "synth", run_synth_command))
    _add_validate_arguments(add_command(commands, "validate", run_validate_command))


def _add_synth_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `ubench synth`, which generates cases with a model, to `parser`.

    They cover the benchmark, case count, seed, example and log files, dry run, output file and
    teacher model.
    """
    parser.add_argument("benchmark", metavar="NAME_OR_FILE")
    parser.add_argument(
        "--count",
        type=options.build_number_parser(1),
        default=100,
        metavar="N",
        help="the number of cases to generate (100)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (0)")
    parser.add_argument(
        "--examples",
        type=Path,
        metavar="FILE",
        help="few-shot examples for the teacher, in place of the benchmark's",
    )
    parser.add_argument(
        "--logs", type=Path, metavar="FILE", help="take the questions from logged messages"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the recipe, or the masked messages, and stop"
    )
    parser.add_argument(
        "--send-masked", action="store_true", help="let a remote teacher see the masked messages"
    )
    add_case_output_options(parser, required=False)
    add_options(parser, "the teacher", options.TARGET_OPTIONS)


def _add_validate_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `ubench validate`, which rates cases with a model, to `parser`.

    They are the benchmark, the case files, `--jury`, `--min`, `--move`, `--overwrite` and the
    teacher model's options.
    """
    parser.add_argument("benchmark", metavar="NAME_OR_FILE")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="the cases to rate")
    parser.add_argument(
        "--jury",
        action="append",
        default=[],
        metavar="MODEL",
        help="an additional judge (repeatable)",
    )
    parser.add_argument(
        "--min",
        type=int,
        choices=_RATINGS,
        default=4,
        help="the minimum rating of a valid case (4)",
    )
    parser.add_argument(
        "--move",
        type=parse_name_value,
        action="append",
        default=[],
        metavar="LABEL=FILE",
        help="append the valid cases with this label to another benchmark's file",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the files of an earlier validation"
    )
    add_options(parser, "the teacher", options.TARGET_OPTIONS)


def _open_teacher(arguments: Namespace, benchmark: Benchmark) -> Target:
    """Return the teacher, the model that generates or rates cases, from `arguments.model`.

    It is resolved in the project of `benchmark`. Raise `UbenchError` if `--model` is not set.
    """
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.targets.pool import TargetPool

    run_config = build_run_config(arguments, options.TARGET_OPTIONS)
    if run_config.model is None:
        raise UbenchError("name the teacher with --model")
    return TargetPool(run_config).get_target("unit", discovery.get_project_root(benchmark))


def run_synth_command(arguments: Namespace) -> int:
    """Generate distinct, valid cases for a benchmark with a teacher. Run it again to resume."""
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.curation.synthesis_job import SynthesisJob, load_synthesis_inputs

    benchmark = discovery.load(arguments.benchmark)
    inputs = load_synthesis_inputs(benchmark, arguments.logs, arguments.examples)
    if arguments.dry_run:
        print(inputs.format_preview())
        return EXIT_CODES["pass"]
    output_path = arguments.out or Path(f"{benchmark.name}.synth.jsonl")
    teacher = _open_teacher(arguments, benchmark)
    job = SynthesisJob(
        inputs, teacher, output_path, seed=arguments.seed, send_masked=arguments.send_masked
    )
    resume = not arguments.overwrite and job.can_resume()
    if not resume:
        validate_output_paths(
            arguments, [output_path], [arguments.logs, arguments.examples, *benchmark.files]
        )

    def print_progress(case_count: int) -> None:
        """Print "N of TOTAL" to standard error: `case_count` generated, out of `--count`."""
        print(f"{case_count:,} of {arguments.count:,}", file=sys.stderr)

    summary = job.generate_cases(arguments.count, resume=resume, on_progress=print_progress)
    print(_format_synthesis_summary(summary, output_path))
    if summary.case_count >= arguments.count:
        return EXIT_CODES["pass"]
    cause = "the logs are exhausted" if arguments.logs else "the teacher gives no new, valid case"
    print(f"Stopped short of {arguments.count:,}: {cause}.")
    return EXIT_CODES["inconclusive"]


def _format_synthesis_summary(summary: SynthesisSummary, output_path: Path) -> str:
    """Return a line on how many generated cases `output_path` has, or that nothing was written.

    It also lists the 8 most frequent reasons in `summary` for rejecting a case, with counts.
    """
    top_reasons = summary.rejection_counts.most_common(_MAX_DISPLAYED_REJECTION_REASONS)
    rejections = ", ".join(f"{reason} ({count})" for reason, count in top_reasons)
    outcome = "Nothing was written"
    if summary.case_count:
        outcome = f"{output_path} contains {format_count(summary.case_count, 'case')}"
    return f"{outcome}. Rejected: {rejections or 'none'}."


def run_validate_command(arguments: Namespace) -> None:
    """Rate cases from 1 to 5, and sort each file into FILE.valid.jsonl and FILE.review.jsonl."""
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.curation import validation_job
    from ubench_tasks.data.loader import read_cases
    from ubench_tasks.reports import terminal
    from ubench_tasks.reports.document import Cell, Table

    benchmark = discovery.load(arguments.benchmark)
    cases_by_path = {case_path: read_cases(case_path) for case_path in arguments.files}
    paths_by_label = validation_job.parse_move_options(arguments.move)
    output_paths = [
        output_path
        for case_path in cases_by_path
        for output_path in validation_job.get_output_paths(case_path)
    ]
    input_paths = [*cases_by_path, *paths_by_label.values(), *benchmark.files]
    validate_output_paths(arguments, output_paths, input_paths)
    jury = validation_job.Jury(benchmark, _open_teacher(arguments, benchmark), arguments.jury)
    table_rows: list[list[Cell]] = []
    for case_path, cases in cases_by_path.items():
        with show_progress() as progress:
            ratings = jury.rate_cases(cases, progress)
        summary = validation_job.sort_rated_cases(
            case_path, cases, ratings, min_rating=arguments.min, paths_by_label=paths_by_label
        )
        table_rows.append(
            [
                str(case_path),
                *(summary.rating_counts[rating] for rating in (*_RATINGS, None)),
                summary.valid_count,
                summary.review_count,
                summary.moved_count,
                summary.previously_rejected_count,
            ]
        )
    outcome_titles = ["unrated", "valid", "review", "moved", "rejected before"]
    terminal.print_blocks([Table(["file", *map(str, _RATINGS), *outcome_titles], table_rows)])
