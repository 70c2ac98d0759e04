"""Progress and early regressions of a running benchmark, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ubench_tasks.config.run_config import ProgressCallback
from ubench_tasks.records import Attempt
from ubench_tasks.reports.document import sanitize_text, truncate_text

_MAX_QUESTION_LENGTH = 80


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback | None]:
    """Yield a callback that updates a progress bar, or None if stderr is not a terminal.

    The bar appears only once there is a call to make, and disappears on exit.
    """
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
    task_id = bar.add_task("Working", total=None)

    def update_bar(completed_count: int, total_count: int) -> None:
        """Show that `completed_count` of `total_count` calls are done; 0 starts the bar."""
        bar.update(task_id, completed=completed_count, total=total_count)
        if not completed_count:
            bar.start()

    try:
        yield update_bar
    finally:
        bar.stop()


def print_regression(benchmark_name: str, attempt: Attempt) -> None:
    """Print to stderr that the case of `attempt` has regressed, with the failed checks."""
    reasons = "; ".join(f"{name}: {attempt.scores[name].reason}" for name in attempt.failed_checks)
    question = truncate_text(attempt.case.question, _MAX_QUESTION_LENGTH)
    message = f"worse: {benchmark_name} {attempt.case.id} {question!r}: {truncate_text(reasons)}"
    print(sanitize_text(message), file=sys.stderr, flush=True)
