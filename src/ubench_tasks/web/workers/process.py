"""A subprocess that executes tasks for the server, and both ends of the protocol between them.

A task is a pickled callable on the worker's standard input. The worker answers on its standard
output with any number of progress messages, and then the task's result or error.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from io import TextIOWrapper
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, Literal, NoReturn, cast

from ubench_tasks.errors import UbenchError
from ubench_tasks.user_code.shutdown import limit_exit_time

PERSISTENT_FLAG = "--persistent"
_STDIN, _STDOUT, _STDERR = 0, 1, 2
_SEND_LOCK = threading.Lock()

type _MessageKind = Literal["progress", "result", "error"]


class WorkerExitedError(Exception):
    """The worker process exited before it had finished its task."""


class WorkerProcess:
    """The server's handle on a worker, which executes one task at a time.

    A worker that `is_persistent` keeps its state between tasks, prints to the server's standard
    error, and exits with the server. Any other one executes a single task, even if the server
    dies, and discards the task's output and return value.
    """

    def __init__(self, *, is_persistent: bool) -> None:
        """Start a Python subprocess that executes pickled tasks, which it receives through a pipe.

        If `is_persistent`, it executes any number of tasks and shares the server's standard error.
        Otherwise it executes one, and its output is discarded.
        """
        # -P keeps the project's files from shadowing installed packages.
        command = [sys.executable, "-P", "-m", "ubench_tasks.web.workers"]
        if is_persistent:
            command.append(PERSISTENT_FLAG)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if is_persistent else subprocess.DEVNULL,
        )
        self._task_stream = cast(IO[bytes], self._process.stdin)
        self._message_stream = cast(IO[bytes], self._process.stdout)
        self._is_persistent = is_persistent
        self.progress = (0, 0)
        """The numbers of completed calls and of all calls that the current task has reported."""

    @property
    def is_alive(self) -> bool:
        """Whether the process is still running."""
        return self._process.poll() is None

    def submit_task[Value](self, task: Callable[[], Value]) -> Future[Value]:
        """Send the picklable `task` to the worker process, reset `progress`, and return a future.

        The previous task must have finished. The result is None unless the worker is persistent.
        The future raises the task's `UbenchError`, a `RuntimeError` with the traceback of any other
        exception, or `WorkerExitedError`.
        """
        future: Future[Value] = Future()
        self.progress = (0, 0)
        exchange_arguments = (pickle.dumps(task), future)
        threading.Thread(target=self._run_task, args=exchange_arguments, daemon=True).start()
        return future

    def wait_for_exit(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for the process to exit, and return whether it has."""
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        return True

    def terminate(self) -> None:
        """Send SIGTERM to the worker process, without waiting for it to exit."""
        self._process.terminate()

    def kill(self) -> None:
        """Kill the process, and wait until it has exited."""
        self._process.kill()
        self._process.wait()

    def _run_task[Value](self, pickled_task: bytes, future: Future[Value]) -> None:
        """Send `pickled_task` to the worker, wait, and set its result or exception on `future`.

        A broken pipe becomes `WorkerExitedError`. The pipes are closed in that case, and after the
        single task of a non-persistent worker.
        """
        try:
            pickle.dump(pickled_task, self._task_stream)
            self._task_stream.flush()
            message_kind, payload = self._receive_outcome()
        except OSError, EOFError, pickle.UnpicklingError:
            message_kind, payload = "error", WorkerExitedError()
        except Exception as error:  # The result cannot be unpickled in this process.
            message_kind, payload = "error", error
        if not self._is_persistent or isinstance(payload, WorkerExitedError):
            self._message_stream.close()
            with suppress(OSError):
                self._task_stream.close()
        if message_kind == "error":
            future.set_exception(payload)
        else:
            future.set_result(payload)

    def _receive_outcome(self) -> tuple[_MessageKind, Any]:
        """Block until the worker's task ends, and return ("result", value) or ("error", exception).

        Each progress message that arrives meanwhile updates `progress`.
        """
        while True:
            message_kind, payload = pickle.loads(pickle.load(self._message_stream))
            if message_kind != "progress":
                return message_kind, payload
            self.progress = payload


def serve_tasks(*, is_persistent: bool) -> None:
    """Run a worker process: execute pickled tasks from standard input, and send back each outcome.

    If `is_persistent`, continue until the server closes the pipe, which ends the process. Otherwise
    execute one task, without sending its return value, and limit the time that process exit may
    take.
    """
    task_stream, _ = _get_server_streams()
    if not is_persistent:
        limit_exit_time()
        _execute_task(pickle.load(task_stream), sends_result=False)
        return
    pickled_tasks: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive_tasks, args=(task_stream, pickled_tasks), daemon=True).start()
    while True:
        _execute_task(pickled_tasks.get(), sends_result=True)


def report_progress(completed_count: int, total_count: int) -> None:
    """Report to the server that the task has made `completed_count` of `total_count` calls."""
    _send_message("progress", (completed_count, total_count))


@cache
def _get_server_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return this worker's binary pipes from and to the server, as (tasks, messages).

    The first call duplicates them from standard input and output. It then redirects standard input
    to the null device and standard output to standard error, so that user code cannot corrupt the
    protocol.
    """
    task_stream = os.fdopen(os.dup(_STDIN), "rb")
    message_stream = os.fdopen(os.dup(_STDOUT), "wb")
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return task_stream, message_stream


def _receive_tasks(task_stream: IO[bytes], pickled_tasks: SimpleQueue[bytes]) -> NoReturn:
    """Put each task from `task_stream` into `pickled_tasks`, and exit the process at its end.

    The stream ends when the server dies, so a running task is not awaited.
    """
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            pickled_tasks.put(pickle.load(task_stream))
    os._exit(1)


def _execute_task(pickled_task: bytes, *, sends_result: bool) -> None:
    """Unpickle and call `pickled_task`, and send the outcome to the server.

    The outcome is the return value if `sends_result`, and else None. A `UbenchError` is sent as it
    is, and any other exception as a `RuntimeError` with its traceback.
    """
    try:
        return_value = pickle.loads(pickled_task)()
        _send_message("result", return_value if sends_result else None)
    except UbenchError as error:
        _send_message("error", error)
    except BaseException:
        _send_message("error", RuntimeError(traceback.format_exc()))


def _send_message(message_kind: _MessageKind, payload: object) -> None:
    """Pickle `payload` and send it from this worker to the server, as a `message_kind` message.

    The kind is "progress", "result" or "error". This is thread-safe, and does nothing if the server
    has exited.
    """
    # Pickled twice, so that a payload which fails to load does not corrupt the stream.
    frame = pickle.dumps(pickle.dumps((message_kind, payload)))
    _, message_stream = _get_server_streams()
    with _SEND_LOCK, suppress(OSError):
        message_stream.write(frame)
        message_stream.flush()
