"""Reports the files that change on disk, for `ubench watch`."""

from collections.abc import Collection, Iterator
from pathlib import Path

from watchfiles import DefaultFilter, watch

from ubench_tasks.files import project

_DEBOUNCE_MILLISECONDS = 15
"""An editor may take several steps to save a file."""
_POLL_TIMEOUT_MILLISECONDS = 100


def iter_file_changes(directories: Collection[Path]) -> Iterator[set[Path]]:
    """Yield an empty set once `directories` are being watched, then each batch of changed files.

    It blocks between batches and never ends. Directories and ubench's own state directory are
    ignored.
    """
    event_batches = watch(
        *directories,
        watch_filter=DefaultFilter(ignore_paths=[project.get_state_directory().resolve()]),
        step=_DEBOUNCE_MILLISECONDS,
        rust_timeout=_POLL_TIMEOUT_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    next(event_batches)
    yield set()
    for events in event_batches:
        changed_paths = {Path(path_text) for _, path_text in events if not Path(path_text).is_dir()}
        if changed_paths:
            yield changed_paths
