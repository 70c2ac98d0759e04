"""The report that compares two recorded runs: paired differences, prompts and changed cases."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import unified_diff
from itertools import groupby
from typing import NamedTuple

from ubench_tasks.errors import UbenchError, format_names, format_unknown_choice
from ubench_tasks.history.comparison import MetricDifference, RunComparison, compare_runs
from ubench_tasks.history.reader import History
from ubench_tasks.records import Result, Run, as_text, group_attempts_by_case
from ubench_tasks.records.serialization import serialize
from ubench_tasks.reports.case_tables import build_question_cell
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Line,
    Report,
    Span,
    Table,
    format_interval,
    format_value,
    make_heading,
    make_line,
    truncate_text,
)
from ubench_tasks.reports.side_by_side import build_side_by_side_cells
from ubench_tasks.reports.urls import build_url

_STYLE_BY_FINDING = {"better": "pass", "worse": "fail"}
_STYLE_BY_DIFF_PREFIX = {"+": "added", "-": "removed"}
_DIFF_CONTEXT_LINES = 20
_DIFF_HEADER_LINES = 3
"""The two file names and the first hunk header."""


class ChangedCase(NamedTuple):
    """A case whose score differs between two runs, under the check of `difference`."""

    difference: MetricDifference
    direction: str
    """`worse`, `better`, or `changed` under a check for which neither direction is better."""
    case_id: str


def build_comparison_report(
    history: History, run_a: Run, run_b: Run, check_name: str | None, max_cases: int
) -> Report:
    """Return a report that compares the metrics, prompts and cases of `run_a` and `run_b`.

    It lists up to `max_cases` changed cases in each direction, under `check_name` or else under
    each benchmark's main check. The attempts are read from `history`. Raise `UbenchError` if
    `check_name` is not among the compared checks.
    """
    comparison = compare_runs(history, run_a, run_b)
    validate_check_name(comparison, check_name)

    def iter_blocks() -> Iterator[Block]:
        """Yield the differences, then the changed cases of one check for each benchmark."""
        yield from iter_comparison_blocks(comparison, run_a, run_b)
        for _, group in groupby(comparison.differences, lambda difference: difference.benchmark):
            matches = [
                difference for difference in group if check_name in (None, difference.check_name)
            ]
            changed_cases = list_changed_cases(matches[:1], max_cases)
            yield from iter_changed_case_blocks(history, run_a, run_b, changed_cases)

    return Report(
        f"From {run_a.id} to {run_b.id}",
        iter_blocks,
        lambda: serialize(comparison),
        lambda: map(serialize, comparison.differences),
    )


def validate_check_name(comparison: RunComparison, check_name: str | None) -> None:
    """Raise `UbenchError` if `check_name` is given and `comparison` has no such check."""
    compared_checks = {difference.check_name for difference in comparison.differences}
    if check_name and check_name not in compared_checks:
        raise UbenchError(format_unknown_choice("check", check_name, compared_checks))


def iter_comparison_blocks(comparison: RunComparison, run_a: Run, run_b: Run) -> Iterator[Block]:
    """Yield the report blocks that summarize `comparison` of `run_a` with `run_b`.

    They are a line for each run, a table of the metric differences, the reasons why anything was
    not compared, and a diff of each changed prompt.
    """
    for side_label, run in (("A", run_a), ("B", run_b)):
        is_partial = any(result.is_partial for result in run.results)
        yield Line(
            [
                Span(f"{side_label}: ", "bold"),
                Span(run.id, link=build_url("run", run.id)),
                Span(f" · {truncate_text(run.model)}"),
                Span(" partial" if is_partial else "", "warn"),
            ]
        )
    yield build_difference_table(comparison.differences)
    for reason in comparison.exclusions:
        yield make_line(f"Not compared: {reason}.", "dim")
    benchmark_names = dict.fromkeys(difference.benchmark for difference in comparison.differences)
    yield from _iter_prompt_diffs(benchmark_names, run_a, run_b)


def _iter_prompt_diffs(benchmark_names: Iterable[str], run_a: Run, run_b: Run) -> Iterator[Line]:
    """Yield a heading and a unified diff for each change of a prompt from `run_a` to `run_b`.

    Those `benchmark_names` that have the same change share one diff.
    """
    names_by_change = defaultdict(list)
    for benchmark_name in benchmark_names:
        old_prompt = _format_prompt(run_a[benchmark_name])
        new_prompt = _format_prompt(run_b[benchmark_name])
        if old_prompt != new_prompt:
            names_by_change[old_prompt, new_prompt].append(benchmark_name)
    for (old_prompt, new_prompt), names in names_by_change.items():
        yield make_heading(format_names(names), Span(" the prompt, from A to B"))
        diff_lines = unified_diff(
            old_prompt.splitlines(), new_prompt.splitlines(), lineterm="", n=_DIFF_CONTEXT_LINES
        )
        body_lines = list(diff_lines)[_DIFF_HEADER_LINES:]
        yield from style_diff_lines("…" if text.startswith("@@") else text for text in body_lines)


def _format_prompt(result: Result) -> str:
    """Return the system prompt, examples and settings that `result` was generated with, as text.

    Return "" if the model was sent only the question.
    """
    prompt = dict(result.setup.prompt or {}) if result.setup else {}
    message_lines = [f"{role}: {content}" for role, content in prompt.pop("messages", ())]
    setting_lines = [f"{key}: {as_text(value)}" for key, value in prompt.items() if value]
    return "\n".join([*message_lines, *setting_lines])


def style_diff_lines(diff_lines: Iterable[str]) -> Iterator[Line]:
    """Yield each of `diff_lines` in the style of an addition, a removal or context."""
    for text in diff_lines:
        yield make_line(text, _STYLE_BY_DIFF_PREFIX.get(text[:1], "dim"))


def build_difference_table(
    differences: Sequence[MetricDifference], side_labels: Sequence[str] = ("A", "B")
) -> Table:
    """Return a table with a row for each of `differences`, a check's metric in two runs.

    A row has both values, their difference with its 95% interval, the counts of better and worse
    cases, the p-value and the conclusion, such as "no clear change". `side_labels` are the column
    headers of the two runs.
    """
    rows: list[list[Cell]] = [
        [
            difference.benchmark,
            difference.check_name,
            difference.case_count,
            format_value(difference.bounded, difference.value_a),
            format_value(difference.bounded, difference.value_b),
            format_value(difference.bounded, difference.difference, "+"),
            format_interval(difference.bounded, difference.low, difference.high, "+"),
            _format_change_counts(difference),
            f"{difference.p_value:.2g}",
            Span(difference.finding, _STYLE_BY_FINDING.get(difference.finding, "dim")),
        ]
        for difference in differences
    ]
    statistic_headers = ["difference", "95% interval", "better / worse", "p", "finding"]
    return Table(["benchmark", "check", "cases", *side_labels, *statistic_headers], rows)


def _format_change_counts(difference: MetricDifference) -> str:
    """Return the numbers of better, worse and otherwise changed cases in `difference`."""
    counts = f"{len(difference.better):,} / {len(difference.worse):,}"
    return f"{counts}, {len(difference.changed):,} changed" if difference.changed else counts


def _get_ids_by_direction(difference: MetricDifference) -> dict[str, Sequence[str]]:
    """Return the case ids in `difference` under the keys "worse", "better" and "changed".

    "changed" is for a check under which neither direction is better.
    """
    return {"worse": difference.worse, "better": difference.better, "changed": difference.changed}


def list_changed_cases(
    differences: Iterable[MetricDifference], max_cases: int | None = None
) -> list[ChangedCase]:
    """Return (difference, direction, case id) for each changed case in `differences`.

    The direction is "worse", "better" or "changed". `max_cases` limits the cases for each check and
    direction; None means no limit.
    """
    return [
        ChangedCase(difference, direction, case_id)
        for difference in differences
        for direction, case_ids in _get_ids_by_direction(difference).items()
        for case_id in case_ids[:max_cases]
    ]


def iter_changed_case_blocks(
    history: History, run_a: Run, run_b: Run, changed_cases: Sequence[ChangedCase]
) -> Iterator[Block]:
    """Yield tables with the replies of `run_a` and `run_b` to `changed_cases`, side by side.

    There is a heading and a table for each benchmark, check and direction (worse, better or
    changed). The replies are read from `history`.
    """
    for benchmark_name, group in groupby(changed_cases, lambda case: case.difference.benchmark):
        benchmark_cases = list(group)
        case_ids = {case.case_id for case in benchmark_cases}
        attempts_a = group_attempts_by_case(
            history.iter_attempts(run_a.id, benchmark_name, case_ids)
        )
        attempts_b = group_attempts_by_case(
            history.iter_attempts(run_b.id, benchmark_name, case_ids)
        )
        table_groups = groupby(benchmark_cases, lambda case: (case.difference, case.direction))
        for (difference, direction), table_cases in table_groups:
            rows: list[list[Cell]] = []
            for _, _, case_id in table_cases:
                case = attempts_b[case_id][0].case
                question_cell = build_question_cell(run_b.id, benchmark_name, case)
                attempts_by_run = [attempts_a.get(case_id, []), attempts_b[case_id]]
                reply_cells = build_side_by_side_cells(attempts_by_run, difference.check_name)
                rows.append([question_cell, *reply_cells])
            yield make_heading(
                benchmark_name, Span(f" cases that changed on {difference.check_name}")
            )
            total_count = len(_get_ids_by_direction(difference)[direction])
            first_header = f"{direction} ({len(rows):,} of {total_count:,})"
            yield Table([first_header, "expected", "A", "B"], rows, prose=True)
