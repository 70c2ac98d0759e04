"""`ubench runs`, `show`, `compare`, `leaderboard`, `health` and `report`: reading the history."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import (
    RUN_ID_ARGUMENT,
    Subparsers,
    add_command,
    add_options,
    add_report_size_options,
    show_progress,
)
from ubench_tasks.cli.output import (
    add_format_options,
    emit_report,
    is_human_readable,
    resolve_output_format,
)
from ubench_tasks.config import options
from ubench_tasks.errors import UbenchError

if TYPE_CHECKING:
    from ubench_tasks.history.reader import History

_DEFAULT_LIMIT = 20
_DEFAULT_CHANGED_CASE_LIMIT = 5
_LEADERBOARD_RUN_OPTIONS = {
    **options.TARGET_OPTIONS,
    **options.JUDGE_OPTIONS,
    "system": options.EXECUTION_OPTIONS["system"],
    "no_cache": options.EXECUTION_OPTIONS["no_cache"],
}


def register_commands(subparsers: Subparsers) -> None:
    """Add `runs`, `show`, `compare`, `leaderboard`, `health` and `report` to `subparsers`."""
    runs_parser = add_command(subparsers, "runs", run_runs_command)
    _add_top_option(runs_parser, "runs")
    add_format_options(runs_parser)

    show_parser = add_command(subparsers, "show", run_show_command)
    show_parser.add_argument("run", nargs="?", default="last", **RUN_ID_ARGUMENT)
    show_parser.add_argument("--case", metavar="ID", help="show the trace of this case")
    add_report_size_options(show_parser)
    add_format_options(show_parser)

    compare_parser = add_command(subparsers, "compare", run_compare_command)
    _add_compare_arguments(compare_parser)
    add_format_options(compare_parser)

    leaderboard_parser = add_command(subparsers, "leaderboard", run_leaderboard_command)
    _add_top_option(leaderboard_parser, "entries")
    _add_benchmark_arguments(leaderboard_parser)
    add_format_options(leaderboard_parser)
    repeatable_options = {
        option_name: _LEADERBOARD_RUN_OPTIONS[option_name]._replace(
            help=f"run this {subject} before ranking", repeatable=True
        )
        for option_name, subject in (("model", "model"), ("system", "system prompt"))
    }
    run_options = _LEADERBOARD_RUN_OPTIONS | repeatable_options
    add_options(leaderboard_parser, "models and prompts to run", run_options)

    health_parser = add_command(subparsers, "health", run_health_command)
    _add_top_option(health_parser, "case ids")
    _add_benchmark_arguments(health_parser)
    add_format_options(health_parser)

    report_parser = add_command(subparsers, "report", run_report_command)
    _add_benchmark_arguments(report_parser)
    add_format_options(report_parser)


def _add_top_option(parser: ArgumentParser, item_noun: str) -> None:
    """Add `--top`, the maximum number of `item_noun` to show, to `parser`."""
    parser.add_argument(
        "--top",
        type=options.build_number_parser(1),
        metavar="N",
        help=f"number of {item_noun} to show (default: {_DEFAULT_LIMIT}; all in JSON and CSV)",
    )


def _add_benchmark_arguments(parser: ArgumentParser) -> None:
    """Add the benchmark names and `--check` to `parser`."""
    parser.add_argument("benchmarks", nargs="*", metavar="NAME", help="benchmarks (default: all)")
    parser.add_argument(
        "--check", metavar="NAME", help="check to use (default: that of the first gate)"
    )


def _add_compare_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `ubench compare` to `parser`.

    They are the runs A and B (default: the last two), `--flips` (how many changed cases to show)
    and `--check`.
    """
    parser.add_argument(
        "a", nargs="?", default="last~1", metavar="A", help="reference run (default: last~1)"
    )
    parser.add_argument(
        "b", nargs="?", default="last", metavar="B", help="run to compare with A (default: last)"
    )
    parser.add_argument(
        "--flips",
        type=options.build_number_parser(0),
        default=_DEFAULT_CHANGED_CASE_LIMIT,
        metavar="N",
        help=f"number of changed cases to show (default: {_DEFAULT_CHANGED_CASE_LIMIT})",
    )
    parser.add_argument("--check", metavar="NAME", help="show the cases that changed on this check")


def run_runs_command(arguments: Namespace) -> None:
    """List the recorded runs, the latest first."""
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.reports.runs import build_run_list_report

    with open_history() as history:
        listed_runs = history.list_runs(_resolve_limit(arguments))
        partial_ids = history.list_partial_run_ids()
        report = build_run_list_report(listed_runs, history.count_runs(), partial_ids)
        emit_report(report, arguments)


def run_show_command(arguments: Namespace) -> None:
    """Show a recorded run, or the trace of one of its cases."""
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.reports.runs import build_run_report
    from ubench_tasks.reports.trace import build_trace_report

    with open_history() as history:
        if arguments.case:
            run = history.get_finished_run(arguments.run)
            report = build_trace_report(run.results, arguments.case)
        else:
            run = history.get_run(arguments.run)
            report = build_run_report(run, arguments.failures, arguments.details)
        emit_report(report, arguments)


def run_compare_command(arguments: Namespace) -> None:
    """Show the paired difference between two runs, and the cases that changed."""
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.reports.comparison import build_comparison_report

    with open_history() as history:
        run_a = history.get_finished_run(arguments.a)
        run_b = history.get_finished_run(arguments.b)
        report = build_comparison_report(history, run_a, run_b, arguments.check, arguments.flips)
        emit_report(report, arguments)


def run_leaderboard_command(arguments: Namespace) -> None:
    """Rank the recorded models, prompts and checkpoints. With --model, run those first."""
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.reports.leaderboard import build_leaderboard_report

    limit = _resolve_limit(arguments)
    benchmark_names = _run_requested_models(arguments)
    with open_history() as history:
        benchmark_names = benchmark_names or _resolve_benchmark_names(arguments, history)
        report = build_leaderboard_report(history, benchmark_names, arguments.check, limit)
        emit_report(report, arguments)


def run_health_command(arguments: Namespace) -> None:
    """List the cases that never fail, always fail or are flaky, and too easy benchmarks."""
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.reports.health import build_health_report

    with open_history() as history:
        benchmark_names = _resolve_benchmark_names(arguments, history)
        limit = _resolve_limit(arguments)
        report = build_health_report(history, benchmark_names, arguments.check, limit)
        emit_report(report, arguments)


def run_report_command(arguments: Namespace) -> None:
    """Write one report of the leaderboard, trend, health and last run; by default as HTML."""
    from ubench_tasks.files.project import ensure_state_directory
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.reports.overview import build_overview_report

    uses_default_file = not arguments.format and not arguments.out
    with open_history() as history:
        report = build_overview_report(
            history,
            _resolve_benchmark_names(arguments, history),
            arguments.check,
            _DEFAULT_LIMIT,
            include_trend=uses_default_file or resolve_output_format(arguments) == "html",
        )
        if uses_default_file:
            arguments.out = ensure_state_directory() / "report.html"
            arguments.overwrite = True
        emit_report(report, arguments)


def _resolve_limit(arguments: Namespace) -> int | None:
    """Return how many items a report lists: `--top` from `arguments`, if it is set.

    The default is 20, or None (all items) for JSON and CSV output.
    """
    return arguments.top or (_DEFAULT_LIMIT if is_human_readable(arguments) else None)


def _resolve_benchmark_names(arguments: Namespace, history: History) -> list[str]:
    """Return the names of the benchmarks that `arguments.benchmarks` refers to; [] for none.

    Names that occur in the run `history` come first, unchanged. Any other item is resolved as a
    benchmark, group or file of the project, which raises `UbenchError` if it is unknown.
    """
    recorded_names = history.list_benchmark_names()
    benchmark_names = [name for name in arguments.benchmarks if name in recorded_names]
    references = [name for name in arguments.benchmarks if name not in recorded_names]
    if references:
        from ubench_tasks.benchmarks import discovery

        benchmark_names += [benchmark.name for benchmark in discovery.find_benchmarks(references)]
    return benchmark_names


def _run_requested_models(arguments: Namespace) -> list[str]:
    """Run every `--model` in `arguments` with every `--system` prompt, for a leaderboard.

    Print each run's id to standard error, and return the benchmark names. With neither option, run
    nothing and return [], or raise `UbenchError` if another model option is set.
    """
    if not arguments.model and not arguments.system:
        for option_name in _LEADERBOARD_RUN_OPTIONS:
            if vars(arguments).get(option_name):
                raise UbenchError(
                    f"{options.format_flag(option_name)} requires --model or --system"
                )
        return []

    from ubench_tasks.config.run_config import RunConfig
    from ubench_tasks.runner.multi_model import iter_model_runs
    from ubench_tasks.runner.plan import get_benchmark_references

    benchmarks = get_benchmark_references(arguments.benchmarks)
    keywords = options.get_option_values(arguments, options.TARGET_OPTIONS, options.JUDGE_OPTIONS)
    model_names = keywords.pop("model") or [None]
    system_paths = arguments.system or [None]
    with show_progress() as on_progress:
        keywords |= {"cache": not arguments.no_cache, "progress": on_progress}
        run_config = RunConfig.from_keywords(keywords)
        for run, system_path in iter_model_runs(benchmarks, run_config, model_names, system_paths):
            print(f"{run.id}: {run.model} {system_path or ''}".rstrip(), file=sys.stderr)
    return list(run.benchmarks)
