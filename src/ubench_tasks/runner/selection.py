"""Applies the filters of a run to its benchmarks, checks and cases."""

from collections.abc import Callable, Iterable, Sequence
from copy import replace
from dataclasses import dataclass

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Check
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.label_sets import extract_label_set
from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.config.options import LEVELS, PHASES, Selection
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case

_CASE_GETTERS_BY_OPTION: dict[str, Callable[[Case], object]] = {
    "tag": lambda case: case.tags,
    "category": lambda case: case.category,
    "source": lambda case: case.source,
    "filter": lambda case: case.filter,
    "case": lambda case: case.id,
}


@dataclass(frozen=True)
class SelectedBenchmark:
    """A benchmark with the checks, gates and cases that the filters leave."""

    benchmark: Benchmark
    cases: Sequence[Case]
    is_partial: bool
    allows_early_stopping: bool = True
    """Whether a quick run may skip cases."""
    missed_labels: Sequence[str] = ()
    """The labels of which the limit has left no case."""
    skip_reason: str = ""
    """Why the benchmark will not run at all, or "" if it will."""


def _list_values(filter_value: object) -> list[str]:
    """Return `filter_value`, which is None, one string or several, as a list."""
    return (
        list(filter_value) if isinstance(filter_value, tuple) else ensure_list(filter_value or [])
    )


def _normalize_values(filter_value: object) -> set[str]:
    """Return the strings in `filter_value`, normalized for case-insensitive matching."""
    return set(normalize_value(_list_values(filter_value)))


def select_benchmarks(
    benchmarks: Iterable[Benchmark], selection: Selection
) -> list[SelectedBenchmark]:
    """Apply the filters in `selection` to each of `benchmarks`, and return one entry for each.

    An entry has the matching cases, checks and gates, or a `skip_reason`. Raise `UbenchError` if a
    filter value matches nothing, or if no benchmark is left to run.
    """
    benchmarks = list(benchmarks)
    _validate_filter_values(benchmarks, selection)
    selected_benchmarks = [apply_selection(benchmark, selection) for benchmark in benchmarks]
    if all(selected.skip_reason for selected in selected_benchmarks):
        raise UbenchError("the selection leaves nothing to run")
    return selected_benchmarks


def _validate_filter_values(benchmarks: Sequence[Benchmark], selection: Selection) -> None:
    """Raise `UbenchError` for a value in `selection` that occurs in none of `benchmarks`.

    That covers the case filters `tag`, `category`, `source`, `filter` and `case`. A `level` or
    `phase` must be one of the fixed names. Matching is case-insensitive.
    """
    choices_by_option = {"level": set(LEVELS), "phase": set(PHASES)}
    for option_name, get_case_value in _CASE_GETTERS_BY_OPTION.items():
        if selection.get(option_name):
            choices_by_option[option_name] = {
                normalize_value(case_value)
                for benchmark in benchmarks
                for case in benchmark.all_cases
                for case_value in _list_values(get_case_value(case))
            }
    for option_name, choices in choices_by_option.items():
        for filter_value in _list_values(selection.get(option_name)):
            if normalize_value(filter_value) not in choices:
                raise UbenchError(format_unknown_choice(option_name, filter_value, choices))


def apply_selection(benchmark: Benchmark, selection: Selection) -> SelectedBenchmark:
    """Return `benchmark` with the cases, checks and gates that match the filters in `selection`.

    Cases are filtered by level, tag, category, source, filter and id, then truncated to `limit`;
    disabled ones need `include_blocked`. `phase` (write, merge or deploy) filters the checks and
    gates. The result says whether it is partial and which labels `limit` removed, and has a
    `skip_reason` if nothing is left to run.
    """
    eligible_cases = benchmark.all_cases if selection.get("include_blocked") else benchmark.cases
    matching_cases = eligible_cases
    requested_levels = _normalize_values(selection.get("level"))
    if requested_levels and benchmark.level not in requested_levels:
        matching_cases = ()
    for option_name, get_case_value in _CASE_GETTERS_BY_OPTION.items():
        if requested_values := _normalize_values(selection.get(option_name)):
            matching_cases = tuple(
                case
                for case in matching_cases
                if requested_values & _normalize_values(get_case_value(case))
            )
    cases = matching_cases[: selection.get("limit")]
    labels_lost_to_limit = find_missed_labels(benchmark, matching_cases, cases)
    skip_reason = "" if cases else "no case of it is selected"
    if phase := normalize_value(selection.get("phase")):
        checks = tuple(
            check for check in benchmark.checks if phase in _list_phases(check, benchmark)
        )
        gates = [gate for gate in benchmark.gates if gate.check in checks]
        if not checks:
            skip_reason = f"it has no check in the phase {phase}"
        elif benchmark.gates and not gates and phase != "write":
            skip_reason = f"it has no gate in the phase {phase}"
        benchmark = replace(benchmark.select_gates(gates), checks=checks)
    return SelectedBenchmark(
        benchmark,
        cases,
        is_partial=len(cases) < len(eligible_cases),
        missed_labels=labels_lost_to_limit,
        skip_reason=skip_reason,
    )


def find_missed_labels(
    benchmark: Benchmark, all_cases: Sequence[Case], selected_cases: Sequence[Case]
) -> list[str]:
    """Return, sorted, the expected labels of `all_cases` that none of `selected_cases` has.

    The result is empty unless `benchmark` is a classification task: it has labels, or at most half
    as many distinct answers as cases.
    """
    if len(selected_cases) == len(all_cases):
        return []
    all_labels = _collect_labels(benchmark, all_cases)
    # Answers that recur are labels, whichever check reads them.
    is_classification = benchmark.labels or 2 * len(all_labels) <= len(all_cases)
    if not is_classification:
        return []
    return sorted(all_labels - _collect_labels(benchmark, selected_cases))


def _collect_labels(benchmark: Benchmark, cases: Sequence[Case]) -> set[str]:
    """Return the expected labels of `cases`. Of alternative labels, only the first counts.

    A multi-label answer contributes all its labels.
    """
    if benchmark.label_check:
        cases = list(map(benchmark.label_check.project_case, cases))
    labels: set[str] = set()
    for case in cases:
        labels.update(
            extract_label_set(normalize_value(case.answer)) or get_expected_labels(case)[:1]
        )
    return labels


def _list_phases(check: Check, benchmark: Benchmark) -> Sequence[str]:
    """Return the development phases (`write`, `merge`, `deploy`) in which `check` runs.

    Unless it states its own, numeric checks run in `write`, checks that can fail `benchmark` in
    `merge`, and all in `deploy`. Judged checks run only in `deploy`.
    """
    if check.phases:
        return check.phases
    if isinstance(check, JudgedCheck):
        return ["deploy"]
    phases = []
    if check.numeric:
        phases.append("write")
    if not check.numeric or any(gate.check is check for gate in benchmark.gates):
        phases.append("merge")
    return [*phases, "deploy"]
