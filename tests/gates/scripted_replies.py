"""Targets whose replies follow a script, and benchmarks with a baseline gate to run them on.

In a script, "+" is a correct reply, "-" a wrong one, "!" an error and "^" a keyboard interrupt.
"""

import json
from collections import Counter
from itertools import cycle
from pathlib import Path

import yaml

from ubench_tasks import Reply, Target, run
from ubench_tasks.records.evidence import TargetCapabilities

BASELINE_PATH = Path("base.json")


class ScriptedTarget(Target):
    """Cycles through `scripts[i]` on the question `q<i>`, and is correct on all others."""

    name = "scripted"

    def __init__(self, scripts=None, *, is_deterministic=False):
        self.outcomes = {f"q{index}": cycle(script) for index, script in (scripts or {}).items()}
        self.capabilities = TargetCapabilities(is_deterministic=is_deterministic)
        self.call_counts = Counter()

    def answer_question(self, question):
        """Return the next scripted text for `question`, or None for an error."""
        self.call_counts[question] += 1
        outcome = next(self.outcomes.get(question, iter("+")))
        if outcome == "^":
            raise KeyboardInterrupt
        return {"+": "a", "-": "b c", "!": None}[outcome]

    def generate(self, requests):
        for index, request in enumerate(requests):
            reply_text = self.answer_question(request.question)
            yield index, Reply(reply_text) if reply_text else Reply(error="timeout")


def make_label_function(outcomes):
    """Return a function whose outcome on the question `q<i>` is `outcomes[i]`."""
    replies_by_outcome = {"+": {"label": "a"}, "-": {"label": "b"}}
    return lambda question: replies_by_outcome[outcomes[int(question[1:])]]


def answer_correctly(question):
    return "a"


def answer_wrongly(question):
    return "b"


def make_cases(case_count, **case_fields):
    return [
        {"id": f"c{index}", "question": f"q{index}", "answer": "a", **case_fields}
        for index in range(case_count)
    ]


def make_scripts(case_indices, script="-"):
    """Return scripts in which each of `case_indices` follows `script`."""
    return dict.fromkeys(case_indices, script)


def run_scripts(scripts=None, **run_options):
    """Run the benchmark on a `ScriptedTarget`, unrecorded by default, and return its result."""
    return run("mine", ScriptedTarget(scripts), **{"record": False} | run_options)["mine"]


def write_baseline_benchmark(
    case_count=10, check="equals", rule=None, case_fields=None, **benchmark_keys
):
    """Write the benchmark "mine" with a baseline gate on `check`, whose options are `rule`."""
    cases = make_cases(case_count, **(case_fields or {}))
    Path("mine.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    check_name = check if isinstance(check, str) else next(iter(check))
    definition = {
        "name": "mine",
        "data": {"test": "mine.jsonl"},
        "checks": [check],
        "gates": {check_name: {"baseline": BASELINE_PATH.name, **(rule or {})}},
        **benchmark_keys,
    }
    Path("mine.ubench.yaml").write_text(yaml.safe_dump(definition, sort_keys=False))


def record_baseline(case_count=10, scripts=None, **benchmark_options):
    """Write the benchmark, and make a run of `scripts` its baseline."""
    write_baseline_benchmark(case_count, **benchmark_options)
    return run_scripts(scripts, update_baseline=True)


def read_check_baseline(check_name="equals"):
    return json.loads(BASELINE_PATH.read_text())["checks"][check_name]


def extract_judged_texts(judge_prompt):
    """Return the two texts that `judge_prompt` of the check `meaning` compares."""
    return [line.partition(": ")[2] for line in judge_prompt.splitlines()[-3:-1]]
