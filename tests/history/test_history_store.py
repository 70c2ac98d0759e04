"""Recording, resuming, restarting and rescoring runs, on SQLite and on PostgreSQL."""

import json
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from aiohttp import web
from programs import UBENCH_EXECUTABLE

from ubench_tasks import UbenchError, run
from ubench_tasks.history.reader import open_history
from ubench_tasks.history.schema import metadata

APPLICATION_SOURCE = """
import os, time

def answer(question):
    with open(f"calls-{os.environ.get('CALLER', '')}.txt", "a") as call_log:
        print(question, file=call_log)
    time.sleep(float(os.environ.get("PAUSE", 0)))
    if question == os.environ.get("STOP_AT"):
        raise KeyboardInterrupt
    return {"label": "a"}
"""
MODEL_OPTION = "--model=python:app:answer"


@pytest.fixture(autouse=True)
def write_application(project, store):
    (project / "app.py").write_text(APPLICATION_SOURCE)


def pop_logged_calls(project):
    """Return the questions that the application has received since the last call of this."""
    log_path = project / "calls-.txt"
    questions = log_path.read_text().split() if log_path.exists() else []
    log_path.unlink(missing_ok=True)
    return questions


def list_runs_by_id(run_cli):
    return {run_json["run_id"]: run_json for run_json in run_cli("runs", "--json").json}


def test_migrations_create_current_schema():
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext

    with open_history(create=True) as history:
        migration_context = MigrationContext.configure(
            history.connection, opts={"version_table": "ubench_version"}
        )
        assert compare_metadata(migration_context, metadata) == []


def test_open_history_rejects_later_revision():
    with open_history(create=True) as history:
        history.connection.exec_driver_sql("UPDATE ubench_version SET version_num = '99'")
    with pytest.raises(UbenchError, match="later ubench-tasks"), open_history():
        pass


def test_history_records_shows_and_deletes_runs(run_cli, write_benchmark):
    git_command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run([*git_command, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    write_benchmark("aab", checks=["label", "length"])
    run_output = run_cli("run", MODEL_OPTION, "--run-id=first").stdout
    assert run_cli("show", "first").stdout.startswith(run_output)

    run_json = run_cli("run", MODEL_OPTION, "--json").json
    show_json = run_cli("show", "--json").json
    assert run_json["benchmarks"]["mine"].items() <= show_json["benchmarks"]["mine"].items()
    assert len(show_json["commit"]) == 40
    assert show_json["status"] == "finished"
    assert "torch" in show_json["versions"]
    assert list(list_runs_by_id(run_cli)) == [run_json["run_id"], "first"]

    assert "already" in run_cli("run", MODEL_OPTION, "--run-id=first").stderr
    assert run_cli("run", MODEL_OPTION, "--run-id=../x").exit_code == 2
    assert run_cli("run", MODEL_OPTION, "--no-record").exit_code == 1
    assert run_cli("delete", "first", "last").exit_code == 0
    assert list_runs_by_id(run_cli) == {}
    with open_history() as history:
        assert history.connection.exec_driver_sql("SELECT count(*) FROM traces").scalar() == 0


def test_trace_stores_prompt_reply_and_scores(run_cli, write_benchmark):
    special_text = "nul \0 half \ud800 '); DROP TABLE runs; --"
    case = {"id": "x", "question": "why?", "answer": {"label": "b"}}
    write_benchmark([case], system="Be brief.", checks=["label", {"criterion": "It is polite."}])
    run(
        "mine",
        lambda question, messages: {"label": "a", "note": special_text},
        judge=lambda _: {"reason": "too curt", "verdict": "no"},
    )
    [trace] = run_cli("show", "--case=x", "--json").json
    assert trace["prompt"] == [["system", "Be brief."], ["user", "why?"]]
    assert trace["parsed"] == {"label": "a", "note": special_text}
    assert trace["scores"] == {"label": False, "criterion": False}
    assert "too curt" in trace["reasons"]["criterion"]
    assert trace["seconds"] > 0
    assert "Be brief." in run_cli("show", "--case=x").stdout


def test_history_stores_no_secret(run_cli, write_benchmark, project, serve_handler, monkeypatch):
    async def handle_request(request):
        if request.path == "/login":
            return web.json_response({"token": "session-77zz", "refresh": "refresh-88yy"})
        echo_json = {"text": "a", "seen": dict(request.headers), "url": str(request.url)}
        return web.json_response(echo_json)

    base_url = serve_handler(handle_request)
    monkeypatch.setenv("APP_KEY", "s3cret/key+with-0123456789")
    request_template = {
        "request": {
            "url": base_url + "/chat?key={env.APP_KEY}&api_key=typed-66ww",
            "body": {"q": "{question}"},
            "headers": {"X-Key": "{env.APP_KEY}", "X-Session": "{pre.token}"},
        },
        "pre": {"url": f"{base_url}/login"},
        "output": "text",
    }
    (project / "app.json").write_text(json.dumps(request_template))
    write_benchmark([{"id": "x", "question": "hello", "answer": "a"}])
    assert run("mine", "http:app.json", app_version="1").passed
    [trace] = run_cli("show", "--case=x", "--json").json
    assert [http_call["outcome"] for http_call in trace["calls"]] == ["answered"] * 2
    assert trace["calls"][1]["request"] == '{"q": "hello"}'
    run("mine", lambda _: int(os.environ["APP_KEY"]))
    run(
        "mine",
        "openai:m",
        base_url=f"{base_url}/v1?key=query-99xx",
        retries=0,
        extra_body='{"api_key": "extra-55vv"}',
    )
    secret_fragments = ("s3cret", "77zz", "88yy", "99xx", "66ww", "55vv")
    for run_reference in ("last", "last~1", "last~2"):
        stored_text = run_cli("show", run_reference, "--json").stdout
        stored_text += run_cli("show", run_reference, "--case=x", "--json").stdout
        assert [fragment for fragment in secret_fragments if fragment in stored_text] == []
    assert "pass --base-url" in run_cli("restart").stderr


def test_resume_requests_only_missing_replies(run_cli, write_benchmark, project, monkeypatch):
    write_benchmark("aaaa")
    monkeypatch.setenv("STOP_AT", "q2")
    interrupted_result = run_cli("run", MODEL_OPTION, "--run-id=r")
    assert interrupted_result.exit_code == 130
    assert "ubench resume r" in interrupted_result.stderr
    interrupted_run = list_runs_by_id(run_cli)["r"]
    assert interrupted_run["status"] == "interrupted"
    assert interrupted_run["done"] == 2
    assert run_cli("leaderboard", "--json").json["benchmarks"] == {}

    monkeypatch.delenv("STOP_AT")
    pop_logged_calls(project)
    (project / "subdirectory").mkdir()
    monkeypatch.chdir(project / "subdirectory")
    assert run_cli("resume", "r", "--json").json["benchmarks"]["mine"]["cases"] == 4
    assert pop_logged_calls(project) == ["q2", "q3"]
    assert "has finished" in run_cli("resume", "r").stderr


def test_resume_reuses_no_reply_of_changed_model(run_cli, write_benchmark, project, monkeypatch):
    def run_until_interrupted(*arguments):
        monkeypatch.setenv("STOP_AT", "q2")
        run_cli("run", MODEL_OPTION, *arguments)
        monkeypatch.delenv("STOP_AT")
        pop_logged_calls(project)

    write_benchmark("aaa")
    run_until_interrupted("--app-version=1")
    assert run_cli("resume", "--app-version=2").exit_code == 0
    assert len(pop_logged_calls(project)) == 3

    run_until_interrupted()
    (project / "app.py").write_text(f"{APPLICATION_SOURCE}\n# edited")
    assert run_cli("resume").exit_code == 0
    assert len(pop_logged_calls(project)) == 3


def test_restart_and_rescore_keep_earlier_results(run_cli, write_benchmark, project):
    write_benchmark("aab")
    run_cli("run", MODEL_OPTION, "--run-id=r", "--limit=3")
    write_benchmark("aaaa")
    assert run_cli("restart", "r").exit_code == 0
    runs_by_id = list_runs_by_id(run_cli)
    verdicts_by_id = {run_id: run_json["verdict"] for run_id, run_json in runs_by_id.items()}
    assert verdicts_by_id == {"r": "pass", "r.1": "fail"}

    pop_logged_calls(project)
    write_benchmark("abaa", checks=["label", "format"])
    rescored_result = run_cli("rescore", "r", "--json").json["benchmarks"]["mine"]
    assert rescored_result["cases"] == 3
    assert rescored_result["partial"] is True
    assert rescored_result["metrics"]["format"]["value"] == 1
    assert rescored_result["metrics"]["label"]["value"] == pytest.approx(2 / 3)
    assert pop_logged_calls(project) == []

    write_benchmark([{"question": "another", "answer": "a"}])
    assert "none of these cases" in run_cli("rescore", "r").stderr


def test_rescore_with_new_case_is_inconclusive(run_cli, write_benchmark):
    write_benchmark("aa")
    run_cli("run", MODEL_OPTION, "--run-id=r")
    write_benchmark("aaa")
    assert run_cli("rescore", "r").exit_code == 3


def test_rescore_does_not_fall_back_to_another_judge(run_cli, write_benchmark, serve_handler):
    async def handle_request(_):
        return web.json_response({"choices": [{"message": {"content": "yes"}}]})

    write_benchmark("a", checks=[{"criterion": "It is polite."}], gates={})
    url_option = f"--judge-base-url={serve_handler(handle_request)}/v1?api-version=1"
    assert run_cli("run", MODEL_OPTION, "--judge=openai:j", url_option).exit_code == 0
    assert "pass --judge-base-url" in run_cli("rescore").stderr
    assert [run_cli("rescore", url_option).exit_code for _ in range(2)] == [0, 0]


def test_resume_retries_errors_of_finished_run(run_cli, write_benchmark):
    received_questions = []

    def fail_second_call(question):
        received_questions.append(question)
        if len(received_questions) == 2:
            raise ConnectionError
        return {"label": "a"}

    write_benchmark("aaa")
    assert run("mine", fail_second_call, run_id="r").verdict == "inconclusive"
    assert run("mine", fail_second_call, run_id="r", if_exists="resume").passed
    assert received_questions == ["q0", "q1", "q2", "q1"]
    assert list(list_runs_by_id(run_cli)) == ["r"]


@pytest.mark.slow
def test_delete_rejects_running_run(run_cli, write_benchmark):
    observed_statuses = []
    delete_errors = []

    def delete_own_run(_):
        observed_statuses.append(list_runs_by_id(run_cli)["r"]["status"])
        delete_errors.append(run_cli("delete", "r").stderr)
        return "a"

    write_benchmark("a")
    run("mine", delete_own_run, run_id="r")
    assert observed_statuses == ["running"]
    assert delete_errors == ["ubench: the run r is still running\n"]


def run_in_subprocess(run_id, kill_delay=None, wait_for_first_call=False):
    """Run the benchmark in a process, and return its standard output and exit code.

    With `kill_delay`, kill it that many seconds after its start, or after its first call.
    """
    command = [UBENCH_EXECUTABLE, "run", MODEL_OPTION, "--json", f"--run-id={run_id}"]
    environment = os.environ | {"PAUSE": "0.005", "CALLER": run_id}
    deadline = time.perf_counter() + 300
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        if kill_delay is not None:
            while wait_for_first_call and not Path(f"calls-{run_id}.txt").exists():
                assert process.poll() is None
                assert time.perf_counter() < deadline
                time.sleep(0.01)
            time.sleep(kill_delay)
            process.kill()
        return process.communicate()[0], process.returncode


@pytest.mark.slow
def test_history_survives_sigkill_with_eight_writers(run_cli, write_benchmark, project):
    """20 runs are killed at random points, from the creation of the tables to their last write."""
    write_benchmark("a" * 200)
    rng = random.Random(0)
    futures_by_id = {}
    with ThreadPoolExecutor(8) as executor:
        for index in range(20):
            is_early_kill = index < 4
            kill_delay = 3 - rng.uniform(0, 3) if is_early_kill else rng.uniform(0, 1.5)
            futures_by_id[f"killed{index}"] = executor.submit(
                run_in_subprocess, f"killed{index}", kill_delay, not is_early_kill
            )
            if index < 8:
                run_id = f"complete{index}"
                futures_by_id[run_id] = executor.submit(run_in_subprocess, run_id)
    runs_by_id = list_runs_by_id(run_cli)
    for run_id, future in futures_by_id.items():
        stdout, exit_code = future.result()
        if run_id.startswith("complete"):
            assert exit_code == 0
        if stdout:
            assert runs_by_id[run_id]["status"] == "finished"
    unfinished_runs = [
        run_json for run_json in runs_by_id.values() if run_json["status"] != "finished"
    ]
    assert {run_json["status"] for run_json in unfinished_runs} == {"interrupted"}
    for run_json in unfinished_runs:
        assert run_cli("resume", run_json["run_id"]).exit_code == 0
        assert len(pop_logged_calls(project)) <= 200 - run_json["done"]
    assert any(run_json["done"] for run_json in unfinished_runs)
    for run_id in runs_by_id:
        assert run_cli("show", run_id, "--format=csv").stdout.count("\nmine,") == 200


def test_unreachable_store_error_omits_password(run_cli, write_benchmark, project, monkeypatch):
    write_benchmark("a")
    monkeypatch.setenv("UBENCH_STORE", f"postgresql://me:hunter22@/runs?host={project}")
    cli_result = run_cli("run", MODEL_OPTION)
    assert cli_result.exit_code == 2
    assert "--no-record" in cli_result.stderr
    assert "hunter22" not in cli_result.stderr
    assert pop_logged_calls(project) == []
