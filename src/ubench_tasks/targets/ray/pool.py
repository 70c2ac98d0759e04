"""A pool of Ray workers. Each batch gets its replies exactly once, even if its worker dies."""

import logging
import os
import socket
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray

from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.files.disk import MEGABYTE
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Reply, Request
from ubench_tasks.targets.file_stamps import FileStamp, read_file_stamp
from ubench_tasks.targets.ray.worker import ModelBundle, Worker

_DEFAULT_CORES_PER_WORKER = 4
_FILE_CHUNK_BYTES = 64 * MEGABYTE
_MAX_ATTEMPTS = 3
_CONNECT_TIMEOUT_SECONDS = 10
_SCHEDULING_TIMEOUT_SECONDS = 120
_MAX_ERROR_CHARACTERS = 500

type _ActorHandle = Any
type _ObjectRef = Any


class WorkerPool:
    """One worker for each GPU of the cluster, or else as many as its CPU cores allow."""

    def __init__(self, cores_per_worker: int | None) -> None:
        """Start Ray workers: one per GPU, or else as many as the cluster's CPU cores allow.

        Setting `cores_per_worker` forces CPU workers of that size; the default is at most 4. Raise
        `UbenchError` if no node has enough cores.
        """
        node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        core_counts = [int(resources.get("CPU", 0)) for resources in node_resources]
        gpu_count = sum(int(resources.get("GPU", 0)) for resources in node_resources)
        self.uses_gpus = bool(gpu_count) and not cores_per_worker
        if self.uses_gpus:
            worker_cores = 1
            self.worker_count = gpu_count
        else:
            worker_cores = cores_per_worker or min(
                [_DEFAULT_CORES_PER_WORKER, *filter(None, core_counts)]
            )
            self.worker_count = sum(core_count // worker_cores for core_count in core_counts)
        if not self.worker_count:
            raise UbenchError(
                f"no node of the Ray cluster has {format_count(worker_cores, 'core')}"
            )
        actor_class = ray.remote(num_cpus=worker_cores, num_gpus=int(self.uses_gpus))(Worker)
        self._create_worker = partial(actor_class.remote, worker_cores)
        self._idle_workers: list[_ActorHandle] = []
        self._workers_by_task: dict[_ObjectRef, _ActorHandle] = {}
        self._startup_tasks: set[_ObjectRef] = set()
        self._uploaded_chunks: dict[tuple[Path, FileStamp], list[_ObjectRef]] = {}
        for _ in range(self.worker_count):
            self._start_worker()

    def upload_files(self, paths_by_role: Mapping[str, Path]) -> dict[str, list[_ObjectRef]]:
        """Put files into Ray's object store, and return each one's chunk references by its key.

        `paths_by_role` is keyed by names such as `model/config.json`. An unchanged file of the
        previous call is not uploaded again; that call's other files are released.
        """
        file_keys = {role: (path, read_file_stamp(path)) for role, path in paths_by_role.items()}
        self._uploaded_chunks = {
            (path, file_stamp): self._uploaded_chunks.get((path, file_stamp)) or _upload_file(path)
            for path, file_stamp in file_keys.values()
        }
        return {role: self._uploaded_chunks[file_key] for role, file_key in file_keys.items()}

    def load_model(self, model_bundle: ModelBundle) -> None:
        """Have the workers load `model_bundle`, by sending one empty batch for each."""
        for _ in self.generate_batches(model_bundle, [[]] * self.worker_count):
            pass

    def generate_batches(
        self, model_bundle: ModelBundle, batches: Sequence[Sequence[Request]]
    ) -> Iterator[tuple[int, list[Reply]]]:
        """Run `batches` on Ray workers with `model_bundle`; yield each batch's index and replies.

        They come in completion order. A batch whose worker dies is retried, and gets error replies
        after `_MAX_ATTEMPTS` deaths. An exception in a worker raises `UbenchError`.
        """
        pending_indices = deque(range(len(batches)))
        batch_indices_by_task: dict[_ObjectRef, int] = {}
        failure_counts = Counter[int]()
        while pending_indices or batch_indices_by_task:
            while pending_indices and self._idle_workers:
                worker = self._idle_workers.pop()
                batch_index = pending_indices.popleft()
                task = worker.generate_replies.remote(model_bundle, batches[batch_index])
                self._workers_by_task[task] = worker
                batch_indices_by_task[task] = batch_index
            finished_task = self._wait_for_task()
            replies = self._collect_replies(finished_task)
            if finished_task not in batch_indices_by_task:
                continue  # a worker's start-up, or a batch of an abandoned call
            batch_index = batch_indices_by_task.pop(finished_task)
            if replies is None:
                failure_counts[batch_index] += 1
                if failure_counts[batch_index] < _MAX_ATTEMPTS:
                    pending_indices.append(batch_index)
                    continue
                error_reply = Reply(error=f"{_MAX_ATTEMPTS} Ray workers died on this batch")
                replies = [error_reply] * len(batches[batch_index])
            yield batch_index, replies

    def _start_worker(self) -> None:
        """Create a worker. It becomes idle when the cluster has scheduled it."""
        worker = self._create_worker()
        startup_task = worker.confirm_startup.remote()
        self._workers_by_task[startup_task] = worker
        self._startup_tasks.add(startup_task)

    def _wait_for_task(self) -> _ObjectRef:
        """Return the next task to finish; raise `UbenchError` if no worker can be scheduled."""
        are_all_starting = self._workers_by_task.keys() == self._startup_tasks
        timeout = _SCHEDULING_TIMEOUT_SECONDS if are_all_starting else None
        finished_tasks, _ = ray.wait(list(self._workers_by_task), timeout=timeout)
        if not finished_tasks:
            raise UbenchError(f"the Ray cluster could not schedule a worker within {timeout} s")
        return finished_tasks[0]

    def _collect_replies(self, finished_task: _ObjectRef) -> list[Reply] | None:
        """Return the replies of `finished_task` (none for a start-up), and mark its worker idle.

        If the worker died, start a replacement and return None. If it raised an exception or failed
        to start, discard the cached pool and raise `UbenchError`.
        """
        worker = self._workers_by_task.pop(finished_task)
        is_startup = finished_task in self._startup_tasks
        self._startup_tasks.discard(finished_task)
        try:
            replies = ray.get(finished_task)
        except ray.exceptions.RayError as error:
            if is_startup or isinstance(error, ray.exceptions.RayTaskError):
                get_worker_pool.cache_clear()
                cause = describe_exception(getattr(error, "cause", None) or error)
                raise UbenchError(
                    f"a Ray worker failed: {cause[-_MAX_ERROR_CHARACTERS:]}"
                ) from None
            ray.kill(worker)
            self._start_worker()
            return None
        self._idle_workers.append(worker)
        return list(replies or ())


def _upload_file(path: Path) -> list[_ObjectRef]:
    """Put the file at `path` into the object store in chunks, and return their references."""
    with path.open("rb") as file:
        return list(map(ray.put, iter(partial(file.read, _FILE_CHUNK_BYTES), b"")))


@cache
def get_worker_pool(address: str, cores_per_worker: int | None) -> WorkerPool:
    """Return the cached worker pool on the Ray cluster at `address`, connecting on first use.

    `cores_per_worker` forces CPU workers of that size; with None, GPUs are used if present.
    """
    if not ray.is_initialized():
        _connect_to_cluster(address)
    return WorkerPool(cores_per_worker)


def _connect_to_cluster(address: str) -> None:
    """Connect to the Ray cluster at `address`, and upload this package for the workers.

    Raise `UbenchError` if the address is unreachable or Ray fails to initialize.
    """
    package_directory = Path(__file__).parents[2]
    runtime_env = {"py_modules": [str(package_directory)], "excludes": ["suites", "*.pyc"]}
    try:
        host, _, port = address.rpartition("/")[2].rpartition(":")
        if host:  # Ray itself would retry an unreachable address for minutes
            socket.create_connection(
                (host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS
            ).close()
        ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UbenchError(f"cannot join Ray at {address}: {describe_exception(error)}") from None
