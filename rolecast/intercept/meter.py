"""Everything that the calls of one search share, and the answer to each step that they take."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from rolecast.core.calls import Call, Reply, Usage
from rolecast.core.pricing import Prices
from rolecast.core.secrets import Secrets
from rolecast.intercept import steps
from rolecast.intercept.limits.budget import EXHAUSTED, Budget, Reservation, guess_usd
from rolecast.intercept.limits.limiter import Limiter, Ticket
from rolecast.intercept.ports import Lead, Ledger
from rolecast.intercept.steps import CallId, Skip

_STOPPED: Skip = ("stopped", "The search was stopped.")
_GIVEN_UP: Skip = ("stopped", "This evaluation has timed out or was cancelled.")
_LONGEST_CAUSE = 600


class _Held:
    """What one call holds. `asked` is its lookup at the ledger, and `found` is that lookup's answer to the call."""

    def __init__(self, begin: steps.Begin) -> None:
        self.begin = begin
        self.ticket = Ticket(begin.host, begin.model, begin.input_tokens, self.wake)
        self.woken: Future[None] = Future()
        self.asked: Future[Reply | Lead] | None = None
        self.found: Future[Reply | None] | None = None
        self.lead: Lead | None = None
        self.reservation: Reservation | None = None
        self.committed: Future[None] | None = None
        self.quit = False

    def wake(self) -> None:
        _resolve(self.woken, None)


@dataclass(eq=False)
class Meter:
    """`max_retries` is how often a failed call is sent again; refusals by a rate limit do not count.

    Callbacks on the futures that it hands out may run under its lock, so they must not block or take a step.
    """

    ledger: Ledger
    budget: Budget
    limiter: Limiter
    prices: Prices
    secrets: Secrets
    max_retries: int = 8
    _lock: threading.RLock = field(default_factory=threading.RLock, init=False, repr=False)
    _held: dict[CallId, _Held] = field(default_factory=dict, init=False, repr=False)
    _short_of_money: dict[_Held, None] = field(default_factory=dict, init=False, repr=False)
    _aliases: dict[tuple[str, str], str | None] = field(default_factory=dict, init=False, repr=False)
    _priced: dict[tuple[str, str], Future[None]] = field(default_factory=dict, init=False, repr=False)
    _counted: set[str] = field(default_factory=set, init=False, repr=False)  # models that have given usage
    _landing: list[Future[None]] = field(default_factory=list, init=False, repr=False)
    _refusal: Skip | None = field(default=None, init=False, repr=False)

    @property
    def stopped(self) -> bool:
        """Whether every further call is refused."""
        return self._refusal is not None

    def stop(self) -> None:
        """Send no further call. Those that wait give up at once; those already sent finish, and are billed."""
        with self._lock:
            self._refuse_all(_STOPPED)

    def landed(self) -> Future[None]:
        """Resolves once no call is with a provider."""
        with self._lock:
            self._landing.append(landed := Future[None]())
            self._wake_for_money()
            return landed

    def write_off(self) -> None:
        """Bill each call that is still in flight at an unknown cost, and heed it no more."""
        with self._lock:
            for call_id in [call_id for call_id, held in self._held.items() if held.reservation is not None]:
                self._take(steps.Bill(call_id, "unattributed", None, None, time.time(), 0.0, False))
                self._take(steps.End(call_id))

    def answer(self, step: steps.Step) -> Future[Any]:
        """Take a step, from any thread, without blocking."""
        with self._lock:
            result = self._take(step)
        if isinstance(result, Future):
            return result
        future: Future[Any] = Future()
        future.set_result(result)
        return future

    def _take(self, step: steps.Step) -> object:
        match step:
            case steps.Begin():
                for secret in step.credentials:
                    self.secrets.add(secret)
                self._held[step.id] = _Held(step)
                return self._prepare(step)
            case steps.Charge(call):
                self.budget.add(call.spent_usd)
                self.ledger.record(call)
            case steps.Warn(message):
                self._warn(message)
            case steps.Halt(cause):
                cause = self.secrets.redact(cause)[:_LONGEST_CAUSE]
                self._refuse_all(("provider", cause))
                self.ledger.halt("provider", cause)
            case _ if step.id not in self._held:
                return _GIVEN_UP if isinstance(step, steps.Admit) else None
            case steps.Lookup():
                return self._look_up(self._held[step.id], step)
            case steps.Admit():
                return self._admit(self._held[step.id], step)
            case steps.Doze():
                return self._held[step.id].woken
            case steps.Heard():
                return self.limiter.heard(self._held[step.id].ticket, step.status, step.quotas, step.retry_after_s)
            case steps.Release():
                self._release(self._held[step.id])
            case steps.Bill():
                return self._bill(self._held[step.id], step)
            case steps.Redact(text=text):
                return self.secrets.redact(text)[:_LONGEST_CAUSE]
            case steps.Quit():
                held = self._held[step.id]
                held.quit = True
                self._leave_cache(held)
                held.wake()
            case steps.End():
                held = self._held.pop(step.id)
                self._leave_cache(held)
                self._release(held)
                held.wake()
                return held.committed
        return None

    def _prepare(self, begin: steps.Begin) -> Future[None]:
        """A model's first price may import the price list, which is too slow for an event loop."""

        def load() -> None:
            try:
                self.prices.rates(begin.model, begin.provider)
            finally:
                ready.set_result(None)

        if (begin.model, begin.provider) not in self._priced:
            ready = self._priced[begin.model, begin.provider] = Future()
            try:
                Context().run(threading.Thread(target=load, name="rolecast-prices", daemon=True).start)
            except RuntimeError:  # the system has no more threads to give
                load()
        return self._priced[begin.model, begin.provider]

    def _look_up(self, held: _Held, step: steps.Lookup) -> Future[Reply | None] | None:
        self._leave_cache(held)
        if step.key is None or not self.ledger.caching or held.quit or self._refusal:
            return None
        found = held.found = Future()
        held.asked = self.ledger.lookup(step.key, step.caller)
        held.asked.add_done_callback(partial(self._found, held))
        return found

    def _found(self, held: _Held, asked: Future[Reply | Lead]) -> None:
        result = None if asked.cancelled() or asked.exception() else asked.result()
        with self._lock:
            if held.asked is not asked or held.found is None:
                if isinstance(result, Lead):
                    self.ledger.abandon(result)
                return
            found, held.asked, held.found = held.found, None, None
            if isinstance(result, Reply):
                cost_usd = self._price(held.begin, result.call.usage, result.notes.get("model"))
                _resolve(found, replace(result, call=replace(result.call, cost_usd=cost_usd, cached=True)))
            else:
                held.lead = result
                _resolve(found, None)

    def _leave_cache(self, held: _Held) -> None:
        self._withdraw(held)
        if held.lead is not None:
            self.ledger.abandon(held.lead)
            held.lead = None

    def _withdraw(self, held: _Held) -> None:
        asked, found, held.asked, held.found = held.asked, held.found, None, None
        if asked is not None and found is not None:
            asked.cancel()
            _resolve(found, None)

    def _admit(self, held: _Held, step: steps.Admit) -> float | Skip | None:
        if refusal := self._refusal or (_GIVEN_UP if held.quit else None):
            return refusal
        if held.woken.done():
            held.woken = Future()
        self._short_of_money.pop(held, None)
        held.ticket.thread = step.caller.thread
        reservation = self._reserve(held, step)
        if reservation == "wait":
            self.limiter.release(held.ticket)  # its place in the queue would hold up other searches
            self._short_of_money[held] = None
            return 1.0
        if not isinstance(reservation, Reservation):
            return reservation
        wait_s = self.limiter.acquire(
            held.ticket, blocking=step.caller.blocking, holds_loop=step.holds_loop, nested=step.nested
        )
        if wait_s:
            self.budget.release(reservation)
            return wait_s
        held.reservation = reservation
        if held.woken.done():  # too late to matter, and it would cut a retry's delay short
            held.woken = Future()
        return None

    def _reserve(self, held: _Held, step: steps.Admit) -> Reservation | Skip | Literal["wait"]:
        begin, cap_usd = held.begin, self.budget.cap_usd
        if cap_usd is None:
            rates = None
        elif (rates := self._rates(begin)) is None and (not begin.alias or (begin.host, begin.model) in self._aliases):
            cause = f"{_no_price(begin.model)} A budget cannot be kept without it."
            self.ledger.halt("unpriced", cause)
            return "budget", cause
        floor_usd = begin.input_tokens * rates[0] / 1e6 if rates else 0.0
        reservation = self.budget.reserve(begin.model, floor_usd)
        if reservation == "wait" and (step.nested or (step.caller.blocking and self._all_need(step.caller.thread))):
            reservation = self.budget.reserve(begin.model, floor_usd, urgent=True)
        if reservation == "exhausted":
            self.ledger.halt("budget", EXHAUSTED)
            return "budget", EXHAUSTED
        return reservation

    def _all_need(self, thread: object) -> bool:
        return all(held.ticket.thread == thread for held in self._held.values() if held.reservation is not None)

    def _rates(self, begin: steps.Begin) -> tuple[float, float] | None:
        """What an alias stands for is known only from its first reply."""
        real = self._aliases.get((begin.host, begin.model))
        own = self.prices.rates(begin.model, begin.provider)
        return own or (self.prices.rates(real, begin.provider) if real else None)

    def _bill(self, held: _Held, step: steps.Bill) -> Call:
        begin = held.begin
        if step.final or step.usage is not None:
            cost_usd = self._price(begin, step.usage, step.reply_model)
        else:
            cost_usd = self.prices.cost(None, begin.model)
        if not step.final:
            self._warn(
                f"Some calls to {begin.model} were cut short before their usage was final, "
                "so the provider may bill more than is counted here."
            )
        call = Call(begin.provider, begin.model, step.usage, cost_usd, step.started_at, step.duration_s, step.purpose)
        if held.reservation is not None:
            guess = 0.0 if cost_usd is not None else guess_usd(self._rates(begin), begin.input_tokens)
            self.budget.settle(held.reservation, cost_usd, guess)
            held.reservation = None
        self.limiter.release(held.ticket, step.usage if step.final else None)
        self._wake_for_money()
        if step.keep is not None and held.lead is not None:
            notes = step.keep.notes | ({"model": step.reply_model} if step.reply_model else {})
            held.committed = self.ledger.record(call, held.lead, Reply(step.keep.headers, step.keep.body, call, notes))
            held.lead = None
        else:
            held.committed = self.ledger.record(call)
        if step.usage is not None:
            self._counted.add(begin.model)
        elif step.final and cost_usd is None and self.budget.cap_usd and begin.model not in self._counted:
            self.ledger.halt("unpriced", f"{begin.model} replied with no token counts, so a budget cannot be kept.")
        return call

    def _price(self, begin: steps.Begin, usage: Usage | None, reply_model: str | None) -> float | None:
        if begin.alias and usage is not None:
            self._aliases[begin.host, begin.model] = reply_model
        cost_usd = self.prices.cost(usage, begin.model, provider=begin.provider, reply_model=reply_model)
        if cost_usd is None and usage is None:
            self._warn(
                f"{begin.model} replied with no token counts, so the cost of those calls is unknown. "
                "If they are free, give it prices of 0 in model_prices."
            )
        elif cost_usd is None:
            self._warn(f"{_no_price(begin.model)} Until then its cost is unknown.")
        return cost_usd

    def _release(self, held: _Held) -> None:
        self._short_of_money.pop(held, None)
        self.limiter.release(held.ticket)
        if held.reservation is not None:
            self.budget.release(held.reservation)
            held.reservation = None
            self._wake_for_money()

    def _wake_for_money(self) -> None:
        while self._landing and not self.budget.calls_in_flight:
            _resolve(self._landing.pop(), None)
        for held in self._short_of_money:
            held.wake()

    def _refuse_all(self, refusal: Skip) -> None:
        self._refusal = self._refusal or refusal
        for held in list(self._held.values()):
            self._withdraw(held)
            held.wake()

    def _warn(self, message: str) -> None:
        self.ledger.warn(self.secrets.redact(message))


def _no_price(model: str) -> str:
    return (
        f"No price is known for {model}. Give it in dollars per million tokens: "
        f'model_prices={{"{model}": {{"input_price": ..., "output_price": ...}}}}.'
    )


def _resolve(future: Future[Any], value: object) -> None:
    with suppress(InvalidStateError):
        future.set_result(value)
