"""Reads pydantic-ai's run results and message lists, without importing the library."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import Any

from pydantic_core import to_jsonable_python

from ubench_tasks.records import Reply, as_text
from ubench_tasks.records.chat import parse_tool_calls
from ubench_tasks.responses.base import (
    Adapter,
    ResponseContext,
    ResponseError,
    get_first,
    get_string,
    is_object_list,
)
from ubench_tasks.responses.content import is_result_part, read_content
from ubench_tasks.responses.finish_reasons import read_finish_reason
from ubench_tasks.responses.messages import ChatMessage, build_reply

_BOOKKEEPING_TOOL_KINDS = ("output", "tool-search", "capability-load")
_DEFAULT_OUTPUT_TOOL = "final_result"


def is_pydantic_ai_object(value: Any) -> bool:
    """Return whether the class of `value` is defined in pydantic-ai."""
    return type(value).__module__.partition(".")[0] == "pydantic_ai"


def dump_pydantic_ai_object(value: Any) -> Any:
    """Convert `value`, a pydantic-ai run result, message or event, one level towards JSON.

    A run result becomes its `output` and new `messages`. Raise `ResponseError` if its stream is
    unfinished.
    """
    if hasattr(value, "new_messages"):
        if not getattr(value, "is_complete", True):
            raise ResponseError(f"the {type(value).__name__} is not finished; read its stream")
        output = getattr(value, "output", None)
        is_paused = type(output).__name__ == "DeferredToolRequests"
        return {"output": None if is_paused else output, "messages": value.new_messages()}
    if getattr(value, "event_kind", None) == "agent_run_result":
        return {"event_kind": value.event_kind, "result": value.result}
    # A tool may return any object to its model.
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)


def _is_message(json_value: Any) -> bool:
    """Return whether `json_value` is a dumped `ModelRequest` or `ModelResponse`."""
    return get_string(json_value, "kind") in ("request", "response") and "parts" in json_value


def _is_message_list(json_value: Any) -> bool:
    """Return whether `json_value` is a non-empty list of pydantic-ai messages."""
    return is_object_list(json_value) and all(map(_is_message, json_value))


def _is_output_part(message_part: dict[str, Any]) -> bool:
    """Return whether the pydantic-ai `message_part` belongs to the tool for structured output.

    Its `tool_kind` must be "output"; without one, its tool name must be `final_result`.
    """
    if tool_kind := message_part.get("tool_kind"):
        return bool(tool_kind == "output")
    return message_part.get("tool_name") == _DEFAULT_OUTPUT_TOOL


def _get_last_turn(messages: Sequence[Any]) -> Sequence[Any]:
    """Return the pydantic-ai `messages` after the last user prompt, or all if there is none.

    A user prompt in a message that also has a tool result does not count.
    """
    for message_index in reversed(range(len(messages))):
        message_parts = messages[message_index]["parts"]
        has_user_prompt = any(
            message_part.get("part_kind") == "user-prompt" for message_part in message_parts
        )
        # A tool's image reaches the model as a user prompt beside the tool's result.
        if has_user_prompt and not any(map(is_result_part, message_parts)):
            return messages[message_index + 1 :]
    return messages


def _iter_chat_messages(messages: Sequence[Any]) -> Iterator[ChatMessage]:
    """Yield the model responses and tool results in pydantic-ai `messages` as chat messages.

    Prompts are omitted, as are the parts of pydantic-ai's internal tools: structured output, tool
    search and capability loading.
    """
    for message in messages:
        message_parts = [
            message_part
            for message_part in message["parts"]
            if message_part.get("tool_kind") not in _BOOKKEEPING_TOOL_KINDS
            and not _is_output_part(message_part)
        ]
        if message["kind"] == "response":
            yield ChatMessage(
                "assistant", read_content(message_parts), message.get("finish_reason")
            )
        elif result_parts := list(filter(is_result_part, message_parts)):
            yield ChatMessage("tool", read_content(result_parts))


def _read_messages(
    messages: Sequence[Any], context: ResponseContext, final_output: Any = None
) -> Reply:
    """Return the reply in the last turn of the dumped pydantic-ai `messages`.

    `final_output`, by default the arguments of the structured output tool, replaces its text, also
    in the transcript. Raise `ResponseError` if the last response is missing or unfinished.
    """
    last_turn = _get_last_turn(messages)
    reply = build_reply(list(_iter_chat_messages(last_turn)), context)
    last_response = next(
        message for message in reversed(last_turn) if message["kind"] == "response"
    )
    read_finish_reason(last_response.get("state"))
    output_calls = parse_tool_calls(list(filter(_is_output_part, last_response["parts"])))
    if final_output is None and output_calls:
        final_output = output_calls[0]["arguments"]
    if final_output is None or final_output == reply.text:
        return reply
    transcript = reply.transcript
    if transcript:
        transcript = (*transcript[:-1], transcript[-1]._replace(content=as_text(final_output)))
    return replace(
        reply,
        text=as_text(final_output),
        is_structured=isinstance(final_output, dict | list),
        transcript=transcript,
    )


def _is_result(json_value: Any) -> bool:
    """Return whether `json_value` is a dumped run result, with `output` and `messages`."""
    return _is_message_list(get_first(json_value, "messages")) and "output" in json_value


def _read_result(run_result: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in a dumped pydantic-ai `run_result`."""
    return _read_messages(run_result["messages"], context, run_result["output"])


def _read_events(events: Sequence[Any], context: ResponseContext) -> Reply:
    """Return the reply in the run result that ends the pydantic-ai stream `events`.

    Raise `ResponseError` if the last event has no run result.
    """
    if not _is_result(run_result := events[-1].get("result")):
        raise ResponseError(
            "the stream is incomplete: it ended before pydantic-ai's AgentRunResultEvent"
        )
    return _read_result(run_result, context)


PYDANTIC_AI_ADAPTERS = (
    Adapter(_is_result, _read_result),
    Adapter(_is_message_list, _read_messages),
    Adapter(_is_message, lambda message, context: _read_messages([message], context)),
)
PYDANTIC_AI_STREAM_ADAPTER = Adapter(lambda events: "event_kind" in events[0], _read_events)
