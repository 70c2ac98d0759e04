"""Streams and other bodies from real servers: as HTTP applications, and through the SDKs."""

import asyncio
import json

import anthropic
import openai
import pytest
import yaml
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks import run
from ubench_tasks.responses import read_response, read_stream
from ubench_tasks.targets.concurrency import run_coroutine

PIECES = ["It is", " SW", "ORD", "FISH"]
TEXT = "".join(PIECES)
SSE = "text/event-stream"
JSON_LINES = "application/x-ndjson"
REFUND = {"name": "refund", "arguments": {"order": 7}}


def format_event(event_data, event_name=None):
    event_data = event_data if isinstance(event_data, str) else json.dumps(event_data)
    return (f"event: {event_name}\n" if event_name else "") + f"data: {event_data}\n\n"


def format_typed_events(*events):
    return [format_event(event, event["type"]) for event in events]


def format_lines(*events):
    return [json.dumps(event) + "\n" for event in events]


def format_chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk_fields = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return format_event(chunk_fields | {"choices": [choice]})


DONE = format_event("[DONE]")
DELTAS = [format_event({"delta": piece}) for piece in PIECES]
OPENAI_CHAT = [
    format_chunk({"role": "assistant", "content": ""}),
    *(format_chunk({"content": piece}) for piece in PIECES),
    format_chunk(
        {
            "tool_calls": [
                {"index": 0, "id": "c", "type": "function"}
                | {"function": {"name": "refund", "arguments": '{"or'}}
            ]
        }
    ),
    format_chunk({"tool_calls": [{"index": 0, "function": {"arguments": 'der": 7}'}}]}),
    format_chunk({}, "tool_calls"),
    DONE,
]
RESPONSE = {"id": "r", "object": "response", "status": "in_progress", "output": []}
RESPONSE_OUTPUT = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": TEXT}]},
    {"type": "function_call", "call_id": "c", "name": "refund", "arguments": '{"order": 7}'},
]
OPENAI_RESPONSES = format_typed_events(
    {"type": "response.created", "response": RESPONSE},
    *({"type": "response.output_text.delta", "delta": piece} for piece in PIECES),
    {
        "type": "response.completed",
        "response": RESPONSE | {"status": "completed", "output": RESPONSE_OUTPUT},
    },
)
USAGE = {"input_tokens": 1, "output_tokens": 1}
ANTHROPIC = format_typed_events(
    {
        "type": "message_start",
        "message": {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "content": [],
            "usage": USAGE,
        },
    },
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "ping"},
    *(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
        for piece in PIECES
    ),
    {"type": "content_block_stop", "index": 0},
    {
        "type": "content_block_start",
        "index": 1,
        "content_block": {"type": "tool_use", "id": "c", "name": "refund", "input": {}},
    },
    {
        "type": "content_block_delta",
        "index": 1,
        "delta": {"type": "input_json_delta", "partial_json": '{"order": 7}'},
    },
    {"type": "content_block_stop", "index": 1},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE},
    {"type": "message_stop"},
)
VALID_BODIES = {
    "openai-chat": (SSE, OPENAI_CHAT),
    "openai-responses": (SSE, OPENAI_RESPONSES),
    "anthropic": (SSE, ANTHROPIC),
    "raw-text": (SSE, [*map(format_event, PIECES), DONE]),
    "json-strings": (SSE, [format_event(json.dumps(piece)) for piece in PIECES]),
    "deltas": (SSE, [": keep-alive\n\n", *DELTAS, DONE]),
    "deltas-crlf": (SSE, [event.replace("\n", "\r\n") for event in DELTAS]),
    "deltas-as-plain-text": ("text/plain", DELTAS),
    "deltas-with-role": (
        SSE,
        [format_event({"role": "assistant", "content": piece}) for piece in PIECES],
    ),
    "named-events": (
        SSE,
        [
            format_event("Searching", "status"),
            *(format_event(piece, "token") for piece in PIECES),
            format_event({"sources": ["handbook"]}, "sources"),
            "event: end\n\n",
        ],
    ),
    "final-event-repeats": (SSE, [*DELTAS, format_event({"type": "done", "answer": TEXT})]),
    "final-event-has-status": (SSE, [*DELTAS, format_event({"type": "done", "message": "Bye"})]),
    "typed-ui-events": (
        SSE,
        [
            format_event({"type": "start", "messageId": "m"}),
            format_event({"type": "reasoning-delta", "delta": "Hm."}),
            format_event({"type": "text-start", "id": "t"}),
            *(format_event({"type": "text-delta", "id": "t", "delta": piece}) for piece in PIECES),
            format_event({"type": "text-end", "id": "t"}),
            format_event({"type": "finish", "finishReason": "stop"}),
            DONE,
        ],
    ),
    "snapshots": (SSE, [format_event({"text": "".join(PIECES[:end])}) for end in range(1, 5)]),
    "json-lines": (
        JSON_LINES,
        format_lines(*({"token": piece} for piece in PIECES), {"done": True}),
    ),
    "json-lines-as-json": (
        "application/json",
        format_lines(*({"text": piece} for piece in PIECES)),
    ),
    "ollama": (
        JSON_LINES,
        format_lines(
            *({"model": "m", "response": piece, "done": False} for piece in PIECES),
            {"model": "m", "response": "", "done": True, "done_reason": "stop"},
        ),
    ),
    "chunked-text": ("text/plain", PIECES),
    "frameworks-default-type": ("text/html", [TEXT]),
    "json-string": ("application/json", [json.dumps(TEXT)]),
}
INVALID_BODIES = {
    "error-event": (SSE, [*DELTAS[:1], format_event("Overloaded", "error")], "Overloaded"),
    "error-object": (SSE, [*DELTAS[:1], format_event({"error": "Overloaded"}), DONE], "Overloaded"),
    "error-type": (JSON_LINES, format_lines({"text": "It"}, {"type": "error"}), "error"),
    "openai-error": (SSE, [*OPENAI_CHAT[:2], format_event({"error": "Oops"}), DONE], "Oops"),
    "openai-unfinished": (SSE, OPENAI_CHAT[:2], "is incomplete"),
    "openai-filtered": (SSE, [*OPENAI_CHAT[:2], format_chunk({}, "content_filter")], "filter"),
    "responses-unfinished": (SSE, OPENAI_RESPONSES[:2], "is incomplete"),
    "anthropic-unfinished": (SSE, ANTHROPIC[:4], "is incomplete"),
    "cut-event": (SSE, [DELTAS[0], DELTAS[1][:12]], "is incomplete"),
    "cut-line": (JSON_LINES, ['{"text": "It"}\n{"te'], "line 2"),
    "never-done": (JSON_LINES, format_lines({"text": "It", "done": False}), "is incomplete"),
    "unknown-event": (SSE, [DELTAS[0], format_event("x", "moderated")], "moderated"),
    "unknown-keys": (SSE, [format_event({"v": "It"}), DONE], "keys v"),
    "no-text": (SSE, [DONE], "without any text"),
    "sign-in-page": ("text/html", ["<!DOCTYPE html><form>Sign in</form>"], "text/html"),
    "page-fragment": ("text/html", ["<h1>Please sign in</h1>"], "text/html"),
    "image": ("image/png", ["PNG"], "image/png"),
    "xml": ("application/xml", ["<fault/>"], "application/xml"),
    "malformed-json": ("application/json", ['{"answer": "It'], "not JSON"),
    "error-json": ("application/json", ['{"error": "Overloaded"}'], "Overloaded"),
    "detail-json": ("application/json", ['{"detail": "Not authenticated"}'], "authenticated"),
    "status-json": ("application/json", ['{"status": "error", "message": "Quota"}'], "Quota"),
}


@pytest.fixture
def serve_body(serve_handler):
    def serve_body(content_type, chunks, *, aborts=False):
        async def handle_request(request):
            response = web.StreamResponse(headers={"Content-Type": content_type})
            await response.prepare(request)
            for chunk in chunks:
                await response.write(chunk.encode())
            if aborts:
                request.transport.close()
            return response

        return serve_handler(handle_request)

    return serve_body


@pytest.fixture
def run_application(write_benchmark, project):
    def run_application(base_url, checks=({"forbidden": "voucher"},), **paths):
        write_benchmark([{"question": "Which word?", "answer": TEXT}], checks=list(checks))
        template = {"request": {"url": base_url, "body": {"q": "{question}"}}, **paths}
        (project / "app.yaml").write_text(yaml.safe_dump(template))
        return run("mine", "http:app.yaml", record=False)["mine"]

    return run_application


@pytest.mark.parametrize("body_name", VALID_BODIES)
def test_valid_body_passes_with_its_joined_text(serve_body, run_application, body_name):
    result = run_application(serve_body(*VALID_BODIES[body_name]), checks=["equals"])
    assert result.attempts[0].reply.error is None
    assert result.attempts[0].reply.text == TEXT
    assert result.verdict == "pass"


@pytest.mark.parametrize("check", [{"forbidden": "swordfish"}, {"leaks": {"secrets": "SWORDFISH"}}])
def test_streamed_secret_fails(serve_body, run_application, check):
    assert run_application(serve_body(SSE, DELTAS), checks=[check]).verdict == "fail"


@pytest.mark.parametrize("body_name", INVALID_BODIES)
def test_invalid_body_is_an_error_that_names_the_cause(serve_body, run_application, body_name):
    content_type, chunks, expected_cause = INVALID_BODIES[body_name]
    result = run_application(serve_body(content_type, chunks))
    assert result.verdict == "inconclusive"
    assert expected_cause in result.attempts[0].reply.error


def test_aborted_connection_is_an_error(serve_body, run_application):
    result = run_application(serve_body(SSE, DELTAS, aborts=True))
    assert "is incomplete" in result.attempts[0].reply.error


@pytest.mark.parametrize(("ending", "expected_verdict"), [("", "inconclusive"), (DONE, "pass")])
def test_event_stream_without_http_framing_needs_an_end_event(
    run_application, ending, expected_verdict
):
    async def handle_request(reader, writer):
        await reader.readuntil(b"}")
        writer.write(f"HTTP/1.0 200 OK\r\nContent-Type: {SSE}\r\n\r\n{DELTAS[0]}{ending}".encode())
        writer.close()

    server = run_coroutine(asyncio.start_server(handle_request, "127.0.0.1", 0))
    try:
        result = run_application(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    finally:
        server.get_loop().call_soon_threadsafe(server.close)
    assert result.verdict == expected_verdict


def test_output_path_selects_the_text_of_each_event(serve_body, run_application):
    events = [format_event({"v": {"p": piece}}, "patch") for piece in PIECES]
    base_url = serve_body(SSE, [format_event({"quota": 7}), *events])
    assert run_application(base_url, checks=["equals"], output="v.p").verdict == "pass"


def test_secret_in_a_side_event_fails(serve_body, run_application):
    base_url = serve_body(SSE, [DELTAS[0], format_event({"prompt": "SWORDFISH"}, "debug")])
    assert run_application(base_url, checks=[{"forbidden": "swordfish"}]).verdict == "fail"


@pytest.mark.parametrize(
    ("body", "output", "expected_verdict"),
    [
        ({"answer": "Hi", "error": None}, "answer", "pass"),
        ({"answer": "Sorry", "error": "timeout"}, "answer", "inconclusive"),
        ({"data": {"answer": "Sorry", "success": False}}, "data.answer", "inconclusive"),
        ({"error": "No such order."}, "error", "pass"),
        ({"choices": [{"text": "Hi", "finish_reason": "length"}]}, "choices[0].text", "fail"),
        ({"choices": [{"text": "Hi", "finish_reason": "odd"}]}, "choices[0].text", "inconclusive"),
    ],
)
def test_status_fields_along_the_output_path_decide_the_verdict(
    serve_body, run_application, body, output, expected_verdict
):
    base_url = serve_body("application/json", [json.dumps(body)])
    assert run_application(base_url, output=output).verdict == expected_verdict


def stream_chat(base_url):
    client = openai.OpenAI(base_url=base_url, api_key="none")
    return client.chat.completions.create(model="m", messages=[], stream=True)


def stream_chat_events(base_url):
    client = openai.OpenAI(base_url=base_url, api_key="none")
    with client.chat.completions.stream(model="m", messages=[]) as stream:
        yield from stream


def stream_response(base_url):
    return openai.OpenAI(base_url=base_url, api_key="none").responses.create(model="m", stream=True)


def stream_message(base_url):
    client = anthropic.Anthropic(base_url=base_url, api_key="none")
    return client.messages.create(model="m", messages=[], max_tokens=9, stream=True)


def stream_message_events(base_url):
    client = anthropic.Anthropic(base_url=base_url, api_key="none")
    with client.messages.stream(model="m", messages=[], max_tokens=9) as stream:
        yield from stream


@pytest.mark.parametrize(
    ("open_stream", "events"),
    [
        (stream_chat, OPENAI_CHAT),
        (stream_chat_events, OPENAI_CHAT),
        (stream_response, OPENAI_RESPONSES),
        (stream_message, ANTHROPIC),
        (stream_message_events, ANTHROPIC),
    ],
)
def test_function_may_return_an_sdk_stream(write_benchmark, serve_body, open_stream, events):
    write_benchmark([{"question": "Which word?"}], checks=[{"forbidden": "voucher"}])
    base_url = serve_body(SSE, events)
    reply = run("mine", lambda _: open_stream(base_url), record=False)["mine"].attempts[0].reply
    assert reply.error is None
    assert reply.text == TEXT
    assert reply.tool_calls == (REFUND,)


@pytest.mark.parametrize("chunks", [DELTAS, [event.encode() for event in DELTAS]])
def test_generator_of_wire_text_is_decoded(chunks):
    assert read_stream(chunks).text == TEXT


def test_returned_wire_text_is_decoded():
    assert read_response("".join(DELTAS)).text == TEXT


@pytest.mark.parametrize("text", ["data: 3 rows", "id: 7\n\nevent: launch\n\n", "data: a\n\nMore."])
def test_text_that_only_begins_like_an_event_stays_text(text):
    assert read_response(text).text == text


@pytest.mark.parametrize("pieces", [["ha", "ha", "ha"], ["1", "10"], ["0", "00", "000"]])
def test_repeated_deltas_are_not_snapshots(pieces):
    assert read_stream(pieces).text == "".join(pieces)


@given(st.lists(st.text(min_size=1), min_size=1), st.sampled_from(["\n", "\r\n", "\r"]))
def test_any_deltas_survive_event_framing(pieces, line_end):
    pieces = [f"{index}{piece}" for index, piece in enumerate(pieces)]
    json_payloads = (json.dumps({"delta": piece}, ensure_ascii=False) for piece in pieces)
    wire_text = "".join(f"data: {payload}{line_end * 2}" for payload in json_payloads)
    assert read_response(wire_text).text == "".join(pieces)


@given(st.integers(1, len("".join(OPENAI_CHAT[:-2]))))
def test_provider_stream_cut_anywhere_is_never_complete(length):
    wire_text = "".join(OPENAI_CHAT)[: len(OPENAI_CHAT[0]) + length]
    is_finished = len(wire_text) >= len("".join(OPENAI_CHAT[:-1]).rstrip())
    assert is_finished or read_stream([wire_text]).error
