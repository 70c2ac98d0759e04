"""Time a run on two one-core Ray nodes on loopback, and the same run in one process."""

import argparse
import json
import os
import sys
from pathlib import Path

from measurement import DEFAULT_MODEL, enter_temporary_directory, measure_process

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from ray_cluster import start_ray_cluster


def measure_run(title, *arguments):
    """Print the times of `ubench run` with `arguments`; return each id, reply and scores."""
    options = ["--no-cache", "--json", "--samples=samples.jsonl"]
    process = measure_process("ubench", "run", *arguments, *options)
    [usage] = json.loads(process.stdout)["usage"].values()
    print(
        f"{title}: {usage['calls']:,} replies in {usage['seconds']:.1f} s, "
        f"and {process.seconds - usage['seconds']:.1f} s to start and finish"
    )
    samples = map(json.loads, Path("samples.jsonl").read_text().splitlines())
    return [(sample["id"], sample["reply"], sample["scores"]) for sample in samples]


def main():
    """Print the times of each configuration, and how many replies are equal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=["emergency", "refill", "other"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    options = parser.parse_args()
    run_arguments = [*options.benchmarks, f"--model={options.model}"]
    with enter_temporary_directory():
        local_samples = measure_run("one process, all cores", *run_arguments)
        with start_ray_cluster() as (address, _):
            ray_samples = measure_run("two nodes, a core each", *run_arguments, f"--ray={address}")
        os.environ["OMP_NUM_THREADS"] = "1"
        measure_run("one process, one core", *run_arguments)
    equal_count = sum(map(tuple.__eq__, local_samples, ray_samples, strict=True))
    print(f"equal replies and scores: {equal_count:,} of {len(local_samples):,}")


if __name__ == "__main__":
    main()
