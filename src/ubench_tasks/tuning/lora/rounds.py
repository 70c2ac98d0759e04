"""Decides which rounds of training are kept, and how much the next one trains."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, pstdev

from ubench_tasks.tuning.lora.state import TrainingRound

_MIN_SAMPLE_FRACTION = 1 / 3


def get_rank_key(training_round: TrainingRound) -> tuple[bool, float]:
    """Return the sort key of `training_round`: whether its validation passed, then its score."""
    return training_round.verdict == "pass", training_round.score


def select_kept_rounds(rounds: Sequence[TrainingRound]) -> list[TrainingRound]:
    """Return the `rounds` of training whose weights later rounds build on, in order.

    Round 0, the base model, is not among them. A validation score is noisy, and a later round has
    trained more. So a round is kept unless it is clearly worse than the best one before it.
    """
    kept_rounds: list[TrainingRound] = []
    for training_round in rounds[1:]:
        if not kept_rounds or not _is_worse(training_round, max(kept_rounds, key=get_rank_key)):
            kept_rounds.append(training_round)
    return kept_rounds


def _is_worse(later_round: TrainingRound, top_round: TrainingRound) -> bool:
    """Return whether the validation result of `later_round` is worse than that of `top_round`.

    If either passes its gates, passing and then the score decide. Otherwise the mean drop in score,
    paired by validation case, must exceed its standard error.
    """
    if "pass" in (later_round.verdict, top_round.verdict):
        return get_rank_key(later_round) < get_rank_key(top_round)
    score_drops = [
        top_score - later_score
        for top_score, later_score in zip(
            top_round.cluster_scores, later_round.cluster_scores, strict=True
        )
    ]
    return fmean(score_drops) > pstdev(score_drops) / sqrt(len(score_drops))


def get_sample_fraction(earlier_rounds: Sequence[TrainingRound]) -> float:
    """Return the fraction of the cases to train on in the training round after `earlier_rounds`.

    It is twice the validation error rate of the last round not discarded as worse, clamped to
    between 1/3 and 1. It is 1 if only round 0, the base model, precedes.
    """
    kept_rounds = select_kept_rounds(earlier_rounds)
    if not kept_rounds:
        return 1
    return min(max(2 * (1 - kept_rounds[-1].score), _MIN_SAMPLE_FRACTION), 1)


def get_lr_scale(earlier_rounds: Sequence[TrainingRound]) -> float:
    """Return the factor on the learning rate for the training round after `earlier_rounds`.

    It is twice the last kept round's validation error rate, clamped to between 1/3 and 1 (1 at
    first), and then halved for each round that was discarded as worse. At the full rate, a model
    that knows most of its task gets worse.
    """
    rollback_count = len(earlier_rounds) - 1 - len(select_kept_rounds(earlier_rounds))
    return get_sample_fraction(earlier_rounds) / 2.0**rollback_count
