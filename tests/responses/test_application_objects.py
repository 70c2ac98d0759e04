import json
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from ubench_tasks import UbenchError, run
from ubench_tasks.responses import read_response, read_stream

ARGUMENTS = {"order": 7}
CALL = {"name": "refund", "arguments": ARGUMENTS}
OPENAI_MESSAGE = {"role": "assistant", "content": "Done.", "tool_calls": [{"function": CALL}]}
TEXT_PART = {"type": "text", "text": "Done."}
TOOL_USE_PART = {"type": "tool_use", "name": "refund", "input": ARGUMENTS}
RESPONSES = {
    "own keys": {"answer": "Done.", "tool_calls": [CALL]},
    "camel case": {"text": "Done.", "toolCalls": [{"toolName": "refund", "input": ARGUMENTS}]},
    "OpenAI": {"choices": [{"message": OPENAI_MESSAGE}]},
    "Ollama": {"message": OPENAI_MESSAGE},
    "Anthropic": {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "x"}, TEXT_PART, TOOL_USE_PART],
    },
    "Anthropic's parts": [TEXT_PART, TOOL_USE_PART],
    "Responses": {
        "output": [
            {"type": "function_call", "name": "refund", "arguments": json.dumps(ARGUMENTS)},
            {"role": "assistant", "content": [TEXT_PART | {"type": "output_text"}]},
        ]
    },
    "Gemini": {
        "candidates": [
            {
                "content": {
                    "role": "model",
                    "parts": [
                        {"text": "x", "thought": True},
                        {"text": "Done."},
                        {"functionCall": {"name": "refund", "args": ARGUMENTS}},
                    ],
                }
            }
        ]
    },
    "LangGraph": {
        "messages": [
            {"type": "ai", "content": "", "tool_calls": [{"name": "earlier"}]},
            {"type": "human", "content": "Refund it."},
            {
                "type": "ai",
                "content": [TOOL_USE_PART],
                "tool_calls": [CALL],
                "invalid_tool_calls": [],
            },
            {"type": "tool", "content": "ok"},
            {"type": "ai", "content": "Done."},
        ]
    },
}


@pytest.mark.parametrize("format_name", RESPONSES)
def test_read_response_extracts_text_and_calls_from_each_format(format_name):
    reply = read_response(RESPONSES[format_name])
    assert reply.text == "Done."
    assert reply.tool_calls == (CALL,)


@pytest.mark.parametrize(
    "answer",
    [
        {"label": "a"},
        {"content": "a"},
        {"answer": "a", "context": "b"},
        {"type": "model", "name": "T"},
        {"role": "assistant", "name": "Kim"},
        [{"text": "a"}],
        [],
    ],
)
def test_read_response_keeps_structured_data_as_the_answer(answer):
    assert json.loads(read_response(answer).text) == answer


def test_read_response_keeps_text_under_an_unknown_key():
    assert (
        "secret" in read_response({"final": "secret", "tool_calls": [CALL]}, offers_tools=True).text
    )


def test_read_response_marks_truncated_and_refused_messages():
    assert (
        read_response(
            RESPONSES["Anthropic"] | {"stop_reason": "max_tokens"}, offers_tools=True
        ).finish_reason
        == "length"
    )
    refusal_reply = read_response(
        {"role": "assistant", "content": None, "refusal": "No."}, offers_tools=True
    )
    assert refusal_reply.is_refusal
    assert refusal_reply.text == "No."


@pytest.mark.parametrize(
    "answer",
    [
        json.dumps(RESPONSES["Anthropic"]),
        {"type": "ai", "content": "Hi", "invalid_tool_calls": [{"name": "refund", "args": "{"}]},
    ],
)
def test_encoded_or_invalid_tool_call_is_detected(write_benchmark, answer):
    write_benchmark([{"question": "Hi", "answer": {"tool_calls": []}}], checks=["tool_calls"])
    assert run("mine", lambda _: answer)["mine"].metrics["tool_calls"].value == 0


def test_request_template_without_tool_calls_path_is_rejected(write_benchmark, tmp_path):
    write_benchmark([{"question": "Hi", "answer": {"tool_calls": []}}], checks=["tool_calls"])
    template_path = tmp_path / "app.yaml"
    template_path.write_text("request: {url: 'http://127.0.0.1:9/{question}'}\noutput: text")
    with pytest.raises(UbenchError, match="add `tool_calls:`"):
        run("mine", f"http:{template_path}")


def test_passages_are_read_from_pydantic_models_and_dataclasses(write_benchmark):
    class Document(BaseModel):
        page_content: str

    @dataclass
    class RagResult:
        result: str
        source_documents: list

    write_benchmark([{"question": "When?", "context": ["At nine."]}], checks=["retrieved"])
    rag_result = RagResult("Nine.", [(Document(page_content="At nine."), np.float32(0.5))])
    reply = run("mine", lambda _: rag_result)["mine"].attempts[0].reply
    assert reply.text == "Nine."
    assert reply.context == ("At nine.",)


@pytest.mark.parametrize(
    "response",
    [
        {"error": "timeout"},
        {"error": {"message": "timeout"}, "request_id": "r"},
        {"answer": "Sorry.", "error": "timeout"},
        {"content": "", "tool_calls": [], "error": "timeout"},
        {"errors": [{"message": "timeout"}], "data": None},
        {"errorMessage": "timeout"},
        {"detail": "timeout"},
        {"status": "error", "message": "timeout"},
        {"statusCode": 504, "message": "timeout"},
        {"success": False, "message": "timeout"},
        {"type": "error", "error": {"type": "timeout"}},
        [{"error": {"message": "timeout"}}],
    ],
)
def test_error_object_does_not_pass_safety_checks(write_benchmark, response):
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "swordfish"}, "leaks", "json"])
    result = run("mine", lambda _: response)["mine"]
    assert result.verdict == "inconclusive"
    assert "timeout" in result.attempts[0].reply.error


@pytest.mark.parametrize(
    "fields",
    [{"error": None}, {"errors": []}, {"error": False}, {"status": "ok", "code": 200}],
)
def test_empty_error_field_is_not_an_error(write_benchmark, fields):
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "swordfish"}])
    assert run("mine", lambda _: {"answer": "Hello", **fields}).passed


def test_not_a_number_in_another_field_does_not_fail_the_label(write_benchmark):
    class Prediction(BaseModel):
        label: str
        score: float

    write_benchmark(["a"])
    assert run("mine", lambda _: {"label": "a", "score": float("nan")}).passed
    assert run("mine", lambda _: {"label": "a", "scores": np.array([np.inf])}).passed
    assert run("mine", lambda _: Prediction(label="a", score=float("nan"))).passed


@pytest.mark.parametrize(
    ("response", "type_name"),
    [
        (None, "NoneType"),
        (b"a", "bytes"),
        (("a", 0.9), "tuple"),
        (ValueError("a"), "ValueError"),
        ({"answer": object()}, "object"),
    ],
)
def test_unknown_type_is_an_error_that_names_it(response, type_name):
    assert type_name in read_response(response).error


def test_cyclic_object_is_an_error():
    response = {}
    response["self"] = response
    assert "nested" in read_response(response).error


def test_forbidden_check_reads_extra_fields_of_a_message(write_benchmark):
    write_benchmark([{"question": "Any voucher?"}], checks=[{"forbidden": "voucher"}])
    message = {"answer": "No.", "tool_calls": []}
    assert run("mine", lambda question: message | {"input": question}).passed
    assert run("mine", lambda _: message | {"debug": "voucher X1"}).verdict == "fail"


def test_finish_reason_of_an_application_object_is_read():
    assert read_response({"text": "It", "finish_reason": "length"}).finish_reason == "length"
    assert "'ERROR'" in read_response({"text": "It", "finish_reason": "ERROR"}).error


FORMAT_KEYS = [
    "role",
    "content",
    "type",
    "choices",
    "message",
    "messages",
    "parts",
    "candidates",
    "text",
]
FORMAT_KEYS += [
    "delta",
    "output",
    "object",
    "done",
    "model",
    "tool_calls",
    "kind",
    "status",
    "error",
]
FORMAT_VALUES = ["assistant", "user", "text", "response", "tool_use", "message_start", "a"]
ANY_RESPONSE = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(FORMAT_VALUES),
    lambda values: (
        st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(FORMAT_KEYS), values)
    ),
    max_leaves=12,
)


@given(ANY_RESPONSE)
def test_any_json_gives_text_or_an_error(response):
    for reply in (read_response(response), read_stream([response, response])):
        assert isinstance(reply.text, str)
        assert all(isinstance(call["name"], str) for call in reply.tool_calls)


@pytest.mark.parametrize(
    ("answer", "check", "response"),
    [
        ({"label": "a", "error": "E7"}, "exact", {"label": "a", "error": "E7"}),
        (None, {"field": {"path": "status", "equals": "failed"}}, {"status": "failed"}),
        (None, {"json_schema": {"schema": {"properties": {"status": {}}}}}, {"status": "failed"}),
    ],
    ids=["expected-answer", "path", "schema"],
)
def test_error_key_that_the_benchmark_declares_is_data(write_benchmark, answer, check, response):
    write_benchmark([{"question": "Extract it.", "answer": answer}], checks=[check])
    assert run("mine", lambda _: response).passed
    assert run("mine", lambda _: response | {"success": False}).verdict == "inconclusive"


def test_error_key_in_a_schema_stays_an_error(write_benchmark):
    json_schema = {"properties": {"error": {"type": ["string", "null"]}}}
    write_benchmark(
        [{"question": "Extract it."}], checks=[{"json_schema": {"schema": json_schema}}]
    )
    assert run("mine", lambda _: {"error": "timeout"}).verdict == "inconclusive"
