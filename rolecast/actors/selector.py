"""The selector actor: feeds answers to the policy and passes its requests on. It decides when a search ends."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from rolecast.actors.messages import Channels, End, Halt, Standing, Wake, WithdrawAll
from rolecast.core.messages import Answer, Consult, Done, Evaluate, Skipped
from rolecast.intercept.limits.budget import EXHAUSTED
from rolecast.runners.threads import Threads
from rolecast.selectors.driver import Driver, Order
from rolecast.selectors.opening import Opening

T = TypeVar("T")

_LEADERS = 5
_PROGRESS_S = 1.0


class SelectorActor:
    """After `run`, `halt` says why the search ended, and `error` holds whatever the policy raised."""

    def __init__(
        self, driver: Driver, channels: Channels, threads: Threads, baseline: int | None, retrying: bool
    ) -> None:
        self._driver, self._channels, self._threads, self._baseline = driver, channels, threads, baseline
        self.opening = Opening(driver, retrying)
        self._halted: Halt | None = None
        self._withdrawn = self._ended = self._unpaid = False
        self._timer: asyncio.TimerHandle | None = None
        self.error: Exception | None = None

    @property
    def halt(self) -> Halt:
        done = self._driver.done or Done()
        if not self._halted and self.opening.raised and not self.opening.working and not self.opening.proven:
            return Halt("failing")
        if self._unpaid and done.reason != "failing":
            return self._halted or Halt("budget", EXHAUSTED)
        return self._halted or Halt(done.reason, done.detail)

    async def run(self) -> None:
        """Return once every requested cell has been answered and told."""
        self._wake_in(_PROGRESS_S)
        self._channels.selector.send([])
        try:
            async for batch in self._channels.selector:
                answers: list[Answer] = []
                for message in batch:
                    if isinstance(message, list):
                        answers += message
                    elif isinstance(message, Halt):
                        self._halted = self._halted or message
                if self.error is None:
                    try:
                        await self._step(answers)
                        if Wake() in batch:
                            await self._report()
                    except Exception as error:  # what is in flight is paid for, so it still drains into the store
                        self.error = error
                        self._channels.halt("stopped")
                        self._end()
        finally:
            if self._timer:
                self._timer.cancel()

    async def _step(self, answers: list[Answer]) -> None:
        driver, channels = self._driver, self._channels
        for order in await self._think(partial(self._decide, answers)):
            if isinstance(order, Consult):
                channels.executor.send(order)
            else:
                channels.scheduler.send(order)
        if self.opening.broken and not self._halted:
            self._halted = Halt("failing")
            channels.scheduler.send(self._halted)
        if driver.done and not self._withdrawn:
            self._withdrawn = True
            channels.scheduler.send(WithdrawAll())
        if self._halted or (driver.done and not driver.outstanding):
            self._end()

    def _decide(self, answers: list[Answer]) -> list[Order]:
        driver = self._driver
        driver.tell(answers)
        if driver.context.budget_usd is not None and not driver.done:
            self._unpaid |= any(isinstance(answer, Skipped) and answer.reason == "budget" for answer in answers)
        if self._halted or self._ended:
            return []
        orders: list[Order] = [*self.opening.told(answers)]
        if self.opening.broken:
            return []
        share_usd = driver.context.budget_usd
        if self._baseline is not None and share_usd is not None and driver.board.spent_usd >= share_usd:
            driver.done = driver.done or Done("The rest of the budget went to the baseline.", "budget")
        orders += driver.ask()
        self.opening.asked(orders)
        if driver.done and not driver.outstanding and self._baseline is not None:
            baseline, self._baseline, self._withdrawn = self._baseline, None, True
            if (pick := driver.ranking().pick) is not None:
                orders += driver.claim(Evaluate([baseline], list(driver.board[pick].rewards)))
        return orders

    async def _report(self) -> None:
        started = time.monotonic()
        self._channels.metrics.send(await self._think(self._standing))
        self._wake_in(max(_PROGRESS_S, 50 * (time.monotonic() - started)))

    def _standing(self) -> Standing:
        ranking, context = self._driver.ranking(), self._driver.context
        leaders = tuple(ranking.combo(arm) for arm in ranking.arms[:_LEADERS])
        return Standing(leaders, context.space.size * context.datapoints - context.board.n)

    async def _think(self, work: Callable[[], T]) -> T:
        return await self._threads.run(work) if getattr(self._driver.selector, "heavy", False) else work()

    def _wake_in(self, delay_s: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay_s, self._channels.selector.send, Wake())

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self._channels.scheduler.send(End())
