"""The evidence that a check can require, and that a target can supply."""

from dataclasses import dataclass
from typing import Literal

type Evidence = Literal["tool_calls", "finish_reason", "system_prompt", "probabilities"]


@dataclass(frozen=True, kw_only=True)
class TargetCapabilities:
    """The properties common to all requests and replies of a target.

    The first four fields are the evidence that it supplies. A single `Reply` may supply more.
    """

    tool_calls: bool = False
    """It lists its calls of the tools that a request offers, so an empty list proves none."""
    finish_reason: bool = True
    """It reports a reply that reached the request's token limit, or does not apply that limit."""
    system_prompt: bool = True
    """It is sent the system prompt, and not only the question."""
    probabilities: bool = False
    """It returns the probability of each of a request's `labels`."""

    accepts_messages: bool = True
    """It receives all messages of a request. If False, it receives only the question."""
    accepts_case_fields: bool = False
    """It also receives the other fields of a case, in `Request.fields`."""
    supports_logprobs: bool = False
    """It answers a request with `choices` by the probability of each, instead of with text."""
    scores_labels_without_reply: bool = False
    """It returns label probabilities even for a request whose `max_new_tokens` is 0."""
    is_nli_model: bool = False
    """It only scores whether one text of `Request.nli_pair` entails the other."""
    is_stateful: bool = False
    """It may keep the conversation itself, so turns are never interleaved or cached."""
    is_deterministic: bool = False
    """Repeating a request always gives the same reply."""
    is_application: bool = True
    """Any file of the project may affect its replies, which is not so for a model."""
    is_remote: bool = False
    """It is a server that is not known to be on this machine."""
