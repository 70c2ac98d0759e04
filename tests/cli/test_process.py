"""The process ends with one report and the right exit code, whatever user code leaves running."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from programs import UBENCH_EXECUTABLE

pytestmark = pytest.mark.slow

RUN_ARGUMENTS = ["run", "--model=python:app:answer", "--json", "--no-record"]
SHORT_TIMEOUTS = """
from ubench_tasks.user_code import shutdown
shutdown.THREAD_TIMEOUT = shutdown.EXIT_HANDLER_TIMEOUT = 0.1
"""
APPLICATION_WITH_LEFTOVERS = """
import concurrent.futures, multiprocessing, threading, time
def chatter():
    while True:
        print("still here")
        time.sleep(0.01)
def answer(question):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
    threading.Thread(target=chatter, name="chatter").start()
    concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 600)
    return "wrong"
"""


@pytest.fixture
def run_program(write_benchmark, project):
    """Return a function that writes `app.py` and runs a command on it in a subprocess."""

    def run_with_application(
        application_code, command=(UBENCH_EXECUTABLE, *RUN_ARGUMENTS), stdout=subprocess.PIPE
    ):
        write_benchmark([{"question": f"q{index}", "answer": "a"} for index in range(2)])
        (project / "app.py").write_text(application_code)
        return subprocess.run(
            command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120
        )

    return run_with_application


def test_stdout_holds_only_json(run_program):
    process = run_program("""
import atexit, ctypes, os, subprocess, sys
atexit.register(print, "from atexit")
def answer(question):
    subprocess.run(["echo", "from a subprocess"])
    os.write(1, b"from a descriptor")
    ctypes.CDLL(None).puts(b"from C")
    print("from __stdout__", file=sys.__stdout__)
    return "a"
""")
    assert json.loads(process.stdout)["verdict"] == "pass"
    for output_source in ("atexit", "a subprocess", "a descriptor", "C", "__stdout__"):
        assert f"from {output_source}" in process.stderr


def test_printing_check_module_stays_out_of_any_command_output(write_benchmark, project):
    write_benchmark("a", checks=[{"python": "rules:accept"}])
    (project / "rules.py").write_text(
        "from ubench_tasks import check\nprint('noise')\n@check\ndef accept(output): return True"
    )
    cases_output = subprocess.check_output([UBENCH_EXECUTABLE, "cases", "mine"])
    assert json.loads(cases_output)["question"] == "q0"


@pytest.mark.parametrize("async_prefix", ["", "async "], ids=["plain", "async"])
def test_forked_child_that_returns_gives_no_report(run_program, async_prefix):
    process = run_program(f"""
import os
{async_prefix}def answer(question):
    if (pid := os.fork()) == 0:
        if question == "q1":
            raise SystemExit(7)
        return "a"
    return "b" if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7 else "a"
""")
    assert json.loads(process.stdout)["benchmarks"]["mine"]["metrics"]["label"]["value"] == 0.5
    assert process.returncode == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc reports the status")
@pytest.mark.parametrize(("c_exit_code", "expected_exit_code"), [(0, 3), (5, 5)])
def test_exit_from_c_code_is_no_pass(run_program, c_exit_code, expected_exit_code):
    process = run_program(
        f"import ctypes\ndef answer(question): ctypes.CDLL(None).exit({c_exit_code})"
    )
    assert process.returncode == expected_exit_code


def test_leftover_threads_and_children_do_not_block_the_exit(run_program):
    process = run_program(SHORT_TIMEOUTS + APPLICATION_WITH_LEFTOVERS)
    assert process.returncode == 1
    assert json.loads(process.stdout)["verdict"] == "fail"
    assert "threads that still run after 0.1 s" in process.stderr
    assert "Traceback" not in process.stderr


def test_leftover_threads_do_not_block_pytest(run_program):
    command = [sys.executable, "-m", "pytest", "-p", "ubench_tasks.pytest_plugin"]
    command += ["--disable-plugin-autoload", "--ubench-model=python:app:answer"]
    process = run_program(SHORT_TIMEOUTS + APPLICATION_WITH_LEFTOVERS, command)
    assert process.returncode == 1
    assert "1 failed" in process.stdout


def test_exit_handlers_run_after_a_leftover_thread_and_one_that_hangs(run_program, project):
    process = run_program(f"""{SHORT_TIMEOUTS}
import atexit, pathlib, threading, time
atexit.register(pathlib.Path("handled").touch)
atexit.register(time.sleep, 600)
threading.Thread(target=time.sleep, args=[600]).start()
def answer(question): return "a"
""")
    assert process.returncode == 0
    assert (project / "handled").exists()


def test_finite_threads_and_processes_run_to_completion(run_program, project):
    process = run_program("""
import concurrent.futures, multiprocessing, pathlib, threading
POOL = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
def save():
    threading.main_thread().join()
    pathlib.Path("saved").touch()
def answer(question):
    label = POOL.submit(str.lower, "A").result()
    threading.Thread(target=save).start()
    return label
""")
    assert process.returncode == 0
    assert "ubench:" not in process.stderr
    assert (project / "saved").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no full device")
@pytest.mark.parametrize("output_format", ["json", "terminal"])
def test_full_stdout_exits_with_2(run_program, output_format):
    command = [UBENCH_EXECUTABLE, "run", "--model=python:builtins:str", f"--format={output_format}"]
    with Path("/dev/full").open("w") as full_device:
        process = run_program("", [*command, "--no-record"], full_device)
    assert process.returncode == 2
    assert process.stderr == "ubench: input or output failed: [Errno 28] No space left on device\n"


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
@pytest.mark.parametrize("pause_seconds", [0, 0.6], ids=["at the end", "while saving replies"])
def test_lost_postgresql_exits_with_2(
    write_benchmark, run_cli, project, store, postgres, pause_seconds
):
    write_benchmark()
    (project / "app.py").write_text(f"""
import os, time, psycopg
NAME = os.environ["UBENCH_STORE"].split("/")[3].split("?")[0]
def answer(question):
    with psycopg.connect(host={postgres!r}, user="test", dbname="postgres", autocommit=True) as db:
        db.execute(f"ALTER DATABASE {{NAME}} ALLOW_CONNECTIONS false")
        others = "FROM pg_stat_activity WHERE datname = %s"
        db.execute(f"SELECT pg_terminate_backend(pid, 5000) {{others}}", [NAME])
    time.sleep({pause_seconds})
    return "a"
""")
    cli_result = run_cli("run", "--model=python:app:answer")
    assert cli_result.exit_code == 2
    assert "cannot use the history" in cli_result.stderr


def test_options_cannot_be_abbreviated(write_benchmark, run_cli, project):
    write_benchmark()
    cli_result = run_cli("run", "--model=python:builtins:str", "--sample", "0.1")
    assert cli_result.exit_code == 2
    assert not (project / "0.1").exists()


@pytest.mark.parametrize("benchmark_name", ["mine", "refill"], ids=["project", "built-in"])
def test_benchmark_name_takes_precedence_over_a_file(
    write_benchmark, run_cli, project, benchmark_name
):
    write_benchmark()
    (project / benchmark_name).write_text("#!/bin/sh\n")
    cli_result = run_cli(
        "run", benchmark_name, "--model=python:builtins:str", "--limit=1", "--json"
    )
    assert list(cli_result.json["benchmarks"]) == [benchmark_name]


@pytest.mark.parametrize("has_history", [False, True])
def test_read_only_project_suggests_no_record(write_benchmark, run_cli, project, has_history):
    write_benchmark()
    command = ["run", "--model=python:builtins:str", "--app-version=1"]
    if has_history:
        run_cli(*command)
    for path in [project, *project.rglob("*")]:
        path.chmod(0o555)
    # Root may write anywhere, unless it gives up that capability.
    command_prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    rejected_process, unrecorded_process = (
        subprocess.run(
            [*command_prefix, UBENCH_EXECUTABLE, *command, *extra_options],
            capture_output=True,
            text=True,
        )
        for extra_options in ([], ["--no-record"])
    )
    for path in [project, *project.rglob("*")]:
        path.chmod(0o755)
    assert rejected_process.returncode == 2
    assert "--no-record" in rejected_process.stderr
    assert unrecorded_process.returncode == 1
