"""The hooks on child processes and their pools.

Within an evaluation, a child is told to refuse LLM calls (see `children`). Under `apply`, a pool's job takes along what
tells its calls' role, since a forked worker would otherwise keep the role of whichever job caused the fork.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from rolecast.calls.hooks import children
from rolecast.calls.hooks.dispatch import Patch, searched_trial, starters
from rolecast.calls.hooks.patching import install_for_good
from rolecast.calls.hooks.threads import POOL_METHODS, unowned, within
from rolecast.calls.roles.deployed import in_force
from rolecast.calls.roles.marks import marked
from rolecast.calls.roles.stack import Frames, run_job
from rolecast.calls.roles.steering import Steering, chosen, steerings
from rolecast.calls.trial import current

_Function = Callable[..., Any]


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `multiprocessing.process`, `concurrent.futures.process` or `multiprocessing.pool`."""
    if module.__name__ == "multiprocessing.process":
        yield module.BaseProcess, "start", _start
    elif module.__name__ == "concurrent.futures.process":
        yield module.ProcessPoolExecutor, "submit", _hand_over
    else:
        yield module.Pool, "__init__", unowned
        for name in POOL_METHODS:
            yield module.Pool, name, _hand_over


def _start(original: _Function, process: Any, args: Any, kwargs: Any) -> Any:
    if (trial := searched_trial()) is None or "run" in vars(process):
        return original(*args, **kwargs)
    process.run = partial(_refusing_calls, children.parent_for(trial), process.run)
    try:
        return original(*args, **kwargs)
    finally:
        del process.run


def _hand_over(original: _Function, pool: Any, args: Any, kwargs: Any) -> Any:
    trial = searched_trial()
    if (trial is None and not in_force.deployments) or not getattr(pool, "_wrap_exception", True):  # a ThreadPool
        return original(*args, **kwargs)
    function, *rest = args or [kwargs.pop("func")]
    if trial is not None:
        function = partial(_refusing_calls, children.parent_for(trial), function)
    elif (steered := bool(steerings())) or in_force.wanted or marked.get():
        function = partial(_deployed_job, starters(), marked.get(), steered, function)
    return unowned(original, pool, (function, *rest), kwargs)


def _refusing_calls(parent: children.Parent, function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    install_for_good()
    before, children.parent = children.parent, parent
    try:
        return function(*args, **kwargs)
    finally:
        children.parent = before


def _deployed_job(
    frames: Frames, marks: tuple[str, ...], steered: bool, function: _Function, /, *args: Any, **kwargs: Any
) -> Any:
    # A run's own combination cannot follow it to another process, and the default may be the wrong one for it.
    untouched = {deployment: Steering({}) for deployment in in_force.deployments if steered}
    return within({marked: marks, chosen: untouched}, run_job, frames, function, *args, **kwargs)


def _before_fork() -> None:
    if (trial := searched_trial()) is not None:
        children.parent_for(trial)


def _after_fork_in_child() -> None:
    """The child has a copy of the trial, whose meter and store belong to threads that it does not have."""
    if (trial := current.get()) is not None:
        children.parent = children.parent_for(trial) if children.has_folder(trial.meter) else None
        current.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
