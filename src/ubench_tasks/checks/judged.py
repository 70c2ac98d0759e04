"""The base class of checks that send questions about a reply to judges and combine their votes."""

from collections.abc import Callable, Mapping, Sequence
from copy import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import Field, PrivateAttr

from ubench_tasks.checks.answer_fields import ObjectReading
from ubench_tasks.checks.base import Check, Context
from ubench_tasks.checks.judge_provider import DEFAULT_JUDGE, JudgeAdjustment
from ubench_tasks.files.project import CALIBRATION_FILENAME, get_sibling_path
from ubench_tasks.files.validation import TextList
from ubench_tasks.records import Case, Judgement, JudgeQuestion, Score
from ubench_tasks.stats.calibrator import Calibrator, compute_logit, compute_sigmoid

YES_NO = ("yes", "no")
PASS_PROBABILITY = 0.5
"""The probability of "yes" from which a verdict is a pass."""
_GRADE_DECIMALS = 4

type _JudgementsByVoter = dict[str, list[Judgement]]
"""The judgements on one reply's questions, by voter. A voter is one repeat of one judge."""


class Vote(NamedTuple):
    """The verdict of one judge on one reply, and the grade behind it."""

    passed: bool
    grade: float


def get_yes_probability(judgement: Judgement) -> float:
    """Return the probability that `judgement` gives to "yes"."""
    return judgement.probabilities["yes"]


def replace_yes_logit(judgement: Judgement, yes_logit: float) -> Judgement:
    """Return `judgement` with the choice and probabilities that follow from `yes_logit`."""
    yes_probability = compute_sigmoid(yes_logit)
    return replace(
        judgement,
        choice="no" if yes_probability < PASS_PROBABILITY else "yes",
        probabilities={"yes": yes_probability, "no": 1 - yes_probability},
    )


def _remove_bias(judgement: Judgement, bias: float | None) -> Judgement:
    """Return `judgement` with `bias` subtracted from its log-odds of "yes".

    Return it unchanged if `bias` is None or the judgement is an error.
    """
    if bias is None or judgement.error:
        return judgement
    return replace_yes_logit(judgement, compute_logit(get_yes_probability(judgement)) - bias)


class JudgedCheck(Check):
    """A check whose score is a jury's verdict, or with `measure`, the mean of its grades."""

    judges: TextList = []
    repeats: int = Field(default=1, ge=1, le=25)
    combine: Literal["majority", "all", "any"] = "majority"
    measure: bool = False
    _benchmark_path: Path | None = PrivateAttr(default=None)
    # A closure keeps the cases out of pydantic's comparison and deep copy of private attributes.
    _get_cases: Callable[[], Sequence[Case]] = PrivateAttr(default=tuple)

    object_reading: ClassVar[ObjectReading] = "answer_or_json"

    def bind_benchmark(self, benchmark_path: Path, cases: Sequence[Case]) -> list[Path]:
        """Store `benchmark_path` and `cases` on this check, for calibration and bias estimation.

        Return a list with the benchmark's calibration file, or an empty list if there is none.
        """
        self._benchmark_path = benchmark_path
        self._get_cases = lambda: cases
        calibration_path = get_sibling_path(benchmark_path, CALIBRATION_FILENAME)
        return [calibration_path] if calibration_path.exists() else []

    @property
    def benchmark_path(self) -> Path | None:
        """The path of the benchmark file that defines this check, or None before that is loaded."""
        return self._benchmark_path

    @property
    def cases(self) -> Sequence[Case]:
        """The benchmark's cases that are bound to this check, to estimate a judge's yes/no bias."""
        return self._get_cases()

    def copy_with_cases(self, cases: Sequence[Case]) -> Self:
        """Return a copy of this check that estimates the bias of a judge from `cases`."""
        check_copy = self.model_copy()
        check_copy._get_cases = lambda: cases
        return check_copy

    @property
    def numeric(self) -> bool:
        """Whether the option `measure` is set, which makes the score a number, not pass/fail.

        That number is the judges' mean grade from 0 to 1.
        """
        return self.measure

    @property
    def judge_names(self) -> Sequence[str]:
        """The names in the option `judges`, or else [""], which stands for the run's judge."""
        return self.judges or [DEFAULT_JUDGE]

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return the questions that each judge is asked about the reply in `context`.

        Subclasses implement this.
        """
        raise NotImplementedError

    def compute_vote(self, judgements: Sequence[Judgement], context: Context) -> Vote:
        """Combine one judge's yes/no `judgements` on a reply into a `Vote`: passed, and a grade.

        By default any "yes" passes, the grade is the highest probability of "yes", and `context` is
        unused.
        """
        passed = any(judgement.choice == "yes" for judgement in judgements)
        return Vote(passed, max(map(get_yes_probability, judgements)))

    def select_deciding_judgement(
        self, judgements: Sequence[Judgement], context: Context
    ) -> Judgement | None:
        """Return the one of a judge's `judgements` that determines its vote; by default, None.

        The calibrator, a model fitted to labelled replies, takes that judgement's features as
        input. For None, it takes only the judge's numeric grade.
        """
        return None

    def explain_failure(
        self, voter_name: str, judgements: Sequence[Judgement], context: Context
    ) -> str:
        """Return a failure reason, "NAME says CHOICE. REASON", from the first of `judgements`.

        NAME is `voter_name`, the judge that gave them. `context` is for subclasses.
        """
        return f"{voter_name} says {judgements[0].choice}. {judgements[0].reason}".strip()

    def score_without_questions(self, context: Context) -> Score:
        """Score a reply in `context` that yields no question for a judge; by default, fail it."""
        return Score(False, "the reply has no words")

    def score_all(self, contexts: Sequence[Context]) -> list[Score]:
        """Ask each judge the questions on all `contexts`, and return one combined score for each.

        Each judge's yes/no bias is removed, and any calibrator that was fitted to labelled replies
        is applied. A context without questions goes to `score_without_questions` instead.
        """
        questions_by_context = list(map(self.build_questions, contexts))
        if not any(questions_by_context):
            return list(map(self.score_without_questions, contexts))
        adjustment = contexts[0].judges.get_adjustment(self)
        judgements_by_context = self._collect_judgements(contexts, questions_by_context, adjustment)
        return [
            self._combine_votes(judgements_by_voter, context, adjustment.calibrator)
            if questions
            else self.score_without_questions(context)
            for context, questions, judgements_by_voter in zip(
                contexts, questions_by_context, judgements_by_context, strict=True
            )
        ]

    def _collect_judgements(
        self,
        contexts: Sequence[Context],
        questions_by_context: Sequence[Sequence[JudgeQuestion]],
        adjustment: JudgeAdjustment,
    ) -> list[_JudgementsByVoter]:
        """Send `questions_by_context` to each judge in one batch per repeat; return the answers.

        The result has one dict for each of `contexts`, keyed by judge and repeat. The biases in
        `adjustment` are subtracted from the judgements.
        """
        all_questions = [question for questions in questions_by_context for question in questions]
        judgements_by_context: list[_JudgementsByVoter] = [{} for _ in contexts]
        for judge_name in self.judge_names:
            bias = adjustment.biases.get(judge_name)
            for repeat_index in range(self.repeats):
                voter_name, judgements = contexts[0].judges.request_judgements(
                    judge_name, all_questions, repeat_index
                )
                if self.repeats > 1:
                    voter_name += f" #{repeat_index + 1}"
                unbiased_judgements = (_remove_bias(judgement, bias) for judgement in judgements)
                for questions, judgements_by_voter in zip(
                    questions_by_context, judgements_by_context, strict=True
                ):
                    judgements_by_voter[voter_name] = list(
                        islice(unbiased_judgements, len(questions))
                    )
        return judgements_by_context

    def _combine_votes(
        self,
        judgements_by_voter: _JudgementsByVoter,
        context: Context,
        calibrator: Calibrator | None,
    ) -> Score:
        """Combine `judgements_by_voter` into a score for `context`; a voter is one judge's repeat.

        The option `combine` sets how many votes must pass, unless `calibrator` predicts the
        verdict. With the option `measure`, the value is the grade from 0 to 1 instead. A voter's
        error makes the score an error, unless its vote could not have changed the score.
        """
        judge_log, errors_by_voter = _collect_logs_and_errors(judgements_by_voter)
        votes_by_voter = {
            voter_name: self.compute_vote(judgements, context)
            for voter_name, judgements in judgements_by_voter.items()
            if voter_name not in errors_by_voter
        }
        required_count = self._count_required_votes(len(judgements_by_voter))
        pass_count = sum(vote.passed for vote in votes_by_voter.values())
        are_errors_decisive = pass_count < required_count <= pass_count + len(errors_by_voter)
        if errors_by_voter and (self.measure or calibrator or are_errors_decisive):
            reason = "; ".join(f"{voter}: {error}" for voter, error in errors_by_voter.items())
            return Score(None, reason, log=judge_log)

        grade = fmean(vote.grade for vote in votes_by_voter.values())
        passed = pass_count >= required_count
        features = self._build_features(grade, votes_by_voter, judgements_by_voter, context)
        reason = "; ".join(
            self.explain_failure(voter_name, judgements_by_voter[voter_name], context)
            for voter_name, vote in votes_by_voter.items()
            if not vote.passed
        )
        if calibrator:
            grade = calibrator.predict_probability(features)
            passed = grade >= PASS_PROBABILITY
            if passed:
                reason = ""
            elif not reason:
                reason = f"the fit of its judges gives it only {grade:.2f}"
        grade = round(grade, _GRADE_DECIMALS)
        return Score(
            grade if self.measure else passed,
            reason,
            grade,
            {voter_name: vote.passed for voter_name, vote in votes_by_voter.items()},
            judge_log,
            features=() if errors_by_voter else features,
        )

    def _count_required_votes(self, voter_count: int) -> int:
        """Return how many of `voter_count` votes must be passes under the option `combine`.

        That is all for "all", 1 for "any", and more than half for "majority".
        """
        return {"all": voter_count, "any": 1, "majority": voter_count // 2 + 1}[self.combine]

    def _build_features(
        self,
        mean_grade: float,
        votes_by_voter: Mapping[str, Vote],
        judgements_by_voter: _JudgementsByVoter,
        context: Context,
    ) -> tuple[float, ...]:
        """Return the input vector of the fitted classifier that predicts whether `context` passes.

        It starts with the log-odds of `mean_grade`, the judges' mean rating from 0 to 1. For each
        voter (one repeat of one judge), it then has the judge model's raw scores for the deciding
        answer in `judgements_by_voter`, or else the log-odds of the rating in `votes_by_voter`.
        """
        features = [compute_logit(mean_grade)]
        for voter_name, vote in votes_by_voter.items():
            judgement = self.select_deciding_judgement(judgements_by_voter[voter_name], context)
            if judgement and judgement.features:
                features += judgement.features
            else:
                features.append(compute_logit(vote.grade))
        return tuple(features)


def _collect_logs_and_errors(
    judgements_by_voter: _JudgementsByVoter,
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the log lines in `judgements_by_voter`, and each voter's last error if it had any.

    A voter is one repeat of one judge. Each line is prefixed with its name.
    """
    log_lines: list[str] = []
    errors_by_voter = {}
    for voter_name, judgements in judgements_by_voter.items():
        for judgement in judgements:
            log_lines += (f"{voter_name}: {line}" for line in judgement.log)
            if judgement.error:
                errors_by_voter[voter_name] = judgement.error
    return tuple(log_lines), errors_by_voter
