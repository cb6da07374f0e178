"""After a method has picked: runs the pick on more rows, until it is proven above its level and meets its bounds."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from rolecast.core.messages import Action, Answer, Conclusion, Controlled, Evaluate, Wait
from rolecast.core.stakes import Stakes
from rolecast.selectors.proof.controls import ControlStage, case_of
from rolecast.selectors.proof.method import BLANKET_SHARE, Stage
from rolecast.selectors.protocol import Context, Selector
from rolecast.verdict.conditions.checklist import Checklist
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
        self._controls = ControlStage(context)
        self._actions = self._run()

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Controlled):
            self._controls.tell(answer)
        else:
            self._method.tell(answer)

    def conclude(self) -> Conclusion:
        conclude = getattr(self._method, "conclude", Conclusion)
        return conclude()

    def _run(self) -> Iterator[Action]:
        context = self._context
        done = yield from self._stage.run(strict=False)
        while context.board.n and done.reason != "failing":
            pick = Ranking(context.space, context.board, self.conclude(), context.points).pick
            if pick is not None and self._is_tested:
                yield from self._controls.grade(pick)
            if pick is None or not (points := self._wanted(pick)):
                break
            n = context.board[pick].n
            yield Evaluate([pick], points)
            while context.board.pending:
                yield Wait()
            if context.board[pick].n == n:  # the budget or the provider refused them all
                break
        yield done

    @property
    def _is_tested(self) -> bool:
        context = self._context
        return bool(context.stakes) and context.objective.is_testable and context.board.in_range

    def _wanted(self, pick: int) -> list[int]:
        """The pick's next rows: along the proof's order while that has hope, and then where a bound is in doubt."""
        context, tally = self._context, self._context.board[pick]
        step = max(_LEAST_STEP, int(_GROWTH * tally.n))
        if self._is_tested:
            checklist = Checklist(case_of(context))
            proof, gaps = checklist.case.proof, checklist.gaps(pick)
            others = [gap.prospect for gap in gaps if gap.prospect]
            own_order = not proof.holds(pick) or any(gap.prospect and gap.unmet.condition != "traffic" for gap in gaps)
            order = proof.order if own_order or proof.on_traffic is None else proof.on_traffic.order
            rows = [point for point in order if not tally.has(point)]
            unsettled = (others or not proof.holds(pick)) and not checklist.rules_out(pick)
            if unsettled and min(test.hope(len(rows)) for test in (*proof.prospects(pick), *others)) >= _LEAST_HOPE:
                return rows[:step]
        bounds = context.bounds
        if bounds.chance(pick) >= _SETTLED:
            return []
        for _, bound in sorted(zip(bounds.chances(pick), bounds.all, strict=True), key=itemgetter(0)):
            if rows := list(islice((p for p in context.order if p in bound.points and not tally.has(p)), step)):
                return rows
        return []
