"""Finds the adapter for a response or a stream, and reads it."""

import re
from collections.abc import Sequence
from typing import Any

from ubench_tasks.records import Reply, as_text
from ubench_tasks.responses.application_objects import (
    APPLICATION_ADAPTERS,
    read_library_response,
    read_structured_data,
)
from ubench_tasks.responses.application_streams import (
    StreamEvent,
    join_text_pieces,
    read_application_stream,
)
from ubench_tasks.responses.base import ResponseContext, ResponseError, get_first
from ubench_tasks.responses.conversion import convert_to_json, get_type_name, is_convertible
from ubench_tasks.responses.error_objects import find_error_key, is_envelope
from ubench_tasks.responses.framing import (
    is_event_stream,
    parse_event_stream,
    parse_json,
    parse_undeclared_stream,
)
from ubench_tasks.responses.messages import MESSAGE_LIST_ADAPTER, get_role
from ubench_tasks.responses.provider_streams import END_EVENT
from ubench_tasks.responses.providers import PROVIDER_ADAPTERS
from ubench_tasks.responses.registry import find_adapter, find_library_adapter, find_stream_adapter

_ENCODED_RESPONSE_KEY = re.compile(
    r'"(?:errors?|detail|choices|object|candidates|promptFeedback|stop_?[rR]eason|done_reason)"\s*:'
)


def read_object(response: Any, context: ResponseContext) -> Reply:
    """Return the reply in `response`, which is any Python object, or raise `ResponseError`.

    The format is detected: text, a number, a model library's response or an application's own JSON.
    A `Reply` is returned unchanged.
    """
    if isinstance(response, str):
        return _read_text(response, context)
    if isinstance(response, Reply):
        return response
    json_value = _convert_response(response)
    if isinstance(json_value, str | int | float):
        return Reply(as_text(json_value))
    if adapter := find_library_adapter(json_value):
        return read_library_response(adapter, json_value, context)
    if adapter := find_adapter(APPLICATION_ADAPTERS, json_value):
        return adapter.read(json_value, context)
    raise ResponseError(f"the response is {response!r}, which is not an answer")


def _read_text(response_text: str, context: ResponseContext) -> Reply:
    """Return `response_text` as the answer, unless it encodes a stream, response or error.

    Server-sent events and a provider's JSON response are parsed for their reply. A JSON object that
    only reports an error raises `ResponseError`.
    """
    if is_event_stream(response_text):
        return read_events(parse_event_stream(response_text), context)[0]
    is_encoded = response_text.startswith("{") and _ENCODED_RESPONSE_KEY.search(response_text)
    if is_encoded and isinstance(json_value := parse_json(response_text), dict):
        if find_adapter(PROVIDER_ADAPTERS, json_value) or json_value.get("type") == "message":
            adapter = find_library_adapter(json_value)
            return (
                read_library_response(adapter, json_value, context)
                if adapter
                else Reply(response_text)
            )
        if is_envelope(json_value) and find_error_key(json_value):
            return read_structured_data(json_value)
    return Reply(response_text)


def _convert_response(response: Any) -> Any:
    """Return `response` as JSON values, or raise a `ResponseError` that names its type."""
    type_name = get_type_name(response)
    if not is_convertible(response):
        advice = "return text, a dict, a pydantic model or a supported SDK's response"
        raise ResponseError(f"unknown response type {type_name}; {advice}")
    try:
        return convert_to_json(response)
    except ResponseError as error:
        raise ResponseError(f"cannot read the response of type {type_name}: {error}") from None


def read_chunks(chunks: Sequence[Any], context: ResponseContext) -> Reply:
    """Return the reply in the `chunks` that a generator yielded, or raise `ResponseError`.

    None chunks are dropped, and bytes are decoded. Text chunks are concatenated, and parsed if they
    have a stream's framing. A lone `Reply` is returned unchanged, and other objects are read as
    stream events.
    """
    chunks = [chunk for chunk in chunks if chunk is not None]
    if chunks and all(isinstance(chunk, bytes) for chunk in chunks):
        chunks = [b"".join(chunks).decode(errors="replace")]
    if all(isinstance(chunk, str) for chunk in chunks):
        stream_text = "".join(chunks)
        if events := parse_undeclared_stream(stream_text):
            return read_events(events, context)[0]
        return join_text_pieces(chunks)
    if len(chunks) == 1 and isinstance(chunks[0], Reply):
        return chunks[0]
    events = [StreamEvent(_convert_response(_unwrap_langgraph_pair(chunk))) for chunk in chunks]
    return read_events(events, context)[0]


def _unwrap_langgraph_pair(chunk: Any) -> Any:
    """Return the message of a `(message, metadata)` pair, and any other `chunk` unchanged.

    LangGraph's `stream_mode="messages"` yields such pairs.
    """
    is_pair = isinstance(chunk, tuple) and chunk and hasattr(chunk[0], "content")
    return chunk[0] if is_pair else chunk


def read_events(events: Sequence[StreamEvent], context: ResponseContext) -> tuple[Reply, bool]:
    """Return the reply in `events`, and whether the stream has an explicit end.

    The events may be a model provider's chunks or complete messages, which always count as ended,
    or an application's own format. An unreadable or failed stream raises `ResponseError`.
    """
    event_payloads = [_get_provider_event(event) for event in events if event.data != ""]
    if adapter := find_stream_adapter(event_payloads):
        return adapter.read(event_payloads, context), True
    if not context.output_path and (whole_response := _find_whole_response(event_payloads)):
        return read_object(whole_response, context), True
    return read_application_stream(events, context)


def _get_provider_event(event: StreamEvent) -> Any:
    """Return the payload of the stream `event` in the JSON form that provider adapters read.

    An end marker gives `END_EVENT`, an `error` event `{"type": "error", "error": data}`, and
    non-object data with a name other than "message" `{"type": name, "data": data}`. Otherwise it is
    the data unchanged.
    """
    if event.is_end_marker:
        return END_EVENT
    if event.name == "error":
        return {"type": "error", "error": event.data}
    if event.name not in ("", "message") and not isinstance(event.data, dict):
        return {"type": event.name, "data": event.data}
    return event.data


def _has_one_key(json_value: Any) -> bool:
    """Return whether `json_value` is an object with exactly one key."""
    return isinstance(json_value, dict) and len(json_value) == 1


def _find_whole_response(event_payloads: Sequence[Any]) -> Any:
    """Return the response that `event_payloads` form if they are not deltas, or else None.

    Complete chat messages give their list, agent states with `messages` the last state, LangGraph
    node updates all their messages, and a single library response itself.
    """
    event_payloads = [payload for payload in event_payloads if payload != END_EVENT]
    roles = list(map(get_role, event_payloads))
    # Chunks that are all the assistant's text are deltas that repeat the role.
    if all(roles) and (
        set(roles) != {"assistant"} or any(message.get("tool_calls") for message in event_payloads)
    ):
        return event_payloads
    if event_payloads and all(
        MESSAGE_LIST_ADAPTER.matches(get_first(payload, "messages")) for payload in event_payloads
    ):
        return event_payloads[-1]
    # LangGraph's `stream_mode="updates"` has each node's new messages under the node's name.
    node_updates = [
        get_first(*payload.values(), "messages")
        for payload in event_payloads
        if _has_one_key(payload)
    ]
    if (
        len(node_updates) == len(event_payloads)
        and node_updates
        and all(map(MESSAGE_LIST_ADAPTER.matches, node_updates))
    ):
        return [message for messages in node_updates for message in messages]
    if len(event_payloads) == 1 and find_library_adapter(event_payloads[0]):
        return event_payloads[0]
    return None
