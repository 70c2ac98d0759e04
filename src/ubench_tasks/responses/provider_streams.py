"""Joins the chunks of a provider's stream into a complete response, for its adapter to read."""

from collections.abc import Iterable, Sequence
from typing import Any

from ubench_tasks.records import Reply
from ubench_tasks.responses.base import (
    Adapter,
    ResponseContext,
    ResponseError,
    describe_keys,
    format_excerpt,
    get_first,
    get_string,
    is_object_list,
)
from ubench_tasks.responses.finish_reasons import get_finish_reason
from ubench_tasks.responses.messages import (
    build_reply,
    read_assistant_message,
    read_last_turn,
    reject_blocked_prompt,
)
from ubench_tasks.responses.providers import (
    get_gemini_history,
    is_gemini_response,
    is_ollama_response,
    read_chat_completion,
    read_gemini_response,
    read_item_response,
    read_ollama_response,
    reject_provider_error,
)

type Events = Sequence[dict[str, Any]]

END_EVENT = {"type": "[DONE]"}
"""Stands for the line `data: [DONE]`."""
_MESSAGE_TEXT_KEYS = ("content", "refusal", "reasoning_content", "reasoning", "thinking")
_RESPONSE_END_TYPES = ("response.completed", "response.incomplete", "response.failed")
ANTHROPIC_DELTA_KEYS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    **dict.fromkeys(("signature_delta", "citations_delta", "compaction_delta"), ""),
}
ANTHROPIC_EVENT_TYPES = {
    *("message_start", "message_delta", "message_stop", "ping"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
    # The SDK's `messages.stream` repeats each delta as one of these.
    *("text", "thinking", "input_json", "citation", "signature", "compaction"),
}
BEDROCK_EVENT_KEYS = {
    *("messageStart", "messageStop", "metadata"),
    *("contentBlockStart", "contentBlockDelta", "contentBlockStop"),
}
_LANGCHAIN_FRAGMENT_TYPES = ("input_json_delta", "tool_call_chunk", "server_tool_call_chunk")


def _join_strings(json_objects: Iterable[Any], key: str) -> str:
    """Return the concatenation of the strings under `key` in `json_objects`."""
    return "".join(get_string(json_object, key) for json_object in json_objects)


def _join_contents(messages: Sequence[Any]) -> list[Any]:
    """Return the content parts of all `messages` as one list.

    Content that is no list, such as a string, counts as one part. Empty content is omitted.
    """
    contents = (get_first(message, "content") or [] for message in messages)
    return [
        content_part
        for content in contents
        for content_part in (content if isinstance(content, list) else [content])
    ]


def _join_call_fragments(fragments: Iterable[Any], arguments_key: str) -> list[dict[str, str]]:
    """Assemble streamed tool call `fragments` into calls with a `name` and `arguments` text.

    Fragments are grouped by `index`, but a second name starts a new call unless the id is the same.
    The pieces of the arguments are under `arguments_key`.
    """
    calls: list[list[Any]] = []
    open_calls: dict[Any, list[Any]] = {}
    for fragment in fragments:
        function = get_first(fragment, "function", "custom") or fragment
        call_index = fragment.get("index")
        # Some servers give every call the index 0, or none.
        if call_index not in open_calls or _is_new_call(open_calls[call_index], fragment, function):
            open_calls[call_index] = []
            calls.append(open_calls[call_index])
        open_calls[call_index].append(function | {"id": fragment.get("id")})
    return [_build_call(call_fragments, arguments_key) for call_fragments in calls]


def _build_call(call_fragments: Sequence[Any], arguments_key: str) -> dict[str, str]:
    """Return the tool call with the first name in `call_fragments` and their joined arguments.

    The arguments are the strings under `arguments_key`, or under `input` if those are all empty.
    """
    tool_names = (get_string(fragment, "name") for fragment in call_fragments)
    arguments_text = _join_strings(call_fragments, arguments_key)
    return {
        "name": next(filter(None, tool_names), ""),
        "arguments": arguments_text or _join_strings(call_fragments, "input"),
    }


def _is_new_call(call_fragments: Sequence[Any], fragment: Any, function: Any) -> bool:
    """Return whether `fragment` starts another call instead of continuing `call_fragments`.

    It does if both its `function` object and the first of `call_fragments` name a tool, and they
    share no id.
    """
    has_same_id = fragment.get("id") and fragment["id"] == call_fragments[0]["id"]
    return bool(function.get("name") and call_fragments[0].get("name") and not has_same_id)


def _is_completion_chunk(event: dict[str, Any]) -> bool:
    """Return whether `event` is a chunk of OpenAI's Chat Completions API."""
    choices = event.get("choices")
    return event.get("object") == "chat.completion.chunk" or (
        is_object_list(choices) and "delta" in event["choices"][0]
    )


def _is_completion_stream(events: Events) -> bool:
    """Return whether `events` come from OpenAI's Chat Completions or Completions API."""
    is_legacy = events[0].get("object") == "text_completion"
    return is_legacy or any(_is_completion_chunk(_unwrap_chunk(event)) for event in events[:2])


def _unwrap_chunk(event: dict[str, Any]) -> dict[str, Any]:
    """Return the chunk that the SDK's `chat.completions.stream` wraps in `event`, or `event`."""
    return event["chunk"] if isinstance(event.get("chunk"), dict) else event


def _has_content_or_finish(choice: dict[str, Any]) -> bool:
    """Return whether `choice` has content, tool calls or a finish reason.

    Usage and moderation results may follow the finish reason, in chunks with none of these.
    """
    delta = choice.get("delta")
    return bool(choice.get("finish_reason") or get_first(delta, "content", "tool_calls"))


def _read_completion_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in the first choice of OpenAI's chat or legacy completion `events`.

    Raise `ResponseError` for an error event, or if the stream has neither a finish reason nor
    `[DONE]`.
    """
    choices = []
    for event in map(_unwrap_chunk, events):
        reject_provider_error(event)
        if event.get("type") == "error":
            raise ResponseError(f"the stream reports an error: {format_excerpt(event)}")
        choices += [choice for choice in event.get("choices") or () if not choice.get("index")]
    last_choice: dict[str, Any] = next(filter(_has_content_or_finish, reversed(choices)), {})
    if not last_choice.get("finish_reason") and END_EVENT not in events:
        raise ResponseError("the stream is incomplete: it ended before its finish_reason")
    deltas = [choice.get("delta") or {"content": choice.get("text")} for choice in choices]
    joined_message: dict[str, Any] = {key: _join_strings(deltas, key) for key in _MESSAGE_TEXT_KEYS}
    call_fragments = [fragment for delta in deltas for fragment in delta.get("tool_calls") or ()]
    call_fragments += [delta["function_call"] for delta in deltas if delta.get("function_call")]
    joined_message["content"] = _join_contents(deltas)
    joined_message["tool_calls"] = _join_call_fragments(call_fragments, "arguments")
    joined_message["audio"] = any(delta.get("audio") for delta in deltas)
    return read_chat_completion({"choices": [last_choice | {"message": joined_message}]}, context)


def _read_response_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in the stream `events` of OpenAI's Responses API.

    The output items come from all terminal events, such as `response.completed`; failing that, from
    the finished items or the text deltas. Raise `ResponseError` for an error event or no terminal
    event.
    """
    for event in events:
        if event.get("type") == "error":
            raise ResponseError(f"the stream reports an error: {format_excerpt(event)}")
    end_events = [event for event in events if event.get("type") in _RESPONSE_END_TYPES]
    if not end_events:
        raise ResponseError("the stream is incomplete: it ended before response.completed")
    status = end_events[-1]["type"].removeprefix("response.")
    response = {"status": status} | (end_events[-1].get("response") or {})
    # An application that runs its tools itself streams one response for each round.
    outputs = (get_first(event.get("response"), "output") or () for event in end_events)
    output_items = [item for output in outputs for item in output]
    if not output_items:
        output_items = [
            event["item"] for event in events if event.get("type") == "response.output_item.done"
        ]
    if not output_items:
        text_deltas = (
            event for event in events if event.get("type") == "response.output_text.delta"
        )
        output_items = [{"role": "assistant", "content": _join_strings(text_deltas, "delta")}]
    return read_item_response(response | {"output": output_items}, context)


def _read_anthropic_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in `events` of Anthropic's Messages API.

    The deltas are joined into content blocks. Raise `ResponseError` for an error, an unknown event,
    or a stream that ends before its stop reason.
    """
    content_blocks: list[tuple[dict[str, Any], list[Any]]] = []
    open_deltas: dict[Any, list[Any]] = {}
    stop_reason = None
    for event in events:
        reject_provider_error(event)
        event_type = get_string(event, "type")
        block_index = event.get("index")
        if event_type not in ANTHROPIC_EVENT_TYPES and event != END_EVENT:
            raise ResponseError(f"unknown stream event {format_excerpt(event_type or event)!r}")
        if event_type == "message_start":
            stop_reason = None
            open_deltas = {}
        elif event_type == "message_delta":
            stop_reason = get_first(event.get("delta"), "stop_reason")
        elif event_type == "message_stop":
            stop_reason = stop_reason or "end_turn"
        elif event_type.startswith("content_block_"):
            if block_index not in open_deltas:
                open_deltas[block_index] = []
                content_block = event.get("content_block") or {"type": "text", "text": ""}
                content_blocks.append((content_block, open_deltas[block_index]))
            if event_type == "content_block_delta":
                open_deltas[block_index].append(event.get("delta"))
    if stop_reason is None:
        raise ResponseError("the stream is incomplete: it ended before its stop_reason")
    content = [
        _join_anthropic_block(content_block, deltas) for content_block, deltas in content_blocks
    ]
    return build_reply([read_assistant_message({"content": content}, stop_reason)], context)


def _join_anthropic_block(content_block: dict[str, Any], deltas: Sequence[Any]) -> dict[str, Any]:
    """Return `content_block` with the text, reasoning or arguments of its `deltas` filled in.

    It is a copy. A delta of unknown type raises `ResponseError`.
    """
    for delta in deltas:
        if (delta_type := get_string(delta, "type")) not in ANTHROPIC_DELTA_KEYS:
            raise ResponseError(f"unknown content part {format_excerpt(delta_type)!r}")
    joined_fields = {
        key: _join_strings(deltas, key) for key in ANTHROPIC_DELTA_KEYS.values() if key
    }
    joined_fields["input"] = joined_fields.pop("partial_json")
    return content_block | {key: text for key, text in joined_fields.items() if text}


def _read_bedrock_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in `events` of Bedrock's ConverseStream API.

    Raise `ResponseError` for an unknown event, or a stream that ends before its `stopReason`.
    """
    content: list[Any] = []
    call_fragments = []
    stop_reason = None
    for event in events:
        if not event.keys() <= BEDROCK_EVENT_KEYS:
            raise ResponseError(
                f"unknown stream event {describe_keys(event)}: {format_excerpt(event)}"
            )
        stop_reason = get_first(event.get("messageStop"), "stopReason") or stop_reason
        block_event = get_first(event, "contentBlockStart", "contentBlockDelta")
        content_part = get_first(block_event, "start", "delta") or {}
        if "toolUse" in content_part:
            call_fragments.append(
                content_part["toolUse"] | {"index": block_event.get("contentBlockIndex")}
            )
        elif "citation" not in content_part:
            content.append(content_part)
    if stop_reason is None:
        raise ResponseError("the stream is incomplete: it ended before its stopReason")
    message = {"content": content, "tool_calls": _join_call_fragments(call_fragments, "input")}
    return build_reply([read_assistant_message(message, stop_reason)], context)


def _read_gemini_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in `events` of Gemini's streamGenerateContent API.

    It joins the first candidate's parts, with the calls that the SDK ran itself. Raise
    `ResponseError` for an error, a blocked prompt or a missing finish reason.
    """
    candidates: list[Any] = []
    for event in events:
        reject_provider_error(event)
        reject_blocked_prompt(event)
        candidates += (event.get("candidates") or ())[:1]
    if not (candidates and get_finish_reason(candidates[-1])):
        raise ResponseError("the stream is incomplete: it ended before its finishReason")
    content_parts = [
        content_part
        for candidate in candidates
        for content_part in get_first(candidate.get("content"), "parts") or ()
    ]
    # Where the SDK runs calls itself, the chunks of earlier rounds are in the history too.
    tool_history = max(map(get_gemini_history, events), key=len)
    earlier_parts = [
        content_part
        for message in tool_history
        for content_part in get_first(message, "parts") or ()
    ]
    content_parts = [
        content_part
        for content_part in content_parts
        if get_first(content_part, "text") is not None or content_part not in earlier_parts
    ]
    joined_candidate = candidates[-1] | {"content": {"parts": content_parts}}
    response = {"candidates": [joined_candidate], "automaticFunctionCallingHistory": tool_history}
    return read_gemini_response(response, context)


def _read_ollama_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in `events` of Ollama's `chat` or `generate`.

    Raise `ResponseError` for an error event, or if the last event is not `done`.
    """
    for event in events:
        reject_provider_error(event)
    last_event = next(event for event in reversed(events) if event != END_EVENT)
    if not last_event.get("done"):
        raise ResponseError("the stream is incomplete: it ended before `done` was true")
    joined_fields: dict[str, Any] = {
        key: _join_strings(events, key) for key in ("response", "thinking")
    }
    if message_deltas := [event["message"] for event in events if event.get("message")]:
        joined_message: dict[str, Any] = {
            key: _join_strings(message_deltas, key) for key in _MESSAGE_TEXT_KEYS
        }
        joined_message["tool_calls"] = [
            tool_call for delta in message_deltas for tool_call in delta.get("tool_calls") or ()
        ]
        joined_fields = {"message": joined_message}
    return read_ollama_response(last_event | joined_fields, context)


def _read_langchain_stream(events: Events, context: ResponseContext) -> Reply:
    """Return the reply in LangChain's message chunks, which tool messages may separate."""
    chunk_groups: list[list[dict[str, Any]]] = []
    for event in events:
        if (
            chunk_groups
            and event.get("type") == chunk_groups[-1][0].get("type") == "AIMessageChunk"
        ):
            chunk_groups[-1].append(event)
        elif event != END_EVENT:
            chunk_groups.append([event])
    return build_reply(read_last_turn(list(map(_join_langchain_chunks, chunk_groups))), context)


def _join_langchain_chunks(chunks: Events) -> dict[str, Any]:
    """Return the single LangChain message that the consecutive `chunks` form.

    If the first is no `AIMessageChunk`, it is returned unchanged.
    """
    if chunks[0].get("type") != "AIMessageChunk":
        return chunks[0]
    call_fragments = [
        fragment for chunk in chunks for fragment in chunk.get("tool_call_chunks") or ()
    ]
    additional_kwargs = [chunk.get("additional_kwargs") for chunk in chunks]
    metadata_items = (
        item for chunk in chunks for item in (chunk.get("response_metadata") or {}).items()
    )
    return {
        "type": "ai",
        "content": [
            content_part
            for content_part in _join_contents(chunks)
            if get_string(content_part, "type") not in _LANGCHAIN_FRAGMENT_TYPES
        ],
        "tool_calls": _join_call_fragments(call_fragments, "args"),
        "additional_kwargs": {
            key: _join_strings(additional_kwargs, key) for key in _MESSAGE_TEXT_KEYS
        },
        "response_metadata": {key: value for key, value in metadata_items if value},
    }


def _has_type_prefix(events: Events, *prefixes: str) -> bool:
    """Return whether the `type` of any of `events` starts with one of `prefixes`."""
    return any(get_string(event, "type").startswith(prefixes) for event in events)


def _is_response_stream(events: Events) -> bool:
    """Return whether `events` come from OpenAI's Responses API."""
    return (
        _has_type_prefix(events, "response.output_", *_RESPONSE_END_TYPES)
        or events[0].get("type") == "response.created"
    )


def _is_anthropic_stream(events: Events) -> bool:
    """Return whether `events` come from Anthropic's Messages API."""
    return _has_type_prefix(events, "content_block_") or (
        events[0].get("type") == "message_start" and "message" in events[0]
    )


def _is_bedrock_stream(events: Events) -> bool:
    """Return whether `events` come from Bedrock's ConverseStream API."""
    return not {"messageStart", "contentBlockDelta"}.isdisjoint(events[0])


PROVIDER_STREAM_ADAPTERS = (
    Adapter(_is_completion_stream, _read_completion_stream),
    Adapter(_is_response_stream, _read_response_stream),
    Adapter(_is_anthropic_stream, _read_anthropic_stream),
    Adapter(_is_bedrock_stream, _read_bedrock_stream),
    Adapter(lambda events: is_gemini_response(events[0]), _read_gemini_stream),
    Adapter(lambda events: is_ollama_response(events[0]), _read_ollama_stream),
    Adapter(lambda events: _has_type_prefix(events, "AIMessageChunk"), _read_langchain_stream),
)
"""Each takes a non-empty list of objects."""
