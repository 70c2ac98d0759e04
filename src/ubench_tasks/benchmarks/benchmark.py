"""A loaded benchmark, and the requests that it builds from its cases."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from ubench_tasks.benchmarks.label_index import LabelIndex
from ubench_tasks.benchmarks.prompt_template import Passages, PromptTemplate
from ubench_tasks.checks import Check
from ubench_tasks.checks.hooks import LabelProbabilitiesMixin, flatten_checks, get_case_components
from ubench_tasks.checks.labels import MAX_LABEL_LENGTH, LabelCheck, get_expected_labels
from ubench_tasks.checks.perturbations import PerturbationCheck
from ubench_tasks.checks.retrieval import RetrievalCheck
from ubench_tasks.checks.tool_calls import resolve_choices
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.flat_rows import build_datasets
from ubench_tasks.data.loader import read_cases
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.tool_definitions import normalize_tools
from ubench_tasks.files.validation import StrictModel, TextList
from ubench_tasks.gates import Gate
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, Level, Message, Request, ToolCall, as_text
from ubench_tasks.records.chat import build_assistant_turn
from ubench_tasks.targets.prompting.prompts import inline_tool_messages

if TYPE_CHECKING:
    from datasets import Dataset


class GenerationSettings(StrictModel):
    """The generation settings of a benchmark."""

    max_new_tokens: int = Field(default=256, ge=1, le=1_000_000)
    stop: TextList = []

    @field_validator("stop")
    @classmethod
    def _reject_empty_stop(cls, stop_strings: list[str]) -> list[str]:
        """Return `stop_strings`; raise `ValueError` if one is empty."""
        if "" in stop_strings:
            raise ValueError("a stop string cannot be empty")
        return stop_strings


@dataclass(frozen=True, eq=False, kw_only=True)
class Benchmark:
    """The cases, prompt, checks and gates of one benchmark. `ubench_tasks.load` returns one."""

    name: str
    path: Path
    description: str = ""
    groups: tuple[str, ...] = ()
    level: Level = "unit"
    model: str | None = None
    """The target that the file itself describes, as a Litmus template does."""
    system: str = ""
    prompt_name: str = ""
    """The display name of `system`, if that has replaced the file's own system prompt."""
    template: PromptTemplate | None = None
    examples: tuple[Case, ...] = ()
    """The few-shot examples."""
    tools: str = ""
    """The tool definitions, as JSON in OpenAI's format."""
    response_format: str = ""
    """The response format, as JSON in OpenAI's format."""
    max_steps: int = 8
    """The limit on rounds of tool calls in one turn, for a case that has `tool_results`."""
    as_documents: bool = False
    """Whether a case's context is passed to the chat template as `documents`."""
    cases: tuple[Case, ...]
    """The test cases, except for the blocked ones."""
    blocked_cases: tuple[Case, ...]
    case_indices: Mapping[str, int] = field(default_factory=dict)
    """The index of each case in `test_file`, by case id."""
    test_file: Path
    train_file: Path | None = None
    test_columns: ColumnResolver | None = None
    train_columns: ColumnResolver | None = None
    has_label_column: bool = False
    """Whether the expected answers come from a column named `label`, and so accept plain text."""
    generation: GenerationSettings
    repeats: int = 1
    recipe: tuple[Path, ...] = ()
    """The generation specs for synthetic cases."""
    checks: tuple[Check, ...]
    gates: tuple[Gate, ...]
    main_check: str
    """The name of the check that ranks models: that of the file's first gate, or its first."""
    skipped_gates: tuple[str, ...] = ()
    """The names of the file's gates that this run does not apply."""
    sources: tuple[str, ...] = ()
    """Glob patterns for the application's files that the benchmark tests."""
    files: tuple[Path, ...]
    """Every file that the benchmark was read from or depends on."""
    all_checks: tuple[Check, ...] = ()
    """All checks of the file. They determine what is sent, even if a run applies only some."""

    def __post_init__(self) -> None:
        """Set `all_checks` to `checks` if it is empty.

        `all_checks` has every check of the benchmark file, and `checks` those that a run applies.
        """
        object.__setattr__(self, "all_checks", self.all_checks or self.checks)

    def select_gates(self, gates: Sequence[Gate]) -> Benchmark:
        """Return a copy that has only `gates`, and lists its other gates as skipped."""
        skipped_names = (gate.name for gate in self.gates if gate not in gates)
        return replace(
            self, gates=tuple(gates), skipped_gates=(*self.skipped_gates, *skipped_names)
        )

    def list_case_checks(self, case: Case) -> list[Check]:
        """Return all checks of the benchmark file, together with those that `case` lists itself."""
        return [
            component for check in self.all_checks for component in get_case_components(check, case)
        ]

    @cached_property
    def label_check(self) -> LabelCheck | None:
        """The first check that compares labels, if there is one."""
        return next((check for check in self.checks if isinstance(check, LabelCheck)), None)

    @cached_property
    def labels(self) -> frozenset[str]:
        """The labels that the cases and examples expect; empty unless the task is classification.

        Without a label check, it counts as classification if all checks only compare replies with
        each other, and no expected answer exceeds `MAX_LABEL_LENGTH` characters.
        """
        if self.label_check is not None:
            return self._collect_labels(self.label_check)
        only_compares_replies = all(
            isinstance(check, PerturbationCheck) or check.needs_repeats for check in self.checks
        )
        if not self.checks or not only_compares_replies:
            return frozenset()
        labels = self._collect_labels(self.checks[0])
        return labels if all(len(label) <= MAX_LABEL_LENGTH for label in labels) else frozenset()

    @cached_property
    def label_index(self) -> LabelIndex:
        """The labels that extraction recognizes, for all checks of the file that read one."""
        return LabelIndex(flatten_checks(self.all_checks), (*self.all_cases, *self.examples))

    def _collect_labels(self, check: Check) -> frozenset[str]:
        """Return the normalized expected labels of all test cases and few-shot examples.

        If `check` has the option `path`, they are read at that JSON path of each expected answer.
        """
        projected_cases = map(check.project_case, (*self.all_cases, *self.examples))
        return frozenset(label for case in projected_cases for label in get_expected_labels(case))

    # Splits

    @property
    def all_cases(self) -> tuple[Case, ...]:
        """All test cases: the active ones, then those disabled by a `block` flag in their row."""
        return self.cases + self.blocked_cases

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the splits: "test", and "train" if the benchmark has a training file."""
        return ("test", "train") if self.train_file else ("test",)

    def load_split(self, split_name: str) -> tuple[Case, ...]:
        """Return the cases of `split_name`, except those disabled by a `block` flag in their row.

        "train" is read from its file. Raise `UbenchError` if the benchmark has no such split.
        """
        if split_name not in self.splits:
            raise UbenchError(format_unknown_choice("split", split_name, self.splits), self.path)
        cases = self.cases
        if self.train_file and split_name == "train":
            template_variables = self.template.variables if self.template else ()
            cases = read_cases(self.train_file, template_variables, self.train_columns)
        return tuple(case for case in cases if not case.is_blocked)

    def dataset(self, split: str = "test") -> Dataset:
        """Return `split` as a Hugging Face `Dataset`, in which an object answer is JSON text."""
        split_names = dict.fromkeys([split, *self.splits])
        cases_by_split = {split_name: self.load_split(split_name) for split_name in split_names}
        return build_datasets(cases_by_split)[split]

    @cached_property
    def candidate_examples(self) -> list[Case]:
        """The training cases that can be few-shot examples without leaking a test case.

        A case is omitted if it has no answer, duplicates a test case or an existing example, or
        shares its `origin` (paraphrase group) with a test case.
        """
        used_texts = {
            normalize_value(case.deduplication_text) for case in (*self.cases, *self.examples)
        }
        test_origins = {case.origin for case in self.cases} - {""}
        train_cases = self.load_split("train") if self.train_file else ()
        return [
            case
            for case in train_cases
            if normalize_value(case.deduplication_text) not in used_texts
            and case.answer is not None
            and case.origin not in test_origins
        ]

    # Prompts

    def build_prompt_prefix(self, examples: Sequence[Case]) -> tuple[Message, ...]:
        """Return the messages that precede every case: the system prompt, then `examples`.

        Each few-shot example gives its history, question and answer, and a result for each expected
        tool call, by default "OK".
        """
        messages = [Message("system", self.system)] if self.system else []
        for example in examples:
            messages += [*self.build_case_turns(example), *build_answer_turn(example)]
            tool_results = example.inputs.get("tool_results", {})
            for call in example.expected_calls or ():
                messages.append(Message("tool", as_text(tool_results.get(call["name"], "OK"))))
        return tuple(messages)

    @cached_property
    def _prompt_prefix(self) -> tuple[Message, ...]:
        """The cached messages that precede every case: the system prompt and few-shot examples."""
        return self.build_prompt_prefix(self.examples)

    def get_sent_context(self, case: Case) -> str | tuple[str, ...]:
        """Return the passages or text to send with the question of `case`.

        Return "" if it has none, or if a check expects the target to retrieve them.
        """
        case_context = case.inputs.get("context", "")
        if not case_context or any(
            isinstance(check, RetrievalCheck) and check.expects_context(case)
            for check in self.list_case_checks(case)
        ):
            return ""
        return case_context if isinstance(case_context, str) else case.passages

    def _render_question(self, case: Case) -> tuple[str, str]:
        """Return the two parts of the user's message for `case`: the context, and the question.

        The first is empty if no context is sent, or if the prompt template includes the context.
        Raise `UbenchError` if the template would show passages that the target must retrieve.
        """
        sent_context = self.get_sent_context(case)
        context_prefix = f"{Passages(case.passages)}\n\n" if sent_context else ""
        if self.template is None:
            return context_prefix, case.question
        if {"context", "contexts"}.isdisjoint(self.template.variables):
            return context_prefix, self.template.render_case(case)
        if case.passages and not sent_context:
            raise UbenchError(
                "the prompt shows the passages that are to be retrieved", case.source_location
            )
        return "", self.template.render_case(case)

    def build_case_turns(self, case: Case) -> tuple[Message, ...]:
        """Return the earlier conversation turns of `case`, followed by its user message.

        That message has any context passages, and then the question or the rendered prompt
        template.
        """
        if not (case.fields or self.template):
            return (Message("user", case.question),)
        return (*case.history, Message("user", "".join(self._render_question(case))))

    def build_messages(self, case: Case) -> tuple[Message, ...]:
        """Return the messages for `case`: system prompt, few-shot examples, history and question.

        The case's own system prompt replaces the benchmark's.
        """
        if case_system_prompt := case.inputs.get("system"):
            example_turns = self._prompt_prefix[1:] if self.system else self._prompt_prefix
            system_message = Message("system", case_system_prompt.strip())
            return (system_message, *example_turns, *self.build_case_turns(case))
        return (*self._prompt_prefix, *self.build_case_turns(case))

    def has_plain_prompt(self, case: Case) -> bool:
        """Return whether `case` adds only its verbatim question to the prompt that all cases share.

        It does not if there is a template, or if the case has its own context, history, system
        prompt or tools.
        """
        return not (self.template or case.inputs)

    def get_case_tools(self, case: Case) -> str:
        """Return the tools of `case`, or by default those of the benchmark, as JSON."""
        case_tools = case.inputs.get("tools")
        return (
            self.tools
            if case_tools is None
            else normalize_tools(case_tools, lambda _: case.source_location)
        )

    # Requests

    @cached_property
    def _base_request(self) -> Request:
        """A request with the settings that all cases share, and no messages."""
        request = Request(
            (),
            self.generation.max_new_tokens,
            tuple(self.generation.stop),
            is_timed=any(check.timed for check in self.checks),
            tools=self.tools,
            response_format=self.response_format,
        )
        for check in self.checks:
            if isinstance(check, LabelProbabilitiesMixin):
                request = check.prepare_request(request, (*self.all_cases, *self.examples))
        return request

    def build_request(self, case: Case, repeat: int = 0) -> Request:
        """Return the request for `case`: its messages, tools, context and generation settings.

        `repeat` is the zero-based index among repeated requests for the case. The request never
        contains the expected answer.
        """
        request = replace(self._base_request, messages=self.build_messages(case), repeat=repeat)
        if not case.inputs:
            return request
        context_prefix, question_text = self._render_question(case)
        question_index = len(request.messages) - 1
        return replace(
            request,
            tools=self.get_case_tools(case),
            context=self.get_sent_context(case),
            without_context=(question_index, question_text) if context_prefix else None,
            as_documents=self.as_documents and bool(context_prefix),
        )

    def add_variants(self, cases: Sequence[Case]) -> list[Case]:
        """Return each of `cases`, followed by its perturbed copies from checks such as `typos`."""
        perturbation_checks = [
            check for check in self.checks if isinstance(check, PerturbationCheck)
        ]
        expanded_cases = []
        for case in cases:
            expanded_cases.append(case)
            for check in perturbation_checks:
                if variant := check.build_variant(case):
                    expanded_cases.append(variant)
        return expanded_cases

    def build_requests(self, cases: Sequence[Case]) -> list[tuple[Case, Request]]:
        """Return a (case, request) pair for each repeat of `cases` and their perturbed copies."""
        return [
            (case, self.build_request(case, repeat_index))
            for case in self.add_variants(cases)
            for repeat_index in range(self.repeats)
        ]


def build_answer_turn(case: Case) -> list[Message]:
    """Return the assistant messages that answer `case` correctly in a few-shot example."""
    if case.expected_calls is None:
        return [Message("assistant", as_text(select_first_alternative(case.answer)))]
    calls = [
        ToolCall(name=call["name"], arguments=resolve_choices(call["arguments"]))
        for call in case.expected_calls
    ]
    return build_assistant_turn(as_text(get_at_path(case.answer, "content", "")), calls)


def format_example_answer(case: Case) -> str:
    """Return the correct reply to `case` as one text, in which tool calls are written out."""
    return inline_tool_messages(build_answer_turn(case))[0].content


def select_first_alternative(answer: object) -> object:
    """Return `answer` with a list of alternative labels or texts replaced by the first one."""
    if isinstance(answer, dict) and isinstance(answer.get("label"), list) and answer["label"]:
        return {**answer, "label": answer["label"][0]}
    if isinstance(answer, list) and answer and all(isinstance(item, str) for item in answer):
        return answer[0]
    return answer
