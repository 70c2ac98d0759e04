"""The tuning strategy that searches for a better prompt, and can save it in the benchmark."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import ClassVar

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import (
    EditablePrompt,
    build_prompt_changes,
    find_prompt_files,
    require_editable,
)
from ubench_tasks.benchmarks.loader import read_benchmark
from ubench_tasks.data.editing.transaction import iter_diff_lines
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.files.disk import write_text
from ubench_tasks.history.reader import RunNotFoundError, load_run
from ubench_tasks.records import Run, hash_json
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.runner import provenance
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets import Target
from ubench_tasks.targets.model_version import compute_model_version
from ubench_tasks.targets.pool import TargetPool
from ubench_tasks.tuning.budget import TimeBudget
from ubench_tasks.tuning.evaluation import (
    EvaluationSetup,
    HeldOutEvaluation,
    as_unit_benchmark,
    compare_run_pair,
    load_regression_benchmarks,
)
from ubench_tasks.tuning.prompts.evaluator import (
    BudgetExhaustedError,
    PromptEvaluator,
    SearchBudget,
)
from ubench_tasks.tuning.prompts.few_shot import search_examples
from ubench_tasks.tuning.prompts.instructions import search_instructions
from ubench_tasks.tuning.prompts.report import PromptChange, build_prompt_report
from ubench_tasks.tuning.prompts.state import CandidateSummary, SearchState, SearchSummary
from ubench_tasks.tuning.splits import Split, split_benchmarks
from ubench_tasks.tuning.state import StateFile
from ubench_tasks.tuning.strategy import StrategyReport, TuningJob, TuningPlan, TuningStrategy

_VALIDATION_FRACTION = 0.3
_EXAMPLE_STAGE_FRACTION = 0.7
"""The fraction of the budget for the examples, if the instruction is searched too."""


@dataclass(frozen=True)
class PromptCandidate:
    """The best `prompt`. `setup` is None if that is the benchmark's own."""

    setup: EvaluationSetup | None
    prompt: EditablePrompt


@dataclass(frozen=True, kw_only=True)
class PromptStrategy(TuningStrategy[PromptCandidate]):
    """Searches the prompt of one benchmark. Its fields are options of `ubench optimize`."""

    directory_name: ClassVar[str] = "optimized"
    state_file_name: ClassVar[str] = "optimize.json"

    max_calls: int
    max_examples: int
    saves_change: bool

    def build_plan(self, job: TuningJob) -> TuningPlan:
        """Open the model of `job`, and split its one benchmark into training and validation cases.

        The benchmarks that share a prompt file with it are checked for regressions. Raise
        `UbenchError` if the model is sent only the question, or if the change is to be saved in a
        read-only benchmark.
        """
        [benchmark_reference] = job.benchmarks
        benchmark = as_unit_benchmark(discovery.load(benchmark_reference))
        if self.saves_change:
            require_editable(benchmark)
        target = TargetPool(job.run_config).get_target("unit", project.find_root())
        if not target.capabilities.accepts_messages:
            raise UbenchError(
                f"{target.name} is sent only the question, so no prompt can change it"
            )
        target_pool = TargetPool(job.run_config.with_model(target))
        regression_benchmarks = load_regression_benchmarks(
            _iter_entries_sharing_prompt(benchmark), [benchmark], target_pool, job.on_message
        )
        [split] = split_benchmarks(
            [benchmark], regression_benchmarks, job.seed, _VALIDATION_FRACTION
        )
        return TuningPlan(
            job=job,
            target=target,
            original_setup=EvaluationSetup(
                [benchmark], regression_benchmarks, target_pool.config, target_pool
            ),
            splits=[split],
            job_hash=self._compute_job_hash(job, target, split, regression_benchmarks),
        )

    def _compute_job_hash(
        self,
        job: TuningJob,
        target: Target,
        split: Split,
        regression_benchmarks: Sequence[Benchmark],
    ) -> str:
        """Return a hash of a prompt search's inputs, which must match to resume a saved search.

        It covers `target`, `max_examples`, the seed, judge and prompt-rewriting model of `job`, and
        the prompts, cases, checks and gates of `split` and `regression_benchmarks`.
        """
        hashed_values: list[object] = [
            compute_model_version(target).key,
            job.seed,
            self.max_examples,
            job.teacher.name if job.teacher else None,
            job.run_config.judge,
        ]
        for benchmark in (split.benchmark, split.validation, *regression_benchmarks):
            hashed_values += [
                provenance.describe_prompt(benchmark),
                [serialize_case_row(case) for case in benchmark.cases],
                [check.build_definition() for check in benchmark.checks],
                [gate.name for gate in benchmark.gates],
            ]
        hashed_values.append([serialize_case_row(case) for case in split.training_cases])
        return hash_json(hashed_values)

    def find_candidate(
        self, plan: TuningPlan, state_file: StateFile, time_budget: TimeBudget
    ) -> PromptCandidate:
        """Search for the best prompt for the benchmark of `plan`, and return it as a candidate.

        The candidate's `setup` has the model and the benchmarks with that prompt applied, or is
        None if the original prompt is the best. The search runs within `time_budget` and saves its
        result in `state_file`; it is skipped if that already has one.
        """
        state = SearchState(state_file)
        if not state.is_finished:
            evaluator = self._create_evaluator(plan, state, time_budget)
            stop_reason = self._search_prompts(plan, evaluator)
            summary = _summarize_search(evaluator, stop_reason)
            state.save_result(summary, evaluator.best_candidate.prompt)
        [benchmark] = plan.original_setup.tuned_benchmarks
        original_prompt = EditablePrompt.from_benchmark(benchmark)
        best_prompt = state.load_best_prompt(original_prompt)
        if best_prompt == original_prompt:
            return PromptCandidate(None, best_prompt)
        plan.job.on_message("Running the test cases with the best prompt")
        setup = replace(
            plan.original_setup,
            tuned_benchmarks=[_apply_prompt(benchmark, benchmark, best_prompt)],
            regression_benchmarks=[
                _apply_prompt(regression_benchmark, benchmark, best_prompt)
                for regression_benchmark in plan.original_setup.regression_benchmarks
            ],
        )
        return PromptCandidate(setup, best_prompt)

    def _create_evaluator(
        self, plan: TuningPlan, state: SearchState, time_budget: TimeBudget
    ) -> PromptEvaluator:
        """Return an evaluator that scores prompts on the validation cases of `plan`.

        It caches outcomes in `state`, and is limited by `time_budget` and `max_calls`. It ignores
        gates, and does not record its runs in the history.
        """
        setup = plan.original_setup
        run_config = replace(setup.run_config, record=False)
        # Without gates every bounded check counts, so false positives cannot pay for recall.
        validation = replace(plan.splits[0].validation, gates=())
        return PromptEvaluator(
            validation,
            lambda benchmark: run_benchmarks([benchmark], run_config, setup.target_pool),
            state,
            SearchBudget(time_budget, self.max_calls),
            plan.job.on_message,
        )

    def _search_prompts(self, plan: TuningPlan, evaluator: PromptEvaluator) -> str:
        """Search the few-shot examples and then the system prompt, and return the stop reason.

        That is a message: no prompt was better, or the calls or the time ran out. The prompts tried
        accumulate in `evaluator`, starting with the original. The system prompt is searched only if
        the `gepa` package is installed, the score is not yet perfect, and a model can rewrite it:
        the teacher of `plan`, or else its target unless that is an application.
        """
        job = plan.job
        [split] = plan.splits
        training_cases = [cluster[0] for cluster in split.training_clusters]
        has_teacher = bool(job.teacher) or not plan.target.capabilities.is_application
        searches_instruction = has_teacher and bool(find_spec("gepa"))
        if not searches_instruction:
            job.on_message(
                "The instruction is not searched: that needs the extra `optimize` and a teacher"
            )
        evaluator.evaluate_candidate(
            "the benchmark's own prompt", EditablePrompt.from_benchmark(split.benchmark)
        )
        stop_reason = "no further prompt was better"
        # An example cannot have a system prompt or tools of its own.
        example_pool = [
            case for case in training_cases if not case.inputs.keys() & {"system", "tools"}
        ]
        evaluator.budget.stage_fraction = _EXAMPLE_STAGE_FRACTION if searches_instruction else 1
        try:
            search_examples(evaluator, example_pool, self.max_examples, Random(job.seed))
        except BudgetExhaustedError as error:
            stop_reason = str(error)
        if searches_instruction and evaluator.best_candidate.score < 1:
            evaluator.budget.stage_fraction = 1
            try:
                search_instructions(evaluator, training_cases, job.teacher or plan.target, job.seed)
            except BudgetExhaustedError as error:
                stop_reason = str(error)
        return stop_reason

    def finish_job(
        self,
        plan: TuningPlan,
        state_file: StateFile,
        candidate: PromptCandidate,
        evaluation: HeldOutEvaluation,
    ) -> StrategyReport:
        """Write the best prompt, `candidate`, as `change.diff`; return the prompt search's report.

        The edit is accepted if the test runs in `evaluation` have no regression or error, and are
        no worse than this prompt's first test run. It is then saved to the benchmark's files if
        `saves_change` is set; for a built-in benchmark, an edited copy is written. The diff and the
        copy are beside `state_file`.
        """
        state = SearchState(state_file)
        [benchmark] = plan.original_setup.tuned_benchmarks
        file_changes = build_prompt_changes(benchmark, candidate.prompt)
        diff_lines = list(iter_diff_lines(file_changes, benchmark.path.parent))
        diff_path = state_file.output_directory / "change.diff"
        write_text(diff_path, "".join(f"{diff_line}\n" for diff_line in diff_lines))
        regressions = []
        if diff_lines:
            regressions = _find_regressions_since_search(state, evaluation.tuned_runs.after)
        is_rejected = evaluation.has_regression or regressions or evaluation.error_count
        is_acceptable = bool(diff_lines) and not is_rejected
        copy_path = None
        if is_acceptable and discovery.is_built_in(benchmark):
            copy_directory = state_file.output_directory / "benchmark"
            copy_path = _write_edited_copy(benchmark, candidate.prompt, copy_directory)
        is_saved = self.saves_change and is_acceptable
        if is_saved:
            edited_benchmarks = [benchmark, *plan.original_setup.regression_benchmarks]
            file_changes.commit(lambda: [read_benchmark(item.path) for item in edited_benchmarks])
        change = PromptChange(
            prompt=candidate.prompt,
            diff_lines=diff_lines,
            diff_path=diff_path,
            copy_path=copy_path,
            is_saved=is_saved,
            regressions_since_search=regressions,
        )
        return build_prompt_report(state.load_summary(), change, evaluation)


def _summarize_search(evaluator: PromptEvaluator, stop_reason: str) -> SearchSummary:
    """Return the summary of a prompt search that ended for `stop_reason`.

    It has the description, counts and score of each prompt that `evaluator` scored, and the index
    of the best one.
    """
    candidate_summaries = [
        CandidateSummary(
            number=number,
            description=candidate.description,
            example_count=len(candidate.prompt.examples),
            case_count=candidate.case_count,
            score=candidate.score,
        )
        for number, candidate in enumerate(evaluator.candidates)
    ]
    best_number = evaluator.candidates.index(evaluator.best_candidate)
    return SearchSummary(stop_reason, candidate_summaries, best_number)


def _find_regressions_since_search(state: SearchState, current_run: Run) -> list[str]:
    """Return a description of each regression of `current_run` against the reference run.

    That is the best prompt's first test run without errors, whose id is in `state`. If there is
    none, save `current_run` as the reference and return an empty list. This detects an application
    that has broken since the prompt search, and so scores equally low under both prompts.
    """
    if state.reference_run_id is not None:
        with suppress(KeyError, RunNotFoundError):
            reference_run = load_run(state.reference_run_id)
            if not reference_run.error_count:
                return compare_run_pair(reference_run, current_run).regressions
    state.save_reference_run(current_run.id)
    return []


def _iter_entries_sharing_prompt(benchmark: Benchmark) -> Iterator[discovery.BenchmarkEntry]:
    """Yield the project's benchmarks that share a prompt file with `benchmark`, itself included."""
    prompt_paths = _resolve_prompt_paths(benchmark.path)
    for entry in discovery.list_project_entries():
        is_readable = "*" not in entry.groups  # discovery gives an invalid file the group "*"
        if is_readable and prompt_paths & _resolve_prompt_paths(entry.path):
            yield entry


def _resolve_prompt_paths(benchmark_path: Path) -> set[Path]:
    """Return the absolute paths of the prompt files that the file `benchmark_path` includes."""
    return {prompt_path.resolve() for prompt_path in find_prompt_files(benchmark_path).values()}


def _apply_prompt(
    benchmark: Benchmark, optimized_benchmark: Benchmark, best_prompt: EditablePrompt
) -> Benchmark:
    """Return `benchmark` as it will be once `optimized_benchmark` is saved with `best_prompt`.

    Another benchmark gets the new system prompt or examples only if it reads them from the same
    file.
    """
    own_paths = find_prompt_files(benchmark.path)
    optimized_paths = find_prompt_files(optimized_benchmark.path)
    shared_keys = {
        key
        for key in own_paths.keys() & optimized_paths.keys()
        if own_paths[key].samefile(optimized_paths[key])
    }
    prompt = EditablePrompt.from_benchmark(benchmark)
    if benchmark is optimized_benchmark or "system" in shared_keys:
        prompt = replace(prompt, system=best_prompt.system)
    if benchmark is optimized_benchmark or "examples" in shared_keys:
        prompt = replace(prompt, examples=best_prompt.examples)
    return replace(prompt.apply_to(benchmark), prompt_name="optimized")


def _write_edited_copy(benchmark: Benchmark, prompt: EditablePrompt, copy_directory: Path) -> Path:
    """Copy the files of `benchmark` to `copy_directory` with `prompt`; return its new path."""
    for source_path in filter(Path.is_file, benchmark.files):
        destination_path = copy_directory / source_path.relative_to(benchmark.path.parent)
        destination_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_path, destination_path)
    copy_path = copy_directory / benchmark.path.name
    build_prompt_changes(read_benchmark(copy_path), prompt).commit(
        lambda: read_benchmark(copy_path)
    )
    return copy_path
