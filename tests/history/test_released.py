"""The files that each released version stored open in this one. Never edit tests/released/."""

import json
import shutil
from pathlib import Path

import pytest

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
TUNING_DIRECTORIES = sorted(RELEASED_DIRECTORY.glob("*/tuned"))
SEARCH_STATE_PATHS = sorted(RELEASED_DIRECTORY.glob("*/searched/optimize.json"))
OUTPUT_SNAPSHOT_PATHS = sorted(RELEASED_DIRECTORY.glob("*/shown.json"))
TUNING_OPTIONS = ["--rank=2", "--rounds=2", "--no-curve", "--json"]
JUDGE_OPTION = "--judge=python:desk_app:judge"


def contains_snapshot(actual_json, snapshot_json):
    """Return whether `actual_json` has every value of `snapshot_json`. It may have more keys."""
    if isinstance(snapshot_json, dict):
        return all(
            contains_snapshot(actual_json[key], value) for key, value in snapshot_json.items()
        )
    if isinstance(snapshot_json, list):
        if len(actual_json) != len(snapshot_json):
            return False
        return all(map(contains_snapshot, actual_json, snapshot_json, strict=True))
    if isinstance(snapshot_json, float):
        return actual_json == pytest.approx(snapshot_json)
    return actual_json == snapshot_json


@pytest.mark.parametrize("snapshot_path", OUTPUT_SNAPSHOT_PATHS, ids=lambda path: path.parent.name)
def test_released_history_is_shown_resumed_and_compared(snapshot_path, project, run_cli):
    shutil.copytree(snapshot_path.parent, project, dirs_exist_ok=True)
    (project / "home").rename(".ubench")
    for command, snapshot_json in json.loads(snapshot_path.read_text()).items():
        assert contains_snapshot(run_cli(*command.split(), "--json").json, snapshot_json), command
    statuses_by_id = {run["run_id"]: run["status"] for run in run_cli("runs", "--json").json}
    assert statuses_by_id == {"good": "finished", "bad": "finished", "cut": "interrupted"}
    resumed_result = run_cli("resume", "cut", "--json").json["benchmarks"]["desk"]
    assert resumed_result["verdict"] == "pass"
    assert list(resumed_result["corrected"]) == ["criterion"]
    assert resumed_result["cached"] > 0
    assert run_cli("rescore", "good").exit_code == 0
    assert run_cli("run", "--model=python:desk_app:route", JUDGE_OPTION).exit_code == 0
    assert run_cli("compare", "good", "last", "--json").json["left_out"] == []


@pytest.mark.slow
@pytest.mark.parametrize("tuning_directory", TUNING_DIRECTORIES, ids=lambda path: path.parent.name)
def test_released_tuning_job_is_resumed(tuning_directory, project, run_cli):
    shutil.copytree(tuning_directory.parent, project, dirs_exist_ok=True)
    stored_rounds = json.loads((tuning_directory / "tuning.json").read_text())["rounds"]
    cli_result = run_cli("tune", "pets", "--model=model", "--out=tuned", *TUNING_OPTIONS)
    resumed_rounds = cli_result.json["rounds"]
    assert len(resumed_rounds) == len(stored_rounds) + 1
    for resumed_round, stored_round in zip(resumed_rounds, stored_rounds, strict=False):
        assert resumed_round == {key: stored_round[key] for key in resumed_round}


@pytest.mark.parametrize("state_path", SEARCH_STATE_PATHS, ids=lambda path: path.parents[1].name)
def test_released_prompt_search_is_resumed(state_path, project, run_cli):
    shutil.copytree(state_path.parents[1], project, dirs_exist_ok=True)
    command = ["optimize", "pets", "--model=python:pet_bot:answer", "--out=searched", "--json"]
    resumed_json = run_cli(*command).json
    stored_state = json.loads(state_path.read_text())
    assert resumed_json["rounds"] == stored_state["rounds"]
    assert resumed_json["examples"] == stored_state["winner"]["examples"]


@pytest.mark.slow
@pytest.mark.parametrize("tuning_directory", TUNING_DIRECTORIES, ids=lambda path: path.parent.name)
def test_released_exported_task_runs_in_lm_eval(tuning_directory, project):
    import lm_eval
    from lm_eval.tasks import TaskManager

    shutil.copytree(tuning_directory.parent, project, dirs_exist_ok=True)
    (project / "pet_app.py").write_text("def answer(question): return 'cat'")
    evaluation = lm_eval.simple_evaluate(
        "ubench",
        {"pretrained": "python:pet_app:answer"},
        tasks=["ubench_pets"],
        task_manager=TaskManager(include_path="tasks", include_defaults=False),
    )
    assert evaluation["results"]["ubench_pets"]["label,none"] == 0.5
