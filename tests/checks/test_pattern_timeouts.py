"""A user's pattern that backtracks ends with a timeout, and other patterns mean what `re` says."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks import run
from ubench_tasks.files.json_schemas import build_validator
from ubench_tasks.parsing import patterns

BACKTRACKING = r"^(a|aa)+$"
SLOW_TEXT = "a" * 60 + "!"
KEY_PATTERN_SCHEMA = {"patternProperties": {BACKTRACKING: True}}
RECURSIVE_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "pattern": BACKTRACKING,
}
RECURSIVE_SCHEMA |= {"properties": {"text": {"$ref": "#"}}}


@pytest.fixture(autouse=True)
def shorten_timeout(monkeypatch):
    monkeypatch.setattr(patterns, "_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(patterns, "_TIMEOUT", patterns._Timeout())


@pytest.mark.parametrize(
    "check_entry",
    [
        {"regex": {"pattern": BACKTRACKING, "path": "text"}},
        {"field": {"path": "text", "regex": BACKTRACKING}},
        {"each": {"path": "items", "regex": BACKTRACKING}},
        {"json_schema": {"schema": RECURSIVE_SCHEMA}},
        {"json_schema": {"schema": KEY_PATTERN_SCHEMA}},
        {"json_schema": {"schema": {"additionalProperties": False} | KEY_PATTERN_SCHEMA}},
        {"json_schema": {"schema": {"unevaluatedProperties": False} | KEY_PATTERN_SCHEMA}},
    ],
)
def test_backtracking_pattern_is_error(write_benchmark, check_entry):
    write_benchmark(["a"], checks=[check_entry])
    reply_text = json.dumps({"text": SLOW_TEXT, "items": [SLOW_TEXT], SLOW_TEXT: 1})
    result = run("mine", lambda question: reply_text)["mine"]
    [score] = result.attempts[0].scores.values()
    assert result.verdict == "inconclusive"
    assert f"the pattern {BACKTRACKING} timed out" in score.reason


def test_repeated_timeouts_shrink_timeout_but_spare_fast_searches(write_benchmark):
    questions = [*(f"{SLOW_TEXT}{number}" for number in range(30)), "aaa", "b"]
    write_benchmark([{"question": text} for text in questions], checks=[{"regex": BACKTRACKING}])
    result = run("mine", str)["mine"]
    assert [attempt.outcome for attempt in result.attempts] == ["error"] * 30 + ["pass", "fail"]
    assert 300 * patterns._TIMEOUT.get_seconds(BACKTRACKING, len(SLOW_TEXT)) < 1
    assert patterns._TIMEOUT.get_seconds("another", 0) == 0.02


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
def test_pattern_properties_keep_their_meaning(keyword):
    schema = {"patternProperties": {"^x": {"type": "integer"}}, "properties": {"a": True}}
    validator = build_validator(schema | {keyword: False}, "")
    assert validator.is_valid({"x1": 1, "a": ""})
    assert not validator.is_valid({"x1": "1"})
    assert not validator.is_valid({"y": 1})


PATTERN_FRAGMENTS = [
    "a",
    "e",
    "{e}",
    "{1,2}",
    "{",
    "}",
    r"\{",
    "[{s]",
    r"\d",
    r"\b",
    "(a|e)",
    ".",
    "+",
    "$",
]


@given(
    st.lists(st.sampled_from(PATTERN_FRAGMENTS), max_size=5).map("".join),
    st.text("ae{}1 \n", max_size=6),
)
def test_has_match_agrees_with_re(pattern, text):
    try:
        expected = re.search(pattern, text) is not None
    except re.error:
        return
    assert patterns.has_match(pattern, text) == expected
