"""Table cells and tables that show individual cases and their replies."""

from collections.abc import Mapping, Sequence

from ubench_tasks.records import Attempt, Case, Reply, as_text
from ubench_tasks.reports.document import Cell, Span, Table, make_verdict_span, truncate_text
from ubench_tasks.reports.urls import build_case_url


def build_question_cell(run_id: str, benchmark_name: str, case: Case) -> list[Span]:
    """Return a table cell with the id of `case` above its truncated question.

    The id links to the page of the case's attempts under `benchmark_name` in the run `run_id`.
    """
    case_link = Span(case.id, "dim", build_case_url(run_id, benchmark_name, case.id))
    return [case_link, Span(f"\n{truncate_text(case.question)}")]


def build_reply_cell(reply: Reply) -> list[Span]:
    """Return a table cell with the shortened text and tool calls of `reply`.

    A warning follows if the reply reached the token limit, is an error, or is empty.
    """
    output_text = "\n".join([reply.text, *map(as_text, reply.tool_calls)]).lstrip("\n")
    spans = [Span(truncate_text(output_text))]
    if reply.finish_reason == "length":
        spans.append(Span(f" (truncated {reply.truncation})", "warn"))
    elif reply.error:
        spans.append(Span("(error)", "warn"))
    elif not output_text.strip():
        spans.append(Span("(empty)", "warn"))
    return spans


def build_case_table(
    first_header: str,
    run_id: str,
    benchmark_name: str,
    attempts: Sequence[Attempt],
    notes_by_case: Mapping[str, str] | None = None,
) -> Table:
    """Return a table with the question, expected answer, reply and failure reasons of `attempts`.

    `notes_by_case` has a text to append to the reasons, by case id.
    """
    rows: list[list[Cell]] = []
    for attempt in attempts:
        reason_lines = _format_failure_reasons(attempt)
        if notes_by_case and (note := notes_by_case.get(attempt.case.id)):
            reason_lines.append(note)
        rows.append(
            [
                build_question_cell(run_id, benchmark_name, attempt.case),
                truncate_text(as_text(attempt.case.answer)),
                build_reply_cell(attempt.reply),
                truncate_text("\n".join(reason_lines)) or make_verdict_span("pass"),
            ]
        )
    return Table([first_header, "expected", "actual", "reason"], rows, prose=True)


def _format_failure_reasons(attempt: Attempt) -> list[str]:
    """Return a line for each distinct failure reason of `attempt`, with the checks that gave it."""
    checks_by_reason: dict[str, list[str]] = {}
    for check_name in attempt.failed_checks:
        checks_by_reason.setdefault(attempt.scores[check_name].reason, []).append(check_name)
    return [f"{', '.join(names)}: {reason}" for reason, names in checks_by_reason.items()]
