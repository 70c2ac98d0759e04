"""A local model whose requests are distributed over a Ray cluster, with identical replies."""

import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import groupby
from math import ceil
from typing import TYPE_CHECKING

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.dependencies import require_extra
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Reply, Request
from ubench_tasks.targets.local.pretrained import LocalTarget, get_library_versions

if TYPE_CHECKING:
    from ubench_tasks.targets.ray.pool import WorkerPool
    from ubench_tasks.targets.ray.worker import ModelBundle

_BATCHES_PER_WORKER = 2
_MIN_BATCH_SIZE = 16
_MAX_CPU_BATCH_SIZE = 256
_MAX_GPU_BATCH_SIZE = 4096


class ClusterTarget(LocalTarget):
    """A local model with the option `ray`. Only the driver uses the cache and the history."""

    def __init__(self, name: str, options: TargetOptions) -> None:
        """Locate the model `name`, to run on the cluster at the option `ray` in `options`.

        It does not connect yet. Raise `UbenchError` if that option is unset or Ray is not
        installed.
        """
        cluster_address = options.get("ray")
        if not cluster_address:
            raise UbenchError("--ray-cores needs --ray")
        if sys.version_info >= (3, 15) and not find_spec("ray"):
            raise UbenchError("--ray needs Python 3.14: Ray has no build for later versions yet")
        require_extra("ray", "ray")
        super().__init__(name, options)
        self._cluster_address = cluster_address
        self._cores_per_worker = options.get("ray_cores")

    def load(self) -> None:
        """Connect to the cluster, upload the model's files, and have the workers load them."""
        worker_pool, model_bundle = self._upload_model()
        worker_pool.load_model(model_bundle)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Distribute `requests` over the workers in batches; yield each index and reply."""
        worker_pool, model_bundle = self._upload_model()
        max_batch_size = _MAX_GPU_BATCH_SIZE if worker_pool.uses_gpus else _MAX_CPU_BATCH_SIZE
        index_batches = partition_requests(requests, worker_pool.worker_count, max_batch_size)
        request_batches = [[requests[index] for index in indices] for indices in index_batches]
        for batch_index, replies in worker_pool.generate_batches(model_bundle, request_batches):
            yield from zip(index_batches[batch_index], replies, strict=True)

    def _upload_model(self) -> tuple[WorkerPool, ModelBundle]:
        """Upload the model's files to Ray's object store; return the worker pool and a spec.

        The spec has what a worker needs to load the model: its name, file references, dtype,
        device, reasoning options and required library versions.
        """
        from ubench_tasks.targets.ray.pool import get_worker_pool
        from ubench_tasks.targets.ray.worker import ModelBundle

        worker_pool = get_worker_pool(self._cluster_address, self._cores_per_worker)
        model_bundle = ModelBundle(
            name=self.name,
            chunks_by_role=worker_pool.upload_files(self.files.list_by_role()),
            dtype=self._dtype,
            device=self._device,
            driver_versions=get_library_versions(),
            reasoning=self.reasoning,
        )
        return worker_pool, model_bundle


def partition_requests(
    requests: Sequence[Request], worker_count: int, max_batch_size: int
) -> list[list[int]]:
    """Return the indices of `requests` in batches of at most `max_batch_size`, largest first.

    The size aims at two batches for each of `worker_count` workers, but not below 16. Requests that
    differ only in their last message share a batch, unless they fill several.
    """
    even_size = ceil(len(requests) / worker_count / _BATCHES_PER_WORKER)
    batch_size = min(max(even_size, _MIN_BATCH_SIZE), max_batch_size)
    sorted_indices = sorted(range(len(requests)), key=lambda index: requests[index].messages)
    batches: list[list[int]] = [[]]
    for _, prefix_group in groupby(sorted_indices, lambda index: requests[index].messages[:-1]):
        group_indices = list(prefix_group)
        slice_count = ceil(len(group_indices) / batch_size)
        slice_size = ceil(len(group_indices) / slice_count)
        for slice_start in range(0, len(group_indices), slice_size):
            if len(batches[-1]) + slice_size > batch_size:
                batches.append([])
            batches[-1] += group_indices[slice_start : slice_start + slice_size]
    return sorted(batches, key=len, reverse=True)
