"""Builds the body of a chat request, and adapts it when a provider rejects a parameter."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass

from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import Request, as_text
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.targets.call_error import CallError

type ChatBody = dict[str, object]
"""The body of a request to OpenAI's Chat Completions API."""

TOKEN_LIMIT_KEYS = ("max_tokens", "max_completion_tokens")
_MAX_STOP_STRINGS = 4
_MIN_REASONING_BUDGET = 256
_VALIDATION_STATUSES = (400, 422)
_TOKEN_LIMIT_GROUP = "limit"
_PARAMETER_PATTERNS = {
    "temperature": r"temperature",
    "stop": r"stop(?:_?sequences)?",
    _TOKEN_LIMIT_GROUP: r"max_?(?:completion_|output_?)?tokens|context length",
    "chat_template_kwargs": r"chat_template_kwargs",
    "reasoning_effort": r"reasoning[_. ]?effort|think(?:ing)?",
    "response_format": r"(?:response_)?format|json_schema",
}
_PARAMETER_MENTION = re.compile(
    "|".join(rf"\b(?P<{name}>{pattern})\b" for name, pattern in _PARAMETER_PATTERNS.items()),
    re.IGNORECASE,
)
_UNSUPPORTED_MESSAGE = re.compile(
    "(?i)unsupported|not support|unrecogni[sz]ed|unknown|not permitted|unexpected"
)
_TOO_LARGE_MESSAGE = re.compile("(?i)too large|maximum|at most|less than|exceed")
_TOKENS_EXHAUSTED_MESSAGE = "Could not finish the message because"
_ERROR_TEXT_PATHS = ("param", "message", "detail.0.loc", "detail.0.msg")


@dataclass(frozen=True)
class ProviderCapabilities:
    """What is known so far about the parameters that a provider and its model accept."""

    token_limit_keys: tuple[str, ...]
    """The names of the token limit parameter, in the order in which they are tried."""
    reasoning_budget: int
    reasoning_effort: str | None = None
    is_reasoning_model: bool = False
    """If True, requests get `reasoning_budget` extra tokens, and no stop strings."""
    rejected_parameters: frozenset[str] = frozenset()

    def compute_token_limit(self, request: Request) -> int:
        """Return the token limit to send for `request`, including any reasoning budget."""
        if self.is_reasoning_model:
            return request.max_new_tokens + self.reasoning_budget
        return request.max_new_tokens

    def build_body(self, request: Request) -> ChatBody:
        """Return the OpenAI chat body for `request`, omitting None and rejected parameters.

        It has the messages, tools, response format, temperature 0, reasoning effort and token
        limit, and up to four stop strings unless the model reasons. A request with `choices` and no
        format of its own gets a JSON schema for a verdict among them.
        """
        rejected = self.rejected_parameters
        token_limit_key = next(
            (key for key in self.token_limit_keys if key not in rejected), self.token_limit_keys[0]
        )
        stop_strings = [] if self.is_reasoning_model else list(request.stop[:_MAX_STOP_STRINGS])
        effort = self.reasoning_effort
        optional_parameters = {
            "temperature": 0,
            "stop": stop_strings or None,
            "reasoning_effort": "none" if effort == "off" else effort,
            "chat_template_kwargs": effort and {"enable_thinking": effort != "off"},
            "response_format": _build_verdict_format(request.choices) if request.choices else None,
            token_limit_key: self.compute_token_limit(request),
        }
        body: ChatBody = {"messages": to_openai_messages(request.messages)}
        body |= {key: value for key, value in optional_parameters.items() if key not in rejected}
        body["tools"] = json.loads(request.tools or "null") or None
        response_format = json.loads(request.response_format or "null")
        body["response_format"] = response_format or body.get("response_format")
        return {key: value for key, value in body.items() if value is not None}

    def adapt_to_error(
        self, error: CallError, request: Request, extra_body: Mapping[str, object]
    ) -> ProviderCapabilities:
        """Return a copy under which a retry of `request` may avoid the HTTP 400 or 422 `error`.

        The copy marks the parameter that the error names as rejected, marks the model as a
        reasoning model, or halves the reasoning budget. Return `self` if nothing applies. A
        parameter in `extra_body` and the request's own response format are never dropped.
        """
        if error.status not in _VALIDATION_STATUSES:
            return self
        error_message = _extract_error_message(error.response_text)
        if _TOKENS_EXHAUSTED_MESSAGE in error_message:
            return replace(self, is_reasoning_model=True)
        mention = _PARAMETER_MENTION.search(error_message)
        parameter_name = mention.lastgroup if mention else None
        droppable_names = self.build_body(request).keys() - extra_body.keys()
        if parameter_name == _TOKEN_LIMIT_GROUP:
            if not _UNSUPPORTED_MESSAGE.search(error_message):
                return self._shrink_budget() if _TOO_LARGE_MESSAGE.search(error_message) else self
            # The last key has no alternative, so it is never dropped.
            replaceable_keys = (key for key in self.token_limit_keys[:-1] if key in droppable_names)
            parameter_name = next(replaceable_keys, None)
        is_required = parameter_name == "response_format" and request.response_format
        if not parameter_name or parameter_name not in droppable_names or is_required:
            return self
        return replace(self, rejected_parameters=self.rejected_parameters | {parameter_name})

    def _shrink_budget(self) -> ProviderCapabilities:
        """Return a copy with half the reasoning budget, or `self` if it is unused or minimal."""
        if self.is_reasoning_model and self.reasoning_budget > _MIN_REASONING_BUDGET:
            return replace(self, reasoning_budget=self.reasoning_budget // 2)
        return self

    def merge_findings(self, other: ProviderCapabilities) -> ProviderCapabilities:
        """Return a copy that also has the rejected parameters and the reasoning flag of `other`.

        A reduced reasoning budget is not merged: only one long prompt may have needed it.
        """
        return replace(
            self,
            is_reasoning_model=self.is_reasoning_model or other.is_reasoning_model,
            rejected_parameters=self.rejected_parameters | other.rejected_parameters,
        )

    def iter_notes(self) -> Iterator[str]:
        """Yield a note for the user on each rejected parameter that affects the replies.

        Those are `temperature`, `reasoning_effort` and `stop`.
        """
        if "temperature" in self.rejected_parameters:
            yield "the provider rejects temperature 0, so the replies are not greedy and may vary"
        if "reasoning_effort" in self.rejected_parameters:
            effort = self.reasoning_effort
            yield f"the provider rejects the reasoning effort {effort}, so it was not sent"
        if "stop" in self.rejected_parameters:
            yield "the provider rejects stop strings, so they were applied after generation"


def _extract_error_message(response_text: str) -> str:
    """Return the parameter name and the message in the JSON error `response_text`, as one string.

    Other fields are omitted, because they may echo the request. Without either, return the entire
    error object as text. Text that is not JSON is returned unchanged.
    """
    with suppress(ValueError, RecursionError):
        response = json.loads(response_text)
        error = (
            get_at_path(response, "error", None)
            or get_at_path(response, "0.error", None)
            or response
        )
        error_texts = (as_text(get_at_path(error, path, None)) for path in _ERROR_TEXT_PATHS)
        return " ".join(error_texts).strip() or as_text(error)
    return response_text


def _build_verdict_format(choices: Sequence[str]) -> dict[str, object]:
    """Return a `response_format` that constrains a judge to a reason and one of `choices`."""
    properties = {
        "reason": {"type": "string"},
        "verdict": {"type": "string", "enum": list(choices)},
    }
    verdict_schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "verdict", "strict": True, "schema": verdict_schema},
    }
