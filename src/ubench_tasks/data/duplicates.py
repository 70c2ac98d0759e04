"""Finds and merges cases that ask exactly the same question."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass, field

from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, as_text


@dataclass
class DeduplicatedCases:
    """One case for each question, and a message for each duplicate that was dropped."""

    cases: list[Case] = field(default_factory=list)
    duplicate_messages: list[str] = field(default_factory=list)
    conflict_count: int = 0
    """The number of duplicates whose answer differs from that of the retained case."""


def build_answer_key(case: Case) -> str:
    """Return a string that is equal for cases whose answers are equal after normalization."""
    answer = normalize_value(case.answer)
    return repr(sorted(answer.items()) if isinstance(answer, dict) else answer)


def group_by_question(cases: Iterable[Case]) -> list[list[Case]]:
    """Return `cases` in groups of exact duplicates, in order of first occurrence.

    Duplicates have the same later turns, and after normalization the same question and per-case
    inputs, such as context and history.
    """
    groups = defaultdict(list)
    for case in cases:
        groups[normalize_value(case.deduplication_text), case.turns].append(case)
    return list(groups.values())


def deduplicate_cases(cases: Iterable[Case]) -> DeduplicatedCases:
    """Merge the `cases` that have the same question, keeping their majority answer.

    The result lists the dropped cases. An id that is still repeated gets the suffix `~2`, `~3` and
    so on.
    """
    result = DeduplicatedCases()
    id_counts: Counter[str] = Counter()
    for duplicates in group_by_question(cases):
        case = duplicates[0] if len(duplicates) == 1 else _merge_duplicates(duplicates, result)
        id_counts[case.id] += 1
        if id_counts[case.id] > 1:
            case = replace(case, id=f"{case.id}~{id_counts[case.id]}")
        result.cases.append(case)
    return result


def _merge_duplicates(duplicates: Sequence[Case], result: DeduplicatedCases) -> Case:
    """Return one case for `duplicates`, with their majority answer and all their tags and checks.

    In a tie, an enabled case wins over one that is excluded from runs. For each other case, a
    message is appended to `result.duplicate_messages`, and a different answer increments
    `result.conflict_count`.
    """
    answered_cases = [case for case in duplicates if case.answer is not None] or duplicates
    answer_counts = Counter(map(build_answer_key, answered_cases))
    retained_case = max(
        answered_cases,
        key=lambda case: (answer_counts[build_answer_key(case)], not case.is_blocked),
    )
    retained_key = build_answer_key(retained_case)
    for case in duplicates:
        if case is retained_case:
            continue
        if case.answer is not None and build_answer_key(case) != retained_key:
            relation = f"CONFLICT: it answers {as_text(case.answer)}, unlike"
            result.conflict_count += 1
        else:
            relation = "repeats"
        result.duplicate_messages.append(
            f"{case.source_location}: {relation} {retained_case.source_location}"
        )
    tags = dict.fromkeys(tag for case in duplicates for tag in case.tags)
    checks_by_repr = {repr(check): check for case in duplicates for check in case.checks}
    return replace(retained_case, tags=tuple(tags), checks=tuple(checks_by_repr.values()))
