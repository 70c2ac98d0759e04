"""Table cells that show the replies of several runs to one case side by side."""

from collections.abc import Sequence
from statistics import fmean

from ubench_tasks.records import Attempt, as_text
from ubench_tasks.reports.case_tables import build_reply_cell
from ubench_tasks.reports.document import Cell, Span, make_verdict_span, truncate_text
from ubench_tasks.reports.highlighting import mark_differences


def build_side_by_side_cells(
    attempts_by_run: Sequence[Sequence[Attempt]], check_name: str = ""
) -> list[Cell]:
    """Return a cell with a case's expected answer, then a cell for each of `attempts_by_run`.

    A run's cell has its outcome and its worst repeat under `check_name`, or under all checks if
    that is empty. A run without attempts shows "not run", and at least one must have some. The
    differences between a failing reply and the expected answer are highlighted in both.
    """
    latest_attempts = next(attempts for attempts in reversed(attempts_by_run) if attempts)
    expected_text = truncate_text(as_text(latest_attempts[0].case.answer))
    run_cells: list[Cell] = []
    failing_texts = []
    for attempts in attempts_by_run:
        if not attempts:
            run_cells.append(Span("not run", "dim"))
            continue
        worst = max(attempts, key=lambda attempt: len(_get_failed_checks(attempt, check_name)))
        failed_checks = _get_failed_checks(worst, check_name)
        text_span, *note_spans = build_reply_cell(worst.reply)
        text_spans = [text_span]
        if failed_checks and expected_text and text_span.text:
            text_spans = mark_differences(text_span.text, [expected_text])
            failing_texts.append(text_span.text)
        if failed_checks:
            reasons = "\n".join(f"{name}: {worst.scores[name].reason}" for name in failed_checks)
            note_spans.append(Span(f"\n{truncate_text(reasons)}", "dim"))
        outcome_spans = _build_outcome_spans(attempts, check_name)
        run_cells.append([*outcome_spans, Span("\n"), *text_spans, *note_spans])
    return [mark_differences(expected_text, failing_texts), *run_cells]


def _get_failed_checks(attempt: Attempt, check_name: str) -> list[str]:
    """Return the checks that `attempt` failed, limited to `check_name` unless that is empty."""
    return [name for name in attempt.failed_checks if check_name in ("", name)]


def _build_outcome_spans(repeats: Sequence[Attempt], check_name: str) -> list[Span]:
    """Return the outcome of one case's `repeats` under `check_name`, or all checks if empty.

    It is "not scored", ERROR, the mean score of a numeric `check_name`, FAIL if any repeat failed,
    or else the numeric scores or PASS. The last three say how many of several repeats pass.
    """
    scores = [
        score
        for attempt in repeats
        for name, score in attempt.scores.items()
        if check_name in ("", name)
    ]
    if not scores:
        return [Span("not scored", "dim")]
    if any(score.is_error for score in scores):
        return [Span("ERROR", "inconclusive")]
    numeric_values = [
        float(score.value or 0) for score in scores if not isinstance(score.value, bool)
    ]
    if check_name and len(numeric_values) == len(scores):
        return [Span(f"{fmean(numeric_values):.4g}", "measured")]
    pass_count = sum(not _get_failed_checks(attempt, check_name) for attempt in repeats)
    if pass_count < len(repeats):
        spans = [make_verdict_span("fail")]
    elif numeric_values:
        score_texts = (
            f"{name} {score.value:.4g}"
            for name, score in repeats[0].scores.items()
            if not isinstance(score.value, bool)
        )
        spans = [Span(truncate_text(", ".join(score_texts)), "dim")]
    else:
        spans = [make_verdict_span("pass")]
    if len(repeats) > 1:
        spans.append(Span(f" {pass_count} of {len(repeats)} repeats pass", "dim"))
    return spans
