"""Inserts one result into the `results`, `details`, `measures` and `traces` tables."""

from collections.abc import Sequence
from itertools import batched
from math import fsum

import sqlalchemy as sa

from ubench_tasks.history.packed_scores import NOT_SCORED, pack_scores
from ubench_tasks.history.schema import details, measures, results, traces
from ubench_tasks.records import Attempt, Result, Scale, group_attempts_by_case, hash_json
from ubench_tasks.records.score_diff import compute_case_score
from ubench_tasks.records.serialization import serialize_attempt, serialize_result

_ATTEMPTS_PER_BATCH = 1000


def insert_result(connection: sa.Connection, run_number: int, result: Result) -> None:
    """Insert `result`, with its metrics and attempts, as a part of the run `run_number`."""
    attempts_by_case = group_attempts_by_case(result.attempts)
    attempt_groups = [attempts_by_case[case_id] for case_id in sorted(attempts_by_case)]
    cases = [case_attempts[0].case for case_attempts in attempt_groups]
    cases_json = {
        "ids": [case.id for case in cases],
        "clusters": [case.cluster for case in cases],
        "fingerprints": [case.fingerprint for case in cases],
    }
    result_row = {"run": run_number, "data": hash_json(cases_json), **_build_result_row(result)}
    result_number = connection.scalar(sa.insert(results).returning(results.c.number), result_row)
    summary_json = serialize_result(result, with_attempt_indices=True)
    setup_json = summary_json.pop("setup")
    connection.execute(
        sa.insert(details),
        {
            "result": result_number,
            "cases": cases_json,
            "summary": summary_json,
            "setup": setup_json,
        },
    )
    for check_name in result.checks:
        metric_row = _build_metric_row(result, check_name, attempt_groups)
        connection.execute(sa.insert(measures), {"result": result_number, **metric_row})
    batches = batched(map(serialize_attempt, result.attempts), _ATTEMPTS_PER_BATCH, strict=False)
    for batch_index, batch in enumerate(batches):
        trace_row = {"result": result_number, "part": batch_index, "attempts": batch}
        connection.execute(sa.insert(traces), trace_row)


def _build_result_row(result: Result) -> dict[str, object]:
    """Return the database row that summarizes `result`, by column name.

    It has the benchmark, model and prompt, completeness, verdict, case and error counts,
    throughput, total cost and time. The caller adds the run and the hash of the cases.
    `result.setup` must be set.
    """
    setup = result.setup
    assert setup, "`result.setup` must be set before the result is recorded"
    costs = [attempt.reply.cost for attempt in result.attempts if attempt.reply.cost is not None]
    has_all_cases = not result.is_partial and result.case_count == result.total_case_count
    return {
        "benchmark": result.name,
        "model": result.model,
        "version": setup.model.version,
        "prompt": hash_json(setup.prompt) if setup.prompt else "",
        "prompt_name": setup.prompt_name,
        "whole": has_all_cases and not result.skipped_gates,
        "made": setup.created_at,
        "verdict": result.verdict,
        "cases": result.case_count,
        "errors": result.error_count,
        "speed": setup.calls_per_second,
        "cost": fsum(costs) if costs else None,
    }


def _build_metric_row(
    result: Result, check_name: str, attempt_groups: Sequence[Sequence[Attempt]]
) -> dict[str, object]:
    """Return the database row of the check `check_name` in `result`, by column name.

    It has the check's properties, its metric and interval, and the compressed mean score of each
    case. `attempt_groups` must contain the attempts of one case in each group.
    """
    check = result.checks[check_name]
    metric = result.metrics[check_name]
    case_scores = [
        _compute_mean_score(check_name, check, case_attempts) for case_attempts in attempt_groups
    ]
    return {
        "name": check_name,
        "main": check.is_main,
        "definition": check.definition_hash,
        "numeric": check.numeric,
        "bounded": check.bounded,
        "higher_is_better": check.higher_is_better,
        "value": metric.value,
        "low": metric.low,
        "high": metric.high,
        "scores": pack_scores(case_scores),
    }


def _compute_mean_score(check_name: str, scale: Scale, case_attempts: Sequence[Attempt]) -> float:
    """Return the mean score that `check_name` gave `case_attempts`, or `NOT_SCORED`.

    `NOT_SCORED` is NaN, for no score at all. Return `ERROR_SCORE` (infinity) if a score is an error
    or, on a numeric `scale`, had nothing to measure.
    """
    scores = [
        attempt.scores[check_name] for attempt in case_attempts if check_name in attempt.scores
    ]
    return compute_case_score(scale, scores) if scores else NOT_SCORED
