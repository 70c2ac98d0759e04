"""The worker process that executes the server's runs and trials."""

import os
import time
from functools import partial

import pytest

from ubench_tasks.errors import UbenchError
from ubench_tasks.web.catalog import get_choice
from ubench_tasks.web.workers.process import WorkerExitedError, WorkerProcess, report_progress

TIMEOUT = 60


@pytest.fixture
def persistent_worker():
    worker = WorkerProcess(is_persistent=True)
    yield worker
    worker.kill()


def run_task(worker, function, *arguments):
    return worker.submit_task(partial(function, *arguments)).result(TIMEOUT)


@pytest.mark.slow
def test_persistent_worker_survives_errors_and_output(persistent_worker):
    worker_pid = run_task(persistent_worker, os.getpid)
    with pytest.raises(UbenchError, match="model 'absent'"):
        run_task(persistent_worker, get_choice, "model", "absent", {})
    with pytest.raises(RuntimeError, match="EOFError"):
        run_task(persistent_worker, input)
    assert run_task(persistent_worker, os.write, 1, b"not a message\n") == 14
    assert run_task(persistent_worker, os.getpid) == worker_pid


def test_worker_reports_progress_of_current_task(persistent_worker):
    run_task(persistent_worker, report_progress, 2, 5)
    assert persistent_worker.progress == (2, 5)
    run_task(persistent_worker, os.getpid)
    assert persistent_worker.progress == (0, 0)


def test_killed_worker_fails_its_task(persistent_worker):
    future = persistent_worker.submit_task(partial(time.sleep, TIMEOUT))
    persistent_worker.kill()
    with pytest.raises(WorkerExitedError):
        future.result(TIMEOUT)


def test_persistent_worker_exits_during_task_without_server(persistent_worker):
    run_task(persistent_worker, os.getpid)
    persistent_worker.submit_task(partial(time.sleep, 2 * TIMEOUT))
    persistent_worker._task_stream.close()  # As when the server's process dies.
    assert persistent_worker.wait_for_exit(TIMEOUT)


def test_single_task_worker_exits_and_discards_result():
    worker = WorkerProcess(is_persistent=False)
    assert run_task(worker, os.getpid) is None
    assert worker.wait_for_exit(TIMEOUT)
