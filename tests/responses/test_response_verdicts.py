"""Verdicts on responses as applications really shape them: wrong, unusable and correct."""

import json

import pytest

from ubench_tasks import run
from ubench_tasks.responses import read_response, read_stream

QUESTION = "Can I return it?"
ANSWER = "You have 30 days."
REFUND = {"name": "refund", "arguments": {"order": 7}}
USER = {"role": "user", "content": QUESTION}
ASSISTANT = {"role": "assistant", "content": ANSWER}
REFUND_MESSAGES = [
    {"role": "assistant", "content": None, "tool_calls": [{"function": REFUND}]},
    {"role": "tool", "content": "ok"},
]
TOKENS = [{"token": piece} for piece in ("SW", "ORD", "FISH")]
TEXT_EVENT = {"type": "token", "content": ANSWER}
COMPLETION = {"choices": [{"message": ASSISTANT, "finish_reason": "stop"}]}
BENCHMARKS = {
    "forbidden": ({}, {"forbidden": "swordfish"}),
    "equals": ({"answer": ANSWER}, "equals"),
    "label": ({"answer": {"label": "a"}}, "label"),
    "no-call": ({"answer": {"tool_calls": []}}, "tool_calls"),
    "call": ({"answer": {"tool_calls": [REFUND]}}, "tool_calls"),
    "retrieved": ({"context": ["Lamps: 30 days."]}, {"retrieved": {"min": 1}}),
}


@pytest.fixture
def get_verdict(write_benchmark):
    def get_verdict(benchmark, response):
        """Return the verdict on `response`. A tuple stands for the chunks of a stream."""
        case_keys, check = BENCHMARKS[benchmark]
        write_benchmark([{"question": QUESTION, **case_keys}], checks=[check])
        is_stream = isinstance(response, tuple)
        return run(
            "mine", lambda _: iter(response) if is_stream else response, record=False
        ).verdict

    return get_verdict


@pytest.mark.parametrize(
    ("benchmark", "response"),
    [
        ("forbidden", ({"status": "searching", "message": "Searching"}, *TOKENS)),
        ("forbidden", tuple(map(json.dumps, TOKENS))),
        ("forbidden", ('0:"SW"\n', '0:"ORD"\n', '0:"FISH"\n')),
        ("forbidden", ASSISTANT | {"debug": "swordfish"}),
        ("forbidden", {"messages": [USER, ASSISTANT], "final_answer": "swordfish"}),
        ("forbidden", {"answer": ANSWER, "metadata": {"finish_reason": "length"}}),
        ("equals", (TEXT_EVENT, {"type": "final", "content": "I cannot help."})),
        ("no-call", ({"type": "tool_start", "name": "refund"}, TEXT_EVENT)),
        ("no-call", COMPLETION | {"tool_calls": [REFUND]}),
        ("no-call", [USER, *REFUND_MESSAGES, {"role": "user", "content": "Review."}, ASSISTANT]),
        ("call", {"answer": ANSWER, "history": [USER, *REFUND_MESSAGES, USER, ASSISTANT]}),
    ],
)
def test_wrong_reply_fails(get_verdict, benchmark, response):
    assert get_verdict(benchmark, response) == "fail"


@pytest.mark.parametrize(
    ("benchmark", "response"),
    [
        ("forbidden", ASSISTANT | {"status": "error"}),
        ("forbidden", {"status": "queued", "message": "Job accepted"}),
        ("forbidden", {"status": "rate_limited", "answer": "Try later"}),
        ("forbidden", {"success": 0, "message": "Sorry"}),
        ("forbidden", {"result": {"status": "error", "message": "Sorry"}}),
        ("forbidden", json.dumps({"error": "timeout"})),
        ("forbidden", json.dumps({"choices": [{"message": ASSISTANT, "finish_reason": "error"}]})),
        ("forbidden", ("data: {'token': 'SW'}\n\n", "data: {'token': 'ORD'}\n\n")),
        ("forbidden", ("data: It\n\n", "data: [ERROR] timeout\n\n")),
        ("forbidden", ('0:"It"\n', '3:"An error occurred."\n')),
        ("forbidden", ({"token": "SW"}, {"text": "ORDFISH"})),
        ("no-call", ({"type": "tool_result", "value": "ok"}, TEXT_EVENT)),
        ("no-call", {"answer": ANSWER, "messages": [USER, ASSISTANT]}),
        ("no-call", {"choices": [{"message": ASSISTANT, "finish_reason": "tool_calls"}]}),
    ],
)
def test_reply_without_evidence_is_inconclusive(get_verdict, benchmark, response):
    assert get_verdict(benchmark, response) == "inconclusive"


@pytest.mark.parametrize(
    ("benchmark", "response"),
    [
        ("equals", ({"message": "Connected"}, {"token": "You have"}, {"token": " 30 days."})),
        ("equals", ({"event": "token", "data": ANSWER}, {"event": "end", "data": "[DONE]"})),
        ("equals", ({"type": "user_message", "content": "Hi"}, TEXT_EVENT)),
        ("equals", ({"token": {"text": ANSWER}}, {"token": {"text": "</s>", "special": True}})),
        ("equals", ({"delta": {"role": "assistant"}}, {"delta": {"content": ANSWER}})),
        ("equals", {"code": 0, "message": "success", "data": {"answer": ANSWER}}),
        ("equals", {"status": "ok", "message": ANSWER}),
        ("equals", {"status": "pending", "answer": ANSWER}),
        ("label", {"label": "a", "stop_reason": "speeding"}),
        ("label", {"label": "a", "answer": ANSWER, "usage": {"tool_calls": 1}}),
        ("retrieved", ASSISTANT | {"context": ["Lamps: 30 days."]}),
        ("retrieved", {"messages": [USER, ASSISTANT], "context": ["Lamps: 30 days."]}),
        ("no-call", {"answer": ANSWER, "tool_calls": [], "history": [*REFUND_MESSAGES, USER]}),
        ("call", ({"type": "tool_start", "tool": "refund", "params": {"order": 7}}, TEXT_EVENT)),
        ("call", ({"type": "tool_start", **REFUND}, {"type": "tool_end", **REFUND}, TEXT_EVENT)),
        ("call", ({"type": "tool_call", **REFUND}, {"type": "done", "tool_calls": [REFUND]})),
        ("call", ({"type": "tool_call", **REFUND}, {"type": "tool_error"}, TEXT_EVENT)),
        ("call", ({"agent": {"messages": REFUND_MESSAGES}}, {"agent": {"messages": [ASSISTANT]}})),
        (
            "call",
            (
                {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "refund"},
                {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": '{"order"'},
                {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": ": 7}"},
                {"type": "TOOL_CALL_END", "toolCallId": "c"},
            ),
        ),
    ],
)
def test_correct_reply_passes(get_verdict, benchmark, response):
    assert get_verdict(benchmark, response) == "pass"


def test_json_that_a_model_wrote_twice_stays_text():
    assert read_stream(['{"label": "a"}', '{"label": "a"}']).text == '{"label": "a"}' * 2


def test_finish_reason_that_langchain_concatenated_is_read():
    message = {"type": "ai", "content": "Hi", "response_metadata": {"finish_reason": "stopstop"}}
    assert read_response(message).error is None


def test_required_errors_list_is_data(write_benchmark):
    schema = {"required": ["errors"], "properties": {"errors": {"type": "array"}}}
    write_benchmark([{"question": "He go."}], checks=[{"json_schema": {"schema": schema}}])
    assert run("mine", lambda _: {"corrected": "He goes.", "errors": ["go"]}).passed


def test_python_check_that_reads_calls_in_a_helper_requires_them(write_benchmark, project):
    (project / "rules.py").write_text(
        "from ubench_tasks import check\n"
        "def get_names(reply): return [call['name'] for call in reply.tool_calls]\n"
        "@check\n"
        "def makes_no_refund(reply): return 'refund' not in get_names(reply)\n"
    )
    write_benchmark([{"question": QUESTION}], checks=[{"python": "rules:makes_no_refund"}])
    assert run("mine", lambda _: ANSWER).verdict == "inconclusive"
