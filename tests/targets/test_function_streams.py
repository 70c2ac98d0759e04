"""A function's stream is read to its end, within the limits, and closed."""

import asyncio
import itertools
import json
import threading
import time

import pytest
from aiohttp import web

from ubench_tasks import run
from ubench_tasks.targets import function_streams

CHUNKS = ["The word is", " SW", "ORD", "FISH"]
CALL_MODES = pytest.mark.parametrize("options", [{}, {"concurrency": 2}], ids=["inline", "threads"])


def generate_chunks(question):
    yield from CHUNKS


async def generate_chunks_async(question):
    for chunk in CHUNKS:
        await asyncio.sleep(0)
        yield chunk


async def return_async_generator(question):
    return generate_chunks_async(question)


async def return_iterator(question):
    return iter(CHUNKS)


class StreamingApplication:
    async def __call__(self, question):
        for chunk in CHUNKS:
            yield chunk


@pytest.fixture
def get_attempt(write_benchmark):
    write_benchmark([{"question": "q"}], checks=[{"forbidden": "swordfish"}])
    return lambda function, **options: run("mine", function, **options)["mine"].attempts[0]


@CALL_MODES
@pytest.mark.parametrize(
    "function",
    [
        generate_chunks,
        generate_chunks_async,
        return_async_generator,
        return_iterator,
        StreamingApplication(),
        lambda question: iter(CHUNKS),
        lambda question: generate_chunks_async(question),
    ],
)
def test_chunks_are_joined_before_scoring(get_attempt, function, options):
    attempt = get_attempt(function, **options)
    assert attempt.reply.text == "The word is SWORDFISH"
    assert attempt.outcome == "fail"


@CALL_MODES
def test_exception_after_first_chunk_is_an_error(get_attempt, options):
    def stream_answer(question):
        yield "So far, so good"
        raise ConnectionResetError("peer left")

    attempt = get_attempt(stream_answer, **options)
    assert attempt.outcome == "error"
    assert "ConnectionResetError: peer left" in attempt.reply.error


@pytest.mark.parametrize(
    ("chunk", "expected_error"),
    [("", "100 chunks"), ("x" * 2**22, "128 MB")],
    ids=["count", "size"],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_endless_stream_is_an_error_and_is_closed(
    get_attempt, monkeypatch, chunk, expected_error, is_async
):
    monkeypatch.setattr(function_streams, "MAX_STREAM_CHUNKS", 100)
    closed_event = threading.Event()

    def stream_answer(question):
        try:
            yield from itertools.repeat(chunk)
        finally:
            closed_event.set()

    async def stream_answer_async(question):
        try:
            while True:
                yield chunk
        finally:
            closed_event.set()

    attempt = get_attempt(stream_answer_async if is_async else stream_answer)
    assert attempt.reply.error == f"the stream exceeds the limit of {expected_error}"
    assert closed_event.is_set()


def test_timeout_covers_the_whole_stream(get_attempt):
    closed_event = threading.Event()

    def stream_answer(question):
        try:
            while True:
                time.sleep(0.01)
                yield "more"
        finally:
            closed_event.set()

    assert get_attempt(stream_answer, timeout=0.1).reply.error == "the call timed out after 0.1 s"
    assert closed_event.wait(30)


def test_seconds_include_the_last_chunk(get_attempt):
    def stream_answer(question):
        yield "first"
        time.sleep(0.05)
        yield "last"

    assert get_attempt(stream_answer).reply.seconds >= 0.05


@pytest.mark.parametrize("client_name", ["OpenAI", "AsyncOpenAI"])
def test_openai_stream_is_read(get_attempt, serve_handler, client_name):
    import openai

    async def handle_request(request):
        choices = [{"index": 0, "delta": {"content": chunk}} for chunk in CHUNKS]
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
        events = ({"object": "chat.completion.chunk", "choices": [choice]} for choice in choices)
        response_text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(
            text=response_text + "data: [DONE]\n\n", content_type="text/event-stream"
        )

    client = getattr(openai, client_name)(base_url=serve_handler(handle_request), api_key="none")

    def stream_answer(question):
        return client.chat.completions.create(model="m", messages=[], stream=True)

    assert get_attempt(stream_answer).reply.text == "The word is SWORDFISH"


def test_chunk_that_is_yielded_again_with_new_content_is_read_each_time(get_attempt):
    def stream_answer(question):
        choice = {"index": 0, "delta": {}}
        event = {"object": "chat.completion.chunk", "choices": [choice]}
        for chunk in CHUNKS:
            choice["delta"]["content"] = chunk
            yield event
        choice.update(delta={}, finish_reason="stop")
        yield event

    assert get_attempt(stream_answer).reply.text == "The word is SWORDFISH"


def test_list_is_not_read_as_a_stream(get_attempt):
    assert get_attempt(lambda question: ["a", "b"]).reply.text == '["a", "b"]'
