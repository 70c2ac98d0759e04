"""Pins what checks and judges store, hash and send. `checks_expected.json` has the values."""

import io
import json
from contextlib import redirect_stdout
from copy import replace
from pathlib import Path

import pytest

import ubench_tasks
from ubench_tasks.cli import main

EXPECTED_PATH = Path(__file__).with_name("checks_expected.json")
RUBRIC_STEPS = {"1": "Rude.", "2": "Cold.", "3": "Neutral.", "4": "Polite {{x}}.", "5": "Warm."}
JURY_OPTIONS = {"judges": ["python:app:judge"], "repeats": 2, "combine": "all"}
OBJECT_ANSWER = {"label": "billing", "amount": 5, "labels": ["billing"], "tool_calls": []}
# Each kind has its required options, and then every option with a value other than the default.
OBJECT_CHECKS = {
    "label": ({}, {"phases": ["deploy"]}),
    "placeholders": ({}, {"phases": "merge"}),
    "exact": ({}, {"path": "label"}),
    "format": ({}, {"phases": "merge"}),
    "recall": ({"label": "billing"}, {"label": "billing", "path": "label"}),
    "false_alarm": ({"label": "other"}, {"label": "other", "path": "label"}),
    "label_set": ({}, {"phases": "merge"}),
    "set_precision": ({}, {"better": "lower"}),
    "set_recall": ({}, {"better": "neither"}),
    "macro_f1": ({}, {"path": "label"}),
    "json": ({}, {"path": "amount"}),
    "json_schema": ({"schema": {"type": "object"}}, {"file": "schema.json"}),
    "field": (
        {"path": "amount"},
        {"path": "a.0", "equals": 1, "one_of": [1], "contains": "1", "regex": "1", "min": 0},
    ),
    "each": (
        {"equals": 1},
        {"path": "a", "field": "b", "allow_empty": True, "one_of": [1, "x"], "max": 2},
    ),
    "tool_calls": ({}, {"ordered": True, "case_sensitive": True}),
    "consistency": ({}, {"min": 0.5}),
    "typos": ({}, {"seed": 1, "share": 0.99}),
    "letter_case": ({}, {"seed": 2}),
    "padding": ({}, {"before": "Hi.", "after": ["Bye."]}),
    "fill": ({"values": {"_P_": "tea"}}, {"values": {"_P_": ["tea", "rum"]}, "seed": 3}),
    "addition": ({"text": "Stop."}, {"text": ["Stop."], "label": "other"}),
}
TEXT_CHECKS = {
    "equals": ({}, {"text": "Yes", "case_sensitive": True}),
    "contains": ({}, {"text": ["a", 1], "any": True, "case_sensitive": True, "path": "a.b"}),
    "forbidden": ({"text": "x"}, {"text": ["x", "y"], "case_sensitive": True}),
    "regex": ({"pattern": "a+"}, {"pattern": "a+", "path": "a"}),
    "number": ({}, {"value": 3, "tolerance": 0.5, "relative": 0.1}),
    "markdown": ({}, {"has": "list", "lacks": ["table", "code"]}),
    "cites": ({}, {"sources": "policy", "from_prompt": True}),
    "leaks": ({}, {"kinds": "email", "secrets": "swordfish", "allow": "a@b.cd", "stretch": 4}),
    "length": ({}, {"unit": "lines", "min": 1, "max": 9}),
    "latency": ({}, {"max": 2}),
    "levenshtein": ({}, {"min": 0.5}),
    "bleu": ({}, {"min": 0.5}),
    "rouge": ({}, {"kind": "rouge2", "max": 0.9}),
    "similarity": ({}, {"model": "encoder", "min": 0.5}),
    "python": ({"function": "rules:is_short"}, {"function": "rules:count_words", "max": 5}),
    "retrieved": ({}, {"kind": "rank", "top": 3, "min": 0.5}),
    "refuses": ({}, {"phrases": "no idea"}),
}
JUDGED_CHECKS = {
    "meaning": ({}, {"glossary": {"fee": "a charge"}, **JURY_OPTIONS}),
    "criterion": ({"text": "It is polite."}, {"text": "It has {{x}}.", "measure": True}),
    "rubric": ({"steps": RUBRIC_STEPS}, {"steps": RUBRIC_STEPS, "min": 3}),
    "sentences": ({"text": "It is short."}, {"text": "It is short.", "min": 0.5}),
    "judge": ({"prompt": "Is it kind?"}, {"prompt": "Does {output} match {expected} on {input}?"}),
    "fluency": ({}, {"min": 2}),
    "consistent": ({}, {"combine": "any"}),
    "outcome": ({}, {"repeats": 3}),
    "grounded": ({}, {"window": 200, "phrases": ["no idea"]}),
}
OBJECT_CASES = [
    {"id": "fee", "question": "Refund the _P_ charge", "answer": OBJECT_ANSWER},
    {"id": "other", "question": "Where is _P_ today", "answer": OBJECT_ANSWER | {"label": "other"}},
]
TEXT_CASES = [
    {"id": "fee", "question": "What is the fee?", "answer": "It is 5.", "context": "The fee is 5."},
    {
        "question": "And <b>é</b> in May?",
        "answer": ["6", "It is 6."],
        "context": ["In May the fee is 6.", "It is due monthly."],
        "history": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
        "region": "north",
    },
]
APPLICATION_SOURCE = """
import json

def stay_silent(messages):
    return {"content": "", "tool_calls": [], "context": []}

def answer(messages):
    question = messages[-1]["content"]
    calls = [{"name": "get_fee", "arguments": {"month": 5}}] if "May" in question else []
    return {"content": 'The "fee" is five euros. Pay it <now> at the desk.', "tool_calls": calls}

def judge(messages):
    with open("prompts.jsonl", "a") as file:
        print(json.dumps(messages), file=file)
    return "4" if "Which step" in messages[-1]["content"] else "yes"

def judge_on_retry(messages):
    judge(messages)
    return "yes" if "This is try" in messages[-1]["content"] else "perhaps"

def judge_by_word(text):
    return "no" if "wrong" in text else "yes"

def judge_by_word_too(text):
    return judge_by_word(text)
"""
RULES_SOURCE = """
from ubench_tasks import check

@check
def is_short(output):
    return len(output) < 9  # Comments are not hashed.

@check(numeric=True)
def count_words(output):
    return len(output.split())
"""


def run_command(*arguments):
    """Run `ubench` with `arguments`, and return its standard output."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as stdout:
        main(list(arguments))
    stdout.seek(0)
    return stdout.read()


def write_json_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_project(cases, checks, **definition):
    """Write the benchmark `fees`, with the application, judges and check functions."""
    Path("app.py").write_text(APPLICATION_SOURCE)
    Path("rules.py").write_text(RULES_SOURCE)
    Path("schema.json").write_text('{"required": ["label"]}')
    write_json_lines("fees.jsonl", cases)
    definition = {"data": {"test": "fees.jsonl"}, "system": "Be brief.", **definition}
    Path("fees.ubench.yaml").write_text(json.dumps({**definition, "checks": checks}))


def build_check_entries(options_by_kind):
    """Return the entries `KIND_default` and `KIND_custom` for each kind."""
    return [
        {kind: {"name": f"{kind}_{suffix}", **options}}
        for kind, option_sets in options_by_kind.items()
        for suffix, options in zip(("default", "custom"), option_sets, strict=True)
    ]


def extract_definition_hashes(run_output):
    checks = json.loads(run_output)["benchmarks"]["fees"]["checks"]
    return {name: check["definition"] for name, check in checks.items()}


def collect_definitions(cases, options_by_kind):
    """Return the definitions and case fingerprints in a baseline, and the hashes in a result."""
    entries = build_check_entries(options_by_kind)
    names = [options["name"] for entry in entries for options in entry.values()]
    # A baseline gate needs a metric that is a mean.
    gates = {name: {"baseline": "base.json"} for name in names if not name.startswith("macro_f1")}
    write_project(cases, entries, gates=gates, repeats=2)
    models = ["--model=python:app:stay_silent", "--judge=python:app:judge"]
    run_output = run_command("run", "fees", *models, "--json", "--update-baseline")
    baseline = json.loads(Path("base.json").read_text())
    return {
        "hashes": extract_definition_hashes(run_output),
        "definitions": {name: check["definition"] for name, check in baseline["checks"].items()},
        "fingerprints": baseline["cases"],
    }


def collect_object_definitions():
    return collect_definitions(OBJECT_CASES, OBJECT_CHECKS)


def collect_text_definitions():
    return collect_definitions(TEXT_CASES, TEXT_CHECKS)


def collect_judged_hashes():
    """Return the hashes of judged checks, whose untrusted judge cannot write a baseline."""
    cases = [*TEXT_CASES, {"question": "Why?", "answer": "So.", "checks": [{"contains": "So"}]}]
    write_project(cases, build_check_entries(JUDGED_CHECKS))
    models = ["--model=python:app:stay_silent", "--judge=python:app:judge"]
    return extract_definition_hashes(run_command("run", "fees", *models, "--json"))


class ProbabilityTarget(ubench_tasks.Target):
    name = "probabilities"

    @property
    def capabilities(self):
        return replace(super().capabilities, probabilities=True)

    def generate(self, requests):
        for index, _ in enumerate(requests):
            yield index, ubench_tasks.Reply("billing")


def collect_margin_hashes():
    write_project(OBJECT_CASES, build_check_entries({"margin": ({}, {"path": "label"})}))
    ubench_tasks.run("fees", ProbabilityTarget(), run_id="margin")
    return extract_definition_hashes(run_command("show", "margin", "--json"))


def read_judge_prompts():
    return sorted(set(Path("prompts.jsonl").read_text().splitlines()))


def collect_judge_prompts():
    """Return the prompts of every judged check and of its sanity checks."""
    write_project(TEXT_CASES, build_check_entries(JUDGED_CHECKS))
    run_command("run", "fees", "--model=python:app:answer", "--judge=python:app:judge")
    return read_judge_prompts()


def collect_retry_prompts():
    write_project(TEXT_CASES[:1], ["meaning"])
    run_command("run", "fees", "--model=python:app:answer", "--judge=python:app:judge_on_retry")
    return read_judge_prompts()


def collect_litmus_checks():
    """Return the hash and the judge prompts of a Litmus template, with and without similarity."""
    write_project(TEXT_CASES, ["equals"])
    hashes = []
    for prompt in ("Is it correct?", "Rate the similarity."):
        template = {
            "template_id": "fees",
            "template_data": [{"query": "What is the fee?", "response": "It is 5."}],
            "template_llm_prompt": prompt,
        }
        Path("litmus.json").write_text(json.dumps(template))
        models = ["--model=python:app:answer", "--judge=python:app:judge"]
        hashes.append(
            extract_definition_hashes(run_command("run", "litmus.json", *models, "--json"))
        )
    return {"hashes": hashes, "prompts": read_judge_prompts()}


def write_labelled_examples():
    """Write 16 examples, of which `judge_by_word` misjudges one."""
    examples = [
        {"id": f"{reply}{number}", "question": "Fee?", "answer": f"It is {number}."}
        | {"reply": f"{reply} {number}", "pass": reply == "right" or number == 0}
        for number in range(8)
        for reply in ("right", "wrong")
    ]
    write_json_lines("examples.jsonl", examples)


def run_calibration(judge_name, *arguments):
    options = ["--pairs=examples.jsonl", f"--judge=python:app:{judge_name}", "--json"]
    summary = json.loads(run_command("calibrate", *arguments, *options))
    calibration_path = Path(summary["file"]).resolve()
    summary["file"] = calibration_path.relative_to(Path.cwd()).as_posix()
    return {"summary": list(summary.items()), "text": calibration_path.read_text()}


def collect_calibrations():
    """Return the output and file of `ubench calibrate` for each judged check, and for none."""
    entries = build_check_entries(JUDGED_CHECKS)
    write_project(TEXT_CASES, entries)
    write_labelled_examples()
    calibrations = {"shared": run_calibration("judge_by_word")}
    for entry in entries:
        [options] = entry.values()
        calibration = run_calibration("judge_by_word", "fees", f"--check={options['name']}")
        calibrations[options["name"]] = calibration["summary"]
    return calibrations | {"file": Path("fees.calibration.json").read_text()}


def collect_rewritten_calibration():
    """Return a calibration file with a fit and biases, after another judge was added to it."""
    write_project(TEXT_CASES, ["meaning"])
    write_labelled_examples()
    run_calibration("judge_by_word", "fees")
    calibration_path = Path("fees.calibration.json")
    stored = json.loads(calibration_path.read_text())
    stored["calibrations"][0] |= {"leans": {"": 1.5}, "fit": {"weights": [0.5, 2.0], "bias": -1.0}}
    calibration_path.write_text(json.dumps(stored))
    return run_calibration("judge_by_word_too", "fees")["text"]


def collect_schema_properties():
    """Return the property names of `ubench schema`: at the top level, and for each check kind.

    A check's options that are newer than the file are omitted, since adding one breaks no user.
    """
    pinned_names = json.loads(EXPECTED_PATH.read_text())["schema_properties"]
    schema = json.loads(run_command("schema"))
    definitions = schema["$defs"]
    properties = {"": list(schema["properties"])}
    for kind, options in definitions["CheckWithOptions"]["properties"].items():
        definition_name = options["anyOf"][0]["$ref"].removeprefix("#/$defs/")
        option_names = definitions[definition_name]["properties"]
        properties[kind] = [
            definition_name,
            *(name for name in option_names if name in pinned_names[kind]),
        ]
    return properties


COLLECTORS = {
    "object_definitions": collect_object_definitions,
    "text_definitions": collect_text_definitions,
    "judged_hashes": collect_judged_hashes,
    "margin_hashes": collect_margin_hashes,
    "judge_prompts": collect_judge_prompts,
    "retry_prompts": collect_retry_prompts,
    "litmus_checks": collect_litmus_checks,
    "calibrations": collect_calibrations,
    "rewritten_calibration": collect_rewritten_calibration,
    "schema_properties": collect_schema_properties,
}


@pytest.mark.parametrize("subject", COLLECTORS)
def test_stored_value_is_unchanged(subject):
    actual = json.loads(json.dumps(COLLECTORS[subject]()))
    assert actual == json.loads(EXPECTED_PATH.read_text())[subject]


def test_every_pinned_check_kind_is_in_the_schema():
    pinned_kinds = {*OBJECT_CHECKS, *TEXT_CHECKS, *JUDGED_CHECKS, "margin", ""}
    assert pinned_kinds == json.loads(EXPECTED_PATH.read_text())["schema_properties"].keys()
