"""A threshold gate on a judged pass rate, corrected for the judge's calibrated error rates."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from math import fsum

from ubench_tasks.gates.base import Gate
from ubench_tasks.gates.threshold import MetricInterval, ThresholdGate
from ubench_tasks.records import Attempt, GateResult
from ubench_tasks.stats.agreement import ConfusionCounts

_EXAMPLE_COUNT_FACTORS = (2, 3, 5, 10, 20, 50)


@dataclass(frozen=True)
class CorrectedThresholdGate(ThresholdGate):
    """Decides only if the corrected rate's interval lies entirely on one side of the threshold."""

    confusion_counts: ConfusionCounts

    @property
    def is_plain_threshold(self) -> bool:
        """Always False: the gate tests a pass rate corrected for judge errors, not the raw one."""
        return False

    def evaluate(self, attempts: Sequence[Attempt]) -> GateResult:
        """Return the verdict on `attempts` after correcting for the judge's error rates.

        If it is inconclusive, its detail estimates how many more labelled examples would decide it.
        """
        gate_result = super().evaluate(attempts)
        detail = f"corrected for the judge's errors, {gate_result.detail}"
        if gate_result.verdict == "inconclusive" and self.select_scored_attempts(attempts):
            detail += f"; {self._suggest_remedy(attempts)}"
        return replace(gate_result, detail=detail)

    def _suggest_remedy(self, attempts: Sequence[Attempt]) -> str:
        """Estimate how many more labelled examples would decide the gate on `attempts`.

        Return a sentence with that number, or, if 50 times the judge's calibration examples would
        not suffice, one that suggests more cases or a better judge.
        """
        for factor in _EXAMPLE_COUNT_FACTORS:
            scaled_gate = replace(self, confusion_counts=self.confusion_counts.scale_counts(factor))
            if ThresholdGate.evaluate(scaled_gate, attempts).verdict != "inconclusive":
                additional_count = (factor - 1) * self.confusion_counts.example_count
                return f"about {additional_count:,} more labelled examples would decide the gate"
        return "more labels would not decide the gate, but more cases or a better judge might"

    def _compute_interval(self, values: list[float], attempts: Sequence[Attempt]) -> MetricInterval:
        """Return the 95% interval of the pass rate after correcting for the judge's error rates.

        `values` are the judge's scores of `attempts`. The interval includes the sampling error of
        the cases only if the gate has the option `confident`.
        """
        observed_rate = fsum(values) / len(values)
        cluster_count = len({attempt.case.cluster for attempt in attempts})
        if self.rule.confident:
            _, low, high = self.confusion_counts.correct_rate(observed_rate, cluster_count)
        else:
            low, high = self.confusion_counts.compute_sample_interval(observed_rate, cluster_count)
        return MetricInterval(low, high)

    def _is_surely_missed(self, lowest: MetricInterval, highest: MetricInterval) -> bool:
        """Return whether the pass rate is below the gate's `min` or above its `max` in any event.

        `lowest` and `highest` are its confidence intervals, corrected for the judge's error rates,
        with attempts in error counted as failures and as passes.
        """
        return highest.high < self._min_value or lowest.low > self._max_value


def apply_judge_correction(gate: Gate, confusion_counts: ConfusionCounts | None) -> Gate:
    """Return `gate` corrected with the judge's `confusion_counts`, if they beat random guessing.

    Only a threshold on a pass rate is corrected. A baseline gate, or one that requires all cases,
    is numeric or has `repeats`, is returned unchanged.
    """
    if not (confusion_counts and confusion_counts.is_better_than_random):
        return gate
    if not isinstance(gate, ThresholdGate):
        return gate
    if gate.requires_all_cases or gate.check.numeric or gate.rule.repeats or gate.rule.min == 1:
        return gate
    return CorrectedThresholdGate(
        gate.check, gate.rule, confusion_counts, is_implied=gate.is_implied
    )
