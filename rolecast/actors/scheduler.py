"""The scheduler actor: decides which requested cell starts next, and when. It never waits but for its inbox."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass

from rolecast.actors.messages import Channels, ClearDeck, End, Halt, Jobs, Wake, WithdrawAll
from rolecast.core.backlog import Backlog
from rolecast.core.identity.candidates import holds
from rolecast.core.messages import ArmPoint, Skipped, SkipReason, Withdraw
from rolecast.core.outcomes import Outcome
from rolecast.core.slots import Seat, Slots
from rolecast.core.space import Space
from rolecast.intercept.limits.budget import EXHAUSTED
from rolecast.intercept.meter import Meter
from rolecast.selectors.driver import Request

_QUEUE = 2  # with this many calls waiting for a model, its rate is in full use
_FREE_RUN = 100
_RECHECK_S = 0.02


@dataclass(frozen=True, slots=True)
class Widths:
    """The two semaphores under `max_concurrent`: combinations at once, and datapoints within one. `None` is open."""

    combinations: int | None = None
    datapoints: int | None = None


class Scheduler:
    """Arms take turns. One that needs a throttled model goes last, and leaves a tenth of the slots to others."""

    def __init__(self, channels: Channels, slots: Slots, widths: Widths, meter: Meter, space: Space) -> None:
        self._channels, self._slots, self._widths, self._meter, self._space = channels, slots, widths, meter, space
        self._backlog = Backlog()
        self._narrow = widths != Widths()
        self._counts_arms = self._narrow or meter.budget.cap_usd is not None
        self._free_run = 0  # evaluations in a row that worked and cost nothing
        self._running = Counter[int]()
        self._called: defaultdict[int, set[str]] = defaultdict(set)
        self._throttled: list[str] = []
        self._refusal: SkipReason | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Return after `End`, once every slot is back. Whatever had not started is answered as skipped."""
        ended = False
        with self._slots.seat(self._wake) as seat:
            async for batch in self._channels.scheduler:
                for message in batch:
                    match message:
                        case (arm, outcome):
                            seat.held -= 1
                            self._free_run = 0 if outcome.spent_usd or outcome.error else self._free_run + 1
                            if outcome.calls:
                                self._called[arm].update(call.model for call in outcome.calls)
                            if self._counts_arms:
                                self._release(arm, outcome)
                        case Request(arm, points):
                            self._backlog.add(arm, points)
                        case Withdraw(arms):
                            self._skip(self._backlog.drop(arms), "withdrawn")
                        case WithdrawAll():
                            self._skip(self._backlog.drop(), "withdrawn")
                        case Halt(reason):
                            self._refusal = self._refusal or ("budget" if reason == "budget" else "stopped")
                            self._channels.executor.send(ClearDeck())
                        case End():
                            ended = True
                seat.hungry = False
                if not self._refusal:
                    self._dispatch(seat)
                if self._refusal:
                    self._skip(self._backlog.drop(), self._refusal)
                self._slots.offer(seat)
                if ended and not seat.held:
                    break
        if self._timer:
            self._timer.cancel()
        self._channels.executor.close()

    def _dispatch(self, seat: Seat) -> None:
        backlog, budget, running = self._backlog, self._meter.budget, self._running
        self._throttled = [model for model, calls in self._meter.limiter.waiting().items() if calls >= _QUEUE]
        fits = self._fits if self._narrow else None
        ready = self._unhindered if self._throttled else fits
        room, spare = self._slots.room(seat), 0
        cells = backlog.take(room + self._deck(seat)) if ready is None and budget.cap_usd is None else []
        while backlog:
            if len(cells) >= room - spare:
                seat.hungry = not spare
                break
            if (arm := backlog.next_arm(ready)) is None:
                if ready is fits:
                    break
                ready, spare = fits, self._slots.total // 10
                continue
            if budget.cap_usd is not None and (verdict := budget.begin(arm)) != "go":
                if verdict == "wait":
                    break
                self._skip(backlog.drop([arm]), "budget")  # cheaper arms may still fit
                if not (backlog or running):
                    self._refusal = "budget"
                    self._channels.halt("budget", EXHAUSTED)
                continue
            cells.append((arm, backlog.pop(arm)))
            if self._counts_arms:
                running[arm] += 1
        if cells:
            seat.held += len(cells)
            self._channels.executor.send(Jobs(cells, self._slots.total))
        if backlog and self._throttled:
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(_RECHECK_S, self._wake)

    def _deck(self, seat: Seat) -> int:
        """How many more cells to hand over ahead of their slots, which then never wait for this actor.

        That matters only when thousands end each second, and is safe only when none costs money: a cell on deck
        cannot be withdrawn.
        """
        total = self._slots.total
        if self._free_run < _FREE_RUN or total < _FREE_RUN or not self._slots.alone:
            return 0
        return max(0, total // 5 - max(0, seat.held - total))

    def _fits(self, arm: int) -> bool:
        widths, running = self._widths, self._running
        if arm in running:
            return widths.datapoints is None or running[arm] < widths.datapoints
        return widths.combinations is None or len(running) < widths.combinations

    def _unhindered(self, arm: int) -> bool:
        labels, called = self._space.models(arm).values(), self._called.get(arm, ())
        needs = any(model in called or any(holds(label, model) for label in labels) for model in self._throttled)
        return not needs and self._fits(arm)

    def _release(self, arm: int, outcome: Outcome) -> None:
        if self._running[arm] > 1:
            self._running[arm] -= 1
        else:
            self._running.pop(arm)
        if self._meter.budget.cap_usd is not None:
            self._meter.budget.finish(arm, outcome.spent_usd)

    def _skip(self, cells: list[ArmPoint], reason: SkipReason) -> None:
        if cells:
            self._channels.selector.send([Skipped(arm, point, reason) for arm, point in cells])

    def _wake(self) -> None:
        self._channels.scheduler.send(Wake())
