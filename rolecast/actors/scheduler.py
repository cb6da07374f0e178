"""The scheduler actor: owns the cells that wait and the slots, and decides which cell starts next, and when.

It never waits but for its inbox, and knows of money and rate limits only from the executor's readings.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from rolecast.actors.messages import Answers, Channels, Drain, End, Ended, Job, Reading, Wake, WithdrawAll
from rolecast.core.affordable import Affordable
from rolecast.core.backlog import Backlog
from rolecast.core.identity.candidates import holds
from rolecast.core.messages import ArmPoint, Skipped, SkipReason, Withdraw
from rolecast.core.outcomes import Outcome
from rolecast.core.slots import Seat, Slots
from rolecast.core.space import Space
from rolecast.selectors.driver import Request

_QUEUE = 2  # with this many calls waiting for a model, its rate is in full use


@dataclass(frozen=True, slots=True)
class Widths:
    """The two semaphores under `max_concurrent`: combinations at once, and datapoints within one. `None` is open."""

    combinations: int | None = None
    datapoints: int | None = None


class Scheduler:
    """Arms take turns. One that needs a throttled model goes last, and leaves a tenth of the slots to others."""

    def __init__(
        self, channels: Channels, slots: Slots, widths: Widths, space: Space, affordable: Affordable | None
    ) -> None:
        self._channels = channels
        self._slots = slots
        self._widths = widths
        self._space = space
        self._affordable = affordable
        self._backlog = Backlog()
        self._running = Counter[int]()
        self._called: defaultdict[int, set[str]] = defaultdict(set)
        self._throttled: list[str] = []
        self._left_usd = 0.0

    async def run(self) -> None:
        """Return after `End`, once every slot is back. Whatever had not started is answered as skipped."""
        ended = draining = False
        with self._slots.seat(lambda: self._channels.scheduler.send(Wake())) as seat:
            async for batch in self._channels.scheduler:
                for message in batch:
                    match message:
                        case Request(arm, points):
                            self._backlog.add(arm, points)
                        case Ended(cell, outcome):
                            seat.held -= 1
                            self._release(cell.arm, outcome)
                        case Reading(left_usd=left_usd, throttled=throttled):
                            self._left_usd = left_usd
                            self._throttled = [model for model, calls in throttled.items() if calls >= _QUEUE]
                        case Withdraw(arms):
                            self._skip(self._backlog.drop(arms), "withdrawn")
                        case WithdrawAll():
                            self._skip(self._backlog.drop(), "withdrawn")
                        case Drain():
                            draining = True
                        case End():
                            ended = True
                seat.hungry = False
                if draining:
                    self._skip(self._backlog.drop(), "stopped")
                self._dispatch(seat)
                self._slots.offer(seat)
                if ended and not seat.held:
                    break
        self._channels.executor.close()

    def _dispatch(self, seat: Seat) -> None:
        room = self._slots.room(seat)
        spare = 0
        ready = self._unhindered if self._throttled else self._fits
        while self._backlog:
            if room <= spare:
                seat.hungry = not spare
                return
            if (arm := self._backlog.next_arm(ready)) is None:
                if ready == self._fits:
                    return
                ready = self._fits
                spare = self._slots.total // 10
                continue
            match self._affordable.check(arm, self._running, self._left_usd) if self._affordable else "go":
                case "wait":
                    return
                case "never":
                    self._skip(self._backlog.drop([arm]), "budget")  # cheaper arms may still fit
                case "go":
                    room -= 1
                    seat.held += 1
                    self._running[arm] += 1
                    self._channels.executor.send(Job(arm, self._backlog.pop(arm)))

    def _fits(self, arm: int) -> bool:
        if arm in self._running:
            return self._widths.datapoints is None or self._running[arm] < self._widths.datapoints
        return self._widths.combinations is None or len(self._running) < self._widths.combinations

    def _unhindered(self, arm: int) -> bool:
        labels = self._space.models(arm).values()
        called = self._called.get(arm, ())
        needs = any(model in called or any(holds(label, model) for label in labels) for model in self._throttled)
        return not needs and self._fits(arm)

    def _release(self, arm: int, outcome: Outcome) -> None:
        self._running[arm] -= 1
        if not self._running[arm]:
            del self._running[arm]
        self._called[arm].update(call.model for call in outcome.calls)
        if self._affordable:
            self._affordable.learn(arm, outcome.spent_usd)

    def _skip(self, cells: list[ArmPoint], reason: SkipReason) -> None:
        if cells:
            self._channels.selector.send(Answers([Skipped(arm, point, reason) for arm, point in cells]))
