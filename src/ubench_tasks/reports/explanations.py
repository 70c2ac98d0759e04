"""Plain-text explanations of why a gate or a case did not pass, for pytest and JUnit XML."""

from collections.abc import Iterator, Sequence

from ubench_tasks.formatting import format_count
from ubench_tasks.records import Attempt, GateResult, Result, as_text, group_attempts_by_case
from ubench_tasks.records.score import NOTHING_EXTRACTED
from ubench_tasks.reports.document import (
    format_interval,
    format_value,
    sanitize_text,
    truncate_text,
)
from ubench_tasks.reports.result_tables import iter_baseline_change_lines

_MAX_LISTED_ATTEMPTS = 5


def explain_result(result: Result, gate: GateResult | None = None) -> str:
    """Return a plain-text explanation of `gate`, or of each gate of `result` that did not pass.

    It has the verdict, metric, interval and worst cases. If there is no such gate, it reports the
    result as inconclusive and lists the cases that are in error.
    """
    gates = [gate] if gate else [gate for gate in result.gates if gate.verdict != "pass"]
    if gates:
        return "\n".join(line for gate in gates for line in _iter_gate_lines(result, gate))
    error_count = format_count(result.error_count, "case is", "cases are")
    errored_attempts = [attempt for attempt in result.attempts if attempt.has_error]
    attempt_lines = _iter_attempt_lines(errored_attempts, result.error_count)
    return "\n".join([f"{result.name} INCONCLUSIVE: {error_count} in error", *attempt_lines])


def explain_cases(result: Result) -> dict[str, str]:
    """Return, by case id, a plain-text explanation for each case of `result` that did not pass.

    Repeats and perturbed variants are listed under their case. If a judge is untrusted, every case
    gets that reason. If a gate is inconclusive without a failing case, each case under its check
    gets the gate's detail.
    """
    for check_name, check in result.checks.items():
        if check.untrusted_reason:
            return {
                attempt.case.id: f"{check_name}: {check.untrusted_reason}"
                for attempt in result.attempts
            }
    failures_by_case = group_attempts_by_case(result.failures, merge_variants=True)
    explanations = {
        case_id: "\n".join(_iter_attempt_lines(failures, len(failures))).strip()
        for case_id, failures in failures_by_case.items()
    }
    # Missing evidence and skips make a gate inconclusive although no case counts against it.
    for gate in result.gates:
        if gate.verdict != "inconclusive" or gate.failure_count:
            continue
        for attempt in result.attempts:
            if gate.check_name in attempt.scores or gate.check_name in attempt.skipped:
                case_id = attempt.case.variant_of or attempt.case.id
                explanations.setdefault(case_id, f"INCONCLUSIVE: {gate.gate_name} ({gate.detail})")
    return explanations


def _iter_gate_lines(result: Result, gate: GateResult) -> Iterator[str]:
    """Yield text lines on `gate` of `result`: verdict, metric, changed cases and worst attempts.

    The changed cases are those that differ from the saved baseline.
    """
    metric = gate.metric or result.metrics[gate.check_name]
    is_rate = result.checks[gate.check_name].bounded
    yield f"{result.name} {gate.verdict.upper()}: {gate.gate_name} ({gate.detail})"
    summary = f"{gate.check_name} is {format_value(is_rate, metric.value)}"
    if interval_text := format_interval(is_rate, metric.low, metric.high):
        summary += f" (95% interval {interval_text})"
    summary += f" over {format_count(metric.case_count, 'case')}"
    if result.is_partial:
        summary += ", a partial run"
    yield f"{summary}, on {result.model}"
    for change_line in iter_baseline_change_lines(gate, build_link=str):
        yield sanitize_text("".join(span.text for span in change_line.spans))
    worst_attempts = [result.attempts[index] for index in gate.worst_attempt_indices]
    yield from _iter_attempt_lines(worst_attempts, gate.failure_count, gate.check_name)


def _iter_attempt_lines(
    attempts: Sequence[Attempt], total_count: int, check_name: str | None = None
) -> Iterator[str]:
    """Yield the question, expected answer, reply and scores of the first five `attempts`.

    With `check_name`, only that check's score is listed. A failed check's extracted answer follows
    its score. If `total_count` is above five, a last line counts the rest.
    """
    for attempt in attempts[:_MAX_LISTED_ATTEMPTS]:
        details = {
            attempt.case.id: attempt.case.question,
            "  expected": as_text(attempt.case.answer),
            "  actual": attempt.reply.text or "(nothing)",
            "  truncated": attempt.reply.truncation,
        }
        for name, score in attempt.scores.items():
            if check_name in (name, None):
                details[f"  {name}"] = score.reason or (str(score.value) if check_name else "")
                if score.extracted is not None and name in attempt.failed_checks:
                    details[f"  {name} extracted"] = score.extracted or NOTHING_EXTRACTED
        yield ""
        for label, value in details.items():
            if value:
                yield sanitize_text(truncate_text(f"{label}: {value}"))
    if total_count > _MAX_LISTED_ATTEMPTS:
        yield f"\nand {total_count - _MAX_LISTED_ATTEMPTS:,} more"
