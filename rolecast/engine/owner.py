"""Who runs a search. One Engine owns it, by the store's lease; on a shared store, others wait and follow."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio

from rolecast.core.errors import StoreError
from rolecast.core.events import Event
from rolecast.report.feed import Feed
from rolecast.store.leases import Lease
from rolecast.store.relay import POLL_S
from rolecast.store.writer import SearchWriter

T = TypeVar("T")


class Ownership:
    """One run's claim to its search.

    `stop` is called when another process asks for the search to stop, and `cancel` when another has taken it over.
    """

    def __init__(self, writer: SearchWriter, feed: Feed, stop: Callable[[], None], cancel: Callable[[], None]) -> None:
        self._writer = writer
        self._store = writer.store
        self._search = writer.search
        self._relay = writer.store.relay(writer.search)
        self._feed = feed
        self._stop = stop
        self._cancel = cancel
        self._following = anyio.CancelScope()
        self._in_line = False  # from when it first asks for the lease until it is done with the search
        self._stop_asked = False
        self._relayed = 0

    def ask_to_stop(self) -> None:
        """Stop the search, whoever owns it, so that no replica carries on with it."""
        if self._in_line:
            self._stop_asked = True
            self._relay.ask_to_stop()

    def leave(self) -> None:
        """Stop waiting for another owner to let go of the search."""
        self._following.cancel()

    async def acquire(
        self, on_wait: Callable[[], None], on_event: Callable[[Event], None], settled: Callable[[], Awaitable[bool]]
    ) -> bool:
        """Take the search's lease. While another Engine has it, wait, and pass that Engine's events to `on_event`.

        Returns false, with no lease, if the search was asked to stop, if `settled` says that it is finished, or if
        `leave` was called.
        """
        self._in_line = True
        with self._following:
            while not await self._try_lease():
                await self._relay.begun()
                on_wait()
                async for event in self._relay.events():
                    on_event(event)
                if (await self._relay.requests()).stop or await settled():
                    break
            else:
                return True
        self._in_line = False
        return False

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """After `acquire`: do `work`, answer other processes' requests meanwhile, and then release the lease."""
        lease = self._writer.lease
        assert lease
        self._relayed = self._feed.published  # what came before is another owner's
        try:
            await self._writer.take_charge()
            if self._stop_asked:
                self.ask_to_stop()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_heeding, lease)
                try:
                    return await work()
                except Exception as error:  # raised below, where no task group wraps it
                    failure = error
                finally:
                    tasks.cancel_scope.cancel()
            raise failure
        finally:
            self._in_line = False
            with anyio.CancelScope(shield=True):
                await self._heed(lease)
                await self._store.flushed()
                await self._store.release(lease)

    async def _try_lease(self) -> bool:
        with anyio.CancelScope(shield=True):  # if cancelled here, the lease would be renewed and never released
            self._writer.lease = await self._store.acquire(self._search)
        if not (self._writer.lease or self._store.shared):
            raise StoreError(
                f"Another process or Engine is running the same search ({self._search.name}) on the store "
                f"{self._store.location}. Run it again once that has finished, and it will reuse the results."
            )
        return self._writer.lease is not None

    async def _keep_heeding(self, lease: Lease) -> None:
        while not lease.lost:
            await anyio.sleep(POLL_S)
            await self._heed(lease)
        self._cancel()

    async def _heed(self, lease: Lease) -> None:
        # If the store has failed, the search's own writes say so.
        with suppress(StoreError), anyio.CancelScope(shield=True):
            stop_asked, followed = await self._relay.requests()
            if stop_asked:
                self._stop()
            if followed and (events := self._feed.since(self._relayed)):
                self._relayed = self._feed.published
                await self._relay.send(lease, events)
