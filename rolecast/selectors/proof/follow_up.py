"""After a method has picked: runs the pick on more rows, until it is proven above its level and meets its bounds."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from rolecast.core.messages import Action, Answer, Conclusion, Evaluate, Wait
from rolecast.core.stakes import Stakes
from rolecast.selectors.proof.method import BLANKET_SHARE, Stage
from rolecast.selectors.protocol import Context, Selector
from rolecast.verdict.proof import Proof
from rolecast.verdict.ranking import Ranking

_METHOD_SHARE, _WITH_BOUNDS = 0.75, 0.9  # of the budget, since one pick's rows are cheap beside the search for it
_SETTLED = 0.98  # a bound's chance multiplies the pick's, so it must leave that room to reach 90 %
_LEAST_HOPE = 0.2  # of a proof on the rows that are left; below it, the money is kept
_LEAST_STEP = 16
_GROWTH = 0.25  # each step adds this share of the rows so far, which bounds both the overshoot and the looks


class FollowUp:
    """The method runs as it would alone, but plans for less than the whole budget."""

    def __init__(self, method: Selector) -> None:
        self._method = method
        self.heavy = getattr(method, "heavy", False)

    def start(self, context: Context) -> None:
        self._context = context
        if context.objective.wants_proof:
            stakes = context.stakes or Stakes(tuple(context.points.order))
            context.stakes = stakes.covering(context.space, BLANKET_SHARE)
            context.lead_with(stakes.order)
        self._stage = Stage(self._method, context, _METHOD_SHARE if context.objective.is_testable else _WITH_BOUNDS)
        self._actions = self._run()

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        self._method.tell(answer)

    def conclude(self) -> Conclusion:
        conclude = getattr(self._method, "conclude", Conclusion)
        return conclude()

    def _run(self) -> Iterator[Action]:
        context = self._context
        done = yield from self._stage.run(strict=False)
        while context.board.n and done.reason != "failing":
            pick = Ranking(context.space, context.board, self.conclude(), context.points).pick
            if pick is None or not (points := self._wanted(pick)):
                break
            n = context.board[pick].n
            yield Evaluate([pick], points)
            while context.board.pending:
                yield Wait()
            if context.board[pick].n == n:  # the budget or the provider refused them all
                break
        yield done

    def _wanted(self, pick: int) -> list[int]:
        """The pick's next rows: along the proof's order while that has hope, and then where a bound is in doubt."""
        context, tally = self._context, self._context.board[pick]
        step = max(_LEAST_STEP, int(_GROWTH * tally.n))
        if context.stakes and context.objective.is_testable and context.board.in_range:
            proof = Proof(context.space, context.board, context.points, context.stakes, None)
            rows = [point for point in context.stakes.order if not tally.has(point)]
            if not proof.holds(pick) and min(test.hope(len(rows)) for test in proof.prospects(pick)) >= _LEAST_HOPE:
                return rows[:step]
        bounds = context.bounds
        if bounds.chance(pick) >= _SETTLED:
            return []
        for _, bound in sorted(zip(bounds.chances(pick), bounds.all, strict=True), key=itemgetter(0)):
            if rows := list(islice((p for p in context.order if p in bound.points and not tally.has(p)), step)):
                return rows
        return []
