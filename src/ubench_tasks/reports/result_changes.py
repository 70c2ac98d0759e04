"""Changes between two results of one benchmark that are in memory, for watch mode and trials."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import isfinite

from ubench_tasks.records import Attempt, Result, Run
from ubench_tasks.records.result import CheckInfo
from ubench_tasks.records.score_diff import (
    compute_case_score,
    diff_recorded_scores,
    group_scores_by_case,
)
from ubench_tasks.reports.case_tables import build_case_table
from ubench_tasks.reports.document import (
    Block,
    Line,
    Span,
    format_value,
    make_heading,
    make_line,
    make_verdict_span,
)
from ubench_tasks.reports.result_tables import (
    iter_footer_lines,
    iter_note_lines,
    iter_result_blocks,
)

NO_CHANGES_MESSAGE = "No case has changed."
_NEW_OR_EDITED = "new or edited"


def iter_change_blocks(
    run: Run, previous_results: Mapping[str, Result], max_cases: int
) -> Iterator[Block]:
    """Yield report blocks on how each result of `run` differs from that in `previous_results`.

    `previous_results` is by benchmark name, and a benchmark absent from it gets its full tables. Up
    to `max_cases` cases are listed for each kind of change, such as worse or better. The run's
    usage and verdict come last.
    """
    for result in run.results:
        previous_result = previous_results.get(result.name)
        if previous_result is None:
            yield from iter_result_blocks(run.id, result, show_details=False)
            continue
        metric_changes = Span(f" {format_metric_changes(previous_result, result)}")
        yield make_heading(
            result.name, Span(" "), make_verdict_span(result.verdict), metric_changes
        )
        yield from iter_unmet_gate_lines(result)
        yield from iter_note_lines(result)
        attempts_by_change = find_changed_cases(previous_result, result)
        if not attempts_by_change:
            yield make_line(NO_CHANGES_MESSAGE, "dim")
            continue
        numeric_changes = _describe_numeric_changes(previous_result, result)
        for change_kind, attempts in attempts_by_change.items():
            header = f"{change_kind} ({min(max_cases, len(attempts))} of {len(attempts):,})"
            listed_attempts = attempts[:max_cases]
            yield build_case_table(header, run.id, result.name, listed_attempts, numeric_changes)
    yield from iter_footer_lines(run)


def iter_unmet_gate_lines(result: Result) -> Iterator[Line]:
    """Yield the verdict and the detail of each gate of `result` that did not pass."""
    for gate in result.gates:
        if gate.verdict != "pass":
            yield Line(
                [make_verdict_span(gate.verdict), Span(f" {gate.gate_name} ({gate.detail})")]
            )


def format_metric_changes(old_result: Result, new_result: Result) -> str:
    """Return the metrics of `new_result` as text, such as "label 50.0% to 75.0%, length 12".

    The value in `old_result` comes first where it differs. In a benchmark with gates, a check
    without one is marked "(not gated)".
    """
    phrases = []
    for check_name, metric in new_result.metrics.items():
        value_text = format_value(new_result.checks[check_name].bounded, metric.value)
        if old_metric := old_result.metrics.get(check_name):
            old_text = format_value(old_result.checks[check_name].bounded, old_metric.value)
            if old_text != value_text:
                value_text = f"{old_text} to {value_text}"
        if new_result.gates and check_name in new_result.ungated_checks:
            value_text += " (not gated)"
        phrases.append(f"{check_name} {value_text}")
    return ", ".join(phrases)


def find_changed_cases(old_result: Result, new_result: Result) -> dict[str, list[Attempt]]:
    """Return the worst attempt at each case of `new_result` that changed since `old_result`.

    The keys are the kinds of change that occur: "worse", "better", "changed" (in no direction),
    "new or edited", and "failing a new or edited check". A new or edited case is listed as such,
    and any other once, under the first kind that applies.
    """
    old_cases = {attempt.case.id: attempt.case for attempt in old_result.attempts}
    sorted_attempts = sorted(new_result.attempts, key=lambda attempt: len(attempt.failed_checks))
    worst_attempts = {attempt.case.id: attempt for attempt in sorted_attempts}
    edited_ids = {
        case_id
        for case_id, attempt in worst_attempts.items()
        if old_cases.get(case_id) != attempt.case
    }
    score_diffs = []
    for check_name, check in _get_shared_checks(old_result, new_result).items():
        old_scores = _compute_case_scores(old_result, check_name)
        new_scores = _compute_case_scores(new_result, check_name)
        score_diffs.append(diff_recorded_scores(old_scores, new_scores, check_name, check))
    ids_by_change = {
        "worse": {case_id for diff in score_diffs for case_id in diff.worse},
        "better": {case_id for diff in score_diffs for case_id in diff.better},
        "changed": {case_id for diff in score_diffs for case_id in diff.changed},
        _NEW_OR_EDITED: edited_ids,
        "failing a new or edited check": _find_failures_of_edited_checks(old_result, new_result),
    }
    attempts_by_change: dict[str, list[Attempt]] = {kind: [] for kind in ids_by_change}
    for case_id, attempt in worst_attempts.items():
        change_kinds = [kind for kind, case_ids in ids_by_change.items() if case_id in case_ids]
        if change_kinds:
            change_kind = _NEW_OR_EDITED if case_id in edited_ids else change_kinds[0]
            attempts_by_change[change_kind].append(attempt)
    return {kind: attempts for kind, attempts in attempts_by_change.items() if attempts}


def _get_shared_checks(old_result: Result, new_result: Result) -> dict[str, CheckInfo]:
    """Return the checks of `new_result` that have the same definition in `old_result`."""
    return {
        name: check
        for name, check in new_result.checks.items()
        if name in old_result.checks
        and old_result.checks[name].definition_hash == check.definition_hash
    }


def _describe_numeric_changes(old_result: Result, new_result: Result) -> dict[str, str]:
    """Return, by case id, lines "CHECK: OLD to NEW" for the numeric scores that changed.

    Only checks with the same definition in `old_result` and `new_result` count. Errors and timing
    noise are omitted.
    """
    lines_by_case = defaultdict(list)
    for check_name, check in _get_shared_checks(old_result, new_result).items():
        if not check.numeric:
            continue
        old_scores = _compute_case_scores(old_result, check_name)
        new_scores = _compute_case_scores(new_result, check_name)
        diff = diff_recorded_scores(old_scores, new_scores, check_name, check)
        for case_id in (*diff.worse, *diff.better, *diff.changed):
            if isfinite(old_scores[case_id]) and isfinite(new_scores[case_id]):
                change_text = f"{old_scores[case_id]:.4g} to {new_scores[case_id]:.4g}"
                lines_by_case[case_id].append(f"{check_name}: {change_text}")
    return {case_id: "\n".join(lines) for case_id, lines in lines_by_case.items()}


def _compute_case_scores(result: Result, check_name: str) -> dict[str, float]:
    """Return, by case id, the mean score of its repeats under `check_name` in `result`.

    A case with an error, or nothing to measure, in any repeat gets `ERROR_SCORE` (infinity).
    """
    scores_by_case = group_scores_by_case(check_name, result.attempts)
    check = result.checks[check_name]
    return {
        case_id: compute_case_score(check, scores) for case_id, scores in scores_by_case.items()
    }


def _find_failures_of_edited_checks(old_result: Result, new_result: Result) -> set[str]:
    """Return the ids of the cases that fail a check which is new or edited since `old_result`."""
    edited_checks = new_result.checks.keys() - _get_shared_checks(old_result, new_result).keys()
    return {
        attempt.case.id
        for attempt in new_result.attempts
        if not edited_checks.isdisjoint(attempt.failed_checks)
    }
