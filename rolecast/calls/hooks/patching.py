"""Puts the hooks on and takes them off.

A client is patched once it has been imported, before or after the hooks were asked for, and is never imported for that.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

import wrapt

from rolecast.calls.hooks.dispatch import Patch, unhooked

_hooks: dict[str, list[Callable[[ModuleType], Iterable[Patch]]]] = {}
_lock = threading.RLock()
_users = 0
_applied: dict[ModuleType, list[tuple[type, str, Any]]] = {}


def register(patches: Callable[[ModuleType], Iterable[Patch]], *modules: str) -> None:
    """Have `patches` asked for the patches of each of these modules."""
    for name in modules:
        _hooks.setdefault(name, []).append(patches)


@contextmanager
def installed() -> Iterator[None]:
    """Keep the patches in place. Uses may overlap, on any threads; the last to leave restores every method."""
    global _users
    with _lock:
        _users += 1
    try:
        for name in _hooks:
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
def install_for_good() -> ExitStack:
    """Keep the patches in place until this process ends. The cache holds the stack, which must not be collected."""
    stack = ExitStack()
    stack.enter_context(installed())
    return stack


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
            for patches in _hooks[module.__name__]:
                for owner, method, wrapper in patches(module):
                    applied.append((owner, method, wrapt.wrap_function_wrapper(owner, method, wrapper)))
        except Exception as error:  # this may be running inside the agent's own import statement
            unhooked(module.__name__, error)


def _renew_lock() -> None:
    """Another thread may have held it at the moment of a fork."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
