"""Time whole processes: start-up, an unchanged suite, a large benchmark, and many benchmarks."""

import argparse
import json
from itertools import batched
from pathlib import Path
from statistics import median

from measurement import (
    DEFAULT_MODEL,
    enter_temporary_directory,
    generate_case_rows,
    measure_median_seconds,
    measure_process,
    write_benchmark,
    write_jsonl,
)

from ubench_tasks import load, open_target
from ubench_tasks.benchmarks import discovery

INSTANT_APPLICATION = "def answer(question): return {'label': 'other'}"
MODEL_FREE_COMMANDS = [
    "ubench init generated{suffix} --from large.jsonl",
    "ubench import large.jsonl --out imported.jsonl --overwrite",
    "ubench audit large",
    "ubench cases large",
    "ubench export large",
    "ubench score large logged.jsonl",
    "ubench run large --model=python:app:answer",
    "ubench restart",
    "ubench rescore",
    "pytest large.ubench.yaml --ubench-model=python:app:answer",
    "ubench delete last",
]
BENCHMARK_COUNT = 100
CASES_PER_BENCHMARK = 100


def measure_start_up(_model):
    """Print the time of `ubench --help`."""
    print(f"ubench --help: {measure_median_seconds('ubench', '--help'):.2f} s")


def measure_instant_function(_model):
    """Print the time of large runs against a function that returns at once."""
    Path("app.py").write_text(INSTANT_APPLICATION)
    for case_count in (10_000, 100_000):
        write_benchmark("large", "Route it.", generate_case_rows(case_count))
        seconds = measure_median_seconds(
            "ubench", "run", "large", "--model=python:app:answer", repeat_count=3
        )
        print(f"{case_count:,} cases against an instant function: {seconds:.2f} s")


def measure_scaling(_model):
    """Print the time of each of `MODEL_FREE_COMMANDS` on 1,000 and on 10,000 cases."""
    Path("app.py").write_text(INSTANT_APPLICATION)
    seconds_by_command = {command: [] for command in MODEL_FREE_COMMANDS}
    for case_count in (1_000, 10_000):
        case_rows = generate_case_rows(case_count)
        write_benchmark("large", "Route it.", case_rows)
        log_rows = (
            {"input": row["question"], "expected": row["answer"], "output": "{}"}
            for row in case_rows
        )
        write_jsonl("logged.jsonl", log_rows)
        for command, median_seconds in seconds_by_command.items():
            command_lines = (command.format(suffix=case_count + repeat) for repeat in range(3))
            median_seconds.append(
                median(measure_process(*line.split()).seconds for line in command_lines)
            )
    for command, (small_seconds, large_seconds) in seconds_by_command.items():
        print(f"{command}: {small_seconds:.2f} s and {large_seconds:.2f} s")


def measure_cached_suite(model):
    """Print the time of a first and of a fully cached run, in `ubench` and in `lm_eval`."""
    benchmark_names = [benchmark.name for benchmark in discovery.find_benchmarks(["ubench"])]
    task_names = ",".join(f"ubench_{name}" for name in benchmark_names)
    ubench_command = ["ubench", "run", *benchmark_names, "--model", model]
    lm_eval_command = [
        "lm_eval",
        f"--model_args=pretrained={model}",
        "--use_cache=cache",
        "--apply_chat_template",
        f"--tasks={task_names}",
    ]
    ubench_seconds = measure_process(*ubench_command).seconds
    lm_eval_seconds = measure_process(*lm_eval_command, "--model=ubench").seconds
    print(
        f"all built-in, first run: ubench {ubench_seconds:.0f} s, lm_eval {lm_eval_seconds:.0f} s"
    )
    ubench_seconds = measure_median_seconds(*ubench_command)
    lm_eval_seconds = measure_median_seconds(
        *lm_eval_command, "--model=hf", "--device=cpu", repeat_count=3
    )
    print(
        f"unchanged: ubench {ubench_seconds:.2f} s, lm_eval --use_cache {lm_eval_seconds:.1f} s, "
        f"{lm_eval_seconds / ubench_seconds:.0f}x"
    )


def measure_many_benchmarks(model):
    """Print the time per case in one benchmark and in 100, which share no prompt prefix."""
    total_case_count = BENCHMARK_COUNT * CASES_PER_BENCHMARK
    system_prompt = load("emergency").system
    benchmark_names = [f"part{index}" for index in range(BENCHMARK_COUNT)]
    row_batches = batched(generate_case_rows(total_case_count), CASES_PER_BENCHMARK, strict=True)
    for name, case_rows in zip(benchmark_names, row_batches, strict=True):
        write_benchmark(name, f"{name}. {system_prompt}", case_rows)

    def measure_run(*arguments):
        """Return the seconds that the run reports, and its peak memory in GB."""
        process = measure_process(
            "ubench", "run", *arguments, "--model", model, "--no-cache", "--json"
        )
        return json.loads(process.stdout)["seconds"], process.peak_memory_gb

    load_seconds, _ = measure_run(benchmark_names[0], "--limit=1")
    single_seconds = median(measure_run(name)[0] for name in benchmark_names[::34])
    total_seconds, peak_memory_gb = measure_run(*benchmark_names)
    single_case_ms = 1e3 * (single_seconds - load_seconds) / CASES_PER_BENCHMARK
    many_case_ms = 1e3 * (total_seconds - load_seconds) / total_case_count
    print(
        f"per case, without loading: {single_case_ms:.0f} ms in 1 benchmark, "
        f"{many_case_ms:.0f} ms in {BENCHMARK_COUNT}"
    )
    print(f"ratio {many_case_ms / single_case_ms:.2f}; peak memory {peak_memory_gb:.2f} GB")


MEASUREMENTS = {
    "start_up": measure_start_up,
    "function": measure_instant_function,
    "sizes": measure_scaling,
    "unchanged": measure_cached_suite,
    "many": measure_many_benchmarks,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    options = parser.parse_args()
    open_target(options.model)  # downloads the model before any timing
    for measurement_name in options.measurements:
        with enter_temporary_directory():
            MEASUREMENTS[measurement_name](options.model)
