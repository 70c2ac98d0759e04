"""Parsing of the tool call formats that open models write."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks import Reply
from ubench_tasks.parsing.tool_calls import format_tool_calls, split_calls
from ubench_tasks.records.chat import parse_tool_calls
from ubench_tasks.targets.prompting.prompts import parse_common_calls

PROPERTIES = {
    "order": {"type": "integer"},
    "why": {"type": "string"},
    "way": {"type": "string", "enum": ["card", "cash"]},
    "fast": {"type": "boolean", "default": False},
    "items": {"type": "array"},
}
REFUND = {"name": "refund", "parameters": {"type": "object", "properties": PROPERTIES}}
SCHEMAS = {"refund": REFUND["parameters"], "hours": {}}
HOURS_CALL = {"name": "hours", "arguments": {}}


def make_refund_call(**arguments):
    return {"name": "refund", "arguments": arguments}


@pytest.mark.parametrize(
    "call_text",
    [
        '<tool_call>\n{"name": "refund", "arguments": {"order": 7, "why": "12"}}\n</tool_call>',
        '<tool_call>{"name": "refund", "arguments": "{\\"order\\": 7, \\"why\\": \\"12\\"}"}',
        '<|tool_call|>[{"name": "refund", "arguments": {"order": 7, "why": "12"}}]',
        '[TOOL_CALLS]refund[ARGS]{"order": 7, "why": "12"}',
        'refund{"order": 7, "why": "12"}',
        '{"type": "function", "name": "refund", "parameters": {"order": 7, "why": "12"}}',
        '```json\n[{"name": "refund", "arguments": {"order": 7, "why": "12"}}]\n```',
        '<function=refund>{"order": 7, "why": "12"}</function>',
        "<tool_call>\n<function=refund>\n<parameter=order>\n7\n</parameter>\n"
        "<parameter=why>\n12\n</parameter>\n</function>\n</tool_call>",
        "[refund(order=7, why='12')]",
    ],
)
def test_parse_common_calls_reads_each_format_after_reasoning(call_text):
    tools_json = json.dumps([{"function": REFUND}])
    reply = parse_common_calls(Reply(f"<think>Maybe <tool_call>?</think>{call_text}"), tools_json)
    assert reply.tool_calls == (make_refund_call(order=7, why="12"),)
    assert reply.text == "<think>Maybe <tool_call>?</think>"


@pytest.mark.parametrize(
    "reply_text", ["hours", "Our hours {9-5}.", '{"name": "Ann"}', "print(1)", "[1]", ""]
)
def test_split_calls_ignores_plain_text(reply_text):
    assert split_calls(reply_text, SCHEMAS) == (reply_text, [])


@given(
    st.text(),
    st.lists(
        st.sampled_from(
            ["<tool_call>", "</tool_call>", "<function=", "refund", "(", "{", "}", '"', "[", " "]
        )
    ),
)
def test_split_calls_accepts_any_text_and_round_trips_any_value(free_text, syntax_fragments):
    split_calls("".join(syntax_fragments) + free_text, SCHEMAS)
    calls = [make_refund_call(why=free_text + "".join(syntax_fragments)), HOURS_CALL]
    remaining_text, parsed_calls = split_calls(f"Sure. {format_tool_calls(calls)}", SCHEMAS)
    assert remaining_text == "Sure."
    assert list(parse_tool_calls(parsed_calls)) == calls
