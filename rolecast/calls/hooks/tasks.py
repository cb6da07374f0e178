"""Notes which functions started each asyncio task, so that a call made in it is known to be beneath them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from rolecast.calls.hooks.routing import Patch, starters
from rolecast.calls.roles.stack import TASK_STARTERS


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `asyncio` or `uvloop`."""
    yield module.Loop if module.__name__ == "uvloop" else module.BaseEventLoop, "create_task", _create_task


def _create_task(original: Callable[..., Any], loop: Any, args: Any, kwargs: Any) -> Any:
    frames = starters()
    task = original(*args, **kwargs)
    if frames:
        with suppress(AttributeError):  # a task factory may make anything
            setattr(task, TASK_STARTERS, frames)
    return task
