"""No command loses a user's file, even if it is killed or the disk fills."""

import json
import os
import random
import resource
import signal
import sys
from functools import partial

import pytest

from ubench_tasks import run
from ubench_tasks.cli import main

APPLICATION_MODULE = """
import hashlib
def answer_question(question): return {"label": "a"}
def write_question(prompt): return hashlib.sha256(prompt.encode()).hexdigest()
def rate_case(prompt): return "5"
"""
APPLICATION = "--model=python:app:answer_question"
TEACHER = "--model=python:app:write_question"
OVERWRITE = "--out=old.jsonl --overwrite"
COMMANDS_AND_OUTPUTS = [
    (f"run {APPLICATION} --update-baseline --no-record", "base.json"),
    (f"run {APPLICATION} --samples=samples.jsonl --no-record", "samples.jsonl"),
    (f"import mine.jsonl {OVERWRITE}", "old.jsonl"),
    ("init fresh --from=mine.jsonl", "fresh.jsonl"),
    pytest.param(
        f"synth mine {TEACHER} --count=9 {OVERWRITE}", "old.jsonl", marks=pytest.mark.model
    ),
    (f"score mine logged.jsonl {OVERWRITE}", "old.jsonl"),
    ("validate mine mine.jsonl --model=python:app:rate_case --move=a=old.jsonl", "old.jsonl"),
    ("export mine", "tasks/ubench_mine.yaml"),
    ("runs --out=old.json --overwrite", "old.json"),
]
UNMANAGED_DIRECTORIES = {".ubench", ".git", "__pycache__"}


@pytest.fixture
def original_files(write_benchmark, project, run_cli):
    """Populate the project with inputs and old outputs, and return each file's bytes by path."""
    baseline_gates = {"label": {"baseline": "base.json"}}
    write_benchmark("ab", gates=baseline_gates)
    (project / "app.py").write_text(APPLICATION_MODULE)
    run_cli("run", APPLICATION, "--update-baseline", "--samples=samples.jsonl")
    write_benchmark("ab" * 20, gates=baseline_gates)
    (project / "logged.jsonl").write_text('{"input": "q", "expected": "a", "output": "b"}\n')
    for file_name in ("old.jsonl", "old.json"):
        (project / file_name).write_text('{"question": "precious", "answer": "a"}\n')
    return {path: path.read_bytes() for path in project.iterdir() if path.is_file()}


def restore_files(project, original_files):
    """Reset `project` to `original_files`, deleting any other file."""
    for path in project.rglob("*"):
        if not path.is_file() or UNMANAGED_DIRECTORIES & set(path.parts):
            continue
        if path in original_files:
            path.write_bytes(original_files[path])
        else:
            path.unlink()


def run_in_fork(command, inject_failure):
    """Run `command` in a child that first calls `inject_failure`, and return its exit code.

    Forking avoids the start-up time of a hundred processes.
    """
    child_pid = os.fork()
    if child_pid == 0:
        try:
            inject_failure()
            main(command.split())
        finally:
            os._exit(0)
    _, wait_status = os.waitpid(child_pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


def kill_after_operations(operation_count):
    """Send SIGKILL to this process when it starts a write, rename or removal past the count."""

    def count_operation(event_name, event_arguments):
        nonlocal operation_count
        is_write = event_name == "open" and event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event_name in ("os.rename", "os.remove"):
            operation_count -= 1
            if operation_count < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_operation)


def limit_file_size(max_bytes, signal_handler):
    """Make a write past `max_bytes` kill this process (SIG_DFL) or fail (SIG_IGN)."""
    signal.signal(signal.SIGXFSZ, signal_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def read_output(output_path):
    """Return the bytes at `output_path`, or None. Samples contain timings, so return their ids."""
    output_bytes = output_path.read_bytes() if output_path.exists() else None
    if output_bytes and output_path.name == "samples.jsonl":
        return [json.loads(line)["id"] for line in output_bytes.splitlines()]
    return output_bytes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize(("command", "output_name"), COMMANDS_AND_OUTPUTS)
def test_killed_command_or_full_disk_leaves_old_or_new_output(
    original_files, project, command, output_name
):
    output_path = project / output_name
    old_output = read_output(output_path)
    main(command.split())  # also imports everything that the children need
    new_output = read_output(output_path)
    assert old_output != new_output

    rng = random.Random(command)
    for signal_handler in (signal.SIG_DFL, signal.SIG_DFL, signal.SIG_IGN):
        restore_files(project, original_files)
        run_in_fork(command, partial(limit_file_size, rng.randrange(1, 100), signal_handler))
        assert read_output(output_path) == old_output

    operation_count = 0
    while True:
        restore_files(project, original_files)
        exit_code = run_in_fork(command, partial(kill_after_operations, operation_count))
        if exit_code != -signal.SIGKILL:
            break
        assert read_output(output_path) in (old_output, new_output)
        operation_count += 1
    assert operation_count > 1
    assert read_output(output_path) == new_output


@pytest.mark.parametrize("command", [f"synth mine {TEACHER}", "score mine logged.jsonl"])
@pytest.mark.parametrize("output_name", ["mine.jsonl", "./base.json", "link.jsonl"])
def test_benchmark_file_is_rejected_as_output(
    original_files, project, run_cli, command, output_name
):
    (project / "link.jsonl").symlink_to("mine.jsonl")
    command_result = run_cli(*command.split(), f"--out={output_name}", "--overwrite")
    assert command_result.exit_code == 2
    assert "is an input" in command_result.stderr
    assert {path: path.read_bytes() for path in original_files} == original_files


def test_interrupted_resume_keeps_stored_results(write_benchmark, run_cli, store):
    pending_errors = [TimeoutError(), KeyboardInterrupt()]

    def answer_question(question):
        if question == "q1":
            raise pending_errors.pop(0)
        return {"label": "a"}

    write_benchmark("aa")
    run("mine", answer_question, run_id="r")
    stored_run = run_cli("show", "r", "--json").json
    with pytest.raises(KeyboardInterrupt):
        run("mine", answer_question, run_id="r", if_exists="resume")
    assert run_cli("show", "r", "--json").json == stored_run
