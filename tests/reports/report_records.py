"""Builders of small records for the report tests, and readers of report blocks as plain text."""

from copy import replace

from ubench_tasks.records import Attempt, Case, GateResult, Metric, Reply, Result, Run, Score
from ubench_tasks.records.result import CheckInfo
from ubench_tasks.reports.document import Line, Report, Table, get_spans

SECRET = "sk-live-8c1f0e77b2d94a53"
BOOLEAN_CHECK = CheckInfo(numeric=False, bounded=True, higher_is_better=True)
NUMERIC_CHECK = CheckInfo(numeric=True, bounded=False, higher_is_better=False, direction=-1)


def make_metric(value=0.5, case_count=2):
    return Metric(value=value, low=0.1, high=0.9, case_count=case_count, error_count=0)


def make_gate(verdict="fail", **overrides):
    return replace(GateResult("equals >= 1", "equals", verdict, "1 of 2"), **overrides)


def make_attempt(case_id="c0", reply_text="a", expected="a", **overrides):
    """Return an attempt that passes the check `equals` if `reply_text` is `expected`."""
    is_correct = reply_text == expected
    attempt = Attempt(
        case=Case(case_id, f"question {case_id}", expected),
        reply=Reply(reply_text),
        scores={"equals": Score(is_correct, "" if is_correct else "differs")},
        failed_checks=() if is_correct else ("equals",),
    )
    return replace(attempt, **overrides)


def make_errored_attempt(case_id="c0"):
    return make_attempt(
        case_id,
        reply=Reply(error="timed out"),
        scores={"equals": Score(None, "timed out")},
        failed_checks=("equals",),
    )


def make_result(attempts=None, **overrides):
    """Return a gated result of `attempts`, by default one that passes and one that fails."""
    attempts = attempts or [make_attempt("c0"), make_attempt("c1", "b")]
    failure_count = sum(bool(attempt.failed_checks) for attempt in attempts)
    verdict = "fail" if failure_count else "pass"
    result = Result(
        name="mine",
        model="model",
        verdict=verdict,
        case_count=len(attempts),
        total_case_count=len(attempts),
        reply_count=len(attempts),
        failure_count=failure_count,
        error_count=0,
        cached_count=0,
        truncated_count=0,
        is_partial=False,
        notes=(),
        checks={"equals": BOOLEAN_CHECK},
        metrics={"equals": make_metric(1 - failure_count / len(attempts), len(attempts))},
        gates=[make_gate(verdict, is_plain_threshold=True)],
        skipped_gates=(),
        distributions={},
        corrected_metrics={},
        disagreements=(),
        invariance_failures=(),
        majority_baselines={},
        tags={},
        case_counts_by_tag={},
        confusion={},
        metrics_by_label={},
        metrics_by_field={},
        low_margin_cases={},
        attempts=attempts,
    )
    return replace(result, **overrides)


def make_run(*results, **overrides):
    """Return a finished run of `results`, by default of one failing result."""
    results = results or (make_result(),)
    run = Run(
        id="r1",
        model="model",
        benchmarks=[result.name for result in results],
        started_at=0,
        total_reply_count=2,
        completed_reply_count=2,
        status="finished",
        verdict=results[0].verdict,
        seconds=1.5,
        results=results,
    )
    return replace(run, **overrides)


def make_report(*blocks, rows=(), **overrides):
    return replace(Report("Title", lambda: blocks, lambda: {"key": 1}, lambda: rows), **overrides)


def get_cell_text(cell):
    return "".join(span.text for span in get_spans(cell))


def get_row_texts(table):
    return [[get_cell_text(cell) for cell in row] for row in table.rows]


def get_line_texts(blocks):
    return [get_cell_text(list(block.spans)) for block in blocks if isinstance(block, Line)]


def get_tables(blocks):
    """Return the tables in `blocks` by their first header."""
    return {block.headers[0]: block for block in blocks if isinstance(block, Table)}
