"""What the calls of one search share: the cache, the budget, the rate limits, each route's health, and the bill.

It is an object with a lock and not an actor, since a sync SDK call made on the host's loop must be answered while
that loop stands still. `Metering` and `Metered`, in ports.py, state the contracts.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections import Counter
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rolecast.calls.limits.budget import ASSUMED_OUTPUT_TOKENS, Budget
from rolecast.calls.limits.limiter import Limiter, Ticket
from rolecast.calls.limits.quota import Quota
from rolecast.calls.ports import (
    GIVEN_UP,
    LONGEST_CAUSE,
    RENEWED,
    Caller,
    Later,
    Lead,
    Ledger,
    Receipt,
    Setback,
    Skip,
    Target,
)
from rolecast.calls.purse import Claim, Purse
from rolecast.calls.routes import Routes
from rolecast.calls.tariff import Tariff
from rolecast.calls.trouble import Refusal, Route, Trouble
from rolecast.core.calls import Call, Purpose, Reply
from rolecast.core.outcomes import Cell
from rolecast.core.secrets import Secrets
from rolecast.providers.pricing import Prices

_IN_DOUBT_S = 0.25  # nothing wakes a call that waits for its search's lease
_RECHECK_S = 1.0  # a call that waits for money is woken, but asks again this often in case it has become nested
_RECHECKS_PER_S = 500  # and a long line less often


class Meter:
    """Callbacks on the futures that it hands out may run under its lock, so they must not block or call it."""

    def __init__(
        self,
        ledger: Ledger,
        budget: Budget,
        limiter: Limiter,
        prices: Prices,
        secrets: Secrets,
        max_retries: int = 8,
        *,
        traces: bool = False,
        assumed_output_tokens: int = ASSUMED_OUTPUT_TOKENS,
    ) -> None:
        self.ledger = ledger
        self.budget = budget
        self.limiter = limiter
        self.secrets = secrets
        self.max_retries = max_retries
        self.traces = traces
        self.assumed_output_tokens = None if budget.cap_usd is None else assumed_output_tokens
        self._lock = threading.RLock()  # a ledger whose store fails stops the meter from within a call
        self._open: set[MeteredCall] = set()
        self._tariff = Tariff(prices, self.warn)
        self._purse = Purse(budget, self._tariff, self.warn, ledger.halt)
        self._routes = Routes(self._open, self.warn)
        self._in_flight = 0
        self._landing: list[Future[None]] = []
        self._refusal: Skip | None = None
        self._expired: set[bytes] = set()
        self._run = os.urandom(8)

    @property
    def stopped(self) -> bool:
        return self._refusal is not None

    def load_price(self, model: str, provider: str) -> Later[None]:
        with self._lock:
            return self._tariff.load(model, provider)

    def open(self, target: Target) -> MeteredCall:
        for secret in target.credentials:
            self.secrets.add(secret)
        with self._lock:
            self._open.add(call := MeteredCall(self, target))
            self._routes.opened(target)
        return call

    def charge(self, call: Call) -> None:
        with self._lock:
            self.budget.add(call.spent_usd)
            self.ledger.record(call)

    def expire(self, keys: list[bytes]) -> None:
        with self._lock:
            self._expired.update(keys)

    def reject(self, cell: Cell, refusal: Refusal) -> None:
        with self._lock:
            self._routes.note(cell, refusal)

    def warn(self, message: str) -> None:
        self.ledger.warn(self.secrets.redact(message))

    def halt(self, cause: str) -> None:
        cause = self.secrets.redact(cause)[:LONGEST_CAUSE]
        self.stop(("provider", cause))
        self.ledger.halt("provider", cause)

    def refusal(self, cell: Cell) -> Refusal | None:
        """What refused the evaluation of `cell`, which has ended. It is given once."""
        with self._lock:
            return self._routes.refusal(cell)

    def survey(self) -> tuple[Trouble, list[tuple[int, Route]]]:
        """What holds work up now, and the routes that arms have first called since the last survey."""
        with self._lock:
            return self._routes.survey(time.monotonic(), self.limiter.congested), self._routes.news()

    def throttled(self) -> dict[str, int]:
        """How many of this search's calls wait for each model's rate limit."""
        with self._lock:
            return dict(Counter(call.target.model for call in self._open if call.ticket.waiting))

    def give_up(self) -> None:
        """Stop waiting for routes that fail, and bar those that are down."""
        with self._lock:
            self._routes.give_up(time.monotonic())

    def drain(self) -> None:
        """End the calls that wait for a route which has stopped answering."""
        with self._lock:
            self._routes.drain(time.monotonic())

    def stop(self, why: Skip = ("stopped", "The search was stopped.")) -> None:
        """Send no further call. Those that wait give up at once; those already sent finish, and are billed."""
        with self._lock:
            self._refusal = self._refusal or why
            for call in list(self._open):
                call.refuse(why)

    def landed(self) -> Future[None]:
        """Resolves once no call is with a provider."""
        with self._lock:
            self._landing.append(landed := Future[None]())
            self._count_in_flight(0)
            return landed

    def write_off(self) -> None:
        """Bill each call that is still with a provider at an unknown cost, and heed it no more."""
        with self._lock:
            for call in [call for call in self._open if call.in_flight]:
                call.write_off("unattributed")

    def _count_in_flight(self, change: int) -> None:
        self._in_flight += change
        while self._landing and not self._in_flight:
            _resolve(self._landing.pop(), None)


class MeteredCall:
    """What one call holds of its meter: a lead in the cache, a place under the rate limit, and a reservation."""

    def __init__(self, meter: Meter, target: Target) -> None:
        self._meter = meter
        self.target = target
        self._alarm = _Alarm()
        self.ticket = Ticket(target.route, target.input_tokens, self._alarm.ring, target.cache_reads_exempt)
        self.in_flight = False
        self.failures = 0
        self._claim = Claim(target, self._alarm.ring)
        self._joined: tuple[Future[Reply | Lead], Future[Reply | None]] | None = None  # the ledger's future, and ours
        self._lead: Lead | None = None
        self._renewed = False
        self._unreleased = False  # it has asked to be admitted since it last gave everything back
        self._committed: Later[None] = None
        self._refusal: Skip | None = None
        self._admitted_at = 0.0

    def look_up(self, key: bytes | None, caller: Caller) -> Later[Reply | None]:
        meter = self._meter
        with meter._lock:
            self._leave_cache()
            if key is None or not meter.ledger.caching or self._refusal or meter.stopped:
                return None
            self._renewed = key in meter._expired
            answer = meter.ledger.lookup(hashlib.sha256(key + meter._run).digest() if self._renewed else key, caller)
            if not isinstance(answer, Future):
                return self._found(answer)
            self._joined = answer, (found := Future[Reply | None]())
            answer.add_done_callback(self._found_later)
            return found

    def admit(self, caller: Caller, nested: bool) -> float | Skip | None:
        meter = self._meter
        with meter._lock:
            if refusal := meter._refusal or meter._routes.barred(self.target) or self._refusal:
                return refusal
            self._alarm.rung = False
            self._unreleased = True
            if not meter.ledger.may_spend:
                self.release()
                return _IN_DOUBT_S
            self.ticket.thread = caller.thread
            answer = meter._purse.reserve(self._claim, lambda: nested or (caller.blocking and self._holds_up_all()))
            if answer == "wait":
                meter.limiter.release(self.ticket)  # its place in the queue would hold up other searches
                return _RECHECK_S + meter._purse.waiting(self._claim) / _RECHECKS_PER_S
            if answer is not None:
                return answer
            wait_s = meter.limiter.acquire(
                self.ticket, blocking=caller.blocking, holds_loop=caller.holds_loop, nested=nested
            )
            if wait_s:
                meter._purse.release(self._claim)
                return wait_s
            self.in_flight = True
            meter._count_in_flight(1)
            self._admitted_at = time.time()
            self._alarm.rung = False  # too late to matter, and it would cut a retry's delay short
            return None

    def woken(self) -> Future[None]:
        return self._alarm.listen()

    def heard(self, status: int, quotas: tuple[Quota, ...], retry_after_s: float | None = None) -> float:
        return self._meter.limiter.heard(self.ticket, status, quotas, retry_after_s)

    def failed(self, setback: Setback) -> None:
        with self._meter._lock:
            setback.cause = self._meter.secrets.redact(setback.cause)
            self._meter._routes.failed(self, setback, time.monotonic())

    def exhausted(self) -> None:
        with self._meter._lock:
            self._meter._routes.exhausted(self, time.monotonic())

    def release(self) -> None:
        meter = self._meter
        with meter._lock:
            meter.limiter.release(self.ticket)
            meter._purse.release(self._claim)
            if self.in_flight:
                self.in_flight = False
                meter._count_in_flight(-1)

    def bill(self, receipt: Receipt) -> Call | None:
        meter = self._meter
        target = self.target
        with meter._lock:
            if not self.in_flight:
                return None
            self.in_flight = self._unreleased = False
            usd, held_usd = meter._purse.pay(self._claim, receipt)
            call = Call(
                target.provider,
                target.model,
                receipt.usage,
                usd,
                receipt.started_at,
                receipt.duration_s,
                receipt.purpose,
                role=target.role,
                finish_reason=receipt.finish_reason,
                held_usd=held_usd,
            )
            meter.limiter.release(self.ticket, receipt.usage if receipt.final else None)
            if receipt.replied:
                meter._routes.replied(target, live=True)
            if receipt.keep is None or self._lead is None:
                self._committed = meter.ledger.record(call)
            else:
                headers, body, notes = receipt.keep
                self._committed = meter.ledger.record(call, self._lead, Reply(headers, body, call, notes))
                self._lead = None
            meter._count_in_flight(-1)
            return call

    def quit(self) -> None:
        with self._meter._lock:
            self.refuse(GIVEN_UP)
            self._leave_cache()

    def close(self) -> Later[None]:
        with self._meter._lock:
            if self in self._meter._open:
                self._meter._open.remove(self)
                self.quit()
                if self._unreleased:
                    self.release()
            return self._committed

    def refuse(self, why: Skip) -> None:
        """Make no further attempt, and wait for no other call's reply."""
        self._refusal = self._refusal or why
        self._withdraw()
        self.wake()

    def wake(self) -> None:
        """Have the caller ask again now."""
        self._alarm.ring()

    def write_off(self, purpose: Purpose) -> None:
        """Close a call whose reply nobody will read. The provider may well finish it, and bill it."""
        since = self._admitted_at
        self.bill(Receipt(purpose, None, None, since, time.time() - since, final=False, ran_on=True))
        self.close()

    def _found(self, answer: Reply | Lead | None) -> Reply | None:
        if not isinstance(answer, Reply):
            self._lead = answer
            return None
        self._meter._routes.replied(self.target, live=False)
        cost_usd = self._meter._tariff.cost(self.target, answer.call.usage, answer.notes.get("model"))
        notes = answer.notes | {RENEWED: ""} if self._renewed else answer.notes
        return Reply(answer.headers, answer.body, replace(answer.call, cost_usd=cost_usd, cached=True), notes)

    def _found_later(self, asked: Future[Reply | Lead]) -> None:
        answer = None if asked.cancelled() or asked.exception() else asked.result()
        with self._meter._lock:
            if self._joined is not None and self._joined[0] is asked:
                found = self._joined[1]
                self._joined = None
                _resolve(found, self._found(answer))
            elif isinstance(answer, Lead):  # withdrawn too late
                self._meter.ledger.abandon(answer)

    def _withdraw(self) -> None:
        if self._joined is not None:
            asked, found = self._joined
            self._joined = None
            asked.cancel()
            _resolve(found, None)

    def _leave_cache(self) -> None:
        self._withdraw()
        if self._lead is not None:
            self._meter.ledger.abandon(self._lead)
            self._lead = None

    def _holds_up_all(self) -> bool:
        return all(call.ticket.thread == self.ticket.thread for call in self._meter._open if call.in_flight)


class _Alarm:
    """Wakes one call. Were its ticket to hold the call itself, each call would be left to the garbage collector.

    The limiter rings without the meter's lock. So `listen` publishes its future before it reads the flag, and `ring`
    does the reverse.
    """

    rung = False
    _listening: Future[None] | None = None  # made only for a call that waits, as a future costs much

    def listen(self) -> Future[None]:
        self._listening = listening = Future[None]()
        if self.rung:
            _resolve(listening, None)
        return listening

    def ring(self) -> None:
        self.rung = True
        if self._listening is not None:
            _resolve(self._listening, None)


def _resolve(future: Future[Any], value: object) -> None:
    with suppress(InvalidStateError):
        future.set_result(value)
