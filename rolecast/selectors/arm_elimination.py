"""Successive elimination (Even-Dar, Mannor and Mansour, 2006), in the doubling rounds of AgentOpt (Hua et al., 2026).

Every arm that is left sees the same new datapoints. Then an arm is dropped if its upper bound is below another's
lower bound. It ends with one arm left, or no data.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from rolecast.core.errors import number, whole
from rolecast.core.messages import Action, Answer, Done
from rolecast.core.scoreboard import Scoreboard
from rolecast.selectors import rounds
from rolecast.selectors.bounds import bounds, likely_range, over_ceilings, under_ceilings
from rolecast.selectors.protocol import Context


class ArmElimination:
    """The first round has `n_initial` datapoints, and each later one multiplies those seen by `growth_factor`.

    Bounds are `confidence` standard errors from the mean.
    """

    def __init__(self, n_initial: int | None = None, growth_factor: float = 2.0, confidence: float = 1.0) -> None:
        self._n_initial = None if n_initial is None else whole("n_initial", n_initial)
        self._growth_factor = number("growth_factor", growth_factor, least=1)
        self._confidence = number("confidence", confidence, above=0)

    def start(self, context: Context) -> None:
        self._datapoints = context.datapoints
        self._actions = self._search(context, context.space.arms())

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        pass

    def _search(self, context: Context, arms: Sequence[int]) -> Iterator[Action]:
        ends = rounds.schedule(context.datapoints, self._n_initial, self._growth_factor)
        for played in range(len(ends)):
            seen = yield from rounds.play(context, arms, ends[played:], self._contenders)
            staying = self._contenders(arms, seen)
            if not staying:
                break
            yield rounds.withdraw(arms, staying)
            arms = staying
        yield Done()

    def _contenders(self, arms: Sequence[int], board: Scoreboard) -> list[int]:
        """The arms that may still be the best, or none once the winner is known."""
        scores, objective = likely_range(board.low, board.high, board.n), board.objective
        limits = {
            arm: bounds(board[arm], scores, self._confidence, out_of=self._datapoints) for arm in arms if board[arm].n
        }
        eligible = {arm for arm in limits if under_ceilings(board[arm], objective)}
        bar = max((limits[arm].lower for arm in eligible), default=-math.inf)
        left = [
            arm
            for arm in arms
            if arm not in limits or (limits[arm].upper >= bar and not over_ceilings(board[arm], objective))
        ]
        return [] if len(left) == 1 and left[0] in eligible else left
