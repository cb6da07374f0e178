"""The cache actor: replies by request, identical calls in flight joined, and the record of what was paid.

It runs on a thread of its own, since a sync SDK call made on the host's loop must be answered while that loop
stands still. One serves all the searches of an Engine.
"""

from __future__ import annotations

import asyncio
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass, field

import anyio

from rolecast.actors.channel import Channel
from rolecast.core.calls import Call, Reply
from rolecast.core.errors import StoreError
from rolecast.intercept.ports import Caller, Lead
from rolecast.store.database import Database
from rolecast.store.records import SearchRow


@dataclass(frozen=True, slots=True)
class Lookup:
    """See `Ledger.lookup`. If the store cannot be read, `failed` is told and the caller leads."""

    key: bytes
    caller: Caller
    answer: Future[Reply | Lead]
    failed: Callable[[StoreError], None]


@dataclass(frozen=True, slots=True)
class Store:
    """See `Ledger.record`."""

    search: SearchRow
    call: Call
    lead: Lead | None
    reply: Reply | None
    answer: Future[None]
    failed: Callable[[StoreError], None]


@dataclass(frozen=True, slots=True)
class Abandon:
    """See `Ledger.abandon`."""

    lead: Lead


@dataclass(frozen=True, slots=True)
class _Flush:
    answer: Future[None]


@dataclass(slots=True)
class _Flight:
    lead: Lead
    leader: Caller
    joined: list[Lookup] = field(default_factory=list)


class Cache:
    """`send` is safe from any thread, and every future is resolved, after `close` too."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._flights: dict[bytes, _Flight] = {}
        self._tickets = itertools.count(1)
        self._inbox = Channel[Lookup | Store | Abandon | _Flush]()
        self._lock = threading.Lock()
        self._closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="rolecast-cache", daemon=True)
        Context().run(self._thread.start)

    def send(self, message: Lookup | Store | Abandon | _Flush) -> None:
        """Hand the actor a message."""
        with self._lock:
            if not self._closed:
                self._loop.call_soon_threadsafe(self._inbox.send, message, context=Context())
                return
        if isinstance(message, Lookup):
            _resolve(message.answer, Lead(message.key, 0))
        elif isinstance(message, Store | _Flush):
            _resolve(message.answer, None)

    async def flushed(self) -> None:
        """Return once all that was sent before is committed."""
        self.send(flush := _Flush(Future()))
        await asyncio.wrap_future(flush.answer)

    async def close(self) -> None:
        """Commit what was sent, and end the thread."""
        with self._lock:
            self._closed = True
            self._loop.call_soon_threadsafe(self._inbox.close)
        while self._thread.is_alive():
            await anyio.sleep(0.001)

    def _serve(self) -> None:
        try:
            self._loop.run_until_complete(self._run())
        finally:
            self._inbox.discard()
            self._loop.close()

    async def _run(self) -> None:
        async for batch in self._inbox:
            # Writes go first, so that a look-up finds a reply that came with it.
            await self._store([message for message in batch if isinstance(message, Store)])
            for message in batch:
                if isinstance(message, Abandon):
                    self._land(message.lead, None)
                elif isinstance(message, _Flush):
                    _resolve(message.answer, None)
            await self._look_up([message for message in batch if isinstance(message, Lookup)])
            batch.clear()
        for flight in self._flights.values():
            for lookup in flight.joined:
                _resolve(lookup.answer, Lead(lookup.key, 0))

    async def _store(self, stores: list[Store]) -> None:
        try:
            await self._database.add_payments((store.search, store.call) for store in stores)
            await self._database.add_replies((s.lead.key, s.reply) for s in stores if s.lead and s.reply)
        except StoreError as error:
            for store in stores:
                store.failed(error)
        for store in stores:
            _resolve(store.answer, None)
            if store.lead:
                self._land(store.lead, store.reply)

    async def _look_up(self, lookups: list[Lookup]) -> None:
        try:
            found = await self._database.replies(list({lookup.key for lookup in lookups} - self._flights.keys()))
        except StoreError as error:
            found = {}
            for lookup in lookups:
                lookup.failed(error)
        for lookup in lookups:
            if lookup.key in found:
                _resolve(lookup.answer, found[lookup.key])
            else:
                self._join_or_lead(lookup)

    def _join_or_lead(self, lookup: Lookup) -> None:
        flight, caller = self._flights.get(lookup.key), lookup.caller
        if flight and not (caller.blocking and caller.thread == flight.leader.thread):
            flight.joined.append(lookup)
        elif _resolve(lookup.answer, lead := Lead(lookup.key, next(self._tickets))) and not flight:
            self._flights[lookup.key] = _Flight(lead, caller)

    def _land(self, lead: Lead, reply: Reply | None) -> None:
        """End a flight with a reply, whoever got it; with none, only its leader ends it, and another takes over."""
        flight = self._flights.get(lead.key)
        if flight and (reply or flight.lead == lead):
            del self._flights[lead.key]
            # A blocking caller leads, if there is one: an async caller on its thread could not run.
            for lookup in sorted(flight.joined, key=lambda lookup: not lookup.caller.blocking):
                if reply:
                    _resolve(lookup.answer, reply)
                else:
                    self._join_or_lead(lookup)


def _resolve(future: Future[Reply | Lead] | Future[None], result: Reply | Lead | None) -> bool:
    """Answer a future, unless its caller has given up."""
    if wanted := future.set_running_or_notify_cancel():
        future.set_result(result)  # type: ignore[arg-type]
    return wanted
