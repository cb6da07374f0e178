"""Notes which functions and which evaluation started each asyncio task, for the calls that are made in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import ModuleType
from typing import Any

from rolecast.calls.drivers import sending
from rolecast.calls.hooks.dispatch import Patch, starters
from rolecast.calls.hooks.workers import SpawnedWork, workers
from rolecast.calls.roles.stack import TASK_STARTERS
from rolecast.calls.roles.steering import chosen, steerings
from rolecast.calls.trial import current


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `asyncio` or `uvloop`."""
    yield module.Loop if module.__name__ == "uvloop" else module.BaseEventLoop, "create_task", _create_task


def _create_task(original: Callable[..., Any], loop: Any, args: Any, kwargs: Any) -> Any:
    frames = starters()
    if sending.get():
        task = original(*args, **kwargs)
    elif (trial := current.get()) is not None:
        worker = SpawnedWork(trial)
        task = _with(workers, worker.with_ancestors(), original, args, kwargs)
        worker.runs_in(task)
    elif (steered := steerings()) is not chosen.get():
        task = _with(chosen, steered, original, args, kwargs)
    else:
        task = original(*args, **kwargs)
    if frames:
        with suppress(AttributeError):  # a task factory may make anything
            setattr(task, TASK_STARTERS, frames)
    return task


def _with(variable: ContextVar[Any], value: object, create: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A task in whose context the variable has this value. The package's docstring says why a copy is changed."""
    context = copy_context()
    context.run(variable.set, value)
    return context.run(create, *args, **kwargs)
