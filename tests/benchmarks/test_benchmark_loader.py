"""Validation of a benchmark's prompt, tools and per-case inputs."""

import json
from pathlib import Path

import pytest

from ubench_tasks import UbenchError, load

CASE = {"question": "Why?", "answer": "a"}
HISTORY = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"n": 1}'}}
TOOL = {"name": "look", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}


@pytest.mark.parametrize(
    ("case_keys", "definition", "expected_message"),
    [
        ({}, {"prompt": "{{ answer }} {{ question }}"}, r"yaml:\d+: .*expected answer"),
        ({"golden": "a"}, {"prompt": "{{ golden }}"}, r"yaml:\d+: .*expected answer"),
        ({"plan": 1}, {"prompt": "{{ plam }}"}, r"yaml:\d+: .*'plam' \(did you mean 'plan'"),
        ({}, {"prompt": "{{ question"}, r"yaml:\d+: prompt, in its line 1"),
        ({}, {"prompt": "Say {question}"}, r"yaml:\d+: .*as \{\{ question"),
        ({}, {"prompt": "{{ question.__class__ }}"}, r"jsonl:1: .*SecurityError"),
        ({"context": ["a"]}, {"prompt": "{{ context[1] }}"}, r"jsonl:1: .*cannot be rendered"),
        ({"history": [{"role": "bot", "content": "x"}]}, {}, r"jsonl:1: history: .*role 'bot'"),
        ({"history": HISTORY[:1]}, {}, r"jsonl:1: history: it ends with the user"),
        ({"history": "Hi"}, {}, r"jsonl:1: history: expected a list"),
        ({"history": [{"role": "tool", "content": "x"}]}, {}, r"jsonl:1: .*answers no call"),
        ({"history": [{"role": "assistant", "tool_calls": [CALL]}]}, {}, "without a result"),
        ({"contxt": "a"}, {}, r"jsonl:1: .*did you mean 'context'"),
        ({"tools": [{"parameters": {}}]}, {}, r"jsonl:1: a tool needs a `name`"),
        (
            {},
            {"tools": [{"name": "a", "parameters": {"type": "dict"}}]},
            r"yaml:\d+: .*invalid JSON Schema",
        ),
        ({}, {"tools": [{"name": "a", "paramters": {}}]}, r"yaml:\d+: .*'parameters'"),
        ({}, {"tools": [TOOL, TOOL]}, "two tools are called look"),
        ({"tool_results": {"lok": 1}}, {"tools": [TOOL]}, r"jsonl:1: .*did you mean 'look'"),
        ({}, {"response_format": {"typ": "object"}}, r"yaml:\d+: response_format: unknown"),
    ],
)
def test_load_error_has_source_location(write_benchmark, case_keys, definition, expected_message):
    write_benchmark([CASE | case_keys], **definition)
    with pytest.raises(UbenchError, match=expected_message):
        load("mine")


def test_error_in_tools_file_has_line_number(write_benchmark):
    Path("tools.json").write_text(f'[\n{json.dumps(TOOL)},\n{{"name": "b", "parameters": 3}}]')
    write_benchmark([CASE], tools={"file": "tools.json"})
    with pytest.raises(UbenchError, match=r"tools\.json:3: the tool b"):
        load("mine")


def test_tools_file_accepts_output_of_json_dumps(write_benchmark):
    tool = {
        "name": "a",
        "description": "\N{ROCKET} \\ud83d\\ude80",
        "parameters": {"type": "object", "maximum": 1e16},
    }
    Path("tools.json").write_text(json.dumps([tool], indent="\t"))
    write_benchmark([CASE], tools={"file": "tools.json"})
    assert json.loads(load("mine").tools)[0]["function"] == tool
