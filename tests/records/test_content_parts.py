"""A content part that is not text is rejected by name, and never sent as JSON."""

import json

import pytest

from ubench_tasks import UbenchError, load
from ubench_tasks.records.chat import parse_history

TEXT = {"type": "text", "text": "What is this?"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
ANSWER = {"role": "assistant", "content": "A cat."}
CALL = {"role": "assistant", "tool_calls": [{"name": "look", "arguments": {}}]}


def create_history(content):
    return [{"role": "user", "content": content}, ANSWER]


@pytest.mark.parametrize(
    ("case_fields", "part_name"),
    [
        ({"history": create_history([TEXT, IMAGE])}, "image_url"),
        ({"history": create_history(IMAGE)}, "image_url"),
        ({"history": create_history([{"type": "hologram"}])}, "hologram"),
        ({"history": create_history([{"text": "a"}, {"inline_data": {}}])}, "inline_data"),
        ({"history": [{"role": "user", "content": "a", "images": ["AAAA"]}, ANSWER]}, "images"),
        ({"history": [CALL, {"role": "tool", "content": [IMAGE]}]}, "image_url"),
        ({"question": [TEXT, IMAGE]}, "image_url"),
        ({"context": ["A passage.", IMAGE]}, "image_url"),
        ({"tool_results": {"look": [IMAGE]}}, "image_url"),
    ],
)
def test_case_with_an_unsupported_part_is_rejected(write_benchmark, case_fields, part_name):
    write_benchmark([{"question": "a"}, {"question": "b"} | case_fields], checks=["json"])
    with pytest.raises(UbenchError, match=rf"mine\.jsonl:2: .*content part '{part_name}'"):
        load("mine")


@pytest.mark.parametrize(
    "row",
    [
        {"messages": create_history([TEXT, IMAGE])},
        {"messages": [*create_history([IMAGE]), *create_history("And now?")]},
        {"question": [TEXT, IMAGE], "answer": "A cat."},
    ],
)
def test_import_names_the_unsupported_part(run_cli, project, row):
    valid_row = (
        {"messages": create_history([TEXT])} if "messages" in row else row | {"question": "a"}
    )
    (project / "chats.jsonl").write_text(f"{json.dumps(valid_row)}\n{json.dumps(row)}\n")
    cli_result = run_cli("import", "chats.jsonl", "--out", "cases.jsonl")
    assert "chats.jsonl:2: " in cli_result.stderr
    assert "content part 'image_url'" in cli_result.stderr
    assert "AAAA" not in (project / "cases.jsonl").read_text()


@pytest.mark.parametrize(
    "content", [[TEXT], TEXT, [{"type": "input_text", "text": "What "}, "is ", {"text": "this?"}]]
)
def test_text_parts_are_joined(content):
    assert parse_history(create_history(content))[0].content == "What is this?"


@pytest.mark.parametrize(
    "tool_result", [{"type": "file", "name": "a", "url": "/a"}, [{"type": "shoe"}]]
)
def test_result_of_a_tool_may_be_any_record(tool_result):
    history = parse_history([CALL, {"role": "tool", "content": tool_result}])
    assert json.loads(history[-1].content) == tool_result


def test_call_among_the_content_parts_is_read():
    call_part = {"type": "tool_use", "name": "look", "input": {"at": "cat"}}
    history = parse_history([{"role": "assistant", "content": [call_part]}, {"role": "tool"}])
    assert json.loads(history[0].content) == {"name": "look", "arguments": {"at": "cat"}}
