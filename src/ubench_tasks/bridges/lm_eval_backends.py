"""Adapts lm-eval's built-in backends, which have a single token limit and return only text."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from math import inf
from typing import Any

from lm_eval.api.model import LM

from ubench_tasks.bridges.lm_eval_observers import (
    BackendObserver,
    ObservedGeneration,
    ResponseObserver,
    ResponseText,
    TokenObserver,
)
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.reasoning import (
    ReasoningFormat,
    find_open_format,
    split_reasoning,
    truncate_at_stop,
)
from ubench_tasks.records import Reply
from ubench_tasks.targets.local.reasoning import ReasoningController, ReasoningOptions
from ubench_tasks.targets.local.tool_calls import extract_tool_calls

_BACKENDS_KEEPING_SPECIAL_TOKENS = ("VLLM", "SGLangLM", "TRTLLM")
"""The classes of the backends that decode with `skip_special_tokens=False`."""
_MIN_MARGIN_TOKENS = 8
_MARGIN_FRACTION = 0.125
"""Text can re-encode to fewer tokens than were generated, so a backend whose tokens must be
counted gets a margin above the limit, and its reply is truncated to the limit afterwards."""
_UNTERMINATED_BUDGET_FRACTION = 0.9
"""An answer that also fills this fraction of the reasoning budget is unterminated reasoning."""


@dataclass(frozen=True)
class _RequestLimits:
    """A request's own limits, and the `extra_tokens` that the backend was allowed above them."""

    stop_strings: tuple[str, ...]
    max_tokens: int
    extra_tokens: int


class BackendAdapter:
    """Adapts each request to `backend`, and reads the text that it returns as a `Reply`.

    A reasoning model generates without stop strings and with the reasoning budget. The benchmark's
    limits are then applied to its answer.
    """

    def __init__(self, backend: LM, observer: BackendObserver, *, uses_chat_template: bool) -> None:
        """Inspect the tokenizer and the reasoning format of lm-eval's `backend`.

        `observer` records the generated tokens or API responses, which the backend discards.
        Reasoning is handled only if `uses_chat_template`.
        """
        self._backend = backend
        self._observer = observer
        self._tokenizer = _find_tokenizer(backend)
        self._drops_reasoning = getattr(backend, "think_end_token", None) is not None
        chat_template = getattr(self._tokenizer, "chat_template", None)
        self._has_template = uses_chat_template and bool(chat_template)
        self._reasoner: ReasoningController | None = None
        if self._has_template:
            reasoner = getattr(backend, "reasoner", None)
            reasoner = reasoner or ReasoningController(self._tokenizer, ReasoningOptions())
            if reasoner.native_format or self._drops_reasoning:
                self._reasoner = reasoner
        self._limits_by_prompt: dict[str, _RequestLimits] = {}

    def prepare_request(self, prompt: object, settings: dict[str, Any]) -> None:
        """Record the limits in lm-eval's generation `settings` for `prompt`; adjust them in place.

        `max_gen_toks` is raised, within the context length, by the tokens allowed for reasoning or
        by a margin to detect truncation. A reasoning model's stop strings are removed. Do nothing
        without a tokenizer or for chat messages. Raise `UbenchError` if the backend would truncate
        `prompt`.
        """
        if not (self._tokenizer and isinstance(prompt, str)):
            return
        prompt_tokens = self._encode_prompt(prompt)
        if isinstance(self._observer, TokenObserver):
            self._observer.watch_prompt(prompt_tokens)
        available_tokens = self._count_available_tokens(len(prompt_tokens))
        max_tokens = int(min(int(settings["max_gen_toks"]), available_tokens))
        extra_tokens = int(min(self._get_extra_tokens(max_tokens), available_tokens - max_tokens))
        stop_strings = tuple(filter(None, list_stop_strings(settings)))
        self._limits_by_prompt[prompt] = _RequestLimits(stop_strings, max_tokens, extra_tokens)
        settings["max_gen_toks"] = max_tokens + extra_tokens
        if self._reasoner:
            settings["until"] = []

    def _encode_prompt(self, prompt: str) -> Sequence[int]:
        """Return the token ids that the backend sends to the model for `prompt`."""
        encode = getattr(self._backend, "tok_encode", None) or self._tokenizer.encode
        prompt_tokens: Sequence[int] = encode(prompt)
        return prompt_tokens

    def _count_available_tokens(self, prompt_length: int) -> float:
        """Return how many tokens fit after `prompt_length`, or infinity if there is no limit.

        Raise `UbenchError` if the backend would truncate the prompt.
        """
        max_length = getattr(self._backend, "max_length", None)
        if not (max_length and getattr(self._backend, "tokenized_requests", True)):
            return inf
        is_seq2seq = getattr(self._backend, "backend", None) == "seq2seq"
        max_prompt_length = max_length if is_seq2seq else max_length - 1
        if getattr(self._backend, "truncation", False):
            max_prompt_length = min(max_prompt_length, self._tokenizer.model_max_length)
        if prompt_length > max_prompt_length:
            raise UbenchError(
                f"the prompt has {prompt_length:,} tokens, and the backend would truncate it to "
                f"{max_prompt_length:,}; shorten it, or raise max_length in --model_args"
            )
        return inf if is_seq2seq else float(max_length - prompt_length)

    def _get_extra_tokens(self, max_tokens: int) -> int:
        """Return how many tokens lm-eval's backend may generate beyond the limit `max_tokens`.

        For a reasoning model, that is its token limit for reasoning. Otherwise it is 0 if the
        backend reveals the finish reason, and else a margin, so that truncation can be detected by
        counting the reply's tokens.
        """
        if self._reasoner:
            return self._reasoner.reasoning_budget
        if isinstance(self._observer, TokenObserver | ResponseObserver):
            return 0
        return max(_MIN_MARGIN_TOKENS, int(_MARGIN_FRACTION * max_tokens))

    def verify_reasoning_visible(self, prompt: object) -> None:
        """Raise `UbenchError` if reasoning about `prompt` would be scored as the answer.

        That is so if reasoning is enabled and ends with a special token, which the backend drops.
        """
        if not (self._reasoner and isinstance(prompt, str)) or self._drops_reasoning:
            return
        model_format = self._reasoner.native_format
        if (
            not model_format
            or self._reasoner.strip_special_tokens(model_format.answer_transition).strip()
        ):
            return
        template_arguments = getattr(self._backend, "chat_template_args", None) or {}
        has_effort = template_arguments.get("reasoning_effort", "none") != "none"
        is_closed = prompt.rstrip().endswith(model_format.end_delimiter)
        is_open = model_format.start_delimiter in prompt and not is_closed
        if has_effort or template_arguments.get("enable_thinking") or is_open:
            raise UbenchError(
                f"this backend drops {model_format.end_delimiter}, so reasoning would be scored "
                "as the answer; use --model ubench, or give think_end_token in --model_args"
            )

    def read_reply(self, prompt: object, output: object, tools: str) -> Reply:
        """Convert the backend's `output` for `prompt` to a `Reply`.

        It has the finish reason if that can be determined, its reasoning apart, the benchmark's
        limits applied, and any calls of `tools` parsed. An `output` that is not a string gives an
        error reply.
        """
        if isinstance(output, ResponseText):
            reply = output.reply
        elif isinstance(output, str):
            reply = Reply(str(output), is_finish_reason_known=False)
        else:
            reply = Reply(error=f"the backend must return a string, got {type(output).__name__}")
        if reply.error is not None:
            return reply
        if not isinstance(prompt, str):  # chat messages, with which no tools can be sent
            return reply
        limits = self._limits_by_prompt.get(prompt)
        generation = None
        if limits and isinstance(self._observer, TokenObserver):
            generation = self._observer.find_generation(self._encode_prompt(prompt), reply.text)
        if limits and generation:
            reply = _set_finish_reason(reply, is_truncated=generation.is_truncated)
            if self._backend.backend == "seq2seq" and not self._reasoner:
                reply = self._truncate_generation(reply, generation, limits)
        if limits and self._reasoner:
            reply = self._split_reasoning(self._reasoner, prompt, reply, generation)
        else:
            if limits and not reply.is_finish_reason_known:
                reply = self._apply_limits(reply, limits)
            open_format = find_open_format(prompt)
            if open_format and not self._drops_reasoning:
                reply = replace(reply, text=open_format.start_delimiter + reply.text)
        return self._extract_tool_calls(prompt, reply, tools, generation) if tools else reply

    def _truncate_generation(
        self, reply: Reply, generation: ObservedGeneration, limits: _RequestLimits
    ) -> Reply:
        """Return `reply` with no more tokens of `generation` than `limits` allow.

        A shortened reply also ends at a stop string, and gets the finish reason "stop" or "length".
        lm-eval's `hf` backend lets an encoder-decoder model exceed the token limit.
        """
        if len(generation.tokens) <= limits.max_tokens:
            return reply
        truncated_text = self._backend.tok_decode(generation.tokens[: limits.max_tokens])
        answer = truncate_at_stop(truncated_text, limits.stop_strings)
        return replace(
            reply, text=answer, finish_reason="length" if answer == truncated_text else "stop"
        )

    def _extract_tool_calls(
        self, prompt: str, reply: Reply, tools: str, generation: ObservedGeneration | None
    ) -> Reply:
        """Return `reply` to `prompt` with its calls of `tools` (JSON definitions) parsed.

        They are parsed from the generated tokens in `generation` if those were recorded and the
        chat template is used, and otherwise from the reply's text.
        """
        tokenizer = self._tokenizer if self._has_template else None
        if not (generation and tokenizer) or self._drops_reasoning:
            keeps_special_tokens = type(self._backend).__name__ in _BACKENDS_KEEPING_SPECIAL_TOKENS
            return extract_tool_calls(
                reply, tools, tokenizer, keeps_special_tokens=keeps_special_tokens
            )
        from ubench_tasks.engine import Completion, GenerationRequest

        limits = self._limits_by_prompt[prompt]
        engine_request = GenerationRequest(
            self._encode_prompt(prompt), limits.max_tokens, limits.stop_strings
        )
        completion = Completion(reply.text, generation.tokens)
        return extract_tool_calls(reply, tools, tokenizer, generation=(engine_request, completion))

    def _split_reasoning(
        self,
        reasoner: ReasoningController,
        prompt: str,
        reply: Reply,
        generation: ObservedGeneration | None,
    ) -> Reply:
        """Return `reply` with its reasoning separated from its answer.

        The token limit and stop strings that were recorded for `prompt` are applied to the answer.
        The generated tokens in `generation` are decoded again if they were recorded. Reasoning that
        does not end gives a truncated reply without an answer.
        """
        limits = self._limits_by_prompt[prompt]
        output_text = reply.text
        if generation and not self._drops_reasoning:
            # Decode again, to keep the delimiters that are special tokens.
            tokens = generation.tokens[:-1] if generation.has_end_token else generation.tokens
            output_text = self._tokenizer.decode(tokens)
        open_format = None if self._drops_reasoning else reasoner.find_open_format(prompt)
        reasoning_formats = [*reasoner.formats, *_get_visible_formats(reasoner)]
        sections = split_reasoning(output_text, reasoning_formats, open_format)
        answer = reasoner.strip_special_tokens(sections.answer)
        reasoning = reasoner.strip_special_tokens(sections.reasoning)
        # With `think_end_token`, the backend returns all the text if the reasoning did not end.
        max_answer_tokens = limits.max_tokens + _UNTERMINATED_BUDGET_FRACTION * limits.extra_tokens
        is_unterminated = (
            self._drops_reasoning and len(self._encode_text(answer)) > max_answer_tokens
        )
        if sections.is_open or is_unterminated:
            return Reply(finish_reason="length", reasoning=reasoning or output_text)
        return self._apply_limits(replace(reply, text=answer, reasoning=reasoning), limits)

    def _apply_limits(self, reply: Reply, limits: _RequestLimits) -> Reply:
        """Return `reply` truncated to the token limit and the first stop string in `limits`.

        Its finish reason is "length" if it reached the limit without a stop string, and "stop"
        otherwise. The end token counts towards the limit.
        """
        output_text = reply.text
        reply_tokens = self._encode_text(output_text)
        if len(reply_tokens) > limits.max_tokens and limits.extra_tokens:
            output_text = self._tokenizer.decode(reply_tokens[: limits.max_tokens])
        answer = truncate_at_stop(output_text, limits.stop_strings)
        has_reached_limit = (
            len(reply_tokens) >= limits.max_tokens or reply.finish_reason == "length"
        )
        is_truncated = has_reached_limit and answer == output_text
        return _set_finish_reason(replace(reply, text=answer), is_truncated=is_truncated)

    def _encode_text(self, text: str) -> list[int]:
        """Return the token ids of `text`, without added special tokens."""
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def list_stop_strings(settings: Mapping[str, Any]) -> list[str]:
    """Return the `until` of lm-eval's generation `settings` as a list; empty if it is unset."""
    stop_strings = settings.get("until") or []
    return [stop_strings] if isinstance(stop_strings, str) else list(stop_strings)


def _set_finish_reason(reply: Reply, *, is_truncated: bool) -> Reply:
    """Return `reply` with the known finish reason "length" if `is_truncated`, or else "stop"."""
    return replace(
        reply, finish_reason="length" if is_truncated else "stop", is_finish_reason_known=True
    )


def _find_tokenizer(backend: LM) -> Any:
    """Return the tokenizer of `backend` if it has the interface of transformers', or else None."""
    tokenizer: Any = getattr(backend, "tokenizer", None)
    try:
        tokenizer.decode(tokenizer.encode("a", add_special_tokens=False))
    except AttributeError, TypeError:
        return None
    return tokenizer


def _get_visible_formats(reasoner: ReasoningController) -> list[ReasoningFormat]:
    """Return the model's reasoning delimiters as they appear without special tokens, in a list.

    The list is empty if `reasoner` knows no format for the model, or if a delimiter vanishes.
    """
    model_format = reasoner.native_format
    if not model_format:
        return []
    start_delimiter = reasoner.strip_special_tokens(model_format.start_delimiter).strip()
    end_delimiter = reasoner.strip_special_tokens(model_format.answer_transition).strip()
    if not (start_delimiter and end_delimiter):
        return []
    return [ReasoningFormat(start_delimiter, end_delimiter)]
