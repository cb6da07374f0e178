"""Every combination on every datapoint: the answer that the other methods try to reach for less."""

from __future__ import annotations

from rolecast.core.messages import Action, Answer, Done, Evaluate, Wait
from rolecast.selectors.protocol import Context

_CELLS_PER_ASK = 5_000


class BruteForce:
    """Goes datapoint by datapoint, so a search that is cut short has seen all arms on the same data."""

    def start(self, context: Context) -> None:
        self._context = context
        self._arms = context.space.arms()
        self._asked = 0

    def ask(self) -> Action:
        step = max(1, _CELLS_PER_ASK // len(self._arms))
        if points := self._context.order[self._asked : self._asked + step]:
            self._asked += step
            return Evaluate(self._arms, points)
        return Wait() if self._context.board.pending else Done()

    def tell(self, answer: Answer) -> None:
        pass
