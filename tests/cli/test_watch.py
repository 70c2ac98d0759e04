"""`ubench watch` reruns the benchmarks that a saved file affects."""

import json
import os
import signal
import subprocess
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

import pytest
from programs import UBENCH_EXECUTABLE

pytestmark = pytest.mark.slow

APPLICATION = """
from pathlib import Path
from words import WORD
EXTRA = Path("extra.txt").read_text()
def answer(question):
    with open("calls.txt", "a") as log:
        log.write(question)
    return {"label": WORD + EXTRA}
"""
MAX_CONSECUTIVE_RUNS = 5


class WatchProcess:
    """A running `ubench watch` with `arguments`, whose output is read line by line."""

    def __init__(self, arguments):
        self.process = subprocess.Popen(
            [UBENCH_EXECUTABLE, "watch", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._output_lines = Queue()
        Thread(target=self._read_output, daemon=True).start()

    def _read_output(self):
        for output_line in self.process.stdout:
            self._output_lines.put(output_line)

    def wait_for_line(self, expected_text, timeout_seconds=120):
        """Return the next line of output that contains `expected_text`."""
        while True:
            output_line = self._output_lines.get(timeout=timeout_seconds)
            if expected_text in output_line:
                return output_line
            assert "Traceback" not in output_line

    def wait_for_run(self):
        """Return the JSON of the next run."""
        return json.loads(self.wait_for_line("run_id"))

    def wait_until_idle(self):
        """Discard runs until none has finished for a second."""
        for _ in range(MAX_CONSECUTIVE_RUNS):
            try:
                self.wait_for_line("run_id", timeout_seconds=1)
            except Empty:
                return
        raise AssertionError(f"`ubench watch` made {MAX_CONSECUTIVE_RUNS} runs without a save")


@pytest.fixture
def start_watch():
    """Return a function that starts a `WatchProcess`, which is interrupted after the test."""
    watchers = []

    def start_process(*arguments):
        watchers.append(WatchProcess(arguments))
        return watchers[-1]

    yield start_process
    for watcher in watchers:
        watcher.process.send_signal(signal.SIGINT)
        assert watcher.process.wait(30) == 130


def test_watch_reloads_user_code_and_data_files(write_benchmark, start_watch):
    write_benchmark("aa")
    Path("app.py").write_text(APPLICATION)
    Path("words.py").write_text("WORD = 'a'")
    Path("extra.txt").write_text("")
    watcher = start_watch("--model=python:app:answer", "--json")

    def replace_words_module(source_code):
        """Replace words.py, keeping its timestamps, and return the verdict of the next run."""
        watcher.wait_until_idle()
        Path("next.tmp").write_text(source_code)
        file_status = Path("words.py").stat()
        os.utime("next.tmp", ns=(file_status.st_atime_ns, file_status.st_mtime_ns))
        Path("next.tmp").replace("words.py")
        return watcher.wait_for_run()["verdict"]

    assert watcher.wait_for_run()["verdict"] == "pass"
    assert replace_words_module("WORD = 'b'") == "fail"
    assert replace_words_module("WORD = 'a'") == "pass"
    watcher.wait_until_idle()
    Path("extra.txt").write_text("x")
    assert watcher.wait_for_run()["verdict"] == "fail"
    Path("words.py").write_text("WORD = ")
    assert "SyntaxError" in watcher.wait_for_line("ubench:")
    assert replace_words_module("WORD = ''") == "fail"


def test_watch_generates_only_the_edited_case(write_benchmark, start_watch, model_directory):
    write_benchmark("ab", name="other", generation={"max_new_tokens": 4})
    write_benchmark("ab", generation={"max_new_tokens": 4})
    watcher = start_watch(f"--model={model_directory}", "--json")
    assert list(watcher.wait_for_run()["benchmarks"]) == ["mine", "other"]
    cases_path = Path("mine.jsonl")
    original_cases = cases_path.read_text()
    cases_path.write_text(original_cases + "{")
    assert "mine.jsonl:3" in watcher.wait_for_line("ubench:")
    cases_path.write_text(original_cases)
    watcher.wait_for_run()
    Path("notes.txt").write_text("nothing that a model reads")
    cases_path.write_text(original_cases.replace("q1", "q7"))
    run_json = watcher.wait_for_run()
    assert run_json["benchmarks"]["mine"]["cached"] == 1
    assert list(run_json["left_out"]) == ["other"]


def test_watch_shows_regressions_and_improvements(write_benchmark, start_watch):
    write_benchmark([{"question": letter, "answer": "a"} for letter in "ab"], checks=["equals"])
    Path("app.py").write_text("def answer(question): return question")
    watcher = start_watch("--model=python:app:answer")
    watcher.wait_for_line("Watching")
    Path("app.py").write_text("def answer(question): return 'ba'[question == 'b']")
    assert watcher.wait_for_line("worse (1 of 1)")
    assert watcher.wait_for_line("better (1 of 1)")
