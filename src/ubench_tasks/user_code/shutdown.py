"""Bounds the time for which the user's threads, child processes and exit handlers delay the exit.

pytest loads this in projects with benchmarks, so it imports nothing heavy.
"""

import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import FrameType
from typing import Any

THREAD_TIMEOUT = 5.0
EXIT_HANDLER_TIMEOUT = 30.0


class ExitTimeoutError(BaseException):
    """Interrupts a step of the interpreter's shutdown, which then goes on with the next."""


@cache
def limit_exit_time() -> None:
    """Register a hook that limits how long threads, children and exit handlers delay process exit.

    The exit status is unaffected. This does nothing on a platform without SIGURG.
    """
    if not hasattr(signal, "SIGURG"):
        return
    # Python calls these hooks in reverse order, before `atexit`. Those of executors join their
    # workers, so they must be registered before ours.
    import_module("concurrent.futures.thread")
    threading._register_atexit(_start_watchdog)  # type: ignore[attr-defined]


def _start_watchdog() -> None:
    """Start a daemon thread that interrupts a stalled interpreter shutdown with SIGURG.

    It signals after 5 seconds and then every 30. This also installs the handler, which kills child
    processes and aborts thread joins and overdue exit handlers, and a `sys.unraisablehook` that
    hides those aborts. Only a signal ends a join, and SIGURG is ignored by default, so a late one
    does no harm.
    """
    main_thread_id = threading.get_ident()
    previous_hook = sys.unraisablehook

    def report_unraisable(details: Any) -> None:
        """Pass the exception `details` to the previous `sys.unraisablehook`.

        An `ExitTimeoutError`, which deliberately aborts a shutdown step, is suppressed.
        """
        if not isinstance(details.exc_value, ExitTimeoutError):
            previous_hook(details)

    def send_signals() -> None:
        """Send SIGURG to the main thread after 5 seconds and then every 30, without returning.

        Each signal interrupts a step that delays the interpreter's shutdown.
        """
        time.sleep(THREAD_TIMEOUT)
        while True:
            signal.pthread_kill(main_thread_id, signal.SIGURG)
            time.sleep(EXIT_HANDLER_TIMEOUT)

    deadline = time.monotonic() + EXIT_HANDLER_TIMEOUT

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        """Handle the shutdown watchdog's signal by killing `multiprocessing` children.

        Raise `ExitTimeoutError` if the interrupted `frame` is joining threads, or if the deadline
        for exit handlers has passed. `signal_number` is unused.
        """
        _stop_waiting(frame, is_past_deadline=time.monotonic() > deadline)

    sys.unraisablehook = report_unraisable
    signal.signal(signal.SIGURG, handle_signal)
    threading.Thread(target=send_signals, name="ubench-exit", daemon=True).start()


def _stop_waiting(frame: FrameType | None, *, is_past_deadline: bool) -> None:
    """Unblock interpreter shutdown: kill `multiprocessing` children, and abort a stalled step.

    Raise `ExitTimeoutError` if the interrupted `frame` is joining threads, or in any case if
    `is_past_deadline`. Each action writes a warning to standard error.
    """
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child_process in multiprocessing.active_children():
            _write_warning(
                f"killing the child process {child_process.name} after {THREAD_TIMEOUT:g} s"
            )
            child_process.kill()
    join_code = threading._shutdown.__code__  # type: ignore[attr-defined]
    if frame and any(caller.f_code is join_code for caller, _ in traceback.walk_stack(frame)):
        other_threads = set(threading.enumerate()) - {threading.main_thread()}
        thread_names = ", ".join(
            sorted(thread.name for thread in other_threads if not thread.daemon)
        )
        message = f"exiting without the threads that still run after {THREAD_TIMEOUT:g} s"
        _write_warning(f"{message}: {thread_names or 'workers of an executor'}")
        raise ExitTimeoutError
    if is_past_deadline:
        _write_warning(f"interrupting an exit handler after {EXIT_HANDLER_TIMEOUT:g} s")
        raise ExitTimeoutError


def _write_warning(message: str) -> None:
    """Write "ubench: `message`" as a line to file descriptor 2, and ignore any `OSError`.

    Unlike `sys.stderr`, the descriptor is usable throughout interpreter shutdown.
    """
    with suppress(OSError):
        os.write(2, f"ubench: {message}\n".encode(errors="backslashreplace"))
