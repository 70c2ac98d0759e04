"""Process timing and generated workloads, shared by the speed scripts."""

import json
import os
import subprocess
import sys
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import yaml

from ubench_tasks import load
from ubench_tasks.records.serialization import serialize_case_row

BIN_DIRECTORY = Path(sys.executable).parent
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIRST_CASE_ID = 10_000
SHUFFLE_STRIDE = 97


@dataclass(frozen=True)
class ProcessMeasurement:
    """The wall time, peak resident memory and output of one process."""

    seconds: float
    peak_memory_gb: float
    stdout: bytes


def measure_process(program, *arguments):
    """Run `program` from this environment once, and return its `ProcessMeasurement`.

    Exit if it fails. For ubench and pytest, exit code 1 only means that a gate failed.
    """
    start_time = perf_counter()
    with subprocess.Popen(
        [BIN_DIRECTORY / program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        stdout = process.stdout.read()
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
    max_exit_code = 0 if program == "lm_eval" else 1
    if os.waitstatus_to_exitcode(wait_status) > max_exit_code:
        raise SystemExit(f"command failed: {program} {' '.join(map(str, arguments))}")
    return ProcessMeasurement(perf_counter() - start_time, resource_usage.ru_maxrss / 1e6, stdout)


def measure_median_seconds(*command, repeat_count=5):
    """Return the median wall time of `repeat_count` runs of `command`."""
    return median(measure_process(*command).seconds for _ in range(repeat_count))


@contextmanager
def enter_temporary_directory():
    """Make a new temporary directory the working directory until the block ends."""
    with TemporaryDirectory() as directory, chdir(directory):
        yield


def write_jsonl(path, rows):
    """Write `rows` to `path` as JSON Lines."""
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_benchmark(name, system_prompt, case_rows):
    """Write the benchmark `name` with the examples, token limit and checks of `emergency`."""
    template = load("emergency")
    write_jsonl(f"{name}.jsonl", case_rows)
    definition = {
        "name": name,
        "system": system_prompt,
        "examples": [
            {"question": example.question, "answer": example.answer}
            for example in template.examples
        ],
        "data": {"test": f"{name}.jsonl"},
        "generation": {"max_new_tokens": template.generation.max_new_tokens},
        "checks": ["label", "placeholders", "exact", "format"],
    }
    Path(f"{name}.ubench.yaml").write_text(yaml.safe_dump(definition))


def generate_case_rows(row_count):
    """Return `row_count` rows that cycle through built-in cases, each with a unique first word."""
    cases = [case for name in ("emergency", "refill", "other") for case in load(name).cases]
    shuffled_cases = (cases[index * SHUFFLE_STRIDE % len(cases)] for index in range(len(cases)))
    return [
        serialize_case_row(case) | {"id": case_id, "question": f"{case_id}: {case.question}"}
        for case_id, case in enumerate(islice(cycle(shuffled_cases), row_count), FIRST_CASE_ID)
    ]
