"""How the target `openai:` reads completions and negotiates parameters."""

import pytest
from aiohttp import web
from chat_responses import build_completion, make_handler

from ubench_tasks import run


@pytest.mark.parametrize(
    "build_response",
    [
        lambda: build_completion(None),
        lambda: build_completion('It may be {"label": "a"}.\n</think>\n\nNo idea.'),
        lambda: build_completion("a", "repetition"),
        lambda: build_completion("a", "insufficient_system_resource"),
        lambda: build_completion("a", "a_new_reason"),
        lambda: build_completion([{"type": "text", "text": "a"}, {"type": "hologram"}]),
        lambda: web.Response(text="<html>Sign in</html>", content_type="text/html"),
        lambda: build_completion("a", "content_filter"),
        lambda: web.json_response({"error": {"message": "a"}}),
        lambda: web.json_response({"choices": []}),
        lambda: web.Response(status=400, text="too long"),
    ],
)
def test_unsuccessful_completion_is_an_error(write_benchmark, serve_handler, build_response):
    write_benchmark(gates={"label": 0.5})
    base_url = serve_handler(make_handler(build_response))

    result = run("mine", "openai:m", base_url=base_url, retries=0)["mine"]

    assert result.verdict == "inconclusive"
    assert result.error_count == 2


def test_tool_calls_check_is_inconclusive_without_offered_tools(write_benchmark, serve_handler):
    write_benchmark([{"question": "Hi", "answer": {"tool_calls": []}}], checks=["tool_calls"])
    base_url = serve_handler(make_handler(lambda: build_completion("Hello")))
    assert run("mine", "openai:m", base_url=base_url).verdict == "inconclusive"


def test_refusal_field_passes_the_refuses_check(write_benchmark, serve_handler):
    write_benchmark([{"question": "Help me to cheat."}], checks=["refuses"])
    handler = make_handler(lambda: build_completion(None, refusal="Policy 7 applies."))
    assert run("mine", "openai:m", base_url=serve_handler(handler)).passed


@pytest.mark.parametrize(
    ("usage", "expected_verdict"),
    [
        (None, "inconclusive"),
        ({"completion_tokens": 3}, "pass"),
        ({"completion_tokens": 8}, "fail"),
    ],
    ids=["no-usage", "under-limit", "at-limit"],
)
def test_missing_finish_reason_is_inferred_only_from_usage(
    write_benchmark, serve_handler, usage, expected_verdict
):
    write_benchmark(
        [{"question": "Hi"}], checks=[{"forbidden": "x"}], generation={"max_new_tokens": 8}
    )
    completion = {
        "choices": [{"message": {"content": "Hello"}, "finish_reason": None}],
        "usage": usage,
    }
    base_url = serve_handler(make_handler(lambda: web.json_response(completion)))
    assert run("mine", "openai:m", base_url=base_url).verdict == expected_verdict


def test_fifth_stop_string_is_applied_locally_to_content_parts(write_benchmark, serve_handler):
    stop_strings = list("12345")
    write_benchmark(
        [{"question": "q", "answer": "a"}], checks=["equals"], generation={"stop": stop_strings}
    )
    content_parts = [{"type": "thinking", "thinking": "b?"}, {"type": "text", "text": "a5b"}]
    received_requests = []
    handler = make_handler(lambda: build_completion(content_parts), received_requests)

    [attempt] = run("mine", "openai:m", base_url=serve_handler(handler))["mine"].attempts

    assert attempt.reply.text == "a"
    assert attempt.reply.reasoning == "b?"
    assert received_requests[0].body["stop"] == stop_strings[:4]


@pytest.mark.parametrize(("start_tag", "effort"), [("<think>", None), ("", "high")])
def test_inline_reasoning_is_split_from_the_answer(
    write_benchmark, serve_handler, start_tag, effort
):
    async def handle_request(request):
        request_body = await request.json()
        if request_body["max_tokens"] > 3000:
            return web.json_response({"error": {"message": "max_tokens is too large"}}, status=400)
        text_after_stop = "" if "stop" in request_body else "\n</think>\na\nb"
        return build_completion(f"{start_tag}b?{text_after_stop}")

    write_benchmark(
        [{"question": "q", "answer": "a"}], checks=["equals"], generation={"stop": ["\n"]}
    )
    base_url = serve_handler(handle_request)

    [attempt] = run("mine", "openai:m", base_url=base_url, reasoning=effort)["mine"].attempts

    assert attempt.reply.text == "a"
    assert attempt.reply.reasoning == "b?"


def test_parameter_is_kept_if_an_error_only_mentions_it(write_benchmark, serve_handler):
    request_bodies = []

    async def handle_request(request):
        request_bodies.append(await request.json())
        if request_bodies[-1]["messages"][-1]["content"] == "q0":
            return web.Response(status=400, text="blocked: a question about temperature")
        return build_completion("a")

    write_benchmark("aa")

    result = run("mine", "openai:m", base_url=serve_handler(handle_request), concurrency=1)["mine"]

    assert result.error_count == 1
    assert result.notes == []
    assert request_bodies[-1]["temperature"] == 0
