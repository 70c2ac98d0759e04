"""Runs unit benchmarks on the model that a transformers `Trainer` is training."""

import random
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import torch
from torch.utils.data import IterableDataset
from torch.utils.hooks import RemovableHandle
from transformers import TrainerCallback, TrainerControl, TrainerState

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.config.run_config import RunConfig, RunOptions
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.records import Run
from ubench_tasks.runner.plan import BenchmarkReferences
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.tuning.evaluation import as_unit_benchmark
from ubench_tasks.tuning.overlap import OverlapDetector
from ubench_tasks.tuning.scores import compute_run_score
from ubench_tasks.tuning.splits import Split, split_benchmarks

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase, Trainer, TrainingArguments

type _EventObjects = Mapping[str, Any]
"""The keywords that `Trainer` passes with every event, such as `model` and `processing_class`."""


class UbenchCallback(TrainerCallback):
    """Runs `benchmarks` during training: on a schedule, and with each evaluation of the trainer.

    It logs `eval_ubench_score`, which `metric_for_best_model` can name, and each check's mean.

    Attributes:
        runs: The runs of the current training, by step.
        best_step: The step of the best run: one that passes if any does, with the highest score.
    """

    def __init__(
        self,
        benchmarks: BenchmarkReferences,
        *,
        trainer: Trainer | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        every: int | Literal["epoch"] | None = "epoch",
        stop_when_passing: bool = False,
        patience: int | None = None,
        keep_best: bool = False,
        split: Literal["validation", "test"] | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        """Load `benchmarks`.

        Args:
            benchmarks: The benchmarks to run, as for `ubench_tasks.run`.
            trainer: The trainer to log through. Without it, metrics go to `state.log_history`.
            tokenizer: The tokenizer, if the trainer has no `processing_class`.
            every: The interval in steps, "epoch", or None for only the trainer's evaluations.
            stop_when_passing: Stop training once the gates pass.
            patience: Stop training after this many evaluations without a new best run.
            keep_best: End training with the trainable weights of `best_step`.
            split: The cases to run. By default "validation" if the results stop the training or
                select a checkpoint, as that would bias the test score, and otherwise "test".
            **options: Further keywords of `ubench_tasks.run`.
        """
        if split not in ("validation", "test", None):
            raise UbenchError(format_unknown_choice("split", str(split), ["validation", "test"]))
        if isinstance(every, int) and every < 1:
            raise UbenchError(f"`every` must be at least 1 step, got {every}")
        if "model" in options:
            raise UbenchError("UbenchCallback takes no `model`: it evaluates the trainer's model")
        self.runs: dict[int, Run] = {}
        self.best_step: int | None = None
        self._benchmarks = list(map(as_unit_benchmark, discovery.find_benchmarks(benchmarks)))
        self._trainer = trainer
        self._tokenizer = tokenizer
        self._interval = every
        self._stop_when_passing = stop_when_passing
        self._patience = patience
        self._keep_best = keep_best
        self._split_name = split
        self._run_options = options
        self._is_training = False
        self._best_weights: dict[str, torch.Tensor] = {}
        self._splits: list[Split] = []
        self._input_hook: RemovableHandle | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Clear `runs` and `best_step`, and select the cases to evaluate before the first step.

        If those are validation cases, raise `UbenchError` if the training data contains one.
        """
        self.runs = {}
        self.best_step = None
        self._is_training = True
        self._select_benchmarks(args)
        self._remove_input_hook()
        if self._splits:
            self._verify_no_overlap(kwargs)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Run the benchmarks if the step is a multiple of `every`."""
        if isinstance(self._interval, int) and state.global_step % self._interval == 0:
            self._evaluate_model(args, state, control, kwargs)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Run the benchmarks if `every` is "epoch"."""
        if self._interval == "epoch":
            self._evaluate_model(args, state, control, kwargs)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Run the benchmarks, and add their metrics to those of the trainer's evaluation."""
        current_run = self._evaluate_model(args, state, control, kwargs)
        kwargs["metrics"].update(_build_metrics(current_run))

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Remove the hook that checks training batches for validation cases, and end tracking.

        With `keep_best`, first evaluate the final step too, and then load the best step's trainable
        weights into the model.
        """
        self._remove_input_hook()
        if self._keep_best:
            self._evaluate_model(args, state, control, kwargs)
            kwargs["model"].load_state_dict(self._best_weights, strict=False)
        self._is_training = False

    def _verify_no_overlap(self, event_objects: _EventObjects) -> None:
        """Raise `UbenchError` if the training data in `event_objects` has a validation case.

        A map-style dataset is checked now. For a stream, a forward hook on the model checks each
        batch.
        """
        detector = OverlapDetector(self._splits, self._get_tokenizer(event_objects))
        dataset = getattr(event_objects.get("train_dataloader"), "dataset", None)
        if isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset):
            with _preserve_random_state():
                detector.verify_dataset(dataset)
            return

        def verify_batch(model: torch.nn.Module, args: object, inputs: dict[str, Any]) -> None:
            """Check the `inputs` of one training step: a stream may be endless or single-use."""
            if model.training and inputs.get("input_ids") is not None:
                detector.verify_rows(inputs["input_ids"])

        model = event_objects["model"]
        self._input_hook = model.register_forward_pre_hook(verify_batch, with_kwargs=True)

    def _remove_input_hook(self) -> None:
        """Remove the forward hook, if any, that checks training batches for validation cases."""
        if self._input_hook:
            self._input_hook.remove()
        self._input_hook = None

    def _get_tokenizer(self, event_objects: _EventObjects) -> PreTrainedTokenizerBase:
        """Return the callback's tokenizer, or else the trainer's from `event_objects`.

        Raise `UbenchError` if there is neither.
        """
        tokenizer = self._tokenizer or event_objects.get("processing_class")
        if not tokenizer:
            raise UbenchError(
                "no tokenizer: pass `processing_class` to the Trainer, or `tokenizer` to "
                "UbenchCallback"
            )
        return tokenizer

    def _select_benchmarks(self, training_arguments: TrainingArguments) -> list[Benchmark]:
        """Return the benchmarks with the cases to evaluate: their test or their validation cases.

        The constructor's `split` decides. Without it, validation cases are used if the results stop
        the training or select a checkpoint, as `metric_for_best_model` in `training_arguments` may.
        They are split off the training cases on the first call.
        """
        selects_checkpoint = (
            self._stop_when_passing
            or self._patience
            or self._keep_best
            or "ubench" in (training_arguments.metric_for_best_model or "")
        )
        default_split_name = "validation" if selects_checkpoint else "test"
        if not self._splits and (self._split_name or default_split_name) == "validation":
            self._splits = split_benchmarks(self._benchmarks, [], seed=0)
            self._benchmarks = [split.validation for split in self._splits]
        return self._benchmarks

    def _evaluate_model(
        self,
        training_arguments: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        event_objects: _EventObjects,
    ) -> Run:
        """Run the benchmarks on the model in `event_objects`, log the metrics, and return the run.

        During training, a step is evaluated only once: its run is stored in `runs`, updates
        `best_step`, and may set `should_training_stop` in `control`.
        """
        model = event_objects["model"]
        global_step = state.global_step
        if global_step in self.runs and self._is_training:
            return self.runs[global_step]
        checkpoint_name = str(Path(training_arguments.output_dir) / f"checkpoint-{global_step}")
        target = EngineTarget(model, self._get_tokenizer(event_objects), checkpoint_name)
        run_keywords = {"record": state.is_world_process_zero, **self._run_options, "model": target}
        with _preserve_random_state():
            benchmarks = self._select_benchmarks(training_arguments)
            current_run = run_benchmarks(benchmarks, RunConfig.from_keywords(run_keywords))
        self._log_metrics(_build_metrics(current_run), state, control)
        if self._is_training:
            self.runs[global_step] = current_run
            best_step = self._update_best_step(global_step, model)
            if self._should_stop_training(current_run, best_step):
                control.should_training_stop = True
        return current_run

    def _update_best_step(self, global_step: int, model: torch.nn.Module) -> int:
        """Set `best_step` to the step of the best run, by passing and then by score, and return it.

        With `keep_best`, if that is `global_step`, copy the trainable weights of `model` to the
        CPU.
        """
        self.best_step = max(
            self.runs, key=lambda step: (self.runs[step].passed, compute_run_score(self.runs[step]))
        )
        if self._keep_best and self.best_step == global_step:
            self._best_weights = {
                parameter_name: parameter.detach().to("cpu", copy=True)
                for parameter_name, parameter in model.named_parameters()
                if parameter.requires_grad
            }
        return self.best_step

    def _should_stop_training(self, current_run: Run, best_step: int) -> bool:
        """Return whether training should stop early.

        It should if `stop_when_passing` is set and `current_run` passes, or if `patience` is set
        and that many evaluations have followed `best_step`.
        """
        if self._stop_when_passing and current_run.passed:
            return True
        if not self._patience:
            return False
        return sum(step > best_step for step in self.runs) >= self._patience

    def _log_metrics(
        self, metrics: dict[str, float], state: TrainerState, control: TrainerControl
    ) -> None:
        """Log `metrics` through the trainer if there is one, and otherwise in `state`."""
        if self._trainer is None:
            state.log_history.append({**metrics, "epoch": state.epoch, "step": state.global_step})
        else:
            # `Trainer.log` clears this flag, which would suppress the trainer's own log entry.
            should_log = control.should_log
            self._trainer.log(metrics)
            control.should_log = should_log


def _build_metrics(run: Run) -> dict[str, float]:
    """Return the trainer metrics to log for `run`, each with the prefix `eval_ubench_`.

    They are the overall `score`, `passed` (1 or 0), and `BENCHMARK_CHECK` for each check that has a
    value, with any `.validation` suffix removed from the benchmark's name.
    """
    metrics = {"eval_ubench_score": compute_run_score(run), "eval_ubench_passed": float(run.passed)}
    for result in run.results:
        benchmark_name = result.name.removesuffix(".validation")
        for check_name, metric in result.metrics.items():
            if metric.value is not None:
                metrics[f"eval_ubench_{benchmark_name}_{check_name}"] = metric.value
    return metrics


@contextmanager
def _preserve_random_state() -> Iterator[None]:
    """Restore the random number generators of Python, NumPy and PyTorch on exit."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    cuda_devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(cuda_devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
