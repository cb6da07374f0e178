"""Tells a broken agent from a bad combination, by how a search's first evaluations end."""

from __future__ import annotations

import random
from collections.abc import Iterable

from rolecast.core.backlog import Backlog
from rolecast.core.messages import Advice, Answer, Cell, Evaluate, Reward
from rolecast.selectors.driver import Driver, Order, Request

OPENING = 20


class Opening:
    """Watches the first evaluations to *start*: failures come back soonest, so the first to end would mislead.

    `broken` is set once they have all raised, and have been spread over the combinations. The first evaluation
    that works sets `working`, and ends the watch.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.working = any(tally.failures < tally.n for tally in driver.board.scored().values())
        self.broken = False
        self.raised = 0
        self._watched: set[Cell] = set()
        self._arms: set[int] = set()
        self._probed = False

    def asked(self, orders: Iterable[Order]) -> None:
        """Note the cells that the scheduler will start first."""
        if self.working:
            return
        backlog = Backlog()
        for order in orders:
            if isinstance(order, Request):
                backlog.add(order.arm, order.points[:OPENING])
        while self.raised + len(self._watched) < OPENING and (arm := backlog.next_arm()) is not None:
            self._watched.add((arm, backlog.pop(arm)))

    def told(self, answers: Iterable[Answer]) -> list[Request]:
        """Note answers. If all raised but few combinations were tried, return one evaluation each of some more."""
        for answer in () if self.working else answers:
            if isinstance(answer, Advice):
                continue
            self._watched.discard((answer.arm, answer.point))
            if isinstance(answer, Reward) and not answer.failed:
                self.working = True
            elif isinstance(answer, Reward) or answer.reason in ("ungraded", "provider"):
                self.raised += 1
                self._arms.add(answer.arm)
        if self.working or self._watched or self.raised < OPENING:
            return []
        probes = [] if self._probed else self._probe()
        self.broken = not self._watched
        return probes

    def _probe(self) -> list[Request]:
        self._probed = True
        context = self._driver.context
        others = [arm for arm in context.space.sample(OPENING, random.Random(context.seed)) if arm not in self._arms]
        others = others[: max(0, OPENING - len(self._arms))]
        idle = [arm for arm in others if not context.board[arm].pending]
        probes = self._driver.claim(Evaluate(idle, 1))
        for arm in others:
            pending = context.board[arm].pending
            self._watched.update([(arm, point) for point in context.order if point in pending][:1])
        return probes
