"""The reports on several recorded runs: comparison, leaderboard, trend and health."""

import pytest
from report_records import get_line_texts, get_row_texts, get_tables

from ubench_tasks import UbenchError, run
from ubench_tasks.history import comparison
from ubench_tasks.history.reader import open_history
from ubench_tasks.history.series import load_series
from ubench_tasks.reports.comparison import (
    ChangedCase,
    build_comparison_report,
    iter_changed_case_blocks,
)
from ubench_tasks.reports.health import build_health_report
from ubench_tasks.reports.leaderboard import build_leaderboard_report
from ubench_tasks.reports.trend import iter_trend_blocks


@pytest.fixture
def record_run(write_benchmark):
    """Record a run of cases that expect the label "a", to which the model gives `labels`."""

    def record_run(run_id, labels, system="Route it.", model_name="model"):
        def answer_question(messages):
            return labels[int(messages[-1]["content"].removeprefix("q"))]

        answer_question.__qualname__ = answer_question.__name__ = model_name
        rows = [
            {"id": f"c{index}", "question": f"q{index}", "answer": "a"}
            for index in range(len(labels))
        ]
        write_benchmark(rows, checks=["equals"], system=system)
        return run("mine", answer_question, run_id=run_id)

    return record_run


def compare_runs(run_a, run_b, check_name=None, max_cases=5):
    with open_history() as history:
        report = build_comparison_report(history, run_a, run_b, check_name, max_cases)
        return list(report.build_blocks())


def build_leaderboard_blocks(max_entries=None):
    with open_history() as history:
        return list(build_leaderboard_report(history, [], None, max_entries).build_blocks())


def build_trend_blocks():
    with open_history() as history:
        return list(iter_trend_blocks(load_series(history, [], None)))


def test_comparison_lists_difference_and_limits_changed_cases(record_run):
    tables = get_tables(compare_runs(record_run("r1", "aaab"), record_run("r2", "bbaa"), None, 1))
    [difference_row] = get_row_texts(tables["benchmark"])
    assert difference_row[:6] == ["mine", "equals", "4", "75.0%", "50.0%", "-25.0%"]
    assert difference_row[7] == "1 / 2"
    assert get_row_texts(tables["worse (1 of 2)"])[0][:3] == ["c0\nq0", "a", "PASS\na"]
    assert get_row_texts(tables["better (1 of 1)"])[0][0] == "c3\nq3"


def test_changed_case_without_attempt_in_first_run_is_shown_as_not_run(record_run):
    run_a = record_run("r1", "a")
    run_b = record_run("r2", "ab")
    with open_history() as history:
        [difference] = comparison.compare_runs(history, run_a, run_b).differences
        changed_cases = [ChangedCase(difference, "worse", "c1")]
        _, table = iter_changed_case_blocks(history, run_a, run_b, changed_cases)
    assert get_row_texts(table)[0][:3] == ["c1\nq1", "a", "not run"]


def test_comparison_shows_diff_of_prompt(record_run):
    blocks = compare_runs(
        record_run("r1", "a", "Old.\nSame."), record_run("r2", "a", "New.\nSame.")
    )
    assert get_line_texts(blocks)[2:6] == [
        "mine the prompt, from A to B",
        "-system: Old.",
        "+system: New.",
        " Same.",
    ]


def test_comparison_names_cases_that_are_not_compared(record_run):
    line_texts = get_line_texts(compare_runs(record_run("r1", "a"), record_run("r2", "aa")))
    assert line_texts[2].startswith("Not compared: mine")


def test_comparison_rejects_unknown_check(record_run):
    recorded_run = record_run("r1", "a")
    with pytest.raises(UbenchError, match="check 'equal'"):
        compare_runs(recorded_run, recorded_run, "equal")


def test_leaderboard_ranks_models_and_explains_tie(record_run):
    record_run("r1", "ab", model_name="weak")
    record_run("r2", "aa", model_name="strong")
    blocks = build_leaderboard_blocks()
    rows = get_row_texts(get_tables(blocks)["rank"])
    assert [(row[0], row[3]) for row in rows] == [("1", "100.0%"), ("2 ≈ 1", "50.0%")]
    assert get_line_texts(blocks)[-1].startswith("≈ 1: the paired test")
    assert "rank (1 of 2)" in get_tables(build_leaderboard_blocks(max_entries=1))


def test_leaderboard_counts_runs_on_other_cases(record_run):
    record_run("r1", "aa")
    record_run("r2", "a")
    assert get_line_texts(build_leaderboard_blocks()) == [
        "mine equals, over 1 case",
        "Not ranked: runs on other cases or checks (1).",
    ]


def test_leaderboard_without_runs_says_so():
    assert get_line_texts(build_leaderboard_blocks()) == ["No complete run is recorded yet."]


def test_trend_of_single_run_has_singular_heading(record_run):
    record_run("r1", "a")
    assert get_line_texts(build_trend_blocks()) == ["mine equals, in the last 1 complete run"]


def test_trend_has_line_per_prompt_and_break_at_new_cases(record_run):
    record_run("r1", "ab", "One.")
    record_run("r2", "aa", "Two.")
    record_run("r3", "aaab", "Two.")
    _, chart = build_trend_blocks()
    values_by_line = [[point.value for point in points] for points in chart.series.values()]
    assert values_by_line == [[0.5], [1, 0.75]]
    assert list(chart.breaks.values()) == ["the cases have changed"]


def test_health_classifies_cases(record_run):
    for run_index, labels in enumerate(["aba", "abb", "aba"]):
        record_run(f"r{run_index}", labels)
    with open_history() as history:
        report = build_health_report(history, [], None, None)
    assert get_line_texts(report.build_blocks()) == [
        "mine equals, in 3 runs of 1 model or prompt",
        "The best entry passes 66.7%: within the useful band (60% to 70% is useful).",
    ]
    assert get_row_texts(get_tables(report.build_blocks())["cases that"]) == [
        ["never fail", "1", "c0"],
        ["always fail", "1", "c1"],
        ["are flaky", "1", "c2"],
    ]
    assert [row["finding"] for row in report.build_rows()] == ["never_fail", "always_fail", "flip"]
