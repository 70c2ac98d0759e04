"""The loader, template, formats and metric that the Unitxt cards consist of.

Unitxt registers a class by its unqualified name, hence the prefix `Ubench`. Exported cards contain
these names and their fields, so none can be renamed. Unitxt's own classes would not do: they cache
edited files, read braces in a prompt as fields, and give zero-width intervals.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from math import nan
from typing import Any

from unitxt.artifact import Artifact
from unitxt.dataclass import NonPositionalField
from unitxt.formats import BaseFormat, SystemFormat
from unitxt.loaders import Loader
from unitxt.metrics import MapReduceMetric
from unitxt.settings_utils import get_constants, get_settings
from unitxt.templates import InputOutputTemplate

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark, format_example_answer
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.bridges.documents import (
    PromptSections,
    decode_case,
    encode_case,
    iter_demos,
    split_prompt,
)
from ubench_tasks.bridges.unitxt_catalog import load_card_benchmark
from ubench_tasks.bridges.unitxt_predictions import require_one_prediction_per_row
from ubench_tasks.checks.hooks import get_components
from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.checks.retrieval import RetrievalCheck
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.formatting import format_count
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Attempt, Case, Message, Reply, Score
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.responses import read_response
from ubench_tasks.runner.check_advice import iter_advice_notes
from ubench_tasks.runner.evidence import find_missing_evidence, iter_untested_notes
from ubench_tasks.runner.metrics import compute_case_means, compute_metric
from ubench_tasks.runner.skips import iter_skip_notes
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.targets.prompting.prompts import (
    inline_tool_messages,
    parse_common_calls,
    render_transcript,
)

logger = logging.getLogger(__name__)

type UnitxtInstance = dict[str, Any]

require_one_prediction_per_row()


def open_judges(benchmark: Benchmark) -> JudgeClient:
    """Return the judges of `benchmark`, from `UBENCH_JUDGE` or the project's settings.

    Raise `UbenchError` if a check needs a judge that is not configured.
    """
    judges = JudgeClient(TargetPool(), discovery.get_project_root(benchmark), GenerationClient())
    judges.validate_judges(benchmark.checks)
    return judges


class UbenchPointer(Artifact):
    """An artifact that refers to a built-in `benchmark`, or to the benchmark in `file`."""

    benchmark: str = ""
    file: str | None = None

    def load_benchmark(self) -> Benchmark:
        """Read and return the benchmark that this Unitxt artifact refers to, without caching."""
        return load_card_benchmark(self.benchmark, self.file)


class UbenchLoader(UbenchPointer, Loader):
    """Loads the splits of a benchmark as rows of strings."""

    def _maybe_set_classification_policy(self) -> None:
        """Classify a project's data as proprietary and built-in data as public, by default."""
        if self.data_classification_policy is None:  # type: ignore[has-type]
            self.data_classification_policy = ["proprietary" if self.file else "public"]

    @staticmethod
    def verify_runnable(benchmark: Benchmark) -> None:
        """Raise `UbenchError` if lm-eval and Unitxt cannot run `benchmark`.

        They cannot if it has a multi-turn case, a check of retrieval or label probabilities, or a
        check whose judge is not configured.
        """
        conversation = next((case for case in benchmark.cases if case.is_conversation), None)
        if conversation:
            message = (
                "lm-eval and Unitxt support only single-turn cases; run a case with `turns`, "
                "`mission` or `tool_results` with `ubench run` or pytest"
            )
            raise UbenchError(message, conversation.source_location)
        for check in benchmark.checks:
            for subcheck in get_components(check):
                needs_probabilities = "probabilities" in subcheck.get_requirements()
                if needs_probabilities or isinstance(subcheck, RetrievalCheck):
                    message = (
                        f"lm-eval and Unitxt pass only text to the check {subcheck.name}; "
                        "run it with `ubench run` or pytest"
                    )
                    raise UbenchError(message, benchmark.path)
        open_judges(benchmark)

    def load_iterables(self) -> dict[str, list[UnitxtInstance]]:
        """Return every split of the benchmark as a list of Unitxt rows, by split name.

        The splits are "test", in which every perturbed copy and repeat of a case is a row, "train"
        if there is a training file, and "examples" if there are few-shot examples. Raise
        `UbenchError` if Unitxt cannot run the benchmark.
        """
        benchmark = self.load_benchmark()
        self.verify_runnable(benchmark)
        cases_by_split = {name: list(benchmark.load_split(name)) for name in benchmark.splits}
        cases_by_split["test"] = [case for case, _ in benchmark.build_requests(benchmark.cases)]
        if benchmark.examples:
            cases_by_split["examples"] = list(benchmark.examples)
        return {
            split_name: [_build_row(benchmark, case) for case in cases]
            for split_name, cases in cases_by_split.items()
        }


def _build_row(benchmark: Benchmark, case: Case) -> UnitxtInstance:
    """Return `case` as a Unitxt row of strings, with the prompt that `benchmark` builds for it.

    The keys are "question", "answer", "case", "system", "message", "context", "reply" and "label".
    """
    prompt = split_prompt(benchmark.build_request(case))
    return encode_case(case) | _build_input_fields(case, prompt) | _build_reference_fields(case)


def _build_input_fields(case: Case, prompt: PromptSections) -> dict[str, str]:
    """Return the input fields for a Unitxt template.

    "system" and "message" are the system prompt and last user message of `prompt`, and "context" is
    the joined passages of `case`.
    """
    return {
        "system": prompt.system_prompt,
        "message": prompt.user_message,
        "context": "\n\n".join(case.passages),
    }


def _build_reference_fields(case: Case) -> dict[str, str]:
    """Return the reference fields for a Unitxt template.

    "reply" is the correct reply to `case` as text, and "label" its first expected label, or "".
    """
    return {
        "reply": format_example_answer(case),
        "label": next(iter(get_expected_labels(case)), ""),
    }


class UbenchTemplate(UbenchPointer, InputOutputTemplate):
    """Unitxt's template, with the benchmark's examples and a case's history as demos.

    Further demos go between the two. Tools are described in the system prompt, as Unitxt has no
    field for them.
    """

    instruction: str = "{system}"
    input_format: str = "{message}"
    output_format: str = "{reply}"
    postprocessors: list[str] = NonPositionalField(default_factory=list)

    def prepare(self) -> None:
        """Load the benchmark. Unitxt calls this after construction."""
        super().prepare()
        self._benchmark = self.load_benchmark()

    def process(self, instance: UnitxtInstance, stream_name: str | None = None) -> UnitxtInstance:
        """Return the Unitxt `instance` rendered with the benchmark's prompt.

        Its fields are rebuilt from its question, which a preprocessing step may have changed.
        Unless `stream_name` is None, its "demos" become the benchmark's few-shot examples, its own
        demos, and the case's history, in that order.
        """
        is_inference = stream_name == get_constants().inference_stream
        question = instance["input_fields"]["question"]
        if is_inference:
            case = Case("", question)
        else:
            case = replace(decode_case(instance["reference_fields"]), question=question)
        prompt = split_prompt(self._benchmark.build_request(case))
        input_fields = _build_input_fields(case, prompt)
        instance = instance | {"input_fields": instance["input_fields"] | input_fields}
        if not is_inference:
            reference_fields = instance["reference_fields"] | _build_reference_fields(case)
            instance["reference_fields"] = reference_fields
        extra_demos = instance.get("demos", [])
        rendered_instance: UnitxtInstance = super().process(instance, stream_name)
        if stream_name is not None:  # a demo is rendered without a stream
            history_length = len(inline_tool_messages(self._benchmark.build_case_turns(case))) - 1
            history_start = len(prompt.earlier_turns) - history_length
            example_demos = [
                self._render_example(demo, input_fields)
                for demo in iter_demos(prompt.earlier_turns[:history_start])
            ]
            history_demos = iter_demos(prompt.earlier_turns[history_start:])
            rendered_instance["demos"] = [*example_demos, *extra_demos, *history_demos]
        return rendered_instance

    def _render_example(self, demo: UnitxtInstance, input_fields: UnitxtInstance) -> UnitxtInstance:
        """Return the few-shot example `demo` with its "source" rendered by `input_format`.

        The template gets `input_fields`, with the example's text as question and message, and no
        context.
        """
        demo_fields = {"question": demo["source"], "message": demo["source"], "context": ""}
        return demo | {"source": self.input_fields_to_source(input_fields | demo_fields)}


class UbenchChatFormat(BaseFormat):
    """Formats a prompt as the list of messages that `ubench run` sends."""

    def _format_instance_to_source(self, **sections: Any) -> object:
        """Return Unitxt's prompt `sections` as chat messages."""
        return to_openai_messages(_build_messages(**sections))


class UbenchPlainFormat(BaseFormat):
    """Formats a prompt as a transcript. Other cards get Unitxt's own default format."""

    def process(self, instance: UnitxtInstance, stream_name: str | None = None) -> Any:
        """Return the Unitxt `instance` with its prompt formatted as a plain-text transcript.

        An instance that no `UbenchTemplate` rendered gets Unitxt's default format instead.
        """
        if isinstance(instance.get("recipe_metadata", {}).get("template"), UbenchTemplate):
            return super().process(instance, stream_name)
        return _UNITXT_DEFAULT_FORMAT.process(instance, stream_name)

    def _format_instance_to_source(self, **sections: Any) -> str:
        """Return Unitxt's prompt `sections` as a transcript."""
        return render_transcript(_build_messages(**sections))


_UNITXT_DEFAULT_FORMAT = SystemFormat()


def set_default_format() -> None:
    """Make `UbenchPlainFormat` Unitxt's default format, unless the user has set one.

    A card cannot name its format, and Unitxt's own default turns `\\N` into a newline.
    """
    if get_settings().default_format is None:
        get_settings().default_format = "formats.ubench.plain"


def _build_messages(
    system_prompt: str, instruction: str, source: str, demos: list[UnitxtInstance], **_: object
) -> Sequence[Message]:
    """Return a system message, the few-shot turns of `demos`, and `source` as a user message.

    The system message joins `system_prompt` and `instruction`, and is omitted if both are empty.
    """
    system_content = "\n\n".join(filter(None, [system_prompt, instruction]))
    messages = [Message("system", system_content)] if system_content else []
    for demo in demos:
        if demo["source"]:
            messages.append(Message("user", demo["source"]))
        messages.append(Message("assistant", demo["target"]))
    return [*messages, Message("user", source)]


class UbenchMetric(UbenchPointer, MapReduceMetric):
    """Scores with the benchmark's `checks`, by default all. The first is the main score."""

    prediction_type = Any
    main_score = ""
    checks: list[str] | None = None

    def map_stream(self, inputs: Iterable[tuple[object, object, UnitxtInstance]]) -> list[Attempt]:
        """Return a scored attempt for each Unitxt (prediction, references, task data) in `inputs`.

        The benchmark is reloaded, and its first selected check becomes Unitxt's `main_score`. A
        pass becomes an error if the reply lacks data that the check needs, such as tool calls.
        Skipped checks and errors are logged as warnings.
        """
        benchmark = self.load_benchmark()
        if self.checks:
            benchmark = _select_checks(benchmark, self.checks)
        self._benchmark = benchmark
        self.main_score = benchmark.checks[0].name
        cases = []
        replies = []
        for prediction, _, task_data in inputs:
            case = decode_case(task_data)
            cases.append(case)
            replies.append(_read_prediction(benchmark, case, prediction))
        attempts = score_replies(benchmark, cases, replies, open_judges(benchmark))
        attempts = _invalidate_unproven_scores(benchmark, attempts)
        for message in _iter_warnings(benchmark, attempts):
            logger.warning("ubench: %s: %s", benchmark.name, message)
        return attempts

    def reduce_one(self, attempt: Attempt) -> UnitxtInstance:
        """Return Unitxt's instance scores for `attempt`: each check's score, by check name.

        A check without a value is omitted, except that Unitxt's `main_score` is then NaN. An
        extracted answer is under `NAME_extracted`.
        """
        extracted = {f"{name}_extracted": text for name, text in attempt.extracted.items()}
        return {self.main_score: nan} | extracted | compute_case_means(self._benchmark, [attempt])

    def reduce(self, attempts: list[Attempt]) -> UnitxtInstance:
        """Return each check's metric over `attempts`, its confidence interval and "num_of_errors".

        The main score is NaN if it is undefined.
        """
        global_scores = {self.main_score: nan} | dict(self._iter_metrics(attempts))
        return global_scores | {"num_of_errors": sum(attempt.has_error for attempt in attempts)}

    def reduce_and_bootstrap(self, attempts: list[Attempt]) -> UnitxtInstance:
        """Return each check's metric over `attempts`, with its confidence interval.

        That is the result of `reduce`. Unitxt's own bootstrap is not run.
        """
        return self.reduce(attempts)

    def _iter_metrics(self, attempts: list[Attempt]) -> Iterator[tuple[str, float]]:
        """Yield (key, value) for each check's metric over `attempts` and its confidence interval.

        The keys are `NAME`, `NAME_ci_low` and `NAME_ci_high`; undefined values are omitted. A check
        whose scores are not limited to 0 to 1 yields only (`NAME`, NaN) if one is an error.
        """
        for check in self._benchmark.checks:
            metric = compute_metric(check, attempts)
            # An unbounded check has no worst value to count an error as.
            if metric.error_count and not check.bounded:
                yield check.name, nan
                continue
            values_by_suffix = {"": metric.value, "_ci_low": metric.low, "_ci_high": metric.high}
            for suffix, value in values_by_suffix.items():
                if value is not None:
                    yield check.name + suffix, value


def _select_checks(benchmark: Benchmark, check_names: Sequence[str]) -> Benchmark:
    """Return `benchmark` with only the checks in `check_names`, and without gates.

    Raise `UbenchError` for an unknown name.
    """
    checks_by_name = {check.name: check for check in benchmark.checks}
    unknown_names = [name for name in check_names if name not in checks_by_name]
    if unknown_names:
        raise UbenchError(
            format_unknown_choice("check", unknown_names[0], checks_by_name), benchmark.path
        )
    return replace(benchmark, checks=tuple(checks_by_name[name] for name in check_names), gates=())


def _read_prediction(benchmark: Benchmark, case: Case, prediction: object) -> Reply:
    """Convert `prediction`, which is text or an API response, to the reply to `case`.

    None gives an error reply. Calls of the tools that `benchmark` offers are parsed from the text.
    """
    if prediction is None:
        return Reply(error="there is no prediction")
    tools = benchmark.get_case_tools(case)
    reply = read_response(prediction, offers_tools=bool(tools), question=case.question)
    return reply if reply.error is not None else parse_common_calls(reply, tools)


def _invalidate_unproven_scores(benchmark: Benchmark, attempts: list[Attempt]) -> list[Attempt]:
    """Return `attempts` with each passing score that its reply cannot prove turned into an error.

    An example is "no tool was called" for a reply that does not report tool calls. `ubench run`
    handles these in the gates of `benchmark`, which Unitxt does not have.
    """
    checks_by_name = {check.name: check for check in benchmark.checks}
    attempts = list(attempts)
    for check_name, missing_evidence in find_missing_evidence(benchmark, attempts).items():
        for attempt_index in missing_evidence.attempt_indices:
            attempt = attempts[attempt_index]
            if not checks_by_name[check_name].is_failure(attempt.scores[check_name]):
                scores = {**attempt.scores, check_name: Score(None, missing_evidence.message)}
                attempts[attempt_index] = replace(attempt, scores=scores)
    return attempts


def _iter_warnings(benchmark: Benchmark, attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield warning messages about incomplete scoring of `attempts` under `benchmark`.

    They report checks that skipped a case, prompt leak tests that had no system prompt to search
    for, checks that misread the replies, and the number of scores that are errors.
    """
    yield from iter_skip_notes(attempts)
    yield from iter_untested_notes(benchmark, attempts)
    yield from iter_advice_notes(benchmark, attempts)
    error_reasons = [
        check_score.reason
        for attempt in attempts
        for check_score in attempt.scores.values()
        if check_score.is_error
    ]
    if error_reasons:
        score_count = format_count(len(error_reasons), "score")
        yield f"{score_count} ended in an error, counted as the worst value: {error_reasons[0]}"
