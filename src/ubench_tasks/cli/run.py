"""`ubench run`."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from copy import replace
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import (
    EXIT_CODES,
    INVALID_INPUT_EXIT_CODE,
    Subparsers,
    add_benchmarks_argument,
    add_command,
    add_options,
    build_run_config,
    show_progress,
)
from ubench_tasks.cli.output import emit_report
from ubench_tasks.cli.run_output import (
    add_run_output_options,
    prepare_output_files,
    report_run,
    write_junit_xml,
)
from ubench_tasks.config import options
from ubench_tasks.errors import UbenchError, format_names

if TYPE_CHECKING:
    from ubench_tasks.records import Run
    from ubench_tasks.runner.dry_run import CallEstimate

_SINGLE_MODEL_OPTIONS = (
    "dry_run",
    "run_id",
    "update_baseline",
    "accept_regression",
    "samples",
    "quick",
    "no_record",
    "changed",
)
_ESTIMATE_HEADERS = ["benchmark", "cases", "cached", "calls", "prompt tokens", "max reply tokens"]


def register_commands(subparsers: Subparsers) -> None:
    """Add `ubench run` to `subparsers`."""
    parser = add_command(subparsers, "run", run_run_command)
    add_benchmarks_argument(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="count the calls and tokens, without making a call"
    )
    for option_name, option in options.RUN_COMMAND_OPTIONS.items():
        parser.add_argument(options.format_flag(option_name), **option.build_argparse_keywords())
    add_run_output_options(parser)
    repeatable_model = options.TARGET_OPTIONS["model"]._replace(repeatable=True)
    option_groups = options.OPTION_GROUPS | {
        "model": options.TARGET_OPTIONS | {"model": repeatable_model}
    }
    for title, table in option_groups.items():
        add_options(parser, title, table)


def run_run_command(arguments: Namespace) -> int:
    """Run benchmarks and apply their gates."""
    model_names = list(dict.fromkeys(arguments.model or [None]))
    # From here on, `arguments.model` is one name, as in every other command.
    arguments.model = model_names[0]
    if len(model_names) > 1:
        return _rank_models(arguments, model_names)
    return _run_single_model(arguments)


def _run_single_model(arguments: Namespace) -> int:
    """Run the benchmarks in `arguments` on one model, output the report, return the exit code.

    Updated baseline files are listed on standard error. With `--dry-run`, only print the estimated
    calls and tokens, and return 0.
    """
    from ubench_tasks.targets import prefetch_model

    # The request to the hub runs in the background while the modules below are imported.
    prefetch_model(arguments.model, arguments.revision)
    from ubench_tasks.reports.progress import print_regression
    from ubench_tasks.runner.plan import get_benchmark_references
    from ubench_tasks.runner.run import run_benchmarks

    option_tables = (*options.OPTION_GROUPS.values(), options.RUN_COMMAND_OPTIONS)
    config = build_run_config(arguments, *option_tables)
    benchmarks = get_benchmark_references(arguments.benchmarks)
    if arguments.dry_run:
        from ubench_tasks.runner.dry_run import estimate_calls

        with show_progress():
            estimates = estimate_calls(benchmarks, config)
        _print_estimates(estimates, as_json=arguments.format == "json")
        return 0
    prepare_output_files(arguments)
    with show_progress() as on_progress:
        config = replace(config, progress=on_progress, on_regression=print_regression)
        run = run_benchmarks(benchmarks, config)
    if not run.results:
        unchanged_names = format_names(list(run.skipped_benchmarks))
        message = f"No benchmark has changed since {arguments.changed}: {unchanged_names}"
        print(message, file=sys.stderr)
    for baseline_path, regressed_ids in run.updated_baselines.items():
        message = f"Wrote {baseline_path}"
        if regressed_ids:
            message += f"; worse: {format_names(regressed_ids)}"
        print(message, file=sys.stderr)
    return report_run(run, arguments)


def _rank_models(arguments: Namespace, model_names: Sequence[str | None]) -> int:
    """Run the benchmarks on each of `model_names`, output a leaderboard, return the exit code.

    It is that of the worst verdict, or 2 if an error stopped one model's run; the others still run.
    An option in `arguments` that needs a single model raises `UbenchError`.
    """
    from ubench_tasks.records import combine_verdicts
    from ubench_tasks.runner.multi_model import iter_model_runs
    from ubench_tasks.runner.plan import get_benchmark_references

    for option_name in _SINGLE_MODEL_OPTIONS:
        if getattr(arguments, option_name):
            raise UbenchError(f"{options.format_flag(option_name)} requires a single --model")
    prepare_output_files(arguments)
    config = build_run_config(arguments, *options.OPTION_GROUPS.values())
    benchmarks = get_benchmark_references(arguments.benchmarks)
    runs: list[Run] = []
    error_messages: list[str] = []

    def report_error(error: UbenchError) -> None:
        """Print the `error` that ended one model's run, and keep it for the JUnit XML."""
        print(f"ubench: {error}", file=sys.stderr)
        error_messages.append(str(error))

    with show_progress() as on_progress:
        config = replace(config, progress=on_progress)
        model_runs = iter_model_runs(
            benchmarks, config, model_names, [arguments.system], on_error=report_error
        )
        for run, _ in model_runs:
            print(f"{run.id}: {run.model} {run.verdict}", file=sys.stderr)
            runs.append(run)
    write_junit_xml(arguments.junit_xml, runs, error_messages)
    if runs:
        _emit_leaderboard(runs, arguments)
    if error_messages:
        return INVALID_INPUT_EXIT_CODE
    return EXIT_CODES[combine_verdicts(run.verdict for run in runs)]


def _emit_leaderboard(runs: Sequence[Run], arguments: Namespace) -> None:
    """Output a ranking of `runs`, and their warnings, in the format that `arguments` select.

    `runs` must be non-empty and stored in the run history. JSON output also has each complete run.
    """
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.records.serialization import serialize_run
    from ubench_tasks.reports.leaderboard import build_leaderboard_report
    from ubench_tasks.reports.result_tables import iter_warning_lines

    run_ids = [run.id for run in runs]
    with open_history() as history:
        leaderboard = build_leaderboard_report(history, runs[0].benchmarks, None, None, run_ids)
    report = replace(
        leaderboard,
        build_blocks=lambda: [*leaderboard.build_blocks(), *iter_warning_lines(runs)],
        build_json=lambda: {
            "runs": list(map(serialize_run, runs)),
            "leaderboard": leaderboard.build_json(),
        },
    )
    emit_report(report, arguments)


def _print_estimates(estimates: Mapping[str, CallEstimate], *, as_json: bool) -> None:
    """Print a dry run's `estimates` of cases, calls and tokens for each benchmark.

    The output is JSON if `as_json`, and otherwise a table with a row of totals.
    """
    from ubench_tasks.records.serialization import serialize_record
    from ubench_tasks.reports import terminal
    from ubench_tasks.reports.document import Table

    records = {
        benchmark_name: serialize_record(estimate) for benchmark_name, estimate in estimates.items()
    }
    if as_json:
        print(json.dumps({"benchmarks": records}))
        return
    counts = {benchmark_name: list(record.values()) for benchmark_name, record in records.items()}
    counts["(all)"] = [sum(column) for column in zip(*counts.values(), strict=True)]
    rows = [[row_name, *row_counts] for row_name, row_counts in counts.items()]
    terminal.print_blocks([Table(_ESTIMATE_HEADERS, rows)])
