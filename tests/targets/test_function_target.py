import asyncio
import threading

from ubench_tasks import run


def collect_errors(function, **options):
    return [attempt.reply.error for attempt in run("mine", function, **options)["mine"].attempts]


def test_async_function_calls_overlap_inside_a_running_loop(write_benchmark):
    write_benchmark("aaaa")
    all_calls_started = asyncio.Barrier(4)

    async def answer_question(question):
        await all_calls_started.wait()
        return {"label": "a"}

    async def run_as_in_notebook():
        return run("mine", answer_question, timeout=30)

    assert asyncio.run(run_as_in_notebook()).passed


def test_function_that_hangs_times_out(write_benchmark):
    write_benchmark()
    release_event = threading.Event()
    errors = collect_errors(lambda question: question == "q0" or release_event.wait(), timeout=0.5)
    release_event.set()
    assert errors == [None, "the call timed out after 0.5 s"]


def test_function_that_returns_none_or_exits_gives_errors(write_benchmark):
    def answer_question(question):
        if question == "q1":
            raise SystemExit(0)

    write_benchmark()
    none_error, exit_error = collect_errors(answer_question)
    assert "NoneType" in none_error
    assert "SystemExit" in exit_error
