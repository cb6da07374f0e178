"""The only global state: patches on HTTP clients and threads, in place while any Engine is open.

A hook is a module here with `patches(module) -> Iterable[Patch]`, listed in `_HOOKS` under the module that it
patches. It is loaded once that module has been imported, before or after the Engine opened, and never imports it.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from rolecast.intercept.hooks.patching import ImportWatcher, Patch
from rolecast.intercept.hooks.routing import watching

__all__ = ["installed", "watching"]

_HOOKS = {
    "threading": "threads",
    "concurrent.futures.thread": "threads",
    "multiprocessing.pool": "threads",
    "httpx": "httpx",
    "httpx2": "httpx",
    "aiohttp": "aiohttp",
    "urllib3": "urllib3",
}

_lock = threading.RLock()
_users = 0
_applied: dict[ModuleType, list[Patch]] = {}


@contextmanager
def installed() -> Iterator[None]:
    """Keep the patches in place. Uses may overlap, on any threads; the last to leave restores everything."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            sys.meta_path.insert(0, _watcher)
    try:
        for name in _HOOKS:
            if sys.modules.get(name) is not None:
                _hook(importlib.import_module(name))  # which waits, if another thread is still importing it
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                if _watcher in sys.meta_path:
                    sys.meta_path.remove(_watcher)
                while _applied:
                    for patch in _applied.popitem()[1]:
                        patch.undo()


def _hook(module: ModuleType) -> None:
    hook = importlib.import_module(f"{__name__}.{_HOOKS[module.__name__]}")
    with _lock:
        if _users and module not in _applied:
            _applied[module] = list(hook.patches(module))
            for patch in _applied[module]:
                patch.apply()


_watcher = ImportWatcher(_HOOKS, _hook)
