"""Drains the stream that a function returns, under limits on its time, chunk count and size."""

import inspect
from collections.abc import AsyncIterable, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from time import perf_counter

from ubench_tasks.files.disk import MEGABYTE
from ubench_tasks.targets.concurrency import describe_timeout

MAX_STREAM_CHUNKS = 500_000
MAX_STREAM_SIZE = 128 * MEGABYTE


class LimitError(Exception):
    """A call exceeded a time or size limit. The message is the case's error."""


class ChunkBuffer:
    """The chunks of one stream. The size of a chunk that is not text is that of its `repr`."""

    def __init__(self, timeout: float) -> None:
        """Start an empty buffer for a stream that must end within `timeout` seconds from now."""
        self.chunks: list[object] = []
        self._total_size = 0
        self._timeout = timeout
        self._deadline = perf_counter() + timeout

    def append_chunk(self, chunk: object) -> None:
        """Store a copy of `chunk`, and raise `LimitError` if the stream now exceeds a limit.

        The limits are `MAX_STREAM_CHUNKS`, `MAX_STREAM_SIZE` and the timeout.
        """
        self.chunks.append(_copy_chunk(chunk))
        self._total_size += len(chunk if isinstance(chunk, str | bytes) else repr(chunk))
        if len(self.chunks) > MAX_STREAM_CHUNKS:
            raise LimitError(f"the stream exceeds the limit of {MAX_STREAM_CHUNKS:,} chunks")
        if self._total_size > MAX_STREAM_SIZE:
            raise LimitError(f"the stream exceeds the limit of {MAX_STREAM_SIZE // MEGABYTE} MB")
        if perf_counter() > self._deadline:
            raise LimitError(describe_timeout(self._timeout))


def _copy_chunk(chunk: object) -> object:
    """Return a copy of `chunk` if possible: a generator may mutate and yield one object again.

    A dict or list is copied deeply, and other objects shallowly. Text, bytes and an object that
    cannot be copied are returned unchanged.
    """
    if isinstance(chunk, str | bytes):
        return chunk
    with suppress(Exception):  # it contains something that cannot be copied, such as a lock
        return deepcopy(chunk) if isinstance(chunk, dict | list) else copy(chunk)
    return chunk


def drain_stream(stream: Iterator[object], timeout: float) -> ChunkBuffer:
    """Read `stream` to its end, close it, and return its chunks.

    Raise `LimitError` after the first chunk that exceeds `timeout` seconds, the chunk limit or the
    size limit.
    """
    chunk_buffer = ChunkBuffer(timeout)
    try:
        for chunk in stream:
            chunk_buffer.append_chunk(chunk)
    finally:
        if close_stream := getattr(stream, "close", None):
            close_stream()
    return chunk_buffer


async def drain_async_stream(stream: AsyncIterable[object], timeout: float) -> ChunkBuffer:
    """Read the asynchronous `stream` to its end, close it, and return its chunks.

    Raise `LimitError` after the first chunk that exceeds `timeout` seconds, the chunk limit or the
    size limit.
    """
    chunk_buffer = ChunkBuffer(timeout)
    try:
        async for chunk in stream:
            chunk_buffer.append_chunk(chunk)
    finally:
        # SDKs name the closing coroutine either `aclose` or `close`.
        if close_stream := getattr(stream, "aclose", None) or getattr(stream, "close", None):
            close_result = close_stream()
            if inspect.isawaitable(close_result):
                await close_result
    return chunk_buffer
