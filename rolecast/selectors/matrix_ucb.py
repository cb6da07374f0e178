"""UCB-E (Audibert, Bubeck and Munos, 2010) on the matrix of arms and datapoints (Zhou et al., 2025).

Until a share of the cells is used up, evaluate the arm with the highest mean + sqrt(a / n) on one more datapoint.
Pending cells count towards n, which spreads the slots over the arms.
"""

from __future__ import annotations

import math

from rolecast.core.errors import number
from rolecast.core.messages import Action, Advice, Answer, Done, Reward, Wait
from rolecast.selectors.bounds import likely_range, over_ceilings
from rolecast.selectors.protocol import Context
from rolecast.selectors.pulls import ArmQueue, Pulls


class MatrixUCB:
    """Evaluates `budget_fraction` of the cells, stored ones included. `exploration` is a, for scores from 0 to 1."""

    def __init__(self, budget_fraction: float = 0.2, exploration: float = 2.5) -> None:
        self._fraction = number("budget_fraction", budget_fraction, above=0, most=1)
        self._exploration = number("exploration", exploration, above=0)

    def start(self, context: Context) -> None:
        self._context, self._board = context, context.board
        self._arms = context.space.sample(len(context.space.arms()), context.rng)
        self._cells_left = max(1, math.ceil(round(self._fraction * len(self._arms) * context.datapoints, 9)))
        self._pulls, self._queue = Pulls(context), ArmQueue()
        self._scores = (0.0, 0.0)
        self._changed: list[int] = []

    def ask(self) -> Action:
        board = self._board
        if (scores := likely_range(board.low, board.high, board.n)) != self._scores:
            self._scores, self._changed = scores, list(self._arms)
        for changed in self._changed:
            self._queue.set(changed, self._upper_bound(changed))
        self._changed.clear()
        if board.pending < self._cells_left and (arm := self._queue.top()) is not None:
            self._changed.append(arm)
            return self._pulls.pull(arm)
        return Wait() if board.pending else self._done()

    def tell(self, answer: Answer) -> None:
        if not isinstance(answer, Advice):
            self._changed.append(answer.arm)
            self._cells_left -= isinstance(answer, Reward) or answer.reason == "ungraded"

    def _upper_bound(self, arm: int) -> float | None:
        tally, (low, high) = self._board[arm], self._scores
        if not self._pulls.left(arm) or over_ceilings(tally, self._context.objective):
            return None
        if not (n := tally.n + len(tally.pending)):
            return math.inf
        return (tally.value if tally.n else (low + high) / 2) + (high - low) * math.sqrt(self._exploration / n)

    def _done(self) -> Done:
        if untried := sum(not self._board[arm].asked for arm in self._arms):
            return Done(f"{untried:,} combinations were never tried. Raise budget_fraction to reach them.")
        return Done()
