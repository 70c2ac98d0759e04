"""Converts cases, prompts and replies to and from the strings that lm-eval and Unitxt exchange."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from ubench_tasks.parsing.reasoning import DEFAULT_FORMATS, find_open_format
from ubench_tasks.parsing.tool_calls import format_tool_calls
from ubench_tasks.records import Case, Message, Reply, Request, as_text
from ubench_tasks.records.serialization import deserialize, serialize_record
from ubench_tasks.targets.prompting.prompts import add_instructions, inline_tool_messages

_SAMPLING_SETTINGS = {"temperature", "top_p", "top_k", "min_p", "typical_p"}
"""The generation settings that have no effect without `do_sample`."""
_GREEDY_SETTINGS = {"until", "max_gen_toks", "do_sample", *_SAMPLING_SETTINGS}


class PromptText(str):
    """A prompt that carries its `request` to `--model ubench`. Other backends see only the text."""

    request: Request
    is_templated = False
    """Whether the model's chat template rendered it, which determines the tool call format."""

    @classmethod
    def from_request(cls, text: str, request: Request, *, is_templated: bool = False) -> Self:
        """Return `text`, the rendered form of `request`, as a string with `request` attached.

        `is_templated` records whether the model's chat template rendered it.
        """
        prompt = cls(text)
        prompt.request = request
        prompt.is_templated = is_templated
        return prompt


class ReplyText(str):
    """Generated text that carries its `reply`, and so its finish reason, to the lm-eval task."""

    reply: Reply

    @classmethod
    def from_reply(cls, reply: Reply) -> Self:
        """Return the text and tool calls of `reply` as a string with `reply` attached.

        Secrets are redacted from the string, because lm-eval logs it, but not from the attached
        reply.
        """
        redacted_reply = reply.redact_secrets()
        sections = [redacted_reply.text, format_tool_calls(redacted_reply.tool_calls)]
        reply_text = cls("\n".join(filter(None, sections)))
        reply_text.reply = reply
        return reply_text


class PromptSections(NamedTuple):
    """A prompt in the three sections that a Unitxt template or a native task can express."""

    system_prompt: str
    earlier_turns: list[Message]
    """The few-shot examples, followed by the case's history."""
    user_message: str


def split_prompt(request: Request) -> PromptSections:
    """Return the system prompt, the earlier turns and the last user message of `request`.

    Tools and tool calls are rendered as plain text.
    """
    *earlier_turns, last_turn = inline_tool_messages(add_instructions(request))
    system_prompt = ""
    if earlier_turns and earlier_turns[0].role == "system":
        system_prompt = earlier_turns.pop(0).content
    return PromptSections(system_prompt, earlier_turns, last_turn.content)


def format_logged_reply(prompt: object, reply: Reply) -> str:
    """Return the reasoning, text and tool calls of `reply`, redacted, for lm-eval's sample log.

    Any reasoning is wrapped in the delimiters that `prompt` has left open, such as `<think>`, or
    else in the default ones.
    """
    open_format = find_open_format(prompt) if isinstance(prompt, str) else None
    reply_text = str(ReplyText.from_reply(reply))
    if not reply.reasoning:
        return reply_text
    start_delimiter, end_delimiter, _ = open_format or DEFAULT_FORMATS[0]
    return f"{start_delimiter}{reply.redact_secrets().reasoning}{end_delimiter}{reply_text}"


def is_greedy_decoding(settings: Mapping[str, object]) -> bool:
    """Return whether lm-eval's normalized generation `settings` ask for plain greedy decoding.

    `do_sample` must be false, and every other key must be `until`, `max_gen_toks` or a sampling
    parameter that then has no effect.
    """
    return not settings["do_sample"] and settings.keys() <= _GREEDY_SETTINGS


def encode_case(case: Case) -> dict[str, str]:
    """Return `case` as the string columns `question`, `answer` and `case`.

    The column `case` is the entire case as JSON, without its source location.
    """
    case_json = json.dumps(serialize_record(case) | {"where": ""})
    return {"question": case.question, "answer": as_text(case.answer), "case": case_json}


def decode_case(row: Mapping[str, str]) -> Case:
    """Return the case that is serialized as JSON in the column "case" of `row`."""
    return deserialize(Case, json.loads(row["case"]))


def iter_demos(turns: Sequence[Message]) -> Iterator[dict[str, object]]:
    """Yield a Unitxt demo (few-shot example) for each assistant turn in `turns`.

    Its "target" is that turn's text, and its "source" that of the preceding turn, or "".
    """
    for previous_turn, turn in pairwise([Message("user", ""), *turns]):
        if turn.role == "assistant":
            yield {
                "source": previous_turn.content,
                "target": turn.content,
                "target_prefix": "",
                "input_fields": {"question": previous_turn.content},
                "reference_fields": {"answer": turn.content, "case": ""},
                "data_classification_policy": [],
            }
