"""Collects the tool calls of an application's own stream, which may take several events each."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import Any

from ubench_tasks.records import ToolCall
from ubench_tasks.records.chat import parse_tool_calls
from ubench_tasks.responses.application_objects import find_tool_calls
from ubench_tasks.responses.base import ResponseError, format_excerpt, get_first, get_string

_ID_KEYS = ("toolCallId", "tool_call_id", "call_id", "id")
_FRAGMENT_KEYS = ("delta", "inputTextDelta", "argsTextDelta")
_FOLLOW_UP_WORDS = {
    *("args", "delta", "end", "done", "finish", "finished", "complete", "completed"),
    *("result", "output", "response", "error", "failed"),
}
"""An event with one of these in its name is about a call that has begun."""


@dataclass
class _OpenCall:
    """A tool call whose arguments may still be arriving, as `fragments` of JSON text."""

    call_id: Any
    call: ToolCall
    fragments: list[str] = field(default_factory=list)


class StreamedCalls:
    """Assembles the tool calls of one stream from its events."""

    def __init__(self) -> None:
        """Create an empty collector for the tool calls of one event stream."""
        self._calls: list[_OpenCall] = []

    def add_listed_calls(self, calls: Iterable[ToolCall]) -> None:
        """Add the complete `calls` that one event lists, except repeats from earlier events."""
        listed_calls = list(calls)
        if listed_calls:
            earlier_calls = self.build_calls()
            self._calls += (
                _OpenCall(None, call) for call in listed_calls if call not in earlier_calls
            )

    def add_event(self, name_words: Set[str], event_data: Any) -> None:
        """Start or extend a call from a tool event, whose name consists of `name_words`.

        `event_data` is the payload: an object with the tool's name, id, arguments or a fragment of
        them, or just the name. Words such as "delta" or "result" mark a continuation. Raise
        `ResponseError` if the event neither names a tool nor belongs to an earlier call.
        """
        is_follow_up = not name_words.isdisjoint(_FOLLOW_UP_WORDS)
        if isinstance(event_data, dict):
            event_fields = (
                event_data | event_data["data"]
                if isinstance(event_data.get("data"), dict)
                else event_data
            )
        else:
            event_fields = {} if is_follow_up else {"name": event_data}
        listed_calls = [
            tool_call for tool_call in find_tool_calls(event_fields) if tool_call["name"]
        ]
        if len(listed_calls) > 1:
            self.add_listed_calls(listed_calls)
            return
        [tool_call] = listed_calls or parse_tool_calls([event_fields])
        call_id = get_first(event_fields, *_ID_KEYS)
        open_call = self._find_open_call(call_id, tool_call["name"], is_follow_up)
        if open_call is None:
            if not tool_call["name"]:
                raise ResponseError(
                    f"the stream has a tool event without a name: {format_excerpt(event_data)}"
                )
            open_call = _OpenCall(call_id, tool_call)
            self._calls.append(open_call)
        if tool_call["arguments"]:
            open_call.call["arguments"] = tool_call["arguments"]
        open_call.fragments.append(get_string(event_fields, *_FRAGMENT_KEYS))

    def _find_open_call(self, call_id: Any, tool_name: str, is_follow_up: bool) -> _OpenCall | None:
        """Return the latest call that an event continues, by `call_id` or `tool_name`, or None.

        If both have an id, the ids must be equal. Otherwise the event must be marked
        `is_follow_up`, such as a delta or a result. In both cases `tool_name` must be empty or
        equal.
        """
        for open_call in reversed(self._calls):
            if call_id is not None and open_call.call_id is not None:
                if open_call.call_id == call_id and tool_name in ("", open_call.call["name"]):
                    return open_call
            elif is_follow_up and tool_name in ("", open_call.call["name"]):
                return open_call
        return None

    def build_calls(self) -> tuple[ToolCall, ...]:
        """Return the calls so far, with the fragments of their arguments joined and parsed."""
        return parse_tool_calls(
            [
                open_call.call
                | {"arguments": open_call.call["arguments"] or "".join(open_call.fragments)}
                for open_call in self._calls
            ]
        )
