"""The tuning strategy that trains a LoRA adapter."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import ClassVar, cast

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.files import project
from ubench_tasks.records import hash_json
from ubench_tasks.records.serialization import serialize_case_row, serialize_record
from ubench_tasks.runner import provenance
from ubench_tasks.targets import open_target
from ubench_tasks.targets.local.pretrained import LocalTarget
from ubench_tasks.targets.model_version import compute_model_version
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.tuning.budget import TimeBudget
from ubench_tasks.tuning.evaluation import (
    EvaluationSetup,
    HeldOutEvaluation,
    as_unit_benchmark,
    load_regression_benchmarks,
)
from ubench_tasks.tuning.lora.baseline_classifier import (
    ClassifierScores,
    compare_with_classifier,
    evaluate_baseline_classifiers,
)
from ubench_tasks.tuning.lora.loop import TrainingLoop
from ubench_tasks.tuning.lora.rehearsal import select_rehearsal_cases
from ubench_tasks.tuning.lora.report import TrainingSummary, build_lora_report
from ubench_tasks.tuning.lora.state import TrainingState
from ubench_tasks.tuning.lora.trainer import Hyperparameters
from ubench_tasks.tuning.splits import Split, split_benchmarks
from ubench_tasks.tuning.state import StateFile
from ubench_tasks.tuning.strategy import StrategyReport, TuningJob, TuningPlan, TuningStrategy


@dataclass(frozen=True)
class AdapterCandidate:
    """The trained adapter, and what its report needs."""

    setup: EvaluationSetup
    training_summary: TrainingSummary
    classifier_scores: Mapping[str, ClassifierScores]


@dataclass(frozen=True, kw_only=True)
class LoraStrategy(TuningStrategy[AdapterCandidate]):
    """Trains a LoRA adapter for a local causal model. Its fields are options of `ubench tune`."""

    directory_name: ClassVar[str] = "tuned"
    state_file_name: ClassVar[str] = "tuning.json"

    rank: int
    learning_rate: float | None
    batch_size: int
    max_rounds: int
    measures_learning_curve: bool
    teacher_case_count: int
    regression_benchmark_names: Sequence[str] | None
    """By default, the project's benchmarks, and the first group of each built-in tuned one."""

    def build_plan(self, job: TuningJob) -> TuningPlan:
        """Return the plan of `job`: its base model, data splits, benchmarks and hash for resuming.

        Each benchmark is split into training and validation cases, and others are selected to check
        for regressions. Raise `UbenchError` unless the model is local and has no adapter.
        """
        base_target = TargetPool(job.run_config).get_target("unit", project.find_root())
        if type(base_target) is not LocalTarget or base_target.files.adapter_directory:
            raise UbenchError(
                f"--model must be a local model without an adapter, got {base_target.name}"
            )
        run_config = job.run_config.with_model(base_target)
        benchmarks = list(map(as_unit_benchmark, discovery.find_benchmarks(job.benchmarks)))
        regression_benchmarks = self._find_regression_benchmarks(
            job, benchmarks, TargetPool(run_config)
        )
        splits = split_benchmarks(benchmarks, regression_benchmarks, job.seed)
        return TuningPlan(
            job=job,
            target=base_target,
            original_setup=EvaluationSetup(benchmarks, regression_benchmarks, run_config),
            splits=splits,
            job_hash=self._compute_job_hash(job, base_target, splits),
        )

    def _find_regression_benchmarks(
        self, job: TuningJob, tuned_benchmarks: Sequence[Benchmark], target_pool: TargetPool
    ) -> list[Benchmark]:
        """Return the benchmarks besides `tuned_benchmarks` that the adapter must not make worse.

        They are those in `regression_benchmark_names`. If that is None, they are the project's
        benchmarks, and the built-in ones in the first group (suite) of each built-in tuned
        benchmark. A default one that cannot run with `target_pool` is skipped, with a message to
        `job`.
        """
        if self.regression_benchmark_names is not None:
            tuned_names = {benchmark.name for benchmark in tuned_benchmarks}
            return [
                as_unit_benchmark(benchmark)
                for benchmark in discovery.find_benchmarks(self.regression_benchmark_names)
                if benchmark.name not in tuned_names
            ]
        group_names = {
            benchmark.groups[0]
            for benchmark in tuned_benchmarks
            if benchmark.groups and discovery.is_built_in(benchmark)
        }
        entries = list(discovery.list_project_entries())
        entries += [
            entry for entry in discovery.list_suite_entries() if group_names & set(entry.groups)
        ]
        return load_regression_benchmarks(entries, tuned_benchmarks, target_pool, job.on_message)

    def _build_hyperparameters(self, job: TuningJob) -> Hyperparameters:
        """Return the trainer's settings, with the seed of `job`."""
        return Hyperparameters(job.seed, self.rank, self.learning_rate, self.batch_size)

    def _compute_job_hash(
        self, job: TuningJob, base_target: LocalTarget, splits: Sequence[Split]
    ) -> str:
        """Return the hash that a saved job must have to be resumed.

        It covers `base_target`, the hyperparameters, the teacher of `job`, and the prompts, checks,
        gates and cases of `splits`.
        """
        hashed_values: list[object] = [
            compute_model_version(base_target).version,
            serialize_record(self._build_hyperparameters(job)),
            [job.teacher.name, self.teacher_case_count] if job.teacher else None,
        ]
        for split in splits:
            validation = split.validation
            hashed_values += [
                validation.name,
                provenance.describe_prompt(validation),
                [check.build_definition() for check in validation.checks],
                # Implied gates follow from the checks.
                [gate.name for gate in validation.gates if not gate.is_implied],
            ]
            for cases in (*split.training_clusters, validation.cases):
                hashed_values.append([serialize_case_row(case) for case in cases])
        return hash_json(hashed_values)

    def prepare_search(self, plan: TuningPlan, state_file: StateFile) -> None:
        """Validate the saved training progress in `state_file`; raise `UbenchError` if malformed.

        Then send "Running the test cases on the base model" to the message callback of the job in
        `plan`.
        """
        TrainingState(state_file)
        plan.job.on_message("Running the test cases on the base model")

    def find_candidate(
        self, plan: TuningPlan, state_file: StateFile, time_budget: TimeBudget
    ) -> AdapterCandidate:
        """Train within `time_budget`, and return the best adapter as a model to run the tests on.

        The adapter is saved in the directory of `state_file`. The result also has the test scores
        of an embedding classifier, for comparison.
        """
        classifier_scores = _try_baseline_classifiers(plan)
        state = TrainingState(state_file)
        if not any(split.validation.gates for split in plan.splits):
            state.upgrade_ungated_verdicts()
        summary = self._train_adapter(plan, state, time_budget)
        round_number = summary.best_round.number
        state.publish_adapter(round_number)
        adapter_directory = str(state_file.output_directory)
        plan.job.on_message(
            f"Saved round {round_number} as {adapter_directory}; running the test cases"
        )
        base_spec = plan.target.open_arguments
        tuned_target = open_target(
            str(base_spec.model), **{**base_spec.options, "adapter": adapter_directory}
        )
        run_config = plan.job.run_config.with_model(tuned_target)
        setup = replace(plan.original_setup, run_config=run_config)
        return AdapterCandidate(setup, summary, classifier_scores)

    def _train_adapter(
        self, plan: TuningPlan, state: TrainingState, time_budget: TimeBudget
    ) -> TrainingSummary:
        """Train on the splits of `plan` within `time_budget`, and return a summary.

        Training resumes from `state` and writes checkpoints. The trained model is freed on return.
        """
        rehearsal_cases = select_rehearsal_cases(
            plan.original_setup.regression_benchmarks, plan.splits, plan.target, plan.job.seed
        )
        training_loop = TrainingLoop(
            job=plan.job,
            base_target=cast(LocalTarget, plan.target),
            splits=plan.splits,
            rehearsal_cases=rehearsal_cases,
            hyperparameters=self._build_hyperparameters(plan.job),
            max_rounds=self.max_rounds,
            teacher_case_count=self.teacher_case_count,
            time_budget=time_budget,
            state=state,
        )
        stop_reason = training_loop.run_rounds()
        if self.measures_learning_curve:
            training_loop.extend_learning_curve()
        learning_curve = training_loop.get_learning_curve()
        return TrainingSummary(stop_reason, state.rounds, training_loop.best_round, learning_curve)

    def finish_job(
        self,
        plan: TuningPlan,
        state_file: StateFile,
        candidate: AdapterCandidate,
        evaluation: HeldOutEvaluation,
    ) -> StrategyReport:
        """Return the report on the training of the adapter `candidate`, with the job's verdict.

        It compares the test results in `evaluation` with those of a baseline embedding classifier,
        and names the adapter's directory, that of `state_file`. `plan` is unused.
        """
        comparisons = [
            compare_with_classifier(scores, evaluation.tuned_runs.after[benchmark_name])
            for benchmark_name, scores in candidate.classifier_scores.items()
        ]
        return build_lora_report(
            candidate.training_summary, comparisons, state_file.output_directory, evaluation.verdict
        )


def _try_baseline_classifiers(plan: TuningPlan) -> dict[str, ClassifierScores]:
    """Return, by benchmark of `plan`, which test cases an embedding classifier gets right.

    If the embedding model cannot be loaded, report that and return an empty dictionary.
    """
    try:
        return evaluate_baseline_classifiers(plan.splits)
    except OSError as error:
        plan.job.on_message(
            "No classifier is compared, as its encoder cannot be loaded: "
            + describe_exception(error)
        )
        return {}
