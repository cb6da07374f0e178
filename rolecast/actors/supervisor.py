"""The part of the executor that watches the meter: it tells the other actors, and ends waits that serve nothing.

It sleeps until a call or an evaluation does something, or until a known moment at which a route's state may change.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from contextvars import Context
from functools import partial

import anyio

from rolecast.actors.messages import Channels, Drain, Reading, Stuck, Survey
from rolecast.actors.roster import Roster
from rolecast.calls.meter import Meter

_GATHER_S = 0.1  # changes that come this close together are reported as one
_SETTLE_S = 2 * _GATHER_S  # by then, the selector has answered the latest report
# Work that could go on waits for a failing route this long, or half as long as the run has taken if that is more.
_PATIENCE_S = 1.0


class Supervisor:
    """`running` holds the evaluations in flight. The executor calls `changed` when it changes."""

    def __init__(self, channels: Channels, meter: Meter, roster: Roster, running: Sized) -> None:
        self._channels = channels
        self._meter = meter
        self._roster = roster
        self._running = running
        self._change = asyncio.Event()
        self.changed = self._change.set
        self._undecided = Counter[int]()
        self._stuck = Stuck()
        self._draining = False
        self._survey = Survey()
        self._began = time.monotonic()
        self._blocked_since = math.inf

    async def run(self) -> None:
        """Watch until cancelled."""
        loop = asyncio.get_running_loop()
        wake = partial(loop.call_soon_threadsafe, self.changed, context=Context())
        try:
            while True:
                self._change.clear()
                self._meter.on_next_change(wake)
                with anyio.move_on_after(self._review(time.monotonic()) - time.monotonic()):
                    await self._change.wait()
                await anyio.sleep(_GATHER_S)
        finally:
            self._meter.on_next_change(None)

    def heed(self, message: Stuck | Drain) -> None:
        """Take a message from the selector or the scheduler."""
        if isinstance(message, Stuck):
            self._stuck = message
        else:
            self._draining = True
        self.changed()

    def reading(self) -> Reading:
        """The meter now."""
        budget = self._meter.budget
        return Reading(budget.spent_usd, budget.left_usd, len(self._running), self._meter.throttled())

    @contextmanager
    def undecided(self, arm: int) -> Iterator[None]:
        """Within this block, a finished evaluation of `arm` is waiting to learn whose fault a rejected request was."""
        self._undecided[arm] += 1
        self._report()
        try:
            yield
        finally:
            self._undecided -= Counter([arm])
            self._report()

    def _report(self) -> None:
        survey = Survey(*self._meter.survey(), self._roster.suspects, dict(self._undecided))
        if survey != self._survey:
            self._survey = survey
            self._channels.scheduler.send(survey)

    def _review(self, now: float) -> float:
        """Report and act. Returns when to do so again if nothing happens."""
        self._channels.metrics.send(self.reading())
        self._report()
        # The search is blocked while the selector waits, and every evaluation left waits for a failing route.
        blocked = self._stuck.waits and len(self._running) <= sum(self._survey.delays.failing.values())
        self._blocked_since = min(self._blocked_since, now) if blocked else math.inf
        settled_at = self._blocked_since + _SETTLE_S
        give_up_at = self._blocked_since + max(_PATIENCE_S, (self._blocked_since - self._began) / 2)
        if self._draining:
            self._meter.drain()
        elif self._stuck.kept and now >= give_up_at:
            self._meter.give_up()
        self._roster.weigh(last=self._draining or now >= settled_at)
        return min([self._meter.changes_at(now), *(moment for moment in (settled_at, give_up_at) if moment > now)])
