"""A JSON object is found in a reply however it is wrapped, and is never repaired."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.parsing.json_values import find_json_object
from ubench_tasks.parsing.reasoning import strip_reasoning

JSON_STRINGS = st.text('abc xyz"\\{}[]:,\n', max_size=12)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | JSON_STRINGS,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.sampled_from("pqr"), items),
    max_leaves=8,
)
JSON_OBJECTS = st.dictionaries(st.sampled_from(["label", "part", "more"]), JSON_VALUES, min_size=1)
WRAPPERS = st.sampled_from(["%s", "```json\n%s\n```", "Here it is: %s. Thanks {you}!", "\n %s\n"])


def parse_reply(reply_text):
    """Return the JSON object that follows the reasoning of `reply_text`, or None."""
    return find_json_object(strip_reasoning(reply_text)).fields


@given(JSON_OBJECTS, WRAPPERS, st.sampled_from([None, 2]))
def test_find_json_object_ignores_fences_and_prose(json_object, wrapper, indent):
    assert parse_reply(wrapper % json.dumps(json_object, indent=indent)) == json_object


@given(JSON_OBJECTS, st.data())
def test_find_json_object_does_not_repair_truncated_object(json_object, data):
    json_text = json.dumps(json_object)
    end_index = data.draw(st.integers(0, len(json_text) - 1))
    assert parse_reply(json_text[:end_index]) is None


@given(JSON_OBJECTS, JSON_OBJECTS, st.sampled_from(["<think>", "\n<THINK>"]))
def test_object_in_reasoning_is_ignored(reasoning_object, answer_object, start_tag):
    reasoning_text = start_tag + json.dumps(reasoning_object)
    assert parse_reply(f"{reasoning_text}</think>{json.dumps(answer_object)}") == answer_object
    assert parse_reply(f"{reasoning_text}</think>") is None
    assert parse_reply(f"<think>{json.dumps(reasoning_object)}") is None


@given(st.text('{}[]":,\\ a1', max_size=40))
def test_find_json_object_returns_either_fields_or_error(reply_text):
    parsed_object = find_json_object(reply_text)
    assert (parsed_object.fields is None) == bool(parsed_object.error)


@pytest.mark.parametrize(
    "reply_text",
    [
        '{"label": "a"} or {"label": "b"}',
        '{"label": "a", "Label": "b"}',
        '[{"label": "a"}, ',
        '{"a":' * 5000 + "1" + "}" * 5000,
    ],
    ids=["two objects", "conflicting keys", "unclosed list", "deep nesting"],
)
def test_find_json_object_rejects_ambiguous_or_malformed_reply(reply_text):
    assert parse_reply(reply_text) is None


def test_find_json_object_reads_nan_as_null_only_with_allow_nan():
    assert parse_reply('{"label": NaN}') == {"label": None}
    assert find_json_object('{"label": NaN}', allow_nan=False).fields is None
