"""What the calls of one search share: the cache, the budget, the rate limits, each route's health, and the bill.

It is an object with a lock and not an actor, since a sync SDK call made on the host's loop must be answered while
that loop stands still. `Metering` and `Metered`, in ports.py, state the contracts.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from dataclasses import replace

from rolecast.calls.health import Delays, Route
from rolecast.calls.keys import Addresses
from rolecast.calls.limits.budget import ASSUMED_OUTPUT_TOKENS, Budget, Reservation, guess_usd
from rolecast.calls.limits.limiter import Limiter, Ticket
from rolecast.calls.limits.quota import Quota
from rolecast.calls.ports import (
    GIVEN_UP,
    LONGEST_CAUSE,
    OFFLINE,
    RENEWED,
    Caller,
    Later,
    Lead,
    Ledger,
    Receipt,
    Refusal,
    Setback,
    Skip,
    Target,
)
from rolecast.calls.prompt_cache import Prompt, PromptCache
from rolecast.calls.routes import RouteRecord, Routes
from rolecast.core.calls import LAST_SHARE, Call, Purpose, Reply, Usage
from rolecast.core.outcomes import Cell
from rolecast.core.secrets import Secrets
from rolecast.providers.pricing import Prices

_IN_DOUBT_S = 0.25  # nothing wakes a call that waits for its search's lease
_RECHECK_S = 1.0  # a waiting call is woken, but asks again this often in case what it waits for now waits for it
_RECHECKS_PER_S = 500  # and a long line less often

_NO_PRICE = (
    "No price is known for {model}. Give it in dollars per million tokens: "
    'model_prices={{"{model}": {{"input_price": ..., "output_price": ...}}}}.'
)
_NO_COUNTS = (
    "{model} replied with no token counts, so the cost of those calls is unknown. "
    "If they are free, give it prices of 0 in model_prices."
)
_CUT_SHORT = (
    "Some calls to {model} were cut short before their usage was final, "
    "so the provider may bill more than is counted here."
)
_UNPAID = "The budget cannot pay for a call to {model}. Raise budget_usd and run the search again to carry on."
_ASSUMED = (
    "Calls to {model} give no output limit, so each is held against budget_usd as if it could write {tokens:,} tokens, "
    "and fewer run at once. Give them max_tokens, or set assumed_output_tokens."
)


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
        self.prices = prices
        self.secrets = secrets
        self.addresses = Addresses(secrets)
        self.max_retries = max_retries
        self.traces = traces
        self.capped = budget.cap_usd is not None
        self.assumed_output_tokens = assumed_output_tokens if self.capped else None
        self._lock = threading.RLock()  # a ledger whose store fails stops the meter from within a call
        self._routes = Routes[MeteredCall](self.warn)
        self._first_calls: list[tuple[int, Route]] = []
        self._prompts: defaultdict[tuple[str, str], PromptCache] = defaultdict(PromptCache)  # by host and model
        self._real_names: dict[tuple[str, str], str | None] = {}  # of deployments, by host and name
        self._counted: set[str] = set()  # models that have given usage
        self._warned: set[str] = set()
        self._watcher: Callable[[], object] | None = None
        self._in_flight = 0
        self._landing: list[Future[None]] = []
        self._refusal: Skip | None = None
        self._expired: set[bytes] = set()
        self._run = os.urandom(8)

    @property
    def stopped(self) -> bool:
        return self._refusal is not None

    def open(self, target: Target) -> MeteredCall:
        return MeteredCall(self, target)

    def in_production(self, target: Target, prompt: Prompt, call: Call, notes: dict[str, str]) -> Call:
        if call.usage is None:
            return call
        model, reply_model = target.route.model, notes.get("model")
        with self._lock:
            usage = self._prompts[target.route[:2]].in_production(prompt, call.usage, notes.get("run", prompt.run))
        if usage is call.usage:
            return call
        usage = self.prices.converted(usage, call.usage, model, target.provider, reply_model)
        cost_usd = self.prices.cost(usage, model, target.provider, reply_model)
        return replace(call, usage=usage, cost_usd=cost_usd, paid_usd=call.spent_usd)

    def charge(self, call: Call) -> None:
        with self._lock:
            self.budget.add(call.spent_usd)
            self.ledger.record(call)
            self._changed()

    def expire(self, keys: list[bytes]) -> None:
        with self._lock:
            self._expired.update(keys)

    def reject(self, cell: Cell, refusal: Refusal) -> None:
        with self._lock:
            self._routes.note(cell, refusal)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.ledger.warn(self.secrets.redact(message))

    def halt(self, cause: str) -> None:
        cause = self.secrets.redact(cause)[:LONGEST_CAUSE]
        self.stop(("provider", cause))
        self.ledger.halt("provider", cause)

    def refusal(self, cell: Cell) -> Refusal | None:
        """What refused the evaluation of `cell`, which has ended. It is given once."""
        with self._lock:
            return self._routes.refusals.pop(cell, None)

    def on_next_change(self, watcher: Callable[[], object] | None) -> None:
        """Call `watcher` once, when a call next starts, waits, fails or ends. It runs on any thread, under the lock."""
        with self._lock:
            self._watcher = watcher

    def survey(self) -> tuple[Delays, list[tuple[int, Route]]]:
        """What holds work up now, and the routes that arms have first called since the last survey."""
        with self._lock:
            first_calls, self._first_calls = self._first_calls, []
            return self._routes.survey(time.monotonic(), self.limiter.congested), first_calls

    def changes_at(self, now: float) -> float:
        """The first `time.monotonic` from `now` at which a route's state could change though no call does anything."""
        with self._lock:
            return self._routes.changes_at(now)

    def throttled(self) -> dict[str, int]:
        """How many of this search's calls wait for each model's rate limit."""
        with self._lock:
            return dict(Counter(call.target.route.model for call in self._routes.calls() if call.ticket.waiting))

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
            for call in self._routes.calls():
                call.refuse(why)

    def landed(self) -> Future[None]:
        """Resolves once no call is with a provider."""
        with self._lock:
            self._landing.append(landed := Future[None]())
            self._count_landed(0)
            return landed

    def write_off(self) -> None:
        """Bill each call that is still with a provider at an unknown cost, and heed it no more."""
        with self._lock:
            for call in self._routes.calls():
                if call.in_flight:
                    call.write_off("unattributed")

    def _changed(self) -> None:
        if (watcher := self._watcher) is not None:
            self._watcher = None
            watcher()

    def _count_landed(self, calls: int) -> None:
        self._in_flight -= calls
        while self._landing and not self._in_flight:
            _resolve(self._landing.pop())

    def _join_route(self, call: MeteredCall) -> RouteRecord[MeteredCall]:
        target = call.target
        if (record := self._routes.records.get(target.route)) is None:
            record = self._routes.records[target.route] = RouteRecord()
            # A model's first price may import the price list, which is too slow for an event loop.
            thread = threading.Thread(target=self._load_price, args=(target, record), name="rolecast-prices")
            try:
                Context().run(thread.start)
            except RuntimeError:  # the system has no more threads to give
                self._load_price(target, record)
        record.calls[call] = None
        if target.cell is not None and target.cell.arm not in record.arms:
            record.arms.add(target.cell.arm)
            self._first_calls.append((target.cell.arm, target.route))
        return record

    def _load_price(self, target: Target, record: RouteRecord[MeteredCall]) -> None:
        try:
            self.prices.rates(target.route.model, target.provider)
        finally:
            with self._lock:
                record.priced = True
                record.wake()

    def _rates(self, target: Target) -> tuple[float, float] | None:
        """Dollars per million input and output tokens."""
        rates = self.prices.rates(target.route.model, target.provider)
        real = None if rates else self._real_names.get(target.route[:2])
        return self.prices.rates(real, target.provider) if real else rates

    def _cost(self, target: Target, usage: Usage | None, reply_model: str | None) -> float | None:
        """Dollars for one reply. The user is warned of a cost that is unknown or in doubt."""
        model = target.route.model
        if target.alias and usage is not None:
            self._real_names[target.route[:2]] = reply_model
        cost_usd = self.prices.cost(usage, model, target.provider, reply_model)
        if cost_usd is None:
            unknown = _NO_COUNTS if usage is None else _NO_PRICE + " Until then its cost is unknown."
            self.warn(unknown.format(model=model))
        elif caveat := self.prices.caveat(usage, model, target.provider, reply_model):
            self.warn(caveat)
        return cost_usd


class MeteredCall:
    """What one call holds at the meter: its place under the rate limit, and its reservation in the budget.

    After a cache miss it also holds the *lead*: identical calls wait for its reply instead of sending their own.
    """

    __slots__ = (
        *("target", "ticket", "in_flight", "failures", "closed", "_meter", "_record", "_alarm", "_reservation"),
        *("_looking", "_joined", "_lead", "_committed", "_refusal", "_admitted_at"),
    )

    def __init__(self, meter: Meter, target: Target) -> None:
        self.target = target
        self._alarm = _Alarm()
        self.ticket = Ticket(target.route, target.input_tokens, self._alarm, target.cache_reads_exempt)
        self.in_flight = self.closed = False
        self.failures = 0
        self._meter = meter
        self._record: RouteRecord[MeteredCall] | None = None
        self._reservation: Reservation | None = None
        self._looking = target.key is not None and meter.ledger.caching
        self._joined: tuple[Future[Reply | Lead], Caller] | None = None
        self._lead: Lead | None = None
        self._committed: Later[None] = None
        self._refusal: Skip | None = None
        self._admitted_at = 0.0

    def start(self, caller: Caller, nested: bool) -> Reply | Skip | float | None:
        meter = self._meter
        with meter._lock:
            meter._changed()
            if self.closed or meter._refusal:
                return meter._refusal or GIVEN_UP
            record = self._record = self._record or meter._join_route(self)
            self._alarm.rung = False
            if self._refusal:
                return meter._routes.barred(self.target) or self._refusal
            if not record.priced:
                return _RECHECK_S
            if self._looking and (found := self._look_up(caller, nested)) is not None:
                return found
            if self.target.offline:
                return OFFLINE
            barred = record.health.barred and meter._routes.barred(self.target)
            return meter._refusal or barred or self._admit(caller, nested)

    def bill(self, receipt: Receipt) -> tuple[Call | None, bool]:
        meter = self._meter
        target = self.target
        with meter._lock:
            if not self.in_flight:
                return None, False
            self.in_flight = False
            usd, held_usd = self._pay(receipt)
            call = Call(
                target.provider,
                target.route.model,
                receipt.usage,
                usd,
                receipt.started_at,
                receipt.duration_s,
                receipt.purpose,
                role=target.role,
                finish_reason=receipt.finish_reason,
                held_usd=held_usd,
            )
            meter.limiter.release(self.ticket, receipt.usage if receipt.final else None, receipt.quotas)
            if receipt.replied:
                self._replied(live=True)
            if receipt.keep is None or self._lead is None:
                self._committed = meter.ledger.record(call)
            else:
                headers, body, notes = receipt.keep
                self._committed = meter.ledger.record(call, self._lead, Reply(headers, body, call, notes))
                self._lead = None
            meter._count_landed(1)
            meter._changed()
            if receipt.last:
                self._leave()
            if receipt.prompt is not None:
                notes = {"model": receipt.reply_model} if receipt.reply_model else {}
                call = meter.in_production(target, receipt.prompt, call, notes)
            return call, receipt.last and self._committed is None

    def woken(self) -> Future[None]:
        return self._alarm.listen()

    def heard(self, status: int, quotas: tuple[Quota, ...], retry_after_s: float | None = None) -> float:
        return self._meter.limiter.heard(self.ticket, status, quotas, retry_after_s)

    def failed(self, setback: Setback) -> None:
        meter = self._meter
        with meter._lock:
            setback.cause = meter.secrets.redact(setback.cause)
            meter._routes.failed(self, setback, time.monotonic())
            meter._changed()

    def exhausted(self) -> None:
        with self._meter._lock:
            self._meter._routes.exhausted(self, time.monotonic())

    def release(self) -> None:
        meter = self._meter
        with meter._lock:
            meter.limiter.release(self.ticket)
            if self._reservation is not None:
                meter.budget.release(self._reservation)
            if self.in_flight:
                self.in_flight = False
                meter._count_landed(1)
            meter._changed()

    def quit(self) -> None:
        with self._meter._lock:
            self.refuse(GIVEN_UP)
            self._abandon_lead()

    def close(self) -> Later[None]:
        with self._meter._lock:
            if not self.closed:
                self.refuse(GIVEN_UP)
                self.release()
                self._leave()
            return self._committed

    def refuse(self, why: Skip) -> None:
        """Make no further attempt, and wait for no other call's reply."""
        self._refusal = self._refusal or why
        self._stop_waiting()
        self.wake()

    def wake(self) -> None:
        """Have the caller ask again now."""
        self._alarm()

    def write_off(self, purpose: Purpose) -> None:
        """Close a call whose reply nobody will read. The provider may well finish it, and bill it."""
        since = self._admitted_at
        self.bill(Receipt(purpose, None, None, since, time.time() - since, final=False, ran_on=True))
        self.close()

    def _look_up(self, caller: Caller, nested: bool) -> Reply | float | None:
        """The cached reply, the seconds to wait for an identical call, or `None` if this one must be sent."""
        meter, key = self._meter, self.target.key
        assert key is not None
        answer: Later[Reply | Lead]
        if self._joined is None or not (self._joined[0].done() or (self._joined[1] == caller and not nested)):
            # The call that it has joined may turn out to be waiting for it: for its stream, or for its thread.
            if self._stop_waiting() and nested:
                self._looking = False
                return None
            answer = meter.ledger.lookup(
                hashlib.sha256(key + meter._run).digest() if key in meter._expired else key, caller
            )
            if isinstance(answer, Future):
                self._joined = answer, caller
                answer.add_done_callback(self._alarm)
        else:
            answer = self._joined[0]
        if isinstance(answer, Future):
            if not answer.done():
                return _RECHECK_S
            answer = answer.result()
        self._joined, self._looking = None, False
        if isinstance(answer, Lead):
            self._lead = answer
            return None
        self._replied(live=False)
        self._leave()
        cost_usd = meter._cost(self.target, answer.call.usage, answer.notes.get("model"))
        notes = answer.notes | {RENEWED: ""} if key in meter._expired else answer.notes
        return Reply(answer.headers, answer.body, replace(answer.call, cost_usd=cost_usd, cached=True), notes)

    def _admit(self, caller: Caller, nested: bool) -> Skip | float | None:
        meter = self._meter
        if not meter.ledger.may_spend:
            self.release()
            return _IN_DOUBT_S
        self.ticket.thread = caller.thread
        if meter.capped and (answer := self._reserve(caller, nested)) is not None:
            meter.limiter.release(self.ticket)  # its place in the queue would hold up other searches
            return answer
        wait_s = meter.limiter.acquire(
            self.ticket, blocking=caller.blocking, holds_loop=caller.holds_loop, nested=nested
        )
        if wait_s:
            if self._reservation is not None:
                meter.budget.release(self._reservation)
            return wait_s
        if (prompt := self.target.prompt) is not None:
            meter._prompts[self.target.route[:2]].add(prompt)
        self.in_flight = True
        meter._in_flight += 1
        self._admitted_at = time.time()
        self._alarm.rung = False  # too late to matter, and it would cut a retry's delay short
        return None

    def _reserve(self, caller: Caller, nested: bool) -> Skip | float | None:
        """Set money aside for an attempt. Returns `None` once that is done."""
        meter, target = self._meter, self.target
        budget, model = meter.budget, target.route.model
        if (reservation := self._quoted()) is None:
            cause = f"{_NO_PRICE.format(model=model)} A budget cannot be kept without it."
            meter.ledger.halt("unpriced", cause)
            return "budget", cause
        permission = budget.reserve(reservation)
        if permission == "wait" and (nested or (caller.blocking and self._holds_up_all())):
            permission = budget.reserve(reservation, urgent=True)
        if permission == "go":
            return None
        if permission == "wait":
            if target.output_limit is None and target.ceiling and budget.is_full_for(reservation):
                meter.warn(_ASSUMED.format(model=model, tokens=target.ceiling.output_tokens))
            return _RECHECK_S + budget.waiting(model) / _RECHECKS_PER_S
        cause = _UNPAID.format(model=model)
        if budget.left_usd > LAST_SHARE * (budget.cap_usd or 0.0):
            meter.warn(f"A combination is left out while cheaper ones go on. {cause}")
        return "budget", cause

    def _quoted(self) -> Reservation | None:
        """The call's reservation with its prices, or `None` if its model has none."""
        meter, target, reservation = self._meter, self.target, self._reservation
        if reservation is not None and reservation.worst_usd:
            return reservation
        model, deployment = target.route.model, target.route[:2]
        reservation = self._reservation = reservation or Reservation(model, 0.0, 0.0, self._alarm)
        if target.ceiling is None or (rates := meter._rates(target)) is None:
            # Only its first reply says what model a deployment is.
            return reservation if target.alias and deployment not in meter._real_names else None
        worst_usd = meter.prices.worst_usd(target.ceiling, model, target.provider, meter._real_names.get(deployment))
        reservation.prompt_usd = target.input_tokens * rates[0] / 1e6
        # An embedding model has no price for output, and writes none.
        reservation.worst_usd = worst_usd or target.ceiling.input_tokens * rates[0] / 1e6
        return reservation

    def _pay(self, receipt: Receipt) -> tuple[float | None, float]:
        """Count an attempt. Returns its known cost, and what more is held against the cap in case it cost more."""
        meter, target, usage = self._meter, self.target, receipt.usage
        budget, model = meter.budget, target.route.model
        if not receipt.final:
            meter.warn(_CUT_SHORT.format(model=model))
        if usage is None and not receipt.final:
            usd = meter.prices.cost(None, model)
        else:
            usd = meter._cost(target, usage, receipt.reply_model)
            if usage is not None:
                meter._counted.add(model)
            elif usd is None and meter.capped and model not in meter._counted:
                meter.ledger.halt("unpriced", f"{model} replied with no token counts, so a budget cannot be kept.")
        if (reservation := self._reservation) is None:
            budget.add(usd or 0.0)
        elif usd is not None and receipt.final:
            # Input beyond the call's ceiling, as when a gateway adds a long prompt of its own.
            hidden = usage.input_tokens - target.ceiling.input_tokens if usage and target.ceiling else 0
            rates = meter._rates(target) if hidden > 0 else None
            budget.settle(reservation, usd, hidden * rates[0] / 1e6 if rates else 0.0)
        else:
            bounded = receipt.ran_on and target.output_limit is not None
            guess = None if bounded else guess_usd(meter._rates(target), target.input_tokens)
            return usd, budget.write_off(reservation, usd or 0.0, guess)
        return usd, 0.0

    def _replied(self, *, live: bool) -> None:
        if (cell := self.target.cell) is None or self._record is None:
            return
        if live and not self._record.health.well:
            self._record.health.replied()
        if cell in self._meter._routes.refusals:
            self._meter._routes.mended(cell, self.target)

    def _leave(self) -> None:
        self.closed = True
        self._abandon_lead()
        if self._record is not None:
            del self._record.calls[self]

    def _stop_waiting(self) -> bool:
        """Leave the identical call that this one has joined. Returns whether there was one."""
        if self._joined is None:
            return False
        (joined, _), self._joined = self._joined, None
        if not joined.cancel():  # too late: it has an answer, which may be the lead
            abandon = self._meter.ledger.abandon
            joined.add_done_callback(lambda done: abandon(lead) if isinstance(lead := done.result(), Lead) else None)
        return True

    def _abandon_lead(self) -> None:
        if self._lead is not None:
            self._meter.ledger.abandon(self._lead)
            self._lead = None

    def _holds_up_all(self) -> bool:
        return all(call.ticket.thread == self.ticket.thread for call in self._meter._routes.calls() if call.in_flight)


class _Alarm:
    """Calling it wakes one call. Were a ticket to hold the call itself, each would be left to the garbage collector.

    It is rung without the meter's lock. So `listen` publishes its future before it reads the flag, and ringing does
    the reverse.
    """

    rung = False
    _listening: Future[None] | None = None  # made only for a call that waits, as a future costs much

    def __call__(self, _: object = None) -> None:
        self.rung = True
        if self._listening is not None:
            _resolve(self._listening)

    def listen(self) -> Future[None]:
        self._listening = listening = Future[None]()
        if self.rung:
            _resolve(listening)
        return listening


def _resolve(future: Future[None]) -> None:
    with suppress(InvalidStateError):
        future.set_result(None)
