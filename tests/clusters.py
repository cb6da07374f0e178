"""A real Ray cluster on loopback, and what agents on it use. Workers import this file, so it imports little."""

import functools
import importlib.util
import logging
import math
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import httpx

HAS_RAY = importlib.util.find_spec("ray") is not None
NO_RAY = "Ray is not installed: pip install '.[ray]'"


@contextmanager
def two_nodes():
    """Two nodes of one CPU each, with this process connected to the first."""
    import ray
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder, ExitStack() as exits:
        exits.enter_context(mock.patch.dict(os.environ, environment(folder)))
        # Tests count on both nodes, so the second keeps its share of jobs however slowly a busy machine starts it.
        exits.enter_context(mock.patch("rolecast.runners.ray.pool._EXPECTED_S", math.inf))
        cluster = Cluster()
        exits.callback(cluster.shutdown)
        exits.callback(ray.shutdown)
        # Ray's own default takes over 20 s to give up on a node.
        checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        add_node(cluster, include_dashboard=False, no_monitor=True, _system_config=checks)
        add_node(cluster)
        connect(cluster)
        yield cluster


def connect(cluster):
    import ray

    from rolecast.runners.ray.cluster import private

    with private():
        ray.init(cluster.address, logging_level=logging.ERROR)


def environment(folder):
    """Keeps Ray's files in `folder`, whose path must be short. Given no token, Ray writes one to the home folder."""
    return {"RAY_TMPDIR": str(folder), "RAY_AUTH_TOKEN": os.urandom(32).hex()}


def add_node(cluster, **more):
    from rolecast.runners.ray.cluster import private

    with private():
        return cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=80 * 2**20, **more)


@functools.cache
def client():
    return httpx.Client(verify=False, limits=httpx.Limits(max_connections=None), timeout=120)


def request(url, model, prompt):
    body = {"model": model, "messages": [{"role": "user", "content": str(prompt)}]}
    return {"url": f"{url}/v1/chat/completions", "json": body}


def ask(url, model, prompt, headers=None):
    return _text(client().post(**request(url, model, prompt), headers=headers))


async def aask(url, model, prompt):
    async with httpx.AsyncClient(verify=False, timeout=120) as own:
        return _text(await own.post(**request(url, model, prompt)))


def _text(response):
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


def mark(folder, name):
    """Tell the test, in whatever process, that this one has come here."""
    Path(folder, f"{name}.{os.getpid()}").touch()


def marks(folder, name="*"):
    """The process of each mark."""
    return [int(path.suffix[1:]) for path in Path(folder).glob(f"{name}.[0-9]*")]


def wait_for(path):
    deadline = time.monotonic() + 200
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.02)


def alive(pid):
    """A process that only waits to be reaped has ended."""
    try:
        os.kill(pid, 0)
        return not os.path.isdir("/proc/self") or Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False
