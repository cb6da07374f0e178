"""The cache actor: replies by request, identical calls in flight joined, and the record of what was paid.

One serves all the searches of an Engine. It owns the calls in flight under a lock, and has no task: a sync SDK call
made on the host's loop must be answered while that loop stands still.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rolecast.calls.ports import Caller, Later, Lead
from rolecast.core.calls import Call, Reply
from rolecast.store.protocol import Store
from rolecast.store.writer import SearchWriter

Failed = Callable[[Any], None]  # is told the store's error


@dataclass(frozen=True, slots=True)
class _Waiter:
    caller: Caller
    answer: Future[Reply | Lead]
    failed: Failed


@dataclass(slots=True)
class _Flight:
    """The calls that want one reply. It has no `lead` while the store is being asked."""

    waiters: list[_Waiter] = field(default_factory=list)
    lead: Lead | None = None
    leader: Caller | None = None


class Cache:
    """Its methods are those of a `Ledger`, and are safe from any thread.

    A caller may hold its meter's lock, and an answer takes the lock of the meter that waits for it. So that two
    searches cannot deadlock, a caller answers only itself, and any other is answered from the store's thread.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._flights: dict[bytes, _Flight] = {}
        self._tickets = itertools.count(1)
        self._lock = threading.Lock()

    def lookup(self, key: bytes, caller: Caller, failed: Failed) -> Later[Reply | Lead]:
        """If the store cannot be read, `failed` is told and the caller leads."""
        with self._lock:
            if flight := self._flights.get(key):
                if _would_deadlock(caller, flight):
                    return Lead(key, 0)
                flight.waiters.append(waiter := _Waiter(caller, Future(), failed))
                return waiter.answer
            found = self._store.look_up(key)
            if found.done() and not found.exception():
                if reply := found.result():
                    self._store.landed(key)
                return reply or self._lead(key, self._flights.setdefault(key, _Flight()), caller)
            self._flights[key] = _Flight([waiter := _Waiter(caller, Future(), failed)])
        found.add_done_callback(partial(self._looked_up, key, waiter))
        return waiter.answer

    def abandon(self, lead: Lead) -> None:
        self._land(lead.key, lead, None)

    def record(
        self, writer: SearchWriter, call: Call, lead: Lead | None, reply: Reply | None, failed: Failed
    ) -> Later[None]:
        """If the store cannot be written, `failed` is told, and the calls that joined still get the reply."""
        transaction = writer.add_payment(call, lead.key if lead else None, reply)
        answer = None if transaction.done() else Future[None]()

        def committed(ended: Future[Any]) -> None:
            if error := ended.exception():
                failed(error)
            if lead:
                self._land(lead.key, lead, reply)
            if answer:
                _resolve(answer, None)

        transaction.add_done_callback(committed)
        return answer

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
            # A blocking caller leads, if there is one: an async caller on its thread could not run.
            waiters = sorted(flight.waiters, key=lambda waiter: not waiter.caller.blocking)
            if reply or not waiters:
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
            self.abandon(answer)


def _would_deadlock(caller: Caller, flight: _Flight) -> bool:
    return caller.blocking and flight.leader is not None and caller.thread == flight.leader.thread


def _resolve(future: Future[Any], result: object) -> bool:
    """Answer a future, unless its caller has given up."""
    if wanted := future.set_running_or_notify_cancel():
        future.set_result(result)
    return wanted
