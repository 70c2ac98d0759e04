"""The trace report: the prompt, reply, scores and HTTP calls of one case."""

from collections.abc import Iterator, Sequence

from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Attempt, Message, Reply, Result, as_text
from ubench_tasks.records.score import NOTHING_EXTRACTED
from ubench_tasks.records.serialization import serialize_attempt
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Report,
    Span,
    Table,
    make_heading,
    make_line,
    make_verdict_span,
)
from ubench_tasks.reports.highlighting import mark_claims

_ROLE_LABELS = {"tool_call": "tool call", "tool": "tool result"}
_HTTP_CALL_KEYS = ("outcome", "request", "response")


def build_trace_report(results: Sequence[Result], case_id: str) -> Report:
    """Return a report with the prompt, reply and scores of each attempt at `case_id`.

    The attempts come from `results`, and include repeats and perturbed variants. Raise
    `UbenchError` if there is none.
    """
    matches = [
        (result, attempt)
        for result in results
        for attempt in result.attempts
        if case_id in (attempt.case.id, attempt.case.variant_of)
    ]
    if not matches:
        case_ids = {attempt.case.id for result in results for attempt in result.attempts}
        raise UbenchError(format_unknown_choice("case", case_id, case_ids))

    def iter_blocks() -> Iterator[Block]:
        """Yield the prompt, reply and scores of each matching attempt."""
        for result, attempt in matches:
            yield from _iter_trace_blocks(result, attempt)

    def serialize_attempts() -> list[dict[str, object]]:
        """Return each matching attempt as a JSON object, with its prompt."""
        return [
            {
                "benchmark": result.name,
                **serialize_attempt(attempt),
                "prompt": _rebuild_prompt(result, attempt),
            }
            for result, attempt in matches
        ]

    return Report(f"Case {case_id}", iter_blocks, serialize_attempts, serialize_attempts)


def _rebuild_prompt(result: Result, attempt: Attempt) -> list[Message]:
    """Return the messages that the model had received before the final reply of `attempt`.

    They include all earlier turns. If `attempt` has no stored prompt, it is rebuilt from the system
    prompt and examples of `result` and the case's question.
    """
    first_request = list(attempt.prompt)
    if not first_request:
        if result.setup and result.setup.prompt:
            first_request = [Message(*turn) for turn in result.setup.prompt["messages"]]
        first_request.append(Message("user", attempt.case.question))
    # A transcript starts with the first question and ends with the final reply.
    turns = attempt.reply.transcript[:-1] or first_request[-1:]
    return [*first_request[:-1], *turns]


def _iter_trace_blocks(result: Result, attempt: Attempt) -> Iterator[Block]:
    """Yield the outcome, texts, scores, HTTP calls, tool calls and prompt of `attempt`."""
    outcome_style = "inconclusive" if attempt.outcome == "error" else attempt.outcome
    outcome_span = Span(attempt.outcome.upper(), outcome_style)
    yield make_heading(f"{result.name} {attempt.case.id}", Span(" "), outcome_span)
    yield make_line(" · ".join(_iter_metadata_phrases(attempt)), "dim")
    yield _build_text_table(attempt)
    yield _build_score_table(attempt)
    yield from _iter_http_call_tables(attempt.reply)
    yield from _iter_tool_call_tables(attempt.reply.transcript)
    prompt_rows = [
        (_ROLE_LABELS.get(role, role), content)
        for role, content in _rebuild_prompt(result, attempt)
    ]
    yield Table(["prompt", "text"], prompt_rows, prose=True)


def _iter_metadata_phrases(attempt: Attempt) -> Iterator[str]:
    """Yield a phrase each for the tags, category, latency, token counts and cost of `attempt`.

    Absent values are omitted. Further phrases mark a cached or truncated reply.
    """
    case, reply = attempt.case, attempt.reply
    if tag_list := ", ".join(case.tags):
        yield f"tags: {tag_list}"
    if case.category:
        yield f"category: {case.category}"
    if reply.seconds:
        yield f"{reply.seconds:.3g} s"
    if reply.prompt_tokens:
        yield format_count(reply.prompt_tokens, "prompt token")
    if reply.completion_tokens:
        yield format_count(reply.completion_tokens, "reply token")
    if reply.reasoning_tokens:
        yield f"{reply.reasoning_tokens:,} of them reasoning"
    if reply.cost:
        yield f"cost {reply.cost:.4g}"
    if reply.is_cached:
        yield "cached"
    if reply.truncation:
        yield f"truncated {reply.truncation}"


def _build_text_table(attempt: Attempt) -> Table:
    """Return a table of the question, context, reply, error and answers of `attempt`.

    Empty texts are omitted. Claims that a check found unsupported by the context are highlighted in
    the reply.
    """
    from ubench_tasks.checks.retrieval import parse_unsupported_claims

    case, reply = attempt.case, attempt.reply
    claims = [
        claim
        for score in attempt.scores.values()
        for claim in parse_unsupported_claims(score.reason)
    ]
    context_label = "context" if reply.context is None else "retrieved"
    passages = case.passages if reply.context is None else reply.context
    cells_by_label: dict[str, Cell] = {
        "question": case.question,
        context_label: "\n\n".join(passages),
        "reasoning": reply.reasoning,
        "reply": mark_claims(reply.text, claims) if reply.text else "",
        "not in the context": "\n".join(dict.fromkeys(claims)),
        "error": reply.error or "",
        "traceback": reply.traceback,
        "tool calls": "\n".join(map(as_text, reply.tool_calls)),
        "parsed answer": as_text(serialize_attempt(attempt)["parsed"]),
        "expected": as_text(case.answer),
    }
    rows = [(label, cell) for label, cell in cells_by_label.items() if cell]
    return Table(["part", "text"], rows, prose=True)


def _build_score_table(attempt: Attempt) -> Table:
    """Return a table of the scores of `attempt`, with extracted answer, reason and judge log."""
    rows: list[list[Cell]] = []
    for check_name, score in attempt.scores.items():
        if isinstance(score.value, bool):
            score_span = make_verdict_span(
                "fail" if check_name in attempt.failed_checks else "pass"
            )
        elif score.value is None:
            score_span = Span("error", "warn")
        else:
            score_span = Span(f"{score.value:.4g}")
        extracted_span = Span(score.extracted or "")
        if score.extracted == "":
            extracted_span = Span(NOTHING_EXTRACTED, "warn")
        rows.append([check_name, score_span, extracted_span, score.reason, "\n".join(score.log)])
    return Table(["check", "score", "extracted", "reason", "judge replies"], rows, prose=True)


def _iter_http_call_tables(reply: Reply) -> Iterator[Table]:
    """Yield a table with the outcome, request and response of each HTTP call behind `reply`."""
    for call in reply.http_calls:
        rows = [[key, str(text)] for key in _HTTP_CALL_KEYS if (text := call.get(key))]
        header = f"{call['method']} {call['url']} ({call['seconds']:.3g} s)"
        yield Table(["HTTP", header], rows, prose=True)


def _iter_tool_call_tables(transcript: Sequence[Message]) -> Iterator[Table]:
    """Yield a table that pairs the tool calls in `transcript` with their results, if it has any."""
    tool_calls = [content for role, content in transcript if role == "tool_call"]
    tool_results = [content for role, content in transcript if role == "tool"]
    if tool_calls:
        rows = list(zip(tool_calls, tool_results, strict=False))
        yield Table(["tool call", "result"], rows, prose=True)
