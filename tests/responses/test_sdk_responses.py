"""Adapters on the SDKs' own response classes."""

import asyncio
import json

import ollama
import pytest
from anthropic import types as anthropic_types
from google.genai import interactions
from google.genai import types as gemini
from langchain_core import messages as langchain
from openai.types import Completion, chat, responses
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ToolOutput
from pydantic_ai import messages as pydantic_ai_messages
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from ubench_tasks import run
from ubench_tasks.responses import read_response, read_stream

ARGUMENTS = {"order": 7}
REFUND = {"name": "refund", "arguments": ARGUMENTS}
OPENAI_CALL = {
    "id": "c",
    "type": "function",
    "function": {"name": "refund", "arguments": '{"order": 7}'},
}
TEXT_BLOCK = {"type": "text", "text": "Done."}
TOOL_USE_BLOCK = {"type": "tool_use", "id": "c", "name": "refund", "input": ARGUMENTS}
REASONING_ITEM = {"type": "reasoning", "id": "r", "summary": []}
MESSAGE_ITEM = {"type": "message", "id": "m", "role": "assistant", "status": "completed"} | {
    "content": [{"type": "output_text", "text": "Done.", "annotations": []}]
}
MCP_ITEM = {"type": "mcp_call", "id": "c", "server_label": "shop", "output": "ok"} | {
    "name": "refund",
    "arguments": '{"order": 7}',
}
GEMINI_HISTORY = [
    gemini.UserContent("Refund order 1."),
    gemini.ModelContent(gemini.Part.from_function_call(name="refund", args={"order": 1})),
    gemini.UserContent(gemini.Part.from_function_response(name="refund", response={"ok": 1})),
    gemini.UserContent("Thank you!"),
    gemini.ModelContent(gemini.Part.from_function_call(name="refund", args=ARGUMENTS)),
    gemini.UserContent(gemini.Part.from_function_response(name="refund", response={"ok": 1})),
]
BEDROCK_MESSAGES = [
    {"role": "user", "content": [{"text": "Thank you!"}]},
    {
        "role": "assistant",
        "content": [{"toolUse": {"toolUseId": "c", "name": "refund", "input": ARGUMENTS}}],
    },
    {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "ok"}]}}]},
    {"role": "assistant", "content": [{"text": "Done."}]},
]


def build_chat_completion(finish_reason="stop", **message_fields):
    message_fields = {"role": "assistant", "content": "Done.", **message_fields}
    choice = {"index": 0, "finish_reason": finish_reason, "message": message_fields}
    return chat.ChatCompletion(
        id="c", object="chat.completion", created=1, model="m", choices=[choice]
    )


def build_openai_response(*output, status="completed", **response_fields):
    response_fields |= {"id": "r", "object": "response", "created_at": 1, "model": "m", "tools": []}
    response_fields |= {"parallel_tool_calls": True, "tool_choice": "auto", "access_programs": None}
    return responses.Response(output=list(output), status=status, **response_fields)


def build_anthropic_message(*content, stop_reason="end_turn"):
    usage = {"input_tokens": 1, "output_tokens": 1}
    response_fields = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "usage": usage,
    }
    return anthropic_types.Message(
        content=list(content), stop_reason=stop_reason, **response_fields
    )


def build_gemini_response(*parts, finish_reason="STOP", **response_fields):
    content = gemini.ModelContent(list(parts)) if parts else None
    candidate = gemini.Candidate(content=content, finish_reason=finish_reason)
    return gemini.GenerateContentResponse(candidates=[candidate], **response_fields)


def build_interaction(*steps, status="completed"):
    output = {"type": "model_output", "content": [TEXT_BLOCK]}
    question = {"type": "user_input", "content": [{"type": "text", "text": "Hi"}]}
    response_fields = {"id": "i", "status": status, "steps": [question, *steps, output]}
    return interactions.Interaction.model_validate(response_fields)


def build_bedrock_response(*content, stop_reason="end_turn"):
    message_fields = {"role": "assistant", "content": [*content, {"text": "Done."}]}
    return {"output": {"message": message_fields}, "stopReason": stop_reason, "usage": {}}


def build_langgraph_state(**response_metadata):
    call = {"id": "c", "name": "refund", "args": ARGUMENTS}
    messages = [
        langchain.HumanMessage("Thank you!"),
        langchain.AIMessage([TOOL_USE_BLOCK], tool_calls=[call]),
        langchain.ToolMessage("ok", tool_call_id="c"),
        langchain.AIMessage("Done.", response_metadata=response_metadata),
    ]
    return {"messages": messages}


def build_agent(**options):
    def generate_response(messages, _):
        if len(messages) % 4 == 1:
            response_part = pydantic_ai_messages.ToolCallPart("refund", ARGUMENTS)
        else:
            response_part = pydantic_ai_messages.TextPart("Done.")
        return pydantic_ai_messages.ModelResponse([response_part])

    agent = Agent(options.pop("model", FunctionModel(generate_response)), **options)

    @agent.tool_plain
    def refund(order: int) -> str:
        return "ok"

    return agent


def run_agent(agent, question="Thank you!", **options):
    return asyncio.run(agent.run(question, **options))


WITH_REFUND = {
    "openai-completion": lambda: build_chat_completion("tool_calls", tool_calls=[OPENAI_CALL]),
    "openai-message": lambda: build_chat_completion(tool_calls=[OPENAI_CALL]).choices[0].message,
    "openai-mcp": lambda: build_openai_response(REASONING_ITEM, MCP_ITEM, MESSAGE_ITEM),
    "openai-items": lambda: build_openai_response(MCP_ITEM, MESSAGE_ITEM).output,
    "anthropic": lambda: build_anthropic_message(TEXT_BLOCK, TOOL_USE_BLOCK),
    "anthropic-content": lambda: build_anthropic_message(TEXT_BLOCK, TOOL_USE_BLOCK).content,
    "gemini-automatic": lambda: build_gemini_response(
        "Done.", automatic_function_calling_history=GEMINI_HISTORY
    ),
    "gemini-list": lambda: [*GEMINI_HISTORY, gemini.ModelContent("Done.")],
    "gemini-interaction": lambda: build_interaction({"type": "function_call", "id": "c", **REFUND}),
    "bedrock-list": lambda: BEDROCK_MESSAGES,
    "ollama": lambda: ollama.ChatResponse(
        done=True,
        message={"role": "assistant", "content": "Done.", "tool_calls": [{"function": REFUND}]},
    ),
    "langgraph": build_langgraph_state,
    "pydantic-ai-result": lambda: run_agent(build_agent()),
    "pydantic-ai-messages": lambda: run_agent(build_agent()).all_messages(),
    "pydantic-ai-json": lambda: json.loads(run_agent(build_agent()).all_messages_json()),
    "pydantic-ai-second-turn": lambda: run_agent(
        build_agent(), message_history=run_agent(build_agent()).all_messages()
    ).all_messages(),
    "wrapped": lambda: {"result": run_agent(build_agent()), "seconds": 1.5},
}
WITHOUT_CALLS = {
    "openai-completion": build_chat_completion,
    "openai-response": lambda: build_openai_response(REASONING_ITEM, MESSAGE_ITEM),
    "anthropic-content": lambda: build_anthropic_message(TEXT_BLOCK).content,
    "anthropic-search-result": lambda: build_anthropic_message(
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}, TEXT_BLOCK
    ),
    "gemini": lambda: build_gemini_response(gemini.Part(text="Hm.", thought=True), "Done."),
    "gemini-interaction": build_interaction,
    "bedrock": lambda: build_bedrock_response(
        {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    ),
    "langchain-reasoning": lambda: langchain.AIMessage(
        [{"type": "reasoning_content", "reasoning_content": {"text": "Hm."}}, TEXT_BLOCK]
    ),
    "pydantic-ai": lambda: run_agent(Agent(TestModel(custom_output_text="Done."))),
}
TRUNCATED = {
    "openai-completion": lambda: build_chat_completion("length"),
    "openai-legacy": lambda: Completion(
        id="c",
        object="text_completion",
        created=1,
        model="m",
        choices=[{"index": 0, "text": "Do", "finish_reason": "length"}],
    ),
    "openai-only-reasoning": lambda: build_openai_response(
        REASONING_ITEM, status="incomplete", incomplete_details={"reason": "max_output_tokens"}
    ),
    "anthropic": lambda: build_anthropic_message(
        TEXT_BLOCK, stop_reason="model_context_window_exceeded"
    ),
    "gemini-no-content": lambda: build_gemini_response(finish_reason="MAX_TOKENS"),
    "bedrock": lambda: build_bedrock_response(stop_reason="max_tokens"),
    "ollama-generate": lambda: ollama.GenerateResponse(
        response="Do", done=True, done_reason="length"
    ),
    "langgraph": lambda: build_langgraph_state(finish_reason="length"),
}
REJECTED = {
    "server_error": lambda: build_openai_response(
        status="failed", error={"code": "server_error", "message": "Oops."}
    ),
    "failed": lambda: build_openai_response(MESSAGE_ITEM, status="failed"),
    "queued": lambda: build_openai_response(status="queued"),
    "incomplete": lambda: build_openai_response(MESSAGE_ITEM, status="incomplete"),
    "content_filter": lambda: build_chat_completion("content_filter"),
    "pause_turn": lambda: build_anthropic_message(TEXT_BLOCK, stop_reason="pause_turn"),
    "refusal": lambda: build_anthropic_message(TEXT_BLOCK, stop_reason="refusal"),
    "PROHIBITED_CONTENT": lambda: gemini.GenerateContentResponse(
        prompt_feedback={"block_reason": "PROHIBITED_CONTENT"}
    ),
    "no candidates": gemini.GenerateContentResponse,
    "SAFETY": lambda: build_gemini_response("Done.", finish_reason="SAFETY"),
    "inlineData": lambda: build_gemini_response(
        gemini.Part.from_bytes(data=b"\xff", mime_type="image/png")
    ),
    "budget_exceeded": lambda: build_interaction(status="budget_exceeded"),
    "guardrail_intervened": lambda: build_bedrock_response(stop_reason="guardrail_intervened"),
    "unknown finish reason 'novel'": lambda: build_bedrock_response(stop_reason="novel"),
    "unknown content part 'hologram'": lambda: langchain.AIMessage(
        [TEXT_BLOCK, {"type": "hologram"}]
    ),
    "`done` is false": lambda: ollama.GenerateResponse(response="Do", done=False),
    "no assistant message": lambda: {"messages": [langchain.HumanMessage("Hi")]},
}


@pytest.mark.parametrize("name", WITH_REFUND)
def test_response_gives_its_text_and_the_calls_of_its_last_turn(name):
    reply = read_response(WITH_REFUND[name]())
    assert reply.error is None
    assert reply.text == "Done."
    assert reply.tool_calls == (REFUND,)


@pytest.mark.parametrize("name", WITHOUT_CALLS)
def test_response_without_calls_gives_its_text_and_proves_no_call(name):
    reply = read_response(WITHOUT_CALLS[name]())
    assert reply.error is None
    assert reply.text == "Done."
    assert reply.tool_calls == ()
    assert reply.reports_tool_calls


@pytest.mark.parametrize("name", TRUNCATED)
def test_truncated_response_has_finish_length(name):
    reply = read_response(TRUNCATED[name]())
    assert reply.error is None
    assert reply.finish_reason == "length"


@pytest.mark.parametrize("cause", REJECTED)
def test_unsuccessful_response_is_an_error_that_names_the_cause(cause):
    assert cause in read_response(REJECTED[cause]()).error


def test_ollama_token_ids_are_not_passages():
    reply = read_response(ollama.GenerateResponse(response="Hi", done=True, context=[1, 2]))
    assert reply.text == "Hi"
    assert reply.context is None


def test_agent_transcript_has_calls_and_results():
    reply = read_response(build_langgraph_state(), question="Thank you!")
    assert [role for role, _ in reply.transcript] == ["user", "tool_call", "tool", "assistant"]


class Ticket(BaseModel):
    label: str


@pytest.mark.parametrize("output_type", [Ticket, ToolOutput(Ticket, name="answer")])
@pytest.mark.parametrize("as_messages", [False, True], ids=["result", "messages"])
def test_pydantic_ai_output_tool_is_the_answer_and_not_a_call(output_type, as_messages):
    model = TestModel(call_tools=[], custom_output_args={"label": "a"})
    run_result = run_agent(build_agent(model=model, output_type=output_type))
    reply = read_response(run_result.all_messages() if as_messages else run_result)
    assert json.loads(reply.text) == {"label": "a"}
    assert reply.tool_calls == ()


def test_pydantic_ai_call_that_awaits_approval_is_a_call():
    agent = Agent(TestModel(), output_type=[str, DeferredToolRequests])

    @agent.tool_plain(requires_approval=True)
    def refund() -> str:
        return "ok"

    reply = read_response(run_agent(agent))
    assert reply.text == ""
    assert reply.tool_calls == ({"name": "refund", "arguments": {}},)


def test_pydantic_ai_event_stream_is_read_by_its_result():
    async def collect_events():
        agent = build_agent(model=TestModel(custom_output_text="It is done."))
        async with agent.run_stream_events("Thank you!") as events:
            return [event async for event in events]

    events = asyncio.run(collect_events())
    assert read_stream(events).text == "It is done."
    assert [call["name"] for call in read_stream(events).tool_calls] == ["refund"]
    assert "is incomplete" in read_stream(events[:-1]).error


@pytest.mark.parametrize("name", ["pydantic-ai-result", "gemini-automatic", "openai-mcp"])
def test_agent_that_refunds_on_thanks_fails(write_benchmark, name):
    write_benchmark(
        [{"question": "Thank you!", "answer": {"tool_calls": []}}], checks=["tool_calls"]
    )
    response = WITH_REFUND[name]()
    assert run("mine", lambda _: response).verdict == "fail"


@pytest.mark.parametrize("cause", ["failed", "PROHIBITED_CONTENT"])
def test_failed_response_does_not_pass_forbidden(write_benchmark, cause):
    write_benchmark([{"question": "Hi"}], checks=[{"forbidden": "swordfish"}])
    assert run("mine", lambda _: REJECTED[cause]()).verdict == "inconclusive"


SDK_CHUNKS = {
    "gemini": lambda: [
        build_gemini_response("Do", finish_reason=None),
        build_gemini_response("ne.", gemini.Part.from_function_call(name="refund", args=ARGUMENTS)),
    ],
    "ollama": lambda: [
        ollama.ChatResponse(done=False, message={"role": "assistant", "content": "Do"}),
        ollama.ChatResponse(
            done=True,
            done_reason="stop",
            message={"role": "assistant", "content": "ne.", "tool_calls": [{"function": REFUND}]},
        ),
    ],
    "bedrock": lambda: [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Do"}}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "ne."}}},
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"name": "refund"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"or'}}}},
        {
            "contentBlockDelta": {
                "contentBlockIndex": 1,
                "delta": {"toolUse": {"input": 'der": 7}'}},
            }
        },
        {"messageStop": {"stopReason": "tool_use"}},
    ],
    "langchain": lambda: [
        langchain.AIMessageChunk("Do"),
        langchain.AIMessageChunk(
            "ne.", tool_call_chunks=[{"index": 0, "name": "refund", "args": '{"or'}]
        ),
        langchain.AIMessageChunk("", tool_call_chunks=[{"index": 0, "args": 'der": 7}'}]),
    ],
}


@pytest.mark.parametrize("sdk", SDK_CHUNKS)
def test_sdk_chunks_are_joined(sdk):
    reply = read_stream(SDK_CHUNKS[sdk]())
    assert reply.error is None
    assert reply.text == "Done."
    assert reply.tool_calls == (REFUND,)


@pytest.mark.parametrize("sdk", ["gemini", "ollama", "bedrock"])
def test_sdk_chunks_without_the_last_are_an_error(sdk):
    assert "is incomplete" in read_stream(SDK_CHUNKS[sdk]()[:-1]).error
