"""The evaluations as arrays: one row per arm in play, one column per datapoint in play."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rolecast.core.messages import Reward, Skipped
from rolecast.selectors.protocol import Context

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

_MIN_COLUMNS = 256  # plenty to choose from; a huge dataset gets more columns only as these are used
# An arm is given up once it has lost this many cells, plus three for each score: an outage, and not a flaky provider.
_PATIENCE = 10


@dataclass(frozen=True)
class Snapshot:
    """`row` to `latency_s` have one entry per reward, in the order told. An unknown cost is NaN.

    `unseen` marks the cells that have no answer, `pending` those of them that were asked for, and `free` those that
    may be. `beyond` counts the datapoints that have no column yet. The rest has one entry per arm: `size` is its
    number of datapoints, less those that were skipped, it is `working` once a run has not failed, and it is
    `given_up` once too many of its cells were lost, as when its provider is down. `ungraded` is the share of its
    outputs that got no score, and `meets_bounds` its chance of meeting those of `require`.
    """

    row: Ints
    column: Ints
    score: Floats
    cost_usd: Floats
    latency_s: Floats
    unseen: Mask
    pending: Mask
    free: Mask
    beyond: int
    choices: Ints
    n: Floats
    size: Floats
    working: Mask
    given_up: Mask
    unpriced: Mask
    ungraded: Floats
    meets_bounds: Floats

    def total(self, values: Floats) -> Floats:
        """Each arm's sum of a value per reward."""
        return np.bincount(self.row, values, len(self.n)).astype(float, copy=False)


class Records:
    """Starts from what the scoreboard holds. Rows and columns keep their numbers, so a fit can build on the last.

    `lost` counts each arm's cells that were tried in vain. It is added to, so that later records can share it.
    """

    def __init__(self, context: Context, arms: Iterable[int], lost: Counter[int] | None = None) -> None:
        self._context = context
        self.arms: list[int] = []
        self.rows: dict[int, int] = {}
        self.points: list[int] = []
        self._columns: dict[int, int] = {}
        self._choices: list[tuple[int, ...]] = []
        self._unopened = iter(context.order)
        self._touched: set[int] = set()
        self._table: Floats = np.empty((5, 0))
        self._fresh: list[tuple[int, int, float, float, float]] = []
        self._skipped: list[tuple[int, int]] = []
        self._lost = Counter() if lost is None else lost
        self._pending: set[tuple[int, int]] = set()
        self.widen(0)
        for arm in arms:
            self.admit(arm)

    def __len__(self) -> int:
        return len(self._table.T) + len(self._fresh)

    def admit(self, arm: int, row: int | None = None) -> None:
        """Give `arm` a new row, or the `row` of an arm that was never asked for."""
        choice, tally = self._context.space.choice(arm), self._context.board[arm]
        if row is None:
            self.rows[arm] = len(self.arms)
            self.arms.append(arm)
            self._choices.append(choice)
        else:
            del self.rows[self.arms[row]]
            self.rows[arm], self.arms[row], self._choices[row] = row, arm, choice
        for point in sorted(tally.rewards):
            self.add(tally.rewards[point])
        for point in sorted(tally.skipped):
            self.add(Skipped(arm, point, "missing"))

    def widen(self, room: int) -> None:
        """Open columns until at least `room` are untouched, or every datapoint has one."""
        wanted = min(self._context.datapoints, max(_MIN_COLUMNS, len(self._touched) + room))
        while len(self.points) < wanted:
            self._column(next(self._unopened))

    def expect(self, row: int, column: int) -> None:
        """Note a cell that was asked for."""
        self._pending.add((row, column))
        self._touched.add(column)

    def add(self, answer: Reward | Skipped) -> None:
        """Take an answer for an arm that has a row."""
        cell = self.rows[answer.arm], self._column(answer.point)
        self._pending.discard(cell)
        self._touched.add(cell[1])
        if isinstance(answer, Reward):
            cost_usd = np.nan if answer.cost_usd is None else answer.cost_usd
            self._fresh.append((*cell, answer.score, cost_usd, answer.latency_s))
        elif answer.reason != "withdrawn":
            self._skipped.append(cell)
            if answer.reason != "missing":
                self._lost[answer.arm] += 1

    def snapshot(self) -> Snapshot:
        """Everything so far."""
        if self._fresh:
            self._table = np.hstack([self._table, np.array(self._fresh, dtype=float).T])
            self._fresh = []
        row, column = self._table[:2].astype(np.intp)
        unseen = ~self._mark(self._skipped)
        unseen[row, column] = False
        pending = self._mark(self._pending)
        beyond = self._context.datapoints - len(self.points)
        n = np.bincount(row, minlength=len(self.arms)).astype(float)
        given_up = np.array([self._lost[arm] for arm in self.arms]) >= _PATIENCE + 3 * n
        tallies = [self._context.board[arm] for arm in self.arms]
        return Snapshot(
            row,
            column,
            score=self._table[2],
            cost_usd=self._table[3],
            latency_s=self._table[4],
            unseen=unseen,
            pending=pending,
            free=unseen & ~pending & ~given_up[:, None],
            beyond=beyond,
            choices=np.array(self._choices),
            n=n,
            size=np.maximum(1.0, n + unseen.sum(1) + beyond),
            working=np.array([tally.failures < tally.n for tally in tallies]),
            given_up=given_up,
            unpriced=np.array([tally.failures < tally.n and tally.cost_usd is None for tally in tallies]),
            ungraded=np.array([len(tally.ungraded) / max(1, tally.n + len(tally.ungraded)) for tally in tallies]),
            meets_bounds=np.array([self._context.bounds.chance(arm) for arm in self.arms]),
        )

    def _mark(self, cells: Iterable[tuple[int, int]]) -> Mask:
        marks = np.zeros((len(self.arms), len(self.points)), dtype=bool)
        rows, columns = np.array(list(cells), dtype=np.intp).reshape(-1, 2).T
        marks[rows, columns] = True
        return marks

    def _column(self, point: int) -> int:
        if point not in self._columns:
            self._columns[point] = len(self.points)
            self.points.append(point)
        return self._columns[point]
