"""This process's connection to Ray. There can be only one, so searches share it, and the last to leave ends it."""

from __future__ import annotations

import logging
import os
import socket
import threading
from collections.abc import Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import ray

from rolecast.core.errors import ConfigError, RolecastError

_REACH_S = 10.0
_NICENESS = "RAY_worker_niceness"

_lock = threading.Lock()
_users = 0
_ours = ExitStack()
_address: str | None = None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Ray is initialised within this block. Entering and leaving it may each block for seconds."""
    global _users
    with _lock:
        if not ray.is_initialized():
            _connect(address or os.environ.get("RAY_ADDRESS") or "local")
        elif address and not _is_current(address):
            raise ConfigError(
                f"This process is already connected to a Ray cluster, and not by the address {address!r}. "
                "Use RayRunner() to run on that cluster, or call ray.shutdown() first."
            )
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _ours.close()


@contextmanager
def held() -> Iterator[None]:
    """The host cannot shut Ray down within this block, and the block is refused if it has.

    Every call to Ray goes in one, since a call that finds no connection would start a new Ray.
    """
    from ray._private import worker

    with getattr(worker, "_connect_or_shutdown_lock", nullcontext()):
        if not ray.is_initialized():
            raise RolecastError("Ray was shut down during the search. Run the search again to carry on.")
        yield


@held()
def fair_share() -> int:
    """How many of the cluster's CPUs each search of this process may take. It blocks."""
    cpus = int(ray.cluster_resources().get("CPU", 0))
    return max(1, -(-cpus // max(1, _users)))


@held()
def living_nodes() -> set[str]:
    """The ids of the nodes that Ray has not given up on. It blocks."""
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]


@contextmanager
def private() -> Iterator[None]:
    """Ray nodes started within this block listen on loopback, and reach nothing else.

    Ray has no options for that. Even with no dashboard and no usage statistics, it starts a dashboard process that
    probes cloud metadata addresses. On Linux it also takes the machine's outward address, whatever it is given.
    """
    from ray._private import node, ray_constants

    with _on_loopback(), ExitStack() as undo:
        for owner, name, value in (
            (os.environ, "RAY_USAGE_STATS_ENABLED", "0"),
            (os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
            # At Ray's own 15, any other program on the machine would starve the agent, and inflate its latency.
            (os.environ, _NICENESS, os.environ.get(_NICENESS, "0")),
            # Under `uv run`, Ray would copy the working folder and build this environment again for each worker.
            (vars(ray_constants), "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        ):
            _override(undo, owner, name, value)
        if hasattr(node.Node, "start_api_server"):
            undo.callback(setattr, node.Node, "start_api_server", node.Node.start_api_server)
            node.Node.start_api_server = _no_dashboard  # type: ignore[method-assign,assignment]
        yield


@contextmanager
def _on_loopback() -> Iterator[None]:
    from ray._private import ray_constants

    with ExitStack() as undo:
        _override(undo, vars(ray_constants), "ENABLE_RAY_CLUSTER", False)
        yield


def _override(undo: ExitStack, owner: MutableMapping[str, Any], name: str, value: object) -> None:
    if name in owner:
        undo.callback(owner.__setitem__, name, owner[name])
    else:
        undo.callback(owner.pop, name, None)
    owner[name] = value


def _no_dashboard(node: object, **options: object) -> None:
    vars(node)["_webui_url"] = ""


def _connect(address: str) -> None:
    global _address
    # Linux kills Ray's processes when the thread that started them ends, so that thread is kept.
    keeper = _ours.enter_context(ThreadPoolExecutor(1, "rolecast-ray"))
    _ours.callback(lambda: keeper.submit(_disconnect).result())
    try:
        keeper.submit(_init, address).result()
    except Exception as error:
        _ours.close()
        cause = str(error).rstrip(".")
        if address == "local":
            raise ConfigError(f"Ray did not start on this machine: {cause}.") from None
        raise ConfigError(
            f"Could not connect to Ray at {address!r}: {cause}. Give the address that `ray start --head` printed, "
            "or leave it and RAY_ADDRESS unset to run on this machine."
        ) from None
    _address = address


def _init(address: str) -> None:
    if address == "local":
        with private():
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        return
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.hostname and url.port:  # Ray itself would go on trying for many minutes
        socket.create_connection((url.hostname, url.port), _REACH_S).close()
    # Ray would swap a loopback address for the machine's outward one, where the cluster may not listen.
    with _on_loopback() if url.hostname in ("127.0.0.1", "::1", "localhost") else nullcontext():
        ray.init(address, logging_level=logging.ERROR)


def _disconnect() -> None:
    global _address
    _address = None
    ray.shutdown()


def _is_current(address: str) -> bool:
    return address in ("auto", _address) or address == ray.get_runtime_context().gcs_address
