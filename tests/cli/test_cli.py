"""The exit codes, outputs and usage errors of the `ubench` command."""

import json
import subprocess
import sys

import pytest
from programs import UBENCH_EXECUTABLE

APPLICATION = """
def answer(question):
    print("chatter")
    if question == "q9":
        raise TimeoutError("too slow")
    return {"label": "a"}

def prompted(question, messages):
    return {"label": messages[0]["content"]}

def hostile(question):
    return "[bold]x[/nothing] \\x1b[2J"
"""
MODEL_OPTION = ("--model", "python:app:answer")


@pytest.fixture(autouse=True)
def write_application(project):
    (project / "app.py").write_text(APPLICATION)


@pytest.mark.parametrize(
    ("labels", "gate", "expected_exit_code", "expected_verdict"),
    [
        ("aab", 0.6, 0, "pass"),
        ("aab", 0.7, 1, "fail"),
        ("a" * 10, 0.9, 0, "pass"),
        ("a" * 10, 0.95, 3, "inconclusive"),
        ("b" + "a" * 9, 0.95, 1, "fail"),
    ],
)
def test_run_exit_code_follows_the_gate(
    run_cli, write_benchmark, labels, gate, expected_exit_code, expected_verdict
):
    cli_result = run_cli(
        "run", write_benchmark(labels, gates={"label": gate}), *MODEL_OPTION, "--json"
    )
    result = cli_result.json["benchmarks"]["mine"]
    assert cli_result.exit_code == expected_exit_code
    assert result["verdict"] == expected_verdict
    assert result["cases"] == len(labels)
    assert result["errors"] == (1 if len(labels) == 10 else 0)  # The tenth case times out.
    label_metric = result["metrics"]["label"]
    assert label_metric["low"] < label_metric["value"] < label_metric["high"]


def test_run_shows_expected_and_actual_on_one_line(run_cli, write_benchmark):
    cli_result = run_cli("run", write_benchmark(), *MODEL_OPTION)
    assert cli_result.exit_code == 1
    assert any('"b"}' in line and '"a"}' in line for line in cli_result.stdout.splitlines())


def test_run_escapes_markup_and_control_characters(run_cli, write_benchmark):
    report_text = run_cli("run", write_benchmark(), "--model", "python:app:hostile").stdout
    assert "[bold]x[/nothing] \\x1b[2J" in report_text
    assert "\x1b" not in report_text


def test_samples_option_replaces_samples_but_no_case_file(run_cli, write_benchmark, project):
    write_benchmark()
    for _ in range(2):
        run_cli("run", "mine", *MODEL_OPTION, "--samples", "out/samples.jsonl", "--limit", 1)
    [sample_row] = map(json.loads, (project / "out/samples.jsonl").read_text().splitlines())
    assert sample_row["question"] == "q0"
    assert sample_row["reply"] == '{"label": "a"}'
    assert sample_row["scores"] == {"label": 1}
    assert run_cli("run", "mine", *MODEL_OPTION, "--samples", "mine.jsonl").exit_code == 2
    assert "q1" in (project / "mine.jsonl").read_text()


def test_system_option_replaces_the_prompt(run_cli, write_benchmark, project):
    (project / "new.txt").write_text("b\n")
    arguments = ["run", write_benchmark("b", system="a"), "--model", "python:app:prompted"]
    assert run_cli(*arguments).exit_code == 1
    assert run_cli(*arguments, "--system", "new.txt").exit_code == 0
    assert "no effect" in run_cli("run", "mine", *MODEL_OPTION, "--system", "new.txt").stderr


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["run", "mien", *MODEL_OPTION], "did you mean 'mine'"),
        (["run", "mine", "--model", "python:app:none"], "cannot import app:none"),
        (["run", "mine", "--model", "."], "no config.json"),
        (["run", "mine", "--model", "./no/such/folder"], "there is no such directory"),
        (["run", "mine", *MODEL_OPTION, "--dtype", "float16"], "--dtype does not apply"),
        (["run", "mine", *MODEL_OPTION, "--limit", "0"], "1 or more"),
        (["cases", "mine", "--split", "train"], "unknown split"),
        (["init", "my-name"], "letters, digits"),
        (["init", "mine"], "exists already"),
    ],
)
def test_invalid_usage_exits_with_2_and_a_message(
    run_cli, write_benchmark, arguments, expected_error
):
    write_benchmark()
    cli_result = run_cli(*arguments)
    assert cli_result.exit_code == 2
    assert cli_result.stdout == ""
    assert expected_error in cli_result.stderr


def test_init_creates_a_benchmark_that_lists_prints_and_runs(run_cli):
    assert run_cli("init", "evals/shop").exit_code == 0
    assert {"shop", "emergency"} <= set(run_cli("list").stdout.split())
    assert len([json.loads(line) for line in run_cli("cases", "shop").stdout.splitlines()]) == 10
    assert (
        run_cli("run", "ubench_shop", *MODEL_OPTION, "--json").json["benchmarks"]["shop"]["cases"]
        == 10
    )


def test_export_writes_the_complete_group_and_keeps_foreign_files(
    run_cli, write_benchmark, project
):
    write_benchmark(name="one", groups=["shop"])
    write_benchmark(name="two", groups=["shop"])
    assert run_cli("export", "one").exit_code == 0
    assert "ubench_two" in (project / "tasks/ubench_shop.yaml").read_text()
    (project / "tasks/ubench_two.yaml").write_text("task: by_hand")
    assert "cannot overwrite" in run_cli("export").stderr


def test_help_imports_nothing_heavy():
    script_text = "import sys, ubench_tasks.cli as c; c.build_parser(); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script_text], text=True).split()
    assert not {"torch", "pydantic", "rich", "yaml"} & set(module_names)


@pytest.mark.slow
def test_error_message_is_the_last_line_after_importing_torch(write_benchmark, model_directory):
    write_benchmark()
    process = subprocess.run(
        [UBENCH_EXECUTABLE, "tune", "mine", f"--model={model_directory}"], capture_output=True
    )
    assert "has no training cases" in process.stderr.decode().splitlines()[-1]
