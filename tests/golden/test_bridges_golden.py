"""Golden tests for exported lm-eval tasks and Unitxt cards, and for lm-eval's sample logs."""

import hashlib
import json
from pathlib import Path

import pytest

from ubench_tasks.cli import main

EXPORT_MARKER = "Written by `ubench export`"
CASE_ROWS = [
    {"id": "woof", "question": "Woof?", "answer": "dog", "tags": ["loud"], "origin": "o", "n": 1},
    {"id": "meow", "question": "Meow?", "answer": "cat"},
]
DEFINITION = """\
name: golden_pets
groups: [golden_animals]
description: Pets.
system: Cat or dog?
examples: [{question: "Purr?", answer: cat}]
data: {test: pets.jsonl}
generation: {max_new_tokens: 4}
checks: [label]
gates: {label: 0.9}
"""
TASK_FILE = f"""\
# {EXPORT_MARKER}.
task: ubench_golden_pets
metadata:
  version: 1
  card: cards.ubench.golden_pets
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
"""
SERIALIZED_CASE = (
    '{"id": "woof", "question": "Woof?", "answer": "dog", "tags": ["loud"], "origin": "o", '
    '"fields": {"n": 1}, "where": "", "category": "", "source": "", "filter": [], "block": false, '
    '"checks": [], "variant_of": "", "varied_by": "", "turns": [], "mission": 0, '
    '"original_hashes": {}}'
)


@pytest.fixture(autouse=True)
def write_project(project):
    (project / "pets.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in CASE_ROWS))
    (project / "pets.ubench.yaml").write_text(DEFINITION)
    (project / "golden_app.py").write_text("def answer(question): return 'dog'")


def read_artifact(kind):
    return json.loads(Path("cards", kind, "ubench", "golden_pets.json").read_text())


def hash_files(*directories):
    paths = sorted(path for name in directories for path in Path(name).rglob("*.*"))
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in paths}


def test_export_writes_task_class_and_artifact_types():
    main(["export"])
    pointer = {"benchmark": "golden_pets", "file": "../pets.ubench.yaml"}

    assert Path("tasks/ubench_golden_pets.yaml").read_text() == TASK_FILE
    assert read_artifact("cards")["loader"] == {"__type__": "ubench_loader", **pointer}
    assert read_artifact("templates")["__type__"] == "ubench_template"
    assert read_artifact("metrics")["__type__"] == "ubench_metric"
    assert hash_files("tasks", "cards") == {
        "cards/cards/ubench/golden_pets.json": "56c9bd1c3f7d",
        "cards/metrics/ubench/golden_pets.json": "51031480fce0",
        "cards/tasks/ubench/golden_pets.json": "8d07b0b0f6c2",
        "cards/templates/ubench/golden_pets.json": "dce01d394ac5",
        "tasks/ubench_golden_animals.yaml": "defd9aeebd50",
        "tasks/ubench_golden_pets.yaml": "9339cd6b2db2",
    }


def test_native_export_file_hashes():
    main(["export", "--native"])
    assert hash_files("native") == {
        "native/cards/cards/native/golden_pets.json": "dc83f4b6caee",
        "native/tasks/golden_pets.json": "d8798c074f59",
        "native/tasks/golden_pets.yaml": "4cefecdaed80",
        "native/tasks/loader.py": "0597ee0f45ec",
    }


@pytest.mark.slow
def test_lm_eval_logs_and_imported_run(monkeypatch, capsys):
    from lm_eval import simple_evaluate
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager
    from unitxt.artifact import fetch_artifact

    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", lambda: "")
    main(["export"])
    task_name = "ubench_golden_pets"
    tracker = EvaluationTracker(output_path="logs")
    output = simple_evaluate(
        "ubench",
        {"pretrained": "python:golden_app:answer"},
        tasks=[task_name],
        task_manager=TaskManager(include_path="tasks", include_defaults=False),
        evaluation_tracker=tracker,
        apply_chat_template=True,
        bootstrap_iters=0,
    )
    samples = output.pop("samples")
    sample = samples[task_name][0]

    assert sample["doc"]["extracted"] == '[{"label": "dog"}]'
    older_keys = [key for key in sample["doc"] if key != "extracted"]
    assert older_keys == ["id", "question", "answer", "case", "messages", "replies"]
    assert sample["doc"]["case"] == SERIALIZED_CASE
    assert json.loads(sample["doc"]["messages"]) == [
        {"role": "system", "content": "Cat or dog?"},
        {"role": "user", "content": "Purr?"},
        {"role": "assistant", "content": "cat"},
        {"role": "user", "content": "Woof?"},
    ]
    [reply_row] = json.loads(sample["doc"]["replies"])
    assert list(reply_row) == ["text", "seconds", "system_prompt_sent", "reports_tool_calls"]
    assert sample["resps"] == [["dog"]]
    assert sample["metrics"] == ["label", "passes_gates"]
    assert output["results"][task_name]["label,none"] == 0.5
    assert output["results"][task_name]["passes_gates,none"] == 0
    assert output["configs"][task_name]["metadata"]["model_hash"] == "3d858e2077c0"

    artifact_classes = {
        "metrics.ubench.golden_pets": "UbenchMetric",
        "templates.ubench.golden_pets": "UbenchTemplate",
        "formats.ubench.chat": "UbenchChatFormat",
        "formats.ubench.plain": "UbenchPlainFormat",
    }
    for artifact_name, class_name in artifact_classes.items():
        assert type(fetch_artifact(artifact_name)[0]).__name__ == class_name

    output["date"] = 1.0
    tracker.save_results_aggregated(output, samples)
    tracker.save_results_samples(task_name, samples[task_name])
    main(["import-runs", "logs"])
    capsys.readouterr()
    main(["show", "last", "--json"])
    imported_run = json.loads(capsys.readouterr().out)
    setup = imported_run["benchmarks"]["golden_pets"]["setup"]
    assert imported_run["run_id"] == "lm-eval-784898cafd66"
    assert setup["model"]["name"] == "python:golden_app:answer (lm-eval ubench)"
    assert setup["model"]["version"] == "e5910f7c0634"
    assert setup["prompt"] == {
        "messages": [["system", "Cat or dog?"], ["user", "Purr?"], ["assistant", "cat"]],
        "until": [],
        "max_gen_toks": 4,
        "do_sample": False,
        "lm-eval": "no chat template",
    }
