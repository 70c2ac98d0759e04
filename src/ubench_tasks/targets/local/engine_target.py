"""The target for a transformers model in this process, which the engine decodes greedily."""

import logging
from array import array
from collections.abc import Iterator, Sequence
from copy import replace
from functools import cache
from itertools import islice
from math import exp
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.reasoning import ReasoningFormat
from ubench_tasks.records import Message, Reply, Request
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.targets.base import Target
from ubench_tasks.targets.local.label_probabilities import LabelQuery, compute_label_probabilities
from ubench_tasks.targets.local.reasoning import ReasoningController, ReasoningOptions
from ubench_tasks.targets.local.tool_calls import extract_tool_calls, get_call_parser
from ubench_tasks.targets.prompting.call_template import inspect_call_template
from ubench_tasks.targets.prompting.chat_template import render_turns
from ubench_tasks.targets.prompting.prompts import (
    TRANSCRIPT_STOP,
    has_inline_tools,
    inline_tool_messages,
    render_model_prompt,
)

if TYPE_CHECKING:
    from ubench_tasks.engine import Completion, Engine, GenerationRequest

_TOKENIZER_BATCH_SIZE = 512
_URGENT_PRIORITY_RANGE = 32
"""The number of lowest negative priorities whose requests the engine schedules first."""
_DEFAULT_REASONING = ReasoningOptions()
_ANSWER_PLACEHOLDER = "\x01"


class _PreparedRequest(NamedTuple):
    """A `Request` with its tokenized form for the engine."""

    request: Request
    engine_request: GenerationRequest
    open_format: ReasoningFormat | None
    """The format of the reasoning block that the prompt leaves open."""
    spelling_counts: list[int]
    """For each of the request's choices, its number of tokens in `logit_token_ids`."""


class EngineTarget(Target):
    """A loaded model. Its weights may change at any time, so it has no identity and no cache."""

    # `tool_calls` stays False: it depends on the tokenizer, so each reply declares it.
    capabilities = TargetCapabilities(
        probabilities=True,
        scores_labels_without_reply=True,
        supports_logprobs=True,
        is_deterministic=True,
    )

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        name: str,
        owns_model: bool = False,
        reasoning: ReasoningOptions = _DEFAULT_REASONING,
    ) -> None:
        """Wrap the loaded transformers `model` and its `tokenizer` as the target `name`.

        `reasoning` sets the reasoning effort and token budget. With `owns_model`, the inference
        engine is reused and may repack the weights, so nothing else may use or change the model.
        """
        self.name = name
        self.reasoning = reasoning
        self._model = model
        self._tokenizer = tokenizer
        self._owns_model = owns_model
        self._cached_engine: Engine | None = None
        self._cached_controller: ReasoningController | None = None
        self._logged_parser_error = ""

    @property
    def _reasoning_controller(self) -> ReasoningController:
        """The object that sets the model's reasoning effort and splits reasoning from answers.

        It is cached until the tokenizer is replaced.
        """
        if not self._cached_controller or self._cached_controller.tokenizer is not self._tokenizer:
            self._cached_controller = ReasoningController(self._tokenizer, self.reasoning)
        return self._cached_controller

    def _get_engine(self) -> Engine:
        """Return an inference engine for the model, cached only if this target owns the model.

        Creating one logs a warning if the model needs the slow fallback path.
        """
        from ubench_tasks.engine import Engine

        if self._cached_engine:
            return self._cached_engine
        engine = Engine(self._model, self._tokenizer, owns_model=self._owns_model)
        if reason := engine.model_support.fallback_reason:
            logging.getLogger(__name__).warning("%s takes a slow path, as %s", self.name, reason)
        self._cached_engine = engine if self._owns_model else None
        return engine

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Decode `requests` greedily, and yield each index and reply as it completes.

        Untimed requests share one batch, and each timed one runs alone. Those with `labels` come
        last, with the labels' probabilities; if their `max_new_tokens` is 0, text generation is
        skipped where possible.
        """
        self.load()
        if any(request.tools for request in requests):
            self._warn_of_unparsable_calls()
        prepared_requests = self._prepare_requests(requests)
        engine = self._get_engine()

        # The replies that still need label probabilities, by request index.
        pending_replies: dict[int, tuple[Reply, LabelQuery]] = {}
        for index, (request, engine_request, open_format, _) in enumerate(prepared_requests):
            if request.labels and not request.max_new_tokens and self._can_skip_reply(open_format):
                prompt_ids = engine_request.prompt_token_ids
                query = LabelQuery(request, prompt_ids, "")
                pending_replies[index] = Reply(prompt_tokens=len(prompt_ids)), query

        shared_batch = [
            index
            for index, request in enumerate(requests)
            if not request.is_timed and index not in pending_replies
        ]
        timed_batches = [[index] for index, request in enumerate(requests) if request.is_timed]
        for batch_indices in [shared_batch, *timed_batches]:
            start_time = perf_counter()
            batch = [prepared_requests[index] for index in batch_indices]
            for batch_index, engine_request, completion in self._run_batch(engine, batch):
                index = batch_indices[batch_index]
                seconds = perf_counter() - start_time if requests[index].is_timed else None
                reply = self._parse_completion(
                    batch[batch_index], engine_request, completion, seconds
                )
                if requests[index].labels and not completion.error:
                    context_ids = _get_answer_context(engine_request, completion)
                    query = LabelQuery(requests[index], context_ids, completion.text)
                    pending_replies[index] = reply, query
                else:
                    yield index, reply

        queries = [query for _, query in pending_replies.values()]
        distributions = compute_label_probabilities(engine, self._tokenizer, queries)
        for index, probabilities in zip(pending_replies, distributions, strict=True):
            yield index, replace(pending_replies[index][0], label_probabilities=probabilities)

    def _prepare_requests(self, requests: Sequence[Request]) -> list[_PreparedRequest]:
        """Return each of `requests` with its tokenized form for the inference engine, in order.

        A request with `choices` generates one token, and asks for the logits of the tokens that
        spell them. Priorities are reduced to 0 (urgent) and 1. A model without a chat template also
        stops at the next user turn.
        """
        from ubench_tasks.engine import GenerationRequest

        # The engine gets only two priorities, so that it can order the rest by shared prefix.
        min_priority = min((request.priority for request in requests), default=0)
        urgent_threshold = min(min_priority + _URGENT_PRIORITY_RANGE, 0)
        transcript_stop = () if self._tokenizer.chat_template else (TRANSCRIPT_STOP,)
        find_choice_tokens = cache(self._find_choice_tokens)
        prepared_requests = []
        prompts = self.tokenize_prompts(requests)
        for request, (prompt_ids, open_format) in zip(requests, prompts, strict=True):
            ids_by_choice = [find_choice_tokens(choice) for choice in request.choices]
            choice_ids = tuple(token_id for token_ids in ids_by_choice for token_id in token_ids)
            engine_request = GenerationRequest(
                prompt_ids,
                max_new_tokens=1 if choice_ids else max(request.max_new_tokens, 1),
                stop=request.stop + transcript_stop,
                logit_token_ids=choice_ids,
                priority=0 if request.priority < urgent_threshold else 1,
            )
            spelling_counts = [len(token_ids) for token_ids in ids_by_choice]
            prepared_requests.append(
                _PreparedRequest(request, engine_request, open_format, spelling_counts)
            )
        return prepared_requests

    def _parse_completion(
        self,
        prepared: _PreparedRequest,
        engine_request: GenerationRequest,
        completion: Completion,
        seconds: float | None,
    ) -> Reply:
        """Return the engine's `completion` of `engine_request` as a reply that took `seconds`.

        If the request in `prepared` has `choices`, the text is the most probable one, and their
        probabilities are included. Otherwise, if it has tools, their calls are parsed from the
        output.
        """
        request = prepared.request
        notes = self._reasoning_controller.notes
        reply = build_reply(engine_request, completion, seconds=seconds, notes=notes)
        if request.choices and completion.logits:
            probabilities = _sum_choice_probabilities(completion.logits, prepared.spelling_counts)
            best_choice = request.choices[probabilities.index(max(probabilities))]
            return replace(reply, text=best_choice, choice_probabilities=probabilities)
        if request.tools and not completion.error:
            generation = engine_request, completion
            return extract_tool_calls(reply, request.tools, self._tokenizer, generation=generation)
        return reply

    def _warn_of_unparsable_calls(self) -> None:
        """Log a warning, once, if the tool calls of this model's format cannot be parsed."""
        parser_error = get_call_parser(self._tokenizer).error
        if parser_error and parser_error != self._logged_parser_error:
            logging.getLogger(__name__).warning("%s: %s", self.name, parser_error)
        self._logged_parser_error = parser_error

    def _can_skip_reply(self, open_format: ReasoningFormat | None) -> bool:
        """Return whether label probabilities can be computed without generating a reply first.

        That requires a chat template, and a model that does not reason: it has no native reasoning
        format, and `open_format`, the reasoning block that the prompt leaves open, is None.
        """
        if not self._tokenizer.chat_template:
            return False
        return not (open_format or self._reasoning_controller.native_format)

    def _run_batch(
        self, engine: Engine, batch: Sequence[_PreparedRequest]
    ) -> Iterator[tuple[int, GenerationRequest, Completion]]:
        """Yield the index, the request as sent and the completion of each member of `batch`.

        A judge with a reasoning effort generates its reasoning first, and its choices are scored
        after that.
        """
        controller = self._reasoning_controller
        engine_requests = [prepared.engine_request for prepared in batch]
        open_formats = [prepared.open_format for prepared in batch]
        if controller.get_effort(is_verdict=True) == "off":
            yield from controller.generate(engine, engine_requests, open_formats)
            return
        text_requests = [replace(request, logit_token_ids=()) for request in engine_requests]
        scoring_requests = []
        reasoned_completions = []
        for index, sent_request, completion in controller.generate(
            engine, text_requests, open_formats
        ):
            ended_in_reasoning = completion.answer_start == len(completion.token_ids)
            has_answer = not (completion.error or ended_in_reasoning)
            if engine_requests[index].logit_token_ids and has_answer:
                context_ids = _get_answer_context(sent_request, completion)
                scoring_requests.append(
                    replace(engine_requests[index], prompt_token_ids=context_ids)
                )
                reasoned_completions.append((index, completion))
            else:
                yield index, sent_request, completion
        for scoring_index, scored in engine.generate(scoring_requests):
            index, completion = reasoned_completions[scoring_index]
            completion = replace(
                completion, logits=scored.logits, error=scored.error, finish_reason="stop"
            )
            yield index, engine_requests[index], completion

    def _find_choice_tokens(self, choice: str) -> list[int]:
        """Return the ids of single tokens that spell `choice`, which must be lowercase.

        Capitalized spellings and those with a leading space are included. If there are none, return
        a list of only the first token of `choice`.
        """
        tokenizer = self._tokenizer
        spellings = {space + word for word in (choice, choice.capitalize()) for space in ("", " ")}
        final_ids = {tokenizer.encode(text, add_special_tokens=False)[-1] for text in spellings}
        word_ids = [
            token_id
            for token_id in sorted(final_ids)
            if tokenizer.decode(token_id).strip().lower() == choice
        ]
        return word_ids or tokenizer.encode(choice, add_special_tokens=False)[:1]

    def tokenize_prompts(
        self, requests: Sequence[Request]
    ) -> Iterator[tuple[Sequence[int], ReasoningFormat | None]]:
        """Render the prompt of each of `requests`, and yield its token ids in a pair.

        The second item is the format of the reasoning block, such as `<think>`, that the prompt
        leaves open, or None.
        """
        add_special_tokens = not self._tokenizer.chat_template
        for batch_start in range(0, len(requests), _TOKENIZER_BATCH_SIZE):
            batch = requests[batch_start : batch_start + _TOKENIZER_BATCH_SIZE]
            prompts = [self._render_prompt(request) for request in batch]
            encoding = self._tokenizer(
                prompts,
                add_special_tokens=add_special_tokens,
                return_attention_mask=False,
                verbose=False,
            )
            for prompt, token_ids in zip(prompts, encoding["input_ids"], strict=True):
                # An array takes a ninth of the memory of a list.
                yield array("i", token_ids), self._reasoning_controller.find_open_format(prompt)

    def _render_prompt(self, request: Request) -> str:
        """Return the prompt text of `request`, in the model's chat template if it has one.

        If reasoning is off, as by default for a request with `choices`, text that skips the
        reasoning block is appended. Raise `UbenchError` if the template rejects the request.
        """
        from jinja2 import TemplateError

        controller = self._reasoning_controller
        is_verdict = bool(request.choices)
        template_options = controller.get_template_options(is_verdict)
        try:
            prompt = render_model_prompt(request, self._tokenizer, **template_options)
        except TemplateError as error:
            cause = f"the chat template of {self.name} rejects the case {request.question[:80]!r}"
            raise UbenchError(f"{cause}: {error}") from None
        if controller.get_effort(is_verdict) == "off":
            return prompt + controller.get_skip_text(controller.find_open_format(prompt))
        return prompt

    def render_assistant_turn(self, request: Request, turn: Sequence[Message]) -> str:
        """Return the text that the model would generate for `turn`, its answer to `request`.

        Tool calls are in the chat template's own format if that handles the tools, and otherwise in
        generic `<tool_call>` markup.
        """
        is_call = request.tools and turn[-1].role == "tool_call"
        if is_call and not has_inline_tools(self._render_prompt(request)):
            native_text = inspect_call_template(self._tokenizer).write_turn(turn, request.tools)
            if native_text:
                return native_text
        return inline_tool_messages(turn)[0].content

    def tokenize_reply(self, reply_text: str, open_format: ReasoningFormat | None) -> list[int]:
        """Return the token ids with which the model would answer `reply_text` without reasoning.

        They first close or skip the reasoning block; `open_format` is the one that the prompt left
        open, or None. They end with an end-of-turn token. Without a chat template, the text gets a
        leading space instead of that prefix.
        """
        from ubench_tasks.engine.stopping import StoppingCriteria

        eos_ids = StoppingCriteria(self._model.generation_config, self._tokenizer).eos_token_ids
        end_of_turn_id = self._find_end_of_turn_token(eos_ids)
        native_format = self._reasoning_controller.native_format
        header_end_tag = native_format.header_end_tag if native_format else ""
        # A call may have its own header, which names the tool.
        has_header = header_end_tag and header_end_tag in reply_text
        if not self._tokenizer.chat_template:
            reply_text = f" {reply_text}"
        elif open_format or not has_header:
            reply_text = self._reasoning_controller.get_skip_text(open_format) + reply_text
        token_ids = list(self._tokenizer.encode(reply_text, add_special_tokens=False))
        if not token_ids or token_ids[-1] not in eos_ids:
            token_ids.append(end_of_turn_id)
        return token_ids

    def _find_end_of_turn_token(self, eos_token_ids: frozenset[int]) -> int:
        """Return the first of `eos_token_ids` that the template writes after an answer.

        Without one, return the tokenizer's EOS token.
        """
        default_id: int = self._tokenizer.eos_token_id
        if not self._tokenizer.chat_template:
            return default_id
        turns = to_openai_messages(
            [Message("user", "?"), Message("assistant", _ANSWER_PLACEHOLDER)]
        )
        conversation = render_turns(self._tokenizer, turns, add_generation_prompt=False)
        turn_suffix = conversation.rpartition(_ANSWER_PLACEHOLDER)[2]
        suffix_ids = self._tokenizer.encode(turn_suffix, add_special_tokens=False)
        return next((token_id for token_id in suffix_ids if token_id in eos_token_ids), default_id)


def build_reply(
    engine_request: GenerationRequest,
    completion: Completion,
    *,
    seconds: float | None = None,
    notes: Sequence[str] = (),
) -> Reply:
    """Return the engine's `completion` of `engine_request` as a `Reply` with token counts."""
    return Reply(
        text=completion.text,
        finish_reason=completion.finish_reason,
        error=completion.error,
        prompt_tokens=len(engine_request.prompt_token_ids),
        completion_tokens=len(completion.token_ids),
        seconds=seconds,
        reasoning=completion.reasoning,
        reasoning_tokens=completion.answer_start or None,
        notes=notes,
    )


def _get_answer_context(engine_request: GenerationRequest, completion: Completion) -> list[int]:
    """Return the tokens before the answer: the prompt, then the reasoning of `completion`."""
    return [*engine_request.prompt_token_ids, *completion.token_ids[: completion.answer_start]]


def _sum_choice_probabilities(
    logits: Sequence[float], spelling_counts: Sequence[int]
) -> tuple[float, ...]:
    """Return the softmax of `logits`, summed over consecutive groups of `spelling_counts`."""
    max_logit = max(logits)
    spelling_weights = (exp(logit - max_logit) for logit in logits)
    choice_weights = [sum(islice(spelling_weights, count)) for count in spelling_counts]
    return tuple(weight / sum(choice_weights) for weight in choice_weights)
