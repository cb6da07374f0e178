"""A small, even sample of cells, from which the cost of all of them is estimated."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from statistics import fmean, variance

from rolecast.core.messages import Action, Answer, Done, Evaluate, Reward, Skipped, Wait
from rolecast.selectors.protocol import Context

_MOST_ARMS = 150
_FIRST_CELLS = 60
_MOST_SHARE = 0.1
_ERRORS = 3.0  # standard errors each way; costs have long tails, which a small sample underrates
_NARROWEST, _WIDEST = 1.3, 1.41  # factors each way
_SKEW = 1.05  # for the same reason, a sample's mean is more often too low than too high
_FREAK = 4.0


class Pilot:
    """Each arm gets the same number of datapoints, and different ones, since datapoints differ in cost too.

    It adds rounds until the range for the total is within a factor of two, or a tenth of the cells is used.
    """

    def start(self, context: Context) -> None:
        self.context = context
        self.arms = context.space.sample(_MOST_ARMS, context.rng)
        self.allowed = len(self.arms) if len(self.arms) < _MOST_ARMS else context.space.count_allowed(context.rng)
        cells = self.allowed * context.datapoints
        self._most = min(context.datapoints, max(2, int(_MOST_SHARE * cells / len(self.arms))))
        self._rounds = min(self._most, max(2, math.ceil(_FIRST_CELLS / len(self.arms))))
        self._unasked = list(range(len(self.arms)))
        self._missing = Counter[int]()

    def ask(self) -> Action:
        if not self._unasked:
            if self.context.board.pending:
                return Wait()
            low, high = self.total(_cost) or (0.0, 0.0)
            if self._rounds == self._most or high <= low * _WIDEST**2:
                return Done("This was a pilot, for an estimate.")
            self._rounds = min(self._most, math.ceil(self._rounds * 1.4))
            self._unasked = list(range(len(self.arms)))
        i = self._unasked.pop()
        return Evaluate([self.arms[i]], self._points(i))

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Skipped) and answer.reason == "missing":  # brute force would skip it too, for free
            self._missing[answer.arm] += 1

    def total(self, measure: Callable[[Reward], float]) -> tuple[float, float] | None:
        """A range for the sum of `measure` over all cells, or `None` if nothing was evaluated."""
        samples = []
        for i, arm in enumerate(self.arms):
            rewards = self.context.board[arm].rewards
            sample = [measure(rewards[point]) for point in self._points(i) if point in rewards]
            if sample := sample + [0.0] * self._missing[arm]:
                samples.append(sample)
        if not samples:
            return None
        excess = _tame(samples)
        points, means = self.context.datapoints, [fmean(sample) for sample in samples]
        if not (mean := fmean(means)):
            return excess, excess
        within = fmean((variance(s) if len(s) > 1 else s[0] ** 2) * (1 / len(s) - 1 / points) for s in samples)
        between = (variance(means) if len(means) > 1 else mean**2) * (1 - len(means) / self.allowed)
        error = math.sqrt((within + between) / len(means)) / mean
        whole = len(samples) == self.allowed and all(len(sample) == points for sample in samples)
        factor = 1.0 if whole else max(_NARROWEST, math.exp(_ERRORS * error))
        total = mean * self.allowed * points * (1.0 if whole else _SKEW) + excess
        return total / factor, total * factor

    def _points(self, i: int) -> list[int]:
        order = self.context.order
        start = i * len(order) // len(self.arms)
        return [order[(start + step) % len(order)] for step in range(self._rounds)]


def _tame(samples: list[list[float]]) -> float:
    """Cut a freak value, such as a runaway loop's, down to the next largest, and return what was cut off.

    That part is counted once, not scaled up: the sample cannot say how often it recurs.
    """
    values = sorted(((value, i) for i, sample in enumerate(samples) for value in sample), reverse=True)
    if len(values) < _FIRST_CELLS or values[0][0] <= _FREAK * values[1][0]:
        return 0.0
    (largest, i), (second, _) = values[:2]
    samples[i][samples[i].index(largest)] = second
    return largest - second


def _cost(reward: Reward) -> float:
    return reward.cost_usd or 0.0
