"""The executor's tasks, of which there may be thousands at once.

They are not children of a task group. anyio walks a task's chain of cancel scopes at every checkpoint, and the agent's
HTTP client has many, so a short chain makes every call cheaper. Fewer objects are kept alive for each task, too.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, Self

import anyio


class Tasks:
    """Like a task group, its `async with` block ends only when all of its tasks have.

    `scopes` are the cancel scopes around the work in flight, which the tasks add and remove themselves. If the block is
    cancelled or raises, they are cancelled. `failed` is told of any exception that ends a task.
    """

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        self.scopes: set[anyio.CancelScope] = set()
        self._failed = failed
        self._running: set[asyncio.Task[None]] = set()
        self._forget, self._no_context = self._ended, Context()  # made once, and not for each task

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._running:
                await asyncio.wait(self._running)
        finally:
            with anyio.CancelScope(shield=True):
                await self._abort()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in a new task, made by the host's task factory, in a copy of the caller's context."""
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget, context=self._no_context)

    def cancel(self) -> None:
        """Cut short the work in flight. The tasks go on to hand in what they have."""
        for scope in self.scopes:
            scope.cancel()

    async def _abort(self) -> None:
        while self._running:
            self.cancel()
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.remove(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._failed(error)
