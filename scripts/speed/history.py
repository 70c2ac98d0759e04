"""Time the commands and web pages on a history of many runs, each of a different model."""

import argparse
import random
import subprocess
from contextlib import chdir
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from urllib.request import urlopen

from measurement import (
    BIN_DIRECTORY,
    enter_temporary_directory,
    generate_case_rows,
    measure_median_seconds,
    write_benchmark,
)

from ubench_tasks import load, open_target, run

COMMANDS = ["leaderboard", "leaderboard --json", "runs", "show", "compare", "health", "report"]
PAGES = ["/", "/?benchmark=large", "/trend", "/health", "/runs", "/run/r0", "/run/r0/large"]
PAGES += ["/run/r0/large/cases?outcome=fail", "/run/r0/large/case?id=10500", "/compare?a=r0&b=r1"]
PAGES += ["/benchmarks", "/benchmark/large", "/benchmark/large/case?id=10500", "/review", "/docs"]
PAGES += ["/grid", "/grid?flip=any&text=refill&outcome=fail", "/benchmark/large/prompt"]
PAGES += ["/benchmark/large?search=refill", "/runs/status/r0"]
CLICK_INTERVAL_SECONDS = 0.5
"""The pause between two requests, in which the server may prefetch."""


def populate_history(run_count, case_count):
    """Record `run_count` runs of one benchmark, by models whose accuracy is 0.4 to 0.9."""
    write_benchmark("large", "Route it.", generate_case_rows(case_count))
    benchmark = load("large")
    rng = random.Random(0)
    expected_answers = {case.question: case.answer for case in benchmark.cases}

    def make_application(accuracy):
        return lambda question: (
            expected_answers[question] if rng.random() < accuracy else {"label": "x"}
        )

    for run_index in range(run_count):
        target = open_target(make_application(rng.uniform(0.4, 0.9)))
        target.name = f"model-{run_index}"
        run(benchmark, target, run_id=f"r{run_index}")


def measure_request(url):
    """Wait for `CLICK_INTERVAL_SECONDS`, and return the seconds that a GET of `url` takes."""
    sleep(CLICK_INTERVAL_SECONDS)
    start_time = perf_counter()
    with urlopen(url) as response:
        response.read()
    return perf_counter() - start_time


def measure_pages():
    """Start `ubench serve`, and print the median and first latency of each of `PAGES`."""
    command = [BIN_DIRECTORY / "ubench", "serve", "--port=0", "--no-token"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            base_url = server.stdout.readline().split()[1].rstrip("/")
            measure_request(f"{base_url}/static/web.css")
            for page in PAGES:
                latencies = [measure_request(base_url + page) for _ in range(3)]
                print(f"{page}: {median(latencies):.2f} s, first visit {latencies[0]:.2f} s")
        finally:
            server.terminate()


def main():
    """Print the size of the history and the time of each command and page."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--directory", type=Path, help="keep the history here, and reuse it")
    options = parser.parse_args()
    with chdir(options.directory) if options.directory else enter_temporary_directory():
        if not Path("large.jsonl").exists():
            populate_history(options.runs, options.cases)
        history_bytes = sum(path.stat().st_size for path in Path(".ubench").glob("runs*"))
        print(f"{history_bytes / 1e6:.0f} MB")
        for command in COMMANDS:
            print(f"ubench {command}: {measure_median_seconds('ubench', *command.split()):.2f} s")
        measure_pages()


if __name__ == "__main__":
    main()
