"""A search's own threads for sync code: as many as there are jobs, so that the slots are the only limit.

A general pool wakes a thread and then the loop for every job, which costs more than the rest of an evaluation. Here
a thread wakes the next only when jobs are waiting behind it, and results return to the loop in batches.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


class Threads:
    """Made and used on one event loop. Threads are daemons: one that is stuck does not keep the process alive."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[tuple[asyncio.Future[Any], Context, Callable[..., Any], tuple[Any, ...]]] = deque()
        self._results: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._lock = threading.Lock()
        self._idle: list[threading.Lock] = []
        self._threads: dict[threading.Thread, asyncio.Future[Any] | None] = {}
        self._waking = self._delivering = self._closed = False

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function` in a thread, in the caller's context. Cancelling abandons it: a thread cannot be stopped."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._jobs.append((future, copy_context(), function, args))
        if not self._waking:
            self._wake_one()
        return future

    @property
    def abandoned(self) -> bool:
        """Whether a thread is still running code whose caller has given up."""
        return any(job and job.cancelled() for job in [*self._threads.values()])

    async def close(self, patience_s: float = 0.0) -> None:
        """End the threads. Those still in an abandoned job get `patience_s`, and then end whenever it does."""
        with self._lock:
            self._closed = True
            for gate in self._idle:
                gate.release()
            self._idle.clear()
        deadline = time.monotonic() + patience_s
        while any(t.is_alive() and (not job or time.monotonic() < deadline) for t, job in [*self._threads.items()]):
            await anyio.sleep(0.002)

    def _wake_one(self) -> None:
        with self._lock:
            if self._waking or self._closed:
                return
            self._waking = True
            if self._idle:
                self._idle.pop().release()
                return
            thread = threading.Thread(target=self._work, name="rolecast-worker", daemon=True)
            self._threads[thread] = None
        try:
            Context().run(thread.start)  # so that it belongs to no evaluation
        except RuntimeError:  # the system has no more threads to give, and the job waits for a busy one
            self._waking = False
            if len(self._threads) == 1:
                raise

    def _work(self) -> None:
        me, gate = threading.current_thread(), threading.Lock()
        gate.acquire()
        while True:
            self._waking = False
            while self._run_one(me):
                pass
            with self._lock:
                if self._closed:
                    return
                self._idle.append(gate)
            gate.acquire()

    def _run_one(self, me: threading.Thread) -> bool:
        try:
            future, context, function, args = self._jobs.popleft()
        except IndexError:
            return False
        if self._jobs and not self._waking:
            self._wake_one()
        if future.cancelled():
            return True
        self._threads[me] = future
        try:
            self._results.append((future, context.run(function, *args), None))
        except BaseException as error:
            self._results.append((future, None, error))
        self._threads[me] = None
        if not self._delivering:
            self._delivering = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver)
        return True

    def _deliver(self) -> None:
        self._delivering = False
        while self._results:
            future, result, error = self._results.popleft()
            if future.done():
                continue
            if isinstance(error, StopIteration):  # which a future refuses to carry
                cause, error = error, RuntimeError("the function raised StopIteration")
                error.__cause__ = cause
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)
