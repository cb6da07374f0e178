"""Successive elimination for the thresholding bandit (Locatelli, Gutzeit and Carpentier, 2016).

Every undecided arm sees the same new datapoints, in doubling rounds. An arm is decided, and costs no more, once both
its bounds are on one side of the threshold.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rolecast.core.errors import number, whole
from rolecast.core.messages import Action, Answer, Conclusion, Done
from rolecast.core.scoreboard import Scoreboard
from rolecast.selectors import rounds
from rolecast.selectors.bounds import bounds, likely_range, price, surest, under_ceilings
from rolecast.selectors.protocol import Context

_DEFAULT_THRESHOLD = 0.75


class Threshold:
    """Finds each arm's J `above` or `below` `threshold`, or leaves it `undecided`.

    `threshold` defaults to the score of the goal `above:`. Bounds are `confidence` standard errors from the mean.
    """

    def __init__(self, threshold: float | None = None, n_initial: int | None = None, confidence: float = 2.0) -> None:
        self._threshold = None if threshold is None else number("threshold", threshold)
        self._n_initial = None if n_initial is None else whole("n_initial", n_initial)
        self._confidence = number("confidence", confidence, above=0)

    def start(self, context: Context) -> None:
        implied = context.objective.level if context.objective.goal == "above" else _DEFAULT_THRESHOLD
        self._level = implied if self._threshold is None else self._threshold
        self._board = context.board
        self._verdicts: dict[int, str] = {}
        self._actions = self._search(context, context.space.arms())

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        pass

    def conclude(self) -> Conclusion:
        """Clear winners stop early, so the ranking's discount for luck would favour an arm near the threshold."""
        board, objective = self._board, self._board.objective
        verdicts = {arm: self._verdicts.get(arm, "undecided") for arm in board.scored()}
        above = [arm for arm in verdicts if verdicts[arm] == "above" and under_ceilings(board[arm], objective)]
        scores, pick = likely_range(board.low, board.high, board.n), None
        if above and objective.goal == "best":
            pick = surest(board, {arm: bounds(board[arm], scores, self._confidence) for arm in above})
        elif above and objective.goal == "above" and objective.level <= self._level:
            pick = min(above, key=lambda arm: (price(board[arm]), -board[arm].value, arm))
        return Conclusion(pick, verdicts=verdicts)

    def _search(self, context: Context, arms: Sequence[int]) -> Iterator[Action]:
        ends = rounds.schedule(context.datapoints, self._n_initial, growth_factor=2)
        for played in range(len(ends)):
            seen = yield from rounds.play(context, arms, ends[played:], self._undecided)
            self._verdicts.update({arm: self._verdict(arm, seen) for arm in arms})
            staying = self._undecided(arms, seen)
            yield rounds.withdraw(arms, staying)
            if not (arms := staying):
                break
        above, below = (list(self._verdicts.values()).count(side) for side in ("above", "below"))
        yield Done(f"Against {self._level:g}: {above} above, {below} below, {len(arms)} undecided.")

    def _undecided(self, arms: Sequence[int], board: Scoreboard) -> list[int]:
        return [arm for arm in arms if self._verdict(arm, board) == "undecided"]

    def _verdict(self, arm: int, board: Scoreboard) -> str:
        if not board[arm].n:
            return "undecided"
        lower, upper = bounds(board[arm], likely_range(board.low, board.high, board.n), self._confidence)
        return "above" if lower > self._level else "below" if upper < self._level else "undecided"
