"""Isolation of a function's exceptions, and of its effects on the loop and working directory."""

import asyncio
import os
import threading
import time
from pathlib import Path

import pytest

from ubench_tasks import UbenchError, run


class Abort(BaseException):
    pass


def get_errors(function, **options):
    result = run("mine", function, record=False, **options)["mine"]
    return [attempt.reply.error for attempt in result.attempts]


def build_failing_function(error, mode):
    def answer_question(question):
        if question == "q0":
            raise error
        return "b"

    async def answer_async(question):
        return answer_question(question)

    async def answer_in_task(question):
        return await asyncio.create_task(answer_async(question))

    return {"async": answer_async, "task": answer_in_task}.get(mode, answer_question)


CALL_MODES = pytest.mark.parametrize("mode", ["inline", "thread", "async", "task"])


@CALL_MODES
@pytest.mark.parametrize(
    "error",
    [
        asyncio.CancelledError(),
        GeneratorExit(),
        SystemExit(0),
        StopIteration(),
        Abort(),
        BaseExceptionGroup("both", [Abort(), ValueError()]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_any_exception_is_an_error_of_its_case(write_benchmark, error, mode):
    write_benchmark()
    options = {"concurrency": 2} if mode == "thread" else {}
    first_error, second_error = get_errors(build_failing_function(error, mode), **options)
    assert type(error).__name__ in first_error
    assert second_error is None


@CALL_MODES
def test_keyboard_interrupt_stops_the_run(write_benchmark, mode):
    write_benchmark()
    options = {"concurrency": 2} if mode == "thread" else {}
    with pytest.raises(KeyboardInterrupt):
        get_errors(build_failing_function(KeyboardInterrupt(), mode), **options)


def test_error_names_file_and_line_and_trace_has_traceback(write_benchmark, run_cli, project):
    write_benchmark([{"id": "one", "question": "q", "answer": "a"}])
    source_code = (
        "import os\ndef lookup():\n    return os.environ['order']\ndef answer(q):\n    lookup()"
    )
    (project / "app.py").write_text(source_code)
    assert "KeyError: 'order' (app.py:3)" in run_cli("run", "--model=python:app:answer").stdout
    trace_text = run_cli("show", "last", "--case=one").stdout
    assert "Traceback (most recent call last)" in trace_text
    assert "line 5, in answer" in trace_text
    assert "function_executor.py" not in trace_text


def test_exception_at_import_raises_ubench_error(write_benchmark, project):
    write_benchmark()
    (project / "app.py").write_text("import asyncio\nraise asyncio.CancelledError")
    with pytest.raises(UbenchError, match=r"CancelledError \(app.py:2\)"):
        run("mine", "python:app:answer")


@pytest.mark.slow
def test_async_function_that_blocks_times_out(write_benchmark):
    write_benchmark("aaa")
    release_event = threading.Event()

    async def answer_question(question):
        if question == "q1":
            release_event.wait()
        return "a"

    errors = get_errors(answer_question, timeout=0.5, concurrency=1)
    release_event.set()
    assert errors == [None, "the call timed out after 0.5 s; a call blocked the event loop", None]


def test_async_function_that_ignores_cancellation_times_out(write_benchmark):
    write_benchmark([{"question": "q", "answer": "a"}])
    release_event = threading.Event()

    async def answer_question(question):
        while not release_event.is_set():
            await asyncio.gather(asyncio.sleep(0.01), return_exceptions=True)

    async def answer_despite_cancellation(question):
        try:
            await answer_question(question)
        except asyncio.CancelledError:
            await answer_question(question)

    [error] = get_errors(answer_despite_cancellation, timeout=0.05)
    release_event.set()
    assert error.startswith("the call timed out after 0.05 s")


@pytest.mark.slow
def test_timeout_excludes_time_in_the_queue(write_benchmark):
    write_benchmark("a" * 50)

    async def answer_question(question):
        time.sleep(0.02)
        return "a"

    assert get_errors(answer_question, timeout=0.5, concurrency=50) == [None] * 50


def test_shared_response_is_read_before_the_next_call(write_benchmark):
    write_benchmark("ab" * 20)
    response = {}

    async def answer_question(question):
        response["label"] = "ab"[int(question[1:]) % 2]
        return response

    assert run("mine", answer_question, record=False).passed


def test_async_calls_of_several_runs_share_one_loop(write_benchmark):
    write_benchmark()
    event_loops = set()

    async def answer_question(question):
        event_loops.add(asyncio.get_running_loop())
        return "a"

    get_errors(answer_question)
    get_errors(answer_question)
    assert len(event_loops) == 1


@pytest.mark.parametrize("options", [[], ["--concurrency=2"]], ids=["inline", "threads"])
@pytest.mark.parametrize("at_import", [False, True], ids=["in a call", "at import"])
def test_chdir_affects_only_the_function(write_benchmark, run_cli, project, options, at_import):
    write_benchmark([{"question": f"q{index}", "answer": "a"} for index in range(2)])
    (project / "assets").mkdir()
    (project / "assets/label").write_text("a")
    source_code = f"""
import functools, os
enter = functools.cache(lambda: os.chdir({str(project / "assets")!r}))
{"enter()" if at_import else ""}
def answer(question):
    enter()
    with open("label") as file:
        return file.read()
"""
    (project / "app.py").write_text(source_code)
    cli_result = run_cli("run", "--model=python:app:answer", "--samples=out.jsonl", *options)
    assert cli_result.exit_code == 0
    assert (project / "out.jsonl").exists()
    assert os.listdir(project / "assets") == ["label"]  # noqa: PTH208
    assert Path.cwd() == project


def test_function_may_delete_its_working_directory(write_benchmark, project, tmp_path):
    write_benchmark([{"question": "q", "answer": "a"}])

    def answer_question(question):
        scratch_directory = tmp_path / "scratch"
        scratch_directory.mkdir()
        os.chdir(scratch_directory)
        scratch_directory.rmdir()
        return "a"

    assert run("mine", answer_question).passed
    assert Path.cwd() == project


def test_exception_whose_str_raises_is_an_error_of_its_case(write_benchmark):
    class ApiError(Exception):
        def __str__(self):
            return self.message

    def answer(question):
        raise ApiError("quota")

    result = run(write_benchmark(), answer)["mine"]
    assert result.verdict == "inconclusive"
    assert "ApiError: ('quota',)" in result.attempts[0].reply.error
