"""The checks on the JSON in a reply."""

import pytest

from ubench_tasks import run

SCHEMA = {"schema": {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}}
EACH = {"each": {"path": "items", "field": "price", "max": 5}}


@pytest.mark.parametrize(
    ("check_entry", "passing_replies", "failing_replies"),
    [
        ("json", ["[1]"], ["```json\n{}\n```", "{'a': 1}", "NaN"]),
        ({"json_schema": SCHEMA}, ['```json\n{"n": 1}\n```'], ['{"n": "1"}', "{}", "no"]),
        ({"field": {"path": "a.0", "equals": "x"}}, ['{"A": ["X"]}'], ['{"a": []}', '{"a": "x"}']),
        ({"field": {"path": "a", "min": 1}}, ['{"a": 1}'], ['{"a": true}', '{"a": 0.5}']),
        ({"field": {"path": "a", "contains": "b"}}, ['{"a": ["B"]}'], ['{"a": ["abc"]}']),
        (EACH, ['{"items": [{"price": 5}]}'], ['{"items": []}', '{"items": [{"price": 1}, {}]}']),
        ({"each": {"one_of": ["a", "b"]}}, ['["a", "B"]'], ['["a", "c"]']),
    ],
    ids=lambda value: str(value)[:24],
)
def test_json_check_passes_only_valid_replies(
    assert_verdicts, check_entry, passing_replies, failing_replies
):
    assert_verdicts(check_entry, passing_replies, failing_replies)


def test_json_schema_does_not_fetch_remote_reference(score_reply, monkeypatch):
    fetched_urls = []
    monkeypatch.setattr("urllib.request.urlopen", fetched_urls.append)
    check_entry = {"json_schema": {"schema": {"$ref": "http://example.invalid/s"}}}
    assert score_reply(check_entry, "{}") is None
    assert not fetched_urls


@pytest.mark.parametrize("constant", ["NaN", "Infinity", "-Infinity"])
def test_non_finite_number_in_other_field_fails_only_validity_checks(write_benchmark, constant):
    schema_check = {"json_schema": {"schema": {"type": "object"}}}
    field_check = {"field": {"path": "confidence", "min": 0}}
    write_benchmark(
        ["a"], checks=["label", {"equals": {"path": "label"}}, "json", schema_check, field_check]
    )
    reply_text = f'{{"label": "a", "confidence": {constant}}}'
    attempt = run("mine", lambda _: reply_text)["mine"].attempts[0]
    assert attempt.failed_checks == ("json", "json_schema", "field")
