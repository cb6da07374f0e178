"""A search's own threads for sync code: as many as there are jobs, so that the slots are the only limit.

Neither ready-made pool will do. `ThreadPoolExecutor` joins its threads at exit, so one agent that hangs past its
timeout would keep the host from ever ending. anyio's threads belong to the host's loop and cannot be ended, so each
search would leave hundreds behind.

Waking a thread costs more than most scorers do. So jobs are queued, and one thread at a time is called to the queue. It
calls the next before it starts a job, which may block. Quick jobs are thus done in batches, and their results return
to the loop together.
"""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from threading import Lock, Thread, current_thread
from typing import Any, TypeVar

import anyio

T = TypeVar("T")
_Job = tuple[asyncio.Future[Any], Context, Callable[..., Any], tuple[Any, ...]]


class Threads:
    """Made and used on one event loop, which alone starts threads and resolves futures."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._unfinished: set[asyncio.Future[Any]] = set()
        self._count = 0
        self._one_ended = anyio.Event()
        self._results: deque[tuple[asyncio.Future[Any], object, BaseException | None]] = deque()
        self._results_due = False
        self._lock = Lock()  # guards the four below
        self._jobs: deque[_Job] = deque()
        self._idle: list[Lock] = []  # each idle thread waits to acquire its own
        self._called = False  # a thread is on its way to the queue
        self._closed = False

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function` in a thread, in the caller's context. Cancelling abandons it: a thread cannot be stopped."""
        context = copy_context()
        if sniffio := sys.modules.get("sniffio"):  # under anyio.run, it would say that a loop runs in the thread too
            context.run(sniffio.current_async_library_cvar.set, None)
        future: asyncio.Future[T] = self._loop.create_future()
        with self._lock:
            self._jobs.append((future, context, function, args))
            none_idle = self._call_thread()
        if none_idle:
            self._start_threads()
        self._unfinished.add(future)
        return future

    @property
    def abandoned(self) -> bool:
        """Whether a thread is still running code whose caller has given up."""
        return any(job.cancelled() for job in self._unfinished)

    async def close(self, patience_s: float = 0.0) -> None:
        """End the threads. Those still in an abandoned job get `patience_s`, and then end whenever it does."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()
        with anyio.move_on_after(patience_s):
            await self._until(lambda: not self._count)
        await self._until(lambda: self._count <= len(self._unfinished))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._one_ended = anyio.Event()
            await self._one_ended.wait()

    def _call_thread(self) -> bool:
        """Under the lock: see that a thread will come for the queued jobs. Returns whether one must be started."""
        if self._called or not self._jobs:
            return False
        self._called = True
        if not self._idle:
            return True
        self._idle.pop().release()
        return False

    def _start_threads(self) -> None:
        """At most double their number, since a few may soon have done all that is queued."""
        with self._lock:
            wanted = min(len(self._jobs), max(1, self._count))
            self._called = wanted > 0
        for _ in range(wanted):
            try:
                # In an empty context, so that the thread belongs to no evaluation.
                Context().run(Thread(target=self._work, name="rolecast-worker", daemon=True).start)
            except RuntimeError:  # the system has no more threads to give, and the jobs wait for a busy one
                with self._lock:
                    self._called = False
                    if not self._count:
                        self._jobs.clear()
                        raise
                    if self._idle:
                        self._call_thread()
                return
            self._count += 1

    def _work(self) -> None:
        (alarm := Lock()).acquire()
        was_called = True
        with suppress(RuntimeError):  # the loop has closed
            while job := self._next_job(alarm, was_called):
                self._do(*job)
                job, was_called = None, False  # it may hold much, and the next may be long in coming
            self._loop.call_soon_threadsafe(self._join, current_thread())

    def _next_job(self, alarm: Lock, was_called: bool) -> _Job | None:
        while True:
            with self._lock:
                self._called &= not was_called
                if self._jobs:
                    job = self._jobs.popleft()
                    none_idle = self._call_thread()
                    break
                if self._closed:
                    return None
                self._idle.append(alarm)
            was_called = alarm.acquire()
        if none_idle:
            self._loop.call_soon_threadsafe(self._start_threads)
        return job

    def _do(self, future: asyncio.Future[Any], context: Context, function: Callable[..., Any], args: Any) -> None:
        try:
            self._results.append((future, None if future.cancelled() else context.run(function, *args), None))
        except BaseException as error:
            self._results.append((future, None, error))
        if not self._results_due:
            self._results_due = True
            self._loop.call_soon_threadsafe(self._deliver_all)

    def _deliver_all(self) -> None:
        self._results_due = False
        while self._results:
            self._deliver(*self._results.popleft())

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
