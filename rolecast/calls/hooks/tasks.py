"""Notes which functions and which evaluation started each asyncio task, for the calls that are made in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from types import ModuleType
from typing import Any

from rolecast.calls.drivers import sending
from rolecast.calls.hooks.dispatch import Patch, starters
from rolecast.calls.hooks.workers import SpawnedWork, workers
from rolecast.calls.roles.stack import TASK_STARTERS
from rolecast.calls.trial import current


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `asyncio` or `uvloop`."""
    yield module.Loop if module.__name__ == "uvloop" else module.BaseEventLoop, "create_task", _create_task


def _create_task(original: Callable[..., Any], loop: Any, args: Any, kwargs: Any) -> Any:
    frames = starters()
    if (trial := current.get()) is None or sending.get():
        task = original(*args, **kwargs)
    else:
        worker = SpawnedWork(trial)
        context = copy_context()  # the package's docstring says why the caller's own is not changed
        context.run(workers.set, worker.with_ancestors())
        task = context.run(original, *args, **kwargs)
        worker.runs_in(task)
    if frames:
        with suppress(AttributeError):  # a task factory may make anything
            setattr(task, TASK_STARTERS, frames)
    return task
