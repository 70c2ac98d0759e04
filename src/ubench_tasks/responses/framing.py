"""Splits the text of a stream into events: server-sent events, and JSON Lines."""

import json
import re
from typing import Any

from ubench_tasks.responses.application_streams import StreamEvent, resembles_event
from ubench_tasks.responses.base import ResponseError, format_excerpt
from ubench_tasks.responses.conversion import convert_to_json

NOT_JSON = object()
_DONE_MARKER = "[DONE]"
_DECODER = json.JSONDecoder()
_NON_SPACE = re.compile(r"\S")
_PYTHON_DICT = re.compile(r"\{'\w+': .*\}", re.DOTALL)
_DATA_STREAM_START = re.compile(r'(?:[03g]:".*"|[f9b]:\{.*\}|[28]:\[.*\])\n')
_DATA_STREAM_NAMES = {
    "0": "text",
    "3": "error",
    "d": "finish",
    "9": "tool_call",
    "b": "tool_call",
    "c": "tool_delta",
    "a": "tool_result",
    "g": "reasoning",
    **dict.fromkeys("28efhij", "metadata"),
}
_LINE_END = re.compile(r"\r\n|\r|\n")
_EVENT_STREAM_START = re.compile(r"\s*(?:data|event|id|retry|):")
_EVENT_STREAM_LINE = re.compile(r"(?:data|event|id|retry|):|$")


def parse_json(json_text: str) -> Any:
    """Return the JSON value of `json_text`, or `NOT_JSON` if it is invalid."""
    try:
        return convert_to_json(json.loads(json_text))
    except ValueError, RecursionError:
        return NOT_JSON


def is_event_stream(stream_text: str) -> bool:
    """Return whether `stream_text` has the framing of server-sent events.

    It must start with an SSE field or comment, and have a `data:` line and a blank line. A
    malformed stream also counts if it has several `data:` lines or a JSON object payload.
    """
    if not _EVENT_STREAM_START.match(stream_text):
        return False
    lines = _LINE_END.split(stream_text.lstrip())
    data_lines = [line for line in lines if line.startswith("data:")]
    if not (data_lines and "" in lines[:-1]):
        return False
    # A stream that is malformed or incomplete must be rejected, and not scored as text.
    first_payload = data_lines[0].removeprefix("data:").lstrip()
    is_unmistakable = len(data_lines) > 1 or first_payload.startswith("{")
    return is_unmistakable or all(map(_EVENT_STREAM_LINE.match, lines))


def parse_event_stream(stream_text: str) -> list[StreamEvent]:
    """Return the events of `stream_text`, in the HTML standard's `text/event-stream` format.

    JSON payloads are parsed. Raise `ResponseError` for a line without a known field, a malformed
    JSON object, or a stream that ends within an event.
    """
    payloads: list[tuple[str, str]] = []
    event_name = ""
    data_lines: list[str] = []
    for line in _LINE_END.split(stream_text.removeprefix("\ufeff")):
        field_name, _, field_value = line.partition(":")
        if field_name == "data":
            data_lines.append(field_value.removeprefix(" "))
        elif field_name == "event":
            event_name = field_value.strip()
        elif not line and (event_name or data_lines):
            payloads.append((event_name, "\n".join(data_lines)))
            event_name = ""
            data_lines = []
        elif field_name not in ("", "id", "retry"):
            # A browser would drop this line, and with it a part of the reply.
            raise ResponseError(
                f"the event stream has a line without a field: {format_excerpt(line)!r}"
            )
    if event_name or data_lines:
        last_event = StreamEvent("\n".join(data_lines), event_name)
        if not (last_event.is_end_marker or isinstance(parse_json(last_event.data), dict)):
            raise ResponseError("the stream is incomplete: it ended within an event")
        payloads.append((event_name, last_event.data))
    return _decode_payloads(payloads)


def _decode_payloads(payloads: list[tuple[str, str]]) -> list[StreamEvent]:
    """Return an event for each name and text in `payloads`, parsing the text if it is JSON.

    A non-empty JSON object is always parsed. Other JSON, such as `"a"` or `{}`, stays text if any
    event of the same name has plain text or a bare number. Raise `ResponseError` for a malformed
    JSON object.
    """
    events = [StreamEvent(payload_text, event_name) for event_name, payload_text in payloads]
    json_values = [parse_json(payload_text) for _, payload_text in payloads]
    text_event_names = {
        event.name
        for event, json_value in zip(events, json_values, strict=True)
        if not (isinstance(json_value, str | dict | list) or event.is_end_marker or not event.data)
    }
    decoded_events = []
    for event, json_value in zip(events, json_values, strict=True):
        is_object = isinstance(json_value, dict) and bool(json_value)
        is_json = is_object or (json_value is not NOT_JSON and event.name not in text_event_names)
        decoded_events.append(StreamEvent(json_value, event.name) if is_json else event)
    _reject_malformed_objects(decoded_events)
    return decoded_events


def _reject_malformed_objects(events: list[StreamEvent]) -> None:
    """Raise `ResponseError` if the text of one of `events` is a malformed JSON object.

    That is unparsed text that is a Python dict's `repr`, or that starts with `{` while other events
    of the same name are objects.
    """
    object_event_names = {event.name for event in events if isinstance(event.data, dict)}
    for event in events:
        payload_text = event.data.strip() if isinstance(event.data, str) else ""
        is_among_objects = payload_text.startswith("{") and event.name in object_event_names
        if is_among_objects or _PYTHON_DICT.fullmatch(payload_text):
            raise ResponseError(
                f"the stream has an event of malformed JSON: {format_excerpt(payload_text)}"
            )


def parse_json_lines(stream_text: str) -> list[StreamEvent]:
    """Return an event for each JSON value in `stream_text`, with or without line breaks.

    A bare `[DONE]` is an event too. Other invalid JSON raises `ResponseError` with its line number.
    """
    events = []
    position = 0
    while non_space_match := _NON_SPACE.search(stream_text, position):
        value_start = non_space_match.start()
        if stream_text.startswith(_DONE_MARKER, value_start):
            json_value = _DONE_MARKER
            position = value_start + len(_DONE_MARKER)
        else:
            try:
                json_value, position = _DECODER.raw_decode(stream_text, value_start)
            except ValueError, RecursionError:
                line_number = stream_text.count("\n", 0, value_start) + 1
                excerpt = format_excerpt(stream_text[value_start:])
                message = f"line {line_number} of the stream is not JSON: {excerpt}"
                raise ResponseError(message) from None
        events.append(StreamEvent(convert_to_json(json_value)))
    return events


def _is_json_lines(stream_text: str) -> bool:
    """Return whether `stream_text` starts with a JSON stream event that a `{` follows."""
    try:
        first_value, value_end = _DECODER.raw_decode(stream_text)
    except ValueError, RecursionError:
        return False
    return stream_text[value_end:].lstrip().startswith("{") and resembles_event(first_value)


def _parse_data_stream(stream_text: str) -> list[StreamEvent]:
    """Return the events of the data stream of Vercel's AI SDK 4, whose lines are `CODE:JSON`.

    The code determines the event's name. An unknown code or invalid JSON raises `ResponseError`.
    """
    events = []
    for line in filter(None, stream_text.split("\n")):
        type_code, _, payload = line.partition(":")
        json_value = parse_json(payload)
        if json_value is NOT_JSON or type_code not in _DATA_STREAM_NAMES:
            raise ResponseError(f"unknown line in the data stream: {format_excerpt(line)!r}")
        events.append(StreamEvent(json_value, _DATA_STREAM_NAMES[type_code]))
    return events


def parse_undeclared_stream(stream_text: str) -> list[StreamEvent] | None:
    """Return the events of `stream_text` if its content has a stream's framing, or else None.

    It detects server-sent events, the data stream of Vercel's AI SDK, and JSON Lines. A malformed
    stream raises `ResponseError`.
    """
    if is_event_stream(stream_text):
        return parse_event_stream(stream_text)
    if _DATA_STREAM_START.match(stream_text):
        return _parse_data_stream(stream_text)
    stream_text = stream_text.lstrip()
    return (
        parse_json_lines(stream_text)
        if stream_text.startswith("{") and _is_json_lines(stream_text)
        else None
    )
