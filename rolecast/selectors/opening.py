"""Tells a broken agent from a bad combination, by how a search's first evaluations end."""

from __future__ import annotations

import random
from collections.abc import Iterable

from rolecast.core.messages import Advice, Answer, ArmPoint, Evaluate, Reward
from rolecast.selectors.backlog import Backlog
from rolecast.selectors.driver import Driver, Order, Request

OPENING = 20
_PROVEN_PROBES = 5


class Opening:
    """Watches the first evaluations to *start*: failures come back soonest, so the first to end would mislead.

    `broken` is set once they have all raised, and have been spread over the combinations. The first evaluation
    that works sets `working`, and ends the watch. A resume is watched too, as its environment may be what is broken:
    then the arms that are `proven` by stored scores must fail as well.
    """

    def __init__(self, driver: Driver, retrying: bool) -> None:
        self._driver = driver
        self.proven = [arm for arm, tally in driver.board.scored().items() if tally.failures < tally.n]
        self.working = retrying and bool(self.proven)  # cells that failed before may well all fail again
        self._counted = ("provider",) if self.proven else ("provider", "ungraded")
        self.broken = False
        self.raised = 0
        self._watched: set[ArmPoint] = set()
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
            elif isinstance(answer, Reward) or answer.reason in self._counted:
                self.raised += 1
                self._arms.add(answer.arm)
        if self.working or self._watched or self.raised < OPENING:
            return []
        probes = [] if self._probed else self._probe()
        if not self._watched:
            self.broken = not self.proven or not self._arms.isdisjoint(self.proven)
            self.working = not self.broken
        return probes

    def _probe(self) -> list[Request]:
        self._probed = True
        context, probes = self._driver.context, []
        if self.proven:
            unfinished = [arm for arm in self.proven if context.board[arm].n < context.datapoints]
            others = unfinished[:_PROVEN_PROBES] if self._arms.isdisjoint(self.proven) else []
        else:
            sample = context.space.sample(OPENING, random.Random(context.seed))
            others = [arm for arm in sample if arm not in self._arms][: max(0, OPENING - len(self._arms))]
        for arm in others:
            tally = context.board[arm]
            if not tally.pending:
                probes += self._driver.claim(Evaluate([arm], [p for p in context.order if not tally.has(p)][:1]))
            self._watched.update([(arm, point) for point in context.order if point in tally.pending][:1])
        return probes
