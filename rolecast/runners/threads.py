"""A search's own threads for sync code: as many as there are jobs, so that the slots are the only limit.

Neither ready-made pool will do. `ThreadPoolExecutor` joins its threads at exit, so one agent that hangs past its
timeout would keep the host from ever ending. anyio's threads belong to the host's loop and cannot be ended, so each
search would leave hundreds behind.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


class Threads:
    """Made and used on one event loop, which alone touches its state."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._unfinished: set[asyncio.Future[Any]] = set()
        self._count = 0
        self._one_ended = anyio.Event()

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function` in a thread, in the caller's context. Cancelling abandons it: a thread cannot be stopped."""
        if len(self._unfinished) >= self._count:
            try:
                # In an empty context, so that the thread belongs to no evaluation.
                Context().run(Thread(target=self._work, name="rolecast-worker", daemon=True).start)
                self._count += 1
            except RuntimeError:  # the system has no more threads to give, and the job waits for a busy one
                if not self._count:
                    raise
        context = copy_context()
        if sniffio := sys.modules.get("sniffio"):  # under anyio.run, it would say that a loop runs in the thread too
            context.run(sniffio.current_async_library_cvar.set, None)
        future: asyncio.Future[T] = self._loop.create_future()
        self._unfinished.add(future)
        self._jobs.put((future, partial(context.run, function, *args)))
        return future

    @property
    def abandoned(self) -> bool:
        """Whether a thread is still running code whose caller has given up."""
        return any(job.cancelled() for job in self._unfinished)

    async def close(self, patience_s: float = 0.0) -> None:
        """End the threads. Those still in an abandoned job get `patience_s`, and then end whenever it does."""
        for _ in range(self._count):
            self._jobs.put(None)
        with anyio.move_on_after(patience_s):
            await self._until(lambda: not self._count)
        await self._until(lambda: self._count <= len(self._unfinished))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._one_ended = anyio.Event()
            await self._one_ended.wait()

    def _work(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while self._run_next():
                pass
            self._loop.call_soon_threadsafe(self._join, current_thread())

    def _run_next(self) -> bool:
        if (job := self._jobs.get()) is None:
            return False
        future, call = job
        try:
            result = None if future.cancelled() else call()
        except BaseException as error:
            self._loop.call_soon_threadsafe(self._deliver, future, None, error)
        else:
            self._loop.call_soon_threadsafe(self._deliver, future, result, None)
        return True

    def _deliver(self, future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
        self._unfinished.remove(future)
        if future.done():
            return
        if isinstance(error, StopIteration):  # which a future refuses to carry
            carried = RuntimeError("the function raised StopIteration")
            carried.__cause__ = error
            future.set_exception(carried)
        elif error is not None:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _join(self, thread: Thread) -> None:
        thread.join()  # which has nothing left to do but return
        self._count -= 1
        self._one_ended.set()
