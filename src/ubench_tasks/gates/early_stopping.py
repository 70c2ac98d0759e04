"""Decides gates from a random sample of the cases, with a sequential test (`--quick`)."""

from collections.abc import Sequence
from copy import replace
from math import ceil, floor, log
from typing import NamedTuple

from ubench_tasks.checks.hooks import has_mean_metric
from ubench_tasks.gates.base import Gate, decide_verdict
from ubench_tasks.gates.threshold import THRESHOLD_TOLERANCE, ThresholdGate
from ubench_tasks.records import Attempt, GateResult, Verdict
from ubench_tasks.stats.sequential import compute_log_evidence

EARLY_STOPPING_RISK = 0.01
"""The probability that an early verdict differs from the verdict on all cases."""
MIN_ROUND_SIZE = 12


class SequentialTest(NamedTuple):
    """Tests whether at least `required_count` of `total_count` cases pass.

    Cases in error are in `completed_count`, but neither pass nor fail.
    """

    pass_count: int
    failure_count: int
    completed_count: int
    total_count: int
    required_count: int

    def compute_verdict(self, gate_count: int) -> Verdict:
        """Return the verdict so far, for one of a benchmark's `gate_count` gates.

        It is "pass" or "fail" once the sample shows, at a risk of 1%, whether `required_count` of
        all cases pass, and otherwise "inconclusive". The gates share the risk of a false "fail".
        """
        fatal_failure_count = self.total_count - self.required_count + 1
        pass_evidence = compute_log_evidence(
            self.pass_count, self.completed_count, self.total_count, self.required_count
        )
        failure_evidence = compute_log_evidence(
            self.failure_count, self.completed_count, self.total_count, fatal_failure_count
        )
        return decide_verdict(
            surely_met=pass_evidence >= -log(EARLY_STOPPING_RISK),
            # A false failure of any one gate fails the benchmark, so the gates share that risk.
            surely_missed=failure_evidence >= -log(EARLY_STOPPING_RISK / gate_count),
        )

    def forecast_verdict(self, gate_count: int) -> tuple[Verdict, int]:
        """Return the verdict if the observed rates continue, and the sample size that it takes.

        Return "inconclusive" and `total_count` if no smaller sample would decide. `gate_count` is
        the number of gates that share the risk of a false "fail".
        """
        sample_size = self.completed_count
        while 0 < sample_size < self.total_count:
            projected_test = self._replace(
                pass_count=self.pass_count * sample_size // self.completed_count,
                failure_count=self.failure_count * sample_size // self.completed_count,
                completed_count=sample_size,
            )
            verdict = projected_test.compute_verdict(gate_count)
            if verdict != "inconclusive":
                return verdict, sample_size
            sample_size += sample_size // 8 + 1
        return "inconclusive", self.total_count


def compute_round_size(completed_count: int, forecast_count: int) -> int:
    """Return how many more cases to run before the next test, aiming at `forecast_count` in all.

    The shortfall is capped at twice `completed_count`. The result is at least `MIN_ROUND_SIZE`, and
    at least a quarter of `completed_count`, since each round waits for its slowest reply.
    """
    remaining_count = min(forecast_count - completed_count, 2 * completed_count)
    return max(remaining_count, MIN_ROUND_SIZE, completed_count // 4)


def forecast_required_fraction(
    gates: Sequence[Gate],
    completed_attempts: Sequence[Attempt],
    pending_attempts: Sequence[Attempt],
) -> float:
    """Forecast the fraction of all cases after which one of `gates` fails, or all of them pass.

    The rates in `completed_attempts` are extrapolated to the cases of `pending_attempts`, which
    have not run. A gate that cannot stop early needs the fraction 1.
    """
    failing_fractions = []
    passing_fractions = [0.0]
    for gate in gates:
        sequential_test = _build_sequential_test(gate, completed_attempts, pending_attempts)
        if sequential_test is None:
            passing_fractions.append(1)
            continue
        verdict, sample_size = sequential_test.forecast_verdict(len(gates))
        required_fraction = sample_size / sequential_test.total_count
        if verdict == "fail":
            failing_fractions.append(required_fraction)
        else:
            passing_fractions.append(required_fraction)
    return min(failing_fractions) if failing_fractions else max(passing_fractions)


def evaluate_gates_early(
    gates: Sequence[Gate],
    completed_attempts: Sequence[Attempt],
    pending_attempts: Sequence[Attempt],
) -> list[GateResult]:
    """Evaluate `gates` on the random sample `completed_attempts`.

    `pending_attempts` stand for the cases that have not run, and count as errors. A gate that they
    leave inconclusive may be decided by a sequential test. The detail of a gate with pending cases
    says after how many it is decided or undecided.
    """
    gate_results = []
    for gate in gates:
        gate_result = gate.evaluate([*completed_attempts, *pending_attempts])
        pending_count = len(gate.select_scored_attempts(pending_attempts))
        if not pending_count:
            gate_results.append(gate_result)
            continue
        verdict = gate_result.verdict
        if verdict == "inconclusive":
            sequential_test = _build_sequential_test(gate, completed_attempts, pending_attempts)
            if sequential_test is not None:
                verdict = sequential_test.compute_verdict(len(gates))
        completed_count = len(gate.select_scored_attempts(completed_attempts))
        status = "undecided" if verdict == "inconclusive" else "decided"
        detail = f"{status} after {completed_count:,} of {completed_count + pending_count:,}"
        worse_ids = tuple(gate_result.worse_ids)
        if worse_ids:
            completed_ids = {attempt.case.id for attempt in completed_attempts}
            worse_ids = tuple(case_id for case_id in worse_ids if case_id in completed_ids)
        gate_results.append(
            replace(gate_result, verdict=verdict, detail=detail, worse_ids=worse_ids)
        )
    return gate_results


def _is_sequential_test_valid(gate: ThresholdGate, completed_attempts: Sequence[Attempt]) -> bool:
    """Return whether a sequential test on a sample of the cases may decide `gate` early.

    `gate` must be able to fail, and have either `min` or `max` on a boolean check's overall pass
    rate, not on a rate per tag, a confidence bound or a count of repeats. No case may occur twice
    in `completed_attempts`.
    """
    rule = gate.rule
    if gate.check.numeric or rule.per_tag or rule.confident or rule.repeats:
        return False
    has_one_threshold = (rule.min is None) != (rule.max is None)
    has_repeats = len({attempt.case.id for attempt in completed_attempts}) < len(completed_attempts)
    return has_one_threshold and not has_repeats and has_mean_metric(gate.check) and gate.can_fail


def _build_sequential_test(
    gate: Gate, completed_attempts: Sequence[Attempt], pending_attempts: Sequence[Attempt]
) -> SequentialTest | None:
    """Return the early-stopping test of whether enough of all cases meet the threshold of `gate`.

    It counts the passes and failures in `completed_attempts`. Return None unless `gate` is a single
    threshold on a pass rate without repeats, and applies to some `pending_attempts`.
    """
    if not (
        isinstance(gate, ThresholdGate) and _is_sequential_test_valid(gate, completed_attempts)
    ):
        return None
    pending_count = len(gate.select_scored_attempts(pending_attempts))
    if not pending_count:
        return None
    scored_attempts = gate.select_scored_attempts(completed_attempts)
    lower_bounds, upper_bounds = gate.compute_score_bounds(scored_attempts)
    completed_count = len(scored_attempts)
    total_count = completed_count + pending_count
    true_count = int(sum(lower_bounds))
    false_count = completed_count - int(sum(upper_bounds))
    if gate.rule.max is None:
        required_count = ceil(((gate.rule.min or 0) - THRESHOLD_TOLERANCE) * total_count)
        return SequentialTest(true_count, false_count, completed_count, total_count, required_count)
    required_count = total_count - floor((gate.rule.max + THRESHOLD_TOLERANCE) * total_count)
    return SequentialTest(false_count, true_count, completed_count, total_count, required_count)
