"""Every combination on every datapoint: the answer that the other methods try to reach for less."""

from __future__ import annotations

from rolecast.core.messages import Action, Answer, Done, Wait
from rolecast.selectors.cells import in_waves
from rolecast.selectors.protocol import Context


class BruteForce:
    """Goes datapoint by datapoint, so a search that is cut short has seen all arms on the same data."""

    def start(self, context: Context) -> None:
        self._board = context.board
        self._waves = in_waves(context.space.arms(), context.order)

    def ask(self) -> Action:
        return next(self._waves, None) or (Wait() if self._board.pending else Done())

    def tell(self, answer: Answer) -> None:
        pass
