"""The target `ollama/`, against a mock for what a small real model cannot show."""

import pytest
from aiohttp import web

from ubench_tasks import UbenchError, run
from ubench_tasks.targets.http.ollama import parse_ollama_host

REFUND_TOOL = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {}}}}
REFUND_CALL = {"name": "refund", "arguments": {"order": 7}}


@pytest.mark.parametrize(
    ("ollama_host", "expected_url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9", "http://127.0.0.1:9"),
        ('"box.test:9"', "http://box.test:9"),
        ("::", "http://[::1]:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("http://0.0.0.0:9/", "http://127.0.0.1:9"),
        ("https://box.test/ollama", "https://box.test/ollama"),
    ],
)
def test_parse_ollama_host_fills_in_defaults(ollama_host, expected_url):
    assert parse_ollama_host(ollama_host) == expected_url


@pytest.fixture
def start_mock_ollama(serve_handler):
    """Return a function that starts a mock, and returns its base URL and its request bodies."""

    def start_mock_ollama(version):
        request_bodies = []

        async def handle_request(request):
            assert "Authorization" not in request.headers
            if request.path == "/api/version":
                return web.json_response({"version": version})
            request_body = await request.json()
            request_bodies.append(request_body)
            last_message = request_body["messages"][-1]
            message = {"content": "", "thinking": "Hmm."}
            done_reason = "stop"
            if request_body["options"]["num_predict"] < 500:
                done_reason = "length"
            elif last_message["role"] == "tool":
                message["content"] = last_message["content"]
            else:
                message["tool_calls"] = [{"function": REFUND_CALL}]
            return web.json_response({"message": message, "done": True, "done_reason": done_reason})

        return serve_handler(handle_request) + "/v1", request_bodies

    return start_mock_ollama


def test_ollama_target_translates_thinking_tools_and_options(
    write_benchmark, start_mock_ollama, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-another-service")
    case = {
        "question": "q",
        "answer": {"tool_calls": [REFUND_CALL]},
        "tool_results": {"refund": "Done."},
    }
    write_benchmark([case], checks=["tool_calls"], tools=[REFUND_TOOL], gates={"tool_calls": 1})
    base_url, request_bodies = start_mock_ollama("0.24.0")

    extra_body = '{"seed": 1, "options": {"top_k": 2}}'
    default_run = run("mine", "ollama/m", base_url=base_url, extra_body=extra_body)
    assert default_run.passed
    assert default_run["mine"].attempts[0].reply.text == "Done."
    *_, call_message, result_message = request_bodies[-1]["messages"]
    assert call_message["tool_calls"][0]["function"] == REFUND_CALL
    assert result_message["tool_name"] == "refund"
    assert request_bodies[-1]["options"].keys() == {"temperature", "num_predict", "seed", "top_k"}

    reasoning_off_run = run("mine", "ollama/m", base_url=base_url, reasoning="off")
    assert "although" in reasoning_off_run["mine"].notes[0]
    assert request_bodies[-1]["think"] is False


def test_ollama_target_rejects_a_version_that_truncates_prompts(write_benchmark, start_mock_ollama):
    base_url, _ = start_mock_ollama("0.9.6")
    with pytest.raises(UbenchError, match=r"only Ollama 0\.13 or later"):
        run(write_benchmark(), "ollama/m", base_url=base_url)
