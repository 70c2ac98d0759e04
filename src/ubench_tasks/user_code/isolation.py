"""The boundary to the user's code: its exceptions, and its calls of `os.chdir` and `os.fork`."""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ubench_tasks.errors import describe_exception

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"
_MAX_TRACEBACK_FRAMES = 40


def is_interrupt(error: BaseException) -> bool:
    """Return whether `error` is a `KeyboardInterrupt`, or an exception group that contains one.

    Only that stops a run. Any other exception is an error of one case.
    """
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(KeyboardInterrupt) is not None
    return isinstance(error, KeyboardInterrupt)


def describe_with_location(error: BaseException) -> str:
    """Return a one-line description of `error`, followed by "(FILE:LINE)".

    The location is the innermost frame in user code, or else in a library. It is omitted if all
    frames are in this package.
    """
    import traceback  # every command imports this module, and `traceback` takes 10 ms

    locations = [
        (frame.f_code.co_filename, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY)
    ]
    if not locations:
        return describe_exception(error)
    user_locations = [location for location in locations if not _is_library_file(location[0])]
    filename, line_number = (user_locations or locations)[-1]
    filename = filename.removeprefix(USER_DIRECTORY.get_caller_directory() + os.sep)
    return f"{describe_exception(error)} ({filename}:{line_number})"


def _is_library_file(filename: str) -> bool:
    """Return whether `filename` belongs to an installed package or the standard library."""
    is_installed = "site-packages" in filename or "dist-packages" in filename
    return is_installed or filename.startswith((sysconfig.get_path("stdlib"), "<frozen"))


def format_user_traceback(error: BaseException) -> str:
    """Return the traceback of `error`, limited to the last 40 frames outside this package."""
    import traceback

    traceback_summary = traceback.TracebackException.from_exception(
        error, lookup_lines=False, compact=True
    )
    user_frames = [
        frame
        for frame in traceback_summary.stack
        if not frame.filename.startswith(_PACKAGE_DIRECTORY)
    ]
    traceback_summary.stack[:] = user_frames[-_MAX_TRACEBACK_FRAMES:]
    return "".join(traceback_summary.format()).rstrip()


@contextmanager
def exit_forked_child() -> Iterator[None]:
    """End a child process that was forked inside the block, when the child leaves the block.

    Its exit status is that of a `SystemExit`, 1 for any other exception, and else 0. The parent is
    unaffected.
    """
    parent_pid = os.getpid()
    exit_status = 0
    try:
        yield
    except SystemExit as error:
        exit_status = error.code if isinstance(error.code, int) else int(error.code is not None)
        raise
    except BaseException:
        exit_status = 1
        raise
    finally:
        if os.getpid() != parent_pid:
            with suppress(OSError, ValueError):
                sys.stderr.flush()
            os._exit(exit_status)


class _UserDirectory:
    """A reentrant context in which the working directory is the one that user code last chose.

    Outside the context, the working directory is the caller's.
    """

    def __init__(self) -> None:
        """Create a reentrant context that confines the effect of `os.chdir` to user code."""
        self._lock = threading.Lock()
        self._depth = 0
        self._caller_directory = ""
        self._user_directories: dict[str, str] = {}

    def __enter__(self) -> None:
        """On the outermost entry, change to the directory that user code last chose, if any."""
        with self._lock:
            if self._depth == 0:
                self._caller_directory = _get_working_directory()
                if user_directory := self._user_directories.pop(self._caller_directory, None):
                    with suppress(OSError):
                        os.chdir(user_directory)
            self._depth += 1

    def __exit__(self, *exception_info: object) -> None:
        """On the outermost exit, record user code's directory and restore the caller's."""
        with self._lock:
            self._depth -= 1
            if (
                self._depth == 0
                and (directory := _get_working_directory()) != self._caller_directory
            ):
                self._user_directories[self._caller_directory] = directory
                with suppress(OSError):
                    os.chdir(self._caller_directory)

    @property
    def is_entered(self) -> bool:
        """Whether any thread is in this context, which applies user code's working directory."""
        return self._depth > 0

    def get_caller_directory(self) -> str:
        """Return the working directory without the effect of any `os.chdir` in user code.

        Inside this context it is the directory at entry, and outside it the current one.
        """
        return self._caller_directory if self.is_entered else _get_working_directory()

    def reset(self) -> None:
        """Forget the directories that user code chose, so that it starts in the caller's again."""
        self._user_directories.clear()


def _get_working_directory() -> str:
    """Return the working directory, or "" if it has been deleted."""
    try:
        return os.getcwd()  # noqa: PTH109
    except OSError:
        return ""


USER_DIRECTORY = _UserDirectory()


@contextmanager
def isolate_user_code() -> Iterator[None]:
    """Run the block as user code, whose `os.chdir` and `os.fork` must not affect the caller.

    The working directory is restored afterwards, and a forked child exits when it leaves the block.
    """
    with USER_DIRECTORY, exit_forked_child():
        yield
