"""The loop: try each arm once, then assess, check whether to stop, and queue a batch of the most useful cells."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from rolecast.core.messages import Action, Advice, Answer, Conclusion, Done, Evaluate, Reward, Wait
from rolecast.selectors.auto import report, stop
from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.hints import Hints
from rolecast.selectors.auto.plan import Planner
from rolecast.selectors.auto.pool import Pool
from rolecast.selectors.auto.records import Floats, Records
from rolecast.selectors.blas import one_blas_thread
from rolecast.selectors.protocol import Context

_FIRST_CELLS = 12  # the fewest that a first fit can tell anything from
_FIRST_COLUMNS = 4  # many arms open on a few datapoints, since one that all pass or fail would say nothing
_OPENING_SHARE = 1 / 3  # of the budget, at most, goes on trying each arm once: the rest must tell the leaders apart
# A batch is a share of the rewards so far, which bounds the CPU per evaluation. Smaller ones pick no better.
_GROWTH = 0.15
_MIN_BATCH = 8
_MIN_IN_FLIGHT = 32  # above the default number of slots, so that only a far larger number is reached by steps
# The most of a budget that is in one batch, or in flight. Otherwise a dear arm could take it all, reserve included,
# before any of its scores were in.
_WAVE = 1 / 8


class Loop:
    """The state of one search."""

    def __init__(self, context: Context, tolerance: float | None) -> None:
        self._context = context
        self._tolerance = tolerance
        self._hints = Hints(context.hints)
        self._pool = Pool(context, self._hints)
        self._records: Records | None = None
        self._queue: deque[tuple[int, int]] = deque()
        self._last: Assessment | None = None
        self._final: tuple[tuple[int, int], Conclusion] | None = None
        self._price_usd: Floats = np.zeros(0)
        self._reserved_usd: dict[tuple[int, int], float] = {}
        self._answers = self._paid = 0
        self._planned_at = -1
        self._overhead_usd = 0.0
        self._draining = False

    def tell(self, answer: Answer) -> None:
        if (records := self._records) is None or isinstance(answer, Advice):
            return  # stored rewards are read from the scoreboard, all at once
        self._answers += 1
        self._reserved_usd.pop((answer.arm, answer.point), None)
        if isinstance(answer, Reward):
            self._paid += 1
            self._overhead_usd += max(0.0, answer.spent_usd - (answer.cost_usd or 0.0))
        if answer.arm in records.rows:
            records.add(answer)
        elif self._context.space.allows(answer.arm):
            records.admit(answer.arm)

    def ask(self) -> Action:
        if self._records is None:
            self._records = self._pool.open()
            self._queue.extend(self._opening(self._records))
        records, board = self._records, self._context.board
        # More cells in flight than there are rewards would be money spent blind.
        limit = max(_MIN_IN_FLIGHT, 2 * len(records.arms), len(records))
        if board.pending >= limit or (board.pending and self._draining):
            return Wait()
        if self._last is None and len(records) and self._opening_is_over():
            self._queue.clear()
        if not self._queue:
            if board.pending and (self._answers == self._planned_at or len(records) < self._enough_to_fit(records)):
                return Wait()
            if done := self._plan(records, min(self._context.free, limit - board.pending)):
                return done
        return self._next(self._records) if self._queue else Wait()

    @one_blas_thread()
    def conclude(self) -> Conclusion:
        """While cells are pending this is the view of the latest batch. After that, it is fitted to every reward."""
        board = self._context.board
        if board.pending and self._last:
            return report.conclusion(self._last, board, self._price_usd)
        if self._final is None or self._final[0] != (board.n, self._answers):
            records = self._pool.open()
            if not len(records):
                return Conclusion()
            assessment = self._assess(records, None)
            self._final = (board.n, self._answers), report.conclusion(assessment, board, self._prices(assessment))
        return self._final[1]

    def _opening(self, records: Records) -> list[tuple[int, int]]:
        """A cell for each arm that has none, or a few if the arms are few."""
        board, columns = self._context.board, len(records.points)
        rows = [records.rows[arm] for arm in self._pool.first if arm in records.rows and not board[arm].n]
        each = min(columns, math.ceil(_FIRST_CELLS / len(records.arms)))
        width = min(columns, max(each, min(_FIRST_COLUMNS, len(rows) // _FIRST_CELLS)))
        if not self._pool.whole:  # arms that share a candidate tell more of it on different datapoints: see `noise`
            width = columns
        return [(row, (turn + place) % width) for turn in range(each) for place, row in enumerate(rows)]

    def _opening_is_over(self) -> bool:
        """Whether trying each arm once has used up its share of the budget."""
        board, budget_usd = self._context.board, self._context.budget_usd
        committed_usd = board.spent_usd * (1 + board.pending / max(1, self._paid))
        return budget_usd is not None and self._paid >= _FIRST_CELLS and committed_usd > _OPENING_SHARE * budget_usd

    def _enough_to_fit(self, records: Records) -> float:
        """Most of the opening, so that one slow evaluation holds up nothing."""
        return 0.75 * min(_FIRST_CELLS, len(records) + self._context.board.pending)

    @one_blas_thread()
    def _plan(self, records: Records, free: int) -> Done | None:
        """Fill the queue, or leave it empty to wait for what is pending, or end the search."""
        board = self._context.board
        self._planned_at = self._answers
        if self._draining:
            records = self._records = self._pool.open()
            self._last = None
        checked = self._draining or not (self._paid or board.pending)
        self._draining = False
        size = max(_MIN_BATCH, free, int(len(records) * _GROWTH))
        if not len(records):
            records.widen(size)
            return self._retry(records)
        assessment = self._last = self._assess(records, self._last)
        self._price_usd = self._prices(assessment)
        budget_usd = self._context.budget_usd if self._price_usd.any() else None
        settled = stop.is_settled(assessment, budgeted=budget_usd is not None)
        committed_usd = board.spent_usd + sum(self._reserved_usd.values())
        closing = budget_usd is not None and committed_usd > (1 - stop.RESERVE) * budget_usd
        owed = stop.owed(assessment, settled=settled, closing=closing)
        asked = [assessment.contest.questions]
        if (guided := self._hints.guide(records.arms, assessment.belief.means, assessment.fit.span)) is not None:
            asked.append(assessment.contest_with(score=guided).questions)
        price = self._price_usd if self._price_usd.any() else assessment.cost.rate
        most_usd = math.inf if budget_usd is None else _WAVE * budget_usd
        self._queue.extend(Planner(assessment, asked).batch(0 if settled else size, price, owed, most_usd))
        if self._queue:
            return None
        if checked:
            return stop.verdict(assessment, self.conclude().odds, self._name)
        # A stop is checked once more, with nothing in flight, by a fit that a rerun would repeat.
        self._draining = True
        return None if board.pending else self._plan(records, free)

    def _assess(self, records: Records, last: Assessment | None) -> Assessment:
        """Without `last`, the result depends only on what the scoreboard holds."""
        records.widen(max(self._context.slots, int(len(records) * _GROWTH)))
        settings = records, self._context.objective, self._tolerance
        if not self._pool.whole:  # the chances must count the untried arms that look best
            last = last or Assessment(*settings, None, whole=False)
            self._pool.refresh(records, last)
        return Assessment(*settings, last.fit if last else None, whole=self._pool.whole)

    def _prices(self, assessment: Assessment) -> Floats:
        """What a cell of each row is billed. A judge's pay is no part of an arm's cost, but is spent on every cell."""
        cost = assessment.cost
        return np.asarray(cost.rate * cost.mean.any() + self._overhead_usd / max(1, self._paid))

    def _retry(self, records: Records) -> Done | None:
        """No cell has had a score yet, so each arm gets another."""
        free = records.snapshot().free
        self._queue.extend((row, int(free[row].argmax())) for row in np.flatnonzero(free.any(1)).tolist())
        return None if self._queue else Done("No evaluation gave a score.", "failing")

    def _next(self, records: Records) -> Action:
        """The head of the queue, unless the budget would probably run out in the middle of it."""
        board, budget_usd = self._context.board, self._context.budget_usd
        row, column = self._queue[0]
        cell = records.arms[row], records.points[column]
        if budget_usd is not None and self._last:
            price_usd = float(self._price_usd[row])
            if board.spent_usd + sum(self._reserved_usd.values()) + price_usd > budget_usd * (1 + 1e-9):
                if board.pending:
                    return Wait()
                if board.spent_usd:
                    return Done("The budget does not cover the next evaluation.", "budget")
            if sum(self._reserved_usd.values()) > _WAVE * budget_usd:
                return Wait()
            if not board[cell[0]].has(cell[1]):
                self._reserved_usd[cell] = price_usd
        self._queue.popleft()
        if not board[cell[0]].has(cell[1]):
            records.expect(row, column)
        return Evaluate([cell[0]], [cell[1]])

    def _name(self, arm: int) -> str:
        return " + ".join(self._context.space.models(arm).values())
