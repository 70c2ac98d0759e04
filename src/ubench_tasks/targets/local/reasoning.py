"""Lets a local model reason before its answer, within a separate token budget."""

import re
from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ubench_tasks.config.options import DEFAULT_REASONING_TOKENS
from ubench_tasks.parsing.reasoning import (
    DEFAULT_FORMATS,
    ReasoningFormat,
    ReasoningSplit,
    find_open_format,
    split_reasoning,
)
from ubench_tasks.targets.prompting.chat_template import (
    build_effort_options,
    detect_reasoning_format,
    render_probe_prompt,
)

if TYPE_CHECKING:
    from ubench_tasks.engine import Completion, Engine, GenerationRequest

_TOOL_RECIPIENT = re.compile(r"\bto=functions\.([\w.-]+)")


class ReasoningOptions(NamedTuple):
    """The values of `--reasoning` and `--reasoning-tokens`; None selects the default."""

    effort: str | None = None
    tokens: int | None = None


class ReasoningController:
    """Applies `ReasoningOptions` to prompts and generation, in the format of one tokenizer."""

    def __init__(self, tokenizer: Any, options: ReasoningOptions) -> None:
        """Detect the reasoning format of `tokenizer`; take the effort and budget from `options`."""
        self.tokenizer = tokenizer
        self.effort = options.effort
        self.reasoning_budget = options.tokens or DEFAULT_REASONING_TOKENS
        self.native_format = detect_reasoning_format(tokenizer)
        self.formats = (
            (self.native_format, *DEFAULT_FORMATS) if self.native_format else DEFAULT_FORMATS
        )
        self._expects_reasoning = bool(self.native_format)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """A 1-tuple with a warning if the chat template ignores the requested reasoning effort.

        It is empty if the effort is None or "off", or if the template distinguishes low from high.
        """
        if self.effort in (None, "off"):
            return ()
        if self.tokenizer.chat_template and (
            render_probe_prompt(self.tokenizer, "low")
            != render_probe_prompt(self.tokenizer, "high")
        ):
            return ()
        cause = "the chat template has no levels of effort"
        return (f"{cause}, so the effort {self.effort!r} only enables reasoning",)

    def get_effort(self, is_verdict: bool) -> str | None:
        """Return the requested reasoning effort, or None for the model's default.

        If none was requested and `is_verdict` marks a judge's choice among fixed answers, return
        "off".
        """
        return self.effort or ("off" if is_verdict else None)

    def get_template_options(self, is_verdict: bool = False) -> dict[str, object]:
        """Return the chat-template variables, such as `enable_thinking`, that set the effort.

        `is_verdict` marks a judge's choice among fixed answers, for which reasoning is off by
        default.
        """
        return build_effort_options(self.get_effort(is_verdict))

    def find_open_format(self, prompt: str) -> ReasoningFormat | None:
        """Return the format of the reasoning block that `prompt` leaves open, or None."""
        return find_open_format(prompt, self.formats)

    def get_skip_text(self, open_format: ReasoningFormat | None) -> str:
        """Return the text to append to a prompt so that the model answers without reasoning.

        It closes `open_format`, the reasoning block that the prompt left open. If that is None, it
        is an empty reasoning block for a model whose format has message headers, and otherwise "".
        """
        if open_format:
            return open_format.answer_transition
        if self.native_format and self.native_format.header_end_tag:
            return self.native_format.start_delimiter + self.native_format.answer_transition
        return ""

    def strip_special_tokens(self, text: str) -> str:
        """Return `text` without the tokenizer's special tokens."""
        return self._special_token_pattern.sub("", text)

    @cached_property
    def _special_token_pattern(self) -> re.Pattern[str]:
        """A pattern that matches any special token, preferring the longest."""
        added_tokens = getattr(self.tokenizer, "added_tokens_decoder", {}).values()
        special_tokens = set(self.tokenizer.all_special_tokens)
        special_tokens.update(token.content for token in added_tokens if token.special)
        return re.compile("|".join(map(re.escape, sorted(special_tokens, key=len, reverse=True))))

    def generate(
        self,
        engine: Engine,
        requests: Sequence[GenerationRequest],
        open_formats: Sequence[ReasoningFormat | None],
    ) -> Iterator[tuple[int, GenerationRequest, Completion]]:
        """Run `requests` on `engine`, with each `max_new_tokens` applied to the answer alone.

        `open_formats` has the block that each prompt leaves open. Yield each index, the request as
        it was finally sent, and its completion. A request is retried if it reasons unexpectedly.
        """
        may_reason = self._expects_reasoning and self.effort != "off"
        sent_requests = [
            request
            if request.logit_token_ids
            else self._attach_parser(request, open_format, may_reason or bool(open_format))
            for request, open_format in zip(requests, open_formats, strict=True)
        ]
        retries = []
        for index, completion in engine.generate(sent_requests):
            had_budget = sent_requests[index].max_new_tokens != requests[index].max_new_tokens
            if retry_request := self._build_retry(requests[index], completion, had_budget):
                retries.append((index, retry_request))
            else:
                yield index, sent_requests[index], completion
        if retries:
            for retry_index, completion in engine.generate([request for _, request in retries]):
                index, retry_request = retries[retry_index]
                yield index, retry_request, completion

    def _build_retry(
        self, request: GenerationRequest, completion: Completion, had_budget: bool
    ) -> GenerationRequest | None:
        """Return a request that repeats `request` after unexpected reasoning, or else None.

        If `completion` reasoned although the effort is off, the retry prefills an empty reasoning
        block. If it was truncated and `had_budget` is False, the retry gets the reasoning budget,
        as do all later calls of `generate`.
        """
        if not completion.answer_start:
            return None
        if self.effort == "off" and (completion.reasoning or not completion.text):
            # The template cannot disable reasoning, so prefill an empty block.
            output_text = self.tokenizer.decode(completion.token_ids)
            used_format = split_reasoning(output_text, self.formats).format
            empty_block = ""
            if used_format:
                empty_block = used_format.start_delimiter + used_format.answer_transition
            block_ids = self.tokenizer.encode(empty_block, add_special_tokens=False)
            request = replace(request, prompt_token_ids=[*request.prompt_token_ids, *block_ids])
            return self._attach_parser(request, None, add_budget=True)
        if completion.finish_reason == "length" and not had_budget:
            self._expects_reasoning = True
            return self._attach_parser(request, None, add_budget=True)
        return None

    def _attach_parser(
        self, request: GenerationRequest, open_format: ReasoningFormat | None, add_budget: bool
    ) -> GenerationRequest:
        """Return a copy of `request` with a parser that separates reasoning from the answer.

        `open_format` is the reasoning block that the prompt leaves open, if any. The original
        `max_new_tokens` limits the answer, and `add_budget` adds the reasoning budget to the total.
        """
        parser = _IncrementalReasoningParser(self, open_format, request.max_new_tokens)
        max_new_tokens = request.max_new_tokens + (self.reasoning_budget if add_budget else 0)
        return replace(request, max_new_tokens=max_new_tokens, reasoning_parser=parser)


class _IncrementalReasoningParser:
    """The `ReasoningParser` of one output. Inside a block, it decodes only the last tokens."""

    def __init__(
        self,
        controller: ReasoningController,
        open_format: ReasoningFormat | None,
        max_answer_tokens: int,
    ) -> None:
        """Create a parser that splits one model output into reasoning and answer.

        `controller` supplies the tokenizer and the reasoning delimiters, such as `<think>`.
        `open_format` has those of the block that the prompt left open, if any. `max_answer_tokens`
        limits the text after the reasoning.
        """
        self._controller = controller
        self._open_format = open_format
        self.max_answer_tokens = max_answer_tokens
        self._reset_state()

    def _reset_state(self) -> None:
        """Clear the parsed token count, awaited delimiter and answer index, to parse anew."""
        self._parsed_token_count = 0
        self._awaited_delimiter = ""
        self._answer_start: int | None = None

    def find_answer_start(self, output_token_ids: Sequence[int]) -> int | None:
        """Return the index of the first token after the reasoning in `output_token_ids`.

        It is 0 if the output has no reasoning, and None while undecided. Only tokens added since
        the last call are parsed; an output that has not grown resets the parser.
        """
        if len(output_token_ids) <= self._parsed_token_count:  # the engine restarted the output
            self._reset_state()
        while self._answer_start is None and self._parsed_token_count < len(output_token_ids):
            self._parsed_token_count += 1
            end_index = self._parsed_token_count
            if self._awaited_delimiter:
                # A token has at least one byte, and decoding may drop the first token's space.
                tail_length = len(self._awaited_delimiter.encode()) + 2
                tail_ids = output_token_ids[max(end_index - tail_length, 0) : end_index]
                tail_text = self._controller.tokenizer.decode(tail_ids)
                if self._awaited_delimiter not in tail_text.lower():
                    continue
            sections = self._split_tokens(output_token_ids[:end_index])
            self._awaited_delimiter = (
                sections.format.end_delimiter.lower()
                if sections.format and sections.is_open
                else ""
            )
            if sections.is_final:
                self._answer_start = end_index - 1 if sections.format else 0
        return self._answer_start

    def split_output(self, output_token_ids: Sequence[int]) -> tuple[str, str] | None:
        """Return the reasoning and answer texts of `output_token_ids`, without special tokens.

        Return None if there is no reasoning block. An answer whose header addresses a tool is
        prefixed with `<tool_call>` and the tool's name.
        """
        sections = self._split_tokens(output_token_ids)
        if not sections.format:
            return None
        answer_text = self._controller.strip_special_tokens(sections.answer)
        if recipient_match := _TOOL_RECIPIENT.search(sections.answer_header):
            answer_text = f"<tool_call>{recipient_match[1]}{answer_text}"
        return self._controller.strip_special_tokens(sections.reasoning), answer_text

    def _split_tokens(self, token_ids: Sequence[int]) -> ReasoningSplit:
        """Decode `token_ids` with their special tokens, and split the text at the answer."""
        output_text = self._controller.tokenizer.decode(token_ids)
        return split_reasoning(output_text, self._controller.formats, self._open_format)
