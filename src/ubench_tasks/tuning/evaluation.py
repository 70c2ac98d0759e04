"""The held-out evaluation: runs on the test cases before and after a change, compared."""

from collections.abc import Callable, Iterable, Sequence
from copy import replace
from dataclasses import dataclass

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.loader import read_benchmark
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.comparison import MetricDifference, compare_runs
from ubench_tasks.history.reader import open_history
from ubench_tasks.records import Run, Verdict
from ubench_tasks.runner.plan import build_run_plan
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets.pool import TargetPool

type MessageCallback = Callable[[str], None]
"""Receives a progress message for the user."""


@dataclass(frozen=True)
class EvaluationSetup:
    """The benchmarks whose test cases are run, and the `run_config` that names the model."""

    tuned_benchmarks: Sequence[Benchmark]
    regression_benchmarks: Sequence[Benchmark]
    """The benchmarks that are not tuned, and that the change must not make worse."""
    run_config: RunConfig
    target_pool: TargetPool | None = None
    """The open models to share between runs. By default, each run opens its own judges."""

    def run_test_cases(self) -> list[Run]:
        """Run the test cases, and return the runs: first that of the benchmarks being tuned.

        A second run covers the regression benchmarks, which must not get worse, if there are any.
        An earlier run from the history is never substituted, though cached replies are reused.
        """
        return [
            run_benchmarks(benchmarks, self.run_config, self.target_pool)
            for benchmarks in (self.tuned_benchmarks, self.regression_benchmarks)
            if benchmarks
        ]


@dataclass(frozen=True)
class RunPair:
    """Two runs on the same cases, `before` and `after` a change, and their `differences`."""

    before: Run
    after: Run
    differences: list[MetricDifference]

    @property
    def regressions(self) -> list[str]:
        """The checks that are significantly worse, and the gates that no longer pass.

        Each is given as "BENCHMARK: CHECK_OR_GATE".
        """
        regressions = [
            f"{difference.benchmark}: {difference.check_name}"
            for difference in self.differences
            if difference.finding == "worse"
        ]
        for result in self.after.results:
            earlier_gates = self.before[result.name].gates
            passed_gate_names = {gate.gate_name for gate in earlier_gates if gate.verdict == "pass"}
            regressions += [
                f"{result.name}: {gate.gate_name}"
                for gate in result.gates
                if gate.gate_name in passed_gate_names and gate.verdict != "pass"
            ]
        return list(dict.fromkeys(regressions))


def compare_run_pair(run_before: Run, run_after: Run) -> RunPair:
    """Return `run_before` and `run_after` with the differences between their metrics.

    Both must already be saved in the project's history database, from which they are compared.
    """
    with open_history() as history:
        return RunPair(
            run_before, run_after, compare_runs(history, run_before, run_after).differences
        )


@dataclass(frozen=True)
class HeldOutEvaluation:
    """The effect of a change on the tuned benchmarks, and on the regression benchmarks if any."""

    tuned_runs: RunPair
    regression_runs: RunPair | None = None

    @property
    def broken_benchmarks(self) -> list[str]:
        """The checks and gates that got worse in the benchmarks that were not tuned.

        Each is given as "BENCHMARK: CHECK_OR_GATE". The list is empty if no such benchmark was run.
        """
        return self.regression_runs.regressions if self.regression_runs else []

    @property
    def error_count(self) -> int:
        """The number of replies after the change that ended in an error."""
        run_pairs = filter(None, (self.tuned_runs, self.regression_runs))
        return sum(run_pair.after.error_count for run_pair in run_pairs)

    @property
    def has_regression(self) -> bool:
        """Whether any benchmark regressed, tuned or not."""
        return bool(self.broken_benchmarks or self.tuned_runs.regressions)

    @property
    def verdict(self) -> Verdict:
        """The tuned benchmarks' verdict after the change, or "fail" if an untuned one got worse."""
        return "fail" if self.broken_benchmarks else self.tuned_runs.after.verdict


def as_unit_benchmark(benchmark: Benchmark) -> Benchmark:
    """Return a copy of `benchmark` with `level="unit"`, so that it may run on any model.

    The level selects a benchmark's model: `acceptance` would require the project's production
    model.
    """
    return replace(benchmark, level="unit")


def load_regression_benchmarks(
    entries: Iterable[discovery.BenchmarkEntry],
    tuned_benchmarks: Sequence[Benchmark],
    target_pool: TargetPool,
    on_message: MessageCallback,
) -> list[Benchmark]:
    """Load the benchmarks that a change to `tuned_benchmarks` must not make worse.

    They are those of `entries` that are not tuned, each name once, at level `unit`. One that is
    invalid or cannot run on the models of `target_pool` is skipped, and `on_message` receives why.
    """
    seen_names = {benchmark.name for benchmark in tuned_benchmarks}
    regression_benchmarks = []
    for entry in entries:
        if entry.name in seen_names:
            continue
        seen_names.add(entry.name)
        try:
            benchmark = as_unit_benchmark(read_benchmark(entry.path))
            build_run_plan(benchmark, target_pool.config, target_pool)
        except UbenchError as error:
            on_message(f"{entry.name} is not checked for regressions: {error}")
        else:
            regression_benchmarks.append(benchmark)
    return regression_benchmarks
