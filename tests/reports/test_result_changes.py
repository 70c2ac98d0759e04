"""Changes between two results, and their replies side by side with differences highlighted."""

from copy import replace

import pytest
from report_records import (
    BOOLEAN_CHECK,
    NUMERIC_CHECK,
    get_cell_text,
    get_line_texts,
    get_row_texts,
    get_tables,
    make_attempt,
    make_errored_attempt,
    make_result,
    make_run,
)

from ubench_tasks.records import Score
from ubench_tasks.reports.highlighting import mark_claims, mark_differences
from ubench_tasks.reports.result_changes import (
    find_changed_cases,
    format_metric_changes,
    iter_change_blocks,
)
from ubench_tasks.reports.side_by_side import build_side_by_side_cells


def get_marked_texts(spans):
    return [span.text for span in spans if span.style == "marked"]


def find_changed_ids(old_result, new_result):
    return {
        change_kind: [attempt.case.id for attempt in attempts]
        for change_kind, attempts in find_changed_cases(old_result, new_result).items()
    }


def make_numeric_attempt(value, check_name="length"):
    return make_attempt(scores={check_name: Score(value)})


def test_find_changed_cases_groups_by_kind_of_change():
    new_attempts = [make_attempt("c0", "b"), make_attempt("c1"), make_attempt("c2")]
    assert find_changed_ids(make_result(), make_result(new_attempts)) == {
        "worse": ["c0"],
        "better": ["c1"],
        "new or edited": ["c2"],
    }


def test_find_changed_cases_does_not_call_edited_case_worse():
    new_result = make_result([make_attempt("c0", expected="b")])
    assert find_changed_ids(make_result(), new_result) == {"new or edited": ["c0"]}


def test_find_changed_cases_does_not_compare_edited_check():
    new_result = make_result(checks={"equals": replace(BOOLEAN_CHECK, definition_hash="edited")})
    assert find_changed_ids(make_result(), new_result) == {"failing a new or edited check": ["c1"]}


def test_format_metric_changes_shows_old_value_only_if_different():
    passing_result = make_result([make_attempt()])
    assert format_metric_changes(make_result(), passing_result) == "equals 50.0% to 100.0%"
    assert format_metric_changes(passing_result, passing_result) == "equals 100.0%"


def test_change_blocks_report_unmet_gate_without_changes():
    line_texts = get_line_texts(iter_change_blocks(make_run(), {"mine": make_result()}, 5))
    assert line_texts[1:3] == ["FAIL equals >= 1 (1 of 2)", "No case has changed."]


def test_change_blocks_show_full_result_of_new_benchmark():
    assert "check" in get_tables(iter_change_blocks(make_run(), {}, 5))


def test_change_blocks_give_old_and_new_numeric_score():
    old_result, new_result = (
        make_result([make_numeric_attempt(value, "equals")], checks={"equals": NUMERIC_CHECK})
        for value in (1.0, 5.0)
    )
    tables = get_tables(iter_change_blocks(make_run(new_result), {"mine": old_result}, 5))
    assert get_row_texts(tables["worse (1 of 1)"])[0][-1] == "equals: 1 to 5"


@pytest.mark.parametrize(
    ("repeats", "check_name", "expected"),
    [
        ([make_attempt()], "", "PASS\na"),
        ([make_attempt()], "other", "not scored\na"),
        ([make_errored_attempt()], "", "ERROR\n(error)\nequals: timed out"),
        (
            [make_attempt(), make_attempt(reply_text="b")],
            "",
            "FAIL 1 of 2 repeats pass\nb\nequals: differs",
        ),
        ([make_numeric_attempt(1.0), make_numeric_attempt(2.0)], "length", "1.5\na"),
        ([make_numeric_attempt(3.0)], "", "length 3\na"),
        ([], "", "not run"),
    ],
    ids=["pass", "not_scored", "error", "worst_repeat", "mean", "numeric", "not_run"],
)
def test_side_by_side_cell_shows_outcome_and_worst_reply(repeats, check_name, expected):
    cells = build_side_by_side_cells([[make_attempt()], repeats], check_name)
    assert get_cell_text(cells[2]) == expected


def test_side_by_side_cells_mark_difference_on_both_sides():
    attempt = make_attempt(reply_text="open at ten", expected="open at nine")
    expected_cell, reply_cell = build_side_by_side_cells([[attempt]])
    assert get_marked_texts(expected_cell) == ["nine"]
    assert get_marked_texts(reply_cell) == ["ten"]


def test_mark_differences_ignores_whitespace():
    spans = mark_differences("a  b", ["a b"])
    assert get_marked_texts(spans) == []
    assert get_cell_text(spans) == "a  b"


def test_mark_claims_matches_across_markup_and_citations():
    spans = mark_claims("Yes. Parking [1] is **free** here.", ["Parking is free", "absent", "?"])
    assert get_marked_texts(spans) == ["Parking [1] is **free"]
