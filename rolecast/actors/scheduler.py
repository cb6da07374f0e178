"""The scheduler actor: owns the cells that wait and the slots, and decides which cell starts next, and when.

It never waits but for its inbox, and knows of providers only from the executor's messages.
"""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rolecast.actors.availability import Availability, State
from rolecast.actors.messages import (
    Answers,
    Channels,
    Drain,
    End,
    Ended,
    Freed,
    Held,
    Job,
    PartDropped,
    Survey,
    Wake,
    WithdrawAll,
)
from rolecast.actors.slots import Seat, Slots
from rolecast.calls.limits.budget import Budget
from rolecast.core.messages import ArmPoint, Skipped, SkipReason, Withdraw
from rolecast.core.outcomes import Outcome
from rolecast.core.space import Space
from rolecast.selectors.backlog import Backlog
from rolecast.selectors.driver import Request

_FIRST_PROBE_S = 0.25  # a new input for a route that is down, in case only those that it has had were at fault
_LAST_PROBE_S = 8.0
_PROBES = 12  # about as many as start before a route is given up
_CREDIT_ROUNDS = 4  # of the slots; what is asked for beyond that would all be paid for if the route recovered
_NONE_HELD = Held()


@dataclass(frozen=True, slots=True)
class Widths:
    """The two semaphores under `max_concurrent`: combinations at once, and datapoints within one. `None` is open."""

    combinations: int | None = None
    datapoints: int | None = None


class Scheduler:
    """Arms take turns. One that needs a slow route goes last, and leaves a tenth of the slots to others.

    An evaluation that stands still for a provider lends its slot, but only to work that does not need that provider.
    One that has ended may free its slot before its outcome is committed, for up to half of the slots.
    """

    def __init__(self, channels: Channels, slots: Slots, widths: Widths, space: Space, budget: Budget) -> None:
        self._channels = channels
        self._slots = slots
        self._widths = widths
        self._budget = budget
        self._availability = Availability(space)
        self._backlog = Backlog()
        self._running = Counter[int]()
        self._started = 0  # the sum of those running
        self._uncommitted = 0  # of those, the ones that have ended
        self._undecided = Counter[int]()
        self._unpaid: set[int] = set()
        self._probe_timer: asyncio.TimerHandle | None = None
        self._probe_due = False
        self._probe_s = _FIRST_PROBE_S
        self._held = _NONE_HELD
        self._most_credit = 0

    async def run(self) -> None:
        """Return after `End`, once every slot is back. Whatever had not started is answered as skipped."""
        ended = draining = False
        with self._slots.seat(self._wake) as seat:
            async for batch in self._channels.scheduler:
                for message in batch:
                    match message:
                        case Request(arm, points):
                            self._backlog.add(arm, points)
                            self._leave_out([arm])
                        case Freed():
                            self._uncommitted += 1
                        case Ended(cell, outcome, freed=freed):
                            self._uncommitted -= freed
                            self._release(cell.arm, outcome)
                        case Survey():
                            self._heed(message)
                        case PartDropped(part):
                            self._availability.drop(part)
                            self._leave_out(self._backlog.arms())
                        case Withdraw(arms):
                            self._skip(self._backlog.drop(arms), "withdrawn")
                        case WithdrawAll():
                            self._skip(self._backlog.drop(), "withdrawn")
                        case Drain() if not draining:
                            draining = True
                            self._channels.executor.send(message)
                        case End():
                            ended = True
                seat.hungry = False
                if draining:
                    self._skip(self._backlog.drop(), "stopped")
                self._dispatch(seat)
                self._slots.offer(seat)
                self._report_held()
                if ended and not self._started:
                    break
        self._probe_in(math.inf)
        self._channels.executor.close()

    def _wake(self) -> None:
        self._channels.scheduler.send(Wake())

    def _probe_in(self, seconds: float) -> None:
        """Set when the next cell may start on a route that is down."""
        if self._probe_timer is not None:
            self._probe_timer.cancel()
        self._probe_due = False
        self._probe_timer = None if seconds == math.inf else asyncio.get_running_loop().call_later(seconds, self._probe)

    def _probe(self) -> None:
        self._probe_due = True
        self._wake()

    def _dispatch(self, seat: Seat) -> None:
        lent = self._lent()
        seat.held = max(0, self._started - lent - min(self._uncommitted, self._slots.total // 2))
        if not self._backlog:
            return
        room = self._slots.room(seat)
        room -= self._start(seat, room, "clear", lent)
        seat.hungry = room <= 0 and self._next("clear") is not None
        if not self._availability:
            return
        # Slots that this search has lent are not for more of the work that made it lend them.
        room = min(room, self._slots.total - self._started + self._undecided.total())
        room -= self._start(seat, room - self._slots.total // 10, "slow", 0)
        seat.hungry |= not self._started and self._next("slow") is not None
        if self._probe_due and self._start(seat, min(1, self._slots.room(seat)), "down", lent):
            self._probe_s = min(_LAST_PROBE_S, 2 * self._probe_s)
            self._probe_in(self._probe_s)

    def _start(self, seat: Seat, most: int, state: State, stalled: int) -> int:
        """Start up to `most` cells of arms in this state, and return how many."""
        started = 0
        while started < most and (arm := self._next(state)) is not None:
            match self._budget.admits(arm, self._running, stalled):
                case "wait":
                    break
                case "never":
                    self._skip(self._backlog.drop([arm]), "budget")  # cheaper arms may still fit
                case "go":
                    started += 1
                    seat.held += 1
                    self._started += 1
                    self._running[arm] += 1
                    self._channels.executor.send(Job(arm, self._backlog.pop(arm)))
        return started

    def _next(self, state: State) -> int | None:
        if not self._availability and state == "clear":
            return self._backlog.next_arm(self._fits)
        return self._backlog.next_arm(lambda arm: self._availability.state(arm) == state and self._fits(arm))

    def _fits(self, arm: int) -> bool:
        running = self._running - self._undecided if self._undecided else self._running
        if arm in running:
            return self._widths.datapoints is None or running[arm] < self._widths.datapoints
        return self._widths.combinations is None or len(running) < self._widths.combinations

    def _lent(self) -> int:
        """How many slots may be used twice, because the evaluation that holds one is only waiting.

        An evaluation that waits for a verdict has already ended. With a single slot, two agents must never run at once.
        """
        if not (self._availability or self._undecided):
            return 0
        delays = self._availability.delays
        total = self._slots.total
        queued = min(total, self._still_running(delays.queued))
        failing = min(total + _PROBES * len(delays.down), self._still_running(delays.failing))
        return min(self._started, self._undecided.total() + (queued + failing if total > 1 else 0))

    def _still_running(self, counts: Mapping[int, int]) -> int:
        return sum(min(count, self._running[arm]) for arm, count in counts.items())

    def _heed(self, survey: Survey) -> None:
        self._availability.update(survey.delays, survey.called, survey.suspects)
        self._undecided = Counter(survey.undecided)
        if not survey.delays.down:
            self._probe_s = _FIRST_PROBE_S
            self._probe_in(math.inf)
        elif self._probe_timer is None:
            self._probe_in(self._probe_s)

    def _report_held(self) -> None:
        """Tell the selector how many of its cells stand still for a provider, so that it can ask for others."""
        availability = self._availability
        delays = availability.delays
        held = _NONE_HELD
        if delays.failing or delays.down or self._undecided:
            cells = self._still_running(delays.failing) + self._undecided.total()
            cells += self._backlog.count(lambda arm: availability.state(arm) != "clear")
            if not self._held.cells:
                self._most_credit = len(self._backlog) + self._started + _CREDIT_ROUNDS * self._slots.total
            held = Held(cells, min(cells, self._most_credit), availability.clear_arms())
        if held is not self._held and held != self._held:
            self._held = held
            self._channels.selector.send(held)

    def _release(self, arm: int, outcome: Outcome) -> None:
        self._started -= 1
        self._running[arm] -= 1
        if not self._running[arm]:
            del self._running[arm]
        if outcome.status == "budget":
            self._unpaid.add(arm)
            self._leave_out([arm])
        if self._budget.cap_usd is not None and (outcome.spent_usd or outcome.status != "provider"):
            charged_usd = sum(call.spent_usd for call in outcome.calls if call.provider == "charge")
            self._budget.learn(arm, outcome.spent_usd, charged_usd)

    def _leave_out(self, arms: list[int]) -> None:
        """Answer the cells of those arms that will not run again in this run."""
        if self._availability or self._unpaid:
            self._skip(self._backlog.drop(a for a in arms if self._availability.state(a) == "dropped"), "provider")
            self._skip(self._backlog.drop(self._unpaid.intersection(arms)), "budget")

    def _skip(self, cells: list[ArmPoint], reason: SkipReason) -> None:
        if cells:
            self._channels.selector.send(Answers([Skipped(arm, point, reason) for arm, point in cells]))
