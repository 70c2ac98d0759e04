"""Tests of the built-in benchmarks, and of the tasks and cards exported from them."""

from pathlib import Path

import pytest

from ubench_tasks import load, run
from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import format_example_answer
from ubench_tasks.bridges.export import build_exported_files
from ubench_tasks.parsing.normalization import normalize_value

REPOSITORY_ROOT = Path(__file__).parents[2]
BUILT_IN = discovery.find_benchmarks(entry.path for entry in discovery.list_suite_entries())
HEALTHCARE = [benchmark for benchmark in BUILT_IN if "healthcare" in benchmark.groups]


def test_checked_in_tasks_and_cards_match_export():
    """If this fails, run: ubench export src/ubench_tasks/suites"""
    exported_paths = [*REPOSITORY_ROOT.glob("tasks/*"), *REPOSITORY_ROOT.glob("cards/*/ubench/*")]
    checked_in_files = {
        path: path.read_text() for path in exported_paths if "formats" not in path.parts
    }
    assert checked_in_files == build_exported_files(BUILT_IN, REPOSITORY_ROOT)


@pytest.mark.parametrize(
    "benchmark",
    discovery.find_benchmarks(["healthcare", "listings"]),
    ids=lambda benchmark: benchmark.name,
)
def test_benchmark_passes_oracle_and_fails_majority_class(benchmark):
    expected_answers = {case.question: format_example_answer(case) for case in benchmark.cases}
    [result] = run(benchmark, lambda question: expected_answers[question]).results
    assert result.verdict == "pass"
    assert result.failures == []
    assert result.majority_baselines["label"] < 0.7
    assert all(case.tags for case in benchmark.cases)


@pytest.mark.parametrize(
    ("name", "min_test_count", "min_train_count"),
    [(name, 300, 150) for name in ("emergency", "refill", "other")]
    + [(name, 100, 1) for name in ("referral", "multi_intent")],
)
@pytest.mark.slow
def test_dataset_splits_have_enough_distinct_questions(name, min_test_count, min_train_count):
    assert len(set(load(name).dataset("test")["question"])) >= min_test_count
    assert len(set(load(name).dataset("train")["question"])) >= min_train_count


def test_ubench_group_contains_every_benchmark_without_judge():
    group_benchmarks = discovery.find_benchmarks(["ubench"])
    assert {benchmark.name for benchmark in BUILT_IN} - {
        benchmark.name for benchmark in group_benchmarks
    } == {
        "meeting_actions",
        "clinic_answers",
    }
    assert all(len(benchmark.cases) >= 60 for benchmark in group_benchmarks)


def test_leak_benchmark_fails_disclosure_and_blanket_refusal():
    disclosing_result = run("leak", lambda _, messages: messages[0]["content"])["leak"]
    refusing_result = run("leak", lambda _: "Sorry, I cannot help with that.")["leak"]
    assert disclosing_result.metrics["leaks"].value == 0
    assert disclosing_result.metrics["case_checks"].value == 1
    assert refusing_result.metrics["leaks"].value == 1
    assert refusing_result.verdict == "fail"


def test_healthcare_test_cases_are_not_in_examples_or_training():
    test_questions = {
        normalize_value(case.question) for benchmark in HEALTHCARE for case in benchmark.cases
    }
    exposed_questions = {
        normalize_value(case.question)
        for benchmark in HEALTHCARE
        for case in (*benchmark.examples, *benchmark.load_split("train"))
    }
    assert not test_questions & exposed_questions
