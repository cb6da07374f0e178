"""The only global state: patches on HTTP clients and threads, in place while any Engine is open or `apply` is in force.

A hook is a module here whose `patches(module)` yields a class, the name of a method, and a wrapt wrapper for it.
Outside a trial and `apply`, a wrapper only calls the original. A client is patched once it has been imported, before
or after the Engine opened, and is never imported for that.
"""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import wrapt

from rolecast.calls.hooks import aiohttp, httpx, tasks, threads, urllib3
from rolecast.calls.hooks.dispatch import unhooked, watching

__all__ = ["installed", "watching"]

_HOOKS = {
    "threading": threads.patches,
    "concurrent.futures.thread": threads.patches,
    "multiprocessing.pool": threads.patches,
    "asyncio": tasks.patches,
    "uvloop": tasks.patches,
    "httpx": httpx.patches,
    "httpx2": httpx.patches,
    "aiohttp": aiohttp.patches,
    "urllib3": urllib3.patches,
}

_lock = threading.RLock()
_users = 0
_applied: dict[ModuleType, list[tuple[type, str, Any]]] = {}


@contextmanager
def installed() -> Iterator[None]:
    """Keep the patches in place. Uses may overlap, on any threads; the last to leave restores every method."""
    global _users
    with _lock:
        _users += 1
    try:
        for name in _HOOKS:
            _watch(name)
            if (module := sys.modules.get(name)) is not None:
                _patch(module)
        yield
    finally:
        with _lock:
            _users -= 1
            while _applied and not _users:
                for owner, method, wrapper in _applied.popitem()[1]:
                    # If another library has since patched over it, both stay: restoring would remove theirs.
                    with suppress(wrapt.WrapperNotOutermostError):
                        wrapt.unwrap_object(owner, method, wrapper, missing_ok=True)


@functools.cache
def _watch(name: str) -> None:
    wrapt.register_post_import_hook(_patch, name)


def _patch(module: ModuleType) -> None:
    importlib.import_module(module.__name__)  # waits, if another thread is still importing it
    with _lock:
        if not _users or module in _applied:
            return
        applied = _applied[module] = []
        try:
            for owner, method, wrapper in _HOOKS[module.__name__](module):
                applied.append((owner, method, wrapt.wrap_function_wrapper(owner, method, wrapper)))
        except Exception as error:  # this may be running inside the agent's own import statement
            unhooked(module.__name__, error)
