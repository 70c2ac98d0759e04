"""The trace of one case."""

from copy import replace

import pytest
from report_records import (
    get_line_texts,
    get_row_texts,
    get_tables,
    make_attempt,
    make_errored_attempt,
    make_result,
)

from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Message, Reply, Score
from ubench_tasks.reports.trace import build_trace_report


def build_trace_blocks(attempt):
    return list(build_trace_report([make_result([attempt])], attempt.case.id).build_blocks())


def test_trace_report_rejects_unknown_case():
    with pytest.raises(UbenchError, match="case 'c9'"):
        build_trace_report([make_result()], "c9")


def test_trace_report_includes_repeats_and_variants():
    variant = make_attempt("c0~typos")
    variant = replace(variant, case=replace(variant.case, variant_of="c0"))
    result = make_result([make_attempt(), make_attempt(), variant, make_attempt("c1")])
    rows = build_trace_report([result], "c0").build_json()
    assert [row["id"] for row in rows] == ["c0", "c0", "c0~typos"]


def test_trace_lists_reply_metadata():
    reply = Reply("a", prompt_tokens=1200, completion_tokens=1, seconds=0.25, is_cached=True)
    assert get_line_texts(build_trace_blocks(make_attempt(reply=reply))) == [
        "mine c0 PASS",
        "0.25 s · 1,200 prompt tokens · 1 reply token · cached",
    ]


def test_trace_of_error_omits_empty_texts():
    blocks = build_trace_blocks(make_errored_attempt())
    assert get_line_texts(blocks)[0] == "mine c0 ERROR"
    assert dict(get_row_texts(get_tables(blocks)["part"])) == {
        "question": "question c0",
        "error": "timed out",
        "expected": "a",
    }


def test_trace_shows_each_kind_of_score():
    scores = {
        "judge": Score(False, "rude", log=("no", "still no")),
        "length": Score(12.0),
        "custom": Score(None, "crashed"),
        "label": Score(True, extracted="billing"),
        "number": Score(False, "no number", extracted=""),
    }
    failed_checks = ("judge", "custom", "number")
    blocks = build_trace_blocks(make_attempt(scores=scores, failed_checks=failed_checks))
    assert get_row_texts(get_tables(blocks)["check"]) == [
        ["judge", "FAIL", "", "rude", "no\nstill no"],
        ["length", "12", "", "", ""],
        ["custom", "error", "", "crashed", ""],
        ["label", "PASS", "billing", "", ""],
        ["number", "FAIL", "(nothing)", "no number", ""],
    ]


def test_trace_shows_http_call():
    call = {"method": "POST", "url": "/chat", "seconds": 0.5, "outcome": "200", "request": "{}"}
    table = get_tables(build_trace_blocks(make_attempt(reply=Reply("a", http_calls=(call,)))))[
        "HTTP"
    ]
    assert table.headers[1] == "POST /chat (0.5 s)"
    assert get_row_texts(table) == [["outcome", "200"], ["request", "{}"]]


def test_trace_rebuilds_conversation_with_tool_calls():
    prompt = (Message("system", "Be brief."), Message("user", "When?"))
    transcript = (
        prompt[1],
        Message("tool_call", "hours()"),
        Message("tool", "9 to 5"),
        Message("assistant", "a"),
    )
    attempt = make_attempt(prompt=prompt, reply=Reply("a", transcript=transcript))
    tables = get_tables(build_trace_blocks(attempt))
    assert get_row_texts(tables["tool call"]) == [["hours()", "9 to 5"]]
    assert get_row_texts(tables["prompt"]) == [
        ["system", "Be brief."],
        ["user", "When?"],
        ["tool call", "hours()"],
        ["tool result", "9 to 5"],
    ]
