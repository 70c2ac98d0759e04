"""`ubench synth` with Python functions as teachers."""

from pathlib import Path

import pytest

from ubench_tasks import load
from ubench_tasks.data.loader import read_cases
from ubench_tasks.files.disk import write_json_lines

TEACHERS_MODULE = """
import os, random

received_prompts = []

def write_question(prompt):
    received_prompts.append(prompt)
    if len(received_prompts) == int(os.environ.get("INTERRUPT_AT_CALL", 0)):
        raise KeyboardInterrupt
    rng = random.Random(prompt)
    words = [f"w{rng.randrange(9999)}" for _ in range(6)]
    return " ".join(words + rng.choice([[], ["aspirin"], ["arm"], ["arm", "leg"], ["_X_"]]))

def write_constant_question(prompt):
    return "The same again."

def write_repetitive_question(prompt):
    return "It hurts a lot, " * 4

def label_question(prompt):
    received_prompts.append(prompt)
    return {"label": "other", "prescription": "", "body-part": ""}
"""


@pytest.fixture(autouse=True)
def write_teachers_module(project):
    (project / "teachers.py").write_text(TEACHERS_MODULE)


def get_received_prompts():
    """Return all the text that the teachers have received."""
    from teachers import received_prompts

    return "".join(received_prompts)


@pytest.mark.model
def test_synth_resumes_after_interrupt_and_delivers_count(run_cli, monkeypatch):
    synth_command = ["synth", "refill", "--model=python:teachers:write_question", "--count=60"]
    output_path = Path("refill.synth.jsonl")
    monkeypatch.setenv("INTERRUPT_AT_CALL", "30")
    assert run_cli(*synth_command).exit_code == 130
    partial_cases = read_cases(output_path)

    assert run_cli(*synth_command).exit_code == 0

    cases = read_cases(output_path)
    assert cases[: len(partial_cases)] == partial_cases
    assert len({case.question for case in cases}) == 60
    assert 15 <= sum("near-miss" in case.tags for case in cases) <= 25
    assert len({case.tags[0] for case in cases}) == 17
    assert {case.answer["prescription"] for case in cases} == {"", "_P_", "aspirin"}
    assert not run_cli("audit", output_path, "--json").json[output_path.name]["faults"]
    assert "--overwrite" in run_cli(*synth_command, "--seed=1").stderr
    prompt_text = get_received_prompts()
    test_questions = [case.question for case in load("refill").cases if len(case.question) > 30]
    assert not any(question in prompt_text for question in test_questions)


@pytest.mark.model
def test_synth_reports_rejections_when_teacher_is_exhausted(run_cli, write_benchmark):
    teacher_option = "--model=python:teachers:write_constant_question"
    synth_result = run_cli("synth", write_benchmark(), teacher_option, "--count=5")
    assert synth_result.exit_code == 3
    assert "contains 1 case. Rejected: near duplicate" in synth_result.stdout


def test_synth_rejects_repetitive_question(run_cli, write_benchmark):
    teacher_option = "--model=python:teachers:write_repetitive_question"
    synth_result = run_cli("synth", write_benchmark(), teacher_option, "--count=1")
    assert synth_result.exit_code == 3
    assert "it repeats itself" in synth_result.stdout


@pytest.mark.model
def test_synth_masks_logs_before_teacher_sees_them(run_cli):
    logged_messages = [
        "Zorblat here, at 12 Elm Street. Call +1 202-555-0143 or z@example.com about AB123456.",
        "is the bill for zorblat paid?",
    ]
    write_json_lines(Path("logs.jsonl"), [{"input": message} for message in logged_messages])
    synth_options = ["--model=python:teachers:label_question", "--logs=logs.jsonl", "--count=2"]

    assert run_cli("synth", "other", *synth_options).exit_code == 0

    exposed_text = (get_received_prompts() + Path("other.synth.jsonl").read_text()).lower()
    for personal_text in ("zorblat", "elm", "0143", "example.com", "123456"):
        assert personal_text not in exposed_text
    assert "is the bill for [name] paid?" in exposed_text


def test_synth_requires_send_masked_for_remote_teacher(run_cli, write_benchmark, project):
    write_benchmark()
    (project / "logs.csv").write_text("message\nplease ring zofia\n")
    teacher_options = ["--model=openai:m", "--base-url=http://teacher.invalid/v1"]
    assert "--send-masked" in run_cli("synth", "mine", "--logs=logs.csv", *teacher_options).stderr
    assert "please ring" in run_cli("synth", "mine", "--examples=logs.csv", "--dry-run").stdout
