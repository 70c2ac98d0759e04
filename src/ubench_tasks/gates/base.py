"""The base class of gates, and the rule that turns bounds on a metric into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from ubench_tasks.checks import Check
from ubench_tasks.records import Attempt, Case, GateResult, Verdict


@dataclass(frozen=True)
class Gate:
    """A rule over the scores of `check`."""

    check: Check
    is_implied: bool = field(default=False, kw_only=True)
    """Whether the gate was added for a check that asserts, and is not written under `gates`."""

    @property
    def name(self) -> str:
        """The gate's pass condition as text, such as "label >= 0.9", unique in its benchmark."""
        raise NotImplementedError

    @property
    def is_plain_threshold(self) -> bool:
        """Whether the gate only compares the check's overall metric with `min` or `max`."""
        return False

    @property
    def prefers_higher_scores(self) -> bool:
        """Whether a low score counts against this gate."""
        return self.check.higher_is_better

    def evaluate(self, attempts: Sequence[Attempt]) -> GateResult:
        """Return this gate's verdict on `attempts`. Subclasses implement it.

        The verdict must be inconclusive if it depends on how the attempts in error would have
        scored.
        """
        raise NotImplementedError

    def build_result(self, verdict: Verdict, detail: str) -> GateResult:
        """Return a result of this gate with `verdict` and the explanation `detail`."""
        return GateResult(self.name, self.check.name, verdict, detail, self.is_plain_threshold)

    def applies_to_case(self, case: Case) -> bool:
        """Return whether a score of `case` counts for this gate. By default, every case does."""
        return True

    def select_scored_attempts(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Return those `attempts` that the check scored and to which this gate applies."""
        check_name = self.check.name
        return [
            attempt
            for attempt in attempts
            if check_name in attempt.scores and self.applies_to_case(attempt.case)
        ]

    def select_worst_attempts(
        self, attempts: Sequence[Attempt], gate_result: GateResult
    ) -> list[Attempt]:
        """Return the `attempts` that failed this gate's check or ended in an error.

        Those of the regressed cases, `gate_result.worse_ids`, come first.
        """
        failing_attempts = []
        for attempt in self.select_scored_attempts(attempts):
            score = attempt.scores[self.check.name]
            if score.is_error or self.check.is_failure(score):
                failing_attempts.append(attempt)
        worse_ids = set(gate_result.worse_ids)
        return sorted(failing_attempts, key=lambda attempt: attempt.case.id not in worse_ids)

    def compute_score_bounds(self, attempts: Sequence[Attempt]) -> tuple[list[float], list[float]]:
        """Return a list of lower bounds and a list of upper bounds on the scores of `attempts`.

        A known score is both of its bounds. An error is bounded by 0 and 1, or by the infinities if
        the check's scores are unbounded. Under a numeric check, a reply with nothing to measure has
        the worst score in both lists.
        """
        values = [attempt.scores[self.check.name].value for attempt in attempts]
        min_score, max_score = (0.0, 1.0) if self.check.bounded else (-inf, inf)
        if self.check.numeric:  # False marks a reply that had nothing to measure.
            worst_score = min_score if self.prefers_higher_scores else max_score
            values = [worst_score if value is False else value for value in values]
        lower_bounds = [min_score if value is None else value for value in values]
        upper_bounds = [max_score if value is None else value for value in values]
        return lower_bounds, upper_bounds


def decide_verdict(surely_met: bool, surely_missed: bool, could_fail: bool = True) -> Verdict:
    """Return "fail" if `surely_missed`, "pass" if `surely_met`, and otherwise "inconclusive".

    Unless `could_fail`, no replies could have failed the gate, so a pass is only "measured".
    """
    if surely_missed:
        return "fail"
    if not surely_met:
        return "inconclusive"
    return "pass" if could_fail else "measured"
