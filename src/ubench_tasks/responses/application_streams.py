"""Reads a stream in an application's own format: pieces of text, or events that carry them."""

import re
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import Reply, as_text
from ubench_tasks.records.chat import extract_passages
from ubench_tasks.responses.application_objects import (
    ANSWER_KEYS,
    CONTEXT_KEYS,
    find_tool_calls,
    has_calls_key,
    iter_shown_texts,
)
from ubench_tasks.responses.base import (
    ResponseContext,
    ResponseError,
    describe_keys,
    format_excerpt,
    get_first,
    get_string,
)
from ubench_tasks.responses.error_objects import read_outcome
from ubench_tasks.responses.finish_reasons import Finish, get_finish_reason
from ubench_tasks.responses.registry import find_library_adapter
from ubench_tasks.responses.stream_calls import StreamedCalls

type EventKind = Literal["call", "error", "reasoning", "side", "end", "text"]

# An event's name is split into words. The first kind that has one of them is the event's.
_WORDS_BY_KIND: dict[EventKind, set[str]] = {
    "call": {"tool", "tools", "function"},
    "error": {
        *("error", "failed", "failure", "exception", "timeout"),
        *("abort", "aborted", "cancelled", "canceled", "interrupted"),
    },
    "reasoning": {"reasoning", "thinking", "thought"},
    "side": {
        *("start", "started", "begin", "created", "open", "connected", "init", "session", "id"),
        *("ping", "heartbeat", "keepalive", "status", "progress", "step", "node", "typing"),
        *("meta", "metadata", "usage", "info", "debug", "log", "title", "suggestions", "user"),
        *("source", "sources", "citation", "citations", "references", "documents", "context"),
    },
    "end": {
        *("done", "end", "finish", "finished", "complete", "completed"),
        *("final", "stop", "close", "replace"),
    },
}
_TEXT_WORDS = {
    *("text", "token", "delta", "chunk", "content", "data", "message", "part", "partial", "new"),
    *("answer", "reply", "response", "output", "result", "stream", "streaming", "generation"),
    *("assistant", "agent", "ai", "bot", "llm", "model", "chat", "on"),
}
"""A piece of the answer has a name of only these words."""
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAME_KEYS = ("type", "event")
_REPORT_KEY = "message"
"""Contains the answer only in a stream that has no other text: progress reports use it too."""
_DELTA_KEYS = ("delta", "token", "chunk", "textDelta", "text_delta", *ANSWER_KEYS, "data")
_END_FLAGS = ("done", "finished", "is_final", "final", "stop")
_END_TEXTS = ("[DONE]", "[END]")
_ERROR_TEXT = "[ERROR]"
_MIN_SNAPSHOT_OVERLAP = 4
_SNAPSHOT_NOTE = "each chunk of the stream repeats the one before, so only the last was read"


@dataclass(frozen=True, slots=True)
class StreamEvent:
    """One chunk of a stream. `name` is the `event:` field of a server-sent event."""

    data: Any
    name: str = ""

    @property
    def is_end_marker(self) -> bool:
        """Whether the event is a literal such as `[DONE]`."""
        return isinstance(self.data, str) and self.data.strip() in _END_TEXTS


@lru_cache(maxsize=1024)
def _split_event_name(event_name: str) -> frozenset[str]:
    """Return the lowercase words of `event_name`, which may be in camel or snake case."""
    return frozenset(word.lower() for word in _NAME_WORD.findall(event_name))


@lru_cache(maxsize=1024)
def _classify_event(event_name: str) -> EventKind | None:
    """Return the kind of stream event that the words of `event_name` suggest, or None.

    The kinds are "text" (also for an empty name), "call", "error", "reasoning", "side" (metadata,
    such as a ping or sources) and "end".
    """
    name_words = _split_event_name(event_name)
    if name_words <= _TEXT_WORDS:
        return "text"
    return next(
        (
            event_kind
            for event_kind, kind_words in _WORDS_BY_KIND.items()
            if name_words & kind_words
        ),
        None,
    )


def _get_event_name(event: StreamEvent) -> str:
    """Return the server-sent event name of `event`, unless that is empty or "message".

    Otherwise return the `type` or `event` field of its data, or "".
    """
    is_default_name = event.name in ("", "message")
    return get_string(event.data, *_NAME_KEYS) if is_default_name else event.name


def _find_text(event_data: Any) -> tuple[str, str] | None:
    """Return the key under which the stream event `event_data` has text, and that text; or None.

    Keys such as `delta` and `token` are searched recursively, and nested keys are concatenated. A
    bare string or number has the key "". A special token or a role-only delta has the text "".
    """
    if not isinstance(event_data, dict):
        return ("", as_text(event_data)) if isinstance(event_data, str | int | float) else None
    for text_key in _DELTA_KEYS:
        if isinstance(field_value := event_data.get(text_key), str):
            is_special_token = event_data.get("special") is True  # TGI flags its end token
            return text_key, "" if is_special_token else field_value
        if isinstance(field_value, dict) and (nested_match := _find_text(field_value)):
            nested_key, nested_text = nested_match
            return (nested_key if text_key == "data" else text_key + nested_key), nested_text
        if isinstance(field_value, dict) and field_value.keys() == {"role"}:
            return text_key, ""
    return None


def resembles_event(event_data: Any) -> bool:
    """Return whether `event_data` is a dict that looks like an event of a response stream.

    It must have a `type` or `event` name, a text field, only metadata keys such as `sources`, or
    the format of a provider's response.
    """
    if not isinstance(event_data, dict):
        return False
    return bool(
        get_string(event_data, *_NAME_KEYS)
        or _find_text(event_data)
        or _has_only_side_keys(event_data, "")
        or find_library_adapter(event_data)
    )


@dataclass
class _StreamReader:
    """Accumulates the events of an application's stream into a reply."""

    context: ResponseContext
    pieces_by_key: dict[str, list[str]] = field(default_factory=dict)
    final_text: str | None = None
    reasoning: list[str] = field(default_factory=list)
    other_texts: list[str] = field(default_factory=list)
    calls: StreamedCalls = field(default_factory=StreamedCalls)
    lists_tool_calls: bool = False
    passages: tuple[str, ...] | None = None
    finish: Finish = "stop"
    has_ended: bool = False
    expects_end_event: bool = False
    """Whether an event has said that it is not the last, as `done: false` does."""

    def add_event(self, event: StreamEvent) -> None:
        """Record the text, reasoning, tool call, metadata or end marker in the stream `event`.

        Raise `ResponseError` for an error event, and for an unknown one unless the user configured
        the JSON path of the answer text.
        """
        event_name = _get_event_name(event)
        event_data = event.data
        event_kind = _classify_event(event_name)
        _, event_text = _find_text(event_data) or ("", "")
        if event_kind == "error" or (event_kind == "text" and event_text.startswith(_ERROR_TEXT)):
            raise ResponseError(
                f"the stream reports an error: {format_excerpt(event_data or event_name)}"
            )
        if event_kind is None and not self.context.output_path:
            raise ResponseError(
                f"unknown stream event {format_excerpt(event_name)!r}: {format_excerpt(event_data)}"
            )
        if event_kind == "call":
            self.calls.add_event(_split_event_name(event_name), event_data)
        elif event_kind == "reasoning":
            self.reasoning.append(event_text)
        elif event_text.strip() in _END_TEXTS:
            self.has_ended = True
        else:
            self._add_answer_event(event_kind, event_data)

    def _add_answer_event(self, event_kind: EventKind | None, event_data: Any) -> None:
        """Record the text and fields of `event_data`, and whether the stream has now ended.

        It handles every `event_kind` except errors, tool calls and reasoning.
        """
        text_match = self._get_text(event_kind, event_data)
        text_key, event_text = text_match or ("", "")
        is_end = event_kind == "end"
        if isinstance(event_data, dict):
            is_end |= self._add_fields(event_data)
        if text_match is None:
            self._add_side_event(event_kind, event_data, is_end)
        else:
            self._add_text(text_key, event_text, is_end=is_end, is_end_event=event_kind == "end")
            if isinstance(event_data, dict):
                self._add_shown_fields(event_data, event_text)
        self.has_ended = is_end or (self.has_ended and not event_text)

    def _add_fields(self, event_data: dict[str, Any]) -> bool:
        """Record any truncation, tool calls and passages in the stream event `event_data`.

        Return whether it ends the stream, by a finish reason or a flag such as `done: true`. After
        `done: false`, an end event is required. Raise `ResponseError` if it reports a failure.
        """
        if read_outcome(event_data, answer_key=_REPORT_KEY) == "length":
            self.finish = "length"
        self.calls.add_listed_calls(find_tool_calls(event_data, self.context.question))
        self.lists_tool_calls |= has_calls_key(event_data)
        if isinstance(passages := get_first(event_data, *CONTEXT_KEYS), list):
            self.passages = (*(self.passages or ()), *extract_passages(passages))
        end_flag = get_first(event_data, *_END_FLAGS)
        self.expects_end_event |= end_flag is False
        return end_flag is True or bool(get_finish_reason(event_data))

    def _get_text(self, event_kind: EventKind | None, event_data: Any) -> tuple[str, str] | None:
        """Return the key and the answer text in the stream event `event_data`, or None.

        The text is at the JSON path that the user configured, or else under a known key such as
        `delta`. There is none if `event_kind` is "side" (metadata), or is "end" and the data is not
        a dict.
        """
        if event_kind == "side" or (event_kind == "end" and not isinstance(event_data, dict)):
            return None
        if not (output_path := self.context.output_path):
            return _find_text(event_data)
        output_value = get_at_path(event_data, output_path, None)
        return None if output_value is None else (output_path, as_text(output_value))

    def _add_text(
        self, text_key: str, event_text: str, *, is_end: bool, is_end_event: bool
    ) -> None:
        """Append `event_text` to the answer's pieces under the field `text_key`; ignore "".

        If it ends the stream (`is_end`) after earlier pieces, it instead replaces the answer when
        it repeats it, arrives under another key, or its event is named as an end (`is_end_event`).
        In the last two situations, a `message` field goes to `other_texts`.
        """
        if not event_text:
            return
        if is_end and self.pieces_by_key:
            answer_key = self._get_answer_key()
            repeats_answer = event_text.strip().startswith(
                "".join(self.pieces_by_key[answer_key]).strip()
            )
            is_separate_text = is_end_event or text_key != answer_key
            if repeats_answer or (is_separate_text and text_key != _REPORT_KEY):
                self.final_text = event_text
                return
            if is_separate_text:
                self.other_texts.append(event_text)
                return
        self.pieces_by_key.setdefault(text_key, []).append(event_text)

    def _get_answer_key(self) -> str:
        """Return the event field, such as `delta`, under which the answer's text arrived.

        Raise `ResponseError` if several fields have different texts.
        """
        text_keys = [key for key in self.pieces_by_key if key != _REPORT_KEY] or [_REPORT_KEY]
        joined_texts = {"".join(self.pieces_by_key[key]).strip() for key in text_keys}
        if len(joined_texts) > 1:
            key_names = ", ".join(key or "no key" for key in text_keys)
            raise ResponseError(
                f"the stream has text under several keys ({key_names}); set `output`"
            )
        return text_keys[0]

    def _add_side_event(self, event_kind: EventKind | None, event_data: Any, is_end: bool) -> None:
        """Record the strings of `event_data`, a stream event without answer text, in `other_texts`.

        Raise `ResponseError` if `event_kind` is "text" but its keys are unknown, unless it ends the
        stream (`is_end`) or the user configured the JSON path of the answer text.
        """
        is_unnamed_or_text = event_kind == "text" and not (is_end or self.context.output_path)
        if (
            is_unnamed_or_text
            and event_data
            and not _has_only_side_keys(event_data, self.context.question)
        ):
            key_names = (
                describe_keys(event_data)
                if isinstance(event_data, dict)
                else format_excerpt(event_data)
            )
            raise ResponseError(f"unknown stream event with the keys {key_names}")
        self._add_shown_fields(event_data, "")

    def _add_shown_fields(self, event_data: Any, answer_text: str) -> None:
        """Append the strings and numbers in the stream event `event_data` to `other_texts`.

        `answer_text`, the event's name, ids, retrieved passages and an echo of the question are
        omitted.
        """
        if isinstance(event_data, dict):
            read_keys = {*_NAME_KEYS, *CONTEXT_KEYS}
            event_data = {key: value for key, value in event_data.items() if key not in read_keys}
        shown_texts = iter_shown_texts(event_data, self.context.question)
        self.other_texts += (text for text in shown_texts if text != answer_text)

    def build_reply(self) -> Reply:
        """Return the accumulated reply; raise `ResponseError` if it is incomplete or empty."""
        if self.expects_end_event and not self.has_ended:
            raise ResponseError("the stream is incomplete: it ended before its last event")
        tool_calls = self.calls.build_calls()
        if not (self.pieces_by_key or tool_calls):
            location = f" at {self.context.output_path}" if self.context.output_path else ""
            raise ResponseError(f"the stream ended without any text{location}")
        answer_pieces = self.pieces_by_key[self._get_answer_key()] if self.pieces_by_key else []
        reply = join_text_pieces(answer_pieces)
        answer_text = self.final_text or reply.text
        joined_texts = (join_text_pieces(pieces).text for pieces in self.pieces_by_key.values())
        other_texts = dict.fromkeys([*self.other_texts, *joined_texts])
        return replace(
            reply,
            text=answer_text,
            finish_reason=self.finish,
            reasoning="".join(self.reasoning),
            other_texts=tuple(
                other_text for other_text in other_texts if other_text != answer_text
            ),
            tool_calls=tool_calls,
            reports_tool_calls=self.lists_tool_calls or bool(tool_calls),
            context=self.passages,
        )


def _has_only_side_keys(event_data: Any, question: str) -> bool:
    """Return whether every key of `event_data` names something other than answer text.

    `{"sources": […]}` is an example. Null values, `role` and an echo of `question` are ignored.
    Return False unless it is an object.
    """
    if not isinstance(event_data, dict):
        return False
    significant_keys = (
        key for key, value in event_data.items() if value not in (None, question) and key != "role"
    )
    return all(
        key in _NAME_KEYS or _classify_event(key) not in (None, "text") for key in significant_keys
    )


def join_text_pieces(text_pieces: Sequence[str]) -> Reply:
    """Return a `Reply` whose text is the concatenation of the streamed `text_pieces`.

    If each piece starts with the previous one, they are cumulative snapshots: only the last is
    used, and the reply gets a note.
    """
    text_pieces = [piece for piece in text_pieces if piece]
    are_snapshots = (
        sum(map(len, text_pieces[:-1])) >= _MIN_SNAPSHOT_OVERLAP
        and text_pieces[0] != text_pieces[-1]
        and all(later.startswith(earlier) for earlier, later in pairwise(text_pieces))
    )
    return (
        Reply(text_pieces[-1], notes=(_SNAPSHOT_NOTE,))
        if are_snapshots
        else Reply("".join(text_pieces))
    )


def read_application_stream(
    events: Sequence[StreamEvent], context: ResponseContext
) -> tuple[Reply, bool]:
    """Combine the `events` of an application's stream into a `Reply`.

    Also return whether the stream has an explicit end. Raise `ResponseError` for an error or
    unknown event, or an incomplete or empty stream.
    """
    reader = _StreamReader(context)
    for event in events:
        reader.add_event(event)
    return reader.build_reply(), reader.has_ended
