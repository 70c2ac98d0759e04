"""Training, validation and test cases are disjoint."""

import pytest
from tuning_cases import make_case_rows

from ubench_tasks import load
from ubench_tasks.tuning.splits import load_splits, split_benchmarks


def test_split_benchmarks_keeps_an_origin_on_one_side(write_trainable_benchmark):
    train_rows = make_case_rows(40, seed=1)
    write_trainable_benchmark([row | {"origin": i // 4} for i, row in enumerate(train_rows)])
    distinct_validation_sets = set()
    for seed in range(5):
        [split] = split_benchmarks([load("mine")], [], seed)
        validation_origins = {case.origin for case in split.validation.cases}
        assert len(validation_origins) == 2
        assert len(split.training_clusters) == 8
        assert validation_origins.isdisjoint(case.origin for case in split.training_cases)
        distinct_validation_sets.add(frozenset(validation_origins))
    assert len(distinct_validation_sets) > 1


@pytest.mark.parametrize(
    "duplicate_fields",
    [
        {"question": "WHERE is my parcel, which I ordered from you last week?", "answer": "b"},
        {"question": "Where is my parcel, which I ordered from you last week, then?"},
        {"question": "No sign of the box yet.", "origin": "parcel"},
    ],
    ids=["same text", "near-duplicate", "same origin"],
)
def test_split_benchmarks_excludes_cluster_that_overlaps_a_test_case(
    write_trainable_benchmark, duplicate_fields, caplog
):
    test_question = "Where is my parcel, which I ordered from you last week?"
    test_rows = [{"id": "parcel", "question": test_question, "answer": "a"}]
    duplicate_row = {"answer": "a", "origin": "duplicates"} | duplicate_fields
    paraphrase_row = duplicate_row | {"question": "Has it been posted?", "answer": "a"}
    write_trainable_benchmark([*make_case_rows(9, 1), duplicate_row, paraphrase_row], test_rows)

    [split] = split_benchmarks([load("mine")], [], seed=0)

    excluded_questions = [case.question for case in split.excluded_cases]
    assert excluded_questions == [duplicate_row["question"], paraphrase_row["question"]]
    assert len(split.training_cases) + len(split.validation.cases) == 9
    assert "excluded 2 of 11" in caplog.text
    assert "train.jsonl:10" in caplog.text
    assert "mine.jsonl:1" in caplog.text


def test_load_splits_partitions_the_training_cases(write_trainable_benchmark):
    write_trainable_benchmark()
    datasets = load_splits("mine")
    case_ids = [*datasets["train"]["id"], *datasets["validation"]["id"]]
    assert sorted(case_ids) == sorted(case.id for case in load("mine").load_split("train"))
