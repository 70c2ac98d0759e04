"""Reruns the benchmarks that a changed file could affect, with their models kept loaded."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from pathlib import Path

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.records import Result, Run
from ubench_tasks.runner.plan import (
    RunPlan,
    build_run_plan,
    get_benchmark_references,
    list_judge_targets,
)
from ubench_tasks.runner.run import execute_plan
from ubench_tasks.runner.selection import SelectedBenchmark
from ubench_tasks.targets import Target
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.user_code.imports import unload_project_modules

_CLOCK_TOLERANCE_SECONDS = 0.05
_OUTPUT_SUFFIXES = (".log", ".tmp", ".sqlite", ".db", ".db-wal", ".db-shm", ".db-journal")
_OUTPUT_RUN_COUNT = 3
"""A file that is written during this many consecutive runs is an output of the application."""
_WARM_UP_BENCHMARK_COUNT = 16
_WARM_UP_CASE_COUNT = 4


class WatchSession:
    """The state of `ubench watch`: the loaded models, the changed files and the latest results."""

    def __init__(self, benchmark_names: Sequence[str], config: RunConfig) -> None:
        """Create the empty state of `ubench watch` for `benchmark_names`, to be run with `config`.

        No names means all benchmarks of the project. Nothing is loaded, run or watched yet.
        """
        self.config = config
        self.results: dict[str, Result] = {}
        """The latest result of each benchmark."""
        self._benchmark_names = benchmark_names
        self._pool = TargetPool(config)
        self._benchmarks: list[Benchmark] = []
        self._benchmark_files: set[Path] = set()
        self._other_input_files: set[Path] = set()
        """The files besides those of the benchmarks that are known to affect a result."""
        self._has_application = False
        self._pending_changes: set[Path] = set()
        """The files that have changed since the last run that finished."""
        self._last_run_finished = False
        self._last_run_interval = (0.0, 0.0)
        self._writing_runs: defaultdict[Path, set[float]] = defaultdict(set)
        """For each file, the start times of the runs that wrote it since its last other change."""

    def find_watched_directories(self) -> set[Path]:
        """Return the project root, and the directories of the named benchmarks outside it."""
        project_root = project.find_root()
        paths = list(map(Path, self._benchmark_names))
        with suppress(UbenchError):
            for benchmark in discovery.find_benchmarks(self._benchmark_names):
                paths += benchmark.files
        directories = {project_root}
        for path in filter(Path.exists, paths):
            resolved_path = path.resolve()
            if not resolved_path.is_relative_to(project_root):
                directories.add(resolved_path if resolved_path.is_dir() else resolved_path.parent)
        return directories

    def record_changes(self, changed_paths: set[Path]) -> bool:
        """Record the `changed_paths` that could affect a result; return whether there are any."""
        relevant_paths = {
            path for path in changed_paths if self._is_known_input(path) or self._may_be_input(path)
        }
        self._pending_changes |= relevant_paths
        return bool(relevant_paths)

    def _is_known_input(self, path: Path) -> bool:
        """Return whether `path` is a benchmark file, or a file that the last run depended on.

        Those are a loaded benchmark's files, any file with a benchmark's file name,
        `pyproject.toml`, the system prompt file, and the files of the targets and judges.
        """
        return (
            path in self._benchmark_files
            or path in self._other_input_files
            or project.is_benchmark_file(path.name)
        )

    def _may_be_input(self, path: Path) -> bool:
        """Return whether the changed `path` may have been read by an application or a failed run.

        Return False if the last run finished and no target is an application (a function or server
        under test). Otherwise any file counts, except logs, databases, and a non-Python file
        written during 3 consecutive runs. It records such writes, and logs a warning on the third.
        """
        if path.suffix in _OUTPUT_SUFFIXES:
            return False
        if self._last_run_finished and not self._has_application:
            return False
        run_start, run_end = self._last_run_interval
        writing_runs = self._writing_runs[path]
        if path.suffix == ".py" or not run_start <= _get_mtime(path, run_start) <= run_end:
            writing_runs.clear()
            return True
        if run_start not in writing_runs and len(writing_runs) == _OUTPUT_RUN_COUNT - 1:
            logger = logging.getLogger(__name__)
            logger.warning("%s is written in each run, so it no longer triggers one", path)
        writing_runs.add(run_start)
        return len(writing_runs) < _OUTPUT_RUN_COUNT

    def record_run_interval(self, start_time: float) -> None:
        """Record that a run lasted from `start_time` until now, to recognize its output files."""
        self._last_run_interval = (
            start_time - _CLOCK_TOLERANCE_SECONDS,
            time.time() + _CLOCK_TOLERANCE_SECONDS,
        )

    def run_affected_benchmarks(self, config: RunConfig) -> Run | None:
        """Reload and run, with `config`, the benchmarks that the recorded file changes affect.

        Return the run, or None if none is affected. It updates `results`, and clears the changes.
        """
        start_time = time.time()
        changed_data_files = {
            path for path in self._pending_changes & self._benchmark_files if path.suffix != ".py"
        }
        needs_full_run = self._needs_full_run(changed_data_files)
        self._last_run_finished = False
        if needs_full_run:
            unload_project_modules(self._pending_changes)
            self._pool.close_applications()
        self._reload_benchmarks(changed_data_files, reload_all=needs_full_run)
        full_plan = build_run_plan(self._benchmarks, config, self._pool)
        self._update_input_files(full_plan)
        run_plan = full_plan
        if not needs_full_run:
            run_plan = self._skip_unaffected_benchmarks(full_plan, changed_data_files)
        run = execute_plan(run_plan, config, start_time) if run_plan.benchmarks_by_target else None
        selected_names = {selected.benchmark.name for selected in full_plan.selected_benchmarks}
        self.results = {
            name: result for name, result in self.results.items() if name in selected_names
        }
        if run is not None:
            self.results |= {result.name: result for result in run.results}
        self._last_run_finished = True
        self._pending_changes = set()
        return run

    def _needs_full_run(self, changed_data_files: set[Path]) -> bool:
        """Return whether watch mode must rerun all benchmarks, not only those with changed files.

        `changed_data_files` are the changed files that belong to a benchmark. The result is True
        for the first run, after one that did not finish, and if any other file has changed. If a
        target or judge is a user's function or server, any change outside the test case files gives
        True.
        """
        if not self._last_run_finished:
            return True
        isolated_changes = changed_data_files
        if self._has_application:
            # An application may read a benchmark's prompt file too, but hardly its cases.
            case_files = {benchmark.test_file.resolve() for benchmark in self._benchmarks}
            isolated_changes = changed_data_files & case_files
        return self._pending_changes != isolated_changes

    def _reload_benchmarks(self, changed_paths: set[Path], *, reload_all: bool) -> None:
        """Load the benchmarks that use `changed_paths` again, or with `reload_all` every one."""
        references: Sequence[discovery.BenchmarkReference]
        if reload_all or any(project.is_benchmark_file(path.name) for path in changed_paths):
            references = get_benchmark_references(self._benchmark_names)
        else:
            references = [
                benchmark.path if changed_paths & _resolve_files(benchmark) else benchmark
                for benchmark in self._benchmarks
            ]
        self._benchmarks = discovery.find_benchmarks(
            references, self._pool.has_judge(project.find_root())
        )
        self._benchmark_files = set().union(*map(_resolve_files, self._benchmarks))

    def _update_input_files(self, run_plan: RunPlan) -> None:
        """Record the files besides the benchmarks' own that affect the results of `run_plan`.

        Those are `pyproject.toml`, the system prompt file, and the files of its targets and judges.
        It also records whether any of those is an application rather than a model.
        """
        targets = set(run_plan.benchmarks_by_target)
        for selected in run_plan.selected_benchmarks:
            targets.update(list_judge_targets(selected.benchmark, self._pool))
        self._has_application = any(target.capabilities.is_application for target in targets)
        input_files = [project.find_root() / project.PYPROJECT_FILENAME]
        for target in targets:
            input_files += _list_target_files(target)
        if isinstance(self.config.system, Path):
            input_files.append(self.config.system)
        self._other_input_files = {input_file.resolve() for input_file in input_files}

    def _skip_unaffected_benchmarks(self, run_plan: RunPlan, changed_paths: set[Path]) -> RunPlan:
        """Return `run_plan` without the benchmarks that have a result and no changed file.

        Each one that uses none of `changed_paths` gets a skip reason with its last verdict.
        """
        benchmarks_by_target: dict[Target, list[SelectedBenchmark]] = {}
        skip_reasons = dict(run_plan.skip_reasons)
        for target, selected_benchmarks in run_plan.benchmarks_by_target.items():
            for selected in selected_benchmarks:
                last_result = self.results.get(selected.benchmark.name)
                if last_result is None or changed_paths & _resolve_files(selected.benchmark):
                    benchmarks_by_target.setdefault(target, []).append(selected)
                else:
                    skip_reasons[last_result.name] = (
                        f"its files are unchanged, and its verdict was {last_result.verdict}"
                    )
        return replace(
            run_plan, benchmarks_by_target=benchmarks_by_target, skip_reasons=skip_reasons
        )

    def warm_up_models(self) -> None:
        """Load each local model and fill its prefix cache, since a cached run does neither.

        It generates and discards replies to the first few cases of the benchmarks, on deterministic
        targets only.
        """
        run_plan = build_run_plan(self._benchmarks, self.config, self._pool)
        for target, selected_benchmarks in run_plan.benchmarks_by_target.items():
            if target.capabilities.is_deterministic:
                requests = [
                    selected.benchmark.build_request(case)
                    for selected in selected_benchmarks[-_WARM_UP_BENCHMARK_COUNT:]
                    for case in selected.cases[:_WARM_UP_CASE_COUNT]
                ]
                list(target.generate(requests))


def _resolve_files(benchmark: Benchmark) -> set[Path]:
    """Return the absolute paths of the files that `benchmark` was loaded from."""
    return set(map(Path.resolve, benchmark.files))


def _list_target_files(target: Target) -> list[Path]:
    """Return the source file of `target` and the files that its reply cache key hashes, if any."""
    target_files = [target.definition_file] if target.definition_file else []
    if identity := target.identity():
        target_files += identity.files.values()
    return target_files


def _get_mtime(path: Path, default: float) -> float:
    """Return the modification time of `path`, or `default` if it no longer exists."""
    try:
        return path.stat().st_mtime
    except OSError:
        return default
