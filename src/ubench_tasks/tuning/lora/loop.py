"""Trains and validates in rounds. Test cases serve only to reject near-duplicates of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from math import ceil, inf
from random import Random
from statistics import fmean
from time import perf_counter

from ubench_tasks.data.loader import build_cases
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Case, Run
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets import Target
from ubench_tasks.targets.local.pretrained import LocalTarget
from ubench_tasks.tuning.budget import TIMEOUT_STOP_REASON, TimeBudget
from ubench_tasks.tuning.lora.rounds import (
    get_lr_scale,
    get_rank_key,
    get_sample_fraction,
    select_kept_rounds,
)
from ubench_tasks.tuning.lora.sampling import (
    compute_failure_rates,
    compute_loss_weights,
    sample_hard_cases,
    synthesize_hard_cases,
)
from ubench_tasks.tuning.lora.state import CurvePoint, TrainingRound, TrainingState
from ubench_tasks.tuning.lora.trainer import EpochLosses, Hyperparameters, LoraTrainer, TrainingCase
from ubench_tasks.tuning.scores import compute_run_score, iter_attempt_scores
from ubench_tasks.tuning.splits import Split
from ubench_tasks.tuning.strategy import TuningJob

MAX_ROUNDS_WITHOUT_PROGRESS = 3
_MIN_STEPS_PER_ROUND = 12
_CURVE_FRACTIONS = (1 / 2, 1 / 4)
"""The fractions of the training cases for the learning curve, as far as time remains."""

type _CasesByBenchmark = Mapping[str, list[Case]]


@dataclass(frozen=True, kw_only=True)
class TrainingLoop:
    """Trains an adapter in rounds: each is one epoch followed by a run of the validation cases.

    Round 0 only validates the base model. The loop resumes from `state`, and saves that after every
    round.
    """

    job: TuningJob
    base_target: LocalTarget
    splits: Sequence[Split]
    rehearsal_cases: Sequence[TrainingCase]
    hyperparameters: Hyperparameters
    max_rounds: int
    teacher_case_count: int
    time_budget: TimeBudget
    state: TrainingState

    @cached_property
    def _trainer(self) -> LoraTrainer:
        """The LoRA trainer, created on first use.

        It takes the loaded weights from the base target, so use it only after the base model has
        been validated.
        """
        case_count = sum(len(split.training_cases) for split in self.splits)
        return LoraTrainer(self.base_target, self.hyperparameters, case_count)

    @property
    def best_round(self) -> TrainingRound:
        """The latest round of training that was not discarded for a worse validation score."""
        return select_kept_rounds(self.state.rounds)[-1]

    def run_rounds(self) -> str:
        """Run rounds of one training epoch and one validation; return the reason for stopping.

        It resumes after the last stored round, which is validated again if it had passed. Without
        one, it first validates the base model. Each round saves a checkpoint and the state.
        """
        rounds = self.state.rounds
        if not rounds:
            self._record_round(self._run_validation(self.base_target), EpochLosses([], {}))
        elif rounds[-1].number and rounds[-1].verdict == "pass":
            self._revalidate_round(rounds[-1])
        while not (stop_reason := self._get_stop_reason()):
            self._run_next_round()
        return stop_reason

    def _revalidate_round(self, stored_round: TrainingRound) -> None:
        """Validate the checkpoint of `stored_round` again, and overwrite and save its scores.

        A stored pass would otherwise end the job, although a judge or a check may have changed.
        """
        self._trainer.load_adapter(self.state.get_checkpoint_directory(stored_round.number))
        target = self._create_checkpoint_target(stored_round.number)
        validation_run = self._run_validation(target, record=False)
        stored_round.verdict = validation_run.verdict
        stored_round.score = compute_run_score(validation_run)
        stored_round.failure_rates = self._compute_failure_rates(validation_run)
        stored_round.cluster_scores = _sum_cluster_scores(validation_run)
        self.state.save()

    def _get_stop_reason(self) -> str | None:
        """Return why training should stop, or None if another round should run.

        It stops if the validation gates pass, after three rounds without a new best score, at
        `max_rounds`, or if too little time remains. The first round of training always runs.
        """
        last_round = self.state.rounds[-1]
        if last_round.number == 0:
            return None
        if last_round.verdict == "pass":
            return "the gates pass on the validation cases"
        top_round = max(self.state.rounds[1:], key=get_rank_key)
        if last_round.number - top_round.number >= MAX_ROUNDS_WITHOUT_PROGRESS:
            return f"{MAX_ROUNDS_WITHOUT_PROGRESS} rounds brought no progress"
        if last_round.number >= self.max_rounds:
            return "the last round is done"
        min_step_fraction = min(_MIN_STEPS_PER_ROUND / max(last_round.step_count, 1), 1)
        min_round_seconds = last_round.training_seconds * min_step_fraction
        if perf_counter() + min_round_seconds > self._get_training_deadline():
            return TIMEOUT_STOP_REASON
        return None

    def _get_training_deadline(self) -> float:
        """Return the `perf_counter` time by which the next epoch must end.

        It leaves time for one validation run and the test runs. The first epoch gets at least half
        of the remaining time regardless.
        """
        last_round = self.state.rounds[-1]
        training_deadline = self.time_budget.get_search_deadline(
            last_round.seconds_per_reply, extra_reply_count=len(last_round.cluster_scores)
        )
        if last_round.number == 0:  # the first round gets at least half of the remaining time
            return max(training_deadline, (perf_counter() + self.time_budget.deadline) / 2)
        return training_deadline

    def _run_next_round(self) -> None:
        """Train for one epoch from the best checkpoint, then save, validate and record the result.

        The epoch is a sample of the training cases, the teacher model's new cases and the cases
        rehearsed against forgetting, repeated to fill a minimum number of steps. It stops early at
        the time limit.
        """
        round_number = len(self.state.rounds)
        trainer = self._trainer
        if round_number > 1:
            trainer.load_adapter(self.state.get_checkpoint_directory(self.best_round.number))
        start_time = perf_counter()
        synthetic_cases = self._synthesize_cases(round_number)
        training_cases = self._build_training_cases(round_number, 1, synthetic_cases)
        sampled_cases = self._sample_cases([*training_cases, *self.rehearsal_cases], round_number)
        min_epoch_size = _MIN_STEPS_PER_ROUND * self.hyperparameters.batch_size
        epoch_cases = _repeat_cases(sampled_cases, max(len(sampled_cases), min_epoch_size))
        losses = self._train_epoch(epoch_cases, round_number, self._get_training_deadline())
        trainer.save_adapter(self.state.get_checkpoint_directory(round_number))
        training_seconds = perf_counter() - start_time
        self._record_round(
            self._run_validation(self._create_checkpoint_target(round_number)),
            losses,
            case_count=len(training_cases),
            training_seconds=training_seconds,
            synthetic_cases=synthetic_cases,
        )

    def _synthesize_cases(self, round_number: int) -> _CasesByBenchmark:
        """Return new training cases that the teacher model writes, by benchmark name.

        Only benchmarks with failures in the last validation get any. The result is empty without a
        teacher, and if `round_number` is 1.
        """
        if not self.job.teacher or round_number == 1:
            return {}
        synthetic_cases = {}
        for split in self.splits:
            failure_rates = self.state.rounds[-1].failure_rates[split.benchmark.name]
            if failure_rates:
                synthetic_cases[split.benchmark.name] = synthesize_hard_cases(
                    split,
                    self._list_available_cases(split, round_number),
                    failure_rates,
                    self.job.teacher,
                    self.teacher_case_count,
                    seed=self.hyperparameters.seed + round_number,
                )
        return synthetic_cases

    def _list_available_cases(
        self, split: Split, round_number: int, fraction: float = 1
    ) -> list[Case]:
        """Return the first `fraction` of the training cases of `split`, and of its synthetic cases.

        A case and its paraphrases count as one. The synthetic cases are those that the teacher
        model wrote in stored training rounds up to and including `round_number`.
        """
        synthetic_rows = [
            (row, "a teacher's case")
            for training_round in self.state.rounds[: round_number + 1]
            for row in training_round.synthetic_rows.get(split.benchmark.name, ())
        ]
        synthetic_cases = build_cases(synthetic_rows)
        clusters = split.training_clusters[: ceil(fraction * len(split.training_clusters))]
        original_cases = [case for cluster in clusters for case in cluster]
        return [*original_cases, *synthetic_cases[: ceil(fraction * len(synthetic_cases))]]

    def _build_training_cases(
        self, round_number: int, fraction: float, new_cases: _CasesByBenchmark
    ) -> list[TrainingCase]:
        """Return the weighted training cases of all benchmarks for training round `round_number`.

        They are the first `fraction` of the original and earlier synthetic cases, and all
        `new_cases`, which are by benchmark name. The loss weight is higher if validation cases with
        the same tag, label or category failed in the previous round.
        """
        previous_round = self.state.rounds[round_number - 1]
        training_cases = []
        for split in self.splits:
            benchmark = split.benchmark
            cases = self._list_available_cases(split, round_number, fraction)
            cases += new_cases.get(benchmark.name, ())
            loss_weights = compute_loss_weights(cases, previous_round.failure_rates[benchmark.name])
            training_cases += [
                TrainingCase(benchmark, case, weight)
                for case, weight in zip(cases, loss_weights, strict=True)
            ]
        return training_cases

    def _sample_cases(
        self, training_cases: Sequence[TrainingCase], round_number: int
    ) -> list[TrainingCase]:
        """Return those of `training_cases` to train on in `round_number`.

        Cases not yet trained on come first, and then mostly those with a high loss. The better the
        last validation score, the fewer are returned.
        """
        earlier_rounds = self.state.rounds[:round_number]
        case_losses: dict[str, float] = {}
        for kept_round in select_kept_rounds(earlier_rounds):
            case_losses |= kept_round.case_losses
        rng = Random(f"{self.hyperparameters.seed} {round_number}")
        sample_fraction = get_sample_fraction(earlier_rounds)
        return sample_hard_cases(training_cases, case_losses, sample_fraction, rng)

    def _train_epoch(
        self, training_cases: Sequence[TrainingCase], round_number: int, deadline: float
    ) -> EpochLosses:
        """Train the adapter for one epoch on `training_cases`; return the step and case losses.

        It stops early at `deadline`, a `perf_counter` time. The learning rate is scaled by the
        validation results of the rounds before `round_number`.
        """
        return self._trainer.train_epoch(
            training_cases,
            round_number,
            deadline=deadline,
            lr_scale=get_lr_scale(self.state.rounds[:round_number]),
            on_progress=self.job.run_config.progress,
        )

    def _create_checkpoint_target(self, round_number: int) -> Target:
        """Return a target that generates with the base model and the current LoRA weights.

        Its name is `BASE_MODEL+DIRECTORY`, with the checkpoint directory of training round
        `round_number`.
        """
        checkpoint_directory = self.state.get_checkpoint_directory(round_number)
        return self._trainer.create_target(f"{self.base_target.name}+{checkpoint_directory}")

    def _run_validation(self, target: Target, *, record: bool = True) -> Run:
        """Run the validation cases of all benchmarks on `target`, and return the run.

        It is saved in the history only with `record`. The reply cache is bypassed, so that its
        duration predicts that of the test runs.
        """
        run_config = replace(self.job.run_config.with_model(target), cache=False, record=record)
        return run_benchmarks([split.validation for split in self.splits], run_config)

    def _compute_failure_rates(self, validation_run: Run) -> dict[str, dict[str, float]]:
        """Return the failure rates in `validation_run`, by benchmark and tag, label or category."""
        return {
            split.benchmark.name: compute_failure_rates(result)
            for split, result in zip(self.splits, validation_run.results, strict=True)
        }

    def _record_round(
        self,
        validation_run: Run,
        losses: EpochLosses,
        *,
        case_count: int = 0,
        training_seconds: float = 0,
        synthetic_cases: _CasesByBenchmark | None = None,
    ) -> None:
        """Append a round with the scores of `validation_run` to the state, save it, and report it.

        `losses` and the keyword parameters describe the training before that run.
        """
        usage = validation_run.usage[validation_run.model]
        training_round = TrainingRound(
            number=len(self.state.rounds),
            case_count=case_count,
            step_count=len(losses.step_losses),
            mean_loss=fmean(losses.step_losses) if losses.step_losses else None,
            score=compute_run_score(validation_run),
            verdict=validation_run.verdict,
            run_id=validation_run.id,
            training_seconds=training_seconds,
            seconds_per_reply=usage.seconds / usage.call_count,
            failure_rates=self._compute_failure_rates(validation_run),
            cluster_scores=_sum_cluster_scores(validation_run),
            synthetic_rows={
                benchmark_name: [serialize_case_row(case) for case in cases]
                for benchmark_name, cases in (synthetic_cases or {}).items()
            },
            case_losses=losses.case_losses,
        )
        self.state.rounds.append(training_round)
        self.state.save()
        self.job.on_message(
            f"Round {training_round.number}: {training_round.score:.1%} on the validation cases"
        )

    def extend_learning_curve(self) -> None:
        """Train new adapters on half and a quarter of the cases, and record their scores.

        Each repeats the rounds that led to the best one, with the same numbers of steps. A point is
        skipped if it is already recorded or too little time remains.
        """
        kept_rounds = select_kept_rounds(self.state.rounds)
        training_seconds = sum(kept_round.training_seconds for kept_round in kept_rounds)
        curve_points = self.state.learning_curves.setdefault(str(self.best_round.number), [])
        for fraction in _CURVE_FRACTIONS[len(curve_points) :]:
            if perf_counter() + training_seconds > self._get_training_deadline():
                break
            point = self._measure_curve_point(kept_rounds, fraction)
            curve_points.append(point)
            self.state.save()
            self.job.on_message(f"With {format_count(point.case_count, 'case')}: {point.score:.1%}")

    def _measure_curve_point(
        self, kept_rounds: Sequence[TrainingRound], fraction: float
    ) -> CurvePoint:
        """Return a learning-curve point: retrain a new adapter on a `fraction` of the cases.

        The current adapter is reset, and trained with the step counts and learning rates of
        `kept_rounds`, which must not be empty. The point has the number of cases and the validation
        scores. That run is not saved in the history.
        """
        self._trainer.reset_adapter()
        for kept_round in kept_rounds:
            training_cases = self._build_training_cases(kept_round.number, fraction, {})
            epoch_size = kept_round.step_count * self.hyperparameters.batch_size
            epoch_cases = _repeat_cases([*training_cases, *self.rehearsal_cases], epoch_size)
            self._train_epoch(epoch_cases, kept_round.number, deadline=inf)
        target = self._trainer.create_target("a subset of the cases")
        validation_run = self._run_validation(target, record=False)
        return CurvePoint(
            len(training_cases),
            compute_run_score(validation_run),
            _sum_cluster_scores(validation_run),
        )

    def get_learning_curve(self) -> list[CurvePoint]:
        """Return the validation scores by increasing number of training cases.

        They are those of the base model, of any adapters trained on a fraction, and of the best
        round.
        """
        base_point, best_point = (
            CurvePoint(item.case_count, item.score, item.cluster_scores)
            for item in (self.state.rounds[0], self.best_round)
        )
        recorded_points = self.state.learning_curves.get(str(self.best_round.number), [])
        return [base_point, *reversed(recorded_points), best_point]


def _repeat_cases(training_cases: Sequence[TrainingCase], case_count: int) -> list[TrainingCase]:
    """Return `case_count` cases, cycling through `training_cases`."""
    return list(islice(cycle(training_cases), case_count))


def _sum_cluster_scores(run: Run) -> list[float]:
    """Return the sum of the attempt scores in `run` for each cluster, in order of appearance.

    A cluster is one case of a benchmark together with its paraphrases.
    """
    score_sums: defaultdict[tuple[str, str], float] = defaultdict(float)
    for result in run.results:
        for attempt, attempt_score in iter_attempt_scores(result):
            score_sums[result.name, attempt.case.cluster] += attempt_score
    return list(score_sums.values())
