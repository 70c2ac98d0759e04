"""Scores the replies of an lm-eval task, in one process or across several."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.bridges.unitxt_artifacts import open_judges
from ubench_tasks.checks.classifier_metrics import MacroF1Check
from ubench_tasks.checks.hooks import has_mean_metric
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Attempt, Case, Reply, Verdict, group_attempts_by_case
from ubench_tasks.runner.aggregation import build_result
from ubench_tasks.runner.metrics import compute_case_means
from ubench_tasks.runner.selection import find_missed_labels
from ubench_tasks.stats.f1 import compute_macro_f1

PASSES_GATES_METRIC = "passes_gates"


class CaseScores(NamedTuple):
    """The scores of one case of a task."""

    values_by_metric: dict[str, object]
    """The values that lm-eval aggregates."""
    extracted: list[dict[str, str]]
    """For each repeat, the extracted answers by check name."""


type TaskScores = dict[str, CaseScores]
"""By case id."""


class DocumentReply(NamedTuple):
    """One reply to the `case` in lm-eval's document number `doc_id`."""

    doc_id: int
    case: Case
    reply: Reply


def build_metric_list(benchmark: Benchmark) -> list[dict[str, object]]:
    """Return lm-eval's `metric_list`: the name, aggregation and direction of each check.

    If `benchmark` has gates, the list ends with the metric "passes_gates".
    """
    metrics: list[dict[str, object]] = [
        {
            "metric": check.name,
            "aggregation": "mean" if has_mean_metric(check) else _aggregate_macro_f1,
            "higher_is_better": check.higher_is_better,
        }
        for check in benchmark.checks
    ]
    if benchmark.gates:
        metrics.append(
            {
                "metric": PASSES_GATES_METRIC,
                "aggregation": _aggregate_constant,
                "higher_is_better": True,
            }
        )
    return metrics


def score_task(
    benchmark: Benchmark, local_replies: list[DocumentReply], world_size: int
) -> TaskScores:
    """Score the replies of all `world_size` processes; return the scores by case id.

    `local_replies` are those of this process. Rank 0 gathers and scores all, since perturbations
    and gates need other cases' replies, prints the verdict, and broadcasts the result.
    """
    if world_size == 1:
        return _score_replies(benchmark, local_replies)
    from torch import distributed

    replies_by_rank: list[list[DocumentReply]] = [[] for _ in range(world_size)]
    distributed.all_gather_object(replies_by_rank, local_replies)
    broadcast_buffer: list[TaskScores] = [{}]
    if distributed.get_rank() == 0:
        all_replies = sorted(chain.from_iterable(replies_by_rank), key=lambda item: item.doc_id)
        broadcast_buffer[0] = _score_replies(benchmark, all_replies)
    distributed.broadcast_object_list(broadcast_buffer)
    return broadcast_buffer[0]


def _score_replies(benchmark: Benchmark, document_replies: Sequence[DocumentReply]) -> TaskScores:
    """Return the scores of `document_replies` under `benchmark`, by case id.

    The metrics are the checks and, with gates, `passes_gates`. The verdict goes to standard error.
    """
    cases = [item.case for item in document_replies]
    replies = [item.reply for item in document_replies]
    judges = open_judges(benchmark)
    attempts = score_replies(benchmark, cases, replies, judges)
    # A benchmark without gates has notes to print too.
    passes_gates = _report_verdict(benchmark, attempts, judges) == "pass"
    task_scores: TaskScores = {}
    for case_id, case_attempts in group_attempts_by_case(attempts).items():
        case_scores: dict[str, object] = dict(compute_case_means(benchmark, case_attempts))
        if benchmark.gates:
            case_scores[PASSES_GATES_METRIC] = float(passes_gates)
        for check in benchmark.checks:
            if isinstance(check, MacroF1Check) and check.name in case_attempts[0].scores:
                case_scores[check.name] = [
                    check.get_label_pair(attempt.case, attempt.scores[check.name])
                    for attempt in case_attempts
                ]
        task_scores[case_id] = CaseScores(
            case_scores, [attempt.extracted for attempt in case_attempts]
        )
    return task_scores


def _report_verdict(
    benchmark: Benchmark, attempts: Sequence[Attempt], judges: JudgeClient
) -> Verdict:
    """Return the verdict of the gates of `benchmark` on `attempts`.

    Print it to standard error with the unmet gates and any notes, as lm-eval's table has only
    numbers.
    """
    answered_ids = {attempt.case.id for attempt in attempts}
    answered_cases = [case for case in benchmark.cases if case.id in answered_ids]
    result = build_result(
        benchmark,
        attempts,
        "",
        judges.evaluate_juries(benchmark.checks),
        is_partial=len(answered_cases) < len(benchmark.cases),
        missed_labels=find_missed_labels(benchmark, benchmark.cases, answered_cases),
    )
    unmet_gates = [
        f"{gate.gate_name}: {gate.detail}" for gate in result.gates if gate.verdict != "pass"
    ]
    headline = f"ubench: {benchmark.name}: {result.verdict}"
    print(headline, *unmet_gates, *result.notes, sep="\n  ", file=sys.stderr)
    return result.verdict


def _aggregate_constant(values: list[float]) -> float:
    """Return the first of `values`, for a metric that is the same for every document."""
    return values[0]


def _aggregate_macro_f1(label_pairs_by_case: list[list[tuple[str, str | None]]]) -> float:
    """Return the macro F1 of the expected and predicted labels in `label_pairs_by_case`."""
    label_pairs = list(chain.from_iterable(label_pairs_by_case))
    return compute_macro_f1(label_pairs, range(len(label_pairs)))[0]
