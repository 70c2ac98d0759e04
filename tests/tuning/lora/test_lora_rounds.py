"""A round of training is rolled back only if it is worse by more than noise."""

import pytest

from ubench_tasks.tuning.lora.rounds import select_kept_rounds
from ubench_tasks.tuning.lora.state import TrainingRound


def make_round(round_number, cluster_scores):
    return TrainingRound(
        number=round_number,
        case_count=1,
        step_count=1,
        mean_loss=0,
        score=sum(cluster_scores) / len(cluster_scores),
        verdict="fail",
        run_id="",
        training_seconds=1,
        seconds_per_reply=1,
        failure_rates={},
        cluster_scores=cluster_scores,
    )


@pytest.mark.parametrize(
    ("lost_count", "gained_count", "expected_number"),
    [(6, 4, 2), (9, 1, 1)],
    ids=["within noise", "worse"],
)
def test_select_kept_rounds_drops_only_a_round_worse_than_noise(
    lost_count, gained_count, expected_number
):
    first_scores = [1] * 50 + [0] * 50
    unchanged_scores = first_scores[lost_count : 100 - gained_count]
    second_scores = [0] * lost_count + unchanged_scores + [1] * gained_count
    rounds = [make_round(0, [0] * 100), make_round(1, first_scores), make_round(2, second_scores)]
    assert select_kept_rounds(rounds)[-1].number == expected_number
