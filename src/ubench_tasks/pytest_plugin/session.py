"""The state that the tests of one pytest session share: the options and the open models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

import pytest

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Context
from ubench_tasks.config import options
from ubench_tasks.config.run_config import RunConfig, RunOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.files.git import find_changes
from ubench_tasks.records import Case, Message, Request, Run
from ubench_tasks.redaction import SECRETS
from ubench_tasks.reports.explanations import explain_result
from ubench_tasks.runner.plan import BenchmarkReferences, may_have_changed
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.runner.selection import SelectedBenchmark, select_benchmarks
from ubench_tasks.targets import Model
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.user_code.exit_guard import guard_process_exit


class ItemOutcome(NamedTuple):
    """The outcome of one benchmark test, with the reason for a failure or a skip."""

    status: Literal["passed", "failed", "skipped"]
    reason: str = ""


@contextmanager
def fail_on_invalid_input() -> Iterator[None]:
    """Turn a `UbenchError` into a test failure that shows only its message."""
    try:
        yield
    except UbenchError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


class PluginState:
    """The options in `pytest_config`, the open models, and the outcomes of the benchmark tests."""

    def __init__(self, pytest_config: pytest.Config) -> None:
        """Read and validate the `--ubench-*` options in `pytest_config`. No model is opened yet."""
        option_tables = options.OPTION_GROUPS.values()
        keywords = options.get_option_values(pytest_config.option, *option_tables, prefix="ubench_")
        self.run_config = RunConfig.from_keywords(keywords)
        self.pool = TargetPool(self.run_config)
        self.benchmarks: list[Benchmark] = []
        """The collected benchmarks, before any selection."""
        self.outcomes: dict[str, ItemOutcome] | None = None
        """The outcome of each benchmark test by node id, once the benchmarks have run."""
        self.notes: list[str] = []
        self._find_changes = cache(find_changes)

    def is_unchanged(self, selected: SelectedBenchmark) -> bool:
        """Return whether no file changed since the git reference of `--ubench-changed` matters.

        A file matters if it can affect the benchmark `selected`. Return False if the option is not
        set, or if the benchmark's target cannot be resolved.
        """
        git_reference = self.run_config.selection.get("changed")
        if not git_reference:
            return False
        changes = self._find_changes(discovery.get_project_root(selected.benchmark), git_reference)
        try:
            return not may_have_changed(selected, self.pool, self.run_config.system, changes)
        except UbenchError:
            return False  # The benchmark's tests will report the error.

    def validate_selection(self) -> None:
        """Raise `pytest.UsageError` if a `--ubench-*` filter matches no collected benchmark.

        Otherwise a misspelled tag would pass the session. Do nothing if no benchmark was collected.
        """
        if not self.benchmarks:
            return
        try:
            select_benchmarks(self.benchmarks, self.run_config.selection)
        except UbenchError as error:
            raise pytest.UsageError(f"ubench: {error}") from None

    def build_llm_function(self, level: str, test_directory: Path) -> Callable[..., str]:
        """Return the function behind the `llm` fixture, which sends one question to a model.

        The model is that of `--ubench-model`, or else the one for `level` (unit, integration or
        acceptance) in the project of `test_directory`.
        """
        with fail_on_invalid_input():
            target = self.pool.get_target(level, project.find_root(test_directory))

        def generate_answer(question: str, *, system: str = "", max_new_tokens: int = 256) -> str:
            """Send `question` to the model through the reply cache, and return its answer.

            Fail the test on an error, an empty answer, truncation at `max_new_tokens`, or a
            `system` prompt that the target cannot receive.
            """
            if system and not target.capabilities.accepts_messages:
                pytest.fail(f"{target.name} is sent only the question", pytrace=False)
            system_messages = [Message("system", system)] if system else []
            request = Request((*system_messages, Message("user", question)), max_new_tokens)
            with fail_on_invalid_input(), guard_process_exit():
                [reply] = GenerationClient(self.run_config.cache).generate_replies(
                    target, [request]
                )
            if reply.error:
                reason = SECRETS.redact_text(reply.error)
                pytest.fail(f"{target.name} gave no reply: {reason}", pytrace=False)
            if reply.finish_reason == "length":
                reason = f"the reply was truncated at max_new_tokens={max_new_tokens}"
                pytest.fail(f"{reason}: {SECRETS.redact_text(reply.text)!r}", pytrace=False)
            context = Context(Case("", question), request.messages, reply)
            if context.is_output_empty:
                pytest.fail(f"{target.name} gave no answer", pytrace=False)
            return context.output

        return generate_answer

    def run_and_assert(
        self,
        benchmarks: BenchmarkReferences,
        model: Model | None = None,
        **keywords: Unpack[RunOptions],
    ) -> Run:
        """Run `benchmarks` as `ubench_tasks.run` does, and return the run.

        Fail the test if a benchmark fails or is inconclusive, or if none ran. The session's options
        are the defaults for `keywords`. Its filters do not apply, nor do its model options if
        `model` is set.
        """
        with fail_on_invalid_input():
            defaults = replace(self.run_config, selection={})
            if model is not None:
                defaults = defaults.with_model(model)
            config = RunConfig.from_keywords({**defaults.to_keywords(), **keywords})
            uses_session_models = model is None and keywords.keys().isdisjoint(
                options.TARGET_OPTIONS | options.JUDGE_OPTIONS
            )
            run = run_benchmarks(benchmarks, config, self.pool if uses_session_models else None)
            explanations = [
                explain_result(result)
                for result in run.results
                if result.verdict not in ("pass", "measured")
            ]
        if explanations or not run.results:
            pytest.fail("\n\n".join(explanations) or "no benchmark was run", pytrace=False)
        return run


_PLUGIN_STATE = pytest.StashKey[PluginState]()


def get_plugin_state(pytest_config: pytest.Config) -> PluginState:
    """Return the state of the session with `pytest_config`, creating it on first use."""
    if _PLUGIN_STATE not in pytest_config.stash:
        with fail_on_invalid_input():
            pytest_config.stash[_PLUGIN_STATE] = PluginState(pytest_config)
    return pytest_config.stash[_PLUGIN_STATE]
