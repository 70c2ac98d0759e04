"""The interface through which a judged check reaches the judges. `judges.client` implements it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Judgement, JudgeQuestion
from ubench_tasks.stats.calibrator import Calibrator

if TYPE_CHECKING:
    from ubench_tasks.checks.judged import JudgedCheck

DEFAULT_JUDGE = ""
"""The judge name that stands for the judge of the run."""


@dataclass(frozen=True)
class JudgeAdjustment:
    """The corrections that a judged check applies to raw judgements."""

    biases: Mapping[str, float] = field(default_factory=dict)
    """By judge name, the log-odds of "yes" at which that judge is undecided."""
    calibrator: Calibrator | None = None


class JudgeProvider:
    """Provides the judges of a run. This base class has none."""

    def request_judgements(
        self, judge_name: str, questions: Sequence[JudgeQuestion], repeat_index: int
    ) -> tuple[str, list[Judgement]]:
        """Return the display name of the judge `judge_name`, and its answer to each of `questions`.

        `repeat_index` distinguishes repeated requests in the cache. This base class raises
        `UbenchError`.
        """
        raise UbenchError("this check needs a judge")

    def get_adjustment(self, check: JudgedCheck) -> JudgeAdjustment:
        """Return the corrections to the raw judgements of `check`; in this base class, none.

        They are each judge's bias in log-odds, and a calibrator that maps judgements to a
        probability of passing.
        """
        return JudgeAdjustment()


NO_JUDGES = JudgeProvider()
