"""The filters of a run select benchmarks, checks and cases."""

import pytest

from ubench_tasks import UbenchError, run

CASES = [
    {"id": "a", "category": "Short", "source": "logs", "filter": "one, two"},
    {"id": "b", "category": "long", "filter": ["two"], "tags": "hard", "block": "False"},
    {"id": "c", "category": "short", "block": "true"},
]


@pytest.fixture
def run_selection(write_benchmark):
    """Return a function that runs `CASES` with filters, and returns the ids of those that ran."""
    write_benchmark([case | {"question": case["id"], "answer": "x"} for case in CASES])

    def list_case_ids(**selection):
        return [attempt.case.id for attempt in run("mine", str, **selection)["mine"].attempts]

    return list_case_ids


@pytest.mark.parametrize(
    ("selection", "expected_ids"),
    [
        ({}, ["a", "b"]),
        ({"include_blocked": True}, ["a", "b", "c"]),
        ({"category": "SHORT"}, ["a"]),
        ({"filter": "two"}, ["a", "b"]),
        ({"filter": "two", "source": "logs"}, ["a"]),
        ({"tag": "hard"}, ["b"]),
        ({"case": ["b", "a"], "limit": 1}, ["a"]),
    ],
)
def test_case_filters_select_matching_cases(run_selection, selection, expected_ids):
    assert run_selection(**selection) == expected_ids


def test_misspelled_filter_value_is_rejected_with_a_suggestion(run_selection):
    with pytest.raises(UbenchError, match="did you mean 'short'"):
        run_selection(category="shrot")


def test_selection_of_only_a_blocked_case_is_rejected(run_selection):
    with pytest.raises(UbenchError, match="nothing to run"):
        run_selection(case="c")


@pytest.mark.parametrize(
    ("phase", "expected_checks"),
    [
        ("write", ["length", "levenshtein"]),
        ("merge", ["label", "levenshtein"]),
        ("deploy", ["label", "length", "levenshtein", "json"]),
    ],
)
def test_phase_selects_its_checks(write_benchmark, phase, expected_checks):
    checks = ["label", "length", "levenshtein", {"json": {"phases": "deploy"}}]
    write_benchmark(checks=checks, gates={"levenshtein": 0.5})
    assert list(run("mine", str, phase=phase)["mine"].metrics) == expected_checks


def test_phase_without_any_gate_is_rejected(write_benchmark):
    write_benchmark(checks=["format", {"label": {"phases": "deploy"}}], gates={"label": 1})
    with pytest.raises(UbenchError, match="leaves nothing to run"):
        run("mine", str, phase="merge")
