"""`UbenchTask` under lm-eval's modes: with a limit, for predictions only, in several processes."""

import json
import os
import subprocess
import sys

import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

DISTRIBUTED_SCRIPT = """
import json, os, sys
from torch import distributed
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

# The rendezvous is a file, since the store of torchrun listens on every address.
init_method = f"file://{os.getcwd()}/rendezvous"
distributed.init_process_group("gloo", init_method, rank=int(os.environ["RANK"]), world_size=2)
task_manager = TaskManager(include_path="tasks", include_defaults=False)
output = simple_evaluate(
    "ubench", {"pretrained": sys.argv[1]}, tasks=["ubench_shared"], task_manager=task_manager
)
if output:
    with open("results.json", "w") as file:
        json.dump(output["results"], file)
"""
DISTRIBUTED_ENVIRONMENT = {
    "WORLD_SIZE": "2",
    "LOCAL_WORLD_SIZE": "2",
    "ACCELERATE_USE_CPU": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
}


def evaluate_task(task_name, pretrained, **options):
    task_manager = TaskManager(include_path="tasks", include_defaults=False)
    return simple_evaluate(
        "ubench", f"pretrained={pretrained}", [task_name], task_manager=task_manager, **options
    )


@pytest.fixture
def evaluate_constant_answer(project):
    """Return a function that runs a task on an application that always answers "a"."""
    (project / "app.py").write_text("def answer(question):\n    return {'label': 'a'}\n")
    return lambda task_name, **options: evaluate_task(task_name, "python:app:answer", **options)


def test_simple_evaluate_without_a_model_suggests_pretrained():
    with pytest.raises(SystemExit, match="--model_args pretrained="):
        simple_evaluate(model="hf", model_args={}, tasks=["ubench_emergency"])


def test_task_reports_the_verdict_unless_predict_only(
    write_benchmark, run_cli, evaluate_constant_answer, capsys
):
    task_name = "ubench_verdicts"
    write_benchmark("aaab", "verdicts", gates={"label": 0.9})
    run_cli("export")
    for case_limit, expected_verdict in [(None, "fail"), (3, "inconclusive")]:
        metrics = evaluate_constant_answer(task_name, limit=case_limit)["results"][task_name]
        assert metrics["passes_gates,none"] == 0
        assert f"ubench: verdicts: {expected_verdict}" in capsys.readouterr().err

    write_benchmark("aaab", "verdicts", gates={"label": 0.7})
    assert evaluate_constant_answer(task_name)["results"][task_name]["passes_gates,none"] == 1

    samples = evaluate_constant_answer(task_name, predict_only=True)["samples"][task_name]
    assert [sample["resps"] for sample in samples] == [[['{"label": "a"}']]] * 4
    assert [sample["metrics"] for sample in samples] == [["bypass"]] * 4


def test_task_aggregates_macro_f1(write_benchmark, run_cli, evaluate_constant_answer):
    write_benchmark("aaab", name="uneven", checks=["macro_f1"])
    run_cli("export")
    lm_eval_output = evaluate_constant_answer("ubench_uneven", apply_chat_template=True)
    assert lm_eval_output["results"]["ubench_uneven"]["macro_f1,none"] == pytest.approx(3 / 7)


def test_task_rejects_a_tool_loop(write_benchmark, run_cli, evaluate_constant_answer):
    write_benchmark([{"question": "q", "answer": "a", "tool_results": {}}], name="looping")
    run_cli("export")
    with pytest.raises(SystemExit, match=r"looping\.jsonl:1: .* only single-turn"):
        evaluate_constant_answer("ubench_looping", apply_chat_template=True)


@pytest.mark.slow
def test_task_in_two_processes_gives_the_scores_of_one(
    write_benchmark, run_cli, project, model_directory
):
    write_benchmark(
        [{"question": f"Is number {number} a good one?", "answer": "a"} for number in range(7)],
        "shared",
        checks=["levenshtein", "padding", "letter_case", {"regex": "[a-z]"}],
        generation={"max_new_tokens": 2},
        gates={"regex": 0.1},
    )
    run_cli("export")
    expected_metrics = evaluate_task("ubench_shared", model_directory)["results"]["ubench_shared"]

    (project / "distributed_run.py").write_text(DISTRIBUTED_SCRIPT)
    processes = [
        subprocess.Popen(
            [sys.executable, "distributed_run.py", model_directory],
            env=os.environ | DISTRIBUTED_ENVIRONMENT | {"RANK": rank, "LOCAL_RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    error_logs = [process.communicate(timeout=200)[1] for process in processes]

    assert [process.returncode for process in processes] == [0, 0], error_logs
    assert "ubench: shared:" in error_logs[0]
    assert "ubench: shared:" not in error_logs[1]
    actual_metrics = json.loads((project / "results.json").read_text())["ubench_shared"]
    assert actual_metrics == pytest.approx(expected_metrics)
