"""Reserves standard output for the report, by sending user code's output to standard error."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

from ubench_tasks.user_code.isolation import USER_DIRECTORY

_STDOUT = 1
_STDERR = 2


@contextmanager
def redirect_to_stderr() -> Iterator[None]:
    """Within the context, redirect standard output to standard error.

    This covers `sys.stdout`, and file descriptor 1, which subprocesses and C code use.
    """
    sys.stdout.flush()
    saved_descriptor = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _try_flush(sys.__stdout__)
        os.dup2(saved_descriptor, _STDOUT)
        os.close(saved_descriptor)


class _MainThreadOutput:
    """A stream proxy: `stdout` for ubench's code on the main thread, and else standard error."""

    def __init__(self, stdout: TextIO) -> None:
        """Wrap `stdout`, the real standard output."""
        self._stdout = stdout

    def __getattr__(self, attribute_name: str) -> object:
        """Look up `attribute_name` on standard output, or on standard error for user code.

        Every thread other than the main one counts as user code.
        """
        is_main_thread = threading.current_thread() is threading.main_thread()
        is_report = is_main_thread and not USER_DIRECTORY.is_entered
        return getattr(self._stdout if is_report else sys.stderr, attribute_name)


@contextmanager
def reserve_stdout() -> Iterator[None]:
    """Within the context, let only ubench's code on the main thread write to `sys.stdout`.

    User code and other threads write to standard error. On exit, standard output is flushed and
    then permanently redirected to standard error, so that leftover threads and exit handlers cannot
    write into the report.
    """
    for descriptor, stream_name in ((_STDOUT, "stdout"), (_STDERR, "stderr")):
        if getattr(sys, stream_name) is None:  # The process was started with it closed.
            _discard_output(descriptor)
            setattr(sys, stream_name, _open_unbuffered_stream(descriptor))
    stdout = sys.stdout
    sys.stdout = _MainThreadOutput(stdout)
    try:
        yield
    finally:
        for descriptor, stream in ((_STDOUT, stdout), (_STDERR, sys.stderr)):
            if not _try_flush(stream):
                _discard_output(descriptor)
                _try_flush(stream)
        os.dup2(_STDERR, _STDOUT)
        # Python aborts at exit if a daemon thread holds the lock of a buffered standard stream.
        sys.stdout = sys.stderr = _open_unbuffered_stream(_STDERR)


def _discard_output(descriptor: int) -> None:
    """Redirect the file `descriptor` to the null device."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _open_unbuffered_stream(descriptor: int) -> TextIO:
    """Return an unbuffered text stream on `descriptor`, which it leaves open."""
    raw_file = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw_file, errors="backslashreplace", write_through=True)


def _try_flush(stream: TextIO | None) -> bool:
    """Flush `stream`; return False on `OSError` or `ValueError`, else True, even for None."""
    with suppress(OSError, ValueError):
        if stream:
            stream.flush()
        return True
    return False
