"""A function that may keep state gets one conversation at a time, and all of its turns."""

import threading

import pytest

from ubench_tasks import Reply, Target, run
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.records import Message
from ubench_tasks.runner.rerun import rerun_benchmarks

CASES = [{"question": f"{name}1", "turns": [f"{name}2"], "answer": f"{name}1"} for name in "abcd"]
ALL_TURNS = ["a1", "a2", "b1", "b2", "c1", "c2", "d1", "d2"]


@pytest.fixture
def question_log(write_benchmark):
    """Write `CASES`, and return a list for the questions that the application receives."""
    write_benchmark(CASES, checks=["equals"])
    return []


def create_stateful_function(question_log):
    """Return an application that appends each question to `question_log`, its state."""

    def repeat_previous_question(messages):
        question_log.append(messages[-1]["content"])
        return question_log[-2] if len(messages) > 1 else "Go on."

    return repeat_previous_question


@pytest.mark.parametrize("run_options", [{}, {"concurrency": 1}, {"timeout": 30}])
def test_conversations_are_not_interleaved(question_log, run_options):
    assert run("mine", create_stateful_function(question_log), **run_options).passed
    assert question_log == ALL_TURNS


def test_conversations_of_an_async_function_are_not_interleaved(question_log):
    stateful_function = create_stateful_function(question_log)

    async def answer_turn(messages):
        return stateful_function(messages)

    assert run("mine", answer_turn).passed


def test_concurrency_sets_the_number_of_overlapping_conversations(question_log):
    barrier = threading.Barrier(2, timeout=30)

    def answer_turn(messages):
        barrier.wait()
        question_log.append(messages[-1]["content"])
        return messages[0]["content"]

    assert run("mine", answer_turn, concurrency=2).passed
    assert set(question_log[:4]) == {"a1", "b1", "a2", "b2"}


def test_cache_serves_all_turns_of_a_conversation_or_none(question_log, write_benchmark):
    stateful_function = create_stateful_function(question_log)
    run("mine", stateful_function, app_version="1")
    question_log.clear()
    write_benchmark([CASES[0] | {"turns": ["new"]}, *CASES[1:]], checks=["equals"])
    result = run("mine", stateful_function, app_version="1")["mine"]
    assert question_log == ["a1", "new"]
    assert result.verdict == "pass"
    assert result.cached_count == 3


def test_resume_repeats_the_interrupted_conversation_from_its_start(question_log):
    stateful_function = create_stateful_function(question_log)

    def answer_turn(messages):
        if question_log == ALL_TURNS[:3]:
            question_log.append("interrupt")
            raise KeyboardInterrupt
        return stateful_function(messages)

    with pytest.raises(KeyboardInterrupt):
        run("mine", answer_turn, run_id="first")
    assert rerun_benchmarks("first", "resume", RunConfig(model=answer_turn)).passed
    assert question_log[4:] == ALL_TURNS[2:]


def test_transcript_keeps_the_rounds_of_an_agent_that_runs_its_own_tools(write_benchmark):
    tool_call = {"name": "refund", "arguments": {}}
    agent_messages = (
        Message("tool_call", '{"name": "refund", "arguments": {}}'),
        Message("tool", "7"),
    )

    class Agent(Target):
        name = "agent"

        def generate(self, requests):
            for request_index, request in enumerate(requests):
                assert {message.role for message in request.messages} <= {"user", "assistant"}
                transcript = (*agent_messages, Message("assistant", "Done."))
                yield request_index, Reply("Done.", transcript=transcript, tool_calls=(tool_call,))

    write_benchmark(CASES[:1], checks=[{"contains": "done"}])
    transcript = run("mine", Agent())["mine"].attempts[0].reply.transcript
    assert [role for role, _ in transcript] == ["user", "tool_call", "tool", "assistant"] * 2
