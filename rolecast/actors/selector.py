"""The selector actor: owns the method and its scoreboard, and alone decides that a search ends, and why."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import anyio

from rolecast.actors.messages import (
    Answers,
    Channels,
    Crashed,
    Drain,
    End,
    Halt,
    Held,
    Standing,
    Stuck,
    Wake,
    WithdrawAll,
)
from rolecast.core.messages import Consult, Control, Done, Evaluate
from rolecast.runners.threads import Threads
from rolecast.selectors.driver import Driver, Order
from rolecast.selectors.stopping import Stopping

T = TypeVar("T")

_LEADERS = 5
_PROGRESS_S = 1.0
_PROGRESS_SHARE = 0.02  # of the time, at most, goes on ranking a large space for progress events


class SelectorActor:
    """After `run`, `stopping` says why the search ended, unless `error` holds what it is to raise."""

    def __init__(
        self, driver: Driver, channels: Channels, threads: Threads, baseline: int | None, retrying: bool
    ) -> None:
        self._driver = driver
        self._channels = channels
        self._threads = threads
        self._baseline = baseline
        self._withdrawn = False
        self._faulty = False
        self._slots = driver.context.slots
        self._held = Held()
        self._stuck = Stuck()
        self._progress_s = _PROGRESS_S
        self.stopping = Stopping(driver, retrying)
        self.error: Exception | None = None

    async def run(self) -> None:
        """Return once every requested cell has been answered and told."""
        self._channels.selector.send(Answers([]))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._tick)
            async for batch in self._channels.selector:
                for message in batch:
                    match message:
                        case Halt(reason, detail):
                            self.stopping.halt(reason, detail)
                        case Held(credit=credit):
                            self._held = message
                            self._driver.context.slots = self._slots + credit
                        case Crashed(error):
                            self.error = self.error or error
                            self.stopping.halt("stopped")
                try:
                    if not self._faulty:
                        await self._step([message for message in batch if isinstance(message, Answers)])
                        if Wake() in batch:
                            await self._report()
                except Exception as error:  # what is in flight is paid for, so it still drains into the store
                    self._faulty = True
                    self.error = self.error or error
                    self._channels.scheduler.send(Drain())
                    self._channels.scheduler.send(End())
            tasks.cancel_scope.cancel()

    async def _step(self, news: list[Answers]) -> None:
        scheduler = self._channels.scheduler
        for order in await self._think(partial(self._decide, news)):
            if isinstance(order, Consult | Control):
                self._channels.executor.send(order)
            else:
                scheduler.send(order)
        if self.stopping.halted:
            scheduler.send(Drain())
        elif self._driver.done and not self._withdrawn:
            self._withdrawn = True
            scheduler.send(WithdrawAll())
        if (self.stopping.halted or self._driver.done) and not self._driver.outstanding:
            scheduler.send(End())
        if (stuck := self._is_stuck()) != self._stuck:
            self._stuck = stuck
            self._channels.executor.send(stuck)

    def _is_stuck(self) -> Stuck:
        if not 0 < self._driver.outstanding <= self._held.cells:
            return Stuck()
        tallies = (self._driver.board[arm] for arm in self._held.clear)
        return Stuck(True, any(tally.n and tally.asked < self._driver.context.datapoints for tally in tallies))

    def _decide(self, news: list[Answers]) -> list[Order]:
        driver = self._driver
        answers = [answer for message in news for answer in message.answers]
        errors = {cell: error for message in news for cell, error in message.errors.items()}
        driver.tell(answers)
        orders: list[Order] = [*self.stopping.told(answers, errors)]
        if self.stopping.halted:
            return orders
        if self._baseline is not None and self._share_is_spent():
            driver.done = driver.done or Done("The rest of the budget went to the baseline.", "budget")
        orders += driver.ask()
        self.stopping.opening.asked(orders)
        if driver.done and not driver.outstanding and self._baseline is not None:
            # The baseline comes last, since only now is it known on which datapoints it is to be compared.
            if (pick := driver.ranking().pick) is not None:
                orders += driver.claim(Evaluate([self._baseline], list(driver.board[pick].rewards)))
            self._baseline = None
            self._withdrawn = True
        return orders

    def _share_is_spent(self) -> bool:
        """Few cells are in flight by then, since the scheduler keeps the baseline's share free of them."""
        share_usd = self._driver.context.budget_usd
        return share_usd is not None and self._driver.board.spent_usd >= share_usd

    async def _tick(self) -> None:
        while True:
            await anyio.sleep(self._progress_s)
            self._channels.selector.send(Wake())

    async def _report(self) -> None:
        started = time.monotonic()
        self._channels.metrics.send(await self._think(self._standing))
        self._progress_s = max(_PROGRESS_S, (time.monotonic() - started) / _PROGRESS_SHARE)

    def _standing(self) -> Standing:
        ranking = self._driver.ranking()
        context = self._driver.context
        leaders = tuple(ranking.combo(arm) for arm in ranking.arms[:_LEADERS])
        return Standing(leaders, context.space.size * context.datapoints - context.board.n)

    async def _think(self, work: Callable[[], T]) -> T:
        return await self._threads.run(work) if getattr(self._driver.selector, "heavy", False) else work()
