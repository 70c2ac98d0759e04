"""Trials of an unsaved prompt, in a worker process that keeps its model loaded between them."""

import threading
from collections.abc import Callable
from copy import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import EditablePrompt
from ubench_tasks.config.options import Selection
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.records import Case, Reply, Result
from ubench_tasks.runner.plan import build_requests
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.user_code.imports import unload_project_modules
from ubench_tasks.web.workers.process import WorkerExitedError, WorkerProcess, report_progress


class Trial(NamedTuple):
    """An edited prompt to try on a benchmark."""

    benchmark_path: Path
    config: RunConfig
    """Has the model and the judge."""
    prompt: EditablePrompt


class TrialRunner:
    """Executes one trial at a time, in a worker that it starts on demand."""

    def __init__(self) -> None:
        """Create a runner that tests unsaved prompts one at a time, in a lazily started worker."""
        self._worker: WorkerProcess | None = None
        self._lock = threading.Lock()

    @property
    def progress(self) -> tuple[int, int]:
        """The (completed, total) model calls of the latest test of an unsaved prompt.

        It is (0, 0) if there is no worker process.
        """
        worker = self._worker
        return worker.progress if worker else (0, 0)

    def compare_prompts(self, trial: Trial, selection: Selection) -> tuple[Result, Result]:
        """Run a benchmark with its saved prompt and with the edited one, and return both results.

        `trial` has the benchmark, the model and the edited prompt, and `selection` selects the
        cases. Neither run is recorded in the history.
        """
        return self._execute_task(partial(_compare_prompts, trial, selection))

    def generate_reply(self, trial: Trial, question: str) -> Reply:
        """Return the model's redacted reply to `question`, under the unsaved prompt in `trial`."""
        return self._execute_task(partial(_generate_reply, trial, question))

    def kill_worker(self) -> None:
        """Kill the worker that tests unsaved prompts, if any; the next test starts a new one.

        That aborts the current test and unloads its model.
        """
        if worker := self._worker:
            self._worker = None
            worker.kill()

    def _execute_task[Value](self, task: Callable[[], Value]) -> Value:
        """Call `task` in the worker process, which is started if needed, and return its result.

        Raise `UbenchError` if another task is in progress, or if the worker exits first.
        """
        if not self._lock.acquire(blocking=False):
            raise UbenchError("another trial is in progress; wait for it, or stop it")
        try:
            worker = self._worker or WorkerProcess(is_persistent=True)
            self._worker = worker
            return worker.submit_task(task).result()
        except WorkerExitedError:
            self.kill_worker()
            raise UbenchError("the trial was stopped, or its process died") from None
        finally:
            self._lock.release()


# The rest of this module runs in the worker.

_cached_pool: TargetPool | None = None


class _PreparedTrial(NamedTuple):
    """The loaded benchmarks and target of a `Trial`."""

    saved_benchmark: Benchmark
    edited_benchmark: Benchmark
    target_pool: TargetPool
    target: Target


def _get_target_pool(config: RunConfig) -> TargetPool:
    """Return the cache of open models for `config`, which is reused while that is unchanged.

    Another `config` replaces the cache, so only the latest one's models stay loaded.
    """
    global _cached_pool
    if _cached_pool is None or _cached_pool.config != config:
        _cached_pool = TargetPool(config)
    return _cached_pool


def _prepare_trial(trial: Trial) -> _PreparedTrial:
    """Load what is needed to test the unsaved prompt in `trial`.

    Return the saved benchmark, the benchmark with that prompt, the cache of open models, and the
    target. The user's modules and the benchmark are reloaded from disk. Raise `UbenchError` if the
    system prompt or the examples are edited but the target is sent only the question.
    """
    target_pool = _get_target_pool(trial.config)
    unload_project_modules(set(project.iter_files(project.find_root(), ".py")))
    target_pool.close_applications()
    [saved_benchmark] = discovery.find_benchmarks(
        [trial.benchmark_path], target_pool.has_judge(project.find_root())
    )
    edited_benchmark = trial.prompt.apply_to(saved_benchmark)
    project_directory = discovery.get_project_root(saved_benchmark)
    target = target_pool.get_target(saved_benchmark.level, project_directory, saved_benchmark.model)
    saved_prompt = EditablePrompt.from_benchmark(saved_benchmark)
    has_edited_prefix = replace(trial.prompt, template=saved_prompt.template) != saved_prompt
    if has_edited_prefix and not target.capabilities.accepts_messages:
        cause = f"{target.name} is sent only the question"
        raise UbenchError(f"{cause}, so the system prompt and the examples have no effect")
    return _PreparedTrial(saved_benchmark, edited_benchmark, target_pool, target)


def _compare_prompts(trial: Trial, selection: Selection) -> tuple[Result, Result]:
    """Return the results on the cases of `selection` with the saved and the edited prompt.

    `trial` has the edited prompt. If it equals the saved one, the single result is returned twice.
    No run is recorded.
    """
    saved_benchmark, edited_benchmark, target_pool, _ = _prepare_trial(trial)
    config = replace(trial.config, record=False, progress=report_progress, selection=selection)
    saved_result = run_benchmarks([saved_benchmark], config, target_pool)[saved_benchmark.name]
    if trial.prompt == EditablePrompt.from_benchmark(saved_benchmark):
        return saved_result, saved_result
    edited_result = run_benchmarks([edited_benchmark], config, target_pool)[saved_benchmark.name]
    return saved_result, edited_result


def _generate_reply(trial: Trial, question: str) -> Reply:
    """Send `question` once to the model of `trial`, and return the reply with secrets redacted.

    `trial` also has the benchmark and the unsaved prompt to use. No checks are run.
    """
    _, edited_benchmark, _, target = _prepare_trial(trial)
    unchecked_benchmark = replace(edited_benchmark, checks=(), repeats=1)
    [(_, request)] = build_requests(unchecked_benchmark, [Case("", question)], target)
    return GenerationClient().generate_replies(target, [request])[0].redact_secrets()
