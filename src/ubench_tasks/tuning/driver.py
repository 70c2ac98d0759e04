"""Runs a tuning job with any strategy: test, search, test again and compare."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from ubench_tasks.files.project import ensure_state_directory
from ubench_tasks.tuning.budget import TimeBudget
from ubench_tasks.tuning.evaluation import HeldOutEvaluation, compare_run_pair
from ubench_tasks.tuning.state import load_state_file
from ubench_tasks.tuning.strategy import (
    Candidate,
    StrategyReport,
    TuningJob,
    TuningPlan,
    TuningStrategy,
)

_DIRECTORY_HASH_LENGTH = 6


@dataclass(frozen=True)
class TuningOutcome:
    """The result of a tuning job."""

    evaluation: HeldOutEvaluation
    excluded_case_counts: Mapping[str, int]
    """By benchmark, the number of training cases that were excluded for overlap with test cases."""
    strategy_report: StrategyReport


def run_tuning_job[CandidateType: Candidate](
    job: TuningJob, strategy: TuningStrategy[CandidateType]
) -> TuningOutcome:
    """Tune a model or prompt with `strategy`, and return the test results before and after.

    The result also has the strategy's report. Tuning resumes from the state file in the output
    directory of `job`, which is created if necessary. If it changes nothing, the test cases are not
    run again.
    """
    deadline = perf_counter() + 60 * job.budget_minutes
    plan = strategy.build_plan(job)
    output_directory = job.output_directory or _get_default_directory(plan, strategy.directory_name)
    state_path = output_directory / strategy.state_file_name
    state_file = load_state_file(state_path, plan.job_hash, overwrite=job.overwrite)
    state_file.save()
    strategy.prepare_search(plan, state_file)

    runs_before = plan.original_setup.run_test_cases()
    time_budget = TimeBudget(
        deadline, reserved_reply_count=sum(run.total_reply_count for run in runs_before)
    )
    candidate = strategy.find_candidate(plan, state_file, time_budget)
    runs_after = candidate.setup.run_test_cases() if candidate.setup else runs_before

    evaluation = HeldOutEvaluation(*map(compare_run_pair, runs_before, runs_after, strict=True))
    return TuningOutcome(
        evaluation,
        {split.benchmark.name: len(split.excluded_cases) for split in plan.splits},
        strategy.finish_job(plan, state_file, candidate, evaluation),
    )


def _get_default_directory(plan: TuningPlan, parent_name: str) -> Path:
    """Return `.ubench/PARENT_NAME/BENCHMARK-HASH`, relative to the working directory.

    It is named after the first benchmark and the job hash of `plan`. `.ubench` is created if
    missing.
    """
    benchmark_name = plan.splits[0].benchmark.name
    directory_name = f"{benchmark_name}-{plan.job_hash[:_DIRECTORY_HASH_LENGTH]}"
    return Path(os.path.relpath(ensure_state_directory() / parent_name / directory_name))
