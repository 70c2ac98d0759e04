"""Runs coroutines on a background event loop, and passes their results to synchronous code."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache

from ubench_tasks.records import Reply, Request

DEFAULT_CONCURRENCY = 8
DEFAULT_TIMEOUT = 120.0
_CLEANUP_TIMEOUT_SECONDS = 10


def describe_timeout(timeout: float) -> str:
    """Return the error message for a call that exceeded `timeout` seconds."""
    return f"the call timed out after {timeout:g} s"


@cache
def _get_background_loop() -> asyncio.AbstractEventLoop:
    """Return the shared event loop for HTTP calls, started on a daemon thread on first use.

    There is one for the process, because a client that is kept between calls binds to its loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ubench-calls", daemon=True).start()
    return loop


def run_coroutine[Value](coroutine: Coroutine[object, None, Value]) -> Value:
    """Run `coroutine` on the background loop, and block until it returns its result."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_background_loop()).result()


def iter_completed[Resource](
    generate_reply: Callable[[Request, Resource], Awaitable[Reply]],
    requests: Sequence[Request],
    concurrency: int,
    open_resource: Callable[[], AbstractAsyncContextManager[Resource]],
) -> Iterator[tuple[int, Reply]]:
    """Yield the index and reply of each of `requests` as it completes, `concurrency` at a time.

    All calls of `generate_reply` share what `open_resource` opens. If one of them raises, the rest
    are cancelled and the exception propagates.
    """
    completed_replies: queue.SimpleQueue[tuple[int, Reply] | None] = queue.SimpleQueue()
    pending_requests = enumerate(requests)
    workers_stopped = threading.Event()

    async def run_worker(resource: Resource) -> None:
        """Take pending requests one at a time, and queue their replies."""
        for index, request in pending_requests:
            completed_replies.put((index, await generate_reply(request, resource)))

    async def run_workers() -> None:
        """Run all workers on one resource, then queue None to mark the end.

        There are at most `concurrency` workers. The first exception of one cancels the others and
        is raised. The end is marked, and `workers_stopped` set, even then.
        """
        try:
            async with open_resource() as resource, asyncio.TaskGroup() as task_group:
                for _ in range(min(concurrency, len(requests))):
                    task_group.create_task(run_worker(resource))
        except ExceptionGroup as error_group:
            raise error_group.exceptions[0] from None
        finally:
            completed_replies.put(None)
            workers_stopped.set()

    workers_future = asyncio.run_coroutine_threadsafe(run_workers(), _get_background_loop())
    try:
        yield from iter(completed_replies.get, None)
        workers_future.result()
    finally:
        workers_future.cancel()
        workers_stopped.wait(_CLEANUP_TIMEOUT_SECONDS)  # lets the post-requests finish
