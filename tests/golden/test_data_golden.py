"""Pins case ids, the files that the data commands write, their JSON and the teacher's prompts.

Each scenario returns a snapshot, which must equal its entry in `data_expected.json`.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ubench_tasks import load
from ubench_tasks.cli import main

EXPECTED_PATH = Path(__file__).with_name("data_expected.json")
# Without the sentence encoder, `synth` compares wording only and loads no model.
PROGRAM_WITHOUT_ENCODER = (
    "import sys; sys.modules['sentence_transformers'] = None\n"
    "from ubench_tasks.cli import main; sys.exit(main(sys.argv[1:]))"
)
TEACHER_MODULE = """
import json, random

def record_prompt(prompt):
    with open("prompts.log", "a") as log_file:
        log_file.write(json.dumps(prompt) + "\\n")

def write_question(prompt):
    record_prompt(prompt)
    rng = random.Random(prompt)
    words = [f"w{rng.randrange(9999)}" for _ in range(5)]
    return " ".join(words + rng.choice([[], ["aspirin"], ["insulin"]]))

def label_question(prompt):
    record_prompt(prompt)
    return {"label": "other", "drug": ""}

def rate_case(prompt):
    record_prompt(prompt)
    return {"verdict": 2 if "Refill" in prompt else 5, "reason": "why"}
"""
PHARMACY_DEFINITION = """\
name: pharmacy
description: Routes a patient's message.
system: Reply with a label and a drug.
examples:
  - {question: I ran out of _D_, answer: {label: refill, drug: _D_}, tags: [empty, plain]}
  - {question: Nice weather, answer: {label: other, drug: ""}}
data: {test: pharmacy.jsonl}
recipe: recipe.yaml
checks: [label, length]
gates: {label: 0.9}
"""
PHARMACY_RECIPE = """\
scenarios:
  empty: {about: the bottle is empty, label: refill}
  full: {about: the bottle is full, label: other, near_miss: true}
styles: {plain: one sentence, terse: few words}
slots: {drug: {placeholder: _D_, words: [aspirin, insulin]}}
"""
PHARMACY_ROWS = [
    {"question": "Refill _D_", "answer": {"label": "refill", "drug": "_D_"}, "tags": ["empty"]},
    {"question": "More pills", "answer": {"label": "refill", "drug": ""}},
    {"question": "When do you open?", "answer": {"label": "other", "drug": ""}},
    {"question": "Thank you", "answer": {"label": "other", "drug": ""}, "tags": ["full", "terse"]},
]


def format_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def build_chat(*texts):
    roles = ["system", "user", "assistant", "user", "assistant"]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


SOURCE_TEXTS = {
    "tickets.csv": "Query;Intent;Notes;Block;Tags\n"
    + "".join(f"ticket {index};{'ab'[index % 2]};n;1;x,y\n" for index in range(12)),
    "feedback.csv": "input,output,feedback\nq,wrong,Down\nr,right,up\nr,right,up\nr,other,up\n",
    "choices.jsonl": format_json_lines({"question": "2+2?", "choices": ["1", "4"], "answer": 1}),
    "worked.jsonl": format_json_lines({"id": "w", "problem": "Ten?", "answer": "So\n#### 1,000"}),
    "slots.jsonl": format_json_lines({"text": "q", "labels": ["a"], "parts": ["arm"]}),
    "chats.jsonl": format_json_lines({"messages": build_chat("Be kind.", "Hi", "Yo", "Oak?", "T")}),
    "calls.jsonl": format_json_lines({"query": "Pay", "tool_calls": [{"name": "pay"}]}),
    "squad.json": json.dumps(
        {
            "data": [
                {
                    "context": "The mill opens at ten.",
                    "qas": [
                        {"question": "When?", "answers": [{"text": "ten"}, {"text": "at ten"}]},
                        {"question": "Who?", "answers": []},
                    ],
                }
            ]
        }
    ),
    "splits.json": json.dumps({"train": [["ring mum", "call"]], "test": [["lights", "home"]]}),
    "promptfoo.yaml": "prompts: ['Say {{word}}']\ntests:\n- vars: {word: [a, b]}\n"
    "  assert: [{type: icontains, value: '{{word}}'}, {type: bleu, value: x}]\n"
    "- vars: {word: c}\n  assert: [{type: javascript, value: x}]\n",
}


def run_command(*arguments):
    """Run `ubench` in this process, and return its exit code and standard output."""
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with contextlib.redirect_stdout(stdout):
        exit_code = main(list(arguments))
    return exit_code, stdout.buffer.getvalue().decode()


def run_synth(*options):
    command = [sys.executable, "-c", PROGRAM_WITHOUT_ENCODER, "synth", "pharmacy", *options]
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    return subprocess.run(command, capture_output=True, env=environment, check=False).returncode


def read_files(pattern):
    return {path.name: path.read_text().splitlines() for path in sorted(Path().glob(pattern))}


def read_prompts():
    return sorted(map(json.loads, Path("prompts.log").read_text().splitlines()))


def write_pharmacy_benchmark():
    Path("pharmacy.ubench.yaml").write_text(PHARMACY_DEFINITION)
    Path("recipe.yaml").write_text(PHARMACY_RECIPE)
    Path("pharmacy.jsonl").write_text(format_json_lines(*PHARMACY_ROWS))
    Path("teacher.py").write_text(TEACHER_MODULE)


def capture_case_ids():
    rows = [{"question": text, "answer": "a"} for text in ("Hi", "Hi", "hi ", "Grüße \U0001f600")]
    rows.append({"question": "Hi", "answer": "a", "context": "Another passage."})
    rows.append({"id": 7, "Query": "Bye", "expected": "b", "tags": "X", "filter": "a, b", "k": 1})
    Path("ids.jsonl").write_text(format_json_lines(*rows))
    Path("ids.ubench.yaml").write_text("name: ids\ndata: {test: ids.jsonl}\nchecks: [equals]\n")
    return {
        "cases": run_command("cases", "ids")[1].splitlines(),
        "fingerprints": [case.fingerprint for case in load("ids").cases],
    }


def capture_imported_files():
    for file_name, source_text in SOURCE_TEXTS.items():
        Path(file_name).write_text(source_text)
        run_command("import", file_name, f"--out=out-{Path(file_name).stem}.jsonl")
    return read_files("out-*")


def capture_initialized_files():
    run_command("init", "new_starter")
    for file_name, source_text in SOURCE_TEXTS.items():
        Path(file_name).write_text(source_text)
        run_command("init", f"new_{Path(file_name).stem}", f"--from={file_name}")
    return read_files("new_*")


def capture_synthesis():
    write_pharmacy_benchmark()
    teacher_option = "--model=python:teacher:write_question"
    exit_codes = [run_synth(teacher_option, f"--count={count}", "--seed=3") for count in (2, 4)]
    return {"exit_codes": exit_codes, "files": read_files("*.synth.*"), "prompts": read_prompts()}


def capture_log_synthesis():
    write_pharmacy_benchmark()
    Path("logs.csv").write_text("message\nI am Zorblat at 12 Elm Street\nmail z@example.com now\n")
    exit_code = run_synth("--model=python:teacher:label_question", "--logs=logs.csv", "--count=3")
    return {"exit_code": exit_code, "files": read_files("*.synth.*"), "prompts": read_prompts()}


def capture_default_recipe():
    run_command("init", "shop")
    return run_command("synth", "shop", "--dry-run")[1].splitlines()


def capture_validation():
    write_pharmacy_benchmark()
    Path("new.jsonl").write_text(format_json_lines(*PHARMACY_ROWS))
    Path("new.rejected.jsonl").write_text(format_json_lines(PHARMACY_ROWS[2]))
    options = ["--model=python:teacher:rate_case", "--move=other=new.moved.jsonl"]
    exit_code, _ = run_command("validate", "pharmacy", "new.jsonl", *options)
    return {"exit_code": exit_code, "files": read_files("new.*.jsonl"), "prompts": read_prompts()}


def capture_flagged_cases():
    write_pharmacy_benchmark()
    Path("old.csv").write_text("input,output\nq,one\nr,one two\n")
    Path("log.csv").write_text("input,output,feedback\nok,a,\nlong,a b c d,\nrude,a,down\n")
    options = ["--baseline=old.csv", "--out=flagged.jsonl"]
    exit_code, _ = run_command("score", "pharmacy", "log.csv", *options)
    return {"exit_code": exit_code, "files": read_files("flagged.jsonl")}


def capture_audit():
    write_pharmacy_benchmark()
    long_question = "I have been taking P every morning for the last six weeks and feel"
    rows = [{"question": f"{long_question} {word}", "answer": "a"} for word in ("fine", "good")]
    rows += [{"question": "Take P now", "answer": label, "rating": 2} for label in "ab"]
    Path("faulty.jsonl").write_text(format_json_lines(*rows))
    exit_code, stdout = run_command("audit", "pharmacy", "faulty.jsonl", "--json")
    return {"exit_code": exit_code, "stdout": stdout.replace(f"{Path.cwd()}/", "")}


SCENARIOS = [
    capture_case_ids,
    capture_imported_files,
    capture_initialized_files,
    capture_synthesis,
    capture_log_synthesis,
    capture_default_recipe,
    capture_validation,
    capture_flagged_cases,
    capture_audit,
]


@pytest.mark.parametrize("capture_snapshot", SCENARIOS)
def test_data_command_output_matches_snapshot(project, capture_snapshot):
    expected_snapshots = json.loads(EXPECTED_PATH.read_text())
    assert capture_snapshot() == expected_snapshots[capture_snapshot.__name__]
