"""The sequential tests of each arm: that it matches the baseline within the margin, or that it is above a level.

`betting` has the mathematics. Three things keep the chance of a false proof at 5 % over all arms, however often the
tests are looked at or resumed. The arms' shares of that 5 % (`core.stakes`) add up to no more. Every test reads the
rows in one order, fixed before any score. And a row that lacks a score counts as the worst that it could be.

These are the tests alone. `conditions` has what else must hold before a claim is called proven.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from rolecast.core.messages import Reward
from rolecast.core.points import Points
from rolecast.core.requirements import P95
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import Stakes
from rolecast.verdict.betting import MOST_BET, Floats, Prospect, Wager, final_log_wealth, log_wealth
from rolecast.verdict.bounds import Bound, Bounds
from rolecast.verdict.counting import counted, counted_reward

_MEASURED_CHANCE = 0.95  # asked of a bound whose figure has no known range, and so no test
_MARGIN_STEPS = 1000  # a proven margin is rounded up to this share of the scores' range


@dataclass(frozen=True, slots=True)
class _Series:
    """One claim's payoffs along the order. `x` has the worst case in each gap, and `known` marks the rest."""

    x: Floats
    known: Floats
    share: float = 1.0  # of all rows, those that the claim is about


@dataclass(frozen=True, slots=True)
class Test:
    """One sequential test as it stands, after so many `rows`."""

    is_proven: bool
    prospect: Prospect
    rows: int


class Proof:
    """A view of the scoreboard as it is now. Under `match`, `baseline` is the arm to be matched.

    With a `pass_mark`, each row of a `match` passes or fails. The rows are read in the order of `stakes`, unless
    another `order` is given.
    """

    def __init__(
        self,
        space: Space,
        board: Scoreboard,
        points: Points,
        stakes: Stakes,
        baseline: int | None,
        pass_mark: float | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        self._space = space
        self._board = board
        self._points = points
        self._stakes = stakes
        self._objective = board.objective
        self._baseline = baseline if board.objective.goal == "match" else None
        self._pass_mark = None if self._baseline is None else pass_mark
        self._low, self._high = board.objective.limits
        self._bounds = Bounds(board, points)
        self._met: dict[int, bool] = {}
        self._goals: dict[int, _Series] = {}
        self.order = stakes.order if order is None else order
        self._positions = dict(zip(self.order, range(len(self.order)), strict=True))
        self._baseline_scores = np.zeros(0) if self._baseline is None else self._along(self._baseline, self.score)

    @cached_property
    def on_traffic(self) -> Proof | None:
        """The same tests on `Points.traffic`, or `None` if that is the order which they read already."""
        if (order := self._points.traffic) == tuple(self.order):
            return None
        return Proof(self._space, self._board, self._points, self._stakes, self._baseline, self._pass_mark, order)

    def counted(self, score: float | None) -> float:
        """What a score counts for. An output that the scorer refused counts as the lowest."""
        return self._low if score is None else self._clipped(counted(score, self._pass_mark))

    def score(self, reward: Reward) -> float:
        """What a cell counts for."""
        return self._clipped(counted_reward(reward, self._pass_mark))

    def _clipped(self, score: float) -> float:
        """A failure's 0 may lie below the range."""
        return self._low if score < self._low else self._high if score > self._high else score

    def holds(self, arm: int) -> bool:
        """Whether the goal and every bound are proven. All must hold, so they share the arm's stakes at no cost."""
        return self.is_admitted(arm) and self.meets_goal(arm) and not self.doubtful(arm)

    def test(self, arm: int) -> Test:
        """The goal's test."""
        return self._test(arm, self._goal(arm), told=True)

    def test_without(self, arm: int, outside: Collection[int], share: float) -> Test:
        """The goal's test on a `share` of the rows: all but those `outside`."""
        series = self._goal(arm)
        known = series.known.copy()
        known[self._places(outside, len(known))] = -1
        return self._test(arm, _Series(series.x * (known >= 0), known, share), told=True)

    def test_of(self, arm: int, figure: Callable[[Reward], float], share: float = 1.0) -> Test:
        """The test that the arm matches the baseline in another figure, from 0 to 1, within a `share` of the margin."""
        assert self._baseline is not None
        ours, theirs = (self._low + self._along(each, figure) * self._span for each in (arm, self._baseline))
        return self._test(arm, self._against(arm, ours, theirs, share * self._objective.level), told=False)

    def _test(self, arm: int, series: _Series, *, told: bool) -> Test:
        proven = self._is_proven(arm, series, told=told)
        return Test(proven, self._prospect(arm, series, told=told, proven=proven), int((series.known > 0).sum()))

    @property
    def _span(self) -> float:
        return self._high - self._low

    def meets_goal(self, arm: int) -> bool:
        """Whether the claim about the arm's score is proven."""
        if arm not in self._met:
            self._met[arm] = self._has_rows_enough(arm) and self._is_proven(arm, self._goal(arm), told=True)
        return self._board.in_range and self._met[arm]

    def _has_rows_enough(self, arm: int) -> bool:
        """Whether the best possible scores could prove the arm. Most arms of a large space fail this quick check."""
        if self._baseline is None:
            return True
        rewards, beatable = self._board[arm].rewards, self._beatable
        most = (len(rewards) + len(beatable)) * self._objective.level / self._span + len(rewards.keys() & beatable)
        staked = sum(wager.alpha for wager in self._wagers(arm, told=True))
        return staked > 0 and MOST_BET * most + math.log(staked) >= 0

    @cached_property
    def _beatable(self) -> set[int]:
        """The rows on which an arm can score more than the baseline did."""
        return {self.order[place] for place in np.flatnonzero(self._baseline_scores < self._high).tolist()}

    def doubtful(self, arm: int) -> list[Bound]:
        """The bounds of `require` that are not established."""
        return [
            bound
            for bound, series, chance in self._bounded(arm)
            if not (self._is_proven(arm, series, told=False) if series else chance >= _MEASURED_CHANCE)
        ]

    def untested(self, arm: int) -> list[Bound]:
        """The bounds whose figures have no known range. They are measured, not proven."""
        return [bound for bound, series, _ in self._bounded(arm) if series is None]

    def is_admitted(self, arm: int) -> bool:
        """Whether the arm works, and its means so far are under the ceilings."""
        tally = self._board[arm]
        return tally.failures < tally.n and self._objective.admits(tally.cost_usd, tally.latency_s)

    def margin(self, arm: int) -> float | None:
        """The smallest margin by which the arm is proven to match the baseline, or `None` if there is none."""
        span, series = self._high - self._low, self._goal(arm)
        differences = series.x - self._objective.level / span * (series.known >= 0)

        def is_proven(step: int) -> bool:
            x = differences + step / _MARGIN_STEPS * (series.known >= 0)
            return self._is_proven(arm, replace(series, x=x), told=True)

        least, most = 0, _MARGIN_STEPS
        while least < most:
            middle = (least + most) // 2
            least, most = (least, middle) if is_proven(middle) else (middle + 1, most)
        if self._is_proven(arm, series, told=True):
            return min(self._objective.level, span * least / _MARGIN_STEPS)
        return span * least / _MARGIN_STEPS if least < _MARGIN_STEPS and self._board.in_range else None

    def passes(self, arm: int) -> tuple[int, int] | None:
        """On the rows of its test, how many the arm passed and how many the baseline did.

        `None` unless each of those rows plainly passed or failed.
        """
        read = self._goal(arm).known > 0
        ours = np.nan_to_num(self._along(arm, self.score), nan=self._low)[read]
        theirs = np.nan_to_num(_fitted(self._baseline_scores, len(read)), nan=self._high)[read]
        if not np.isin([ours, theirs], (self._low, self._high)).all():
            return None
        return int((ours == self._high).sum()), int((theirs == self._high).sum())

    def rows(self, arm: int) -> int:
        """How many rows the arm's test has scores for."""
        return int((self._goal(arm).known > 0).sum())

    def prospects(self, arm: int) -> list[Prospect]:
        """The state of the goal's test, and then of each bound's that has one, going by the arm's own rows."""
        bounds = (self._test(arm, series, told=False).prospect for _, series, _ in self._bounded(arm) if series)
        return [self._prospect(arm, self._goal(arm), told=True, proven=self.meets_goal(arm)), *bounds]

    def _prospect(self, arm: int, series: _Series, *, told: bool, proven: bool) -> Prospect:
        seen = series.x[series.known > 0]
        # Two made-up rows, a win and a loss of half the range, keep a few equal rows from settling anything.
        n = len(seen) + 2
        mean, square = float(seen.sum()) / n, (float(seen @ seen) + 0.5) / n
        sd = math.sqrt(max(square - mean**2, 1e-9) / n)
        # A forecast passes over the gaps, since they can still be filled.
        wealth = final_log_wealth(series.x * (series.known > 0), self._wagers(arm, told=told))
        need = 0.0 if proven else -wealth
        return Prospect(need, mean * series.share, sd * series.share, square * series.share)

    def _is_proven(self, arm: int, series: _Series, *, told: bool) -> bool:
        # A claim that its own rows have since come to contradict is not made, though the error allows for it.
        if series.x[series.known > 0].sum() <= 0:
            return False
        return bool(log_wealth(series.x, self._wagers(arm, told=told)).max() >= 0)

    def _wagers(self, arm: int, *, told: bool) -> list[Wager]:
        choice = self._space.choice(arm)
        wagers = [Wager(blanket.alpha) for blanket in self._stakes.blankets if blanket.covers(choice)]
        placed = (stake for stake in self._stakes.placed if stake.arm == arm)
        in_order = self.order is self._stakes.order
        return wagers + [Wager(stake.alpha, stake.start * in_order, stake.bet if told else None) for stake in placed]

    def _goal(self, arm: int) -> _Series:
        if arm not in self._goals:
            self._goals[arm] = self._payoffs(arm)
        return self._goals[arm]

    def _payoffs(self, arm: int) -> _Series:
        ours, level = self._along(arm, self.score), self._objective.level
        if self._baseline is None:
            return self._series(arm, (ours - level) / (level - self._low), np.full(len(ours), -1.0))
        return self._against(arm, ours, self._baseline_scores, level)

    def _against(self, arm: int, ours: Floats, theirs: Floats, level: float) -> _Series:
        theirs = _fitted(theirs, len(ours))
        worst = np.fmax(ours, self._low) - np.fmin(theirs, self._high)
        return self._series(arm, (ours - theirs + level) / self._span, (worst + level) / self._span)

    def _along(self, arm: int, figure: Callable[[Reward], float | None]) -> Floats:
        """A figure of each row, up to the arm's last. A gap is NaN."""
        tally, positions = self._board[arm], self._positions
        found = {positions[point]: figure(reward) for point, reward in tally.rewards.items() if point in positions}
        values = np.full(max(found, default=-1) + 1, np.nan)
        values[list(found)] = np.array(list(found.values()), dtype=float)
        return values

    def _series(self, arm: int, x: Floats, worst: Floats) -> _Series:
        """`known` is 1 for a score, 0 for a gap, and -1 for a row that is left out, which pays nothing.

        An output that the scorer refused is the arm's own loss. A row is left out only for a reason that the arm's
        answer has no part in: the baseline's output could not be graded, or the cell is `missing`.
        """
        known = np.where(np.isnan(x), 0.0, 1.0)
        x = np.where(np.isnan(x), worst, x)
        known[self._places(self._board[arm].ungraded, len(x))] = 1
        left_out = set(self._board[arm].missing)
        if self._baseline is not None:
            left_out |= self._board[self._baseline].missing | self._board[self._baseline].ungraded
        if self.order is not self._stakes.order:  # the rows on which the arm's stakes were chosen cannot test it
            start = max((stake.start for stake in self._stakes.placed if stake.arm == arm), default=0)
            left_out.update(self._stakes.order[:start])
        known[self._places(left_out, len(x))] = -1
        return _Series(x * (known >= 0), known)

    def _places(self, points: Iterable[int], length: int) -> list[int]:
        return [place for point in points if (place := self._positions.get(point, length)) < length]

    def _bounded(self, arm: int) -> Iterator[tuple[Bound, _Series | None, float]]:
        for bound, chance in zip(self._bounds.all, self._bounds.chances(arm), strict=True):
            yield bound, self._bound(arm, bound), chance

    def _bound(self, arm: int, bound: Bound) -> _Series | None:
        """`None` where the figure's range is unknown. That of a metric is taken to be 0 to 1 if all its values are."""
        metric = bound.requirement.metric
        values = self._along(arm, bound.reading)
        low, high = (self._low, self._high) if metric in ("score", self._objective.metric) else (0.0, 1.0)
        fits = not ((values < low) | (values > high)).any() and low < bound.level < high
        if metric != P95 and (metric in ("cost_usd", "latency_s") or not fits):
            return None
        x = (values - bound.level) / ((bound.level - low) if bound.is_floor else (bound.level - high))
        series = self._series(arm, x, np.full(len(x), -1.0))
        members = self._places(bound.points, len(self._positions))
        inside = np.isin(np.arange(len(x)), members)
        inside &= ~(np.isnan(values) & (self._along(arm, attrgetter("held")) == 1))  # no scorer saw those runs
        return _Series(series.x * inside, np.where(inside, series.known, -1), len(members) / len(self._positions))


def _fitted(values: Floats, length: int) -> Floats:
    """Cut to this length, or filled up to it with gaps."""
    fitted = np.full(length, np.nan)
    fitted[: len(values)] = values[:length]
    return fitted
