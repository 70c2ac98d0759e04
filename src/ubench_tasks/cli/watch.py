"""`ubench watch`."""

import json
import sys
import time
from argparse import Namespace
from copy import replace
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import (
    Subparsers,
    add_benchmarks_argument,
    add_command,
    add_options,
    add_report_size_options,
    build_run_config,
    show_progress,
)
from ubench_tasks.config import options
from ubench_tasks.errors import UbenchError

if TYPE_CHECKING:
    from ubench_tasks.runner.watch import WatchSession

_OPTION_GROUPS = options.OPTION_GROUPS | {
    "selection": {
        name: option for name, option in options.SELECTION_OPTIONS.items() if name != "changed"
    }
}


def register_commands(subparsers: Subparsers) -> None:
    """Add `ubench watch` to `subparsers`."""
    parser = add_command(subparsers, "watch", run_watch_command)
    add_benchmarks_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one line of JSON after each run")
    add_report_size_options(parser)
    for title, table in _OPTION_GROUPS.items():
        add_options(parser, title, table)


def run_watch_command(arguments: Namespace) -> None:
    """Run benchmarks, keep their models loaded, and rerun those that a saved file affects."""
    from ubench_tasks.runner.file_changes import iter_file_changes
    from ubench_tasks.runner.watch import WatchSession

    config = build_run_config(arguments, *_OPTION_GROUPS.values())
    session = WatchSession(arguments.benchmarks, config)
    for changed_paths in iter_file_changes(session.find_watched_directories()):
        is_first_run = not changed_paths
        if not is_first_run and not session.record_changes(changed_paths):
            continue
        start_time = time.time()
        try:
            _run_and_report(session, arguments)
        except UbenchError as error:
            print(f"ubench: {error}", file=sys.stderr)
        if is_first_run:
            print("Watching for saves. Stop with Ctrl-C.", file=sys.stderr)
        sys.stdout.flush()
        session.record_run_interval(start_time)


def _run_and_report(session: WatchSession, arguments: Namespace) -> None:
    """Run the benchmarks of `session` that changed files affect, and print the outcome.

    That is JSON if `arguments.json` is set, and otherwise a full report for the first run and the
    changed cases for later ones. The first run also warms up local models.
    """
    from ubench_tasks.records.serialization import serialize_run
    from ubench_tasks.reports import terminal
    from ubench_tasks.reports.progress import print_regression
    from ubench_tasks.reports.result_changes import iter_change_blocks
    from ubench_tasks.reports.result_tables import iter_run_blocks

    previous_results = dict(session.results)
    with show_progress() as on_progress:
        config = replace(session.config, progress=on_progress, on_regression=print_regression)
        run = session.run_affected_benchmarks(config)
        if not previous_results:
            session.warm_up_models()
    if run is None:
        return
    if arguments.json:
        print(json.dumps(serialize_run(run)))
    elif previous_results:
        print()
        terminal.print_blocks(iter_change_blocks(run, previous_results, arguments.failures))
    else:
        terminal.print_blocks(iter_run_blocks(run, arguments.failures, arguments.details))
