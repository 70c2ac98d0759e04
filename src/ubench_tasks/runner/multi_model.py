"""Runs the same benchmarks on several models and system prompts, one after another."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from pathlib import Path
from typing import cast

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Run
from ubench_tasks.runner.plan import BenchmarkReferences, build_run_plan
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets import distribute_options
from ubench_tasks.targets.pool import TargetPool


def iter_model_runs(
    benchmarks: BenchmarkReferences,
    config: RunConfig,
    model_names: Sequence[str | None],
    system_paths: Sequence[Path | None],
    *,
    on_error: Callable[[UbenchError], None] | None = None,
) -> Iterator[tuple[Run, Path | None]]:
    """Run `benchmarks` for each of `model_names` and `system_paths`; yield each run and its path.

    Each model gets those of `config.target_options` that it accepts. Invalid input for any
    combination raises `UbenchError` before the first call. An error during a run is passed to
    `on_error`, and the other runs continue; without `on_error`, it is raised. The paths are system
    prompt files; None selects the default model or the benchmarks' own prompt.
    """
    options_by_model = distribute_options(model_names, config.target_options)
    pools = deque(
        TargetPool(config.with_model(model_name, cast(TargetOptions, target_options)))
        for model_name, target_options in zip(model_names, options_by_model, strict=True)
    )
    for pool in pools:
        for system_path in system_paths:
            build_run_plan(benchmarks, replace(pool.config, system=system_path), pool)
    while pools:
        pool = pools.popleft()  # Only one model is in memory at a time.
        for system_path in system_paths:
            try:
                run = run_benchmarks(benchmarks, replace(pool.config, system=system_path), pool)
            except UbenchError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                yield run, system_path
