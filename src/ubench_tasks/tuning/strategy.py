"""The interface between the tuning driver and a search strategy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from ubench_tasks.benchmarks import discovery
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.records import Verdict
from ubench_tasks.reports.document import Block
from ubench_tasks.targets import Target
from ubench_tasks.tuning.budget import TimeBudget
from ubench_tasks.tuning.evaluation import EvaluationSetup, HeldOutEvaluation, MessageCallback
from ubench_tasks.tuning.splits import Split
from ubench_tasks.tuning.state import StateFile


@dataclass(frozen=True, kw_only=True)
class TuningJob:
    """The options that every strategy has."""

    benchmarks: Sequence[discovery.BenchmarkReference]
    run_config: RunConfig
    """The model to improve, the judge and the progress callback."""
    teacher: Target | None
    seed: int
    budget_minutes: float
    output_directory: Path | None
    """By default, a directory under `.ubench` that is named after the job hash."""
    overwrite: bool
    on_message: MessageCallback


@dataclass(frozen=True, kw_only=True)
class TuningPlan:
    """A `job` with its model opened and its data loaded and validated."""

    job: TuningJob
    target: Target
    original_setup: EvaluationSetup
    """The model and the benchmarks before the change."""
    splits: Sequence[Split]
    job_hash: str
    """A hash of all inputs that determine the search. Only a job with the same hash resumes it."""


class Candidate(Protocol):
    """The result of a search."""

    @property
    def setup(self) -> EvaluationSetup | None:
        """The model and the benchmarks after the change, or None if nothing changes."""


@dataclass(frozen=True, kw_only=True)
class StrategyReport:
    """A strategy's contribution to the report, in the order in which it is shown."""

    title: str
    stop_reason: str
    search_parts: Sequence[Block]
    has_change: bool = True
    """Whether to show the differences between the runs before and after."""
    comparison_parts: Sequence[Block] = ()
    warnings: Sequence[str]
    change_name: str
    """What a message calls the change, such as "adapter"."""
    verdict: Verdict
    conclusion: str
    json_fields: Mapping[str, object]
    """The keys that the strategy adds to the output of `--json`."""


class TuningStrategy[CandidateType: Candidate](ABC):
    """A search for a better model or prompt. `run_tuning_job` calls its methods in their order."""

    directory_name: ClassVar[str]
    """The directory under `.ubench` that contains its default output directories."""
    state_file_name: ClassVar[str]

    @abstractmethod
    def build_plan(self, job: TuningJob) -> TuningPlan:
        """Open the model and split the data of `job`. Raise `UbenchError` if either is invalid."""

    def prepare_search(self, plan: TuningPlan, state_file: StateFile) -> None:  # noqa: B027
        """Do nothing; a subclass overrides this to validate the saved progress in `state_file`.

        It is called before the first test run of the tuning job `plan`.
        """

    @abstractmethod
    def find_candidate(
        self, plan: TuningPlan, state_file: StateFile, time_budget: TimeBudget
    ) -> CandidateType:
        """Search for a better model or prompt on the training cases of `plan`, and return the best.

        The search ends within `time_budget`. It resumes from `state_file`, and saves its progress
        there.
        """

    @abstractmethod
    def finish_job(
        self,
        plan: TuningPlan,
        state_file: StateFile,
        candidate: CandidateType,
        evaluation: HeldOutEvaluation,
    ) -> StrategyReport:
        """Write any output that depends on the test results, and return this strategy's report.

        `evaluation` compares the test runs before and after the change that `candidate` makes.
        """
