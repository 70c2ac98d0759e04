"""Attaches a LoRA adapter to a local model, and trains it one epoch at a time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, isfinite, sqrt
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Annotated

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    load_peft_weights,
    set_peft_model_state_dict,
)

from ubench_tasks.benchmarks.benchmark import Benchmark, build_answer_turn
from ubench_tasks.config.run_config import ProgressCallback
from ubench_tasks.errors import UbenchError
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records import Case, hash_json
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.targets.local.pretrained import LocalTarget
from ubench_tasks.tuning.lora.packing import SequencePacker, TokenizedExample

_DEFAULT_LEARNING_RATE = 2e-3
_MIN_CASES_FOR_DEFAULT_RATE = 350
"""With fewer cases, the default rate makes every reply the same, so it is scaled down."""
_WARMUP_FRACTION = 0.1
_LR_DECAY_PER_ROUND = 0.8
_ADAM_BETAS = (0.9, 0.98)
_MAX_GRADIENT_NORM = 1.0
_FROZEN_LAYER_DIVISOR = 3


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of LoRA training. They are part of the job hash."""

    seed: Annotated[int, JsonKey("seed")] = 0
    rank: Annotated[int, JsonKey("rank")] = 16
    learning_rate: Annotated[float | None, JsonKey("learning_rate")] = None
    """The peak rate of the first round. By default, it depends on the number of cases."""
    batch_size: Annotated[int, JsonKey("batch_size")] = 8


@dataclass(frozen=True)
class TrainingCase:
    """A `case` under the prompt of `benchmark`, with the `weight` of its loss."""

    benchmark: Benchmark
    case: Case
    weight: float = 1.0

    @property
    def key(self) -> str:
        """A hash of the benchmark name, case id and question, which keys the case's saved loss."""
        return hash_json([self.benchmark.name, self.case.id, self.case.question])


@dataclass(frozen=True)
class EpochLosses:
    """The losses of one epoch."""

    step_losses: list[float]
    """The mean loss per answer token in each step."""
    case_losses: dict[str, float]
    """By `TrainingCase.key`, the summed loss of each case before the update that it was part of."""


class LoraTrainer:
    """Trains an adapter. An epoch depends only on the weights and its arguments, so jobs resume."""

    def __init__(
        self, base_target: LocalTarget, hyperparameters: Hyperparameters, case_count: int
    ) -> None:
        """Take the model out of `base_target`, and attach a new adapter with `hyperparameters`.

        The default learning rate is lower for a small `case_count` of training cases. Raise
        `UbenchError` for an encoder-decoder model.
        """
        self._hyperparameters = hyperparameters
        if hyperparameters.learning_rate is None:
            rate_scale = min(1, sqrt(case_count / _MIN_CASES_FOR_DEFAULT_RATE))
            self._learning_rate = _DEFAULT_LEARNING_RATE * rate_scale
        else:
            self._learning_rate = hyperparameters.learning_rate
        base_model, self._tokenizer = base_target.take_model()
        if base_model.config.is_encoder_decoder:
            raise UbenchError(
                f"--model must be a causal model, got the encoder-decoder model {base_target.name}"
            )
        torch.manual_seed(hyperparameters.seed)
        lora_config = LoraConfig(
            task_type="CAUSAL_LM",
            r=hyperparameters.rank,
            lora_alpha=2 * hyperparameters.rank,
            target_modules="all-linear",
        )
        self._model = get_peft_model(base_model, lora_config).eval()
        lora_config.base_model_name_or_path = _get_base_model_name(base_target)
        lora_config.revision = base_target.open_arguments.options.get("revision")
        _freeze_lower_layers(self._model)
        self._trainable_weights = [
            weight for weight in self._model.parameters() if weight.requires_grad
        ]
        self._initial_weights = [weight.detach().clone() for weight in self._trainable_weights]
        self._reasoning_options = base_target.reasoning
        self._context_length = getattr(base_model.config, "max_position_embeddings", None)

    def create_target(self, target_name: str) -> EngineTarget:
        """Return a target called `target_name` that generates with the current weights."""
        return EngineTarget(
            self._model, self._tokenizer, target_name, reasoning=self._reasoning_options
        )

    @torch.no_grad()
    def reset_adapter(self) -> None:
        """Restore the adapter's weights from before any training."""
        for weight, initial_weight in zip(
            self._trainable_weights, self._initial_weights, strict=True
        ):
            weight.copy_(initial_weight)

    def save_adapter(self, checkpoint_directory: Path) -> None:
        """Write the adapter to `checkpoint_directory`, in peft's format."""
        self._model.save_pretrained(checkpoint_directory, save_embedding_layers=False)
        (checkpoint_directory / "README.md").unlink(missing_ok=True)  # a blank model card

    def load_adapter(self, checkpoint_directory: Path) -> None:
        """Replace the adapter's weights with those in `checkpoint_directory`."""
        set_peft_model_state_dict(self._model, load_peft_weights(str(checkpoint_directory)))

    def tokenize_cases(self, training_cases: Sequence[TrainingCase]) -> list[TokenizedExample]:
        """Return the prompt and the answer of each of `training_cases` as token ids.

        Raise `UbenchError` if a case exceeds the model's context length.
        """
        target = self.create_target("")
        requests = [item.benchmark.build_request(item.case) for item in training_cases]
        examples = []
        for training_case, request, (prompt_tokens, open_format) in zip(
            training_cases, requests, target.tokenize_prompts(requests), strict=True
        ):
            answer_text = target.render_assistant_turn(
                request, build_answer_turn(training_case.case)
            )
            token_ids = [*prompt_tokens, *target.tokenize_reply(answer_text, open_format)]
            if self._context_length and len(token_ids) > self._context_length:
                message = (
                    f"this case has {len(token_ids):,} tokens, but the model's context length is "
                    f"{self._context_length:,}"
                )
                raise UbenchError(message, training_case.case.source_location)
            prefix_key = hash_json([request.messages[:-1], request.tools])
            examples.append(
                TokenizedExample(token_ids, len(prompt_tokens), prefix_key, training_case.weight)
            )
        return examples

    def train_epoch(
        self,
        training_cases: Sequence[TrainingCase],
        round_number: int,
        *,
        deadline: float,
        lr_scale: float,
        on_progress: ProgressCallback | None,
    ) -> EpochLosses:
        """Update the adapter in one pass over `training_cases`; return the step and case losses.

        The seed and the 1-based `round_number` determine the order. The peak learning rate is
        multiplied by `lr_scale`, and by 0.8 for each earlier round. The epoch skips its remaining
        cases if it would end after `deadline`, a `perf_counter` time. `on_progress` receives each
        step's index and the step count. Raise `UbenchError` for a case that exceeds the context
        length, or a loss that is not finite.
        """
        batch_size = self._hyperparameters.batch_size
        shuffled_cases = list(training_cases)
        Random(f"{self._hyperparameters.seed} {round_number}").shuffle(shuffled_cases)
        examples = self.tokenize_cases(shuffled_cases)
        packer = SequencePacker(self._model, examples)
        optimizer = torch.optim.AdamW(
            self._trainable_weights, betas=_ADAM_BETAS, weight_decay=0, fused=True
        )
        peak_rate = self._learning_rate * _LR_DECAY_PER_ROUND ** (round_number - 1) * lr_scale
        step_count = ceil(len(examples) / batch_size)
        start_time = perf_counter()
        losses = EpochLosses([], {})
        for step_index in range(step_count):
            epoch_fraction = _get_epoch_fraction(step_index, step_count, start_time, deadline)
            if epoch_fraction >= 1:
                break
            optimizer.param_groups[0]["lr"] = peak_rate * _get_schedule_factor(epoch_fraction)
            batch_slice = slice(step_index * batch_size, (step_index + 1) * batch_size)
            batch = examples[batch_slice]
            example_losses = self._accumulate_gradients(packer, batch)
            losses.step_losses.append(sum(example_losses) / _count_answer_tokens(batch))
            case_keys = [training_case.key for training_case in shuffled_cases[batch_slice]]
            losses.case_losses.update(zip(case_keys, example_losses, strict=True))
            torch.nn.utils.clip_grad_norm_(self._trainable_weights, _MAX_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            if on_progress:
                on_progress(step_index, step_count)
        return losses

    def _accumulate_gradients(
        self, packer: SequencePacker, batch: Sequence[TokenizedExample]
    ) -> list[float]:
        """Backpropagate the weighted loss of `batch`, and return each example's summed loss.

        Raise `UbenchError` if a loss is not finite.
        """
        device_type = self._model.device.type
        example_losses: list[float] = []
        for pack in packer.iter_packs(batch):
            with torch.autocast(device_type, torch.bfloat16, enabled=_has_bfloat16(device_type)):
                pack_losses = packer.compute_losses(pack)
            loss_weights = pack_losses.new_tensor([example.weight for example in pack])
            (pack_losses @ loss_weights / _count_answer_tokens(batch)).backward()
            example_losses += pack_losses.tolist()
        if not all(map(isfinite, example_losses)):
            raise UbenchError(
                "the loss is not finite; try a lower --learning-rate, or --dtype float32"
            )
        return example_losses


def _get_base_model_name(base_target: LocalTarget) -> str:
    """Return the directory or the hub id from which peft can load the model of `base_target`."""
    model_name = str(base_target.open_arguments.model).removeprefix("hf:")
    return (
        str(base_target.files.model_directory)
        if Path(model_name).expanduser().is_dir()
        else model_name
    )


def _get_epoch_fraction(
    step_index: int, step_count: int, start_time: float, deadline: float
) -> float:
    """Return the progress of an epoch, from 0 to 1, at step `step_index` of `step_count`.

    It is the greater of the progress in steps and in time, and reaches 1 at `deadline`. Time counts
    only in the second half from `start_time` (both are `perf_counter` times), so that a seed
    usually reproduces an epoch.
    """
    step_fraction = (step_index + 0.5) / step_count
    if step_index == 0:
        return step_fraction
    time_fraction = (perf_counter() - start_time) / max(deadline - start_time, 1e-9)
    return max(step_fraction, 2 * time_fraction - 1)


def _get_schedule_factor(epoch_fraction: float) -> float:
    """Return the multiplier of the peak learning rate at `epoch_fraction`, from 0 to 1.

    It rises linearly from 0 to 1 in the first 10% of the epoch, then falls linearly to 0.
    """
    return min(epoch_fraction / _WARMUP_FRACTION, (1 - epoch_fraction) / (1 - _WARMUP_FRACTION))


def _freeze_lower_layers(model: PeftModel) -> None:
    """Freeze the adapter in the lowest third of the layers of `model`.

    The backward pass then skips those layers, and a small task is learnt as well without them.
    """
    layer_count = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
    for parameter_name, weight in model.named_parameters():
        layer_match = re.search(r"\.(\d+)\.", parameter_name)
        if layer_match and int(layer_match[1]) < layer_count // _FROZEN_LAYER_DIVISOR:
            weight.requires_grad_(False)


def _count_answer_tokens(examples: Sequence[TokenizedExample]) -> int:
    """Return the number of tokens in `examples` that have a loss."""
    return sum(len(example.token_ids) - example.answer_start for example in examples)


def _has_bfloat16(device_type: str) -> bool:
    """Return whether `device_type` computes natively in bfloat16, several times as fast."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    cpu_features: Mapping[str, object] = torch.cpu.get_capabilities()
    has_instructions = cpu_features.get("avx512_bf16") or cpu_features.get("amx_bf16")
    return device_type == "cpu" and bool(has_instructions)
