"""The input of a check: one case with its prompt and reply, and the judges of the run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ubench_tasks.checks.answer_fields import (
    AnswerField,
    NoAnswerFieldError,
    extract_answer_field,
    iter_json_strings,
)
from ubench_tasks.checks.judge_provider import NO_JUDGES, JudgeProvider
from ubench_tasks.parsing.citations import remove_citation_markers
from ubench_tasks.parsing.extraction.vocabulary import NO_LABELS, LabelVocabulary
from ubench_tasks.parsing.json_values import (
    MISSING,
    ParsedObject,
    find_json_document,
    find_json_object,
    get_at_path,
    split_json_path,
)
from ubench_tasks.parsing.markup import strip_markup
from ubench_tasks.parsing.normalization import normalize_characters, normalize_text, normalize_value
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records import Case, Message, Reply, as_text


@dataclass
class Context:
    """One case with its prompt and reply. Derived forms of the reply are computed once."""

    case: Case
    prompt: tuple[Message, ...]
    reply: Reply
    repeats: Sequence[Context] = field(default=(), repr=False, compare=False)
    """The contexts of all repeats of the case, including this one."""
    original: Context | None = field(default=None, repr=False, compare=False)
    """For a perturbed case, the context of the unperturbed case."""
    judges: JudgeProvider = field(default=NO_JUDGES, repr=False, compare=False)
    labels: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """All labels of the benchmark, if it is a classification benchmark."""
    tools: str = field(default="", repr=False, compare=False)
    """The tools that the request offered, as JSON."""
    vocabulary: LabelVocabulary = field(default=NO_LABELS, repr=False, compare=False)
    """The labels that extraction recognizes, for all checks of the benchmark that read one."""
    has_label_column: bool = field(default=False, repr=False, compare=False)
    """Whether an expected `{"label": ...}` only wraps the value of a data column named `label`."""
    expects_json: bool = field(default=False, repr=False, compare=False)
    """For a structured reply: whether the benchmark asks for JSON or has a check that reads it."""
    expects_refusal: bool = field(default=False, repr=False, compare=False)
    """For a reply that is a refusal: whether that is the correct answer."""

    @property
    def input(self) -> str:
        """The case's question."""
        return self.case.question

    @property
    def expected(self) -> Any:
        """The case's expected answer, which is any JSON value."""
        return self.case.answer

    @cached_property
    def output(self) -> str:
        """The reply's text without reasoning, or if that is empty, one JSON line per tool call."""
        reply_text = strip_reasoning(self.reply.text)
        if reply_text or not self.reply.tool_calls or self.has_tool_results:
            return reply_text
        return "\n".join(map(as_text, self.reply.tool_calls))

    @property
    def has_tool_results(self) -> bool:
        """Whether the second-to-last message of the reply's transcript is a tool result.

        The last tool calls were then answered, so text had to follow.
        """
        return any(role == "tool" for role, _ in self.reply.transcript[-2:-1])

    @cached_property
    def passages(self) -> Sequence[str]:
        """The sources of the reply: the retrieved or provided passages, and all tool results."""
        passages = self.case.passages if self.reply.context is None else self.reply.context
        turns = self.reply.transcript
        if not (turns or self.case.fields):
            return list(passages)
        with suppress(ValueError):  # A stored case may have a content part that is now rejected.
            turns = (*self.case.history, *turns)
        return [*passages, *(content for role, content in turns if role == "tool")]

    @cached_property
    def source_texts(self) -> list[str]:
        """The texts that the model was given: the messages of the prompt, and the passages."""
        return [*(message.content for message in self.prompt), *self.passages]

    @cached_property
    def source_text_without_input(self) -> str:
        """The distinct `source_texts` without the question, joined by newlines."""
        question = self.input
        return "\n".join(dict.fromkeys([text.removesuffix(question) for text in self.source_texts]))

    @cached_property
    def output_without_markup(self) -> str:
        """The reply's text without reasoning, Markdown or HTML."""
        return strip_markup(self.output)

    @cached_property
    def output_without_citations(self) -> str:
        """The reply's text without reasoning, markup and citation markers such as "[1]"."""
        uncited_output = remove_citation_markers(self.output)
        if uncited_output == self.output:
            return self.output_without_markup
        return strip_markup(uncited_output)

    @cached_property
    def normalized_output(self) -> str:
        """The reply's text without markup, with letter case, spacing and punctuation normalized."""
        return normalize_text(self.output_without_markup)

    @property
    def other_outputs(self) -> list[str]:
        """The target's texts besides the final reply: earlier turns, tool calls and other parts.

        They are followed by the decoded strings of any JSON with escapes, including the reply's.
        """
        reply = self.reply
        if not (reply.transcript or reply.tool_calls or reply.other_texts):  # The fast path.
            return list(iter_json_strings(self.output))
        earlier_turns = [content for role, content in reply.transcript[:-1] if role == "assistant"]
        texts = [*earlier_turns, *map(as_text, reply.tool_calls), *reply.other_texts]
        json_strings = (
            string for text in (self.output, *texts) for string in iter_json_strings(text)
        )
        return [*texts, *json_strings]

    @property
    def is_output_empty(self) -> bool:
        """Whether the reply, without reasoning, has only whitespace and invisible characters."""
        starts_with_visible_ascii = "!" <= self.output[:1] <= "~"  # The fast path.
        return not (starts_with_visible_ascii or normalize_characters(self.output).strip())

    @cached_property
    def parsed_object(self) -> ParsedObject:
        """The JSON object in the reply's text, or the reason why there is none."""
        return find_json_object(self.output)

    @cached_property
    def normalized_fields(self) -> Mapping[str, object]:
        """The JSON object in the reply, with normalized keys and values; empty if there is none."""
        fields: Mapping[str, object] = normalize_value(self.parsed_object.fields or {})
        return fields

    @cached_property
    def answer_field(self) -> AnswerField | NoAnswerFieldError:
        """The path and text of the answer field, such as "answer", in an application's JSON reply.

        If there is none, this is the `NoAnswerFieldError` that explains why.
        """
        try:
            return extract_answer_field(self.output, self.input)
        except NoAnswerFieldError as error:
            return error

    @cached_property
    def answer_context(self) -> Context:
        """A copy of this context whose reply is only the answer field of its JSON object.

        That field has a key such as "answer" or "result". For a text reply, or without such a
        field, it is this context itself.
        """
        if not self.reply.is_structured or isinstance(self.answer_field, NoAnswerFieldError):
            return self
        answer_text = self.answer_field.text
        transcript = self.reply.transcript
        if transcript and transcript[-1].role == "assistant":
            transcript = (*transcript[:-1], Message("assistant", answer_text))
        reply = replace(self.reply, text=answer_text, transcript=transcript, is_structured=False)
        return replace(self, reply=reply)

    def project_to_path(self, json_path: str) -> Context | None:
        """Return a copy whose reply and expected answer are only their values at `json_path`.

        Return None if the reply has no such value, or if the target was still calling tools when it
        reached the step limit.
        """
        if self.reply.finish_reason == "steps":
            return None
        if self.reply.tool_calls and is_tool_calls_path(json_path):
            document = {"tool_calls": list(self.reply.tool_calls)}
        else:
            document = find_json_document(self.output)
        projected_value = get_at_path(document, json_path)
        if projected_value is MISSING:
            return None
        projected_reply = replace(
            self.reply,
            text=as_text(projected_value),
            finish_reason="stop",
            reasoning="",
            tool_calls=(),
            transcript=(),
            other_texts=(),
            is_structured=False,
        )
        return replace(self, case=project_answer(self.case, json_path), reply=projected_reply)


def is_tool_calls_path(json_path: str) -> bool:
    """Return whether the first key of `json_path` is `tool_calls`."""
    return split_json_path(json_path)[:1] == ["tool_calls"]


def project_answer(case: Case, json_path: str) -> Case:
    """Return `case` with the value at `json_path` of its answer as the answer; null becomes "".

    If `json_path` is missing, an answer that is an object becomes None, and any other is kept.
    """
    default_answer = None if isinstance(case.answer, dict) else case.answer
    answer = get_at_path(case.answer, json_path, default_answer)
    is_null = answer is None and get_at_path(case.answer, json_path) is None
    return replace(case, answer="" if is_null else answer)
