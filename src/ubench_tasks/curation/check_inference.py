"""Infers a system prompt and checks from the answers of imported cases."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass

from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.checks.refusal import is_unanswerable
from ubench_tasks.data.importers.answers import UNANSWERABLE
from ubench_tasks.data.importers.column_roles import ColumnRoles
from ubench_tasks.records import Case, as_text

_MAX_LABEL_COUNT = 1000
_MAX_SCALE_STEPS = 10
_MIN_CASES_PER_SCALE_STEP = 5
_MIN_CASES_PER_LABEL = 2
_MAX_SAMPLE_SIZE = 2000
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?")
_CONTAINS_ANY = "{contains: {any: true}}"


@dataclass(frozen=True)
class CheckPlan:
    """A system prompt and the checks that suit a set of answers."""

    system_prompt: str
    checks: list[str]
    """The checks as YAML. The first is gated."""
    has_short_replies: bool = True
    """Whether a correct reply is no longer than the longest expected answer."""
    has_labels: bool = False

    @property
    def gated_check_name(self) -> str | None:
        """The name of the first inferred check, which gets the gate; None without checks."""
        if not self.checks:
            return None
        return "contains" if self.checks[0] == _CONTAINS_ANY else self.checks[0]

    def describe_checks(self, cases: Sequence[Case]) -> str:
        """Return the plan's checks joined by commas, and "each case's own" if `cases` list checks.

        If there are none at all, return a phrase that says so.
        """
        descriptions = list(self.checks)
        if any(case.checks for case in cases):
            descriptions.append("each case's own")
        return ", ".join(descriptions) or "none, as there are no answers"


def suggest_checks(cases: Sequence[Case], roles: ColumnRoles) -> str:
    """Return a comma-separated list of the checks that suit the answers of imported `cases`.

    A large input is sampled at even intervals. `roles` says which source column is which case
    field.
    """
    stride = max(len(cases) // _MAX_SAMPLE_SIZE, 1)
    sample_cases = cases[::stride]
    return infer_check_plan(sample_cases, roles).describe_checks(sample_cases)


def infer_check_plan(cases: Sequence[Case], roles: ColumnRoles) -> CheckPlan:
    """Choose a system prompt and checks for `cases`, whose source columns have `roles`.

    If a case has `unanswerable: true`, the checks include `refuses`, which alone can score it.
    """
    plan = _plan_answer_checks(cases, roles)
    if "refuses" in plan.checks or not any(case.unanswerable for case in cases):
        return plan
    instruction = f"If you cannot answer, say: {_find_most_common_refusal(cases)}"
    system_prompt = f"{plan.system_prompt}\n{instruction}".strip()
    return replace(plan, system_prompt=system_prompt, checks=[*plan.checks, "refuses"])


def _plan_answer_checks(cases: Sequence[Case], roles: ColumnRoles) -> CheckPlan:
    """Choose a system prompt and checks from the type of the expected answers of `cases`.

    The types are tool calls, multiple choice, JSON objects, class labels, numbers, answers from
    passages, and plain text. `roles` says whether the source has a choices or label column. Without
    answers, the plan is empty.
    """
    answered_cases = [case for case in cases if case.answer is not None]
    answers = [case.answer for case in answered_cases]
    if not answers:
        return CheckPlan("", [], has_short_replies=False)
    if any(case.expected_calls is not None for case in cases):
        prompt = "Call a tool where one is needed, and otherwise answer in words."
        return CheckPlan(prompt, ["tool_calls"], has_short_replies=False)
    if "choices" in roles.columns_by_key:
        return CheckPlan("Reply with just the letter or number of the right choice.", ["label"])
    labels = _infer_labels(answered_cases, roles.has_labels)
    if all(isinstance(answer, dict) for answer in answers):
        return _plan_object_answers(answers, labels)
    if labels:
        prompt = f"Classify the message. Reply with just one of these labels:{_format_list(labels)}"
        return CheckPlan(prompt, ["label"], has_labels=True)
    if _are_numbers(answers):
        prompt = "Solve it, and end your reply with the number."
        return CheckPlan(prompt, ["number"], has_short_replies=False)
    has_alternatives = any(isinstance(answer, list) for answer in answers)
    if all(case.passages for case in cases):
        refusal = _find_most_common_refusal(cases)
        prompt = f"Answer briefly from the passages. If they do not tell, say: {refusal}"
        checks = [_CONTAINS_ANY if has_alternatives else "contains", "refuses"]
        return CheckPlan(prompt, checks, has_short_replies=False)
    checks = [_CONTAINS_ANY if has_alternatives else "equals"]
    return CheckPlan("Reply with just the answer.", checks)


def _plan_object_answers(answers: Sequence[Mapping[str, object]], labels: list[str]) -> CheckPlan:
    """Return a system prompt and checks for expected `answers` that are JSON objects.

    The prompt lists their keys and any class `labels`. The checks are the JSON format, and a field
    match without `labels`; with them, the label, and an exact match if there are several keys.
    """
    answer_keys = list(dict.fromkeys(key for answer in answers for key in answer))
    quoted_keys = ", ".join(json.dumps(key, ensure_ascii=False) for key in answer_keys)
    prompt = f"Reply with one JSON object and nothing else, with the keys {quoted_keys}."
    if not labels:
        return CheckPlan(prompt, ["placeholders", "format"])
    checks = ["exact", "label", "format"] if len(answer_keys) > 1 else ["label", "format"]
    prompt += f" The label is one of:{_format_list(labels)}"
    return CheckPlan(prompt, checks, has_labels=True)


def _format_list(items: Sequence[str]) -> str:
    """Return `items` as a Markdown list that starts on a new line."""
    return "".join(f"\n- {item}" for item in items)


def _find_most_common_refusal(cases: Sequence[Case]) -> str:
    """Return the most common answer of the unanswerable `cases`, or a default refusal."""
    refusal_counts = Counter(
        as_text(case.answer) for case in cases if case.answer and is_unanswerable(case)
    )
    return max(refusal_counts, key=refusal_counts.__getitem__, default=UNANSWERABLE)


def _are_numbers(answers: Sequence[object]) -> bool:
    """Return whether every one of `answers` is a number or spells one."""
    return all(_NUMBER.fullmatch(as_text(answer)) for answer in answers)


def _infer_labels(answered_cases: Sequence[Case], is_label_column: bool) -> list[str]:
    """Return the sorted class labels of `answered_cases`, or [] if this is not classification.

    Every case must have a label, with at most 1,000 distinct ones. Unless `is_label_column` or the
    answers are dicts, labels must also recur: on average twice, or for numbers five times, with at
    most 10 values.
    """
    answers = [case.answer for case in answered_cases]
    label_lists = list(map(get_expected_labels, answered_cases))
    labels = sorted({label for case_labels in label_lists for label in case_labels})
    if not all(label_lists) or len(labels) > _MAX_LABEL_COUNT:
        return []
    if is_label_column or isinstance(answers[0], dict):
        return labels
    if _are_numbers(answers):
        has_few_values = len(labels) <= _MAX_SCALE_STEPS
        is_scale = has_few_values and len(answers) >= _MIN_CASES_PER_SCALE_STEP * len(labels)
        return labels if is_scale else []
    has_json_lists = any(isinstance(answer, str) and answer.startswith("[") for answer in answers)
    labels_recur = len(answers) >= _MIN_CASES_PER_LABEL * len(labels)
    return labels if labels_recur and not has_json_lists else []
