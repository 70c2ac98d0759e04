"""`diff_case_scores` classifies each case as worse, better, changed or unchanged."""

from math import nan
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.records.score_diff import ERROR_SCORE, ScoreDiff, diff_case_scores

SCORES = st.dictionaries(st.sampled_from("abcdef"), st.floats(0, 1) | st.just(ERROR_SCORE))


@pytest.mark.parametrize(
    ("old_score", "new_score", "direction", "worst_score", "expected"),
    [
        (1, 0, 1, 0, "worse"),
        (0, 1, -1, 1, "worse"),
        (1, 2 / 3, 1, 0, "worse"),
        (9, 5, -1, None, "better"),
        (9, 5, 0, None, "changed"),
        (1, ERROR_SCORE, 1, 0, "worse"),
        (0, ERROR_SCORE, 1, 0, None),
        (ERROR_SCORE, 1, -1, 1, None),
        (5, ERROR_SCORE, 1, None, "worse"),
        (ERROR_SCORE, 5, 0, None, "better"),
        (nan, 0, 1, 0, None),
        (0.3, 0.1 + 0.2, -1, 1, None),
    ],
)
def test_diff_case_scores_classifies_change(old_score, new_score, direction, worst_score, expected):
    diff = diff_case_scores(
        {"a": old_score}, {"a": new_score, "new": 0}, direction=direction, worst_score=worst_score
    )
    assert diff == ScoreDiff(**{expected: ["a"]} if expected else {})


@given(SCORES, SCORES, st.sampled_from([0, None]), st.booleans())
def test_swapping_the_runs_swaps_worse_and_better(scores_a, scores_b, worst_score, is_timed):
    options = {"direction": 1, "worst_score": worst_score, "is_timed": is_timed}
    forward_diff = diff_case_scores(scores_a, scores_b, **options)
    backward_diff = diff_case_scores(scores_b, scores_a, **options)
    assert set(forward_diff.worse) == set(backward_diff.better)
    assert set(forward_diff.better) == set(backward_diff.worse)


def sample_latencies(seed, factor=1):
    rng = Random(seed)
    return {f"c{index}": factor * rng.lognormvariate(0, 0.3) for index in range(40)}


def diff_latencies(old_scores, new_scores):
    return diff_case_scores(old_scores, new_scores, direction=-1, worst_score=None, is_timed=True)


def test_timing_noise_is_rarely_a_change():
    diffs = [
        diff_latencies(sample_latencies(seed), sample_latencies(seed + 1)) for seed in range(200)
    ]
    assert sum(diff != ScoreDiff() for diff in diffs) <= 6


def test_slowdown_of_all_cases_is_worse():
    assert len(diff_latencies(sample_latencies(0), sample_latencies(1, factor=3)).worse) >= 38


def test_timing_outlier_is_worse():
    assert diff_latencies(sample_latencies(0), sample_latencies(1) | {"c3": 9}).worse == ["c3"]
