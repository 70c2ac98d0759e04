"""Sequential rules that distinguish a lost case from a flaky one. A trial is one score of a case.

`scripts/simulate.py` measures the false positive rate and the power that these constants give.
"""

from typing import Literal, NamedTuple

LOST_LEAD = 8
"""A stable case is lost once its failures outnumber its passes by this many."""
FLAKY_LEAD = 2
"""A stable case that failed is flaky once its passes outnumber its failures by this many."""
MAX_TRIALS = 24
MIN_BASELINE_TRIALS = 4

type CaseStatus = Literal["passing", "flaky", "lost", "undecided", "error"]


class TrialCounts(NamedTuple):
    """The outcomes of the trials of one case."""

    pass_count: int = 0
    failure_count: int = 0
    error_count: int = 0

    @property
    def completed_count(self) -> int:
        """The number of a case's scores that are passes or failures, and not errors."""
        return self.pass_count + self.failure_count


def is_expected_to_pass(baseline_pass_rate: float) -> bool:
    """Return whether a case passed most baseline trials: `baseline_pass_rate` is above 0.5."""
    return baseline_pass_rate > 0.5


def classify_case(baseline_pass_rate: float, trial_counts: TrialCounts) -> CaseStatus:
    """Classify a case that mostly passed in the baseline, from its new `trial_counts`.

    A trial is one scored reply. The status is "error" after any error, "passing" without a failure,
    and "undecided" if it needs another trial. A case with a `baseline_pass_rate` of 1 is "lost"
    (regressed) if it now mostly fails, and any other only if it never passes. Otherwise it is
    "flaky".
    """
    if trial_counts.error_count:
        return "error"
    if not trial_counts.failure_count:
        return "passing"
    if baseline_pass_rate < 1:
        if trial_counts.pass_count:
            return "flaky"
        return "lost" if trial_counts.failure_count >= MAX_TRIALS else "undecided"
    failure_lead = trial_counts.failure_count - trial_counts.pass_count
    if failure_lead >= LOST_LEAD:
        return "lost"
    if failure_lead <= -FLAKY_LEAD:
        return "flaky"
    if trial_counts.completed_count >= MAX_TRIALS:
        return "lost" if failure_lead > 0 else "flaky"
    return "undecided"


def compute_baseline_trial_count(mostly_failing_count: int) -> int:
    """Return how often each case must be scored for a baseline, to find the flaky ones.

    That is `MIN_BASELINE_TRIALS` plus the bit length of `mostly_failing_count`, the number of flaky
    cases that passed at most half of the time. Each further score at least halves the probability
    that such a case looks stable.
    """
    return MIN_BASELINE_TRIALS + mostly_failing_count.bit_length()
