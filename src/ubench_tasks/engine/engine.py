"""Validates each request, and routes it to the fastest decoder that is exact for it."""

from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property
from math import inf
from typing import Any

import torch
from torch import Tensor

from ubench_tasks.engine.config import EngineConfig, get_engine_config
from ubench_tasks.engine.decoders.batched import BatchedDecoder
from ubench_tasks.engine.decoders.packed import PackedDecoder
from ubench_tasks.engine.decoders.stepped import SteppedDecoder
from ubench_tasks.engine.kernels import LinearKernels
from ubench_tasks.engine.model_support import (
    ModelSupport,
    get_model_support,
    get_static_rope_length,
    use_eval_mode,
)
from ubench_tasks.engine.request import Completion, GenerationRequest, IndexedCompletion, TokenIds
from ubench_tasks.engine.sampler import (
    build_logits_completion,
    build_logprob_completion,
    compute_logprobs,
)
from ubench_tasks.engine.stopping import StoppingCriteria

_LOGITS_PROCESSOR_SETTINGS = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "remove_invalid_values": False,
    "sequence_bias": [],
    "suppress_tokens": [],
    "watermarking_config": None,
}
"""Settings that change a greedy output and that only `generate` applies, with no-op values."""
_MAX_CUDA_BATCH_TOKENS = 65_536
_MAX_CPU_BATCH_TOKENS = 8_192


class Engine:
    """Greedy decoding and scoring with a transformers or peft model."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        config: EngineConfig | None = None,
        owns_model: bool = False,
        max_model_length: int | None = None,
    ) -> None:
        """Prepare to decode with `model`. Without `config`, the sizes are chosen for its device.

        The model is left unchanged unless `owns_model` is set. Then the engine prepacks its weights
        and keeps the prefix cache between calls, and the model must not be trained or saved.
        `max_model_length` lowers the model's context length, for a prompt and its output together.
        """
        self._model = model
        self._config = config
        self._owns_model = owns_model
        self._stopping_criteria = StoppingCriteria(model.generation_config, tokenizer)
        self._needs_logits_processors = any(
            getattr(model.generation_config, setting_name, None) not in (None, no_op_value)
            for setting_name, no_op_value in _LOGITS_PROCESSOR_SETTINGS.items()
        )
        self._base_model = model.get_base_model() if hasattr(model, "get_base_model") else model
        text_config = model.config.get_text_config()
        num_positions = getattr(text_config, "max_position_embeddings", 0) or inf
        self._max_model_length: float = min(num_positions, max_model_length or num_positions)

    @cached_property
    def model_support(self) -> ModelSupport:
        """The fastest decoder that is exact for the model: "packed", "stepped" or "batched".

        It comes with the reason and the model's limits. Generation settings that alter logits, or
        an adapter other than plain LoRA, force "batched" (transformers' `generate`). A repetition
        penalty rules out only "stepped", the path for recurrent models.
        """
        if self._needs_logits_processors:
            return ModelSupport("batched", "its generation settings change the greedy reply")
        adapter_configs = getattr(self._model, "peft_config", {}).values()
        if not all(map(_is_plain_lora, adapter_configs)):
            return ModelSupport("batched", "its adapter is not a plain LoRA")
        support = get_model_support(self._base_model)
        has_penalty = self._model.generation_config.repetition_penalty not in (None, 1)
        if support.path == "stepped" and has_penalty:
            return support._replace(path="batched")
        return support

    @cached_property
    def _packed_decoder(self) -> PackedDecoder:
        """The continuous-batching decoder, created on first use and reused between calls."""
        return PackedDecoder(
            self._base_model,
            self._stopping_criteria,
            owns_model=self._owns_model,
            preserves_logit_order=self.model_support.preserves_logit_order,
        )

    def generate(self, requests: Sequence[GenerationRequest]) -> Iterator[IndexedCompletion]:
        """Yield the index and completion of each of `requests`, in order of completion.

        A prompt that is empty or exceeds the context length gets a completion with `error`.
        """
        fast_requests: dict[int, GenerationRequest] = {}
        fallback_requests: dict[int, GenerationRequest] = {}
        for index, request in enumerate(requests):
            if error := self._validate_request(request):
                yield index, Completion(error=error)
                continue
            request = replace(request, max_new_tokens=self._get_output_limit(request))
            if self._can_use_fast_path(request):
                fast_requests[index] = request
            else:
                fallback_requests[index] = request
        with use_eval_mode(self._model):
            if fast_requests and self.model_support.path == "stepped":
                decoder = SteppedDecoder(self._base_model, self._stopping_criteria)
                yield from decoder.generate(fast_requests)
                fallback_requests |= fast_requests  # those that the decoder did not finish
            else:
                yield from self._generate_packed(fast_requests)
            yield from self._generate_batched(fallback_requests)

    def _count_free_positions(self, request: GenerationRequest) -> float:
        """Return how many output tokens fit in the context after the prompt of `request`.

        An encoder-decoder model has its entire context length. The result is infinite if there is
        no limit, and negative if the prompt exceeds it.
        """
        if self._model.config.is_encoder_decoder:
            return self._max_model_length
        return self._max_model_length - len(request.prompt_token_ids)

    def _validate_request(self, request: GenerationRequest) -> str | None:
        """Return an error message if the prompt of `request` is empty or too long, or else None.

        The context must have room for one output token, or for the continuation to be scored.
        """
        prompt_length = len(request.prompt_token_ids)
        if not prompt_length:
            return "the prompt is empty"
        # The last token of a continuation is scored without being an input.
        min_positions = max(len(request.continuation_token_ids) - 1, 1)
        max_length = self._max_model_length
        if prompt_length > max_length or self._count_free_positions(request) < min_positions:
            return f"the prompt has {prompt_length:,} tokens; the model takes {max_length:,}"
        return None

    def _get_output_limit(self, request: GenerationRequest) -> int:
        """Return the number of positions after the prompt that `request` may need logits for.

        It is the length of a continuation to be scored, 1 for next-token logits, and otherwise
        `max_new_tokens`, capped by the remaining context.
        """
        if request.continuation_token_ids:
            return len(request.continuation_token_ids)
        if request.logit_token_ids:
            return 1
        return int(min(request.max_new_tokens, self._count_free_positions(request)))

    def _can_use_fast_path(self, request: GenerationRequest) -> bool:
        """Return whether an optimized decoder is exact for `request`, so `generate` is not needed.

        The model must support the packed (continuous batching) decoder, or the stepped (recurrent)
        one, which cannot score. The prompt and output must also fit the model's
        `max_packed_length`.
        """
        support = self.model_support
        if len(request.prompt_token_ids) + request.max_new_tokens > support.max_packed_length:
            return False
        return support.path == "packed" or (support.path == "stepped" and not request.is_scoring)

    def _generate_packed(
        self, requests: dict[int, GenerationRequest]
    ) -> Iterator[IndexedCompletion]:
        """Run `requests` with continuous batching, and yield each key with its completion.

        Generation, log-likelihood and logit requests run in separate groups.
        """
        for kind in sorted(set(map(_get_request_kind, requests.values()))):
            requests_of_kind = {
                index: request
                for index, request in requests.items()
                if _get_request_kind(request) == kind
            }
            decoder = self._packed_decoder
            config = self._config or get_engine_config(
                self._base_model, self.model_support.kv_bytes_per_token
            )
            yield from decoder.generate(requests_of_kind, config)

    def _generate_batched(
        self, requests: dict[int, GenerationRequest]
    ) -> Iterator[IndexedCompletion]:
        """Run `requests` with transformers' own methods, and yield each key with its completion.

        Logit and log-likelihood requests run one at a time, and then generation requests in
        batches.
        """
        generation_requests = {}
        for index, request in requests.items():
            if request.logit_token_ids:
                yield index, self._compute_next_logits(request)
            elif request.continuation_token_ids:
                yield index, self._score_continuation(request)
            else:
                generation_requests[index] = request
        if generation_requests:
            allow_padding = not self._needs_logits_processors
            decoder = BatchedDecoder(
                self._model, self._stopping_criteria, allow_padding=allow_padding
            )
            yield from decoder.generate(generation_requests, self._get_max_batch_tokens())

    def _get_max_batch_tokens(self) -> int:
        """Return the token budget of a `generate` batch: 65,536 on CUDA, and otherwise 8,192.

        Return 0, so that each prompt runs alone, if the model does not support padding or its
        rotary embeddings depend on the sequence length.
        """
        static_rope_length = get_static_rope_length(self._model.config.get_text_config())
        if static_rope_length < self._max_model_length or not self.model_support.supports_padding:
            return 0
        is_cuda = self._model.device.type == "cuda"
        return _MAX_CUDA_BATCH_TOKENS if is_cuda else _MAX_CPU_BATCH_TOKENS

    def _compute_next_logits(self, request: GenerationRequest) -> Completion:
        """Return the logits of `request.logit_token_ids` from one step of `generate`."""
        input_ids = self._build_input_ids(request.prompt_token_ids)
        output = self._model.generate(
            input_ids=input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=1,
            output_logits=True,
            return_dict_in_generate=True,
            do_sample=False,
            num_beams=1,
        )
        return build_logits_completion(output.logits[0][0], request)

    def _score_continuation(self, request: GenerationRequest) -> Completion:
        """Score `request.continuation_token_ids` after the prompt, in one forward pass.

        Return a completion with their total log-probability, and whether all of them are the greedy
        choice.
        """
        continuation = request.continuation_token_ids
        if self._model.config.is_encoder_decoder:
            model_inputs = {
                "input_ids": self._build_input_ids(request.prompt_token_ids),
                "labels": self._build_input_ids(continuation),
            }
        else:
            token_ids = [*request.prompt_token_ids, *continuation[:-1]]
            model_inputs = {"input_ids": self._build_input_ids(token_ids)}
        with LinearKernels(self._model).use_inference_mode():
            logits = self._model(**model_inputs).logits[0, -len(continuation) :]
            logprobs, greedy_flags = compute_logprobs(logits, continuation)
        return build_logprob_completion(sum(logprobs), all(greedy_flags))

    def _build_input_ids(self, token_ids: TokenIds) -> Tensor:
        """Return `token_ids` as a tensor of shape [1, length] on the model's device."""
        return torch.tensor([token_ids], device=self._model.device)


def _get_request_kind(request: GenerationRequest) -> tuple[bool, bool]:
    """Return whether `request` asks for logits, and whether it asks for a log-likelihood."""
    return bool(request.logit_token_ids), bool(request.continuation_token_ids)


def _is_plain_lora(adapter_config: Any) -> bool:
    """Return whether `adapter_config` is a LoRA that applies to every token, unlike an aLoRA."""
    is_activated_by_tokens = bool(getattr(adapter_config, "alora_invocation_tokens", None))
    return adapter_config.peft_type == "LORA" and not is_activated_by_tokens
