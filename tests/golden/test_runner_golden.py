"""Pins the keywords of `run`, the arguments that a run stores, and the JSON of the run commands."""

import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

import ubench_tasks
from ubench_tasks.cli import main

MODEL = "python:golden_app:answer"
DEFAULT_SETTINGS = {"quick": False, "seed": 0, "cache": True, "record": True}
RUN_KEYS = ["run_id", "model", "verdict", "seconds", "usage", "left_out", "benchmarks"]
RUN_KEYWORDS = """
model adapter revision dtype device reasoning reasoning_tokens ray ray_cores concurrency timeout
retries base_url api_key_env extra_body price budget app_version app_source judge user_model
judge_reasoning judge_reasoning_tokens judge_concurrency judge_timeout judge_base_url
judge_api_key_env judge_extra_body judge_price judge_budget level phase changed tag category source
filter case include_blocked limit system quick seed cache record run_id if_exists update_baseline
accept_regression progress on_regression
"""


@pytest.fixture(autouse=True)
def write_project_files(project):
    (project / "mine.jsonl").write_text(
        '{"question": "q0", "answer": {"label": "a"}, "tags": ["t"]}\n'
        '{"question": "q1", "answer": {"label": "b"}}\n'
    )
    (project / "mine.ubench.yaml").write_text(
        "name: mine\nsystem: Be brief.\ndata: {test: mine.jsonl}\nchecks: [label]\n"
    )
    (project / "golden_app.py").write_text('def answer(messages):\n    return "a"\n')
    (project / "prompt.txt").write_text("Be terse.\n")


def read_last_record(table, column):
    with closing(sqlite3.connect(".ubench/runs.sqlite")) as connection:
        query = f"SELECT {column} FROM {table} ORDER BY rowid DESC"
        [compressed_json] = connection.execute(query).fetchone()
    return json.loads(zlib.decompress(compressed_json))


def read_stored_arguments():
    return read_last_record("runs", "about")["arguments"]


def run_json_command(capsys, *arguments):
    capsys.readouterr()
    main([*arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def test_run_accepts_every_documented_keyword():
    keywords = dict.fromkeys(RUN_KEYWORDS.split()) | {"model": MODEL, "if_exists": "fail"}
    assert len(ubench_tasks.run("mine", **keywords)["mine"].attempts) == 2


@pytest.mark.parametrize("keyword", ["no_cache", "judge_retries", "dry_run", "selection"])
def test_run_rejects_other_keywords(keyword):
    with pytest.raises(ubench_tasks.UbenchError, match=f"unknown option '{keyword}'"):
        ubench_tasks.run("mine", MODEL, **{keyword: None})


def test_cli_run_stores_arguments():
    options = ["--tag=t", "--limit=1", "--system=prompt.txt", "--app-version=1", "--no-cache"]
    main(["run", "--model", MODEL, "--judge=openai:j", "--judge-timeout=2", *options])
    assert read_stored_arguments() == {
        "benchmarks": ["mine.ubench.yaml"],
        "folder": ".",
        "keywords": {
            **DEFAULT_SETTINGS,
            "cache": False,
            "tag": ["t"],
            "include_blocked": False,
            "limit": 1,
            "model": MODEL,
            "app_version": "1",
            "judge": "openai:j",
            "judge_timeout": 2.0,
            "system_file": "prompt.txt",
        },
        "lacking": [],
    }


def test_python_run_stores_names_of_unserializable_arguments():
    ubench_tasks.run(
        "mine",
        lambda messages: "a",
        judge=str,
        judge_base_url="http://127.0.0.1/v1?key=1",
        system="Be terse.",
        app_source=[Path("prompt.txt")],
    )
    assert read_stored_arguments() == {
        "benchmarks": ["mine.ubench.yaml"],
        "folder": ".",
        "keywords": {**DEFAULT_SETTINGS, "system": "Be terse.", "app_source": ["prompt.txt"]},
        "lacking": ["judge", "judge_base_url", "model"],
    }


def test_open_target_is_stored_as_its_model_and_options():
    ubench_tasks.run("mine", ubench_tasks.open_target(MODEL, timeout=5))
    assert read_stored_arguments()["keywords"] == {**DEFAULT_SETTINGS, "model": MODEL, "timeout": 5}


def test_restart_repeats_stored_arguments(capsys):
    main(["run", "--model", MODEL, "--limit=1", "--quick", "--seed=3", "--run-id=first"])
    original_arguments = read_stored_arguments()
    assert list(run_json_command(capsys, "restart", "first")) == RUN_KEYS
    assert read_stored_arguments() == original_arguments


def test_rescore_stores_selection_and_source_run(capsys):
    main(["run", "--model", MODEL, "--limit=1", "--run-id=first"])
    assert list(run_json_command(capsys, "rescore", "first")) == RUN_KEYS
    assert read_stored_arguments()["keywords"] == {"limit": 1}
    assert read_last_record("runs", "about")["rescored"] == "first"


def test_run_stores_setup():
    main(["run", "--model", MODEL, "--app-version=1", "--system=prompt.txt"])
    setup = read_last_record("details", "setup")
    assert setup.pop("speed") > 0
    assert setup.pop("made") > 0
    assert setup == {
        "file": "mine.ubench.yaml",
        "model": {
            "name": MODEL,
            "version": "6ab3ea4b92c2",
            "settings": {"app_version": "1"},
            "place": "",
            "files": {},
            "key": "fd4a5bdf4de4",
        },
        "prompt": {"messages": [["system", "Be terse."]], "max_new_tokens": 256, "stop": []},
        "prompt_name": "prompt.txt 65bc70",
        "sent_fields": False,
    }


def test_dry_run_json(capsys):
    estimate = {"cases": 2, "cached": 0, "calls": 2, "prompt_tokens": 5, "max_reply_tokens": 512}
    output = run_json_command(capsys, "run", "--model", MODEL, "--dry-run")
    assert output == {"benchmarks": {"mine": estimate}}


def test_run_with_several_models_json(capsys):
    output = run_json_command(capsys, "run", "--model", MODEL, "--model", "python:builtins:str")
    assert list(output) == ["runs", "leaderboard"]
    assert [list(run) for run in output["runs"]] == [RUN_KEYS, RUN_KEYS]
