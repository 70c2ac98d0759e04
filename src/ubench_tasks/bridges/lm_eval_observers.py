"""Recovers what lm-eval's built-in backends discard before a task sees a reply.

`hf` discards the generated tokens, and the API backends all of a response but its text. An
observer wraps one method of the backend object until it is closed, and changes no text.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any, Self

from lm_eval.api.model import LM
from lm_eval.models.utils import postprocess_generated_text

from ubench_tasks.records import Reply
from ubench_tasks.responses import read_response


class BackendObserver:
    """The base class, which observes nothing. It serves a backend that is not `hf` or an API."""

    def __init__(self, backend: LM) -> None:
        """Refer to lm-eval's `backend`, without wrapping any of its methods yet."""
        self._backend = backend
        self._replaced_attributes: dict[str, object] = {}

    def _wrap_method(self, method_name: str, wrapper: Callable[..., object]) -> None:
        """Replace the backend's method `method_name` with `wrapper`, until `close` restores it.

        `wrapper` is called with the original method, followed by the call's arguments.
        """
        original_method = getattr(self._backend, method_name)
        self._replaced_attributes[method_name] = vars(self._backend).get(method_name)
        setattr(
            self._backend,
            method_name,
            lambda *args, **kwargs: wrapper(original_method, *args, **kwargs),
        )

    def close(self) -> None:
        """Restore the backend's methods. What was observed stays available."""
        while self._replaced_attributes:
            method_name, instance_attribute = self._replaced_attributes.popitem()
            if instance_attribute is None:
                delattr(self._backend, method_name)
            else:
                setattr(self._backend, method_name, instance_attribute)


def attach_observer(backend: LM) -> BackendObserver:
    """Patch lm-eval's `backend` to record what it discards of a reply; return the observer.

    That is the generated tokens for a Hugging Face backend, and the responses for an API backend.
    Any other is not patched. The observer's `close` removes the patch.
    """
    ancestor_names = {ancestor.__name__ for ancestor in type(backend).__mro__}
    if "HFLM" in ancestor_names:
        return TokenObserver(backend)
    if "TemplateAPI" in ancestor_names:
        return ResponseObserver(backend)
    return BackendObserver(backend)


@dataclass(frozen=True)
class ObservedGeneration:
    """The tokens of one reply, up to and including its end token if it has one."""

    tokens: Sequence[int]
    has_end_token: bool
    is_truncated: bool


class TokenObserver(BackendObserver):
    """Records the tokens that `hf` generates for the prompts passed to `watch_prompt`."""

    def __init__(self, backend: LM) -> None:
        """Patch `_model_generate` of lm-eval's Hugging Face `backend` to record generated tokens.

        Only prompts that are passed to `watch_prompt` are recorded. `close` removes the patch.
        """
        super().__init__(backend)
        self._generations: dict[int, dict[str, ObservedGeneration]] = {}
        """By the hash of the prompt's tokens, and then by the text that `hf` returns."""
        self._wrap_method("_model_generate", self._generate_and_record)

    def watch_prompt(self, prompt_tokens: Sequence[int]) -> None:
        """Record from now on what is generated for `prompt_tokens`."""
        self._generations.setdefault(hash(tuple(prompt_tokens)), {})

    def find_generation(
        self, prompt_tokens: Sequence[int], output_text: str
    ) -> ObservedGeneration | None:
        """Return the recorded tokens for `prompt_tokens` that decode to `output_text`, or None."""
        return self._generations.get(hash(tuple(prompt_tokens)), {}).get(output_text)

    def _generate_and_record(
        self, model_generate: Callable[..., Any], *args: object, **kwargs: Any
    ) -> Any:
        """Call `model_generate` with `args` and `kwargs`, and return its token ids unchanged.

        For each prompt of the batch that was passed to `watch_prompt`, store the generated tokens
        and whether they were truncated, by their decoded text.
        """
        output_ids = model_generate(*args, **kwargs)
        input_ids = kwargs.get("context")
        attention_mask = kwargs.get("attention_mask")
        if input_ids is None or attention_mask is None or len(output_ids) != len(input_ids):
            return output_ids
        # An encoder-decoder model's output begins with the decoder's start token.
        reply_start = input_ids.shape[1] if self._backend.backend == "causal" else 1
        end_tokens = self._get_end_tokens(kwargs)
        stop_strings = kwargs.get("stop") or []
        for prompt_row, mask_row, output_row in zip(
            input_ids, attention_mask, output_ids, strict=True
        ):
            prompt_tokens = prompt_row[mask_row.bool()].tolist()
            generations = self._generations.get(hash(tuple(prompt_tokens)))
            if generations is None:
                continue
            reply_tokens = output_row[reply_start:].tolist()
            generation = self._build_generation(reply_tokens, end_tokens, stop_strings)
            output_text = self._decode_as_hf(reply_tokens, stop_strings)
            if generation.is_truncated or output_text not in generations:
                generations[output_text] = generation
        return output_ids

    def _get_end_tokens(self, generation_kwargs: Mapping[str, Any]) -> set[int | None]:
        """Return the end-of-sequence token ids, and the backend's end-of-text token id.

        The former come from `generation_kwargs`, or else from the model's generation config. The
        set may contain None.
        """
        generation_config = getattr(self._backend.model, "generation_config", None)
        default_eos_ids = getattr(generation_config, "eos_token_id", None)
        eos_ids = generation_kwargs.get("eos_token_id", default_eos_ids)
        if not isinstance(eos_ids, list | tuple):
            eos_ids = [eos_ids]
        return {*eos_ids, self._backend.eot_token_id}

    def _build_generation(
        self, reply_tokens: list[int], end_tokens: set[int | None], stop_strings: list[str]
    ) -> ObservedGeneration:
        """Return `reply_tokens` up to the first of `end_tokens`, and whether they are truncated.

        They are if they contain neither an end token nor one of `stop_strings`.
        """
        for index, token in enumerate(reply_tokens):
            if token in end_tokens:
                unpadded_tokens = reply_tokens[: index + 1]
                return ObservedGeneration(unpadded_tokens, has_end_token=True, is_truncated=False)
        output_text = self._backend.tok_decode(reply_tokens, skip_special_tokens=False)
        has_stopped = any(stop and stop in output_text for stop in stop_strings)
        return ObservedGeneration(reply_tokens, has_end_token=False, is_truncated=not has_stopped)

    def _decode_as_hf(self, reply_tokens: list[int], stop_strings: list[str]) -> str:
        """Return the text that lm-eval's `HFLM.generate_until` returns for `reply_tokens`.

        Reasoning up to the last `think_end_token` is removed, and the text ends before the first of
        `stop_strings`.
        """
        think_end_token = self._backend.think_end_token
        if not isinstance(think_end_token, int):
            output_text = self._backend.tok_decode(reply_tokens)
            return str(postprocess_generated_text(output_text, stop_strings, think_end_token))
        answer_start = 0
        if think_end_token in reply_tokens:
            answer_start = len(reply_tokens) - reply_tokens[::-1].index(think_end_token)
        output_text = self._backend.tok_decode(reply_tokens[answer_start:]).lstrip()
        return str(postprocess_generated_text(output_text, stop_strings, None))


class ResponseText(str):
    """The text of an API's response, with the `reply` that was read from the entire response."""

    reply: Reply

    def __new__(cls, text: str, reply: Reply) -> Self:
        """Return a string equal to `text`, with `reply` as an attribute."""
        response_text = super().__new__(cls, text)
        response_text.reply = reply
        return response_text

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """Pickle as a plain string: `--use_cache` also stores the replies of other tasks."""
        return str, (str(self),)


class ResponseObserver(BackendObserver):
    """Makes an API backend return each text as a `ResponseText`."""

    def __init__(self, backend: LM) -> None:
        """Patch `parse_generations` of lm-eval's API `backend`, until `close` is called.

        Each text that it returns then carries the reply, with its finish reason, from the response.
        """
        super().__init__(backend)
        self._wrap_method("parse_generations", self._parse_generations)

    @staticmethod
    def _parse_generations(
        parse_texts: Callable[..., list[str | None]], outputs: object, **kwargs: object
    ) -> list[str | None]:
        """Return the texts that `parse_texts` extracts from `outputs`, one API response or a list.

        The result is one flat list, in which each text carries the `Reply` that was read from its
        response.
        """
        responses = outputs if isinstance(outputs, list) else [outputs]
        return [
            response_text
            for response in responses
            for response_text in _attach_replies(parse_texts(response, **kwargs), response)
        ]


def _attach_replies(parsed_texts: list[str | None], response: object) -> Iterator[str | None]:
    """Yield each of `parsed_texts` as a `ResponseText`, with its reply from the API `response`.

    The reply has the finish reason, or an error if there is no content. A text whose part of
    `response` cannot be found is yielded unchanged.
    """
    from lm_eval.models.api_models import LMEVAL_MODEL_NONE_ANSWER_PLACEHOLDER

    body = response if isinstance(response, dict) else {}
    choices = [choice for choice in body.get("choices") or () if isinstance(choice, dict)]
    choices_by_index = {choice.get("index", index): choice for index, choice in enumerate(choices)}
    for index, parsed_text in enumerate(parsed_texts):
        if choice := choices_by_index.get(index):
            reply = read_response(body | {"choices": [choice]})
            finish_reason = choice.get("finish_reason")
        elif "stop_reason" in body or not parsed_text:
            reply = read_response(response)
            finish_reason = body.get("stop_reason")
        else:
            yield parsed_text
            continue
        is_blank = not (reply.text or reply.tool_calls or reply.finish_reason == "length")
        if reply.error is None and (reply.is_structured or (parsed_text is None and is_blank)):
            reply = Reply(error="the API's response has no content")
        if reply.error is None:
            reply = replace(
                reply, text=parsed_text or reply.text, is_finish_reason_known=bool(finish_reason)
            )
        if parsed_text is None:
            yield ResponseText(LMEVAL_MODEL_NONE_ANSWER_PLACEHOLDER, reply)
        else:
            yield ResponseText(parsed_text, reply)
