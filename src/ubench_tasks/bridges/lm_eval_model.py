"""`lm_eval --model ubench`: `hf`, with greedy replies and log-likelihoods from the engine."""

import hashlib
import inspect
import logging
from array import array
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from tqdm import tqdm

from ubench_tasks.bridges import exit_on_ubench_error
from ubench_tasks.bridges.documents import PromptText, ReplyText, is_greedy_decoding
from ubench_tasks.bridges.lm_eval_backends import BackendAdapter
from ubench_tasks.bridges.lm_eval_model_hash import hash_source_code, hash_weights
from ubench_tasks.bridges.lm_eval_observers import TokenObserver
from ubench_tasks.bridges.lm_eval_target import TargetLM, exit_with_case_error
from ubench_tasks.config.options import REASONING_EFFORTS
from ubench_tasks.config.pyproject import find_named_model
from ubench_tasks.engine import Engine, GenerationRequest
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.records import Reply
from ubench_tasks.targets import get_target_kind, parse_model_name
from ubench_tasks.targets.local.engine_target import build_reply
from ubench_tasks.targets.local.loader import select_device
from ubench_tasks.targets.local.pretrained import get_library_versions
from ubench_tasks.targets.local.reasoning import ReasoningController, ReasoningOptions
from ubench_tasks.targets.local.tool_calls import extract_tool_calls

logger = logging.getLogger(__name__)

type _LikelihoodRequest = tuple[tuple[str, str] | None, list[int], list[int]]
"""lm-eval's cache key if it has one, the context's tokens and the continuation's tokens."""

ENGINE_ARGUMENTS = {
    # Applied by `hf` when it loads the model, or when it renders and encodes a prompt.
    *("pretrained", "revision", "subfolder", "tokenizer", "use_fast_tokenizer", "device", "dtype"),
    *("trust_remote_code", "peft", "delta", "autogptq", "gptqmodel", "gguf_file", "parallelize"),
    *("max_memory_per_gpu", "max_cpu_memory", "offload_folder", "add_bos_token", "prefix_token_id"),
    *("enable_thinking", "chat_template_args"),
    # They change only the speed.
    *("batch_size", "max_batch_size", "logits_cache"),
    # Applied by `UbenchLM`.
    *("max_length", "think_end_token"),
}
"""The arguments of `hf` under which the engine gives the results of `hf`."""
FALLBACK_ARGUMENTS = {"backend", "truncation", "softmax_dtype", "mixed_precision_dtype", "tp_plan"}
"""With one of these, or one that neither set lists, the code of `hf` computes every result."""


class UbenchLM(HFLM):
    """lm-eval's `hf` backend, accelerated by the engine. Its keywords are the `--model_args`."""

    chat_template_args: dict[str, object]
    cache_hook: CacheHook
    _model: Any

    def __new__(cls, pretrained: object, **model_arguments: Any) -> Any:
        """Return a new instance, or a `TargetLM` if `pretrained` is not a Hugging Face model.

        `TargetLM` is the lm-eval backend for any other target, such as an API or a function. It
        gets `model_arguments`. A `UbenchError` becomes `SystemExit`.
        """
        with exit_on_ubench_error():
            if isinstance(pretrained, str) and get_target_kind(pretrained) != "hf":
                return TargetLM(pretrained, **model_arguments)
        return super().__new__(cls)

    def __init__(self, pretrained: object, **model_arguments: Any) -> None:
        """Load `pretrained`: a model object, a hub id, a directory or a name in `[tool.ubench]`.

        `model_arguments` are those of lm-eval's `hf` backend, plus `reasoning` and
        `reasoning_tokens`. Log a warning if one of them rules out ubench's inference engine.
        """
        pretrained, model_arguments = _resolve_model_arguments(pretrained, model_arguments)
        self._init_arguments = [pretrained, dict(model_arguments)]
        self._owns_model = isinstance(pretrained, str)
        reasoning_options = _pop_reasoning_options(model_arguments)
        super().__init__(pretrained, **model_arguments)
        vars(self._model).pop("tie_weights", None)  # see `_create_model`
        self._fallback_arguments = _find_fallback_arguments(model_arguments)
        if self._fallback_arguments:
            argument_names = ", ".join(self._fallback_arguments)
            logger.warning("ubench: with %s, the engine is not used", argument_names)
        self.reasoner = ReasoningController(self.tokenizer, reasoning_options)
        self.chat_template_args = self.reasoner.get_template_options() | self.chat_template_args
        if hasattr(self, "accelerator") and self.device.type == "cpu":
            # `hf` shards requests only across GPUs. On CPUs, each process would run all of them.
            self._rank = self.accelerator.process_index
            self._world_size = self.accelerator.num_processes

    def _create_model(self, *args: object, **kwargs: object) -> None:
        """Load the model, and disable its `tie_weights` for the rest of `HFLM.__init__`.

        Loading has tied the weights. `hf` ties them again, which discards the separate output
        layer of a checkpoint such as flan-t5.
        """
        super()._create_model(*args, **kwargs)
        self._model.tie_weights = lambda: None

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        """Set lm-eval's `cache_hook`, and switch its SQLite cache to a table for this model.

        lm-eval's keys omit the model, so the table is named after a hash of its weights and
        settings, and created if necessary. Exit if some weights are not in memory.
        """
        super().set_cache_hook(cache_hook)
        cache = cache_hook.dbdict
        if cache is not None:
            table_name = f"ubench_{self._compute_fingerprint()}"
            cache.tablename = table_name
            columns = "key TEXT PRIMARY KEY, value BLOB"
            cache.conn.execute(f"CREATE TABLE IF NOT EXISTS {table_name} ({columns})")

    def _compute_fingerprint(self) -> str:
        """Return a SHA-256 of the model's weights and of everything else that affects a reply.

        That is its arguments, configuration, tokenizer, library versions and this package's source.
        Exit if some weights are not in memory.
        """
        weights_hash = self.identify_model()
        if weights_hash is None:
            raise SystemExit("ubench: --use_cache needs all weights in memory, to identify them")
        hashed_values = [
            self._init_arguments,
            self.model.config,
            self.model.generation_config,
            weights_hash,
            self.tokenizer.chat_template,
            sorted(self.tokenizer.get_vocab().items()),
            get_library_versions(),
            hash_source_code(),
        ]
        return hashlib.sha256(ascii(hashed_values).encode()).hexdigest()

    def identify_model(self) -> str | None:
        """Return a hash of the weights, or None if some are offloaded."""
        return self._loaded_weights_hash if self._owns_model else hash_weights(self.model)

    @cached_property
    def _loaded_weights_hash(self) -> str | None:
        """The cached hash of the weights; valid only if this object loaded them itself."""
        return hash_weights(self.model)

    @cached_property
    def _engine(self) -> Engine:
        """The inference engine on this model, built on first use with a warning if it is slow."""
        engine = Engine(
            self.model,
            self.tokenizer,
            owns_model=self._owns_model,
            max_model_length=self._max_length,
        )
        if slow_path_reason := engine.model_support.fallback_reason:
            logger.warning("ubench: this model takes a slow path, as %s", slow_path_reason)
        return engine

    def _loglikelihood_tokens(
        self, requests: list[_LikelihoodRequest], disable_tqdm: bool = False, **kwargs: object
    ) -> list[tuple[float, bool]]:
        """Return each continuation's log-probability, and whether greedy decoding yields it.

        Each of `requests` is (cache key, context tokens, continuation tokens). ubench's inference
        engine scores and caches them if it supports all, and otherwise lm-eval's `hf` backend does.
        Exit on an engine error.
        """
        if not self._can_score_with_engine(requests):
            return list(super()._loglikelihood_tokens(requests, disable_tqdm, **kwargs))
        engine_requests = [
            GenerationRequest(
                array("i", context), len(continuation), continuation_token_ids=tuple(continuation)
            )
            for _, context, continuation in requests
        ]
        likelihoods = [(0.0, False)] * len(requests)
        completions = self._engine.generate(engine_requests)
        for index, completion in tqdm(completions, "Scoring", len(requests), disable=disable_tqdm):
            if completion.error:
                raise SystemExit(f"ubench: {completion.error}")
            likelihoods[index] = completion.logprob, completion.is_greedy
            if cache_key := requests[index][0]:
                self.cache_hook.add_partial("loglikelihood", cache_key, likelihoods[index])
        return likelihoods

    def _can_score_with_engine(self, requests: Sequence[_LikelihoodRequest]) -> bool:
        """Return whether ubench's engine gives the log-likelihoods of lm-eval's `hf` backend.

        That takes a single process, a model that supports packed batches, no unsupported model
        argument, and `requests` that are neither empty nor longer than `max_length`.
        """
        if self.world_size != 1 or self._fallback_arguments:
            return False
        for _, context, continuation in requests:
            if not (context and continuation):
                return False
            if self._exceeds_max_length(len(context) + len(continuation)):
                return False
        return self._engine.model_support.path == "packed"

    def _exceeds_max_length(self, token_count: int) -> bool:
        """Return whether `token_count` is above the `max_length` that the user gave, if any."""
        return bool(self._max_length) and token_count > self._max_length

    def _build_engine_request(
        self, prompt: str, generation_kwargs: dict[str, Any]
    ) -> GenerationRequest | None:
        """Return the inference engine's request for `prompt`, or None to use lm-eval's `hf` code.

        It is None if `generation_kwargs` are not greedy, or if the engine cannot apply a model
        argument, such as `think_end_token` or `max_length`, to this prompt.
        """
        settings = normalize_gen_kwargs(generation_kwargs, self.max_gen_toks)
        if self._fallback_arguments or not is_greedy_decoding(settings):
            return None
        stop_strings = tuple(filter(None, settings["until"]))
        prompt_tokens = self.tok_encode(self._finalize_prompt(prompt))
        engine_request = GenerationRequest(prompt_tokens, settings["max_gen_toks"], stop_strings)
        if isinstance(prompt, PromptText):
            return engine_request if self._recognizes_think_end_token else None
        is_too_long = self._exceeds_max_length(len(prompt_tokens) + settings["max_gen_toks"])
        return None if is_too_long or self.think_end_token is not None else engine_request

    @cached_property
    def _recognizes_think_end_token(self) -> bool:
        """Whether lm-eval's `think_end_token` is unset or a known delimiter such as `</think>`."""
        delimiter = self.think_end_token
        if delimiter is None:
            return True
        if isinstance(delimiter, int):
            delimiter = self.tokenizer.decode(delimiter)
        return any(delimiter == reasoning.end_delimiter for reasoning in self.reasoner.formats)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        """Return the generated text for each of lm-eval's `requests`, in order.

        ubench's inference engine answers and caches the greedy requests that it supports, and
        lm-eval's `hf` backend the others. In a ubench task, reasoning and tool calls are parsed.
        Exit on an engine error.
        """
        ubench_requests: dict[int, GenerationRequest] = {}
        third_party_requests: dict[int, GenerationRequest] = {}
        fallback_instances = {}
        for index, instance in enumerate(requests):
            prompt, generation_kwargs = instance.args[:2]
            engine_request = self._build_engine_request(prompt, generation_kwargs)
            if engine_request is None:
                fallback_instances[index] = instance
            elif isinstance(prompt, PromptText):
                ubench_requests[index] = engine_request
            else:
                third_party_requests[index] = engine_request
        texts_by_index: dict[int, str] = {}
        if fallback_instances:
            hf_texts = self._generate_with_hf(list(fallback_instances.values()), disable_tqdm)
            texts_by_index = dict(zip(fallback_instances, hf_texts, strict=True))
        engine_request_count = len(ubench_requests) + len(third_party_requests)
        if not engine_request_count:
            return list(texts_by_index.values())
        replies = chain(
            self._iter_ubench_replies(ubench_requests, requests),
            self._iter_third_party_replies(third_party_requests),
        )
        for index, reply in tqdm(replies, "Generating", engine_request_count, disable=disable_tqdm):
            instance = requests[index]
            if reply.error:
                exit_with_case_error(instance, reply.error)
            texts_by_index[index] = ReplyText.from_reply(reply)
            self.cache_hook.add_partial("generate_until", instance.args, texts_by_index[index])
        return [texts_by_index[index] for index in range(len(requests))]

    def _generate_with_hf(self, instances: list[Instance], disable_tqdm: bool) -> list[str]:
        """Generate a text for each of `instances` with lm-eval's `hf` code, not ubench's engine.

        For a ubench task, the limits are adjusted for reasoning, and the text is a `ReplyText`,
        which carries the parsed reply and its finish reason.
        """
        prompts = [instance.args[0] for instance in instances]
        ubench_prompts = [prompt for prompt in prompts if isinstance(prompt, PromptText)]
        if not ubench_prompts:
            return list(super().generate_until(instances, disable_tqdm))
        observer = TokenObserver(self)
        adapter = BackendAdapter(self, observer, uses_chat_template=ubench_prompts[0].is_templated)
        # `hf` would cache each plain string. `CachingLM` stores what this method returns.
        original_cache_hook = self.cache_hook
        self.cache_hook = CacheHook(None)
        try:
            hf_instances = [self._prepare_instance(instance, adapter) for instance in instances]
            output_texts = list(super().generate_until(hf_instances, disable_tqdm))
        finally:
            self.cache_hook = original_cache_hook
            observer.close()
        for index, prompt in enumerate(prompts):
            if isinstance(prompt, PromptText):
                final_prompt = self._finalize_prompt(prompt)
                reply = adapter.read_reply(final_prompt, output_texts[index], prompt.request.tools)
                output_texts[index] = ReplyText.from_reply(reply)
        return output_texts

    def _prepare_instance(self, instance: Instance, adapter: BackendAdapter) -> Instance:
        """Return a copy of lm-eval's request `instance`, prepared for the `hf` backend.

        `adapter` records its token limit and stop strings, and adjusts them for reasoning. An
        instance that is not of a ubench task is returned unchanged. Exit if the prompt does not fit
        the model.
        """
        prompt, generation_kwargs = instance.args[:2]
        if not isinstance(prompt, PromptText):
            return instance
        hf_instance = copy(instance)
        settings = dict(normalize_gen_kwargs(generation_kwargs, self.max_gen_toks))
        hf_instance.arguments = self._finalize_prompt(prompt), settings
        try:
            adapter.prepare_request(*hf_instance.arguments)
        except UbenchError as error:
            exit_with_case_error(instance, str(error))
        return hf_instance

    def _finalize_prompt(self, prompt: str) -> str:
        """Return `prompt`; in a ubench task with `reasoning=off`, plus text to skip reasoning."""
        if isinstance(prompt, PromptText) and self.reasoner.effort == "off":
            return prompt + self.reasoner.get_skip_text(self.reasoner.find_open_format(prompt))
        return prompt

    def _iter_ubench_replies(
        self, engine_requests: Mapping[int, GenerationRequest], instances: Sequence[Instance]
    ) -> Iterator[tuple[int, Reply]]:
        """Run `engine_requests` on the inference engine, and yield (index, reply) as each ends.

        The keys are indices into lm-eval's `instances`, which supply the prompts and tools. Each
        reply has its reasoning separated and its tool calls parsed.
        """
        instance_indices = list(engine_requests)
        prompts = [instances[index].args[0] for index in instance_indices]
        open_formats = [
            self.reasoner.find_open_format(self._finalize_prompt(text)) for text in prompts
        ]
        for position, engine_request, completion in self.reasoner.generate(
            self._engine, list(engine_requests.values()), open_formats
        ):
            reply = build_reply(engine_request, completion, notes=self.reasoner.notes)
            prompt = prompts[position]
            if not reply.error:
                tokenizer = self.tokenizer if prompt.is_templated else None
                reply = extract_tool_calls(
                    reply, prompt.request.tools, tokenizer, generation=(engine_request, completion)
                )
            yield instance_indices[position], reply

    def _iter_third_party_replies(
        self, engine_requests: Mapping[int, GenerationRequest]
    ) -> Iterator[tuple[int, Reply]]:
        """Run `engine_requests` on the inference engine, and yield (key, reply) as each ends.

        They belong to tasks that are not ubench's, so the text is only truncated at a stop string,
        as lm-eval's `hf` backend does.
        """
        instance_indices = list(engine_requests)
        for position, completion in self._engine.generate(list(engine_requests.values())):
            instance_index = instance_indices[position]
            stop_strings = list(engine_requests[instance_index].stop)
            output_text = postprocess_generated_text(completion.text, stop_strings, None)
            yield instance_index, Reply(output_text, completion.finish_reason, completion.error)


def _resolve_model_arguments(
    pretrained: object, model_arguments: Mapping[str, Any]
) -> tuple[object, dict[str, Any]]:
    """Return `pretrained` and `model_arguments` with the project's settings and defaults applied.

    A name in `[tool.ubench]` becomes its model and arguments, which explicit arguments override.
    The defaults are float32 and the best available device.
    """
    project_settings = find_named_model(pretrained)
    if isinstance(pretrained, str):
        pretrained = parse_model_name(project_settings.pop("model", pretrained))[1]
    if "adapter" in project_settings:
        project_settings["peft"] = project_settings.pop("adapter")
    resolved_arguments = {"dtype": "float32", **project_settings, **model_arguments}
    default_device = select_device()
    requested_device = model_arguments.get("device")
    # The command line passes cuda:0 when the user names no device.
    may_be_cli_default = requested_device == "cuda:0"
    has_other_default = default_device != "cuda" or "device" in project_settings
    if requested_device is None or (may_be_cli_default and has_other_default):
        resolved_arguments["device"] = project_settings.get("device", default_device)
    return pretrained, resolved_arguments


def _pop_reasoning_options(model_arguments: dict[str, Any]) -> ReasoningOptions:
    """Remove `reasoning` and `reasoning_tokens` from `model_arguments`, and return them.

    A true `enable_thinking` moves into `chat_template_args`. Exit if `reasoning` is invalid.
    """
    reasoning_options = ReasoningOptions(
        model_arguments.pop("reasoning", None), model_arguments.pop("reasoning_tokens", None)
    )
    if reasoning_options.effort not in (None, *REASONING_EFFORTS):
        effort_name = str(reasoning_options.effort)
        message = format_unknown_choice("reasoning", effort_name, REASONING_EFFORTS)
        raise SystemExit(f"ubench: {message}")
    if model_arguments.get("enable_thinking"):  # `hf` would require a `think_end_token`
        template_arguments = dict(model_arguments.get("chat_template_args") or {})
        template_arguments["enable_thinking"] = model_arguments.pop("enable_thinking")
        model_arguments["chat_template_args"] = template_arguments
    return reasoning_options


def _find_fallback_arguments(model_arguments: Mapping[str, object]) -> list[str]:
    """Return the names of the `model_arguments` that ubench's inference engine cannot apply.

    Only parameters of lm-eval's `hf` backend with a non-default value count.
    """
    hf_parameters = inspect.signature(HFLM.__init__).parameters
    return [
        argument_name
        for argument_name, value in model_arguments.items()
        if argument_name in hf_parameters
        and argument_name not in ENGINE_ARGUMENTS
        and value != hf_parameters[argument_name].default
    ]
