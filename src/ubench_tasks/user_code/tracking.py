"""Records which files of the project an application reads, through an audit hook.

A reply is reused only while those inputs are unchanged. A file that the application writes is an
output, and never counts. The record lasts as long as the process, since an application may keep
what it has read from one run to the next.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ubench_tasks.files import project
from ubench_tasks.user_code.named_files import find_named_files, find_tested_paths
from ubench_tasks.user_code.signatures import (
    CONTENT,
    DATABASE,
    LISTING,
    PRESENCE,
    compute_signature,
)

type FileRecord = tuple[str, str]
"""A path relative to the project, and a signature of its state: `KIND:VALUE`, or `OUTPUT`."""

OUTPUT = "output"
_CLOCK_TICK_SECONDS = 0.01
_UNTHROTTLED_POLLS = 200
_POLL_SECONDS = 0.05
_ROOT_PATH = "."
"""The project's root. It counts only by its listing, and is never an output."""
_EXIT_OUTPUTS_FILE = "written-at-exit"
_WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT
_SPAWN_EVENTS = frozenset(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"))
_LISTING_EVENTS = frozenset(("os.listdir", "os.scandir"))
_EVENTS = _SPAWN_EVENTS | _LISTING_EVENTS | {"open", "os.rename", "os.remove", "sqlite3.connect"}


class FileTracker:
    """The files that applications have used in the project at `root`."""

    def __init__(self, root: Path) -> None:
        """Create an empty record of the files under `root` that the application reads or writes."""
        self.root = root
        self._state_directory = project.get_state_directory().absolute()
        self._signatures: dict[str, str] = {}
        self._polled_signatures: dict[str, str] = {}
        """Files whose writes raise no event, each with its signature when tracking last began."""
        self.log: list[FileRecord] = []
        """Each change of a signature, in order."""
        self._poll_count = 0
        self._next_poll_time = 0.0
        self._spawn_time: float | None = None
        self.get_relative_path = lru_cache(maxsize=2**16)(self._compute_relative_path)

    @contextmanager
    def track_files(self) -> Iterator[None]:
        """Record the project files that any thread reads or writes during the block."""
        if self._polled_signatures and self not in _ACTIVE_TRACKERS:
            self._polled_signatures = {
                relative_path: self._recompute_signature(relative_path, signature)
                for relative_path, signature in self._polled_signatures.items()
            }
        _ACTIVE_TRACKERS.append(self)
        self._poll_count = 0
        try:
            yield
        finally:
            self._poll_for_writes()
            _ACTIVE_TRACKERS.remove(self)
            if self not in _ACTIVE_TRACKERS:
                self._spawn_time = None

    def record_named_files(self, module_paths: Iterable[Path]) -> None:
        """Record the files that string literals in `module_paths` name as the application's inputs.

        A change of an input invalidates cached replies. This covers uses that raise no Python audit
        event: a test whether a file exists, and a read during an import before tracking began.
        Modules outside the project are skipped.
        """
        for module_path in module_paths:
            if not (module_key := self.get_relative_path(str(module_path))):
                continue
            if module_key not in self._signatures:
                for relative_path in self._iter_new_paths(find_named_files(module_path, self.root)):
                    self._record_polled_file(relative_path, CONTENT)
            for relative_path in self._iter_new_paths(find_tested_paths(module_path, self.root)):
                self._record_read(relative_path, PRESENCE)

    def _iter_new_paths(self, paths: Iterable[Path]) -> Iterator[str]:
        """Yield the relative path of each of `paths` that is a project file not yet recorded."""
        relative_paths = (self.get_relative_path(os.path.normpath(path)) for path in paths)
        return (
            relative_path
            for relative_path in relative_paths
            if relative_path and relative_path not in self._signatures
        )

    def end_call(self, *, is_only_call: bool) -> None:
        """After a call of the application, mark each polled file that has changed as its output.

        Polled files, such as SQLite databases, are those whose writes raise no Python audit event.
        After 200 calls, they are checked at most every 50 ms. With `is_only_call`, no other call is
        running, so later modifications are no longer attributed to a subprocess of the application.
        """
        if is_only_call:
            self._spawn_time = None
        self._poll_count += 1
        if self._poll_count <= _UNTHROTTLED_POLLS or time.monotonic() > self._next_poll_time:
            self._poll_for_writes()
            self._next_poll_time = time.monotonic() + _POLL_SECONDS

    def find_outputs(self, records: Iterable[FileRecord]) -> set[str]:
        """Return the project-relative paths of the files that the application under test wrote.

        They are those of `records`, (relative path, fingerprint) pairs, whose fingerprint is the
        marker `OUTPUT`, and those that exit handlers of earlier processes wrote.
        """
        output_paths = {
            relative_path for relative_path, signature in records if signature == OUTPUT
        }
        return output_paths.union(self._read_exit_outputs())

    def is_output(self, relative_path: str) -> bool:
        """Return whether the application has written the file `relative_path`."""
        return self._signatures.get(relative_path) == OUTPUT

    def is_current(self, record: FileRecord) -> bool:
        """Return whether the file in `record`, a (relative path, signature) pair, is unchanged.

        The signature is a fingerprint of its state, such as a content hash, and is recomputed for
        the comparison.
        """
        return record[1] == self._recompute_signature(*record)

    def _recompute_signature(self, relative_path: str, signature: str) -> str:
        """Return the current fingerprint `KIND:VALUE` of the project file `relative_path`.

        `signature` is an earlier fingerprint or only a kind, such as "content" or "listing"; its
        kind is used. This read is not recorded as one by the application.
        """
        with _ignore_events():
            return compute_signature(self.root / relative_path, signature.partition(":")[0])

    def _compute_relative_path(self, absolute_path: str) -> str | None:
        """Return `absolute_path` as a POSIX path relative to the project root, or None.

        None is for a path outside the project, in the Python environment or ubench's state
        directory, or of a development tool. A `.pyc` file maps to its source file.
        """
        path = Path(absolute_path)
        if path.parent.name == "__pycache__" and path.suffix == ".pyc":
            path = Path(source_from_cache(absolute_path))
        if not path.is_relative_to(self.root):
            path = path.resolve()
        if not path.is_relative_to(self.root):
            return None
        project_path = path.relative_to(self.root)
        is_library = path.is_relative_to(sys.prefix) and not self.root.is_relative_to(sys.prefix)
        if (
            is_library
            or path.is_relative_to(self._state_directory)
            or project.is_tool_file(project_path)
        ):
            return None
        return project_path.as_posix()

    def _set_signature(self, relative_path: str, signature: str) -> None:
        """Store the fingerprint `signature` for the file `relative_path`, and append both to `log`.

        Nothing happens if it is unchanged, or if the file is marked as written by the application.
        """
        if self._signatures.get(relative_path) not in (signature, OUTPUT):
            self._signatures[relative_path] = signature
            self.log.append((relative_path, signature))

    def _record_read(self, relative_path: str, kind: str) -> None:
        """Record that the application has read `relative_path`, with a fingerprint of `kind`.

        `kind` is "content", "listing" or "presence". Nothing is recorded for a file that the
        application has written. A file modified since the application started a subprocess is
        marked as written instead.
        """
        if self.is_output(relative_path):
            return
        with suppress(OSError):
            spawn_time = self._spawn_time if relative_path != _ROOT_PATH else None
            if (
                spawn_time
                and spawn_time <= (self.root / relative_path).stat().st_mtime <= time.time()
            ):
                self._record_write(relative_path)  # by the application's subprocess
                return
        self._set_signature(relative_path, self._recompute_signature(relative_path, kind))

    def _record_write(self, relative_path: str) -> None:
        """Mark `relative_path` as written by the application, so that it invalidates no reply.

        It is no longer polled for changes. Its parent directories are marked too, since their
        listings change, and so are the `-wal`, `-shm` and `-journal` files of an SQLite database.
        """
        if self._polled_signatures.pop(relative_path, "").startswith(DATABASE):
            for suffix in ("-wal", "-shm", "-journal"):
                self._set_signature(relative_path + suffix, OUTPUT)
        for written_path in (relative_path, *map(Path.as_posix, Path(relative_path).parents[:-1])):
            self._set_signature(written_path, OUTPUT)

    def _record_polled_file(self, relative_path: str, kind: str) -> None:
        """Record `relative_path` as read by the application, and poll it for writes from now on.

        `kind` selects its fingerprint: "content" or "database". A file that has changed since it
        was last polled is marked as written instead, and one already so marked is ignored.
        """
        polled_signature = self._polled_signatures.get(relative_path)
        if polled_signature and not self.is_current((relative_path, polled_signature)):
            self._record_write(relative_path)
        if not self.is_output(relative_path):
            signature = self._recompute_signature(relative_path, kind)
            self._polled_signatures[relative_path] = signature
            self._set_signature(relative_path, signature)

    def _poll_for_writes(self) -> None:
        """Mark each polled file that has changed on disk as written by the application.

        Polled files, such as SQLite databases, are those whose writes raise no Python audit event.
        """
        for relative_path, signature in list(self._polled_signatures.items()):
            if signature != self._recompute_signature(relative_path, signature):
                self._record_write(relative_path)

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record the file access or process spawn in the `sys.audit` `event` with `arguments`.

        A project file is recorded as read or written by the application; other paths are ignored. A
        database or a file opened read-write is polled for later writes. For a spawn, the time is
        stored, so that later modifications are attributed to the subprocess.
        """
        if event in _SPAWN_EVENTS:
            self._spawn_time = time.time() - _CLOCK_TICK_SECONDS
            return
        absolute_path, is_write = _parse_event(event, arguments)
        if absolute_path is None or not (relative_path := self.get_relative_path(absolute_path)):
            return
        if relative_path == _ROOT_PATH and event not in _LISTING_EVENTS:
            return
        if is_write:
            if "__pycache__" in absolute_path:
                return
            if self not in _ACTIVE_TRACKERS:
                self._record_exit_output(relative_path)
            self._record_write(relative_path)
        elif event == "sqlite3.connect":
            self._record_polled_file(relative_path, DATABASE)
        elif event == "open" and arguments[2] & os.O_RDWR:  # it may never be written
            self._record_polled_file(relative_path, CONTENT)
        else:
            self._record_read(relative_path, LISTING if event in _LISTING_EVENTS else CONTENT)

    def _record_exit_output(self, relative_path: str) -> None:
        """Append `relative_path`, which an exit handler wrote, to the "written-at-exit" state file.

        Later processes then do not invalidate cached replies for that write, which follows the last
        saved reply. Nothing happens unless the file is recorded as read and is not yet listed.
        """
        if (
            self._signatures.get(relative_path, OUTPUT) != OUTPUT
            and relative_path not in self._read_exit_outputs()
        ):
            with (self._state_directory / _EXIT_OUTPUTS_FILE).open("a", encoding="utf-8") as file:
                file.write(f"{relative_path}\n")

    def _read_exit_outputs(self) -> list[str]:
        """Return the relative paths that exit handlers of earlier processes have written."""
        with suppress(OSError):
            return (self._state_directory / _EXIT_OUTPUTS_FILE).read_text("utf-8").splitlines()
        return []


def _parse_event(event: str, arguments: tuple[Any, ...]) -> tuple[str | None, bool]:
    """Return the absolute path in the `sys.audit` `event` with `arguments`, and if it is a write.

    A rename, whose path is the destination, and a removal are writes. The path is None for a file
    descriptor, a rename or removal relative to one, and a directory listing by the import system.
    """
    path = arguments[1 if event == "os.rename" else 0]
    if not isinstance(path, str | bytes | os.PathLike):  # a file descriptor
        return None, False
    path = os.fsdecode(path)
    if event == "sqlite3.connect":
        path = unquote(path.removeprefix("file:").partition("?")[0])
    path = os.path.abspath(path)  # noqa: PTH100
    if event == "open":
        return path, bool(arguments[2] & _WRITE_FLAGS)
    if event == "sqlite3.connect":
        return path, False
    if event in _LISTING_EVENTS:
        is_import = "importlib" in sys._getframe(3).f_globals.get("__name__", "")
        return None if is_import else path, False
    is_relative_to_descriptor = arguments[-1] not in (None, -1)
    return None if is_relative_to_descriptor else path, True


_THREAD_STATE = threading.local()
_TRACKERS: dict[Path, FileTracker] = {}
_ACTIVE_TRACKERS: list[FileTracker] = []


@contextmanager
def _ignore_events() -> Iterator[None]:
    """Suspend the tracking of this thread's file accesses (Python audit events) in the block."""
    was_ignoring = getattr(_THREAD_STATE, "is_ignoring", False)
    _THREAD_STATE.is_ignoring = True
    try:
        yield
    finally:
        _THREAD_STATE.is_ignoring = was_ignoring


def _dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass a `sys.audit` `event` for a file access or process spawn to the active file trackers.

    During interpreter shutdown, all trackers receive it. Other events, and those of a thread that
    has suspended tracking, are ignored. Exceptions from a tracker are suppressed.
    """
    if event not in _EVENTS or getattr(_THREAD_STATE, "is_ignoring", False):
        return
    is_exiting = not threading.main_thread().is_alive()
    for tracker in set(_TRACKERS.values() if is_exiting else _ACTIVE_TRACKERS):
        # An exception here would make the application's own call fail.
        with _ignore_events(), suppress(Exception):
            tracker.handle_event(event, arguments)


@cache
def _install_hook() -> None:
    """Install the `sys.addaudithook` hook that tracks file accesses, once per process."""
    sys.addaudithook(_dispatch_event)


def get_tracker() -> FileTracker:
    """Return the recorder of file accesses for the project that contains the working directory.

    The first call for a project creates it, and the first in the process installs a Python audit
    hook.
    """
    _install_hook()
    root = project.find_root()
    if root not in _TRACKERS:
        _TRACKERS[root] = FileTracker(root)
    return _TRACKERS[root]


def reset_trackers() -> None:
    """Discard every project's record of accessed files, before user code is imported again."""
    _TRACKERS.clear()
