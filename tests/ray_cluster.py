"""A Ray cluster of separate nodes on loopback, with one core each."""

import os
import secrets
from contextlib import contextmanager, suppress

import psutil

# Ray reads these when it is imported.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextmanager
def start_ray_cluster(node_count=2):
    """Start `node_count` nodes, and yield the cluster's address and each node's process."""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        options = {"num_cpus": 1, "object_store_memory": 10**9, "node_ip_address": "127.0.0.1"}
        nodes = [cluster.add_node(include_dashboard=False, **options) for _ in range(node_count)]
        raylet_pids = (node.all_processes["raylet"][0].process.pid for node in nodes)
        yield cluster.address, list(map(psutil.Process, raylet_pids))
    finally:
        ray.shutdown()
        cluster.shutdown()


def kill_node(node):
    """Kill the process `node` and all its descendants."""
    for process in [*node.children(recursive=True), node]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def list_workers(node):
    """Return the processes of our Ray workers under the process `node`."""
    workers = []
    for process in node.children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith("ray::Worker"):
                workers.append(process)
    return workers
