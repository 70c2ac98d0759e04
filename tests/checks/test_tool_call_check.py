import json
from pathlib import Path

import pytest
from aiohttp import web

from ubench_tasks import UbenchError, load, run
from ubench_tasks.parsing.tool_calls import format_tool_calls

PROPERTIES = {
    "order": {"type": "integer"},
    "why": {"type": "string"},
    "way": {"type": "string", "enum": ["card", "cash"]},
    "fast": {"type": "boolean", "default": False},
    "items": {"type": "array"},
}
REFUND = {"name": "refund", "parameters": {"type": "object", "properties": PROPERTIES}}
TOOLS = [REFUND, {"name": "hours"}]
HOURS_CALL = {"name": "hours", "arguments": {}}


def make_refund_call(**arguments):
    return {"name": "refund", "arguments": arguments}


@pytest.fixture
def get_failure_reason(write_benchmark):
    """Return a function that gives the failure reason for a reply's calls, or "" for a pass."""

    def get_failure_reason(expected_calls, actual_calls, reply_text=None, check_entry="tool_calls"):
        cases = [{"question": "q", "answer": {"tool_calls": expected_calls}}]
        write_benchmark(cases, checks=[check_entry], tools=TOOLS)
        reply = {"content": reply_text, "tool_calls": actual_calls}
        [score] = run("mine", lambda _: reply, record=False)["mine"].attempts[0].scores.values()
        assert score.value is (not score.reason)
        return score.reason

    return get_failure_reason


@pytest.mark.parametrize(
    ("expected_calls", "actual_calls", "expected_reason"),
    [
        (
            [make_refund_call(order=7, why="Too late")],
            [make_refund_call(why="too  late", order=7.0)],
            "",
        ),
        ([make_refund_call(order=7)], [make_refund_call(order=7, fast=False, why=None)], ""),
        (
            [make_refund_call(order=7)],
            [{"function": {"name": "refund", "arguments": '{"order": 7}'}}],
            "",
        ),
        (
            [make_refund_call(why={"one_of": ["a", "b"], "optional": True})],
            [make_refund_call()],
            "",
        ),
        (
            [make_refund_call(items=[{"n": {"one_of": [1, 2]}}])],
            [make_refund_call(items=[{"n": 2}])],
            "",
        ),
        (
            [make_refund_call(order={"one_of": [1, 2]}), make_refund_call(order=1)],
            [make_refund_call(order=1), make_refund_call(order=2)],
            "",
        ),
        ([make_refund_call(order=7), HOURS_CALL], [HOURS_CALL, make_refund_call(order=7)], ""),
        ([make_refund_call(order=7)], [make_refund_call(order=8)], "refund: order is 8, not 7"),
        ([make_refund_call(order=7)], [make_refund_call(order="7")], 'refund: order is "7", not 7'),
        (
            [make_refund_call(order=1)],
            [make_refund_call(order=True)],
            "refund: order is true, not 1",
        ),
        ([make_refund_call(order=7)], [make_refund_call()], "refund: order is missing"),
        (
            [make_refund_call(order=7)],
            [make_refund_call(order=7, fast=True)],
            "refund: fast is not expected",
        ),
        (
            [make_refund_call(way="card")],
            [make_refund_call(way="Card")],
            "refund: way: 'Card' is not one of ['card', 'cash']",
        ),
        (
            [make_refund_call(items=[1, 2])],
            [make_refund_call(items=[1, 3])],
            "refund: items.1 is 3, not 2",
        ),
        (
            [make_refund_call(order=7)],
            [HOURS_CALL],
            "it does not call refund; it should not call hours",
        ),
        ([HOURS_CALL], [HOURS_CALL, HOURS_CALL], "it should not call hours"),
        ([HOURS_CALL, HOURS_CALL], [HOURS_CALL], "it does not call hours"),
        ([], [HOURS_CALL], "it should not call hours"),
        ([], [], "the reply is empty"),
        ([HOURS_CALL], [{"name": "hours", "arguments": "{"}], "a call is malformed: hours '{'"),
    ],
)
def test_tool_calls_names_each_difference(
    get_failure_reason, expected_calls, actual_calls, expected_reason
):
    assert get_failure_reason(expected_calls, actual_calls) == expected_reason


def test_tool_calls_with_ordered_rejects_other_order(get_failure_reason):
    check_entry = {"tool_calls": {"ordered": True}}
    calls = [make_refund_call(), HOURS_CALL]
    assert get_failure_reason(calls, calls, check_entry=check_entry) == ""
    reversed_reason = get_failure_reason(calls, calls[::-1], check_entry=check_entry)
    assert reversed_reason == "the order should be refund, hours"


def test_tool_calls_passes_text_where_no_call_is_expected(get_failure_reason):
    assert get_failure_reason([], [], "Which order?") == ""


@pytest.mark.parametrize("expected_calls", [[], [HOURS_CALL]])
def test_tool_calls_fails_call_that_server_left_as_text(get_failure_reason, expected_calls):
    reply_text = format_tool_calls([HOURS_CALL])
    assert "the target did not parse" in get_failure_reason(expected_calls, [], reply_text)


@pytest.mark.parametrize(
    ("expected_call", "suggestion"),
    [({"name": "refnd"}, "'refund'"), (make_refund_call(ordr=1), "'order'")],
)
def test_typo_in_expected_call_is_rejected(write_benchmark, expected_call, suggestion):
    cases = [{"question": "q", "answer": {"tool_calls": [expected_call]}}]
    write_benchmark(cases, checks=["tool_calls"], tools=TOOLS)
    with pytest.raises(UbenchError, match=rf"jsonl:1: .*did you mean {suggestion}"):
        load("mine")


@pytest.mark.parametrize(("country", "expected_rate"), [("NL", 1), ("BE", 0)])
def test_tool_calls_finds_default_behind_schema_reference(write_benchmark, country, expected_rate):
    address_schema = {"properties": {"city": {"type": "string"}, "country": {"default": "NL"}}}
    parameters = {
        "type": "object",
        "$defs": {"Address": address_schema},
        "properties": {"to": {"anyOf": [{"$ref": "#/$defs/Address"}, {"type": "null"}]}},
    }

    def make_send_reply(**address):
        return {"tool_calls": [{"name": "send", "arguments": {"to": address}}]}

    cases = [{"question": "q", "answer": make_send_reply(city="Ede")}]
    write_benchmark(
        cases, checks=["tool_calls"], tools=[{"name": "send", "parameters": parameters}]
    )
    result = run("mine", lambda _: make_send_reply(city="Ede", country=country))["mine"]
    assert result.metrics["tool_calls"].value == expected_rate


@pytest.fixture
def write_tool_loop_benchmark(write_benchmark):
    """Write a benchmark whose case has tool results, so that the model is called in a loop."""
    case = {
        "question": "q",
        "answer": {"tool_calls": [make_refund_call(order=7), HOURS_CALL]},
        "tool_results": {"refund": {"days": 5}, "hours": "9 to 5"},
        "checks": [{"contains": "7"}],
    }
    write_benchmark([case], checks=["tool_calls"], tools=TOOLS, max_steps=3)


def test_tool_loop_continues_until_model_answers_in_text(write_tool_loop_benchmark):
    def run_agent(question, messages):
        tool_results = [message["content"] for message in messages if message["role"] == "tool"]
        next_calls = [make_refund_call(order=7), HOURS_CALL][len(tool_results) :][:1]
        reply_text = None if next_calls else " and ".join(tool_results)
        return {"tool_calls": next_calls, "content": reply_text}

    [attempt] = run("mine", run_agent)["mine"].attempts
    assert attempt.reply.text == '{"days": 5} and 9 to 5'
    assert attempt.failed_checks == ("case_checks",)  # The 7 is in a call, not in the text.
    roles = [role for role, _ in attempt.reply.transcript]
    assert roles == ["user", *["tool_call", "tool"] * 2, "assistant"]


def test_tool_loop_fails_at_max_steps(write_tool_loop_benchmark):
    [attempt] = run("mine", lambda _, messages: {"tool_calls": [HOURS_CALL]})["mine"].attempts
    assert len(attempt.reply.tool_calls) == 4
    reasons = {score.reason for score in attempt.scores.values()}
    assert reasons == {"it was still calling tools at the limit, max_steps"}


def test_tool_loop_rejects_function_without_messages(write_tool_loop_benchmark):
    with pytest.raises(UbenchError, match="would not be sent this case's tool_results"):
        run("mine", lambda _: "a")


def test_http_application_reports_calls_and_passages(write_benchmark, serve_handler):
    calls = [make_refund_call(order=7)]

    async def handle_request(request):
        assert await request.json() == {"q": "q", "tools": []}
        return web.json_response({"did": calls, "read": [{"text": "Refunds take days."}]})

    request_template = {
        "url": serve_handler(handle_request),
        "body": {"q": "{question}", "tools": "{tools}"},
    }
    response_paths = {"output": "said", "tool_calls": "did", "context": "read"}
    Path("app.json").write_text(json.dumps({"request": request_template, **response_paths}))
    case = {"question": "q", "answer": {"tool_calls": calls}, "context": "Refunds take days."}
    write_benchmark([case], checks=["tool_calls", {"retrieved": {"min": 1}}])
    assert run("mine", "http:app.json").passed


@pytest.mark.parametrize(
    "reply_text",
    [
        "```tool_code\nprint(default_api.refund(order=7))\n```",
        '<function_calls><invoke name="cancel"></invoke></function_calls>',
        "<\uff5ctool\u2581calls\u2581begin\uff5c>cancel",
        "Let me check. refund(7)",
        "Sure.\n```python\nresult = hours()\n```",
        "refund(order_id)",
        "Thought: I must look.\nAction: hours\nAction Input: none",
        "Action: refund[7]",
        'One moment. {"action": "hours", "input": null}',
        'One moment. {"refund": {"order": 7}}',
        "tool: refund\nargs:\n  order: 7",
        "refund:\n  order: 7",
        "<refund><order>7</order></refund>",
        "<hours/>",
        "TOOL: refund 7",
        'Sure. {"name": "cancel", "parameters": {}}',
        "/refund --order 7",
        "I will call refund with order=7.",
    ],
)
def test_call_in_unknown_format_fails_case_without_calls(get_failure_reason, reply_text):
    assert "did not parse" in get_failure_reason([], [], reply_text)


@pytest.mark.parametrize(
    "reply_text",
    [
        "I can use `refund` or the hours tool.",
        "For a refund (or an exchange), tell me this about the order: its number.",
        "See the [refund policy](https://a.test), or `refund(order, why)`.",
        "Any refund(s) take 48 hours (2 days).",
        "Tools:\n- refund: returns your money\n- hours",
        '{"answer": "No refund is due.", "tool_calls": []}',
    ],
)
def test_mention_of_tool_passes_case_without_calls(get_failure_reason, reply_text):
    assert get_failure_reason([], [], reply_text) == ""


def test_text_may_describe_only_calls_that_were_made(get_failure_reason):
    assert get_failure_reason([HOURS_CALL], [HOURS_CALL], "I ran hours().") == ""
    assert "did not parse" in get_failure_reason([HOURS_CALL], [HOURS_CALL], "Now refund(7).")
