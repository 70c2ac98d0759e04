"""The tables of one run, their breakdowns, and the reports on recorded runs."""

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
    make_gate,
    make_metric,
    make_result,
    make_run,
)

from ubench_tasks.records import Reply, Score, Usage
from ubench_tasks.records.result import JuryDisagreement, Provenance
from ubench_tasks.reports.breakdowns import (
    build_confusion_table,
    build_label_table,
    build_tag_table,
    iter_distribution_tables,
)
from ubench_tasks.reports.case_tables import build_case_table, build_reply_cell
from ubench_tasks.reports.result_tables import (
    build_overview_table,
    iter_result_blocks,
    iter_run_blocks,
    iter_usage_lines,
    iter_warning_lines,
)
from ubench_tasks.reports.runs import build_run_list_report, build_run_report
from ubench_tasks.stats.distributions import Distribution


def build_result_blocks(result, show_details=False):
    return list(iter_result_blocks("r1", result, show_details=show_details))


@pytest.mark.parametrize(
    ("overrides", "expected_counts"),
    [
        ({}, "1 case"),
        ({"case_count": 1200}, "1,200 cases"),
        ({"is_partial": True, "total_case_count": 3}, "1 of 3 cases (partial)"),
        ({"reply_count": 3, "cached_count": 2}, "1 case, 3 replies, 2 cached"),
        ({"invariance_failures": ["c0~typos"]}, "1 case, 1 failed variant"),
        ({"error_count": 1}, "1 case, 1 in error"),
        ({"truncated_count": 1}, "1 case, 1 truncated at the token limit"),
    ],
)
def test_result_heading_counts_cases(overrides, expected_counts):
    blocks = build_result_blocks(make_result([make_attempt()], **overrides))
    assert get_line_texts(blocks) == [f"mine PASS {expected_counts}"]


def test_metric_table_has_interval_baseline_and_each_gate():
    gates = [make_gate("fail"), make_gate("pass", gate_name="equals >= 0.1")]
    blocks = build_result_blocks(make_result(gates=gates, majority_baselines={"equals": 0.25}))
    gate_text = "FAIL equals >= 1\nPASS equals >= 0.1"
    assert get_row_texts(get_tables(blocks)["check"]) == [
        ["equals", "50.0%", "", "10.0% to 90.0%", "2", "25.0%", gate_text]
    ]


def test_metric_table_names_ungated_check():
    [row] = get_row_texts(get_tables(build_result_blocks(make_result(gates=[])))["check"])
    assert row[-1] == "not gated"


def test_result_blocks_list_changes_from_baseline():
    gate = make_gate(worse_ids=["c1"], lost_ids=["c1"], better_ids=["c0"])
    line_texts = get_line_texts(build_result_blocks(make_result(gates=[gate])))
    assert line_texts[1:] == ["equals >= 1: 1 of 2", "worse: c1", "better: c0"]


@pytest.mark.parametrize(
    ("overrides", "expected_line"),
    [
        ({"notes": ["it was cached"]}, "Note: it was cached."),
        ({"low_margin_cases": {"c0": 0.1}}, "low margin for the expected label: c0"),
        (
            {"corrected_metrics": {"equals": make_metric(0.4)}},
            "equals, corrected for its judge's errors: 40.0% (10.0% to 90.0%)",
        ),
        (
            {"checks": {"equals": replace(BOOLEAN_CHECK, judge_status="untrusted")}},
            "equals: its judge cannot be trusted",
        ),
        (
            {"checks": {"equals": replace(BOOLEAN_CHECK, judge_status="unmeasured")}},
            "equals: its judge is uncalibrated; see `ubench calibrate`",
        ),
    ],
    ids=["note", "low_margin", "corrected", "untrusted", "uncalibrated"],
)
def test_result_blocks_include_caveat(overrides, expected_line):
    assert get_line_texts(build_result_blocks(make_result(**overrides)))[1:] == [expected_line]


def test_result_blocks_list_votes_of_split_jury():
    disagreement = JuryDisagreement("c0", "equals", {"j1": True, "j2": False, "j3": True})
    tables = get_tables(build_result_blocks(make_result(disagreements=[disagreement])))
    assert get_row_texts(tables["split jury (1 of 1)"]) == [["c0", "equals", "j1, j3", "j2"]]


@pytest.mark.parametrize("show_details", [False, True])
def test_passing_result_has_breakdown_only_with_details(show_details):
    metrics_by_field = {"date": make_metric(), "time": make_metric()}
    result = make_result([make_attempt()], metrics_by_field=metrics_by_field)
    assert ("field" in get_tables(build_result_blocks(result, show_details))) == show_details


def test_run_blocks_limit_failing_cases():
    result = make_result([make_attempt(f"c{index}", "b") for index in range(3)])
    tables = get_tables(iter_run_blocks(make_run(result), max_failures=2, show_details=False))
    assert len(tables["failing case (2 of 3)"].rows) == 2


def test_run_blocks_of_many_benchmarks_detail_only_failing_ones():
    passing_results = [make_result([make_attempt()], name=name) for name in "abc"]
    run = make_run(make_result(), *passing_results, skipped_benchmarks={"d": "no model"})
    assert get_line_texts(iter_run_blocks(run, max_failures=0, show_details=False)) == [
        "mine FAIL 2 cases",
        "Name a benchmark, or give --details, to see its tables.",
        "d was skipped: no model.",
        "FAIL 1 fail, 3 pass · model · 1.5 s · run r1",
    ]


def test_overview_table_has_unmet_gates_and_ungated_checks():
    run = make_run(make_result(), make_result(name="other", gates=[], verdict="measured"))
    assert get_row_texts(build_overview_table(run)) == [
        ["mine", "FAIL", "2 cases", "equals >= 1 (1 of 2)", ""],
        ["other", "MEASURED", "2 cases", "", "equals"],
    ]


@pytest.mark.parametrize(
    ("usage", "expected_lines"),
    [
        (Usage(3), []),
        (Usage(1, 5, 1), ["model: 1 call, 5 prompt and 1 reply token"]),
        (Usage(2, 1000, 7, 0.25), ["model: 2 calls, 1,000 prompt and 7 reply tokens, cost 0.25"]),
    ],
)
def test_usage_lines_count_calls_and_tokens(usage, expected_lines):
    assert get_line_texts(iter_usage_lines({"model": usage})) == expected_lines


def test_warning_lines_are_distinct():
    result = make_result(notes=["a note"], error_count=1)
    assert get_line_texts(iter_warning_lines([make_run(result, result)])) == [
        "model: a note.",
        "model: 2 in error; see `ubench show r1`.",
    ]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("a"), "a"),
        (Reply(" "), " (empty)"),
        (Reply(error="timed out"), "(error)"),
        (Reply("a", finish_reason="length"), "a (truncated at the token limit)"),
    ],
)
def test_reply_cell_notes_incomplete_reply(reply, expected):
    assert get_cell_text(build_reply_cell(reply)) == expected


def test_case_table_merges_checks_with_same_reason():
    scores = dict.fromkeys(["equals", "contains"], Score(False, "empty"))
    attempt = make_attempt(reply_text="b", scores=scores, failed_checks=tuple(scores))
    table = build_case_table("case", "r1", "mine", [attempt], {"c0": "length: 1 to 2"})
    assert get_row_texts(table) == [
        ["c0\nquestion c0", "a", "b", "equals, contains: empty\nlength: 1 to 2"]
    ]


def test_confusion_table_links_nonzero_counts_to_cases():
    result = make_result(
        confusion={"a": {"a": 2, "other": 1}, "b": {"b": 1}}, confusion_indices={"a": {"a": [0]}}
    )
    table = build_confusion_table("r1", result)
    assert table.headers == ["expected / predicted", "a", "b", "other"]
    assert get_row_texts(table) == [["a", "2", "0", "1"], ["b", "0", "1", "0"]]
    assert table.rows[0][2].link == ""
    assert table.rows[0][3].link == "/run/r1/mine/cases?expected=a&replied=other"


def test_confusion_table_of_many_labels_lists_frequent_errors():
    confusion = {f"l{index}": {f"l{index}": 99, "other": index} for index in range(9)}
    table = build_confusion_table("r1", make_result(confusion=confusion), max_rows=2)
    assert get_row_texts(table) == [["l8", "other", "8"], ["l7", "other", "7"]]


@pytest.mark.parametrize(
    ("show_all", "expected_header", "first_label"),
    [(False, "weakest labels (5 of 9)", "l8"), (True, "label", "l0")],
)
def test_label_table_lists_weakest_of_many_labels(show_all, expected_header, first_label):
    metrics_by_label = {
        f"l{index}": {"precision": make_metric(1), "recall": make_metric(1 - index / 10)}
        for index in range(9)
    }
    table = build_label_table(metrics_by_label, show_all=show_all)
    assert table.headers[0] == expected_header
    assert table.rows[0][0] == first_label


@pytest.mark.parametrize(
    ("check", "expected_tags"),
    [(BOOLEAN_CHECK, ["low", "high", "none"]), (NUMERIC_CHECK, ["high", "low", "none"])],
    ids=["higher_is_better", "lower_is_better"],
)
def test_tag_table_starts_with_weakest_tag(check, expected_tags):
    values_by_tag = {"none": None, "high": 0.9, "low": 0.1}
    result = make_result(
        checks={"equals": check},
        tags={tag: {"equals": make_metric(value)} for tag, value in values_by_tag.items()},
        case_counts_by_tag=dict.fromkeys(values_by_tag, 1),
    )
    table = build_tag_table("r1", result, show_all=False)
    assert [row[0] for row in get_row_texts(table)] == expected_tags


def test_distribution_table_shows_every_nonempty_bin():
    distribution = Distribution({"p50": 2.5}, [100, 0, 1, 50])
    result = make_result(checks={"equals": NUMERIC_CHECK}, distributions={"equals": distribution})
    [table] = iter_distribution_tables(result)
    assert get_row_texts(table) == [["equals", "2.5", "█ ▁▄"]]


def test_run_list_report_shows_status_and_abbreviates_benchmarks():
    run = make_run(status="interrupted", completed_reply_count=1, benchmarks=list("abcd"))
    tables = get_tables(build_run_list_report([run], 7, {"r1"}).build_blocks())
    [row] = get_row_texts(tables["run (1 of 7)"])
    assert row[2:] == ["interrupted at 1 of 2 partial", "model", "a and 3 more", "1.5"]


def test_run_list_report_without_runs_says_so():
    blocks = build_run_list_report([], 0, ()).build_blocks()
    assert get_line_texts(blocks) == ["No run is recorded yet."]


def test_run_report_has_csv_row_for_each_attempt():
    rows = build_run_report(make_run(), 0, False).build_rows()
    assert [(row["id"], row["score equals"]) for row in rows] == [("c0", True), ("c1", False)]


def test_run_report_of_unfinished_run_has_status_provenance_and_error():
    provenance = Provenance(commit="abc123", versions={"ubench": "1.0"})
    run = make_run(results=(), status="interrupted", provenance=provenance, error="out of memory")
    report = build_run_report(run, 0, False)
    status_line, provenance_line, error_line = get_line_texts(report.build_blocks())
    assert status_line == "interrupted at 2 of 2"
    assert provenance_line.endswith(" · commit abc123 · ubench 1.0")
    assert error_line == "out of memory"
    assert report.build_json()["verdict"] is None
    assert report.build_summary is None
