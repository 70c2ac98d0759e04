"""Prevents user code from ending the process with status 0 before there is a verdict."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_INCONCLUSIVE_STATUS = 3
_ORIGINAL_EXIT = os._exit
_GUARDED_PIDS: list[int] = []
"""The id of this process, once for each active guard. A forked child is not guarded."""


def _exit_guarded(status: int) -> NoReturn:
    """End the process at once with `status`, as a replacement for `os._exit`.

    While `guard_process_exit` is active in this process, status 0 becomes 3 (inconclusive) with a
    message on standard error, so that an early exit is not taken for a pass.
    """
    if status == 0 and os.getpid() in _GUARDED_PIDS:
        os.write(2, b"ubench: os._exit(0) was called before there was a verdict\n")
        status = _INCONCLUSIVE_STATUS
    _ORIGINAL_EXIT(status)


@contextmanager
def _guard_c_exit() -> Iterator[None]:
    """Make `exit(0)` in C code during the block end the process with status 3 (inconclusive).

    This does nothing inside another guard, without glibc (no other C library passes the status to a
    handler), or outside the main thread (no other can remove the handler before the interpreter
    ends).
    """
    if _GUARDED_PIDS or threading.current_thread() is not threading.main_thread():
        yield
        return
    import ctypes

    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "gnu_get_libc_version"):
        yield
        return

    guarded_pid: int | None = os.getpid()

    def handle_exit(argument: object, status: int) -> None:
        """As a C exit handler, replace the exit `status` 0 with 3, and warn on standard error.

        Do nothing for another status, in a forked child, or after the guard has ended. `argument`
        is unused.
        """
        if status == 0 and os.getpid() == guarded_pid:
            os.write(2, b"ubench: C code called exit(0) before there was a verdict\n")
            _ORIGINAL_EXIT(_INCONCLUSIVE_STATUS)

    c_handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)(handle_exit)
    dso_handle = ctypes.cast(c_handler, ctypes.c_void_p)
    libc["__cxa_atexit"](c_handler, None, dso_handle)
    try:
        yield
    finally:
        guarded_pid = None
        libc["__cxa_finalize"](dso_handle)  # calls the handler, now a no-op, and removes it


@contextmanager
def guard_process_exit() -> Iterator[None]:
    """Turn `os._exit(0)` and C's `exit(0)` during the block into status 3 (inconclusive).

    User code then cannot end the process as if the run had passed. `os._exit` remains patched
    afterwards, but behaves normally.
    """
    os._exit = _exit_guarded  # never restored, as the user's modules may have imported it
    with _guard_c_exit():
        _GUARDED_PIDS.append(os.getpid())
        try:
            yield
        finally:
            _GUARDED_PIDS.pop()
