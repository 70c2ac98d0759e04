"""The requests that a target receives, and the replies that it returns."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from ubench_tasks.json_keys import JsonKey
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records.values import as_text
from ubench_tasks.redaction import REDACTION_MARKER, SECRETS


class ToolCall(TypedDict):
    """A call of the tool `name`."""

    name: str
    arguments: Any
    """A JSON object, or the raw text if the model did not write valid JSON."""


class HttpCall(TypedDict, total=False):
    """One attempt at an HTTP request, as a trace shows it."""

    method: str
    url: str
    request: str
    response: str
    outcome: str
    seconds: float


class Message(NamedTuple):
    """One message of a conversation. It is stored as the pair `[role, content]`.

    `role` is "system", "user", "assistant", "tool_call" or "tool". A "tool_call" message has one
    call as JSON. "tool" messages contain the results, in the order of the calls.
    """

    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a target receives. By design, it has no field for the expected answer."""

    messages: tuple[Message, ...]
    max_new_tokens: int
    stop: tuple[str, ...] = ()
    repeat: int = 0
    """The index of this request among the repeats of its case."""
    is_timed: bool = False
    """Whether latency is measured, so that the reply is neither cached nor batched."""
    fields: str = ""
    """The case's other fields as JSON, for a request template."""
    choices: tuple[str, ...] = ()
    """For a judge: the verdicts that it may give."""
    nli_pair: tuple[str, ...] = ()
    """For an NLI judge: two texts that must entail each other."""
    is_one_way: bool = False
    """Whether only the first text of `nli_pair` must entail the second."""
    tools: str = ""
    """The tool definitions as JSON, in OpenAI's format."""
    response_format: str = ""
    """The response format as JSON, in OpenAI's format."""
    context: str | tuple[str, ...] = ""
    """The case's passages, which are also in its message."""
    without_context: tuple[int, str] | None = None
    """If the passages precede the question: that message's index, and its text without them."""
    as_documents: bool = False
    """Whether the passages go to the chat template's `documents` argument."""
    labels: tuple[str, ...] = ()
    """The labels whose probabilities are requested."""
    label_key: str = ""
    """The key of the label, if the reply is JSON."""
    priority: int = field(default=0, compare=False)
    """Requests with a lower value are answered first."""

    @property
    def question(self) -> str:
        """The text of the last user message."""
        return next(content for role, content in reversed(self.messages) if role == "user")

    def remove_inline_context(self) -> Request:
        """Return this request without the context passages that precede its question.

        They remain in `context`, to be sent separately. Return `self` if no message embeds them.
        """
        if not self.without_context:
            return self
        message_index, question_text = self.without_context
        messages = list(self.messages)
        messages[message_index] = Message("user", question_text)
        return replace(self, messages=tuple(messages))

    def compute_key(self, target_key: str) -> bytes:
        """Return the hash of this request and `target_key` that keys caches and resumed runs.

        Users have stored these keys, so the hashed text must never change. A new field goes at the
        end of `optional_values`, where it changes no key while it is unset.
        """
        hashed_values: tuple[object, ...] = (
            self.max_new_tokens,
            self.stop,
            self.repeat,
            self.is_timed,
            self.fields,
            self.choices,
            self.nli_pair,
        )
        optional_values = (
            self.is_one_way,
            self.tools,
            self.response_format,
            self.context,
            self.without_context,
            self.as_documents,
            self.labels,
            self.label_key,
        )
        if any(optional_values):
            hashed_values += tuple(
                (index, value) for index, value in enumerate(optional_values) if value
            )
        prefix_hash = _hash_messages(self.messages[:-1])
        last_message = _format_hashed_message(self.messages[-1])
        hashed_text = f"{target_key}{prefix_hash}{last_message}{hashed_values!a}"
        return hashlib.sha256(hashed_text.encode()).digest()


def _format_hashed_message(message: Message) -> str:
    """Return `message` as the ASCII text `Message(role=…, content=…)` that cache keys hash."""
    role, content = message
    return f"Message(role={role!a}, content={content!a})"


@lru_cache(maxsize=256)
def _hash_messages(messages: tuple[Message, ...]) -> str:
    """Return the SHA-256 of `messages`, written as a tuple literal."""
    joined_messages = ", ".join(map(_format_hashed_message, messages))
    trailing_comma = "," if len(messages) == 1 else ""
    return hashlib.sha256(f"({joined_messages}{trailing_comma})".encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Reply:
    """A target's answer to a request, or in `error` the reason why there is none."""

    text: Annotated[str, JsonKey("text")] = ""
    finish_reason: Annotated[Literal["stop", "length", "steps"], JsonKey("finish")] = "stop"
    """It ended normally, at the token limit, or at the limit on rounds of tool calls."""
    error: Annotated[str | None, JsonKey("error")] = None
    prompt_tokens: Annotated[int | None, JsonKey("prompt_tokens")] = None
    completion_tokens: Annotated[int | None, JsonKey("reply_tokens")] = None
    seconds: Annotated[float | None, JsonKey("seconds")] = None
    is_cached: Annotated[bool, JsonKey("cached")] = False
    reasoning: Annotated[str, JsonKey("reasoning")] = ""
    cost: Annotated[float | None, JsonKey("cost")] = None
    choice_probabilities: Annotated[Sequence[float], JsonKey("chances")] = ()
    """The probability of each of the request's `choices`."""
    transcript: Annotated[Sequence[Message], JsonKey("transcript")] = ()
    """All turns of a conversation, of which `text` is the last."""
    http_calls: Annotated[Sequence[HttpCall], JsonKey("calls")] = field(default=(), compare=False)
    """The HTTP requests that produced the reply, with their responses."""
    tool_calls: Annotated[Sequence[ToolCall], JsonKey("tool_calls")] = ()
    context: Annotated[Sequence[str] | None, JsonKey("context")] = None
    """The passages that an application retrieved, if it reports them."""
    label_probabilities: Annotated[Mapping[str, float] | None, JsonKey("label_chances")] = None
    """The probability of each of the request's `labels`."""
    reasoning_tokens: Annotated[int | None, JsonKey("reasoning_tokens")] = None
    """How many of `completion_tokens` preceded the answer, even if the provider hides them."""
    notes: Annotated[Sequence[str], JsonKey("notes")] = ()
    """The ways in which the call deviated from the request."""
    nli_logprobs: Annotated[Sequence[float], JsonKey("evidence")] = ()
    """From an NLI judge: the log-probability of each class, in each direction."""
    reports_tool_calls: Annotated[bool, JsonKey("reports_tool_calls")] = False
    """Whether its source lists the calls that it made, so that empty `tool_calls` proves none."""
    is_finish_reason_known: Annotated[bool, JsonKey("finish_known")] = True
    """False if the token limit applied and the source hides whether the reply reached it."""
    is_structured: Annotated[bool, JsonKey("is_structured")] = False
    """Whether `text` is an application's own JSON object or array, not text that it wrote."""
    is_refusal: Annotated[bool, JsonKey("is_refusal")] = False
    """Whether the provider marked `text` as a refusal."""
    system_prompt_sent: Annotated[bool, JsonKey("system_prompt_sent")] = True
    """False if the request had a system prompt and the target was sent only the question."""
    traceback: Annotated[str, JsonKey("traceback")] = ""
    """The traceback of the exception behind `error`, if the user's code raised one."""
    other_texts: Annotated[Sequence[str], JsonKey("other_texts")] = ()
    """The response's visible text besides its answer, such as further fields or events."""

    @property
    def truncation(self) -> str:
        """Where the reply reached the token limit: "while reasoning" or "at the token limit".

        The former means that no answer or tool call had begun. It is "" if the reply was not
        truncated.
        """
        if self.finish_reason != "length":
            return ""
        has_reasoning = self.reasoning or self.reasoning_tokens or self.text.strip()
        has_answer = strip_reasoning(self.text) or self.tool_calls
        return "while reasoning" if has_reasoning and not has_answer else "at the token limit"

    @property
    def is_redacted(self) -> bool:
        """Whether a secret was replaced, so that the reply must not be scored again."""
        return REDACTION_MARKER in self._join_texts()

    def redact_secrets(self) -> Reply:
        """Return this reply without secrets, for storage or display; `self` if it has none."""
        if not (SECRETS and SECRETS.find_secrets(self._join_texts())):
            return self
        redact_text = SECRETS.redact_text
        return replace(
            self,
            text=redact_text(self.text),
            reasoning=redact_text(self.reasoning),
            error=self.error and redact_text(self.error),
            traceback=redact_text(self.traceback),
            other_texts=tuple(map(redact_text, self.other_texts)),
            transcript=tuple(
                Message(role, redact_text(content)) for role, content in self.transcript
            ),
            tool_calls=tuple(SECRETS.redact_json(self.tool_calls)),
            context=self.context and tuple(map(redact_text, self.context)),
        )

    def _join_texts(self) -> str:
        """Return every text of this reply that could contain a secret, joined by newlines."""
        return "\n".join(
            [
                self.text,
                self.reasoning,
                self.error or "",
                self.traceback,
                *self.other_texts,
                *(message.content for message in self.transcript),
                *map(as_text, self.tool_calls),
                *(self.context or ()),
            ]
        )


@dataclass(slots=True)
class Usage:
    """The totals of a run's calls to one target."""

    call_count: Annotated[int, JsonKey("calls")] = 0
    prompt_tokens: Annotated[int, JsonKey("prompt_tokens")] = 0
    completion_tokens: Annotated[int, JsonKey("reply_tokens")] = 0
    cost: Annotated[float | None, JsonKey("cost")] = None
    """None if no price is known."""
    seconds: Annotated[float, JsonKey("seconds")] = 0
    """The time spent waiting for calls, excluding the loading of the model."""

    def add_reply(self, reply: Reply) -> None:
        """Count one call, with the tokens and the cost of `reply`."""
        self.call_count += 1
        self.prompt_tokens += reply.prompt_tokens or 0
        self.completion_tokens += reply.completion_tokens or 0
        if reply.cost is not None:
            self.cost = (self.cost or 0) + reply.cost
