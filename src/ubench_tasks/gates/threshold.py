"""Gates that compare a rate, a mean or a quantile with a minimum or a maximum."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, inf
from typing import NamedTuple

from pydantic import Field

from ubench_tasks.checks.base import Bounds
from ubench_tasks.checks.hooks import AggregateMetricMixin, has_mean_metric
from ubench_tasks.files.validation import Text
from ubench_tasks.formatting import format_count
from ubench_tasks.gates.base import Gate, decide_verdict
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Attempt, Case, GateResult, combine_verdicts
from ubench_tasks.stats.distributions import compute_quantile
from ubench_tasks.stats.intervals import compute_rate_interval

THRESHOLD_TOLERANCE = 1e-12
"""A metric that misses a threshold by this much meets it: the rest is floating-point error."""


# The name and the docstring of this class appear in the JSON schema of benchmark files.
class Rule(Bounds):
    """The long form of a gate in a benchmark file."""

    tag: Text | None = None
    per_tag: bool = False
    confident: bool = False
    quantile: float | None = Field(default=None, ge=0, le=1)
    repeats: int | None = Field(default=None, ge=1)


class MetricInterval(NamedTuple):
    """The values that are compared with `min` and with `max`. They are equal for a point value."""

    low: float
    high: float


@dataclass(frozen=True)
class ThresholdGate(Gate):
    """Passes if the check's metric lies between the `min` and `max` of `rule`."""

    rule: Rule

    @property
    def name(self) -> str:
        """The stored name of the gate: its check and rule, such as "label >= 0.9"."""
        rule = self.rule
        phrases = [self.check.name]
        if rule.quantile is not None:
            phrases.append(f"p{rule.quantile * 100:g}")
        comparisons = [
            f"{operator} {threshold:g}"
            for operator, threshold in ((">=", rule.min), ("<=", rule.max))
            if threshold is not None
        ]
        phrases.append(" and ".join(comparisons))
        if rule.repeats:
            phrases.append(f"in {rule.repeats} repeats")
        if rule.tag:
            phrases.append(f"for {rule.tag}")
        if rule.per_tag:
            phrases.append("for each tag")
        if rule.confident:
            phrases.append("with confidence")
        return " ".join(phrases)

    @property
    def requires_all_cases(self) -> bool:
        """Whether the gate's only condition is that every case passes its boolean check."""
        all_cases_rule = Rule(min=1) if self.check.higher_is_better else Rule(max=0)
        return self.rule == all_cases_rule and not self.check.numeric

    @property
    def is_plain_threshold(self) -> bool:
        """Whether the rule sets only `min` or `max`, and so applies to the overall metric."""
        return self.rule.model_fields_set <= {"min", "max"}

    @property
    def prefers_higher_scores(self) -> bool:
        """Whether low scores count against the gate: it has no `max`, or a positive `min`."""
        return self.rule.max is None or (self.rule.min is not None and self.rule.min > 0)

    @property
    def can_fail(self) -> bool:
        """Whether any scores could miss the thresholds."""
        return not self.check.bounded or self._min_value > 0 or self._max_value < 1

    @property
    def _min_value(self) -> float:
        """The rule's `min` less a floating-point tolerance, or `-inf` if it has none."""
        return -inf if self.rule.min is None else self.rule.min - THRESHOLD_TOLERANCE

    @property
    def _max_value(self) -> float:
        """The rule's `max` plus a floating-point tolerance, or `inf` if it has none."""
        return inf if self.rule.max is None else self.rule.max + THRESHOLD_TOLERANCE

    def applies_to_case(self, case: Case) -> bool:
        """Return whether `case` has the rule's `tag`. Without a `tag`, every case counts."""
        return not self.rule.tag or normalize_value(self.rule.tag) in case.tags

    def evaluate(self, attempts: Sequence[Attempt]) -> GateResult:
        """Compare the metric over `attempts` with the thresholds; with `per_tag`, for each tag.

        The verdict is inconclusive if no case was scored, or if it depends on the attempts in
        error.
        """
        scored_attempts = self.select_scored_attempts(attempts)
        if self.rule.per_tag:
            return self._evaluate_each_tag(scored_attempts)
        return self._evaluate_group(scored_attempts)

    def select_worst_attempts(
        self, attempts: Sequence[Attempt], gate_result: GateResult
    ) -> list[Attempt]:
        """Return the `attempts` that count against the gate.

        For a numeric check, they are those outside the thresholds or without a value, the furthest
        first. For a boolean check, they are the failures and errors.
        """
        if not self.check.numeric:
            return super().select_worst_attempts(attempts, gate_result)
        failing_attempts = [
            attempt
            for attempt in self.select_scored_attempts(attempts)
            if self._compute_violation(attempt) > 0
        ]
        return sorted(failing_attempts, key=self._compute_violation, reverse=True)

    def _compute_violation(self, attempt: Attempt) -> float:
        """Return how far the score of `attempt` is outside the thresholds; infinite if missing.

        The result is zero or negative for a score within them.
        """
        value = attempt.scores[self.check.name].value
        if value is None or value is False:
            return inf
        return max(self._min_value - value, value - self._max_value)

    def _evaluate_each_tag(self, attempts: Sequence[Attempt]) -> GateResult:
        """Evaluate the `attempts` of each tag separately, and combine the verdicts.

        Untagged cases form one more group. The most severe verdict wins, and the detail names the
        tags that did not pass.
        """
        attempts_by_tag = defaultdict(list)
        for attempt in attempts:
            for tag in set(attempt.case.tags) or {"(no tag)"}:
                attempts_by_tag[tag].append(attempt)
        results_by_tag = {
            tag: self._evaluate_group(attempts_by_tag[tag]) for tag in sorted(attempts_by_tag)
        }
        unmet_details = [
            f"{tag} {tag_result.detail}"
            for tag, tag_result in results_by_tag.items()
            if tag_result.verdict != "pass"
        ]
        verdict = combine_verdicts(tag_result.verdict for tag_result in results_by_tag.values())
        detail = "; ".join(unmet_details) or format_count(len(results_by_tag), "tag")
        return self.build_result(verdict, detail)

    def _evaluate_group(self, attempts: Sequence[Attempt]) -> GateResult:
        """Compare the metric over `attempts` with the thresholds, under both outcomes of errors.

        The verdict is inconclusive if `attempts` is empty, or if it depends on how errors would
        have scored. It is "measured" instead of "pass" if no scores could have failed.
        """
        if not attempts:
            return self.build_result("inconclusive", "no case was scored")
        if has_mean_metric(self.check):
            lower_bounds, upper_bounds = self.compute_score_bounds(attempts)
            lowest = self._compute_interval(lower_bounds, attempts)
            highest = self._compute_interval(upper_bounds, attempts)
        else:
            lowest = self._compute_aggregate_interval(attempts, errors_pass=False)
            highest = self._compute_aggregate_interval(attempts, errors_pass=True)
        verdict = decide_verdict(
            surely_met=self._min_value <= lowest.low and highest.high <= self._max_value,
            surely_missed=self._is_surely_missed(lowest, highest),
            could_fail=self.can_fail,
        )
        return self.build_result(verdict, self._describe_metric(lowest.low, highest.high, attempts))

    def _is_surely_missed(self, lowest: MetricInterval, highest: MetricInterval) -> bool:
        """Return whether a threshold is missed, however the attempts in error would have scored.

        `lowest` is the metric with every error at the minimum score, and `highest` at the maximum.
        """
        return highest.low < self._min_value or lowest.high > self._max_value

    def _describe_metric(self, low: float, high: float, attempts: Sequence[Attempt]) -> str:
        """Format the range from `low` to `high`, and count the `attempts` that have no value."""
        detail = " to ".join(dict.fromkeys([f"{low:.4g}", f"{high:.4g}"]))
        scores = [attempt.scores[self.check.name] for attempt in attempts]
        error_count = sum(score.is_error for score in scores)
        if error_count:
            detail += f", with {error_count} of {len(attempts)} in error"
        unmeasured_count = self.check.numeric and sum(score.value is False for score in scores)
        if unmeasured_count:
            detail += f", with {unmeasured_count} of {len(attempts)} without a complete answer"
        return detail

    def _compute_aggregate_interval(
        self, attempts: Sequence[Attempt], errors_pass: bool
    ) -> MetricInterval:
        """Return the metric over `attempts` of a check that computes its own, such as macro-F1.

        The result is its confidence interval if the gate has the option `confident`, and otherwise
        has the value at both ends. `errors_pass` counts attempts in error as correct. A missing
        value becomes 0.
        """
        assert isinstance(self.check, AggregateMetricMixin)
        metric = self.check.compute_metric(attempts, errors_pass)
        if self.rule.confident:
            return MetricInterval(metric.low or 0, metric.high or 0)
        return MetricInterval(metric.value or 0, metric.value or 0)

    def _compute_interval(self, values: list[float], attempts: Sequence[Attempt]) -> MetricInterval:
        """Return the mean, quantile or confidence interval of `values`, one for each attempt.

        The rule's `confident` and `quantile` select which; a mean or quantile is both ends. With
        `repeats`, the values first become one for each case: whether it passed at least that often.
        """
        cases = [attempt.case for attempt in attempts]
        if self.rule.repeats:
            pass_counts = Counter(
                case.id for case, value in zip(cases, values, strict=True) if value
            )
            cases = list({case.id: case for case in cases}.values())
            values = [pass_counts[case.id] >= self.rule.repeats for case in cases]
        if self.rule.confident:
            return MetricInterval(*compute_rate_interval(values, [case.cluster for case in cases]))
        if self.rule.quantile is not None:
            metric_value = compute_quantile(values, self.rule.quantile)
        elif inf in values and -inf in values:  # an error beside a reply without an answer
            metric_value = -inf if self.prefers_higher_scores else inf
        else:
            metric_value = fsum(values) / len(values)
        return MetricInterval(metric_value, metric_value)
