"""Converts messages and tool calls to and from OpenAI's format, which chat templates use too."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ubench_tasks.parsing.json_values import get_at_path, parse_strict_json
from ubench_tasks.records.content import extract_message_text, list_call_parts
from ubench_tasks.records.message import Message, ToolCall
from ubench_tasks.records.values import as_text

ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params", "kwargs", "tool_input")
TOOL_NAME_KEYS = ("name", "tool_name", "tool_call_name", "tool")
_ROLE_ALIASES = {"human": "user", "ai": "assistant", "model": "assistant"}
_PASSAGE_TEXT_PATHS = ("text", "page_content", "content")
_PASSAGE_HEADING_PATHS = ("id", "metadata.id", "metadata.source", "title")


def to_openai_messages(
    messages: Iterable[Message], for_template: bool = False
) -> list[dict[str, Any]]:
    """Convert `messages` to OpenAI's format, with a generated id for each tool call.

    An API takes a call's arguments as JSON text. With `for_template` they stay an object and each
    tool result names its tool, as chat templates require.
    """
    openai_messages: list[dict[str, Any]] = []
    pending_calls: list[dict[str, Any]] = []
    for message_index, (role, content) in enumerate(messages):
        if role == "tool_call":
            function_call = json.loads(content)
            if not for_template:
                function_call["arguments"] = as_text(function_call["arguments"])
            if not openai_messages or openai_messages[-1]["role"] != "assistant":
                openai_messages.append({"role": "assistant", "content": ""})
            call_id = f"call{message_index:05}"  # Mistral requires nine letters and digits.
            tool_call = {"id": call_id, "type": "function", "function": function_call}
            pending_calls.append(tool_call)
            openai_messages[-1].setdefault("tool_calls", []).append(tool_call)
        elif role == "tool":
            tool_call = pending_calls.pop(0)
            tool_message = {"role": role, "content": content, "tool_call_id": tool_call["id"]}
            if for_template:
                tool_message["name"] = tool_call["function"]["name"]
            openai_messages.append(tool_message)
        else:
            openai_messages.append({"role": role, "content": content})
    return openai_messages


def build_assistant_turn(text: str, tool_calls: Sequence[ToolCall]) -> list[Message]:
    """Return an "assistant" message with `text`, then a "tool_call" message for each call.

    Each of `tool_calls` is encoded as JSON. The first message is omitted if `text` is empty and
    there are calls.
    """
    text_messages = [Message("assistant", text)] if text or not tool_calls else []
    return [*text_messages, *(Message("tool_call", as_text(call)) for call in tool_calls)]


def parse_tool_calls(calls_json: object) -> tuple[ToolCall, ...]:
    """Return the `name` and `arguments` of `calls_json`, one tool call or a list of them.

    The keys of the common providers are accepted. Arguments in a string are parsed as JSON, and
    stay text if invalid. A missing name becomes "", and missing arguments `{}`.
    """
    tool_calls = []
    for entry in calls_json if isinstance(calls_json, list | tuple) else [calls_json]:
        nested_call = _find_first_value(entry, ("function", "custom"))
        call_json = nested_call if isinstance(nested_call, dict) else entry
        arguments: Any = _find_first_value(call_json, ARGUMENT_KEYS) or {}
        with suppress(ValueError, AttributeError):
            arguments = parse_strict_json(arguments)
        tool_name = as_text(_find_first_value(call_json, TOOL_NAME_KEYS))
        tool_calls.append(ToolCall(name=tool_name, arguments=arguments))
    return tuple(tool_calls)


def _find_first_value(document: object, json_paths: Iterable[str]) -> Any:
    """Return the first truthy value at one of `json_paths` in `document`, or None."""
    for json_path in json_paths:
        if value := get_at_path(document, json_path, None):
            return value
    return None


def extract_message_tool_calls(message: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    """Return the calls under `tool_calls` or `function_call` of `message`, or in its content."""
    listed_calls = message.get("tool_calls") or message.get("function_call")
    return parse_tool_calls(listed_calls or list_call_parts(message))


def extract_passages(context: object) -> tuple[str, ...]:
    """Return the non-blank passages of `context`: a string, or a list of strings or documents."""
    documents = context if isinstance(context, list | tuple) else [context]
    return tuple(passage for passage in map(_format_passage, documents) if passage.strip())


def _format_passage(document: object) -> str:
    """Return the text of the retrieved `document`, below its ids and its title.

    A (document, score) pair or a `node` wrapper is unwrapped. Without a text field, a string is
    returned unchanged and anything else as JSON.
    """
    if isinstance(document, str):
        return document
    if isinstance(document, list) and len(document) == 2 and isinstance(document[1], int | float):
        document = document[0]  # It was paired with its retrieval score.
    document = get_at_path(document, "node", document)
    passage_text = _find_first_value(document, _PASSAGE_TEXT_PATHS)
    if not passage_text:
        return as_text(document)
    headings = (get_at_path(document, json_path, None) for json_path in _PASSAGE_HEADING_PATHS)
    return "\n".join(as_text(line) for line in (*headings, passage_text) if line not in (None, ""))


def parse_history(history_json: object) -> tuple[Message, ...]:
    """Parse `history_json`, the messages before a case's question. Results follow call order.

    Raises:
        ValueError: If a message is invalid, or the messages are not a complete conversation.
    """
    if not isinstance(history_json, list):
        raise ValueError(
            'expected a list such as [{"role": "user", "content": "…"}, …], '
            f"got {type(history_json).__name__}"
        )
    messages: list[Message] = []
    pending_result_indices: dict[object, int] = {}
    for message_number, message_json in enumerate(history_json, start=1):
        role, text = _parse_role_and_text(message_json, message_number)
        if role == "tool":
            if not pending_result_indices:
                raise ValueError(f"message {message_number} is a tool result, but answers no call")
            call_id = message_json.get("tool_call_id")
            if call_id not in pending_result_indices:
                call_id = next(iter(pending_result_indices))
            messages[pending_result_indices.pop(call_id)] = Message(role, text)
            continue
        if pending_result_indices:
            raise ValueError(
                f"message {message_number} must be a tool result: a call before it has no result"
            )
        tool_calls = extract_message_tool_calls(message_json) if role == "assistant" else ()
        if tool_calls:
            messages += build_assistant_turn(text, tool_calls)
            for call_index in range(len(tool_calls)):
                call_id = get_at_path(message_json, f"tool_calls.{call_index}.id", call_index)
                if call_id in pending_result_indices:
                    call_id = call_index
                pending_result_indices[call_id] = len(messages)
                messages.append(Message("tool", ""))  # A placeholder until its result is read.
        elif text.strip():
            messages.append(Message(role, text))
        else:
            raise ValueError(f"message {message_number} has no content")
    if pending_result_indices:
        raise ValueError("it ends with a call without a result")
    if messages and messages[-1].role == "user":
        raise ValueError("it ends with the user, whose last message belongs in `question`")
    return tuple(messages)


def _parse_role_and_text(message_json: object, message_number: int) -> tuple[str, str]:
    """Return the role ("user", "assistant" or "tool") and the text of `message_json`.

    Aliases such as "human" and "ai" are accepted. Any other role, including "system", or content
    that is not text raises a `ValueError` that names `message_number`.
    """
    role_name = as_text(get_at_path(message_json, "role", "")).strip().lower()
    role = _ROLE_ALIASES.get(role_name, role_name)
    try:
        text = extract_message_text(message_json, role)
    except ValueError as error:
        raise ValueError(f"message {message_number}: {error}") from None
    if role not in ("user", "assistant", "tool"):
        advice = "; give it as the case's `system`" if role == "system" else ""
        raise ValueError(
            f"message {message_number} has the role {role_name!r}, not user, assistant or tool"
            f"{advice}"
        )
    return role, text
