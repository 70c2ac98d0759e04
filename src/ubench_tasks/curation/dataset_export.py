"""Exports the cases of a benchmark, with secrets redacted."""

from pathlib import Path

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.data.flat_rows import build_datasets
from ubench_tasks.files.disk import replace_atomically
from ubench_tasks.records import Case
from ubench_tasks.records.redaction import redact_case
from ubench_tasks.redaction import SECRETS


def load_redacted_split(benchmark: Benchmark, split_name: str) -> list[Case]:
    """Return the cases in the split `split_name` of `benchmark`, with secrets redacted.

    The secrets in environment variables are first added to the process-wide registry.
    """
    SECRETS.add_environment()
    return list(map(redact_case, benchmark.load_split(split_name)))


def find_redacted_case_ids(benchmark: Benchmark) -> list[str]:
    """Return the ids of the cases, in any split of `benchmark`, that contain a secret."""
    return [
        case.id
        for split_name in benchmark.splits
        for case in load_redacted_split(benchmark, split_name)
        if case.original_hashes
    ]


def write_parquet_dataset(benchmark: Benchmark, output_directory: Path) -> None:
    """Write each split of `benchmark` to `output_directory` as SPLIT.parquet, without secrets."""
    cases_by_split = {
        split_name: load_redacted_split(benchmark, split_name) for split_name in benchmark.splits
    }
    for split_name, dataset in build_datasets(cases_by_split).items():
        with replace_atomically(output_directory / f"{split_name}.parquet") as output_file:
            dataset.to_parquet(output_file)
