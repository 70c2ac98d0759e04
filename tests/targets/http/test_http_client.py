"""Retries, rate limits and fatal errors, through the target `openai:`."""

import asyncio
import random
import socket
from collections import Counter

import pytest
from aiohttp import web
from chat_responses import build_completion, make_handler

from ubench_tasks import UbenchError, run
from ubench_tasks.targets.http import client

API_KEY = "key-for-these-tests"
MALFORMED_BODIES = {
    "truncated": '{"choices": [{"mess',
    "error": '{"error": "x"}',
    "empty": '{"choices": []}',
}


@pytest.mark.slow
def test_retries_answer_each_case_once_despite_transient_errors(write_benchmark, serve_handler):
    rng = random.Random(0)
    answer_counts = Counter()
    injected_errors = Counter()

    async def handle_request(request):
        question = (await request.json())["messages"][-1]["content"]
        if rng.random() >= 0.2:
            answer_counts[question] += 1
            return build_completion(question)
        error_kind = rng.choice(["429", "500", "hang", *MALFORMED_BODIES])
        injected_errors[error_kind] += 1
        if error_kind == "hang":
            await asyncio.sleep(60)
        status = int(error_kind) if error_kind.isdigit() else 200
        return web.Response(status=status, text=MALFORMED_BODIES.get(error_kind, "wrong"))

    cases = [{"question": f"q{index}", "answer": f"q{index}"} for index in range(2000)]
    write_benchmark(cases, checks=["equals"])
    base_url = serve_handler(handle_request)

    result = run("mine", "openai:m", base_url=base_url, concurrency=64, timeout=3)["mine"]

    answered_attempts = [attempt for attempt in result.attempts if not attempt.has_error]
    assert len(injected_errors) == 6
    assert result.case_count == 2000
    assert len(answered_attempts) >= 1990
    assert all(attempt.scores["equals"].value for attempt in answered_attempts)
    assert answer_counts == Counter(attempt.case.question for attempt in answered_attempts)


@pytest.mark.slow
def test_retry_waits_for_retry_after_header(write_benchmark, serve_handler):
    write_benchmark("a")
    responses = [build_completion("a"), web.Response(status=429, headers={"Retry-After": "1"})]
    received_requests = []
    base_url = serve_handler(make_handler(responses.pop, received_requests))

    assert run("mine", "openai:m", base_url=base_url)["mine"].error_count == 0
    assert received_requests[1].time - received_requests[0].time >= 1


def test_rate_limit_is_retried_until_the_maximum_wait(write_benchmark, serve_handler, monkeypatch):
    monkeypatch.setattr(client, "_INITIAL_BACKOFF_SECONDS", 0.0001)
    write_benchmark("a")
    responses = [build_completion("a"), *(web.Response(status=429) for _ in range(12))]
    recovering_url = serve_handler(make_handler(responses.pop))
    assert run("mine", "openai:m", base_url=recovering_url)["mine"].error_count == 0

    monkeypatch.setattr(client, "_MAX_WAIT_SECONDS", 0.2)
    limited_url = serve_handler(make_handler(lambda: web.Response(status=429)))
    assert run("mine", "openai:m", base_url=limited_url)["mine"].error_count == 1


def test_rejected_api_key_aborts_the_run_and_is_redacted(
    write_benchmark, serve_handler, run_cli, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    received_requests = []
    base_url = serve_handler(
        make_handler(lambda: web.Response(status=401, text=f"bad key {API_KEY}"), received_requests)
    )

    cli_result = run_cli(
        "run", write_benchmark("a" * 100), "--model=openai:m", "--base-url", base_url
    )

    assert cli_result.exit_code == 2
    assert cli_result.stderr.count("\n") == 1
    assert "HTTP 401: bad key [secret]" in cli_result.stderr
    assert received_requests[0].headers["Authorization"] == f"Bearer {API_KEY}"
    assert len(received_requests) <= 8


def test_unreachable_server_aborts_the_run(write_benchmark):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # reserves the port without listening on it
        base_url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}/v1"
        with pytest.raises(UbenchError, match="the server is unreachable"):
            run(write_benchmark(), "openai:m", base_url=base_url)
