"""Loads a transformers model, its adapter and its tokenizer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf, prod
from pathlib import Path
from typing import Any

from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.formatting import format_count
from ubench_tasks.targets.local.model_files import ModelFiles

_UNQUANTIZED_DTYPES = ("F32", "F16", "BF16")
_GIGABYTE = 1e9


@contextmanager
def disable_progress_bars() -> Iterator[None]:
    """Hide the progress bars of transformers during the block."""
    from transformers.utils import logging

    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()


@contextmanager
def _wrap_load_errors(component_name: str, directory: Path) -> Iterator[None]:
    """Hide progress bars, and report a failure to load `component_name` as a `UbenchError`."""
    with disable_progress_bars():
        try:
            yield
        except UbenchError:
            raise
        except Exception as error:
            message = f"cannot load the {component_name}: {describe_exception(error)}"
            raise UbenchError(message, directory) from error


def select_device() -> str:
    """Return the first available device of "cuda", "mps" and "cpu"."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def load_tokenizer(model_files: ModelFiles) -> Any:
    """Load the tokenizer of `model_files`, or raise `UbenchError` if it is missing or invalid.

    If it has no chat template, that in `chat_template.json` is used if present.
    """
    from transformers import AutoTokenizer

    directory = model_files.tokenizer_directory
    with _wrap_load_errors("tokenizer", directory):
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        if not tokenizer.encode("a word", add_special_tokens=False):
            raise UbenchError("the directory contains no tokenizer; save one there", directory)
        # AutoTokenizer ignores this file, which belongs to the processor of a vision model.
        template_path = directory / "chat_template.json"
        if not tokenizer.chat_template and template_path.is_file():
            tokenizer.chat_template = json.loads(template_path.read_bytes())["chat_template"]
        return tokenizer


def load_model(
    model_files: ModelFiles, dtype: str, device: str | None, is_classifier: bool = False
) -> Any:
    """Load the model of `model_files` in `dtype`, with any adapter unmerged, in evaluation mode.

    `device` None selects the best available one. `is_classifier` loads a sequence classifier
    instead of a generative model. Raise `UbenchError` if loading fails, or if weights are missing
    or do not fit on the device.
    """
    directory = model_files.model_directory
    with _wrap_load_errors("model", directory):
        auto_class = _select_auto_class(directory, is_classifier)
        device = device or select_device()
        _check_weights_fit(directory, dtype, device)
        # transformers crashes if it converts weights while moving them to MPS (its issue 48029).
        is_mps = device.startswith("mps")
        model, loading_info = auto_class.from_pretrained(
            directory,
            dtype=dtype,
            device_map="cpu" if is_mps else device,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if is_mps:
            model = model.to(device)
    if missing_keys := sorted(loading_info["missing_keys"]):
        message = (
            f"the checkpoint is missing {format_count(len(missing_keys), 'weight')} "
            f"of {type(model).__name__}, such as {missing_keys[0]}"
        )
        raise UbenchError(message, directory)
    if model_files.adapter_directory:
        model = _load_adapter(model, model_files.adapter_directory)
    return model.eval()


def _select_auto_class(model_directory: Path, is_classifier: bool) -> Any:
    """Return the transformers `AutoModelFor…` class that loads `model_directory`.

    It is for sequence classification if `is_classifier`. Otherwise the configuration selects
    seq2seq, causal LM, or image-text-to-text for a multimodal model that neither supports.
    """
    from transformers import (
        AutoConfig,
        AutoModelForCausalLM,
        AutoModelForImageTextToText,
        AutoModelForSeq2SeqLM,
        AutoModelForSequenceClassification,
    )

    config = AutoConfig.from_pretrained(model_directory, trust_remote_code=False)
    if is_classifier:
        return AutoModelForSequenceClassification
    auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    if type(config) not in auto_class._model_mapping and config.get_text_config() is not config:
        return AutoModelForImageTextToText
    return auto_class


def get_free_memory(device: str) -> float:
    """Return the free bytes on a CUDA `device`, or the recommended maximum on MPS.

    Any other device gives infinity, since CPU memory can swap.
    """
    import torch

    from ubench_tasks.engine.config import get_free_cuda_memory

    if device.startswith("cuda"):
        return get_free_cuda_memory(device)
    return float(torch.mps.recommended_max_memory()) if device.startswith("mps") else inf


def _check_weights_fit(model_directory: Path, dtype: str, device: str) -> None:
    """Raise `UbenchError` if the weights in `model_directory` do not fit on `device` in `dtype`."""
    from safetensors import safe_open

    free_bytes = get_free_memory(device)
    if free_bytes == inf:
        return
    parameter_count = 0
    for shard_path in model_directory.glob("model*.safetensors"):
        with safe_open(shard_path, "pt") as shard:
            for tensor_slice in map(shard.get_slice, shard.keys()):
                if tensor_slice.get_dtype() in _UNQUANTIZED_DTYPES:
                    parameter_count += prod(tensor_slice.get_shape())
    required_bytes = parameter_count * (4 if dtype == "float32" else 2)
    if required_bytes <= free_bytes:
        return
    fits_in_half = dtype == "float32" and required_bytes / 2 < free_bytes
    advice = "pass --dtype bfloat16, which halves that" if fits_in_half else "pass --device cpu"
    message = (
        f"the weights take {required_bytes / _GIGABYTE:.3g} GB in {dtype}, "
        f"and {device} has {free_bytes / _GIGABYTE:.3g} GB free; {advice}"
    )
    raise UbenchError(message, model_directory)


def _load_adapter(model: Any, adapter_directory: Path) -> Any:
    """Return `model` wrapped in the peft adapter in `adapter_directory`.

    Raise `UbenchError` if it cannot be loaded or any of its weights is missing.
    """
    import warnings

    from peft import PeftModel

    with _wrap_load_errors("adapter", adapter_directory), warnings.catch_warnings():
        # peft only warns, and the base model would then be scored under the adapter's name.
        warnings.filterwarnings("error", message=".*missing adapter keys")
        return PeftModel.from_pretrained(
            model, str(adapter_directory), torch_device=str(model.device)
        )
