"""Starts, repeats and deletes recorded runs for the server, each in a worker process of its own."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Literal

from ubench_tasks.config import options
from ubench_tasks.config.options import MODEL_IDENTITY_OPTIONS
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import RunNotFoundError, open_history
from ubench_tasks.history.writer import delete_run, validate_run_id
from ubench_tasks.records import Run
from ubench_tasks.runner.recording import generate_run_id
from ubench_tasks.runner.rerun import get_repeatable_arguments, restore_keywords
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets.http.request_templates import read_application_template
from ubench_tasks.web import request_policy
from ubench_tasks.web.catalog import Catalog, RunKeywords
from ubench_tasks.web.workers.process import WorkerProcess

MAX_CONCURRENT_RUNS = 8
_START_TIMEOUT = 20
_EXIT_TIMEOUT = 2
_POLL_INTERVAL = 0.05
_CALL_LIMIT_KEYWORDS = {
    name
    for name, option in (options.TARGET_OPTIONS | options.JUDGE_OPTIONS).items()
    if option.limits_calls
}
"""The server's own value of one of these overrides a run's recorded value."""
_SAFE_KEYWORDS = [
    *(name for name in options.SELECTION_OPTIONS if name != "changed"),
    *("system", "quick", "seed", "cache", "record", "app_version", "retries", "device"),
    *_CALL_LIMIT_KEYWORDS,
]
"""The recorded keywords that are repeated as they are, because they open no model or file."""


class RunLauncher:
    """The runs that this server has started, on the benchmarks and models of `catalog`."""

    def __init__(self, catalog: Catalog) -> None:
        """Create a manager of benchmark runs in worker processes, of which none is started yet.

        `catalog` has the benchmarks and models that those runs may use.
        """
        self._catalog = catalog
        self._workers_by_run: dict[str, WorkerProcess] = {}
        self._lock = threading.Lock()

    def start_run(
        self, benchmark_names: Sequence[str], keywords: Mapping[str, object], run_id: str = ""
    ) -> str:
        """Start a run of `benchmark_names` in a worker process, and return its id.

        `keywords` are options of `run`, and an empty `run_id` is generated. Wait up to 20 seconds
        for the run to appear in the history, so that invalid input raises `UbenchError` here.
        """
        run_id = run_id or generate_run_id()
        validate_run_id(run_id)
        benchmark_paths = [str(self._catalog.get_path(name).absolute()) for name in benchmark_names]
        config = RunConfig.from_keywords(
            {**self._catalog.judge_keywords, **keywords, "run_id": run_id}
        )
        requested_at = time.time()
        worker = self._spawn_worker(run_id)
        future = worker.submit_task(partial(run_benchmarks, benchmark_paths, config))
        while time.time() < requested_at + _START_TIMEOUT:
            has_exited = not worker.is_alive
            with open_history() as history:
                run = history.find_run_by_id(run_id)
            if run is not None and run.started_at >= requested_at:
                break
            if has_exited:
                raise _get_start_error(future)
            time.sleep(_POLL_INTERVAL)
        return run_id

    def find_run(self, run_id: str) -> Run | None:
        """Return the run `run_id` from the history, or None if its worker has not recorded it yet.

        Raise `RunNotFoundError` if it has neither a record nor a live worker.
        """
        worker = self._workers_by_run.get(run_id)
        is_starting = worker is not None and worker.is_alive
        with open_history() as history:
            try:
                return history.get_run(run_id)
            except RunNotFoundError:
                if is_starting:
                    return None
                raise

    def repeat_run(self, run_id: str, mode: Literal["resume", "restart"]) -> str:
        """Resume or restart the run `run_id` in a worker with its saved options; return its id.

        Others can write to the run history, so a model or file named there is opened only if the
        server offers it too. Raise `UbenchError` for any other one, and for an imported or rescored
        run.
        """
        with open_history() as history:
            run = history.get_run(run_id)
        get_repeatable_arguments(run)  # Raises for an imported or rescored run.
        recorded_keywords = restore_keywords(run, {})
        model_keywords = self._find_offered_model(recorded_keywords, run.benchmarks)
        keywords = self._catalog.judge_keywords.copy()
        safe_keywords = {
            name: recorded_keywords[name] for name in _SAFE_KEYWORDS if name in recorded_keywords
        }
        keywords |= safe_keywords
        keywords |= model_keywords or {}
        for name in safe_keywords.keys() - _CALL_LIMIT_KEYWORDS:
            keywords[name] = safe_keywords[name]
        unavailable_names = [
            name
            for name, value in recorded_keywords.items()
            if keywords.get(name) != value
            and name not in (*_CALL_LIMIT_KEYWORDS, "model", "changed")
        ]
        if model_keywords is None:
            unavailable_names.append("model")
        if isinstance(recorded_keywords.get("system"), Path):
            unavailable_names.append("system")
        if unavailable_names:
            flags = ", ".join(map(options.format_flag, unavailable_names))
            cause = f"this server does not offer the recorded value of {flags}"
            raise UbenchError(f"{cause}; use `ubench {mode} {run.id}`")
        return self.start_run(run.benchmarks, keywords | {"if_exists": mode}, run.id)

    def delete_run(self, run_id: str) -> None:
        """Kill the worker of the run `run_id`, if any, and delete the run from the history.

        Raise `RunNotFoundError` unless `run_id` is an exact id; an alias such as "last" is not
        resolved.
        """
        if worker := self._workers_by_run.get(run_id):
            worker.kill()
        with open_history() as history:
            # `last` names a run by its index, so a repeated request would delete another run.
            run = history.find_run_by_id(run_id)
            if run is None:
                raise RunNotFoundError(
                    f"there is no run with the id {run_id!r}; `ubench runs` lists them"
                )
            delete_run(history, run.id)

    def terminate_workers(self) -> None:
        """Send SIGTERM to each run's worker process, without waiting. The runs can be resumed."""
        for worker in self._workers_by_run.values():
            worker.terminate()

    def _spawn_worker(self, run_id: str) -> WorkerProcess:
        """Start and return a worker process for the run `run_id`.

        Raise `UbenchError` if that run is in progress, or if `MAX_CONCURRENT_RUNS` others are.
        """
        with self._lock:
            self._workers_by_run = {
                active_id: worker
                for active_id, worker in self._workers_by_run.items()
                if worker.is_alive
            }
            if len(self._workers_by_run) >= MAX_CONCURRENT_RUNS:
                raise UbenchError(
                    f"{MAX_CONCURRENT_RUNS} runs are in progress; wait for one to finish"
                )
            previous_worker = self._workers_by_run.get(run_id)
            # A worker outlives its run by the time that it takes to exit.
            if previous_worker and (
                self.find_run(run_id) is None or not previous_worker.wait_for_exit(_EXIT_TIMEOUT)
            ):
                raise UbenchError(f"the run {run_id} is in progress")
            self._workers_by_run[run_id] = WorkerProcess(is_persistent=False)
            return self._workers_by_run[run_id]

    def _find_offered_model(
        self, recorded_keywords: Mapping[str, object], benchmark_names: Sequence[str]
    ) -> RunKeywords | None:
        """Return the server's own keywords for the model in a past run's `recorded_keywords`.

        Return None if the server does not offer that model. A request template that was submitted
        to the server counts as offered, after it is validated again against the templates of the
        first of `benchmark_names`.
        """
        identifying_names = ("model", *MODEL_IDENTITY_OPTIONS)
        for offered in self._catalog.list_models().values():
            if all(offered.get(name) == recorded_keywords.get(name) for name in identifying_names):
                return offered
        for path in request_policy.get_submitted_template_directory().glob("*.json"):
            if recorded_keywords.get("model") == f"http:{path}":
                benchmark = self._catalog.load_benchmark(benchmark_names[0])
                project_templates = self._catalog.list_request_templates(benchmark).values()
                model = request_policy.store_template(
                    read_application_template(path), project_templates
                )
                return {"model": model}
        return None


def _get_start_error(future: Future[Run]) -> UbenchError:
    """Return the error of a worker that exited before it had recorded the run of `future`.

    It has the message of the task's `UbenchError`, or else says that the process died.
    """
    wait([future], _EXIT_TIMEOUT)
    error = future.exception() if future.done() else None
    return UbenchError(
        str(error).strip() if isinstance(error, UbenchError) else "the run's process died"
    )
