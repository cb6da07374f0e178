"""What the scores say of swapping the pick's candidates for others.

A search seldom runs the combinations that differ from the pick in one role alone. So each figure comes from a model of
all the scores, which judges a combination by those that share its candidates, and whose doubt stays wide where two
roles only ever changed together.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import NormalDist

from rolecast.core.messages import Reward
from rolecast.core.objective import Objective
from rolecast.core.results import Findings
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.verdict.intervals import score_range

Scores = Mapping[int, Mapping[int, float]]  # by arm and datapoint

_FALSE_ALARMS = 0.05  # the share of searches with no real difference in which any loss may be called clear
_MOST_ARMS = 120  # the fit is cubic in these
_MOST_ROWS = 2_000  # of each; by then its mean is known to about a point


@dataclass(frozen=True, slots=True)
class Loss:
    """A difference in score, and its standard deviation."""

    size: float
    sd: float

    def exceeds(self, z: float) -> bool:
        """Whether it is more than `z` standard deviations above 0."""
        return self.size > z * self.sd


class Swaps:
    """The model, fitted for questions about the `wanted` arms. `findings` must have a pick."""

    def __init__(self, findings: Findings, scores: Scores, wanted: Iterable[int]) -> None:
        from rolecast.verdict.rivals import Rivals  # numpy is slow to import

        assert findings.best is not None
        self._space = space = Space(findings.candidates)
        self._pick = space.find(findings.best.models)
        wanted = list(wanted)
        anchors = [self._pick, *wanted[:1]]
        # Those that lie between the pick and the arm in question tell most.
        nearest = heapq.nsmallest(
            _MOST_ARMS, scores, key=lambda arm: (sum(distance(space, arm, a) for a in anchors), -len(scores[arm]), arm)
        )
        arms = list(dict.fromkeys([*wanted, *nearest]))
        every = [score for arm in arms for score in scores.get(arm, {}).values()]
        low, high = score_range(min(every), max(every), len(every))
        prices = {space.find(combo.models): combo.cost_usd for combo in findings.combos}
        board = Scoreboard(Objective(score_range=(low, high)))
        for arm in arms:
            for point in heapq.nsmallest(_MOST_ROWS, scores.get(arm, ())):
                board.record(Reward(arm, point, scores[arm][point], prices.get(arm), 0.0))
        self._span = high - low
        self._rivals = Rivals(space, board, self._pick, arms)
        # The pick may be the luckiest of those tried, and the arm in question the unluckiest.
        pairs = max(2, len(scores) * (len(scores) - 1))
        self._z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / pairs)

    def loss(self, arm: int) -> Loss:
        """How far an arm trails the pick."""
        return self._contrast([(arm, -1.0)])

    def is_clear(self, arm: int) -> bool:
        """Whether the arm trails by more than the luck of a search of this size could make it."""
        return self.loss(arm).exceeds(self._z)

    def share(self, arm: int, role: str) -> Loss:
        """A role's part in an arm's loss: the mean of what its swap costs when it is made first, and when last."""
        first, last = steps(self._space, self._pick, arm, role)
        return self._contrast([(first, -0.5), (last, 0.5), (arm, -0.5)])

    def is_dearer(self, arm: int) -> bool:
        """Whether the arm is known to cost no less than the pick."""
        return 1 <= float(self._rivals.price[self._rivals.index[arm]]) < math.inf

    def _contrast(self, weights: list[tuple[int, float]]) -> Loss:
        rivals = self._rivals
        terms = [(rivals.index[arm], weight) for arm, weight in weights]
        size = sum(weight * rivals.gap[row] for row, weight in terms)
        variance = sum(a * b * rivals.covariance[i, j] for i, a in terms for j, b in terms)
        return Loss(float(size) * self._span, math.sqrt(max(float(variance), 1e-12)) * self._span)


def steps(space: Space, pick: int, arm: int, role: str) -> tuple[int, int]:
    """The pick with the arm's candidate for `role`, and the arm with the pick's."""
    ours, theirs = space.models(pick), space.models(arm)
    return space.find(ours | {role: theirs[role]}), space.find(theirs | {role: ours[role]})


def distance(space: Space, first: int, second: int) -> int:
    """In how many roles two arms differ."""
    return sum(a != b for a, b in zip(space.choice(first), space.choice(second), strict=True))
