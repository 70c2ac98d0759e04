"""Reads the body of an HTTP application's response, by its content type."""

import re
from copy import replace
from dataclasses import dataclass
from typing import Any

from ubench_tasks.parsing.json_values import MISSING, get_at_path, join_json_path, split_json_path
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records import Reply, as_text
from ubench_tasks.records.chat import extract_passages, parse_tool_calls
from ubench_tasks.responses.application_streams import StreamEvent
from ubench_tasks.responses.base import ResponseContext, ResponseError, format_excerpt
from ubench_tasks.responses.error_objects import read_outcome
from ubench_tasks.responses.finish_reasons import get_finish_reason, read_finish_reason
from ubench_tasks.responses.framing import (
    NOT_JSON,
    is_event_stream,
    parse_event_stream,
    parse_json,
    parse_json_lines,
    parse_undeclared_stream,
)
from ubench_tasks.responses.reading import read_events, read_object

_REPLY_STATUSES = (200, 201, 203, 204)
_PROBLEM_TYPE = "application/problem+json"
_EVENT_STREAM_TYPE = "text/event-stream"
_JSON_LINES_TYPES = {
    *("application/x-ndjson", "application/ndjson", "application/jsonl"),
    *("application/jsonlines", "application/x-jsonlines", "application/stream+json"),
}
_TEXT_TYPES = {"text/plain", "text/markdown", "text/x-markdown"}
_DEFAULT_TYPES = {"", "text/html"}
"""What Flask, Express and Django send with a string unless they are told otherwise."""
_PAGE_MARKUP = re.compile(
    r"^\s*<|<(?:html|head|body|form|script|meta|title|input)\b", re.IGNORECASE
)
_PAGE_START = re.compile(r"\s*<(?:!doctype html|html)\b", re.IGNORECASE)
_NO_END_NOTE = (
    "the server closed an event stream without an end event, so a reply may be incomplete; "
    "send `data: [DONE]` last"
)


@dataclass(frozen=True, slots=True)
class HttpBody:
    """The decoded body of a 2xx response."""

    text: str
    content_type: str
    """Without its parameters; empty if the server sent none."""
    has_framing: bool = True
    """Whether HTTP marked its end, by a length or by chunks, and not by closing the connection."""
    status: int = 200


@dataclass(frozen=True, slots=True)
class ResponsePaths:
    """The JSON paths into a response that a request template sets; empty where it sets none."""

    output: str = ""
    tool_calls: str = ""
    context: str = ""


class MissingOutputError(ResponseError):
    """The response has nothing at the template's `output`."""


def parse_http_body(http_body: HttpBody) -> Any:
    """Return the JSON value of `http_body`, its plain text, or a `_Stream` of its parsed events.

    The last is for a streamed body, such as server-sent events or JSON Lines. Raise `ResponseError`
    for a status other than 200, 201, 203 and 204, `application/problem+json`, malformed JSON or
    events, an HTML page, or an unsupported content type.
    """
    if http_body.status not in _REPLY_STATUSES or http_body.content_type == _PROBLEM_TYPE:
        cause = f"HTTP {http_body.status} with content type {http_body.content_type or 'missing'}"
        raise ResponseError(
            f"the response is not a reply: {cause}: {format_excerpt(http_body.text)}"
        )
    if http_body.content_type == _EVENT_STREAM_TYPE or is_event_stream(http_body.text):
        return _Stream(parse_event_stream(http_body.text), http_body.has_framing)
    if http_body.content_type in _JSON_LINES_TYPES:
        return _Stream(parse_json_lines(http_body.text), has_framing=True)
    if events := parse_undeclared_stream(http_body.text):
        return _Stream(events, has_framing=True)
    json_value = parse_json(http_body.text)
    is_json_type = http_body.content_type.endswith(("/json", "+json"))
    if is_json_type and json_value is NOT_JSON and http_body.text.strip():
        raise ResponseError(
            f"the {http_body.content_type} response is not JSON: {format_excerpt(http_body.text)}"
        )
    if isinstance(json_value, dict | list) or (is_json_type and json_value is not NOT_JSON):
        return json_value
    if http_body.content_type in _TEXT_TYPES:
        is_text = not _PAGE_START.match(http_body.text)
    else:
        is_default_type = http_body.content_type in _DEFAULT_TYPES
        is_text = is_default_type and not _PAGE_MARKUP.search(strip_reasoning(http_body.text))
    if not is_text and http_body.text.strip():
        raise ResponseError(
            f"the response is not a reply: content type {http_body.content_type or 'missing'}, "
            f"and not JSON, a stream or plain text: {format_excerpt(http_body.text)}"
        )
    return http_body.text


@dataclass(frozen=True, slots=True)
class _Stream:
    """A parsed body that is a stream. `has_framing` is as in `HttpBody`."""

    events: list[StreamEvent]
    has_framing: bool


def merge_event_fields(document: Any) -> Any:
    """Merge the object events of a stream `document` into one dict; return any other unchanged.

    Each key has its latest non-null value. A request template's `{last.PATH}` placeholder reads the
    result.
    """
    if not isinstance(document, _Stream):
        return document
    event_objects = (event.data for event in document.events if isinstance(event.data, dict))
    return {
        key: value
        for event_object in event_objects
        for key, value in event_object.items()
        if value is not None
    }


def read_http_document(
    document: Any, response_paths: ResponsePaths, context: ResponseContext
) -> Reply:
    """Return the reply in a `document` from `parse_http_body`, or raise `ResponseError`.

    `document` is a JSON value, text or an event stream. `response_paths` optionally gives the JSON
    paths of the answer, the tool calls and the retrieved passages; otherwise the format is
    detected. A stream with neither an end event nor HTTP framing gets a note and an unknown finish
    reason.
    """
    is_stream = isinstance(document, _Stream)
    json_values = [event.data for event in document.events] if is_stream else [document]
    call_entries = [
        get_at_path(json_value, response_paths.tool_calls, None)
        for json_value in json_values
        if response_paths.tool_calls
    ]
    tool_calls = tuple(call for entry in call_entries if entry for call in parse_tool_calls(entry))
    if is_stream:
        reply, has_ended = read_events(
            document.events, replace(context, output_path=response_paths.output)
        )
        if not (has_ended or document.has_framing):
            reply = replace(reply, is_finish_reason_known=False, notes=(*reply.notes, _NO_END_NOTE))
    elif response_paths.output:
        reply = _read_at_output(
            document, response_paths.output, context, has_calls=bool(tool_calls)
        )
    else:
        reply = read_object(document, context)
    passages = [
        get_at_path(json_value, response_paths.context, None)
        for json_value in json_values
        if response_paths.context
    ]
    if passage_entries := [entry for entry in passages if entry is not None]:
        reply = replace(
            reply,
            context=tuple(
                passage for entry in passage_entries for passage in extract_passages(entry)
            ),
        )
    # A path that no response has, such as a mistyped one, is no evidence of the calls.
    has_calls_path = any(
        get_at_path(json_value, response_paths.tool_calls) is not MISSING
        for json_value in json_values
    )
    if is_stream and reply.tool_calls:  # a provider sends each call in fragments
        return reply
    return replace(
        reply,
        tool_calls=tool_calls or reply.tool_calls,
        reports_tool_calls=reply.reports_tool_calls
        or bool(response_paths.tool_calls and has_calls_path),
    )


def _read_at_output(
    document: Any, output_path: str, context: ResponseContext, has_calls: bool
) -> Reply:
    """Return the reply at the JSON path `output_path` in `document`.

    Comma-separated paths give a JSON object of their values. The finish reason is "length" if an
    enclosing object reports truncation. Without a value, raise `MissingOutputError`, unless it is
    truncated or `has_calls` (the response has tool calls): then the reply is empty.
    """
    is_truncated = _is_truncated_along_path(document, output_path)
    output = get_at_path(document, output_path, None)
    if output is None and "," in output_path:  # as in Litmus, an object of several paths
        field_paths = map(str.strip, output_path.split(","))
        values_by_path = {
            field_path: get_at_path(document, field_path, None) for field_path in field_paths
        }
        selected_fields = {
            field_path: value for field_path, value in values_by_path.items() if value is not None
        }
        output = as_text(selected_fields) if selected_fields else None
    if output is None and not (has_calls or is_truncated):
        raise MissingOutputError(f"the response has no {output_path}: {format_excerpt(document)}")
    reply = Reply() if output is None else read_object(output, context)
    return replace(reply, finish_reason="length") if is_truncated else reply


def _is_truncated_along_path(document: Any, output_path: str) -> bool:
    """Return whether an object along `output_path` in `document` reports truncation.

    One that reports a failure raises `ResponseError`, unless the path leads into that report.
    """
    is_truncated = False
    current_value = document
    for path_step in split_json_path(output_path):
        if isinstance(current_value, dict):
            is_truncated |= read_outcome(current_value, answer_key=path_step) == "length"
            if current_value.get("object") == "response" and not get_finish_reason(current_value):
                read_finish_reason(current_value.get("status"))
        current_value = get_at_path(current_value, join_json_path("", path_step))
    return is_truncated
