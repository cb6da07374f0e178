"""The cache: finds stored replies, makes identical calls in flight share one reply, and records what was paid.

The first call to miss the cache gets the *lead*, and sends the request. Identical calls wait for its reply.

One cache serves all the searches of an Engine. It uses a lock and has no task of its own, since a sync SDK call made on
the application's event loop must be answered while it blocks that loop.
"""

from __future__ import annotations

import hashlib
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from rolecast.calls.ports import Caller, Later, Lead
from rolecast.core.calls import Call, Reply
from rolecast.core.errors import StoreError
from rolecast.core.results import StopReason
from rolecast.store.store import Store
from rolecast.store.writer import SearchWriter

_Failed = Callable[[Any], None]  # is told the store's error


@dataclass(frozen=True, slots=True)
class _Waiter:
    caller: Caller
    answer: Future[Reply | Lead]
    failed: _Failed


@dataclass(slots=True)
class _Flight:
    """The calls that want one reply. It has no `lead` while the store is being asked."""

    waiters: list[_Waiter]
    lead: Lead | None = None
    leader: Caller | None = None


class CacheLedger:
    """One search's `Ledger`. A subclass passes on its warnings and its reasons to stop.

    `error` is the store's first failure, and `unrecorded` are the paid calls that it failed to write.
    """

    def __init__(self, cache: Cache, writer: SearchWriter, caching: bool) -> None:
        self._cache = cache
        self._writer = writer
        self._tenant = writer.search.tenant.encode()
        self._leased = writer.store.shared  # only there can another replica take the search over
        self.caching = caching
        self.error: StoreError | None = None
        self.unrecorded: list[Call] = []

    @property
    def may_spend(self) -> bool:
        return not self._leased or self._writer.lease is None or self._writer.lease.sure

    def lookup(self, key: bytes, caller: Caller) -> Later[Reply | Lead]:
        if self._tenant:  # so that tenants share no reply, stored or in flight
            key = hashlib.sha256(key + self._tenant).digest()
        return self._cache.lookup(key, caller, self._fail)

    def abandon(self, lead: Lead) -> None:
        self._cache.end_flight(lead, None)

    def record(self, call: Call, lead: Lead | None = None, reply: Reply | None = None) -> Later[None]:
        """If the store cannot be written, the calls that joined still get the reply."""
        transaction = self._writer.add_payment(call, lead.key if lead else None, reply)
        if transaction is None or transaction.done():
            self._recorded(call, lead, reply, transaction)
            return None
        answer = Future[None]()
        transaction.add_done_callback(partial(self._recorded, call, lead, reply))
        transaction.add_done_callback(lambda _: _resolve(answer, None))
        return answer

    def warn(self, message: str) -> None:
        """Does nothing. A subclass passes the warning on."""

    def halt(self, reason: StopReason, detail: str) -> None:
        """Does nothing. A subclass stops its search."""

    def _recorded(self, call: Call, lead: Lead | None, reply: Reply | None, ended: Future[Any] | None) -> None:
        if ended is not None and (error := ended.exception()):
            self.unrecorded.append(call)
            self._fail(error)
        if lead:
            self._cache.end_flight(lead, reply)

    def _fail(self, error: Any) -> None:
        self.error = self.error or error
        self.halt("stopped", str(error))


class Cache:
    """Its methods are safe from any thread.

    A caller may hold its meter's lock. So that two searches cannot deadlock, a caller answers only itself, and any
    other is answered from the store's thread.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._flights: dict[bytes, _Flight] = {}
        self._tickets = itertools.count(1)
        self._lock = threading.Lock()

    def lookup(self, key: bytes, caller: Caller, failed: _Failed) -> Later[Reply | Lead]:
        """As `Ledger.lookup`. If the store cannot be read, `failed` is told and the caller leads."""
        with self._lock:
            if flight := self._flights.get(key):
                if _would_deadlock(caller, flight):
                    return Lead(key, 0)
                flight.waiters.append(waiter := _Waiter(caller, Future(), failed))
                return waiter.answer
            found: Later[Reply | None] = self._store.look_up(key)
            if isinstance(found, Future) and found.done() and not found.exception():
                found = found.result()
            if found is None:
                return self._lead(key, self._flights.setdefault(key, _Flight([])), caller)
            if isinstance(found, Reply):
                self._store.landed(key)
                return found
            self._flights[key] = _Flight([waiter := _Waiter(caller, Future(), failed)])
        found.add_done_callback(partial(self._looked_up, key, waiter))
        return waiter.answer

    def end_flight(self, lead: Lead, reply: Reply | None) -> None:
        """Give the calls that joined `lead` its reply. With none, the lead passes to one of them."""
        self._land(lead.key, lead, reply)

    def _lead(self, key: bytes, flight: _Flight, caller: Caller) -> Lead:
        flight.leader = caller
        flight.lead = Lead(key, next(self._tickets))
        return flight.lead

    def _looked_up(self, key: bytes, asker: _Waiter, found: Future[Reply | None]) -> None:
        if error := found.exception():
            asker.failed(error)
        self._land(key, None, None if error else found.result(), asker)

    def _land(self, key: bytes, lead: Lead | None, reply: Reply | None, asker: _Waiter | None = None) -> None:
        """End a flight with a reply, whoever got it. With none, only its `lead` ends it, and a waiter takes over."""
        answers: list[tuple[_Waiter, Reply | Lead]] = []
        with self._lock:
            flight = self._flights.get(key)
            if not flight and asker:  # its reply came another way meanwhile
                self._store.landed(key)
            if not flight or not (reply or flight.lead == lead):
                return
            if not flight.waiters:
                del self._flights[key]
                self._store.landed(key)
                return
            # A blocking caller leads, if there is one: an async caller on its thread could not run.
            waiters = sorted(flight.waiters, key=lambda waiter: not waiter.caller.blocking)
            if reply:
                del self._flights[key]
                self._store.landed(key)
            flight.waiters = []
            flight.leader = None
            for waiter in waiters:
                if reply or _would_deadlock(waiter.caller, flight):
                    answers.append((waiter, reply or Lead(key, 0)))
                elif flight.leader:
                    flight.waiters.append(waiter)
                else:
                    answers.append((waiter, self._lead(key, flight, waiter.caller)))
        for waiter, answer in answers:
            if waiter is asker:
                self._answer(waiter, answer)
            else:
                self._store.soon(partial(self._answer, waiter, answer))

    def _answer(self, waiter: _Waiter, answer: Reply | Lead) -> None:
        if not _resolve(waiter.answer, answer) and isinstance(answer, Lead):
            self.end_flight(answer, None)


def _would_deadlock(caller: Caller, flight: _Flight) -> bool:
    return caller.blocking and flight.leader is not None and caller.thread == flight.leader.thread


def _resolve(future: Future[Any], result: object) -> bool:
    """Answer a future, unless its caller has given up."""
    if wanted := future.set_running_or_notify_cancel():
        future.set_result(result)
    return wanted
