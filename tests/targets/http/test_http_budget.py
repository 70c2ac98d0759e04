"""Prices and the spending limit, through the target `openai:`."""

import asyncio

import pytest
from aiohttp import web
from chat_responses import build_completion, make_handler

from ubench_tasks import UbenchError, open_target, run


def test_budget_stops_a_reasoning_model_below_the_limit(write_benchmark, serve_handler):
    write_benchmark("a" * 50, generation={"max_new_tokens": 5}, gates={"label": 0.9})
    received_requests = []
    handler = make_handler(
        lambda: build_completion('{"label": "a"}', reasoning_content="b?"), received_requests
    )
    target_options = {
        "base_url": serve_handler(handler),
        "price": "1000,2000",
        "extra_body": '{"temperature": null}',
    }

    unlimited_run = run("mine", "openai:m", **target_options)
    assert unlimited_run.passed
    assert unlimited_run["mine"].attempts[0].reply.reasoning == "b?"
    assert unlimited_run.usage["openai:m"].cost == pytest.approx(1)
    assert "temperature" not in received_requests[0].body

    limited_run = run("mine", "openai:m", budget=0.5, **target_options)
    assert 0.4 < limited_run.usage["openai:m"].cost <= 0.5
    assert limited_run.verdict == "inconclusive"


def test_budget_charges_reasoning_that_only_total_tokens_shows(write_benchmark, serve_handler):
    received_requests = []

    async def handle_request(request):
        await asyncio.sleep(0.01)
        received_requests.append(request)
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 20_010}
        return web.json_response({"choices": [{"message": {"content": "a"}}], "usage": usage})

    write_benchmark("a" * 100)
    base_url = serve_handler(handle_request)

    limited_run = run(
        "mine", "openai:m", base_url=base_url, price="0,1", budget=0.11, concurrency=32
    )

    assert len(received_requests) == 6
    assert limited_run.usage["openai:m"].cost == pytest.approx(0.12)


def test_budget_charges_a_call_that_times_out(write_benchmark, serve_handler):
    received_requests = []

    async def handle_request(request):
        received_requests.append(request)
        await asyncio.sleep(60)

    write_benchmark("a" * 9, generation={"max_new_tokens": 1000})
    base_url = serve_handler(handle_request)

    run("mine", "openai:m", base_url=base_url, price="0,1000", budget=2, timeout=0.2)

    assert len(received_requests) == 2


def test_budget_with_empty_price_is_rejected():
    with pytest.raises(UbenchError, match="--budget requires --price"):
        open_target("openai:m", base_url="http://127.0.0.1:1/v1", price="", budget=1)
