"""Derives the files of a new benchmark from imported cases."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from math import ceil
from pathlib import Path

from ubench_tasks.benchmarks.benchmark import Benchmark, GenerationSettings, format_example_answer
from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.curation.check_inference import CheckPlan, infer_check_plan
from ubench_tasks.curation.scaffolding import DEFINITION_SUFFIX, Scaffold
from ubench_tasks.data.duplicates import build_answer_key
from ubench_tasks.data.importers.answers import UNANSWERABLE
from ubench_tasks.data.importers.column_roles import ColumnRoles
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import format_json_lines
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Case, as_text
from ubench_tasks.records.serialization import serialize_case_row

_MAX_EXAMPLES = 8
_MIN_CASES_PER_EXAMPLE = 5
_MIN_GATE_THRESHOLD = 0.8
_TOKEN_LIMIT_MARGIN = 16


def infer_scaffold(
    name: str, cases: Sequence[Case], training_cases: Sequence[Case], roles: ColumnRoles
) -> Scaffold:
    """Return the file contents of a new benchmark `name`, with a prompt, checks and a gate.

    They are inferred from the answers of `cases` and `training_cases`, and from `roles`, which says
    which imported column is which case field. A few of `cases` become few-shot examples instead of
    tests. Nothing is written. Raise `UbenchError` if every case is marked `block` (skipped), or if
    another has no answer.
    """
    _verify_answers(cases, roles)
    plan = infer_check_plan(_exclude_blocked([*cases, *training_cases]), roles)
    system_prompt = plan.system_prompt
    case_prompts = {case.inputs.get("system") for case in _exclude_blocked(cases)}
    if len(case_prompts) == 1 and None not in case_prompts:
        system_prompt = str(case_prompts.pop())
        cases = list(map(_remove_system_prompt, cases))
    active_cases = _exclude_blocked(cases)
    examples = _select_examples(active_cases, plan)
    example_object_ids = set(map(id, examples))
    test_cases = [case for case in cases if id(case) not in example_object_ids]
    active_test_cases = _exclude_blocked(test_cases)
    gate = "case_checks: all"
    if plan.gated_check_name:
        gate = f"{plan.gated_check_name}: {_compute_gate_threshold(active_test_cases)}"

    definition_lines = [f'name: "{name}"']
    if system_prompt:
        definition_lines.append(f"system: {{file: {name}.txt}}")
    if examples:
        definition_lines.append(f"examples: {{file: {name}.examples.jsonl}}")
    training_entry = f", train: {name}.train.jsonl" if training_cases else ""
    definition_lines += [
        f"data: {{test: {name}.jsonl{training_entry}}}",
        f"generation: {{max_new_tokens: {_compute_token_limit(active_cases, plan)}}}",
        f"checks: [{', '.join(plan.checks)}]",
        f"gates: {{{gate}}}",
    ]
    texts_by_suffix = {DEFINITION_SUFFIX: "\n".join(definition_lines) + "\n"}
    if system_prompt:
        texts_by_suffix[".txt"] = f"{system_prompt}\n"
    cases_by_suffix = {
        ".jsonl": test_cases,
        ".examples.jsonl": examples,
        ".train.jsonl": training_cases,
    }
    for suffix, file_cases in cases_by_suffix.items():
        if file_cases:
            texts_by_suffix[suffix] = format_json_lines(map(serialize_case_row, file_cases))

    notes = [f"checks: {plan.describe_checks(active_cases)}; gate: {gate}"]
    notes += iter_prompt_preview(active_test_cases[0], system_prompt, len(examples))
    if any(case.expected_calls and "tools" not in case.inputs for case in active_cases):
        notes.append("a model needs the tools' definitions: add `tools: {file: tools.json}`")
    return Scaffold(texts_by_suffix, len(test_cases), len(examples), notes)


def _exclude_blocked(cases: Sequence[Case]) -> list[Case]:
    """Return the `cases` that runs include, which are those without `block: true`."""
    return [case for case in cases if not case.is_blocked]


def _verify_answers(cases: Sequence[Case], roles: ColumnRoles) -> None:
    """Raise `UbenchError` unless `cases` has a non-skipped case, and each of those has an answer.

    A case is skipped if it has `block: true`. If none has an answer, a case may list its own checks
    instead. `roles` supplies the imported columns' names for the message.
    """
    active_cases = _exclude_blocked(cases)
    if not active_cases:
        message = "every case is blocked"
        if roles.feedback_columns:
            message += "; its reply was rejected, so add a column `expected`"
        raise UbenchError(message, cases[0].source_location)
    has_answers = any(case.answer is not None for case in active_cases)
    for case in active_cases:
        if case.expects_only_refusal:
            continue
        if case.answer in (None, {}, []) and (has_answers or not case.checks):
            raise UbenchError(_explain_missing_answer(case, roles), case.source_location)


def _explain_missing_answer(case: Case, roles: ColumnRoles) -> str:
    """Return the error message for an imported `case` that has no answer.

    It lists the columns that `--map` could select as the answer: those that the column mapping
    `roles` leaves unassigned or reads as a category. For a case with passages, it also says how to
    mark it as unanswerable.
    """
    message = "this case has no answer"
    candidate_columns = [*roles.unassigned_columns, *roles.columns_by_key.get("category", ())]
    if column_list := ", ".join(candidate_columns):
        message += f"; fill it in, or name its column with --map answer=COLUMN ({column_list})"
    if case.passages:
        message += f"; if its context has none, write: {UNANSWERABLE}"
    return message


def _remove_system_prompt(case: Case) -> Case:
    """Return `case` without its `system` field."""
    fields = {key: value for key, value in case.fields.items() if key != "system"}
    return replace(case, fields=fields)


def _select_examples(cases: Sequence[Case], plan: CheckPlan) -> list[Case]:
    """Return up to 8 few-shot examples: the first of `cases` for each label with 5 or more cases.

    If `plan`, the checks inferred for the benchmark, has no class labels, all cases form one group.
    A first case that is unsuitable as an example is omitted.
    """
    cases_by_label = defaultdict(list)
    for case in cases:
        cases_by_label[get_expected_labels(case)[0] if plan.has_labels else ""].append(case)
    candidates = (
        label_cases[0]
        for _, label_cases in sorted(cases_by_label.items())
        if len(label_cases) >= _MIN_CASES_PER_EXAMPLE
    )
    return list(filter(_can_be_example, candidates))[:_MAX_EXAMPLES]


def _can_be_example(case: Case) -> bool:
    """Return whether `case` can be a few-shot example: a single turn with an answer to show.

    A paraphrase of another case cannot, nor can a case that expects an empty list of tool calls, or
    that has a per-case system prompt, tools or history.
    """
    has_own_prompt = bool(case.inputs.keys() & {"system", "tools", "history"})
    has_reply_text = case.answer is not None and case.expected_calls != ()
    return has_reply_text and not (case.is_conversation or case.origin or has_own_prompt)


def _compute_token_limit(cases: Sequence[Case], plan: CheckPlan) -> int:
    """Return a `max_new_tokens` that fits the longest answer of `cases` at one token per byte.

    It includes a margin, and is at least the default unless `plan` expects short replies.
    """
    token_limit = _TOKEN_LIMIT_MARGIN + max(
        len(format_example_answer(case).encode()) for case in cases
    )
    if plan.has_short_replies:
        return token_limit
    return max(token_limit, GenerationSettings().max_new_tokens)


def _compute_gate_threshold(cases: Sequence[Case]) -> float:
    """Return a minimum pass rate for a gate, so that no constant answer passes on `cases`.

    It is halfway from the majority-class baseline to 1, rounded up to a multiple of 0.01, and at
    least 0.8. `cases` must not be empty.
    """
    answer_counts = Counter(
        answer
        for case in cases
        for answer in set(get_expected_labels(case)) or {build_answer_key(case)}
    )
    majority_rate = max(answer_counts.values()) / len(cases)
    midpoint_percent = ceil(50 * (1 + majority_rate))
    return min(max(_MIN_GATE_THRESHOLD, midpoint_percent / 100), 1)


def iter_prompt_preview(
    case: Case, system_prompt: str = "", example_count: int = 0
) -> Iterator[str]:
    """Yield a heading, each message that a model receives for `case`, and the expected answer.

    The messages include `system_prompt`. `example_count` few-shot examples are only mentioned in
    the heading. A case without an answer shows its checks instead.
    """
    preview_benchmark = Benchmark(
        name="",
        path=Path(),
        system=system_prompt,
        cases=(case,),
        blocked_cases=(),
        test_file=Path(),
        generation=GenerationSettings(),
        checks=(),
        gates=(),
        main_check="",
        files=(),
    )
    examples_clause = f" after {format_count(example_count, 'example')}" if example_count else ""
    yield f"the first case, as the model will see it{examples_clause}:"
    for role, text in preview_benchmark.build_messages(case):
        yield f"  {role}: {text}"
    expected = list(case.checks) if case.answer is None else case.answer
    yield f"  expected, and not sent: {as_text(expected)}"
