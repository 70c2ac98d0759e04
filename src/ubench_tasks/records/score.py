"""The scores that checks and judges give a reply, and the attempt that contains them."""

from collections.abc import Iterable, Mapping
from copy import replace
from dataclasses import dataclass, field
from typing import Annotated, Literal

from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records.case import Case
from ubench_tasks.records.message import Message, Reply
from ubench_tasks.redaction import SECRETS

MAX_EXTRACTED_LENGTH = 200
"""The most characters of `Score.extracted` that an attempt stores."""
NOTHING_EXTRACTED = "(nothing)"
"""How reports show an empty `Score.extracted`."""


@dataclass(frozen=True, slots=True)
class JudgeQuestion:
    """A prompt for a judge: the instruction `task`, the `text` to judge, and its `choices`."""

    task: str
    text: str
    choices: tuple[str, ...]
    nli_pair: tuple[str, ...] = ()
    """The two texts of a question about entailment, for an NLI model."""
    is_one_way: bool = False
    """Whether only the first text of `nli_pair` must entail the second."""
    grade_key: str = ""
    """A reply may instead give a grade from 0 to 1 under this key. Above 0.5, it means yes."""
    swapped_text: str = ""
    """`text` with its two sides swapped, if their order should not matter."""


@dataclass(frozen=True, slots=True)
class Judgement:
    """A judge's answer to a `JudgeQuestion`."""

    choice: str = ""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    """The probability of each choice."""
    reason: str = ""
    error: str = ""
    log: tuple[str, ...] = ()
    """The judge's raw output at each try."""
    features: tuple[float, ...] = ()
    """The model's raw scores behind `probabilities`, for a calibrator."""


@dataclass(frozen=True, slots=True)
class Score:
    """One check's score of one reply.

    A boolean `value` asserts and a number measures. None is an error, which `reason` describes. A
    numeric check gives False for a reply that has no complete answer to measure.
    """

    value: bool | float | None
    reason: str = ""
    grade: float | None = None
    """The number behind a judge's verdict."""
    votes: Mapping[str, bool] | None = None
    """The verdict of each judge, by name."""
    log: tuple[str, ...] = ()
    """The raw output of the judges."""
    label: str | None = None
    """The predicted label, for a metric that is not a mean of scores."""
    features: tuple[float, ...] = field(default=(), compare=False)
    """The inputs of the judges' calibrator. They are not stored."""
    is_skipped: bool = False
    """Whether the check found that it does not apply. An `Attempt` lists it under `skipped`."""
    skipped_parts: tuple[tuple[str, str], ...] = ()
    """The name and the reason of each per-case check that was skipped."""
    extracted: str | None = None
    """The answer that the check extracted from the reply, or "" if it found none. It is None for a
    check without an extraction stage."""

    @property
    def is_error(self) -> bool:
        """Whether the check applied, but could not produce a value."""
        return self.value is None and not self.is_skipped

    @property
    def texts(self) -> tuple[str, ...]:
        """Every text that may quote the reply: the reason, label, extracted answer and log."""
        return (self.reason, self.label or "", self.extracted or "", *self.log)

    def truncate_extracted(self) -> Score:
        """Return this score with at most `MAX_EXTRACTED_LENGTH` characters in `extracted`.

        Secrets are redacted first, because a truncated secret would not be recognized.
        """
        if self.extracted is None or len(self.extracted) <= MAX_EXTRACTED_LENGTH:
            return self
        extracted = SECRETS.redact_text(self.extracted)
        if len(extracted) > MAX_EXTRACTED_LENGTH:
            extracted = f"{extracted[: MAX_EXTRACTED_LENGTH - 1]}…"
        return replace(self, extracted=extracted)

    def redact_secrets(self) -> Score:
        """Return this score without secrets in its reason, log, label and extracted answer."""
        return replace(
            self,
            reason=SECRETS.redact_text(self.reason),
            log=tuple(map(SECRETS.redact_text, self.log)),
            label=self.label and SECRETS.redact_text(self.label),
            extracted=self.extracted and SECRETS.redact_text(self.extracted),
        )


@dataclass(frozen=True, slots=True)
class Attempt:
    """A case, its reply, and the score of each check that applies, by check name."""

    case: Case
    reply: Reply
    scores: Mapping[str, Score]
    failed_checks: tuple[str, ...] = ()
    """The names of the checks that failed or ended in an error."""
    prompt: tuple[Message, ...] = ()
    """The messages that were sent, if they were more than the prompt prefix and the question."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The reason of each check that skipped the attempt. Such a check is not in `scores`."""

    @property
    def has_error(self) -> bool:
        """Whether the reply or any score is an error."""
        return self.reply.error is not None or any(score.is_error for score in self.scores.values())

    @property
    def extracted(self) -> dict[str, str]:
        """By check name, the answer that each check with an extraction stage found, or ""."""
        return {
            check_name: score.extracted
            for check_name, score in self.scores.items()
            if score.extracted is not None
        }

    @property
    def outcome(self) -> Literal["pass", "fail", "error"]:
        """The outcome over all checks: "error", "fail" or "pass", in that order of precedence.

        It is "error" if the reply or any score is an error.
        """
        if self.has_error:
            return "error"
        return "fail" if self.failed_checks else "pass"


@dataclass(frozen=True)
class Scale:
    """How a check's scores are interpreted."""

    numeric: Annotated[bool, JsonKey("numeric")]
    """Whether the scores are numbers, not booleans."""
    bounded: Annotated[bool, JsonKey("bounded")]
    """Whether the scores lie between 0 and 1."""
    higher_is_better: Annotated[bool, JsonKey("higher_is_better")]

    @property
    def worst_score(self) -> float | None:
        """The worst score: 0 if higher is better, else 1; None if the scale is unbounded."""
        return float(not self.higher_is_better) if self.bounded else None

    def lacks_value(self, score: Score) -> bool:
        """Return whether `score` has no usable value: None, or False on a numeric scale.

        None is an error or a skip. A numeric check gives False if there was no answer to measure.
        """
        return score.value is None or (score.value is False and self.numeric)

    def get_effective_value(self, score: Score) -> float | None:
        """Return the value of `score` as the float with which it enters a mean.

        An error, or a numeric check with nothing to measure, counts as the scale's worst score,
        which is None if the scale is unbounded.
        """
        return self.worst_score if self.lacks_value(score) else float(score.value or 0)


def group_attempts_by_case(
    attempts: Iterable[Attempt], *, merge_variants: bool = False
) -> dict[str, list[Attempt]]:
    """Group `attempts` by case id, in order of first appearance.

    With `merge_variants`, the attempts of a perturbed variant go under its original case.
    """
    attempts_by_case: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        case = attempt.case
        case_id = case.variant_of if merge_variants and case.variant_of else case.id
        attempts_by_case.setdefault(case_id, []).append(attempt)
    return attempts_by_case
