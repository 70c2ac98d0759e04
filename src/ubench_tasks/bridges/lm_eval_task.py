"""The lm-eval task, which takes its documents and prompts from a Unitxt card.

lm-eval's own Unitxt task stops every reply at the first line end, ignores `--gen_kwargs` and has
no standard errors, so this is an ordinary task instead. Exported task files name this module and
`UbenchTask`, so neither can be renamed.
"""

import json
from collections.abc import Callable
from copy import replace
from pathlib import Path
from typing import Any

from ubench_tasks.bridges import exit_on_ubench_error
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.formatting import format_count

try:
    from datasets import Dataset
    from lm_eval.api.instance import Instance
    from lm_eval.api.task import ConfigurableTask
    from unitxt.api import load_recipe
    from unitxt.artifact import fetch_artifact

    from ubench_tasks.benchmarks.benchmark import Benchmark
    from ubench_tasks.bridges.documents import (
        PromptText,
        ReplyText,
        decode_case,
        format_logged_reply,
    )
    from ubench_tasks.bridges.lm_eval_backends import BackendAdapter, list_stop_strings
    from ubench_tasks.bridges.lm_eval_evaluation import EvaluationContext, find_evaluation_context
    from ubench_tasks.bridges.lm_eval_logs import (
        EXTRACTED_KEY,
        MODEL_HASH_KEY,
        REPLIES_KEY,
        add_finish_advice,
        assume_complete,
        encode_replies,
        redact_doc,
    )
    from ubench_tasks.bridges.lm_eval_scores import (
        DocumentReply,
        TaskScores,
        build_metric_list,
        score_task,
    )
    from ubench_tasks.bridges.unitxt_catalog import register
    from ubench_tasks.records import Message, Reply, Request
    from ubench_tasks.records.redaction import redact_data
    from ubench_tasks.targets.prompting.chat_template import requires_content_parts
    from ubench_tasks.targets.prompting.prompts import (
        TRANSCRIPT_STOP,
        add_instructions,
        apply_chat_template,
        inline_tool_messages,
        render_model_prompt,
        render_transcript,
    )
except (ImportError, AttributeError) as error:
    # lm-eval would report either as a mistake in the task's YAML file.
    raise RuntimeError(
        f"ubench-tasks cannot load its tasks: {describe_exception(error)}"
    ) from error

type Doc = dict[str, str]
"""One case as an lm-eval document: `id`, `question`, `answer`, `case` and `messages`."""

_FINISH_ADVICE = (
    "the backend reports no finish reason; use one that does or that has a tokenizer, or if no "
    """reply can reach max_gen_toks, pass --metadata '{"assume_complete": true}'"""
)
_CACHE_NOTE = "--use_cache is not used, as its keys omit the model; use --model ubench"


class UbenchTask(ConfigurableTask):
    """An lm-eval task that sends a benchmark's prompts and applies its checks and gates."""

    def __init__(self, config: dict[str, Any]) -> None:
        """Initialize the lm-eval task from the Unitxt card that `config["metadata"]` names.

        The card's catalog is registered and its benchmark is loaded. The other keys of `config`
        override the benchmark's settings. Exit if lm-eval cannot run the benchmark, or if
        `assume_complete` in the metadata is not a bool.
        """
        metadata = config["metadata"]
        catalog_directory = Path(metadata["config_source"]).parent / metadata["catalog"]
        self._card_name: str = metadata["card"]
        with exit_on_ubench_error():
            register(catalog_directory)
            loader = fetch_artifact(self._card_name)[0].loader
            self._benchmark: Benchmark = loader.load_benchmark()
            loader.verify_runnable(self._benchmark)
            self._assumes_complete = metadata.get("assume_complete", False)
            if not isinstance(self._assumes_complete, bool):
                message = f"assume_complete must be true or false, got {self._assumes_complete!r}"
                raise UbenchError(message, "--metadata")
        self._scores: TaskScores = {}
        self._predict_only_scores: dict[str, object] = {}
        self._logged_replies: dict[str, str] = {}
        self._world_size = 1
        self._bind_evaluation(EvaluationContext(None), uses_chat_template=False)
        self._benchmarks_by_shot_count: dict[int, Benchmark] = {}
        config_overrides = {key: value for key, value in config.items() if key != "class"}
        super().__init__(config=self._build_default_config() | config_overrides)

    def _bind_evaluation(self, evaluation: EvaluationContext, *, uses_chat_template: bool) -> None:
        """Store `evaluation`, the state of the current lm-eval run, and create a `BackendAdapter`.

        That adapts requests and replies for lm-eval's own backends. It handles reasoning only if
        `uses_chat_template`.
        """
        self._evaluation = evaluation
        self._backend_adapter = BackendAdapter(
            evaluation.model if evaluation.is_builtin_backend else None,
            evaluation.observer,
            uses_chat_template=uses_chat_template,
        )

    def _build_default_config(self) -> dict[str, object]:
        """Return the lm-eval task configuration that corresponds to the benchmark."""
        benchmark = self._benchmark
        return {
            "output_type": "generate_until",
            "test_split": "test",
            "doc_to_text": "question",
            "doc_to_target": "answer",
            "num_fewshot": len(benchmark.examples) or None,  # a 0 would override --num_fewshot
            "generation_kwargs": {
                "until": list(benchmark.generation.stop),
                "max_gen_toks": benchmark.generation.max_new_tokens,
                "do_sample": False,
            },
            "repeats": benchmark.repeats,
            "process_results": _skip_metric_lookup,
            "metric_list": build_metric_list(benchmark),
        }

    def override_metric(self, metric_name: str) -> None:
        """Report only the constant metric `metric_name`. `--predict_only` calls this."""
        super().override_metric(metric_name)
        self._predict_only_scores = {metric_name: 0}

    def download(self, *_: object, **__: object) -> None:
        """Set `dataset` to a `test` split with one document per case, from the Unitxt card.

        Nothing is downloaded, and the arguments are ignored.
        """
        docs_by_id = {}  # without the card's repeats, since lm-eval repeats a document itself
        recipe = load_recipe(
            card=self._card_name, template_card_index=0, format="formats.ubench.chat"
        )
        for instance in recipe()["test"]:
            task_data = json.loads(instance["task_data"])
            case_row = {key: task_data[key] for key in ("question", "answer", "case")}
            case_id = decode_case(case_row).id
            docs_by_id[case_id] = {"id": case_id, **case_row, "messages": instance["source"]}
        self.dataset = {"test": Dataset.from_list(list(docs_by_id.values()))}

    def build_all_requests(self, **kwargs: Any) -> None:
        """Bind this task to the calling lm-eval run's model, and have lm-eval build the requests.

        The model's hash is added to the task's metadata. `cache_requests` in `kwargs` is forced
        off, as its key ignores edits to the benchmark.
        """
        chat_template = kwargs.get("chat_template")
        evaluation = find_evaluation_context(chat_template)
        self._bind_evaluation(evaluation, uses_chat_template=bool(chat_template))
        self.config.metadata = self.config.metadata | {MODEL_HASH_KEY: evaluation.model_hash}
        self._world_size = kwargs.get("world_size", 1)
        super().build_all_requests(**kwargs | {"cache_requests": False})

    def fewshot_docs(self) -> None:
        """Return None, as lm-eval's sampler would draw different examples for each case."""

    def fewshot_context(
        self,
        doc: Doc,
        num_fewshot: int,
        system_instruction: str | None = None,
        apply_chat_template: bool = False,
        fewshot_as_multiturn: bool = False,
        chat_template: Callable[..., Any] | None = None,
        gen_prefix: str | None = None,
    ) -> Any:
        """Return the prompt for the case in `doc`, with `num_fewshot` examples.

        `system_instruction` precedes the system prompt. With `apply_chat_template`, `chat_template`
        renders it, with the examples in one message unless `fewshot_as_multiturn`; otherwise it is
        a plain transcript. The result is a string with its request attached, or an API backend's
        own message type. `gen_prefix` is ignored.
        """
        request = self._get_fewshot_benchmark(num_fewshot).build_request(decode_case(doc))
        merges_turns = apply_chat_template and not fewshot_as_multiturn and bool(num_fewshot)
        request = _apply_prompt_options(request, system_instruction, merges_turns=merges_turns)
        if not (apply_chat_template and chat_template):
            return PromptText.from_request(render_transcript(add_instructions(request)), request)
        prompt = _render_chat_prompt(request, chat_template)
        if type(prompt) not in (str, PromptText):
            return prompt
        return PromptText.from_request(prompt, request, is_templated=True)

    def _get_fewshot_benchmark(self, shot_count: int) -> Benchmark:
        """Return the benchmark with `shot_count` examples: its own, and then training cases.

        The result is cached. Exit if there are too few.
        """
        if shot_count not in self._benchmarks_by_shot_count:
            examples = self._benchmark.examples
            if shot_count > len(examples):
                examples = (*examples, *self._benchmark.candidate_examples)
            if shot_count > len(examples):
                raise SystemExit(
                    f"ubench: --num_fewshot is {shot_count}, but {self.task_name} has only "
                    f"{format_count(len(examples), 'example')}, including its training cases"
                )
            fewshot_benchmark = replace(self._benchmark, examples=examples[:shot_count])
            self._benchmarks_by_shot_count[shot_count] = fewshot_benchmark
        return self._benchmarks_by_shot_count[shot_count]

    def construct_requests(self, doc: Doc, ctx: object, **kwargs: object) -> Instance:
        """Return lm-eval's request for `doc` with the prompt `ctx`.

        Its token limit and stop strings are adjusted to the backend, and any `--use_cache` entry
        that may be another model's is evicted. Exit if the prompt is too long, or if reasoning
        would be scored as the answer.
        """
        instance = super().construct_requests(doc, ctx, **kwargs)
        prompt, settings = instance.arguments
        if not kwargs.get("apply_chat_template"):
            settings["until"] = [*list_stop_strings(settings), TRANSCRIPT_STOP]
        try:
            self._backend_adapter.verify_reasoning_visible(prompt)
            self._backend_adapter.prepare_request(prompt, settings)
        except UbenchError as error:
            raise SystemExit(f"ubench: {self.task_name}, case {doc['id']}: {error}") from None
        self._evaluation.evict_cached_reply(instance.arguments)
        return instance

    def apply_filters(self) -> None:
        """Parse and score all replies, and store the scores for `process_results`.

        This is the only lm-eval hook that has all replies. It also unpatches the backend, redacts
        the prompts and responses for the log, and applies lm-eval's filters. With `--predict_only`,
        nothing is scored.
        """
        self._evaluation.observer.close()
        document_replies = []
        for instance in self.instances:
            case = decode_case(instance.doc)
            prompt = instance.arguments[0]
            tools = self._benchmark.get_case_tools(case)
            # Any outputs beyond `repeats` are padding, which equalizes the work of the processes.
            outputs = instance.resps[: instance.repeats]
            replies = [self._read_reply(prompt, output, tools) for output in outputs]
            instance.resps[:] = [format_logged_reply(prompt, reply) for reply in replies]
            instance.arguments = redact_data(instance.arguments)
            self._logged_replies[case.id] = encode_replies(replies)
            document_replies += [
                DocumentReply(instance.doc_id, case, add_finish_advice(reply, _FINISH_ADVICE))
                for reply in replies
            ]
        super().apply_filters()
        if not self._predict_only_scores:
            with exit_on_ubench_error():
                self._scores = score_task(self._benchmark, document_replies, self._world_size)

    def _read_reply(self, prompt: object, output: object, tools: str) -> Reply:
        """Convert any backend's `output` for `prompt`, which offered `tools`, to a `Reply`.

        With `assume_complete` in the task's metadata, an unknown finish reason counts as complete.
        """
        if isinstance(output, ReplyText):
            reply = output.reply
        else:
            reply = self._backend_adapter.read_reply(prompt, output, tools)
        if self._evaluation.bypasses_cache:
            reply = replace(reply, notes=(*reply.notes, _CACHE_NOTE))
        return assume_complete(reply) if self._assumes_complete else reply

    def process_results(self, doc: Doc, results: list[str]) -> dict[str, object]:
        """Return the precomputed scores of `doc` by metric name, ignoring `results`.

        `doc` is redacted in place and gains its replies and any extracted answers, as lm-eval logs
        it next. With `--predict_only`, the only score is a constant 0.
        """
        case_id = doc["id"]
        doc |= redact_doc(doc) | {REPLIES_KEY: self._logged_replies[case_id]}
        if self._predict_only_scores:
            return self._predict_only_scores
        values_by_metric, extracted = self._scores[case_id]
        if any(extracted):
            doc[EXTRACTED_KEY] = json.dumps(extracted, ensure_ascii=False)
        return values_by_metric


def _apply_prompt_options(
    request: Request, system_instruction: str | None, *, merges_turns: bool
) -> Request:
    """Return `request` with `system_instruction` before its system prompt.

    With `merges_turns`, the examples and the question become a single user message.
    """
    turns = list(request.messages)
    benchmark_system_prompt = turns.pop(0).content if turns[0].role == "system" else ""
    system_prompt = "\n\n".join(filter(None, [system_instruction, benchmark_system_prompt]))
    if merges_turns:
        turns = [Message("user", render_transcript(turns))]
        request = replace(request, without_context=None, as_documents=False)
    if system_prompt:
        turns.insert(0, Message("system", system_prompt))
    if request.without_context:  # it has the index of the last message, which may have moved
        request = replace(request, without_context=(len(turns) - 1, request.without_context[1]))
    return replace(request, messages=tuple(turns))


def _render_chat_prompt(request: Request, chat_template: Callable[..., Any]) -> Any:
    """Return `request` rendered by `chat_template`, a bound method of lm-eval's backend.

    That method takes only messages, so tools and documents go directly to the backend's tokenizer.
    Exit if there are tools and no tokenizer with a template.
    """
    prompt = apply_chat_template(inline_tool_messages(add_instructions(request)), chat_template)
    if isinstance(prompt, PromptText):
        return prompt
    backend = getattr(chat_template, "__self__", None)
    tokenizer = getattr(backend, "tokenizer", None)
    if type(prompt) is str and getattr(tokenizer, "chat_template", None):
        template_arguments = getattr(backend, "chat_template_args", None) or {}
        if request.tools or request.as_documents or _requires_content_lists(tokenizer, request):
            return render_model_prompt(request, tokenizer, **template_arguments)
    if request.tools:
        raise SystemExit(
            "ubench: this lm-eval backend cannot send tools; "
            "use --model ubench --model_args pretrained=openai:NAME,base_url=URL"
        )
    return prompt


def _requires_content_lists(tokenizer: Any, request: Request) -> bool:
    """Return whether the template of `tokenizer` needs the messages of `request` as content lists.

    Such a template drops a content that is a plain string.
    """
    roles = tuple(role for role, _ in inline_tool_messages(request.messages) if role != "system")
    return requires_content_parts(tokenizer, str(tokenizer.chat_template), roles)


def _skip_metric_lookup(doc: Doc, results: list[str]) -> None:
    """Do nothing. With `process_results` configured, lm-eval does not look checks up as metrics."""
