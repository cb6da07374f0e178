"""The user's handle on a search. The work runs in a task of its own, so the user's exceptions pass unwrapped."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from types import TracebackType
from typing import Any, Self

import anyio

from rolecast.core.errors import RolecastError
from rolecast.core.events import Event
from rolecast.engine.plan import Plan
from rolecast.engine.recall import specify
from rolecast.engine.results import Results
from rolecast.engine.run import SearchRun, Shared
from rolecast.runners.threads import Threads

_THREAD_PATIENCE_S = 3.0


class Search:
    """One search. `Engine.search` makes it, `async with` starts it, and `async for` gives its events.

    Leaving the block ends the search, and every finished evaluation is kept. If you leave it normally, the evaluations
    under way finish first. If an exception or a cancellation leaves it, they are cut short and no further call is sent.
    """

    def __init__(self, shared: Callable[[], Shared], plan: Plan, running: list[Search]) -> None:
        self._shared, self._plan, self._running = shared, plan, running
        self._run: SearchRun | None = None
        self._task: asyncio.Task[None] | None = None
        self._id = ""
        self._outcome: Results | BaseException | None = None
        self._stopped = self._cancelled = self._delivered = False

    @property
    def id(self) -> str:
        """Names the search in events, logs and the store. Its resumes have the same one."""
        self._entered()
        return self._id

    async def __aenter__(self) -> Self:
        if self._task:
            raise RolecastError("A Search runs once. To resume it, call engine.search(...) again.")
        self._ready, self._ended, self._turn = anyio.Event(), anyio.Event(), anyio.Event()
        # A task group would tie the search to the task that entered it, and wrap that task's own exceptions.
        self._task = asyncio.create_task(self._main(self._shared()), name="rolecast-search")
        self._running.append(self)
        try:
            await self._ready.wait()
        except BaseException:
            await self._close(cancel=True)
            raise
        if isinstance(self._outcome, BaseException):
            await self.results()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._close(cancel=error is not None)
        if error is None and not self._delivered:
            await self.results()  # an error that nobody asked about must not pass in silence

    def __aiter__(self) -> AsyncIterator[Event]:
        """The events, from `started` to `finished`. Each loop gets its own copy, and none can slow the search."""
        return self._entered().feed.subscribe()

    async def results(self) -> Results:
        """Wait for the search to end. Cancelling this wait does not stop it.

        A search that its budget, the provider or a failing agent ended still has results: see `stop_reason`.
        """
        if not self._task:
            self._entered()
        await self._ended.wait()
        self._delivered = True
        if isinstance(self._outcome, Results):
            return self._outcome
        raise self._outcome or RolecastError("The search has no outcome.")

    def stop(self) -> _Stopping:
        """Start no more evaluations, and let those under way finish. You may await this call to get the results.

        On PostgreSQL, this stops the search on whichever replica runs it. Leaving the `async with` block ends only this
        replica's part, and another replica that has started the same search then takes over.
        """
        if self._run:
            self._run.stop_everywhere()
            self._turn.set()
        self._stopped = True
        return _Stopping(self)

    def _leave(self) -> None:
        self._stopped = True
        if self._run:
            self._run.stop()
            self._turn.set()

    def _entered(self) -> SearchRun:
        if not self._run:
            raise RolecastError("The search has not started. Use it as: async with engine.search(...) as search.")
        return self._run

    async def _close(self, *, cancel: bool) -> None:
        assert self._task
        try:
            if not cancel:
                self._leave()
                await self._ended.wait()
        finally:
            if not self._task.done():
                self._leave()
                self._cancelled = not self._ended.is_set()
                if self._run and self._cancelled:
                    self._run.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([self._task])

    async def _main(self, shared: Shared) -> None:
        threads = Threads()
        try:
            identity, spec = await threads.run(specify, self._plan, shared.prices)
            await shared.store.adopt(spec, identity.names_in)
            row = await shared.store.find_search(spec, fresh=self._plan.fresh)
            self._id, self._run = row.name, SearchRun(shared, self._plan, identity, spec, row, threads)
            if self._stopped:
                self._run.stop()
            self._outcome = await (
                self._run.execute(self._ready.set) if await self._take_turn() else self._run.stand_down()
            )
        except Exception as error:
            self._outcome = error
        finally:
            if self._run:
                self._run.discard()
            try:
                await threads.close(_THREAD_PATIENCE_S if self._cancelled else 0.0)
            finally:
                self._running.remove(self)
                for twin in self._twins():
                    twin._turn.set()
                self._ready.set()
                self._ended.set()

    async def _take_turn(self) -> bool:
        """The same search twice at once would pay twice, so the later one waits. False if it is stopped first."""
        self._running.remove(self)
        self._running.append(self)
        while any(self._running.index(twin) < self._running.index(self) for twin in self._twins()):
            if self._stopped:
                return False
            self._ready.set()
            await self._turn.wait()
            self._turn = anyio.Event()
        return True

    def _twins(self) -> list[Search]:
        return [other for other in self._running if other is not self and other._id == self._id != ""]


class _Stopping:
    def __init__(self, search: Search) -> None:
        self._search = search

    def __await__(self) -> Generator[Any, None, Results]:
        return self._search.results().__await__()
