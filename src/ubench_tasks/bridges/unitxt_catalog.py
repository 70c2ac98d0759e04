"""Registers catalogs with Unitxt, and finds the benchmark that an artifact points to."""

import os
from pathlib import Path

from unitxt.artifact import Catalogs
from unitxt.register import register_local_catalog

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.loader import read_benchmark
from ubench_tasks.bridges import get_builtin_directory
from ubench_tasks.errors import UbenchError, format_unknown_choice


def register(catalog: str | os.PathLike[str]) -> None:
    """Register `catalog`, a `cards` directory that `ubench export` wrote, with Unitxt.

    Raise `UbenchError` if it is not a directory.
    """
    if not Path(catalog).is_dir():
        raise UbenchError("`catalog` must be a directory; `ubench export` writes it", catalog)
    register_local_catalog(str(Path(catalog).resolve()))


def load_card_benchmark(benchmark_name: str, relative_path: str | None) -> Benchmark:
    """Read the benchmark at `relative_path`, or if that is None, the built-in `benchmark_name`.

    The path is relative to the registered catalog that has the card of `benchmark_name`. Raise
    `UbenchError` if there is no such catalog or built-in benchmark.
    """
    if relative_path is None:
        builtin_paths = {entry.name: entry.path for entry in discovery.list_suite_entries()}
        if benchmark_name not in builtin_paths:
            raise UbenchError(
                format_unknown_choice("built-in benchmark", benchmark_name, builtin_paths)
            )
        return read_benchmark(builtin_paths[benchmark_name])
    for catalog in Catalogs():
        if Path(catalog.location, "cards", "ubench", f"{benchmark_name}.json").exists():
            return read_benchmark(Path(os.path.normpath(Path(catalog.location, relative_path))))
    raise UbenchError(
        f"no registered catalog contains cards.ubench.{benchmark_name}; "
        "call ubench_tasks.unitxt.register"
    )


register(get_builtin_directory("cards"))
