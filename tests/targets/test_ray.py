import os
from collections import Counter
from math import ceil

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray_cluster import kill_node, list_workers, start_ray_cluster
from saved_models import REAL_MODEL, save_adapter

from ubench_tasks import UbenchError, run
from ubench_tasks.records import Message, Request
from ubench_tasks.targets.ray.target import partition_requests


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("ray")
    with start_ray_cluster() as started_cluster:
        del os.environ["RAY_USAGE_STATS_ENABLED"]
        yield started_cluster


def list_outcomes(finished_run):
    return [
        (attempt.case.id, attempt.reply.text, attempt.reply.error, attempt.scores)
        for result in finished_run.results
        for attempt in result.attempts
    ]


@given(st.lists(st.integers(1, 700), min_size=1, max_size=12), st.integers(1, 64))
@pytest.mark.slow
def test_partition_requests_covers_each_once_and_groups_prefixes(group_sizes, worker_count):
    sizes_by_prefix = {
        Message("system", str(index)): size for index, size in enumerate(group_sizes)
    }
    prefixes = [prefix for prefix, size in sizes_by_prefix.items() for _ in range(size)]
    requests = [Request((prefix, Message("user", "?")), 1) for prefix in prefixes]

    batches = partition_requests(requests, worker_count, 256)

    assert sorted(index for batch in batches for index in batch) == list(range(len(requests)))
    assert all(0 < len(batch) <= 256 for batch in batches)
    batch_counts = Counter(
        prefix for batch in batches for prefix in {prefixes[index] for index in batch}
    )
    assert all(batch_counts[prefix] <= ceil(size / 16) for prefix, size in sizes_by_prefix.items())


@pytest.mark.model
@pytest.mark.service
def test_cluster_matches_a_local_run_and_listens_only_on_loopback(cluster):
    address, nodes = cluster
    benchmark_names = ["refill", "listing_search"]

    local_run = run(benchmark_names, REAL_MODEL, limit=16, cache=False)
    cluster_run = run(benchmark_names, REAL_MODEL, ray=address, limit=16, cache=False)

    assert list_outcomes(cluster_run) == list_outcomes(local_run)
    assert [len(list_workers(node)) for node in nodes] == [1, 1]
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening_addresses = {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening_addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.mark.service
def test_leaderboard_reuses_workers_and_fills_the_local_cache(
    cluster, write_benchmark, model_directory, run_cli, tmp_path
):
    address, nodes = cluster
    write_benchmark("ab" * 20, generation={"max_new_tokens": 8})
    model_paths = [model_directory, save_adapter(model_directory, tmp_path / "checkpoint")]
    run("mine", model_directory, ray=address, cache=False)
    original_workers = list(map(list_workers, nodes))

    model_options = [f"--model={model_path}" for model_path in model_paths]
    run_cli("leaderboard", "mine", *model_options, f"--ray={address}")

    assert list(map(list_workers, nodes)) == original_workers
    for model_path in model_paths:
        cached_run = run("mine", model_path)
        assert cached_run["mine"].cached_count == 40
        assert list_outcomes(cached_run) == list_outcomes(run("mine", model_path, cache=False))


@pytest.mark.service
@pytest.mark.parametrize("failure_scope", ["worker", "node"])
def test_cluster_answers_each_request_once_after_a_crash(
    cluster, write_benchmark, model_directory, run_cli, failure_scope
):
    address, nodes = cluster
    progress_counts = []
    killed_workers = []

    def kill_after_first_reply(completed_count, total_count):
        progress_counts.append(completed_count)
        if completed_count == 1:
            killed_workers.extend(list_workers(nodes[1]))
            if failure_scope == "node":
                kill_node(nodes[1])
            else:
                killed_workers[0].kill()

    write_benchmark("ab" * 800, generation={"max_new_tokens": 20})

    cluster_run = run(
        "mine",
        model_directory,
        ray=address,
        cache=False,
        progress=kill_after_first_reply,
        run_id="r",
    )

    assert len(killed_workers) == 1
    assert progress_counts == list(range(1601))
    assert cluster_run["mine"].error_count == 0
    assert list_outcomes(cluster_run) == list_outcomes(run("mine", model_directory, cache=False))
    assert run_cli("show", "r", "--json").json["benchmarks"]["mine"]["replies"] == 1600


def test_ray_option_is_rejected_for_a_function(write_benchmark):
    write_benchmark()
    with pytest.raises(UbenchError, match="--ray does not apply"):
        run("mine", str, ray="127.0.0.1:1")
