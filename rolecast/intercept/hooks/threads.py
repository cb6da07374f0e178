"""Carries the current trial into threads and thread pools, which do not inherit context variables.

Only rolecast's own variables travel, so the agent sees no other change. A pool may serve many evaluations, so its
threads belong to none: the trial goes with each task.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread
from types import ModuleType
from typing import Any

from rolecast.intercept.drivers import sending
from rolecast.intercept.hooks.patching import Patch
from rolecast.intercept.trial import Trial, current, spawned, witness

_Function = Callable[..., Any]
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `threading`, `concurrent.futures.thread` or `multiprocessing.pool`."""
    if module.__name__ == "threading":
        yield Patch(module.Thread, "start", _start)
    elif module.__name__ == "concurrent.futures.thread":
        yield Patch(module.ThreadPoolExecutor, "submit", _submit)
    else:
        yield Patch(module.ThreadPool, "__init__", _outside_trial)
        for name in _POOL_METHODS:
            yield Patch(module.ThreadPool, name, _pool_method)


def _start(original: _Function) -> _Function:
    def start(thread: Any) -> Any:
        if current.get() is not None and thread.ident is None:
            run, own = _carried(thread.run, new_thread=thread), vars(thread).get("run")

            def run_once() -> None:
                # Taking the wrapper off again breaks the cycle that would keep the thread and the trial alive.
                if own is None:
                    vars(thread).pop("run", None)
                else:
                    thread.run = own
                run()

            thread.run = run_once
        return original(thread)

    return start


def _submit(original: _Function) -> _Function:
    unowned = _outside_trial(original)

    def submit(pool: Any, function: _Function, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass that runs tasks in other interpreters pickles them, and a trial cannot go there.
        if current.get() is None or type(pool).__name__ == "InterpreterPoolExecutor":
            return original(pool, function, *args, **kwargs)
        return unowned(pool, _carried(function), *args, **kwargs)

    return submit


def _pool_method(original: _Function) -> _Function:
    def method(pool: Any, func: _Function, *args: Any, **kwargs: Any) -> Any:
        return original(pool, func if current.get() is None else _carried(func), *args, **kwargs)

    return method


def _outside_trial(original: _Function) -> _Function:
    def outside(*args: Any, **kwargs: Any) -> Any:
        with _within(None, None, False, None):
            return original(*args, **kwargs)

    return outside


def _carried(function: _Function, new_thread: Thread | None = None) -> _Function:
    state = current.get(), new_thread or spawned.get(), sending.get() and not new_thread, witness.get()

    def carried(*args: Any, **kwargs: Any) -> Any:
        with _within(*state):
            return function(*args, **kwargs)

    return carried


@contextmanager
def _within(trial: Trial | None, thread: Thread | None, is_sending: bool, onlooker: Any) -> Iterator[None]:
    tokens = current.set(trial), spawned.set(thread), sending.set(is_sending), witness.set(onlooker)
    try:
        yield
    finally:
        current.reset(tokens[0])
        spawned.reset(tokens[1])
        sending.reset(tokens[2])
        witness.reset(tokens[3])
