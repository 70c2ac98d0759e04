"""Applies a request's limits and reasoning rules to a chat completion, and reads its usage.

The message and the finish reason are parsed only in `ubench_tasks.responses`.
"""

from collections.abc import Mapping
from copy import replace
from typing import NamedTuple

from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.reasoning import DEFAULT_FORMATS, split_reasoning, truncate_at_stop
from ubench_tasks.records import Reply, Request
from ubench_tasks.responses import read_response

type ChatCompletion = Mapping[str, object]
"""A response in the format of OpenAI's Chat Completions API."""

REJECTION_KEY = "ubench_rejection"
"""In a translated completion, the key of the reason why the provider's response is rejected."""
_NO_FINISH_REASON_NOTE = "the server must send `finish_reason` or `usage.completion_tokens`"
_FRAMING_TOKENS = 16
"""How many tokens a provider may count for an answer in addition to its text."""
_THINK_TAGS = DEFAULT_FORMATS[0]


class TokenUsage(NamedTuple):
    """The billed tokens of one call. A count is None if the provider does not report it."""

    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    """Includes `reasoning_tokens`."""
    reasoning_tokens: int | None = None


def read_token_usage(completion: ChatCompletion) -> TokenUsage:
    """Return the prompt, reply and reasoning token counts of `completion`; None if unreported.

    Tokens that only `total_tokens` includes are added to the reply count, as reasoning. A reasoning
    count of 0 becomes None.
    """
    prompt_tokens = _get_token_count(completion, "prompt_tokens")
    reply_tokens = _get_token_count(completion, "completion_tokens")
    reasoning_tokens = _get_token_count(completion, "completion_tokens_details.reasoning_tokens")
    total_tokens = _get_token_count(completion, "total_tokens")
    if prompt_tokens is not None and total_tokens is not None:
        generated_tokens = total_tokens - prompt_tokens
        if generated_tokens > (reply_tokens or 0):
            if reply_tokens is not None:
                reasoning_tokens = generated_tokens - reply_tokens
            reply_tokens = generated_tokens
    return TokenUsage(prompt_tokens, reply_tokens, reasoning_tokens or None)


def _get_token_count(completion: ChatCompletion, usage_path: str) -> int | None:
    """Return the value at `usage_path` under `usage`, or None unless it is an integer >= 0."""
    token_count = get_at_path(completion, f"usage.{usage_path}", None)
    return token_count if type(token_count) is int and token_count >= 0 else None


def read_completion(
    completion: ChatCompletion, request: Request, *, is_reasoning_requested: bool
) -> Reply:
    """Return the reply in the OpenAI-format `completion`, with its token counts.

    Reasoning is separated from the answer, which is truncated at the stop strings of `request`. The
    finish reason is "length" if the answer hit a token limit, and otherwise "stop". With
    `is_reasoning_requested`, the text may start inside a `<think>` block. A rejected completion or
    unexplained null content gives an error reply.
    """
    if REJECTION_KEY in completion:
        reply = Reply(error=str(completion[REJECTION_KEY]))
    else:
        reply = read_response(completion)
    usage = read_token_usage(completion)
    reply = replace(
        reply,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.reply_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        reports_tool_calls=bool(request.tools),  # without tools, no call was possible
    )
    if reply.error or reply.is_refusal:
        return reply
    reached_token_limit = reply.finish_reason == "length"
    has_separate_reasoning = reply.reasoning or reply.reasoning_tokens
    may_be_empty = reply.tool_calls or has_separate_reasoning or reached_token_limit
    if get_at_path(completion, "choices.0.message.content", None) is None and not may_be_empty:
        return replace(reply, error="the reply has no usable content: `content` is null")
    # A server that leaves reasoning in the text omits the opening tag, which its template wrote.
    starts_in_reasoning = (
        is_reasoning_requested
        and not has_separate_reasoning
        and (_THINK_TAGS.end_delimiter in reply.text or reached_token_limit)
    )
    text_parts = split_reasoning(
        reply.text, open_format=_THINK_TAGS if starts_in_reasoning else None
    )
    answer_text = truncate_at_stop(text_parts.answer, request.stop)
    answer_tokens = (reply.completion_tokens or 0) - (reply.reasoning_tokens or 0)
    exceeds_answer_limit = (
        reply.reasoning_tokens and answer_tokens > request.max_new_tokens + _FRAMING_TOKENS
    )
    reached_stop_string = answer_text != text_parts.answer
    is_truncated = (reached_token_limit or exceeds_answer_limit) and not reached_stop_string
    return replace(
        reply,
        text=answer_text,
        reasoning="\n\n".join(filter(None, [reply.reasoning, text_parts.reasoning])),
        finish_reason="length" if is_truncated else "stop",
    )


def reject_untagged_reasoning(reply: Reply) -> Reply:
    """Return `reply` with an error if a line of it ends in `</think>` with no `<think>` before.

    The preceding text could then be either reasoning or answer. Otherwise, or if the reply's
    reasoning is already separated, return it unchanged.
    """
    text_before, closing_tag, _ = reply.text.partition(f"{_THINK_TAGS.end_delimiter}\n")
    if reply.reasoning or not closing_tag or _THINK_TAGS.start_delimiter in text_before:
        return reply
    message = f"the reply has {_THINK_TAGS.end_delimiter} without its opening tag"
    return replace(reply, error=f"{message}; pass --reasoning EFFORT if the model reasons, or off")


def infer_finish_reason(reply: Reply, completion: ChatCompletion, token_limit: object) -> Reply:
    """Return `reply`, marked as truncated if its token count reaches `token_limit`.

    Without a count, the finish reason is marked as unknown. `reply` is unchanged if `completion`
    states a finish reason, if it is an error, or if `token_limit` is not an integer.
    """
    has_finish_reason = get_at_path(completion, "choices.0.finish_reason", None)
    if has_finish_reason or reply.error or not isinstance(token_limit, int):
        return reply
    if not reply.completion_tokens:
        return replace(
            reply, is_finish_reason_known=False, notes=(*reply.notes, _NO_FINISH_REASON_NOTE)
        )
    return (
        replace(reply, finish_reason="length") if reply.completion_tokens >= token_limit else reply
    )
