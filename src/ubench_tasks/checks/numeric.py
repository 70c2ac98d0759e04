"""Checks that measure a number. With `min` or `max`, each passes or fails instead."""

from collections import Counter
from typing import ClassVar, Literal

from ubench_tasks.checks.base import Bounds, Check, Context, JsonObjectCheck
from ubench_tasks.checks.extraction_options import LabelReadingCheck
from ubench_tasks.checks.label_reading import extract_canonical_answer
from ubench_tasks.parsing.words import count_words
from ubench_tasks.records import Case, Score


class NumericCheck(Bounds, Check):
    """A check whose score is the result of `measure_reply`, or whether that is within bounds."""

    is_fraction: ClassVar[bool] = True
    """Whether the measured number lies between 0 and 1."""

    @property
    def numeric(self) -> bool:
        """Whether the score is a number instead of pass/fail: neither `min` nor `max` is set."""
        return not self.has_bounds

    @property
    def bounded(self) -> bool:
        """Whether scores lie between 0 and 1: they are fractions, or pass/fail."""
        return self.is_fraction or self.has_bounds

    @property
    def direction(self) -> int:
        """1 if higher scores are better, -1 if lower, 0 if neither; always 1 for pass/fail."""
        return super().direction if self.numeric else 1

    def measure_reply(self, context: Context) -> float | Score:
        """Return the number for the reply in `context`, or a final score such as an error.

        Subclasses must implement this.
        """
        raise NotImplementedError

    def score(self, context: Context) -> Score:
        """Measure the reply in `context`; return the number, or whether it is within bounds.

        The latter applies if the option `min` or `max` is set. A `Score` from `measure_reply`, such
        as an error, is returned unchanged.
        """
        measurement = self.measure_reply(context)
        if isinstance(measurement, Score):
            return measurement
        if self.numeric:
            return Score(float(measurement))
        violation = self.describe_bound_violation(measurement, self.name)
        return Score(not violation, violation or "")


class LengthCheck(NumericCheck):
    """The number of words, characters or lines in the reply."""

    serialized_name = "Length"
    unit: Literal["words", "characters", "lines"] = "words"

    shorthand = "unit"
    object_reading = "answer_or_json"
    default_better = "neither"
    is_fraction = False

    def measure_reply(self, context: Context) -> float:
        """Return the number of words, characters or lines in the reply of `context`.

        The option `unit` selects which. Reasoning is not counted.
        """
        if self.unit == "words":
            return count_words(context.output)
        if self.unit == "characters":
            return len(context.output)
        return len(context.output.splitlines())


class LatencyCheck(NumericCheck):
    """The seconds until the reply was complete."""

    serialized_name = "Latency"
    is_fraction = False
    default_better = "lower"
    object_reading = "all"

    def accepts_refusal(self, case: Case) -> bool:
        """Return True: a model's refusal of any `case` is scored, since it has a latency too."""
        return True

    @property
    def timed(self) -> bool:
        """True: each reply must bypass the cache and be timed."""
        return True

    def needs_complete_reply(self, context: Context) -> bool:
        """Return False, since a truncated reply has a latency too."""
        return False

    def measure_reply(self, context: Context) -> float | Score:
        """Return the seconds that the reply in `context` took, or an error if it was not timed."""
        latency_seconds = context.reply.seconds
        if latency_seconds is None:
            return Score(None, "this reply was not timed")
        return latency_seconds


class SelfConsistencyCheck(NumericCheck, LabelReadingCheck, JsonObjectCheck):
    """The fraction of a case's repeats that give its most frequent answer."""

    serialized_name = "Consistency"
    needs_repeats = True

    def measure_reply(self, context: Context) -> float | Score:
        """Return the fraction of the repeated replies to a case that have the most frequent answer.

        Answers are normalized; an empty or invalid one agrees with none. Return an error score if
        any repeat in `context` is an error, or if there are fewer than two.
        """
        for repeat_context in context.repeats:
            if repeat_context.reply.error:
                return Score(None, f"a repeat ended in an error: {repeat_context.reply.error}")
        if len(context.repeats) < 2:
            return Score(None, "the case has only one reply")
        answers = (extract_canonical_answer(repeat, self) for repeat in context.repeats)
        answer_counts = Counter(filter(None, answers))
        return max(answer_counts.values(), default=0) / len(context.repeats)
