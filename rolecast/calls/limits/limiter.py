"""Rate limits per host, model and account, shared by an Engine's searches.

It says how long to wait and never sleeps: the caller sleeps, then asks again. Nothing is promised ahead of time, so
callers that wake together cannot leave together. Every method is safe from any thread.
"""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from rolecast.calls.health import Route
from rolecast.calls.limits.learner import Learner, Sent
from rolecast.calls.limits.pace import Pace
from rolecast.calls.limits.quota import Quota, Unit
from rolecast.core.calls import Limit, Usage

_CALL_AHEAD_S = 0.2  # waiters whose turn is this near keep their own time, so a busy loop does not slow the queue
_MOST_CALLED = 64
_OVERDUE_S = 0.25
_IDLE_S = 1.0
_POLL_S = 0.01
_LONG_QUEUE_S = 0.5
_MANY_LANES = 1_000  # a service meets new keys for as long as it runs
_FORGOTTEN_S = 600.0


@dataclass(slots=True, eq=False)
class Ticket:
    """One call's place. `wake` tells its caller to ask again early; it is called under a lock and must not block.

    With `cache_reads_exempt`, the provider does not count the input that it reads from its own cache.
    """

    route: Route
    input_tokens: int
    wake: Callable[[], None]
    cache_reads_exempt: bool = False
    waiting: bool = False
    thread: object = None
    sent: Sent | None = None
    expected: tuple[float, float] = (0.0, 0.0)  # the input and output tokens that were counted when it was sent


class Limiter:
    """`limits` maps a model's name to its declared limit, which holds for each host and account separately."""

    def __init__(self, limits: Mapping[str, Limit] | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._clock = dict(limits or {}), clock
        self._lock = threading.Lock()
        self._lanes: dict[Route, _Lane] = {}
        self._most_lanes = _MANY_LANES

    def acquire(
        self, ticket: Ticket, *, blocking: bool = False, holds_loop: bool = False, nested: bool = False
    ) -> float:
        """Return 0 if the call may be sent now, or else the seconds after which to ask again.

        `concurrent` is passed only where keeping it would be a deadlock: by a `nested` call, or by a `blocking` one
        when all calls in flight need its thread. One that `holds_loop` does not queue, as those ahead may need it.
        """
        with self._lock:
            wait_s = self._lane(ticket).acquire(ticket, self._clock(), blocking, holds_loop, nested)
            ticket.waiting = wait_s > 0
            return wait_s

    def heard(self, ticket: Ticket, status: int, quotas: Iterable[Quota], retry_after_s: float | None) -> float:
        """Learn from a response. Returns for how many seconds the model has refused every call."""
        with self._lock:
            return self._lane(ticket).heard(ticket, self._clock(), status, quotas, retry_after_s)

    def release(self, ticket: Ticket, usage: Usage | None = None, quotas: Iterable[Quota] | None = None) -> None:
        """End an attempt, or leave the queue. Harmless to repeat. With `quotas`, a success is `heard` first."""
        with self._lock:
            lane, now = self._lane(ticket), self._clock()
            if quotas is not None:
                lane.heard(ticket, now, 200, quotas, None)
            lane.release(ticket, now, usage)
            ticket.waiting = False

    def congested(self, ticket: Ticket) -> bool:
        """Whether the queue for the ticket's route is long, and for a limit that the route is known to have."""
        with self._lock:
            return self._lane(ticket).congested(self._clock())

    def _lane(self, ticket: Ticket) -> _Lane:
        if (lane := self._lanes.get(ticket.route)) is None:
            if len(self._lanes) >= self._most_lanes:
                now = self._clock()
                self._lanes = {route: old for route, old in self._lanes.items() if old.unused_s(now) < _FORGOTTEN_S}
                self._most_lanes = max(_MANY_LANES, 2 * len(self._lanes))
            lane = self._lanes[ticket.route] = _Lane(self._limits.get(ticket.route.model, Limit()))
        return lane


class _Lane:
    """One route. Waiters stand in `_queue` in order, and move to `_called` as their turn nears."""

    def __init__(self, limit: Limit) -> None:
        declared: dict[Unit, float | None] = {"requests": limit.rpm, "tokens": limit.tpm}
        self._declared = {unit: Pace(unit, amount) for unit, amount in declared.items() if amount}
        self._told: dict[Unit, Pace] = {}
        self._paces = list(self._declared.items())
        self._concurrent = limit.concurrent or math.inf
        self._learner = Learner()
        if self._declared:
            self._learner.skip_ramp()
        self._queue: OrderedDict[Ticket, None] = OrderedDict()
        self._called: dict[Ticket, float] = {}  # with the time by which each should ask again
        self._flying: set[Ticket] = set()
        self._answered = self._measured = 0
        self._guessed = self._input = self._output = 0.0  # running means of tokens
        self._share = 1.0  # of the input, which counts against the limit
        self._refusing_since: float | None = None
        self._used_at = 0.0

    def unused_s(self, now: float) -> float:
        return 0.0 if self._queue or self._called or self._flying else now - self._used_at

    def congested(self, now: float) -> bool:
        waiting = len(self._queue) + len(self._called)
        if self._concurrent <= min(waiting, len(self._flying)):
            return True
        limited = self._paces or self._learner.refused  # the opening ramp is over within a second
        return bool(limited) and self._next_at(waiting) - now + waiting * self._interval_s() > _LONG_QUEUE_S

    def acquire(self, ticket: Ticket, now: float, blocking: bool, holds_loop: bool, nested: bool) -> float:
        if not (self._queue or self._called) and self._room() > 0 and self._next_at(1) <= now:
            self._send(ticket, now)
            return 0.0
        if ticket not in self._called:
            self._queue[ticket] = None
        self._call(now, ticket)
        if ticket not in self._called and not (holds_loop or nested):
            return _IDLE_S + len(self._queue) / 500
        if self._room() <= 0 and not (nested or (blocking and all(t.thread == ticket.thread for t in self._flying))):
            wait_s = _POLL_S if holds_loop else _IDLE_S
        elif (wait_s := self._next_at(len(self._queue) + len(self._called)) - now) > 1e-6:
            if ticket in self._called:
                wait_s += min(_CALL_AHEAD_S, list(self._called).index(ticket) * self._interval_s())
            wait_s = min(wait_s, _IDLE_S)
        else:
            self._leave(ticket)
            self._send(ticket, now)
            self._call(now)
            return 0.0
        if ticket in self._called:
            self._called[ticket] = now + wait_s
        return wait_s

    def heard(
        self, ticket: Ticket, now: float, status: int, quotas: Iterable[Quota], retry_after_s: float | None
    ) -> float:
        for quota in quotas:
            if quota.unit not in self._told:
                self._adopt(quota, ticket, now)
            self._told[quota.unit].follow(quota)
        if status != 429:
            self._refusing_since = None
            if ticket.sent is not None:
                bunched_s = self._learner.bunched_s
                self._learner.accept(ticket.sent, now)
                for _, pace in self._paces:  # late requests count again, from when they arrived
                    pace.next_at += self._learner.bunched_s - bunched_s
            return 0.0
        if ticket.sent is not None:
            self._learner.refuse(ticket.sent, now, retry_after_s)
        if self._refusing_since is None:
            self._refusing_since = now
        return now - self._refusing_since

    def release(self, ticket: Ticket, now: float, usage: Usage | None) -> None:
        self._used_at = now
        if ticket.waiting:
            self._leave(ticket)
        if ticket in self._flying:
            was_full = self._called and self._room() <= 0
            self._flying.remove(ticket)
            self._answered += self._refusing_since is None
            if usage is not None:
                self._measure(ticket, usage)
            if was_full:
                for waiter in self._called:
                    waiter.wake()
        self._call(now)

    def _send(self, ticket: Ticket, now: float) -> None:
        self._flying.add(ticket)
        ticket.sent = self._learner.send(now)
        ticket.expected = self._expected(ticket.input_tokens)
        for unit, pace in self._paces:
            pace.take(_amount(unit, *ticket.expected), now)

    def _leave(self, ticket: Ticket) -> None:
        self._queue.pop(ticket, None)
        self._called.pop(ticket, None)

    def _call(self, now: float, asking: Ticket | None = None) -> None:
        """Move waiters up. One that is overdue, its loop being blocked, must not hold up the rest."""
        if not self._queue:
            return
        for ticket in [t for t, due in self._called.items() if now > due + _OVERDUE_S and t is not asking]:
            del self._called[ticket]
        near = 1 + _CALL_AHEAD_S / max(self._interval_s(), _CALL_AHEAD_S / _MOST_CALLED)
        while self._queue and len(self._called) < max(1, min(int(near), self._room())):
            ticket, _ = self._queue.popitem(last=False)
            self._called[ticket] = now
            if ticket is not asking:
                ticket.wake()

    def _room(self) -> float:
        """Under a limit on tokens, calls start slowly until one has shown how many it takes."""
        unsure = not self._measured and any(unit != "requests" for unit, _ in self._paces)
        return min(self._concurrent, 1 + self._answered if unsure else math.inf) - len(self._flying)

    def _next_at(self, waiting: int) -> float:
        at = self._learner.next_at(waiting, len(self._flying))
        for _, pace in self._paces:
            at = max(at, pace.next_at)
        return at

    def _interval_s(self) -> float:
        usual = self._expected(self._guessed)
        return max([1 / self._learner.rate, *(_amount(unit, *usual) / pace.rate for unit, pace in self._paces)])

    def _expected(self, guess: float) -> tuple[float, float]:
        return self._share * max(guess / 2, guess + self._input - self._guessed), self._output

    def _measure(self, ticket: Ticket, usage: Usage) -> None:
        counted = usage.input_tokens - (usage.cache_read_tokens if ticket.cache_reads_exempt else 0)
        for unit, pace in self._paces:
            pace.correct(_amount(unit, counted, usage.output_tokens) - _amount(unit, *ticket.expected))
        self._measured += 1
        weight = max(0.1, 1 / self._measured)
        self._guessed += weight * (ticket.input_tokens - self._guessed)
        self._input += weight * (usage.input_tokens - self._input)
        if usage.input_tokens:  # it falls at once, as only the first call or two write the cache
            share = counted / usage.input_tokens
            self._share += (weight if share > self._share else max(weight, 0.5)) * (share - self._share)
        self._output += weight * (usage.output_tokens - self._output)

    def _adopt(self, quota: Quota, ticket: Ticket, now: float) -> None:
        """Start to keep a limit from the headers. Calls sent before it was known have used some of it."""
        pace = self._told[quota.unit] = Pace(quota.unit, quota.limit)
        self._paces.append((quota.unit, pace))
        used = sum(_amount(quota.unit, *each.expected) for each in self._flying | {ticket})
        pace.next_at = now + min(1.0, used / pace.rate)
        self._learner.forget(now)
        self._learner.skip_ramp()


def _amount(unit: Unit, input_tokens: float, output_tokens: float) -> float:
    """How much one call uses of a limit in this unit."""
    if unit == "requests":
        return 1
    return input_tokens * (unit != "output-tokens") + output_tokens * (unit != "input-tokens")
