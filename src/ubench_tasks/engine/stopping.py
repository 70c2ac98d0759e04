"""Detects the end of an output, and detokenizes the finished output."""

from typing import Any

from ubench_tasks.engine.request import Completion, GenerationRequest, TokenIds


class StoppingCriteria:
    """A model's EOS tokens and stop strings, applied together with the limits of each request."""

    def __init__(self, generation_config: Any, tokenizer: Any) -> None:
        """Collect the EOS tokens and stop strings of `generation_config` and `tokenizer`."""
        self._tokenizer = tokenizer
        self.eos_token_ids: frozenset[int] = frozenset(
            _to_list(generation_config.eos_token_id) + _to_list(tokenizer.eos_token_id)
        )
        self._stop_strings: tuple[str, ...] = tuple(_to_list(generation_config.stop_strings))

    def is_finished(self, request: GenerationRequest, output_token_ids: TokenIds) -> bool:
        """Return whether the last token of `output_token_ids` finishes `request`.

        It does at an EOS token, at a token limit, or at a stop string outside the reasoning. A
        request that scores a continuation finishes only at the length of that continuation.
        """
        output_length = len(output_token_ids)
        if request.continuation_token_ids:
            return output_length == len(request.continuation_token_ids)
        if output_token_ids[-1] in self.eos_token_ids or output_length >= request.max_new_tokens:
            return True
        parser = request.reasoning_parser
        answer_start: int | None = 0
        if parser:
            answer_start = parser.find_answer_start(output_token_ids)
            if answer_start is None:
                return False
            if output_length - answer_start >= parser.max_answer_tokens:
                return True
        stop_strings = request.stop + self._stop_strings
        if not stop_strings:
            return False
        # A token has at least one byte. Decoding may drop the first token's space, so add two.
        tail_length = max(len(stop.encode()) for stop in stop_strings) + 2
        sections = None
        if parser and answer_start and output_length - answer_start < tail_length:
            # The tail would reach into the reasoning, where stop strings do not apply.
            sections = parser.split_output(output_token_ids)
        tail = sections[1] if sections else self._tokenizer.decode(output_token_ids[-tail_length:])
        return any(stop in tail for stop in stop_strings)

    def build_completion(
        self, request: GenerationRequest, output_token_ids: TokenIds
    ) -> Completion:
        """Decode the final `output_token_ids`, and truncate the text at the first stop string.

        With a reasoning parser in `request`, the reasoning is split from the answer. The finish
        reason is "length" if only a token limit ended the output, and otherwise "stop".
        """
        parser = request.reasoning_parser
        answer_start = 0
        max_tokens = request.max_new_tokens
        if parser:
            parsed_start = parser.find_answer_start(output_token_ids)
            if parsed_start is not None:
                answer_start = parsed_start
            elif parser.split_output(output_token_ids):  # it ended inside the reasoning
                answer_start = len(output_token_ids)
            max_tokens = min(max_tokens, answer_start + parser.max_answer_tokens)
            output_token_ids = output_token_ids[:max_tokens]
        has_eos = output_token_ids[-1] in self.eos_token_ids
        text_token_ids = output_token_ids[:-1] if has_eos else output_token_ids
        sections = parser.split_output(text_token_ids) if parser and answer_start else None
        if sections:
            reasoning, text = sections
        else:
            reasoning = ""
            text = self._tokenizer.decode(text_token_ids, skip_special_tokens=True)
        stop_strings = request.stop + self._stop_strings
        stop_indices = [text.find(stop) for stop in stop_strings if stop in text]
        has_stopped = bool(stop_indices) or has_eos or len(output_token_ids) < max_tokens
        return Completion(
            text=text[: min(stop_indices, default=None)],
            token_ids=output_token_ids,
            finish_reason="stop" if has_stopped else "length",
            reasoning=reasoning,
            answer_start=answer_start,
        )


def _to_list(setting: Any) -> list[Any]:
    """Return a generation `setting`, which is None, one value or several values, as a list."""
    if setting is None:
        return []
    return list(setting) if isinstance(setting, list | tuple) else [setting]
