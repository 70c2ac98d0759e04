"""Validates a benchmark's cases and examples against its prompt, tools and checks."""

from collections.abc import Sequence

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Check
from ubench_tasks.checks.hooks import ExpectedRefusalMixin, get_named_labels
from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.checks.tool_calls import validate_expected_calls
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.tool_definitions import get_parameter_schemas
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.normalization import normalize_text, normalize_value
from ubench_tasks.parsing.words import contains_phrase
from ubench_tasks.records import Case, as_text


def validate_examples(examples: Sequence[Case]) -> None:
    """Raise `UbenchError` if one of `examples` cannot be sent as a few-shot example.

    An example needs an answer, and cannot have its own system prompt or tools.
    """
    for example in examples:
        if example.answer is None:
            raise UbenchError("an example needs an answer", example.source_location)
        if unsupported_keys := example.inputs.keys() & {"system", "tools"}:
            message = f"an example cannot have its own {min(unsupported_keys)}"
            raise UbenchError(message, example.source_location)
        if example.expected_calls == () and not get_at_path(example.answer, "content", None):
            message = "an example without a tool call needs text as its answer"
            raise UbenchError(message, example.source_location)


def validate_cases(benchmark: Benchmark) -> None:
    """Raise `UbenchError` for the first test case of `benchmark` that cannot be run or scored.

    A case is invalid if its template fails to render, a check rejects it, it names an unknown tool,
    or it duplicates a few-shot example.
    """
    if benchmark.template:
        benchmark.template.validate_variables(benchmark.all_cases)
    examples_by_prompt = {
        _build_prompt_key(benchmark, example): example for example in benchmark.examples
    }
    for case in benchmark.cases:
        if examples_by_prompt or benchmark.template:  # Rendering also validates the template.
            example = examples_by_prompt.get(_build_prompt_key(benchmark, case))
            if example:
                message = (
                    f"the example at {example.source_location} would show the model "
                    "this case's answer"
                )
                raise UbenchError(message, case.source_location)
        _validate_case_for_checks(benchmark, case)
        _validate_tool_references(benchmark, case)


def _validate_case_for_checks(benchmark: Benchmark, case: Case) -> None:
    """Raise `UbenchError` if a check of `benchmark` rejects `case`.

    A case with `unanswerable: true` needs no answer, provided that a check scores its refusal.
    """
    if not case.expects_only_refusal:
        for check in benchmark.checks:
            check.validate_case(case)
    elif not any(
        isinstance(check, ExpectedRefusalMixin) for check in benchmark.list_case_checks(case)
    ) and any(check.fault(check.project_case(case)) for check in benchmark.checks):
        message = "a case with `unanswerable: true` and no answer needs the check `refuses`"
        raise UbenchError(message, case.source_location)


def _build_prompt_key(benchmark: Benchmark, case: Case) -> str:
    """Return the history and question that `benchmark` sends for `case`, as a normalized string."""
    return repr([normalize_value(message.content) for message in benchmark.build_case_turns(case)])


def _validate_tool_references(benchmark: Benchmark, case: Case) -> None:
    """Raise `UbenchError` if `case` names a tool or an argument that `benchmark` does not offer."""
    schemas_by_tool = get_parameter_schemas(benchmark.get_case_tools(case))
    if not schemas_by_tool:
        return
    validate_expected_calls(case, schemas_by_tool)
    if unknown_tools := case.inputs.get("tool_results", {}).keys() - schemas_by_tool.keys():
        message = format_unknown_choice("tool", min(unknown_tools), schemas_by_tool)
        raise UbenchError(f"tool_results: {message}", case.source_location)


def validate_named_labels(benchmark: Benchmark, check: Check, source_location: str) -> None:
    """Raise `UbenchError` at `source_location` if an option of `check` names an unknown label.

    A label is known if it occurs in a test case, few-shot example, prompt or training case of
    `benchmark`.
    """
    cases = (*benchmark.all_cases, *benchmark.examples)
    for label in map(normalize_value, get_named_labels(check)):
        if any(label in get_expected_labels(check.project_case(case)) for case in cases):
            continue
        if _is_label_in_prompt(label, benchmark, cases):
            continue
        train_cases = benchmark.load_split("train") if benchmark.train_file else ()
        valid_labels = {
            valid_label
            for case in (*cases, *train_cases)
            for valid_label in get_expected_labels(check.project_case(case))
        }
        if label not in valid_labels:
            raise UbenchError(
                f"{check.name}: {format_unknown_choice('label', label, valid_labels)}",
                source_location,
            )


def _is_label_in_prompt(label: str, benchmark: Benchmark, cases: Sequence[Case]) -> bool:
    """Return whether `label` is in a prompt, tool or response format of `benchmark` or `cases`."""
    case_prompts = {as_text(case.inputs.get("system")) for case in cases}
    prompt_texts = [benchmark.system, benchmark.response_format, benchmark.tools, *case_prompts]
    if benchmark.template:
        prompt_texts.append(benchmark.template.render_case(benchmark.cases[0]))
    return any(
        contains_phrase(normalize(prompt_text), label)
        for prompt_text in prompt_texts
        for normalize in (normalize_text, normalize_rich_text)
    )
