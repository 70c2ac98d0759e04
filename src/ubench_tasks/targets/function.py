"""The user's Python function as a target."""

import inspect
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import closing
from copy import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import cast

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.files import project
from ubench_tasks.records import Reply, Request
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.responses import read_response, read_stream
from ubench_tasks.targets.base import Target
from ubench_tasks.targets.concurrency import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT
from ubench_tasks.targets.declared_identity import (
    TrackedIdentity,
    attach_tracker,
    build_declared_identity,
)
from ubench_tasks.targets.dispatch import list_source_files
from ubench_tasks.targets.function_executor import (
    CallOutcome,
    capture_outcome,
    iter_outcomes,
    run_in_thread,
)
from ubench_tasks.targets.function_inspection import (
    UserFunction,
    compute_fingerprint,
    find_definition_file,
    is_async_callable,
    list_parameter_names,
)
from ubench_tasks.targets.function_streams import (
    ChunkBuffer,
    LimitError,
    drain_async_stream,
    drain_stream,
)
from ubench_tasks.user_code.imports import has_changed_since_import, import_function, import_object
from ubench_tasks.user_code.isolation import (
    USER_DIRECTORY,
    describe_with_location,
    format_user_traceback,
    is_interrupt,
)
from ubench_tasks.user_code.tracking import get_tracker

type _AsyncResponse = Awaitable[object] | AsyncIterable[object]

_KEYWORD_GETTERS: dict[str, Callable[[Request], object]] = {
    "messages": lambda request: to_openai_messages(request.messages),
    "tools": lambda request: json.loads(request.tools or "[]"),
    "context": lambda request: (
        request.context if isinstance(request.context, str) else list(request.context)
    ),
    "response_format": lambda request: json.loads(request.response_format or "null"),
}
"""The optional parameters that a function may declare, and how each is taken from a request."""


class FunctionTarget(Target):
    """Calls `function(question)`, with each keyword of `_KEYWORD_GETTERS` that it declares.

    If its first parameter is `messages`, it gets those instead of the question.

    A synchronous function runs on the calling thread, one call after another, since it may not be
    thread-safe; with `concurrency` or `timeout`, each call gets a thread. A stream that the
    function returns is read to its end as part of the call.
    """

    accepts = ("calls",)

    def __init__(self, function: str | UserFunction, options: TargetOptions) -> None:
        """Wrap `function`, which is a callable or a `MODULE:NAME` to import.

        It receives the question, and those of `messages`, `tools`, `context` and `response_format`
        that it declares as parameters. Without `messages`, it counts as stateful. `options` sets
        the concurrency, the timeout, and the `app_version` or `app_source` that enables the reply
        cache.
        """
        if isinstance(function, str):
            self.name = f"python:{function}"
            # This first import records the files that the module opens.
            import_object(function, Path.cwd(), project.find_root())
            function = import_function(function, Path.cwd(), project.find_root())
        else:
            qualified_name = getattr(function, "__qualname__", type(function).__name__)
            self.name = f"python:{getattr(function, '__module__', '')}:{qualified_name}"
        self._function = function
        self._fingerprint = compute_fingerprint(function)
        self.definition_file = find_definition_file(function)
        self.tracker = get_tracker()
        self.tracker.record_named_files(list_source_files(self))
        self._options = options
        self._concurrency = options.get("concurrency")
        self._timeout = options.get("timeout") or DEFAULT_TIMEOUT
        self._is_async = is_async_callable(function)
        self._is_concurrent = bool(self._is_async or self._concurrency or options.get("timeout"))
        parameter_names = list_parameter_names(function)
        self._keyword_names = [name for name in parameter_names[1:] if name in _KEYWORD_GETTERS]
        self._takes_messages_first = parameter_names[:1] == ["messages"]
        accepts_messages = "messages" in parameter_names
        self.capabilities = TargetCapabilities(
            system_prompt=accepts_messages,
            accepts_messages=accepts_messages,
            is_stateful=not accepts_messages,
        )
        # The function may keep state between turns, so only `concurrency` lets two overlap.
        self.max_concurrent_conversations = (self._concurrency or 1) if accepts_messages else 1

    def identity(self) -> TrackedIdentity | None:
        """Return the settings and source files that key the cache of this function's replies.

        Return None, which disables the cache, if the user has declared neither a version
        (`app_version`) nor source paths (`app_source`), or if a source file changed after it was
        imported.
        """
        if not (self._options.get("app_version") or self._options.get("app_source")):
            return None
        settings = {"function": [self.name, self._fingerprint]}
        identity = build_declared_identity(self._options, settings, list_source_files(self))
        if not identity or any(map(has_changed_since_import, identity.files.values())):
            return None
        return attach_tracker(identity, self._options, self.tracker)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Call the function for each of `requests`, and yield each index with its reply.

        An exception or a timeout becomes an error reply. The project files that the calls open are
        recorded for the cache.
        """
        run_calls = self._call_concurrently if self._is_concurrent else self._call_sequentially
        with USER_DIRECTORY, self.tracker.track_files(), closing(run_calls(requests)) as outcomes:
            for index, outcome in outcomes:
                self.tracker.end_call(is_only_call=not self._is_concurrent)
                yield index, _convert_outcome(outcome)

    def _call_sequentially(self, requests: Sequence[Request]) -> Generator[tuple[int, CallOutcome]]:
        """Yield the index and outcome of each of `requests`, called in order on this thread.

        An outcome has the reply or the exception. An awaitable or asynchronous stream that the
        function returns is finished on an event loop, under the timeout.
        """
        for index, request in enumerate(requests):
            start_time = perf_counter()
            outcome = capture_outcome(partial(self._call_and_read, request, start_time))
            if outcome.error is None and not isinstance(outcome.value, Reply):
                # A synchronous function has returned an awaitable or an asynchronous stream.
                finish_call = partial(self._read_async_response, outcome.value, request, start_time)
                [(_, outcome)] = iter_outcomes([finish_call], concurrency=1, timeout=self._timeout)
            yield index, outcome

    def _call_concurrently(self, requests: Sequence[Request]) -> Generator[tuple[int, CallOutcome]]:
        """Yield the index and outcome of each of `requests` as it ends or times out.

        An outcome has the reply or the exception. Without the `concurrency` option, an async
        function runs `DEFAULT_CONCURRENCY` calls at a time, and any other one.
        """
        concurrency = self._concurrency or (DEFAULT_CONCURRENCY if self._is_async else 1)
        calls = [partial(self._generate_reply, request) for request in requests]
        yield from iter_outcomes(calls, concurrency, self._timeout)

    async def _generate_reply(self, request: Request) -> Reply:
        """Return the reply to `request`. A synchronous function is called on its own thread."""
        start_time = perf_counter()
        if self._is_async:
            response = self._call_function(request)
        else:
            response = await run_in_thread(partial(self._call_and_read, request, start_time))
            if isinstance(response, Reply):
                return response
        return await self._read_async_response(response, request, start_time)

    def _call_function(self, request: Request) -> object:
        """Call the function with the arguments that it declares, and return its raw response.

        The first argument is the question of `request`, or its OpenAI-style messages if that
        parameter is named `messages`. If `context` is passed as a keyword, it is removed from the
        question.
        """
        keywords = {name: _KEYWORD_GETTERS[name](request) for name in self._keyword_names}
        if self._takes_messages_first:
            return self._function(to_openai_messages(request.messages), **keywords)
        if "context" in keywords:
            request = request.remove_inline_context()
        return self._function(request.question, **keywords)

    def _call_and_read(self, request: Request, start_time: float) -> Reply | _AsyncResponse:
        """Call a synchronous function; return its reply, or its response if that must be awaited.

        A stream is read on the thread of the call, which it may require.
        """
        response = self._call_function(request)
        if isinstance(response, Awaitable | AsyncIterable) and not isinstance(response, Iterator):
            return response
        return self._read_response(response, request, start_time)

    async def _read_async_response(
        self, response: object, request: Request, start_time: float
    ) -> Reply:
        """Await `response`, drain it if it is a stream, and return its reply."""
        if inspect.isawaitable(response):
            response = await response
        if isinstance(response, AsyncIterable):
            response = await drain_async_stream(response, self._timeout)
        elif isinstance(response, Iterator):
            response = await run_in_thread(partial(drain_stream, response, self._timeout))
        return self._read_response(response, request, start_time)

    def _read_response(self, response: object, request: Request, start_time: float) -> Reply:
        """Return the reply in `response`, with the seconds since `start_time`.

        A synchronous stream is first read to its end. This is part of the call, because the next
        call may mutate an object that both return.
        """
        if isinstance(response, Iterator):
            response = drain_stream(response, self._timeout)
        latency_seconds = perf_counter() - start_time
        offers_tools = bool(request.tools)
        question = request.question
        if isinstance(response, ChunkBuffer):
            reply = read_stream(response.chunks, offers_tools=offers_tools, question=question)
        else:
            reply = read_response(response, offers_tools=offers_tools, question=question)
        return replace(reply, seconds=latency_seconds)


def _convert_outcome(outcome: CallOutcome) -> Reply:
    """Return the reply in `outcome`, or an error reply. An interrupt is raised again.

    An exception gives an error reply with its location and traceback, but an exceeded time or size
    limit only its message.
    """
    error = outcome.error
    if error is None:
        return cast(Reply, outcome.value)
    if is_interrupt(error):
        raise KeyboardInterrupt from error
    if isinstance(error, LimitError):
        return Reply(error=str(error))
    return Reply(error=describe_with_location(error), traceback=format_user_traceback(error))
