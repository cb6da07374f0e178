"""What the calls of one search share: the cache, the budget, the rate limits and the bill.

It is an object with a lock and not an actor, since a sync SDK call made on the host's loop must be answered while
that loop stands still. `Metering` and `Metered`, in ports.py, state the contracts.
"""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from rolecast.core.calls import Call, Purpose, Reply
from rolecast.core.pricing import Prices
from rolecast.core.secrets import Secrets
from rolecast.intercept.limits.budget import EXHAUSTED, Budget, Reservation, guess_usd
from rolecast.intercept.limits.limiter import Limiter, Ticket
from rolecast.intercept.limits.quota import Quota
from rolecast.intercept.ports import GIVEN_UP, Caller, Later, Lead, Ledger, Receipt, Skip, Target
from rolecast.intercept.tariff import Tariff, no_price

_LONGEST_CAUSE = 600
_IN_DOUBT_S = 0.25  # nothing wakes a call that waits for its search's lease
_RECHECK_S = 1.0  # a call that waits for money is woken, but asks again this often in case it has become nested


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
    ) -> None:
        self.ledger = ledger
        self.budget = budget
        self.limiter = limiter
        self.secrets = secrets
        self.max_retries = max_retries
        self.traces = traces
        self._tariff = Tariff(prices, self.warn)
        self._lock = threading.RLock()  # a ledger whose store fails stops the meter from within a call
        self._open: set[MeteredCall] = set()
        self._short_of_money: dict[MeteredCall, None] = {}
        self._counted: set[str] = set()  # models that have given usage
        self._landing: list[Future[None]] = []
        self._refusal: Skip | None = None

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
        return call

    def charge(self, call: Call) -> None:
        with self._lock:
            self.budget.add(call.spent_usd)
            self.ledger.record(call)

    def warn(self, message: str) -> None:
        self.ledger.warn(self.secrets.redact(message))

    def halt(self, cause: str) -> None:
        cause = self.secrets.redact(cause)[:_LONGEST_CAUSE]
        self.stop(("provider", cause))
        self.ledger.halt("provider", cause)

    def stop(self, why: Skip = ("stopped", "The search was stopped.")) -> None:
        """Send no further call. Those that wait give up at once; those already sent finish, and are billed."""
        with self._lock:
            self._refusal = self._refusal or why
            for call in list(self._open):
                call._withdraw()
                call._wake()

    def landed(self) -> Future[None]:
        """Resolves once no call is with a provider."""
        with self._lock:
            self._landing.append(landed := Future[None]())
            self._freed()
            return landed

    def write_off(self) -> None:
        """Bill each call that is still with a provider at an unknown cost, and heed it no more."""
        with self._lock:
            for call in [call for call in self._open if call.in_flight]:
                call.write_off("unattributed")

    def _freed(self) -> None:
        """A reservation has ended."""
        for call in self._short_of_money:
            call._wake()
        while self._landing and not self.budget.calls_in_flight:
            _resolve(self._landing.pop(), None)


class MeteredCall:
    """What one call holds of its meter: a lead in the cache, a place under the rate limit, and a reservation."""

    def __init__(self, meter: Meter, target: Target) -> None:
        self._meter = meter
        self._target = target
        self._ticket = Ticket(target.host, target.model, target.input_tokens, self._wake)
        self._joined: tuple[Future[Reply | Lead], Future[Reply | None]] | None = None  # the ledger's future, and ours
        self._lead: Lead | None = None
        self._reservation: Reservation | None = None
        self._committed: Later[None] = None
        self._waking: Future[None] | None = None  # made only for a call that waits, as a future costs much
        self._awake = False
        self._given_up = False
        self._admitted_at = 0.0

    @property
    def in_flight(self) -> bool:
        """Whether an attempt is with the provider."""
        return self._reservation is not None

    def look_up(self, key: bytes | None, caller: Caller) -> Later[Reply | None]:
        meter = self._meter
        with meter._lock:
            self._leave_cache()
            if key is None or not meter.ledger.caching or self._given_up or meter.stopped:
                return None
            answer = meter.ledger.lookup(key, caller)
            if not isinstance(answer, Future):
                return self._found(answer)
            self._joined = answer, (found := Future[Reply | None]())
            answer.add_done_callback(self._found_later)
            return found

    def admit(self, caller: Caller, nested: bool) -> float | Skip | None:
        meter = self._meter
        with meter._lock:
            if refusal := meter._refusal or (GIVEN_UP if self._given_up else None):
                return refusal
            self._awake = False
            if not meter.ledger.may_spend:
                meter.limiter.release(self._ticket)
                return _IN_DOUBT_S
            self._ticket.thread = caller.thread
            meter._short_of_money.pop(self, None)
            reservation = self._reserve(caller, nested)
            if reservation == "wait":
                meter.limiter.release(self._ticket)  # its place in the queue would hold up other searches
                meter._short_of_money[self] = None
                return _RECHECK_S
            if not isinstance(reservation, Reservation):
                return reservation
            wait_s = meter.limiter.acquire(
                self._ticket, blocking=caller.blocking, holds_loop=caller.holds_loop, nested=nested
            )
            if wait_s:
                meter.budget.release(reservation)
                return wait_s
            self._reservation = reservation
            self._admitted_at = time.time()
            self._awake = False  # too late to matter, and it would cut a retry's delay short
            return None

    def woken(self) -> Future[None]:
        # The limiter wakes calls without this lock. So the future is published before the flag is read, and `_wake`
        # does the reverse.
        self._waking = waking = Future()
        if self._awake:
            _resolve(waking, None)
        return waking

    def heard(self, status: int, quotas: tuple[Quota, ...], retry_after_s: float | None = None) -> float:
        return self._meter.limiter.heard(self._ticket, status, quotas, retry_after_s)

    def release(self) -> None:
        meter = self._meter
        with meter._lock:
            meter._short_of_money.pop(self, None)
            meter.limiter.release(self._ticket)
            if self._reservation is not None:
                meter.budget.release(self._reservation)
                self._reservation = None
                meter._freed()

    def bill(self, receipt: Receipt) -> Call | None:
        meter = self._meter
        target = self._target
        with meter._lock:
            if self._reservation is None:
                return None
            usd = self._cost_usd(receipt)
            usage = receipt.usage
            call = Call(
                target.provider,
                target.model,
                usage,
                usd,
                receipt.started_at,
                receipt.duration_s,
                receipt.purpose,
                role=receipt.role,
                finish_reason=receipt.finish_reason,
            )
            guess = 0.0 if usd is not None else guess_usd(meter._tariff.rates(target), target.input_tokens)
            meter.budget.settle(self._reservation, usd, guess)
            self._reservation = None
            meter.limiter.release(self._ticket, usage if receipt.final else None)
            if receipt.keep is None or self._lead is None:
                self._committed = meter.ledger.record(call)
            else:
                headers, body, notes = receipt.keep
                self._committed = meter.ledger.record(call, self._lead, Reply(headers, body, call, notes))
                self._lead = None
            meter._freed()
            return call

    def quit(self) -> None:
        with self._meter._lock:
            self._given_up = True
            self._leave_cache()
            self._wake()

    def close(self) -> Later[None]:
        with self._meter._lock:
            if self in self._meter._open:
                self._meter._open.remove(self)
                self.quit()
                self.release()
            return self._committed

    def write_off(self, purpose: Purpose) -> None:
        """Close a call whose reply nobody will read. The provider may well finish it, and bill it."""
        self.bill(Receipt(purpose, None, None, self._admitted_at, time.time() - self._admitted_at, final=False))
        self.close()

    def _found(self, answer: Reply | Lead | None) -> Reply | None:
        if not isinstance(answer, Reply):
            self._lead = answer
            return None
        cost_usd = self._meter._tariff.cost(self._target, answer.call.usage, answer.notes.get("model"))
        return Reply(answer.headers, answer.body, replace(answer.call, cost_usd=cost_usd, cached=True), answer.notes)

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

    def _reserve(self, caller: Caller, nested: bool) -> Reservation | Skip | Literal["wait"]:
        meter = self._meter
        target = self._target
        rates = None
        if meter.budget.cap_usd is not None:
            rates = meter._tariff.rates(target)
            if rates is None and not meter._tariff.unnamed(target):
                cause = f"{no_price(target.model)} A budget cannot be kept without it."
                meter.ledger.halt("unpriced", cause)
                return "budget", cause
        floor_usd = target.input_tokens * rates[0] / 1e6 if rates else 0.0
        reservation = meter.budget.reserve(target.model, floor_usd)
        if reservation == "wait" and (nested or (caller.blocking and self._holds_up_all())):
            reservation = meter.budget.reserve(target.model, floor_usd, urgent=True)
        if reservation == "exhausted":
            meter.ledger.halt("budget", EXHAUSTED)
            return "budget", EXHAUSTED
        return reservation

    def _holds_up_all(self) -> bool:
        return all(call._ticket.thread == self._ticket.thread for call in self._meter._open if call.in_flight)

    def _cost_usd(self, receipt: Receipt) -> float | None:
        meter = self._meter
        model = self._target.model
        if not receipt.final:
            meter.warn(
                f"Some calls to {model} were cut short before their usage was final, "
                "so the provider may bill more than is counted here."
            )
            if receipt.usage is None:
                return meter._tariff.prices.cost(None, model)
        cost_usd = meter._tariff.cost(self._target, receipt.usage, receipt.reply_model)
        if receipt.usage is not None:
            meter._counted.add(model)
        elif cost_usd is None and meter.budget.cap_usd and model not in meter._counted:
            meter.ledger.halt("unpriced", f"{model} replied with no token counts, so a budget cannot be kept.")
        return cost_usd

    def _wake(self) -> None:
        self._awake = True
        if self._waking is not None:
            _resolve(self._waking, None)


def _resolve(future: Future[Any], value: object) -> None:
    with suppress(InvalidStateError):
        future.set_result(value)
