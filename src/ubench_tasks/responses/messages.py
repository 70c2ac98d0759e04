"""Reads one chat message, or an agent's list of them, in any provider's form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ubench_tasks.records import Message, Reply, as_text
from ubench_tasks.records.chat import parse_tool_calls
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
from ubench_tasks.responses.content import (
    CALL_TYPES,
    ContentPart,
    PartKind,
    get_part_type,
    is_result_part,
    read_content,
)
from ubench_tasks.responses.finish_reasons import (
    FINISH_KEYS,
    TOOL_CALL_REASONS,
    get_finish_reason,
    read_finish_reason,
)

type Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "user_input"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "model_output", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_UNAMBIGUOUS_TYPES = ("ai", "human", "user_input", "model_output")
_BODY_KEYS = {"content", "parts", "tool_calls", "function_call", "refusal"}
_CALL_KEYS = ("tool_calls", "toolCalls", "invalid_tool_calls", "function_call")
_MEDIA_KEYS = ("audio", "images")
_MESSAGE_KEYS = {
    *_BODY_KEYS,
    *_CALL_KEYS,
    *FINISH_KEYS,
    *("role", "type", "name", "model", "usage", "phase", "annotations", "parsed"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks"),
    *("stop_sequence", "stop_details", "container", "diagnostics", "context_management"),
    *("additional_kwargs", "response_metadata", "usage_metadata", "provider_specific_fields"),
}


@dataclass(frozen=True, slots=True)
class ChatMessage:
    """A message of any provider, with its content normalized to `parts`."""

    role: Role
    parts: Sequence[ContentPart] = ()
    finish_reason: Any = None

    def join_text(self, *kinds: PartKind) -> str:
        """Return the concatenated text of the parts that have one of `kinds`."""
        return "".join(
            content_part.text for content_part in self.parts if content_part.kind in kinds
        )


def get_role(message: Any) -> Role | None:
    """Return the role of `message`, or None if it is no chat message.

    Providers' role names are mapped to "system", "user", "assistant" or "tool"; an unknown one
    gives None. A message is a dict with content, calls or a refusal, and a `role` or a role as its
    `type`.
    """
    if not isinstance(message, dict) or _BODY_KEYS.isdisjoint(message):
        return None
    if role := get_string(message, "role"):
        return _ROLES.get(role.lower())
    # LangChain's and Gemini Interactions' messages have the role as their type.
    message_type = get_string(message, "type")
    has_role_as_type = (
        message_type in _UNAMBIGUOUS_TYPES
        or "additional_kwargs" in message
        or (message_type == "tool" and "content" in message)
    )
    return _ROLES.get(message_type.lower()) if has_role_as_type else None


def read_assistant_message(message: dict[str, Any], finish_reason: Any = None) -> ChatMessage:
    """Return the text, reasoning, refusal and tool calls of the assistant's `message`.

    `finish_reason` is that of the enclosing response, and overrides the message's own. Raise
    `ResponseError` if it has an error, media or an unknown content part.
    """
    additional_kwargs = message.get("additional_kwargs")
    message_fields = (
        {**additional_kwargs, **message} if isinstance(additional_kwargs, dict) else message
    )
    if error := message.get("error"):
        raise ResponseError(f"the message reports an error: {format_excerpt(error)}")
    for media_key in _MEDIA_KEYS:
        if message_fields.get(media_key):
            raise ResponseError(f"no check can read the content part {media_key!r}")
    content_parts = read_content(get_first(message, "parts", "content"))
    if reasoning_text := get_string(message_fields, "reasoning_content", "reasoning", "thinking"):
        content_parts = [
            ContentPart("reasoning", reasoning_text),
            *(content_part for content_part in content_parts if content_part.kind != "reasoning"),
        ]
    if refusal := message_fields.get("refusal"):
        content_parts.append(ContentPart("refusal", as_text(refusal)))
    if listed_calls := _read_listed_calls(message) or _read_listed_calls(additional_kwargs):
        # LangChain also lists the calls that are in its content.
        listed_names = {
            content_part.call["name"] for content_part in listed_calls if content_part.call
        }
        content_parts = [
            content_part
            for content_part in content_parts
            if not (content_part.call and content_part.call["name"] in listed_names)
        ]
        content_parts += listed_calls
    return ChatMessage("assistant", content_parts, finish_reason or _get_own_finish_reason(message))


def _read_listed_calls(message: Any) -> list[ContentPart]:
    """Return a part for each tool call that `message` lists outside its content."""
    call_entries = (get_first(message, key) for key in _CALL_KEYS)
    return [
        ContentPart("call", call=tool_call)
        for call_entry in call_entries
        if call_entry
        for tool_call in parse_tool_calls(call_entry)
    ]


def _get_own_finish_reason(message: dict[str, Any]) -> Any:
    """Return the finish reason or status that `message` or its metadata states, or None.

    LangChain's `response_metadata` takes precedence, and raises `ResponseError` if it reports a
    blocked prompt.
    """
    response_metadata = message.get("response_metadata")
    if isinstance(response_metadata, dict):
        reject_blocked_prompt(response_metadata)
        return get_finish_reason(response_metadata) or response_metadata.get("status")
    is_response_item = message.get("type") == "message"
    return get_finish_reason(message) or (message.get("status") if is_response_item else None)


def reject_blocked_prompt(response: dict[str, Any]) -> None:
    """Raise `ResponseError` if Gemini has refused the prompt of `response`."""
    prompt_feedback = get_first(response, "promptFeedback", "prompt_feedback")
    if block_reason := get_first(prompt_feedback, "blockReason", "block_reason"):
        raise ResponseError(
            f"the provider blocked the prompt: block reason {format_excerpt(block_reason)!r}"
        )


def _read_item(item: Any) -> ChatMessage:
    """Parse `item`: a message, or a part among messages, as in OpenAI's Responses API.

    A user or system message keeps only its role, unless it contains tool results, which make it a
    tool message. A bare part becomes a tool or assistant message. Raise `ResponseError` for an
    unknown item.
    """
    role = get_role(item)
    if role == "assistant":
        return read_assistant_message(item)
    if role is None:
        if not get_part_type(item):
            item_description = (
                describe_keys(item) if isinstance(item, dict) else format_excerpt(item)
            )
            raise ResponseError(
                f"unknown message with role {get_first(item, 'role')!r}: {item_description}"
            )
        return ChatMessage("tool" if is_result_part(item) else "assistant", read_content([item]))
    if result_parts := _get_result_parts(item):
        return ChatMessage("tool", read_content(result_parts))
    if role == "tool":
        return ChatMessage(
            role, [ContentPart("result", as_text(get_first(item, "parts", "content")))]
        )
    return ChatMessage(role)


def _get_result_parts(message: Any) -> list[Any]:
    """Return the tool results in the content of `message`.

    Anthropic, Gemini and Bedrock send a tool's result as a part of a user's message.
    """
    content = get_first(message, "parts", "content")
    return list(filter(is_result_part, content)) if isinstance(content, list) else []


def find_question(items: Sequence[Any], question: str) -> int | None:
    """Return the index of the last user message in `items` whose text is `question`, or None.

    One equal text part suffices. An empty `question` gives None.
    """
    if not question:
        return None
    for item_index in reversed(range(len(items))):
        if get_role(items[item_index]) == "user":
            content = get_first(items[item_index], "parts", "content")
            content_parts = content if isinstance(content, list) else [content]
            if any(
                question in (content_part, get_string(content_part, "text"))
                for content_part in content_parts
            ):
                return item_index
    return None


def get_last_turn(items: Sequence[Any], question: str = "") -> Sequence[Any]:
    """Return the `items` after the user message `question`, or after the last user message.

    Return all of them if there is none. `question` takes precedence because an agent may write
    messages with the user's role itself, such as a critic's, within one turn.
    """
    if (question_index := find_question(items, question)) is not None:
        return items[question_index + 1 :]
    for item_index in reversed(range(len(items))):
        if get_role(items[item_index]) == "user" and not _get_result_parts(items[item_index]):
            return items[item_index + 1 :]
    return items


def read_last_turn(items: Sequence[Any], question: str = "") -> list[ChatMessage]:
    """Parse the chat `items` after the user message `question`, or after the last user message.

    Without a user message, all are parsed. Raise `ResponseError` for an unknown item or content
    part.
    """
    return list(map(_read_item, get_last_turn(items, question)))


def build_reply(
    messages: Sequence[ChatMessage], context: ResponseContext, *, reports_tool_calls: bool = True
) -> Reply:
    """Return the reply of one turn: the last text of its `messages`, with the calls of all.

    Their reasoning is joined, and intermediate texts or tool results give the reply a transcript
    that starts with `context.question`. `reports_tool_calls` is whether the format would show
    calls. Raise `ResponseError` if there is no assistant message, or if the finish reason means
    failure or announces a missing call.
    """
    assistant_messages = [message for message in messages if message.role == "assistant"]
    if not assistant_messages:
        raise ResponseError("the response has no assistant message after the last user message")
    final_message = _find_final_message(messages)
    finish = read_finish_reason(assistant_messages[-1].finish_reason or final_message.finish_reason)
    answer_text = final_message.join_text("text", "refusal")
    tool_calls = tuple(
        content_part.call
        for message in assistant_messages
        for content_part in message.parts
        if content_part.call
    )
    if not tool_calls and assistant_messages[-1].finish_reason in TOOL_CALL_REASONS:
        raise ResponseError("the finish reason announces a tool call, but the reply has none")
    reasoning_texts = (message.join_text("reasoning") for message in assistant_messages)
    intermediate_steps = tuple(_iter_steps(messages, final_message)) if len(messages) > 1 else ()
    has_history = any(role != "tool_call" for role, _ in intermediate_steps)
    transcript = (
        Message("user", context.question),
        *intermediate_steps,
        Message("assistant", answer_text),
    )
    return Reply(
        answer_text,
        finish,
        reasoning="\n\n".join(filter(None, reasoning_texts)),
        tool_calls=tool_calls,
        transcript=transcript if has_history else (),
        reports_tool_calls=reports_tool_calls or bool(tool_calls),
        is_refusal=bool(final_message.join_text("refusal")),
    )


def _find_final_message(messages: Sequence[ChatMessage]) -> ChatMessage:
    """Return the last message with text or a refusal in the last sequence of assistant messages.

    If none of those consecutive messages has any, return the last of them. If `messages` has no
    assistant message, return an empty one.
    """
    last_message = None
    for message in reversed(messages):
        if message.role == "assistant":
            if message.join_text("text", "refusal"):
                return message
            last_message = last_message or message
        elif last_message:
            break
    return last_message or ChatMessage("assistant")


def _iter_steps(messages: Sequence[ChatMessage], final_message: ChatMessage) -> Iterator[Message]:
    """Yield the texts, tool calls and results in `messages`, except the final answer's text."""
    for message in messages:
        message_text = message.join_text("text", "refusal")
        if message_text and message is not final_message:
            yield Message("assistant", message_text)
        for content_part in message.parts:
            if content_part.call:
                yield Message("tool_call", as_text(content_part.call))
            elif content_part.kind == "result":
                yield Message("tool", content_part.text)


def _can_show_calls(message: dict[str, Any]) -> bool:
    """Return whether the format of the chat `message` can represent tool calls.

    It can if it has a key such as `tool_calls`, even an empty one, or a list of content parts.
    """
    has_calls_key = any(key in message for key in _CALL_KEYS)
    return has_calls_key or isinstance(get_first(message, "parts", "content"), list)


def _read_messages(items: Sequence[Any], context: ResponseContext) -> Reply:
    """Return the reply in the last turn of the chat `items`."""
    messages = read_last_turn(items, context.question)
    reports_tool_calls = any(_can_show_calls(item) for item in items if get_role(item) != "user")
    return build_reply(messages, context, reports_tool_calls=reports_tool_calls)


def _is_message_list(json_value: Any) -> bool:
    """Return whether `json_value` is an array of objects with at least one chat message."""
    return is_object_list(json_value) and any(map(get_role, json_value))


def _is_provider_part(content_part: dict[str, Any]) -> bool:
    """Return whether `content_part` is recognizably a model API's part, not application data.

    That is a typed tool call with a name, a typed text, thinking or refusal part with its text, or
    an untyped Gemini or Bedrock call or reasoning part.
    """
    part_type = get_part_type(content_part)
    if part_type in CALL_TYPES:
        return get_first(content_part, "name", "tool_name", "toolName") is not None
    if part_type:
        return part_type in ("text", "output_text", "thinking", "refusal") and (
            get_first(content_part, "text", "thinking", "refusal") is not None
        )
    return not {"functionCall", "toolUse", "reasoningContent"}.isdisjoint(content_part)


MESSAGE_ADAPTER = Adapter(
    lambda json_value: get_role(json_value) is not None,
    lambda message, context: _read_messages([message], context),
    format_keys=_MESSAGE_KEYS,
)
MESSAGE_LIST_ADAPTER = Adapter(_is_message_list, _read_messages)
PART_LIST_ADAPTER = Adapter(
    lambda json_value: is_object_list(json_value) and any(map(_is_provider_part, json_value)),
    lambda content_parts, context: build_reply(
        [ChatMessage("assistant", read_content(content_parts))], context
    ),
)
