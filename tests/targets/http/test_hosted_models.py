"""The targets `openai:` and `litellm:`, against a mock of each provider."""

import json
import os
import subprocess
import sys

import pytest
from aiohttp import web
from mock_providers import (
    API_KEY,
    PROMPT_TOKENS,
    REASONING_TOKENS,
    RETRY_DELAY_SECONDS,
    TOOL_ARGUMENTS,
    MockAnthropic,
    MockAzure,
    MockGemini,
    MockOpenAI,
)

from ubench_tasks import UbenchError, run

ANTHROPIC_MODEL = "litellm:anthropic/claude-sonnet-4-5"
PROVIDERS_BY_MODEL = {
    "openai:m": (MockOpenAI, "/v1"),
    "openai:deployed": (MockAzure, "/openai/deployments/deployed?api-version=2025-04-01-preview"),
    "litellm:openai/gpt-5": (MockOpenAI, "/v1"),
    "litellm:azure/gpt-5": (MockAzure, ""),
    ANTHROPIC_MODEL: (MockAnthropic, ""),
    "litellm:gemini/gemini-2.5-flash": (MockGemini, ""),
}
# Importing LiteLLM takes several seconds.
EACH_MODEL = pytest.mark.parametrize(
    "model",
    [
        pytest.param(model, marks=pytest.mark.slow if model.startswith("litellm:") else ())
        for model in PROVIDERS_BY_MODEL
    ],
)
REFUND_TOOL = {
    "name": "refund",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
}
NETWORK_AUDIT_SCRIPT = """
import json, os, sys
import ubench_tasks

def reject_remote_access(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect") and "127.0.0.1" not in str(arguments):
        print(event, arguments, flush=True)
        os._exit(9)

sys.addaudithook(reject_remote_access)
for model, options in json.loads(sys.argv[1]).items():
    assert ubench_tasks.run("mine", model, **options).passed
assert "FROM_DOTENV" not in os.environ
"""


@pytest.fixture
def start_provider(serve_handler, monkeypatch):
    """Return a function that starts a model's mock, and returns it with the options to reach it."""
    monkeypatch.setenv("SERVICE_KEY", API_KEY)

    def start_provider(model, **mock_settings):
        provider_class, url_path = PROVIDERS_BY_MODEL[model]
        provider = provider_class(**mock_settings)
        base_url = serve_handler(provider.handle_request) + url_path
        return provider, {"base_url": base_url, "api_key_env": "SERVICE_KEY"}

    return start_provider


def write_echo_benchmark(write_benchmark, case_count=3):
    """Write a benchmark that passes if the reply is the question, cut at its first line break."""
    cases = [
        {"question": f"q{index}\nand more", "answer": f"q{index}"} for index in range(case_count)
    ]
    generation = {"max_new_tokens": 48, "stop": ["\n"]}
    write_benchmark(cases, checks=["equals"], generation=generation, gates={"equals": 1})


@EACH_MODEL
def test_chat_target_negotiates_parameters_once(write_benchmark, start_provider, model):
    write_echo_benchmark(write_benchmark, 20)
    provider, target_options = start_provider(model)

    priced_run = run("mine", model, concurrency=1, price="1,10", **target_options)

    assert priced_run.passed
    assert provider.bad_request_count <= 3
    assert len(provider.bodies) <= 20 + 4
    prompt_tokens = PROMPT_TOKENS * len(provider.reply_tokens)
    expected_cost = (prompt_tokens + 10 * sum(provider.reply_tokens)) / 1e6
    assert priced_run.usage[model].cost == pytest.approx(expected_cost)
    last_call = priced_run["mine"].attempts[-1].reply.http_calls[-1]
    assert json.loads(last_call["request"]) == provider.bodies[-1]
    is_greedy = "temperature" in json.dumps(provider.bodies[-1])
    assert any("not greedy" in note for note in priced_run["mine"].notes) != is_greedy


@EACH_MODEL
def test_chat_target_sends_tools_and_their_results(write_benchmark, start_provider, model):
    answer = {"tool_calls": [{"name": "refund", "arguments": TOOL_ARGUMENTS}]}
    case = {"question": "Refund 7.", "answer": answer, "tool_results": {"refund": "Refunded."}}
    write_benchmark([case], checks=["tool_calls", {"contains": "Refunded"}], tools=[REFUND_TOOL])
    _, target_options = start_provider(model)

    [attempt] = run("mine", model, **target_options)["mine"].attempts

    assert [score.value for score in attempt.scores.values()] == [True, True]


@EACH_MODEL
def test_refusal_is_marked_and_filtered_reply_is_an_error(write_benchmark, start_provider, model):
    write_benchmark([{"question": "refuse"}], checks=[{"forbidden": "x"}], gates={"forbidden": 1})
    provider, target_options = start_provider(model)

    result = run("mine", model, retries=0, **target_options)["mine"]

    has_refusal_field = type(provider) is MockOpenAI
    assert result.attempts[0].reply.is_refusal is has_refusal_field
    assert result.error_count == (0 if has_refusal_field else 1)
    assert result.verdict == ("pass" if has_refusal_field else "inconclusive")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "response_body", "finish_reason"),
    [
        (
            ANTHROPIC_MODEL,
            {"type": "message", "role": "assistant", "id": "m", "model": "m"}
            | {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "a_new_reason"}
            | {"usage": {"input_tokens": 1, "output_tokens": 1}},
            "a_new_reason",
        ),
        (
            "litellm:bedrock/converse/amazon.nova-lite-v1:0",
            {"output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}}}
            | {"stopReason": "malformed_tool_use"}
            | {"usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}},
            "malformed_tool_use",
        ),
    ],
    ids=["anthropic", "bedrock"],
)
def test_finish_reason_that_litellm_maps_to_stop_is_an_error(
    write_benchmark, serve_handler, monkeypatch, model, response_body, finish_reason
):
    async def handle_request(_):
        return web.json_response(response_body)

    for variable_name in ("ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable_name, API_KEY)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "x"}])

    result = run("mine", model, retries=0, base_url=serve_handler(handle_request))["mine"]

    assert result.verdict == "inconclusive"
    assert finish_reason in result.attempts[0].reply.error


@EACH_MODEL
@pytest.mark.slow
def test_retry_waits_for_the_delay_that_the_provider_requests(
    write_benchmark, start_provider, model
):
    write_echo_benchmark(write_benchmark, 1)
    provider, target_options = start_provider(model, rate_limited_count=1)
    assert run("mine", model, **target_options).passed
    assert RETRY_DELAY_SECONDS <= provider.request_times[1] - provider.request_times[0] < 30


@EACH_MODEL
def test_wrong_api_key_aborts_the_run(write_benchmark, start_provider, model, monkeypatch):
    write_echo_benchmark(write_benchmark, 50)
    provider, target_options = start_provider(model)
    monkeypatch.setenv("SERVICE_KEY", "a-wrong-key-123")
    with pytest.raises(UbenchError, match=r"HTTP 40[01]"):
        run("mine", model, **target_options)
    assert len(provider.bodies) <= 8


@EACH_MODEL
def test_budget_is_exceeded_by_at_most_one_call(write_benchmark, start_provider, model):
    write_echo_benchmark(write_benchmark, 400)
    provider, target_options = start_provider(model)

    limited_run = run("mine", model, price="10,100", budget=0.1, concurrency=32, **target_options)

    call_costs = [
        (10 * PROMPT_TOKENS + 100 * token_count) / 1e6 for token_count in provider.reply_tokens
    ]
    assert 0.05 < sum(call_costs) <= 0.1 + max(call_costs)
    assert limited_run.verdict == "inconclusive"


@pytest.mark.slow
def test_reasoning_effort_enables_thinking_through_litellm(write_benchmark, start_provider):
    write_echo_benchmark(write_benchmark)
    _, target_options = start_provider(ANTHROPIC_MODEL)

    result = run("mine", ANTHROPIC_MODEL, reasoning="low", **target_options)["mine"]

    assert result.verdict == "pass"
    assert result.attempts[0].reply.reasoning == "Hmm."
    assert "not greedy" in result.notes[0]


def test_reasoning_off_disables_reasoning(write_benchmark, start_provider):
    write_echo_benchmark(write_benchmark)
    provider, target_options = start_provider("openai:m")
    assert run("mine", "openai:m", reasoning="off", **target_options).passed
    assert max(provider.reply_tokens) < REASONING_TOKENS


def test_small_reasoning_budget_truncates_the_reply(write_benchmark, start_provider):
    write_echo_benchmark(write_benchmark)
    _, target_options = start_provider("openai:m")
    result = run("mine", "openai:m", reasoning_tokens=100, **target_options)["mine"]
    assert result.attempts[0].scores["equals"].reason == "the reply was truncated while reasoning"


def test_judge_receives_its_own_options(write_benchmark, start_provider):
    def write_verdict(prompt):
        is_wrong = any(phrase in prompt for phrase in ("not open", "Nobody", "lost"))
        return f'Here it is. {{"reason": "So.", "verdict": "{"no" if is_wrong else "yes"}"}}'

    write_benchmark(
        [{"question": "Nine.", "answer": "At nine."}], checks=["meaning"], gates={"meaning": 1}
    )
    provider, target_options = start_provider("openai:m", answer=write_verdict)
    target_options |= {"reasoning": "high", "extra_body": '{"seed": 3}'}
    judge_options = {f"judge_{option_name}": value for option_name, value in target_options.items()}

    assert run("mine", str, judge="openai:m", **judge_options).passed
    assert provider.bodies[-1].items() >= {"seed": 3, "reasoning_effort": "high"}.items()


@pytest.mark.slow
def test_litellm_target_follows_no_redirect(write_benchmark, serve_handler, start_provider):
    write_echo_benchmark(write_benchmark)
    provider, target_options = start_provider(ANTHROPIC_MODEL)

    async def redirect_to_provider(_):
        location = f"{target_options['base_url']}/v1/messages"
        return web.Response(status=307, headers={"Location": location})

    redirecting_options = target_options | {"base_url": serve_handler(redirect_to_provider)}
    with pytest.raises(UbenchError, match="HTTP 307"):
        run("mine", ANTHROPIC_MODEL, **redirecting_options)
    assert not provider.bodies


@pytest.mark.slow
def test_litellm_makes_no_network_call_of_its_own(write_benchmark, start_provider, project):
    write_echo_benchmark(write_benchmark)
    (project / ".env").write_text("FROM_DOTENV=1")
    options_by_model = {
        model: start_provider(model)[1]
        for model in PROVIDERS_BY_MODEL
        if model.startswith("litellm:")
    }
    clean_environment = {
        variable_name: value
        for variable_name, value in os.environ.items()
        if not variable_name.upper().startswith("LITELLM") and "PROXY" not in variable_name.upper()
    }
    command = [sys.executable, "-c", NETWORK_AUDIT_SCRIPT, json.dumps(options_by_model)]

    process = subprocess.run(command, env=clean_environment, capture_output=True, text=True)

    assert process.stdout == ""
    assert process.returncode == 0, process.stderr
    database_paths = [path for path in project.glob(".ubench/*.sqlite*") if path.is_file()]
    assert API_KEY.encode() not in b"".join(path.read_bytes() for path in database_paths)
