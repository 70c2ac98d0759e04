"""Locates the files of a local model and its adapter, without importing torch."""

import json
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_text
from ubench_tasks.targets.local.hub import (
    CONFIG_PATTERNS,
    NAMED_TEMPLATE_PATTERN,
    WEIGHT_PATTERNS,
    download_snapshot,
)

_ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class ModelFiles:
    """The directories of a transformers model and of its optional peft adapter."""

    model_directory: Path
    adapter_directory: Path | None

    @property
    def tokenizer_directory(self) -> Path:
        """The adapter's directory if it was trained with its own tokenizer, or else the model's."""
        if self.adapter_directory and (self.adapter_directory / "tokenizer_config.json").exists():
            return self.adapter_directory
        return self.model_directory

    def list_by_role(self) -> dict[str, Path]:
        """Return the weight and configuration files, keyed `model/PATH` or `adapter/PATH`."""
        directories = {"model": self.model_directory}
        if self.adapter_directory:
            directories["adapter"] = self.adapter_directory
        return {
            f"{role}/{file_path.relative_to(directory).as_posix()}": file_path
            for role, directory in directories.items()
            for pattern in [*CONFIG_PATTERNS, *WEIGHT_PATTERNS, NAMED_TEMPLATE_PATTERN]
            for file_path in sorted(directory.glob(pattern))
        }


def find_model_files(model_name: str, adapter_name: str | None, revision: str | None) -> ModelFiles:
    """Return the directories of `model_name` and `adapter_name`, downloading them if necessary.

    Each is a path or a Hugging Face repository id; `revision` applies only to `model_name`. If that
    is itself a peft adapter, its base model is resolved, and `adapter_name` must be None. Raise
    `UbenchError` otherwise, or if a configuration file is missing.
    """
    model_directory = _resolve_directory(model_name, revision)
    adapter_directory = _resolve_directory(adapter_name, None, "adapter") if adapter_name else None
    if (model_directory / _ADAPTER_CONFIG).exists():
        if adapter_directory:
            raise UbenchError(
                f"{model_name} is an adapter already; with --adapter, --model must be a base model"
            )
        adapter_directory = model_directory
        base_name = _read_base_model_name(adapter_directory / _ADAPTER_CONFIG)
        model_directory = _resolve_directory(base_name, None, "base model")
    if not (model_directory / "config.json").exists():
        raise UbenchError("not a transformers model: it has no config.json", model_directory)
    if adapter_directory and not (adapter_directory / _ADAPTER_CONFIG).exists():
        raise UbenchError(f"not a peft adapter: it has no {_ADAPTER_CONFIG}", adapter_directory)
    return ModelFiles(model_directory, adapter_directory)


def _read_base_model_name(config_path: Path) -> str:
    """Return `base_model_name_or_path` from the peft adapter configuration at `config_path`.

    Raise `UbenchError` if the JSON is invalid or that value is missing or empty.
    """
    try:
        base_name = json.loads(read_text(config_path))["base_model_name_or_path"]
    except ValueError, KeyError, TypeError:
        base_name = None
    if not base_name:
        message = "`base_model_name_or_path` is not set; use --model BASE --adapter DIRECTORY"
        raise UbenchError(message, config_path)
    return str(base_name)


def _resolve_directory(name_or_path: str, revision: str | None, kind: str = "model") -> Path:
    """Return the absolute directory `name_or_path`, or else download it from Hugging Face.

    `revision` selects the download, and raises `UbenchError` if set for a local directory. `kind`
    names the download in an error message.
    """
    if not name_or_path or not Path(name_or_path).expanduser().is_dir():
        return download_snapshot(name_or_path, revision, kind)
    if revision:
        message = "--revision applies to a model on the hub, not to a directory"
        raise UbenchError(message, name_or_path)
    return Path(name_or_path).expanduser().resolve()
