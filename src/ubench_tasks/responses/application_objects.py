"""Reads an application's own JSON: a message with calls or passages, or data for the checks."""

from collections.abc import Container, Iterator, Mapping, Sequence
from copy import replace
from typing import Any

from ubench_tasks.records import Reply, ToolCall, as_text
from ubench_tasks.records.chat import extract_passages, parse_tool_calls
from ubench_tasks.responses.base import Adapter, ResponseContext, get_first
from ubench_tasks.responses.content import CALL_TYPES, get_part_type
from ubench_tasks.responses.error_objects import (
    describe_error_object,
    find_error_key,
    normalize_key,
    read_outcome,
)
from ubench_tasks.responses.finish_reasons import find_finish_reason, read_finish_reason
from ubench_tasks.responses.messages import (
    MESSAGE_LIST_ADAPTER,
    find_question,
    get_last_turn,
    get_role,
)
from ubench_tasks.responses.registry import find_library_adapter

ANSWER_KEYS = ("answer", "content", "text", "reply", "response", "output", "result", "message")
CALL_KEYS = {
    *("toolcalls", "invalidtoolcalls", "functioncall", "functioncalls", "tooluse"),
    "intermediatesteps",
}
CONTEXT_KEYS = ("context", "contexts", "source_documents", "source_nodes", "retrieved_contexts")
_HISTORY_KEYS = {"messages", "chathistory", "history"}
_STATE_ANSWER_KEYS = ("structured_response", "final_answer", "final_output", *ANSWER_KEYS)
_SOURCE_KEYS = {"metadata", "sources"}
"""LlamaIndex repeats its passages under these."""


def find_tool_calls(json_value: Any, question: str = "") -> Iterator[ToolCall]:
    """Yield the tool calls at any depth of `json_value`; in a chat, only those after `question`."""
    if isinstance(json_value, list):
        for item in json_value:
            yield from find_tool_calls(item, question)
    if not isinstance(json_value, dict):
        return
    call_entries = (
        [json_value] if get_part_type(json_value) in CALL_TYPES else _get_call_entries(json_value)
    )
    for call_entry in call_entries:
        calls = call_entry if isinstance(call_entry, list) else [call_entry]
        # A step of LangChain's AgentExecutor is a pair of an action and its result.
        yield from parse_tool_calls(
            [call[0] if isinstance(call, list) and call else call for call in calls]
        )
    if call_entries:
        return  # a message that lists its calls may repeat them further down
    for key, item in json_value.items():
        if question and normalize_key(key) in _HISTORY_KEYS and MESSAGE_LIST_ADAPTER.matches(item):
            question_index = find_question(item, question)
            item = [] if question_index is None else item[question_index + 1 :]
        yield from find_tool_calls(item, question)


def _get_call_entries(json_object: Mapping[str, Any]) -> list[Any]:
    """Return the values of `json_object` under keys such as `tool_calls` or `function_call`.

    Empty values and numbers, which are mere counts, are omitted.
    """
    call_entries = (
        field_value for key, field_value in json_object.items() if normalize_key(key) in CALL_KEYS
    )
    return [
        field_value
        for field_value in call_entries
        if field_value and not isinstance(field_value, int | float)
    ]


def has_calls_key(json_object: Mapping[str, Any]) -> bool:
    """Return whether `json_object` states that no tool was called.

    That is a key such as `tool_calls` with an empty list, null or 0.
    """
    return any(
        normalize_key(key) in CALL_KEYS and not field_value
        for key, field_value in json_object.items()
    )


def iter_shown_texts(json_value: Any, question: str) -> Iterator[str]:
    """Yield the strings and numbers at any depth of `json_value`, as text.

    Values under id keys, an echo of `question`, booleans, zeros and empty strings are omitted.
    """
    if isinstance(json_value, dict):
        for key, item in json_value.items():
            if not (key.lower() == "id" or key.endswith(("_id", "Id", "ID"))):
                yield from iter_shown_texts(item, question)
    elif isinstance(json_value, list):
        for item in json_value:
            yield from iter_shown_texts(item, question)
    elif json_value and json_value is not True and json_value != question:
        yield as_text(json_value)


def _get_passages(json_object: Mapping[str, Any], is_message: bool) -> tuple[str, ...] | None:
    """Return the passages under a key of `json_object` such as `context`, or None if it has none.

    A value that is not a list counts only if `is_message` says that the object is a chat message,
    and is otherwise ordinary data.
    """
    for key in CONTEXT_KEYS:
        passages = json_object.get(key)
        if isinstance(passages, list) or (passages and is_message):
            return extract_passages(passages)
    return None


def _get_answer_key(
    json_object: Mapping[str, Any], candidate_keys: Sequence[str] = ANSWER_KEYS
) -> str | None:
    """Return the first of `candidate_keys` whose value in `json_object` is neither None nor "".

    Failing that, return the first that is present, or else None.
    """
    present_keys = [key for key in candidate_keys if key in json_object]
    if not present_keys:
        return None
    return next(
        (key for key in present_keys if json_object[key] not in (None, "")), present_keys[0]
    )


def _omit_keys(
    json_object: Mapping[str, Any], omitted_keys: Container[str | None]
) -> dict[str, Any]:
    """Return a copy of `json_object` without `omitted_keys`."""
    return {key: value for key, value in json_object.items() if key not in omitted_keys}


def _get_data_fields(
    json_object: Mapping[str, Any], passages: Sequence[str] | None
) -> dict[str, Any]:
    """Return the fields of `json_object` other than tool calls, passages and chat history.

    Unless `passages` is None, `metadata` and `sources` are omitted too, since they repeat them.
    """
    excluded_keys = CALL_KEYS | _HISTORY_KEYS | (_SOURCE_KEYS if passages is not None else set())
    return {
        key: value
        for key, value in json_object.items()
        if key not in CONTEXT_KEYS and normalize_key(key) not in excluded_keys
    }


def _add_fields(reply: Reply, extra_fields: Mapping[str, Any], context: ResponseContext) -> Reply:
    """Return `reply` extended by `extra_fields`, the response's fields besides its answer.

    They may mark it as truncated, and add tool calls and retrieved passages. Their remaining text
    is appended to `other_texts`, except an echo of `context.question`. Raise `ResponseError` if
    they report a failure.
    """
    if not extra_fields:
        return reply
    is_truncated = read_outcome(extra_fields) == "length"
    tool_calls = tuple(find_tool_calls(extra_fields, context.question))
    passages = _get_passages(extra_fields, is_message=True)
    shown_texts = iter_shown_texts(_get_data_fields(extra_fields, passages), context.question)
    return replace(
        reply,
        finish_reason="length" if is_truncated else reply.finish_reason,
        tool_calls=(
            *(call for call in tool_calls if call not in reply.tool_calls),
            *reply.tool_calls,
        ),
        reports_tool_calls=reply.reports_tool_calls
        or bool(tool_calls)
        or has_calls_key(extra_fields),
        context=reply.context if passages is None else passages,
        other_texts=(*reply.other_texts, *shown_texts),
    )


def read_library_response(adapter: Adapter, response: Any, context: ResponseContext) -> Reply:
    """Convert `response`, the JSON of an LLM provider or SDK, to a `Reply`.

    `adapter` is the parser for its format. If that lists the format's keys, the tool calls,
    retrieved passages and texts under any other keys are added to the reply.
    """
    reply = adapter.read(response, context)
    if adapter.format_keys is None:
        return reply
    return _add_fields(reply, _omit_keys(response, adapter.format_keys), context)


def _read_answer(answer: Any, context: ResponseContext) -> Reply:
    """Convert `answer`, the value of the answer field in an application's response, to a `Reply`.

    An LLM provider's or SDK's response is parsed in that format, and any other dict recursively as
    an application's response. A non-empty list becomes its JSON text, an empty one "", and anything
    else its text.
    """
    if adapter := find_library_adapter(answer):
        return read_library_response(adapter, answer, context)
    if isinstance(answer, dict) and answer:
        return read_application_object(answer, replace(context, offers_tools=False))
    is_structured = isinstance(answer, list) and bool(answer)
    return Reply(as_text(answer) if answer != [] else "", is_structured=is_structured)


def _is_agent_state(json_object: Any) -> bool:
    """Return whether `json_object` has a chat under `messages`, as a LangGraph state does.

    Its last turn must include an assistant message, unless `messages` is the only key.
    """
    messages = get_first(json_object, "messages")
    if not MESSAGE_LIST_ADAPTER.matches(messages):
        return False
    has_answered = any(get_role(message) == "assistant" for message in get_last_turn(messages))
    return has_answered or json_object.keys() == {"messages"}


def _read_agent_state(agent_state: dict[str, Any], context: ResponseContext) -> Reply:
    """Return the reply in `agent_state`, a LangGraph-style dict with a chat under `messages`.

    Its text is that of an answer field such as `final_answer`, or else of the last message. Tool
    calls, passages and texts in the other fields are added.
    """
    reply = MESSAGE_LIST_ADAPTER.read(agent_state["messages"], context)
    answer_key = _get_answer_key(agent_state, _STATE_ANSWER_KEYS)
    answer = agent_state[answer_key] if answer_key else None
    if answer and answer not in (reply.text, context.question):
        reply = replace(
            reply,
            text=as_text(answer),
            is_structured=isinstance(answer, dict | list),
            # LangChain has the model give a structured response as the arguments of a call.
            tool_calls=tuple(call for call in reply.tool_calls if call["arguments"] != answer),
            other_texts=(reply.text,),
        )
    return _add_fields(reply, _omit_keys(agent_state, ("messages", answer_key)), context)


def read_application_object(json_object: dict[str, Any], context: ResponseContext) -> Reply:
    """Convert `json_object`, the response of an application under test, to a `Reply`.

    It is read as a chat message if it has tool calls, retrieved passages or an LLM provider's
    response, or has `content` while `context` offers tools. The text then comes from its answer
    field, and a reported failure raises `ResponseError`. For any other object, the text is all its
    JSON.
    """
    answer_key = _get_answer_key(json_object)
    answer = json_object[answer_key] if answer_key else None
    has_content = "content" in json_object
    is_message = (
        find_library_adapter(answer)
        or has_calls_key(json_object)
        or any(find_tool_calls(json_object, context.question))
        or (answer_key and _get_passages(json_object, is_message=has_content) is not None)
        or (context.offers_tools and has_content)
    )
    if not is_message:
        return read_structured_data(json_object)
    if answer_key:
        return _add_fields(
            _read_answer(answer, context), _omit_keys(json_object, [answer_key]), context
        )
    data_fields = _omit_keys(_get_data_fields(json_object, None), ["role"])
    has_data = any(data_fields.values())
    reply = Reply(as_text(data_fields) if has_data else "", is_structured=has_data)
    return _add_fields(reply, json_object, context)


def read_structured_data(json_object: dict[str, Any]) -> Reply:
    """Return a `Reply` whose text is `json_object` as JSON, with `is_structured` set.

    If a key reports a failure, the reply has an `error` but keeps its text, because the benchmark
    may expect that key in the answer. A finish reason is read only if the object also has a key
    such as `answer`.
    """
    if error_key := find_error_key(json_object):
        error_message = describe_error_object(json_object, error_key)
        return Reply(as_text(json_object), is_structured=True, error=error_message)
    # Without a text that could be unfinished, a key such as `stop_reason` is data.
    finish_reason = find_finish_reason(json_object) if _get_answer_key(json_object) else None
    return Reply(as_text(json_object), read_finish_reason(finish_reason), is_structured=True)


def _read_array(items: list[Any], _: ResponseContext) -> Reply:
    """Return a `Reply` whose text is `items` as JSON, with any tool calls found in `items`.

    Raise `ResponseError` if the only item is an object that only reports an `error`.
    """
    if len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"error"}:
        read_outcome(items[0])  # Google's APIs wrap an error in an array
    tool_calls = tuple(find_tool_calls(items))
    return Reply(
        as_text(items),
        is_structured=True,
        tool_calls=tool_calls,
        reports_tool_calls=bool(tool_calls),
    )


APPLICATION_ADAPTERS = (
    Adapter(_is_agent_state, _read_agent_state),
    Adapter(lambda value: isinstance(value, dict), read_application_object),
    Adapter(lambda value: isinstance(value, list), _read_array),
)
