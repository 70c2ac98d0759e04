"""The Ray actor, which receives a model's files through the object store and keeps it loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Reply, Request
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.targets.local.loader import load_model, load_tokenizer
from ubench_tasks.targets.local.model_files import ModelFiles
from ubench_tasks.targets.local.pretrained import get_library_versions
from ubench_tasks.targets.local.reasoning import ReasoningOptions


@dataclass(frozen=True)
class ModelBundle:
    """Everything that a worker needs to load a model."""

    name: str
    chunks_by_role: Mapping[str, Sequence[Any]]
    """For each file, the Ray object references of its chunks."""
    dtype: str
    device: str | None
    driver_versions: Mapping[str, str]
    """The driver's version of each library that could change a reply."""
    reasoning: ReasoningOptions


class Worker:
    """A Ray actor that generates replies with one model at a time."""

    def __init__(self, thread_count: int) -> None:
        """Create a worker without a model, which will run torch on `thread_count` threads."""
        self._thread_count = thread_count
        self._loaded_bundle: ModelBundle | None = None
        self._target: EngineTarget | None = None

    def confirm_startup(self) -> None:
        """Do nothing. The remote call returns once the cluster has scheduled this worker."""

    def generate_replies(
        self, model_bundle: ModelBundle, requests: Sequence[Request]
    ) -> list[Reply]:
        """Return the replies to `requests` in order, loading `model_bundle` first if it is new."""
        if self._target is None or self._loaded_bundle != model_bundle:
            # Free the previous model and its files before loading the next.
            self._target = None
            self._loaded_bundle = None
            self._target = self._load_target(model_bundle)
            self._loaded_bundle = model_bundle
        replies_by_index = dict(self._target.generate(requests))
        return [replies_by_index[index] for index in range(len(requests))]

    def _load_target(self, model_bundle: ModelBundle) -> EngineTarget:
        """Return a target for the model of `model_bundle`, loaded via a temporary directory.

        This sets torch's thread count. Raise `UbenchError` if this worker's library versions differ
        from the driver's.
        """
        import torch

        _verify_library_versions(model_bundle.driver_versions)
        torch.set_num_threads(self._thread_count)
        with TemporaryDirectory(prefix="ubench-", ignore_cleanup_errors=True) as directory:
            model_files = _download_files(model_bundle, Path(directory))
            model = load_model(model_files, model_bundle.dtype, model_bundle.device)
            tokenizer = load_tokenizer(model_files)
        return EngineTarget(
            model, tokenizer, model_bundle.name, owns_model=True, reasoning=model_bundle.reasoning
        )


def _verify_library_versions(driver_versions: Mapping[str, str]) -> None:
    """Raise `UbenchError` unless this worker has `driver_versions`, which key the reply cache."""
    for library_name, worker_version in get_library_versions().items():
        driver_version = driver_versions[library_name]
        if worker_version != driver_version:
            raise UbenchError(
                f"a Ray worker has {library_name} {worker_version}, not {driver_version}"
            )


def _download_files(model_bundle: ModelBundle, output_directory: Path) -> ModelFiles:
    """Write the files of `model_bundle` from Ray's object store into `output_directory`.

    Return its `model` subdirectory, and its `adapter` subdirectory if there is one.
    """
    import ray

    for role, chunk_references in model_bundle.chunks_by_role.items():
        file_path = output_directory / role
        file_path.parent.mkdir(parents=True, exist_ok=True)
        with file_path.open("wb") as file:
            file.writelines(map(ray.get, chunk_references))
    adapter_directory = output_directory / "adapter"
    return ModelFiles(
        output_directory / "model", adapter_directory if adapter_directory.exists() else None
    )
