"""Time the editing loop: a save under `watch`, the first reported regression, and `--quick`."""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter

import yaml
from measurement import (
    BIN_DIRECTORY,
    DEFAULT_MODEL,
    enter_temporary_directory,
    measure_process,
    write_jsonl,
)

from ubench_tasks import load, load_run, open_target, run


def edit_case(benchmark, edit_index):
    """Append a sentence to one question of `benchmark`, chosen by `edit_index`."""
    rows = list(map(json.loads, benchmark.test_file.read_text().splitlines()))
    rows[edit_index * 7 % len(rows)]["question"] += f" It is day {edit_index + 2} now."
    write_jsonl(benchmark.test_file, rows)


def read_peak_memory_gb(process_id):
    """Return the peak resident memory of the running process `process_id`."""
    process_status = Path(f"/proc/{process_id}/status").read_text()
    return int(process_status.partition("VmHWM:")[2].split()[0]) / 1e6


def measure_watch(benchmark, options):
    """Print the latency from a saved edit to its verdict, under `watch` and in a new process."""
    arguments = [benchmark.path, f"--model={options.model}"]
    latencies = []
    with subprocess.Popen(
        [BIN_DIRECTORY / "ubench", "watch", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        verdict_lines = (line for line in process.stdout if " · run " in line)
        next(verdict_lines)
        for edit_index in range(options.saves):
            edit_case(benchmark, edit_index)
            start_time = perf_counter()
            next(verdict_lines)
            latencies.append(perf_counter() - start_time)
        peak_memory_gb = read_peak_memory_gb(process.pid)
        process.terminate()
    cold_latencies = []
    for edit_index in range(options.saves, options.saves + 3):
        edit_case(benchmark, edit_index)
        cold_latencies.append(measure_process("ubench", "run", *arguments).seconds)
    median_latency = median(latencies)
    cold_latency = median(cold_latencies)
    print(
        f"save to verdict: median {median_latency:.2f} s, "
        f"p90 {quantiles(latencies, n=10)[-1]:.2f} s; peak memory {peak_memory_gb:.2f} GB"
    )
    print(f"a new process: {cold_latency:.1f} s, {cold_latency / median_latency:.0f}x")


def get_passed_case_ids(benchmark, completed_run):
    """Return the ids of the cases that passed the main check of `benchmark`."""
    attempts = completed_run.results[0].attempts
    return {attempt.case.id for attempt in attempts if attempt.scores[benchmark.main_check].value}


def measure_first_regression(benchmark, options):
    """Print how soon a run reports a regression after `options.change` is added to the prompt."""
    target = open_target(options.model)
    original_run = run(benchmark, target)
    run(benchmark, target, limit=1, cache=False, record=False)  # loads the model
    report_times = []
    start_time = perf_counter()
    changed_run = run(
        benchmark,
        target,
        system=f"{options.change}\n{benchmark.system}",
        on_regression=lambda *_: report_times.append(perf_counter() - start_time),
    )
    regressed_ids = get_passed_case_ids(benchmark, original_run)
    regressed_ids -= get_passed_case_ids(benchmark, changed_run)
    print(
        f"{len(regressed_ids) / len(benchmark.cases):.0%} regressed; the first was reported "
        f"after {report_times[0]:.1f} of {changed_run.seconds:.1f} s"
    )


def measure_early_stopping(benchmark, options):
    """Print full and `--quick` times, also under a gate that only the last case can decide."""
    model_argument = f"--model={options.model}"
    measure_process("ubench", "run", benchmark.path, model_argument)
    pass_rate = load_run().results[0].metrics[benchmark.main_check].value
    definition = yaml.safe_load(benchmark.path.read_text())
    definition |= {"name": "worst_case", "gates": {benchmark.main_check: pass_rate}}
    worst_case_path = Path("worst_case.ubench.yaml")
    worst_case_path.write_text(yaml.safe_dump(definition))
    for benchmark_path in (benchmark.path, worst_case_path):
        command = ["ubench", "run", benchmark_path, model_argument, "--no-cache"]
        full_seconds = []
        quick_seconds = []
        for _ in range(options.rounds):
            full_seconds.append(measure_process(*command).seconds)
            quick_seconds.append(measure_process(*command, "--quick").seconds)
        print(
            f"{benchmark_path.name}: full {median(full_seconds):.1f} s, "
            f"quick {median(quick_seconds):.1f} s"
        )


MEASUREMENTS = {
    "watch": measure_watch,
    "regression": measure_first_regression,
    "quick": measure_early_stopping,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--benchmark", default="emergency")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--saves", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3, help="repeats of `quick`")
    parser.add_argument(
        "--change",
        default="Many patients ask for a refill.",
        help="text to put before the system prompt",
    )
    options = parser.parse_args()
    source_path = load(options.benchmark).path.resolve()
    with enter_temporary_directory():
        shutil.copytree(source_path.parent, ".", dirs_exist_ok=True)
        for measurement_name in options.measurements:
            MEASUREMENTS[measurement_name](load(source_path.name), options)
