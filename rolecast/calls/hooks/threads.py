"""Carries the current trial, and what tells a call's role, into threads and thread pools.

They do not inherit context variables. Only rolecast's own travel, so the agent sees no other change. A pool may serve
many evaluations, so its threads belong to none: the trial goes with each task.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from functools import partial
from types import ModuleType
from typing import Any

from rolecast.calls.drivers import sending
from rolecast.calls.hooks.dispatch import Patch, starters
from rolecast.calls.hooks.workers import SpawnedWork, workers
from rolecast.calls.roles.deployed import in_force
from rolecast.calls.roles.marks import marked
from rolecast.calls.roles.stack import run_job, thread_starters
from rolecast.calls.roles.steering import chosen, steerings
from rolecast.calls.trial import current, spawned, witness

_Function = Callable[..., Any]
_State = dict[ContextVar[Any], Any]
_for_pool = ContextVar("rolecast_for_pool", default=False)  # a thread that starts now is a pool's
_NOBODY: _State = {current: None, spawned: None, sending: False, witness: None}
_NOBODY |= {marked: (), chosen: {}, thread_starters: (), workers: (), _for_pool: False}
_POOL: _State = _NOBODY | {_for_pool: True}
POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `threading`, `concurrent.futures.thread` or `multiprocessing.pool`."""
    if module.__name__ == "threading":
        yield module.Thread, "start", _start
    elif module.__name__ == "concurrent.futures.thread":
        yield module.ThreadPoolExecutor, "submit", _hand_over
    else:
        yield module.ThreadPool, "__init__", unowned
        for name in POOL_METHODS:
            yield module.ThreadPool, name, _hand_over


def _start(original: _Function, thread: Any, args: Any, kwargs: Any) -> Any:
    if (current.get() is not None or in_force.deployments) and thread.ident is None and not _for_pool.get():
        begun: _State = {spawned: current.get() and thread, sending: False, thread_starters: starters()}
        if (trial := current.get()) is not None:
            begun[workers] = SpawnedWork(trial, thread).with_ancestors()
        run = partial(within, _state() | begun, thread.run)
        own = vars(thread).get("run")

        def run_once() -> None:
            # Taking the wrapper off again breaks the cycle that would keep the thread and the trial alive.
            if own is None:
                vars(thread).pop("run", None)
            else:
                thread.run = own
            run()

        thread.run = run_once
    return original(*args, **kwargs)


def _hand_over(original: _Function, pool: Any, args: Any, kwargs: Any) -> Any:
    # A subclass that runs tasks in other interpreters pickles them, and a trial cannot go there.
    if (current.get() is None and not in_force.deployments) or type(pool).__name__ == "InterpreterPoolExecutor":
        return original(*args, **kwargs)
    function, *rest = args or [kwargs.pop("func")]
    return unowned(original, pool, (partial(within, _state(), run_job, starters(), function), *rest), kwargs)


def unowned(original: _Function, pool: Any, args: Any, kwargs: Any) -> Any:
    """A wrapper within which any thread or process that starts belongs to no evaluation, role or run."""
    # The package's docstring says why this is done in a copy of the context.
    return copy_context().run(within, _POOL, original, *args, **kwargs)


def _state() -> _State:
    return {variable: variable.get() for variable in _NOBODY} | {chosen: steerings()}


def within(state: _State, function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call the function with these context variables set."""
    tokens = [variable.set(value) for variable, value in state.items()]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)
