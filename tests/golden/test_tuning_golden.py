"""Golden tests for the state files, job hashes and JSON output of `tune` and `optimize`."""

import json
import shutil
from pathlib import Path

import pytest

from ubench_tasks.cli import main

RELEASED_PROJECT = Path(__file__).parents[1] / "released" / "0.2.0-tuning"
OPTIMIZE_COMMAND = ["optimize", "pets", "--model=python:pet_bot:answer", "--json"]
DIFFERENCE_KEYS = [
    "benchmark",
    "check",
    "bounded",
    "cases",
    "a",
    "b",
    "difference",
    "low",
    "high",
    "p",
    "finding",
    "worse",
    "better",
    "changed",
]


@pytest.fixture
def run_json_command(project, capsys):
    """Copy the project `pets` without its results, and return a function that runs `ubench`."""
    ignore_results = shutil.ignore_patterns("tuned", "searched", "tasks", "cards")
    shutil.copytree(RELEASED_PROJECT, project, dirs_exist_ok=True, ignore=ignore_results)

    def run_json_command(*arguments):
        capsys.readouterr()
        main(list(arguments))
        return json.loads(capsys.readouterr().out)

    return run_json_command


def read_json(path):
    return json.loads(Path(path).read_text())


def list_added_keys(report):
    """Return the keys that `report` adds to those of `ubench run --json`."""
    return [key for key in report if key not in report["before"]]


def test_optimize_state_file_matches_released_file(run_json_command):
    run_json_command(*OPTIMIZE_COMMAND)
    state = read_json(".ubench/optimized/pets-db5d37/optimize.json")
    released_state = read_json(RELEASED_PROJECT / "searched" / "optimize.json")
    expected_keys = ["format", "job", "trials", "calls", "stopped", "rounds", "best", "winner"]

    assert list(state) == [*expected_keys, "runs"]
    assert state["job"] == "db5d37ee2727"
    assert list(state["runs"]) == ["after"]
    for key in expected_keys:
        assert json.dumps(state[key]) == json.dumps(released_state[key])


def test_optimize_json_keys_and_values(run_json_command):
    report = run_json_command(*OPTIMIZE_COMMAND, "--out=output")
    released_state = read_json(RELEASED_PROJECT / "searched" / "optimize.json")

    assert list_added_keys(report) == [
        *("before", "differences", "broken", "others", "set_aside", "stopped", "best_round"),
        *("rounds", "system", "examples", "change", "copy", "accepted", "regressions_since_search"),
    ]
    assert list(report["differences"][0]) == DIFFERENCE_KEYS
    assert report["verdict"] == "fail"
    assert report["broken"] == []
    assert report["others"] is None
    assert report["set_aside"] == {"pets": 0}
    assert report["stopped"] == "no further prompt was better"
    assert report["best_round"] == 1
    assert json.dumps(report["rounds"]) == json.dumps(released_state["rounds"])
    assert report["system"] == "Cat or dog?"
    assert report["examples"] == released_state["winner"]["examples"]
    assert report["change"] == "output/change.diff"
    assert report["copy"] is None
    assert report["accepted"] is False
    assert report["regressions_since_search"] == []
    released_diff = (RELEASED_PROJECT / "searched" / "change.diff").read_text()
    assert Path("output/change.diff").read_text() == released_diff


@pytest.mark.parametrize(
    ("option", "stop_reason"),
    [("--calls=5", "the calls are used up"), ("--minutes=0", "the time budget is spent")],
)
def test_optimize_stop_reasons(run_json_command, option, stop_reason):
    assert run_json_command(*OPTIMIZE_COMMAND, option)["stopped"] == stop_reason


def test_optimize_job_hash_covers_seed_and_example_limit(run_json_command):
    run_json_command(*OPTIMIZE_COMMAND, "--seed=3", "--examples=2", "--out=output")
    assert read_json("output/optimize.json")["job"] == "3dbba76f604f"


@pytest.mark.slow
@pytest.mark.model  # the baseline classifier loads a sentence encoder
def test_tune_state_file_and_json(run_json_command):
    report = run_json_command("tune", "pets", "--model=model", "--rank=2", "--rounds=2", "--json")
    output_directory = Path(".ubench/tuned/pets-e22032")
    state = read_json(output_directory / "tuning.json")

    assert sorted(path.name for path in output_directory.iterdir()) == [
        *("adapter_config.json", "adapter_model.safetensors", "round-1", "round-2", "tuning.json")
    ]
    assert list(state) == ["format", "job", "rounds", "curves"]
    assert state["format"] == 1
    assert state["job"] == "e22032c7ff5a"
    for stored_round in state["rounds"]:
        assert list(stored_round) == [
            *("number", "cases", "steps", "loss", "score", "verdict", "run_id"),
            *("training_seconds", "seconds_a_reply", "failing", "merits", "taught", "losses"),
        ]
    first_round = state["rounds"][1]
    released_round = read_json(RELEASED_PROJECT / "tuned" / "tuning.json")["rounds"][1]
    for key in ("number", "cases", "steps", "score", "verdict", "failing", "merits", "taught"):
        assert first_round[key] == released_round[key]
    # The order of the keys is the seeded training order.
    assert list(first_round["losses"]) == list(released_round["losses"])
    assert first_round["loss"] == pytest.approx(released_round["loss"], rel=0.01)
    assert list(state["rounds"][2]["losses"]) == [
        "35f241fc6986",
        "a2a189b774c3",
        "a7d75c489891",
        "3739abe39e84",
        "2ea880f36083",
        "22646e2f4500",
        "f1cf445eae6e",
        "8a9c9002a7c1",
        "86c5536b5f7f",
    ]
    assert state["curves"] == {
        "2": [{"cases": case_count, "score": 0.0, "merits": [0.0] * 3} for case_count in (5, 3)]
    }

    assert list_added_keys(report) == [
        *("before", "differences", "broken", "others", "set_aside", "yardsticks", "adapter"),
        *("stopped", "best_round", "rounds", "learning_curve", "enough_examples"),
    ]
    assert list(report["differences"][0]) == DIFFERENCE_KEYS
    assert report["set_aside"] == {"pets": 0}
    assert report["adapter"] == str(output_directory)
    assert report["stopped"] == "the last round is done"
    assert report["best_round"] == 2
    round_keys = ["number", "cases", "loss", "score", "verdict", "run_id", "failing"]
    assert list(report["rounds"][1].items()) == [(key, first_round[key]) for key in round_keys]
    assert report["learning_curve"] == [{"cases": count, "score": 0.0} for count in (0, 3, 5, 9)]
    assert report["enough_examples"] == (
        "No: 3 validation cases are too few even to tell a good round."
    )
    [comparison] = report["yardsticks"]
    assert list(comparison) == ["benchmark", "check", "cases", "classifier", "tuned", "p", "ahead"]
    assert comparison["ahead"] == "neither"
