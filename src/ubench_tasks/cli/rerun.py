"""The commands that change the history: `resume`, `restart`, `rescore`, `delete`, `import-runs`."""

from argparse import Namespace
from copy import replace
from pathlib import Path
from typing import Literal

from ubench_tasks.cli.arguments import (
    RUN_ID_ARGUMENT,
    Subparsers,
    add_command,
    add_options,
    build_run_config,
    show_progress,
)
from ubench_tasks.cli.run_output import add_run_output_options, prepare_output_files, report_run
from ubench_tasks.config import options


def register_commands(subparsers: Subparsers) -> None:
    """Add `resume`, `restart`, `rescore`, `delete` and `import-runs` to `subparsers`."""
    for command_name, handler in (("resume", run_resume_command), ("restart", run_restart_command)):
        parser = add_command(subparsers, command_name, handler)
        parser.add_argument("run", nargs="?", default="last", **RUN_ID_ARGUMENT)
        add_run_output_options(parser)
        add_options(parser, "model overrides", options.TARGET_OPTIONS)
        add_options(parser, "judge overrides", options.JUDGE_OPTIONS)

    parser = add_command(subparsers, "rescore", run_rescore_command)
    parser.add_argument("run", nargs="?", default="last", **RUN_ID_ARGUMENT)
    add_run_output_options(parser)
    parser.add_argument("--run-id", metavar="ID", help="id of the new run")
    add_options(parser, "judge overrides", options.JUDGE_OPTIONS)

    parser = add_command(subparsers, "delete", run_delete_command)
    parser.add_argument("runs", nargs="+", **RUN_ID_ARGUMENT)

    parser = add_command(subparsers, "import-runs", run_import_runs_command)
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="lm-eval's output directory, or a results or samples file in it",
    )
    parser.add_argument(
        "--assume-complete",
        action="store_true",
        help="treat a reply without a logged finish reason as not truncated",
    )
    add_options(parser, "judge", options.JUDGE_OPTIONS)


def run_resume_command(arguments: Namespace) -> int:
    """Finish an interrupted run, generating only the missing replies."""
    return _rerun_and_report(arguments, "resume")


def run_restart_command(arguments: Namespace) -> int:
    """Repeat a run under the same id, on the current files. The old results are kept as ID.1."""
    return _rerun_and_report(arguments, "restart")


def _rerun_and_report(arguments: Namespace, mode: Literal["resume", "restart"]) -> int:
    """Rerun the stored run `arguments.run`, output its report, and return the exit code.

    `mode` "resume" generates only the missing replies; "restart" repeats the run. Model and judge
    options in `arguments` override the stored ones.
    """
    from ubench_tasks.runner.rerun import rerun_benchmarks

    prepare_output_files(arguments)
    overrides = build_run_config(arguments, options.TARGET_OPTIONS, options.JUDGE_OPTIONS)
    with show_progress() as on_progress:
        run = rerun_benchmarks(arguments.run, mode, replace(overrides, progress=on_progress))
    return report_run(run, arguments)


def run_rescore_command(arguments: Namespace) -> int:
    """Apply the current checks, answers and gates to a run's replies, without calling its model."""
    from ubench_tasks.runner.rerun import rescore_run

    prepare_output_files(arguments)
    config = build_run_config(arguments, options.JUDGE_OPTIONS)
    with show_progress() as on_progress:
        config = replace(config, run_id=arguments.run_id, progress=on_progress)
        run = rescore_run(arguments.run, config)
    return report_run(run, arguments)


def run_delete_command(arguments: Namespace) -> None:
    """Delete runs from the history."""
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.history.writer import delete_run

    with open_history() as history:
        # A deletion changes the meaning of `last~1`, so all references are resolved first.
        runs = [history.get_run(run_reference) for run_reference in arguments.runs]
        for run in runs:
            delete_run(history, run.id)
            print(f"Deleted {run.id}")


def run_import_runs_command(arguments: Namespace) -> None:
    """Add runs of lm_eval --log_samples to the history."""
    from ubench_tasks.bridges.lm_eval_import import find_results_files, import_lm_eval_run
    from ubench_tasks.targets.pool import TargetPool

    pool = TargetPool(build_run_config(arguments, options.JUDGE_OPTIONS))
    results_paths = [
        results_path
        for input_path in arguments.paths
        for results_path in find_results_files(input_path)
    ]
    for results_path in results_paths:
        print(import_lm_eval_run(results_path, pool, assumes_complete=arguments.assume_complete))
