"""Converts chat transcripts, in OpenAI's or ShareGPT's format, to plain rows."""

from functools import lru_cache
from typing import Any

from ubench_tasks.data.cells import TableRow, parse_structured_cell
from ubench_tasks.data.columns import is_object_list
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_key
from ubench_tasks.records import as_text
from ubench_tasks.records.chat import extract_message_tool_calls
from ubench_tasks.records.content import extract_message_text

_CHAT_COLUMNS = (
    *("messages", "conversations", "conversation"),
    *("input", "prompt", "question", "chosen"),
)
_ROLES_BY_ALIAS = {
    "human": "user",
    "gpt": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "developer": "system",
}


def pop_chat_messages(row: dict[str, Any]) -> tuple[str, list[Any]] | None:
    """Remove the column of `row` that has chat messages, and return its name and the messages.

    It has a name such as `messages` or `prompt`, and a table's cell is parsed first. Return None,
    with `row` unchanged, if there is no such column.
    """
    for column in _find_chat_columns(tuple(row)):
        value = row[column]
        if isinstance(row, TableRow) and isinstance(value, str) and value.startswith("[{"):
            value = parse_structured_cell(value, allow_python=True)
        if is_object_list(value) and _get_role(value[0]):
            del row[column]
            return column, value
    return None


@lru_cache(maxsize=256)
def _find_chat_columns(columns: tuple[str, ...]) -> list[str]:
    """Return the `columns` whose names suggest a chat, such as `messages`, most likely first."""
    return [
        column
        for chat_name in _CHAT_COLUMNS
        for column in columns
        if normalize_key(column) == chat_name
    ]


def convert_chat(row: dict[str, Any], chat_column: str, messages: list[Any]) -> dict[str, Any]:
    """Return `row` with `messages` split into a system prompt, a history and a question.

    The question is the last user message; raise `ValueError` if there is none. The assistant's
    reply to it is stored in `row` as `completion`, or as `chosen` if that is the `chat_column`, and
    serves as the answer unless the row has a reference.
    """
    roles = list(map(_get_role, messages))
    if roles == ["system"]:
        roles = ["user"]  # as in some of OpenAI's evals
    if "user" not in roles:
        raise ValueError("the chat has no user message")
    question_index = max(index for index, role in enumerate(roles) if role == "user")
    earlier_turns = list(zip(roles[:question_index], messages, strict=False))
    system_texts = [_get_text(message) for role, message in earlier_turns if role == "system"]
    chat_fields = {
        "system": "\n\n".join(system_texts),
        "history": [
            _build_history_message(role, message)
            for role, message in earlier_turns
            if role != "system"
        ],
        "question": _get_text(messages[question_index]),
    }
    reply_index = question_index + 1
    if reply_index < len(roles) and roles[reply_index] == "assistant":
        reply_column = "chosen" if normalize_key(chat_column) == "chosen" else "completion"
        row[reply_column] = _convert_reply(messages[reply_index])
    for reply_column in ("completion", "chosen", "rejected"):
        if is_object_list(row.get(reply_column)):
            row[reply_column] = _convert_reply(row[reply_column][-1])
    if row.get("tools") and isinstance(row.get("completion"), str):
        row["completion"] = {"tool_calls": [], "content": row["completion"]}
    return row | {key: value for key, value in chat_fields.items() if value}


def _get_role(message: object) -> str:
    """Return the lowercase `role` or `from` of the chat `message`, or "" if it has neither.

    Aliases get OpenAI's names: "human" is "user", "gpt" is "assistant", "developer" is "system".
    """
    role = as_text(get_at_path(message, "role", None) or get_at_path(message, "from", None)).lower()
    return _ROLES_BY_ALIAS.get(role, role)


def _get_text(message: object) -> str:
    """Return the text content of `message`."""
    return extract_message_text(message, _get_role(message))


def _build_history_message(role: str, message: dict[str, Any]) -> dict[str, Any]:
    """Return `message` as an entry of a case's `history`, with `role` and its tool call keys."""
    call_fields = {
        key: value for key, value in message.items() if key in ("tool_calls", "tool_call_id")
    }
    return call_fields | {"role": role, "content": _get_text(message)}


def _convert_reply(message: object) -> object:
    """Return the assistant `message` as an expected answer: its tool calls, or else its text."""
    tool_calls = extract_message_tool_calls(message) if isinstance(message, dict) else ()
    return {"tool_calls": list(tool_calls)} if tool_calls else _get_text(message)
