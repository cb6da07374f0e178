"""LUCB (Kalyanakrishnan, Tewari, Auer and Stone, 2012): find an arm within ε of the best.

The leader has the highest lower bound, and the challenger the highest upper bound of the rest. Evaluate the two in
turn, until the challenger's upper bound is within ε of the leader's lower bound. Bounds are on the mean over the
dataset, so they close as an arm runs out of datapoints.
"""

from __future__ import annotations

import math

from rolecast.core.errors import number, whole
from rolecast.core.messages import Action, Advice, Answer, Conclusion, Done, Wait
from rolecast.selectors.bounds import LikelyMean, Range, bounds, likely_range, over_ceilings, surest, under_ceilings
from rolecast.selectors.protocol import Context
from rolecast.selectors.pulls import ArmQueue, Pulls


class EpsilonLUCB:
    """Every arm first sees `n_initial` datapoints. Bounds are `confidence` standard errors from the mean."""

    def __init__(self, epsilon: float = 0.02, n_initial: int = 1, confidence: float = 1.0) -> None:
        self._epsilon = number("epsilon", epsilon, least=0)
        self._n_initial = whole("n_initial", n_initial)
        self._confidence = number("confidence", confidence, above=0)

    def start(self, context: Context) -> None:
        self._context, self._board = context, context.board
        self._arms = context.space.sample(len(context.space.arms()), context.rng)
        self._pulls = Pulls(context)
        self._lower, self._upper = ArmQueue(), ArmQueue()
        self._hope = ArmQueue()  # upper bounds as they will be once the pending cells are in, if the means hold
        self._scores = (0.0, 0.0)
        self._changed: list[int] = []
        self._leaders_turn = False

    def ask(self) -> Action:
        self._refresh()
        leader = self._lower.top()
        bar = -math.inf if leader is None else self._lower.key(leader) + self._epsilon
        rival = self._upper.top(besides=leader)
        if leader is not None and (rival is None or self._upper.key(rival) <= bar):
            return Done(f"No other combination is likely to be more than {self._epsilon:g} better.", "confident")
        arm = self._hope.top(besides=leader)
        if arm is None or self._hope.key(arm) < math.inf:
            self._leaders_turn = not self._leaders_turn
            if leader is not None and self._pulls.left(leader) and (self._leaders_turn or arm is None):
                arm = leader
        if arm is None:
            return Wait() if self._board.pending else Done()
        self._changed.append(arm)
        return self._pulls.pull(arm)

    def tell(self, answer: Answer) -> None:
        if not isinstance(answer, Advice):
            self._changed.append(answer.arm)

    def conclude(self) -> Conclusion:
        """The leader, and of equals the cheapest. Other goals are left to the ranking."""
        board, objective = self._board, self._context.objective
        if objective.goal != "best":
            return Conclusion()
        scores = likely_range(board.low, board.high, board.n)
        eligible = [arm for arm, tally in board.scored().items() if under_ceilings(tally, objective)]
        return Conclusion(surest(board, {arm: self._bounds(arm, scores) for arm in eligible}))

    def _bounds(self, arm: int, scores: Range) -> LikelyMean:
        tally = self._board[arm]
        return bounds(tally, scores, self._confidence, out_of=self._context.datapoints - len(tally.skipped))

    def _refresh(self) -> None:
        board = self._board
        if (scores := likely_range(board.low, board.high, board.n)) != self._scores:
            self._scores, self._changed = scores, list(self._arms)
        for arm in self._changed:
            self._place(arm)
        self._changed.clear()

    def _place(self, arm: int) -> None:
        tally, objective = self._board[arm], self._context.objective
        available = self._context.datapoints - len(tally.skipped)
        under = tally.n > 0 and under_ceilings(tally, objective)
        if over_ceilings(tally, objective) or (tally.n == available and not under):
            for queue in (self._lower, self._upper, self._hope):
                queue.set(arm, None)
            return
        lower, upper = self._bounds(arm, self._scores)
        first, coming = min(self._n_initial, available), tally.n + len(tally.pending)
        hope = upper - (upper - lower) / 2 * (1 - math.sqrt((tally.n + 1) / (coming + 1)))
        self._lower.set(arm, lower if under and tally.n >= first else None)
        self._upper.set(arm, upper if tally.n >= first else math.inf)
        self._hope.set(arm, None if coming == available else hope if coming >= first else math.inf)
