"""Runs concurrent calls of a user's function under a timeout that the function cannot block.

The calls share one event loop, since clients that users keep between calls bind to a loop. The
calling thread enforces the timeout, and replaces that loop if a call blocks it.
"""

import asyncio
import os
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from time import perf_counter
from typing import cast

from ubench_tasks.targets.concurrency import describe_timeout
from ubench_tasks.targets.function_streams import LimitError
from ubench_tasks.user_code.isolation import exit_forked_child

_CANCEL_GRACE_SECONDS = 0.25
"""How long a cancelled call may take to end, before the next one starts without it."""

type AsyncCall = Callable[[], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class CallOutcome:
    """The `value` that a call returned, or the `error` that it raised."""

    value: object = None
    error: BaseException | None = None


def capture_outcome(function: Callable[[], object]) -> CallOutcome:
    """Call `function` on this thread, and return its value or any exception that it raises."""
    try:
        with exit_forked_child():
            return CallOutcome(function())
    except BaseException as error:
        return CallOutcome(error=error)


async def run_in_thread[Value](function: Callable[[], Value]) -> Value:
    """Call `function` on a daemon thread, so that a call that hangs cannot block the exit."""
    outcome_future: Future[CallOutcome] = Future()
    outcome_future.set_running_or_notify_cancel()
    threading.Thread(
        target=lambda: outcome_future.set_result(capture_outcome(function)), daemon=True
    ).start()
    outcome = await asyncio.wrap_future(outcome_future)
    if outcome.error is not None:
        raise outcome.error
    return cast(Value, outcome.value)


def iter_outcomes(
    calls: Sequence[AsyncCall], concurrency: int, timeout: float
) -> Iterator[tuple[int, CallOutcome]]:
    """Yield the index and outcome of each of `calls` as it ends or exceeds `timeout` seconds.

    Up to `concurrency` run at a time on a background event loop. An outcome has the value or the
    exception, which is `LimitError` for a timeout. Closing the iterator cancels the running calls.
    """
    executor = _CallExecutor(calls, concurrency, timeout)
    executor.start_workers()
    try:
        for _ in calls:
            yield executor.wait_for_outcome()
    finally:
        if executor.cancel_running_calls():
            executor.is_loop_responsive()  # lets the cancelled calls run their `finally` blocks


@cache
def _get_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Return the cached event loop for `process_id`, started on a daemon thread on first use.

    It is keyed by process because a forked child does not inherit the loop's thread.
    """
    loop = asyncio.new_event_loop()

    def run_loop() -> None:
        """Run `loop` on this thread until it is closed.

        It is restarted after a `SystemExit` or `KeyboardInterrupt`.
        """
        while not loop.is_closed():
            # A task that raises one of these stops the loop, and its caller gets the exception.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=run_loop, name="ubench-function", daemon=True).start()
    return loop


class _CallExecutor:
    """Runs the calls of `iter_outcomes`. A call's timeout counts from the moment it starts."""

    def __init__(self, calls: Sequence[AsyncCall], concurrency: int, timeout: float) -> None:
        """Queue `calls`, to run `concurrency` at a time for up to `timeout` seconds each."""
        self._pending_calls = deque(enumerate(calls))
        self._concurrency = concurrency
        self._timeout = timeout
        self._running_tasks: dict[int, asyncio.Task[None]] = {}
        self._lock = threading.Lock()
        self._outcomes: queue.SimpleQueue[tuple[int, CallOutcome]] = queue.SimpleQueue()
        self._loop = _get_loop(os.getpid())
        self._last_progress_time = perf_counter()
        self._generation = 0
        """Workers of an earlier generation were abandoned, and must start no further call."""

    def start_workers(self) -> None:
        """Start up to `concurrency` pending calls. Each starts another when it ends."""
        self._loop = _get_loop(os.getpid())
        self._last_progress_time = perf_counter()
        for _ in range(min(self._concurrency, len(self._pending_calls))):
            self._loop.call_soon_threadsafe(self._schedule_call, self._generation)

    def _schedule_call(self, generation: int) -> None:
        """Create the task for the next pending call. This must run on the event loop.

        `generation` is the current count of worker restarts; the task does nothing after a further
        restart.
        """
        asyncio.get_running_loop().create_task(self._run_next_call(generation))

    async def _run_next_call(self, generation: int) -> None:
        """Run the next pending call, queue its outcome, and schedule the call after it.

        Do nothing if no call is pending, or if the workers were restarted since `generation`, the
        restart count when this was scheduled. A call that exceeds the timeout is cancelled, and its
        outcome is a `LimitError`. That of an abandoned call is discarded.
        """
        task = asyncio.current_task()
        assert task
        with self._lock:
            if generation != self._generation or not self._pending_calls:
                return
            call_index, call = self._pending_calls.popleft()
            self._last_progress_time = perf_counter()
            self._running_tasks[call_index] = task
        timeout_handle = task.get_loop().call_later(self._timeout, task.cancel)
        try:
            with exit_forked_child():
                outcome = CallOutcome(await call())
        except BaseException as error:
            outcome = CallOutcome(error=error)
        timeout_handle.cancel()
        if task.get_loop().time() >= timeout_handle.when():
            outcome = CallOutcome(error=LimitError(describe_timeout(self._timeout)))
        with self._lock:
            if self._running_tasks.pop(call_index, None):
                self._last_progress_time = perf_counter()
                self._outcomes.put((call_index, outcome))
                self._schedule_call(generation)

    def wait_for_outcome(self) -> tuple[int, CallOutcome]:
        """Return the index and outcome of the next call to end, or to exceed the timeout.

        It blocks. If no call starts or ends within the timeout plus a grace period, the running
        calls fail as timed out and the workers are restarted.
        """
        stall_seconds = self._timeout + _CANCEL_GRACE_SECONDS
        while True:
            deadline = self._last_progress_time + stall_seconds
            wait_seconds = min(max(deadline - perf_counter(), 0), threading.TIMEOUT_MAX)
            with suppress(queue.Empty):
                return self._outcomes.get(timeout=wait_seconds)
            if perf_counter() - self._last_progress_time >= stall_seconds:
                self._restart_workers()

    def _restart_workers(self) -> None:
        """Fail all running calls as timed out, and continue, on a new loop if it is blocked."""
        overdue_indices = self.cancel_running_calls()
        message = describe_timeout(self._timeout)
        if not self.is_loop_responsive():
            _get_loop.cache_clear()
            message += "; a call blocked the event loop"
        for call_index in overdue_indices:
            self._outcomes.put((call_index, CallOutcome(error=LimitError(message))))
        self.start_workers()

    def cancel_running_calls(self) -> list[int]:
        """Request the cancellation of all running calls, and return their indices without waiting.

        Their outcomes are discarded, and no pending call starts until `start_workers` is called
        again.
        """
        with self._lock:
            self._generation += 1
            abandoned_tasks = self._running_tasks
            self._running_tasks = {}
        for task in abandoned_tasks.values():
            self._loop.call_soon_threadsafe(task.cancel)
        return list(abandoned_tasks)

    def is_loop_responsive(self) -> bool:
        """Return whether the event loop completes an iteration within the grace period."""
        loop_responded = threading.Event()
        self._loop.call_soon_threadsafe(partial(self._loop.call_soon, loop_responded.set))
        return loop_responded.wait(_CANCEL_GRACE_SECONDS)
