"""Applies the gates of a benchmark to its attempts, and aggregates them into a `Result`."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.hooks import has_mean_metric
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.errors import format_names
from ubench_tasks.formatting import format_count
from ubench_tasks.gates import Gate
from ubench_tasks.gates.judge_correction import apply_judge_correction
from ubench_tasks.judges.client import JuryStatus
from ubench_tasks.records import Attempt, Verdict, combine_verdicts, hash_json
from ubench_tasks.records.result import CheckInfo, GateResult, JuryDisagreement, Metric, Result
from ubench_tasks.runner import evidence, metrics, skips
from ubench_tasks.runner.check_advice import iter_advice_notes

_MAX_WORST_ATTEMPTS = 5


def build_result(
    benchmark: Benchmark,
    attempts: Sequence[Attempt],
    model_name: str,
    juries: Mapping[str, JuryStatus] | None = None,
    *,
    is_partial: bool = False,
    missed_labels: Sequence[str] = (),
    early_gate_results: Sequence[GateResult] = (),
) -> Result:
    """Apply the gates of `benchmark` to `attempts`, and compute all metrics of its result.

    Args:
        juries: The reliability and calibration of the judges of each check, by check name.
        is_partial: Whether only some of the benchmark's cases were run.
        missed_labels: The class labels of which `--limit` left no case. No gate can then pass.
        early_gate_results: The result of each gate, if the run stopped before its last case.
    """
    checks = benchmark.checks
    juries = {check.name: JuryStatus() for check in checks} | dict(juries or {})
    check_metrics = _compute_check_metrics(checks, attempts)
    attempts_by_tag = metrics.group_attempts_by_tag(attempts)
    predictions = metrics.list_label_predictions(benchmark, attempts)
    confusion_indices = metrics.build_confusion_indices(predictions)
    missing_by_check = evidence.find_missing_evidence(benchmark, attempts)
    gate_results = []
    failing_indices_by_check: dict[str, list[int]] = {}
    for gate_index, gate in enumerate(benchmark.gates):
        gate = apply_judge_correction(gate, juries[gate.check.name].calibration)
        gate_result = (
            early_gate_results[gate_index] if early_gate_results else gate.evaluate(attempts)
        )
        check_name = gate_result.check_name
        gate_result = _apply_trust_limits(gate_result, juries[check_name], missed_labels)
        gate_result = skips.apply_skip_limit(gate, gate_result, attempts)
        if check_name in missing_by_check:
            gate_result = _require_evidence(
                gate, gate_result, attempts, missing_by_check[check_name]
            )
        if gate_result.verdict != "pass":
            failing_indices = _find_indices(
                gate.select_worst_attempts(attempts, gate_result), attempts
            )
            earlier_indices = failing_indices_by_check.get(check_name, ())
            failing_indices_by_check[check_name] = sorted({*earlier_indices, *failing_indices})
            gate_result = replace(
                gate_result,
                metric=metrics.compute_metric(gate.check, gate.select_scored_attempts(attempts)),
                failure_count=len(failing_indices),
                worst_attempt_indices=tuple(failing_indices[:_MAX_WORST_ATTEMPTS]),
            )
        gate_results.append(gate_result)
    verdict = compute_verdict(gate_results, attempts)
    case_count = len({attempt.case.id for attempt in attempts if not attempt.case.variant_of})
    notes = list(_iter_run_notes(benchmark, attempts))
    if verdict == "pass" and case_count > 1 and _has_constant_reply(attempts):
        notes.append("every case got the same reply, so a constant reply passes the gates")
    notes += skips.iter_skip_notes(attempts)
    notes += evidence.iter_evidence_notes(missing_by_check, gate_results)
    notes += evidence.iter_untested_notes(benchmark, attempts)
    notes += iter_advice_notes(benchmark, attempts)
    notes += (f"{check_name}: {jury.note}" for check_name, jury in juries.items() if jury.note)
    return Result(
        name=benchmark.name,
        model=model_name,
        verdict=verdict,
        case_count=case_count,
        total_case_count=len(benchmark.cases),
        reply_count=len(attempts),
        failure_count=sum(bool(attempt.failed_checks) for attempt in attempts),
        error_count=sum(attempt.has_error for attempt in attempts),
        cached_count=sum(attempt.reply.is_cached for attempt in attempts),
        truncated_count=sum(attempt.reply.finish_reason == "length" for attempt in attempts),
        is_partial=is_partial,
        notes=notes,
        checks={
            check.name: _build_check_info(
                check, juries[check.name], is_main=check.name == benchmark.main_check
            )
            for check in checks
        },
        metrics=check_metrics,
        gates=gate_results,
        skipped_gates=list(benchmark.skipped_gates),
        distributions=metrics.compute_distributions(checks, attempts),
        corrected_metrics=_compute_corrected_metrics(checks, attempts, check_metrics, juries),
        disagreements=_list_disagreements(attempts),
        invariance_failures=[
            attempt.case.id
            for attempt in attempts
            if attempt.case.variant_of and attempt.outcome == "fail"
        ],
        majority_baselines=metrics.compute_majority_baselines(checks, attempts),
        tags={
            tag: _compute_check_metrics(checks, tag_attempts)
            for tag, tag_attempts in attempts_by_tag.items()
        },
        case_counts_by_tag={
            tag: len(tag_attempts) for tag, tag_attempts in attempts_by_tag.items()
        },
        confusion={
            expected_label: {predicted: len(indices) for predicted, indices in row.items()}
            for expected_label, row in confusion_indices.items()
        },
        metrics_by_label=metrics.compute_label_metrics(predictions),
        metrics_by_field=metrics.compute_field_metrics(checks, attempts),
        low_margin_cases=metrics.find_low_margin_cases(checks, attempts),
        attempts=attempts,
        gate_failure_indices=failing_indices_by_check,
        confusion_indices=confusion_indices,
    )


def compute_verdict(gate_results: Sequence[GateResult], attempts: Sequence[Attempt]) -> Verdict:
    """Return a benchmark's overall verdict: the most severe one of `gate_results`.

    Without gates, return "measured" (scored, with no threshold to pass) if there are `attempts` and
    none has an error, and otherwise "inconclusive".
    """
    if gate_results:
        return combine_verdicts(gate_result.verdict for gate_result in gate_results)
    if attempts and not any(attempt.has_error for attempt in attempts):
        return "measured"
    return "inconclusive"


def _compute_check_metrics(
    checks: Sequence[Check], attempts: Sequence[Attempt]
) -> dict[str, Metric]:
    """Return the metric of each of `checks` over `attempts`, by check name."""
    return {check.name: metrics.compute_metric(check, attempts) for check in checks}


def _apply_trust_limits(
    gate_result: GateResult, jury: JuryStatus, missed_labels: Sequence[str]
) -> GateResult:
    """Return `gate_result`, changed to "inconclusive" if its judges or its sample are unreliable.

    The judges are unreliable if `jury.untrusted_reason` is set, which replaces the result's detail
    text. A pass is unreliable if there are `missed_labels`, expected class labels of which
    `--limit` left no case; they are appended to the detail.
    """
    if jury.untrusted_reason:
        return replace(gate_result, verdict="inconclusive", detail=jury.untrusted_reason)
    if gate_result.verdict == "pass" and missed_labels:
        detail = f"{gate_result.detail}, but --limit left no case of {format_names(missed_labels)}"
        return replace(gate_result, verdict="inconclusive", detail=detail)
    return gate_result


def _require_evidence(
    gate: Gate,
    gate_result: GateResult,
    attempts: Sequence[Attempt],
    missing_evidence: evidence.MissingEvidence,
) -> GateResult:
    """Return `gate_result`, as inconclusive if `gate` passed only because of unproven scores.

    A score is unproven if `missing_evidence` lists its attempt, whose reply is missing data that
    the check needs, such as tool calls. A pass stands if it survives counting those scores as
    errors.
    """
    if gate_result.verdict != "pass" or evidence.is_proven(gate, attempts, missing_evidence):
        return gate_result
    detail = f"{gate_result.detail}, but {missing_evidence.message}"
    return replace(gate_result, verdict="inconclusive", detail=detail)


def _find_indices(subset: Sequence[Attempt], attempts: Sequence[Attempt]) -> list[int]:
    """Return the index in `attempts` of each object in `subset`."""
    indices_by_identity = {id(attempt): index for index, attempt in enumerate(attempts)}
    return [indices_by_identity[id(attempt)] for attempt in subset]


def _iter_run_notes(benchmark: Benchmark, attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield notes on the skipped gates of `benchmark`, and on the replies in `attempts`.

    Those are the replies' own notes, deduplicated and sorted, and the number of replies that were
    truncated while reasoning.
    """
    if benchmark.skipped_gates:
        yield f"skipped gates: {', '.join(benchmark.skipped_gates)}"
    yield from sorted({note for attempt in attempts for note in attempt.reply.notes})
    truncated_count = sum(attempt.reply.truncation == "while reasoning" for attempt in attempts)
    if truncated_count:
        reply_count_text = format_count(len(attempts), "reply", "replies")
        advice = "raise --reasoning-tokens, or lower --reasoning"
        yield f"truncated while reasoning: {truncated_count:,} of {reply_count_text}; {advice}"


def _has_constant_reply(attempts: Sequence[Attempt]) -> bool:
    """Return whether all `attempts`, of which there is at least one, have the same output."""
    outputs = (Context(attempt.case, (), attempt.reply).output for attempt in attempts)
    first_output = next(outputs)
    return all(output == first_output for output in outputs)


def _list_disagreements(attempts: Sequence[Attempt]) -> list[JuryDisagreement]:
    """Return a record for each score in `attempts` on which the check's judges voted differently.

    It has the case id, the check name and the votes.
    """
    return [
        JuryDisagreement(attempt.case.id, check_name, check_score.votes)
        for attempt in attempts
        for check_name, check_score in attempt.scores.items()
        if check_score.votes and len(set(check_score.votes.values())) > 1
    ]


def _build_check_info(check: Check, jury: JuryStatus, *, is_main: bool) -> CheckInfo:
    """Return the metadata of `check` for a result: its scale, definition hash and judge status.

    `jury` describes its judges. The status is "untrusted" if they were found unreliable, "measured"
    if their accuracy on labelled examples is known, and otherwise "unmeasured" for a check that has
    judges. `is_main` marks the benchmark's primary check.
    """
    check_info = CheckInfo(
        numeric=check.scale.numeric,
        bounded=check.scale.bounded,
        higher_is_better=check.scale.higher_is_better,
        untrusted_reason=jury.untrusted_reason,
        definition_hash=hash_json([check.build_definition(), jury.members]),
        is_main=is_main,
        is_mean=has_mean_metric(check),
        direction=check.direction,
        is_timed=check.timed,
    )
    if jury.untrusted_reason:
        return replace(check_info, judge_status="untrusted")
    if isinstance(check, JudgedCheck):
        return replace(check_info, judge_status="measured" if jury.calibration else "unmeasured")
    return check_info


def _compute_corrected_metrics(
    checks: Sequence[Check],
    attempts: Sequence[Attempt],
    check_metrics: Mapping[str, Metric],
    juries: Mapping[str, JuryStatus],
) -> dict[str, Metric]:
    """Return, by check name, the pass rates in `check_metrics` corrected for judge errors.

    `juries` has the calibration of each check's judges. A check is omitted if it is numeric, has no
    value, or has no calibration that is better than random.
    """
    corrected_metrics = {}
    for check in checks:
        metric = check_metrics[check.name]
        calibration = juries[check.name].calibration
        if (
            check.numeric
            or metric.value is None
            or not (calibration and calibration.is_better_than_random)
        ):
            continue
        clusters = {attempt.case.cluster for attempt in attempts if check.name in attempt.scores}
        estimate = calibration.correct_rate(metric.value, len(clusters))
        corrected_metrics[check.name] = Metric(*estimate, metric.case_count, metric.error_count)
    return corrected_metrics
