"""What the scores say of swapping the pick's candidates for others.

A search seldom runs the combinations that differ from the pick in one role alone. So each figure comes from a model of
all the scores, which judges a combination by those that share its candidates, and whose doubt stays wide where two
roles only ever changed together.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import NormalDist

from rolecast.core.results import Findings
from rolecast.core.space import Space

Scores = Mapping[int, Mapping[int, float]]  # by arm and datapoint

_FALSE_ALARMS = 0.025  # of searches with no real difference; once for combinations, and once for candidates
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
        from rolecast.explain.model import Model  # numpy is slow to import

        assert findings.best is not None
        self._space = space = Space(findings.candidates)
        self._pick = space.find(findings.best.models)
        wanted = list(wanted)
        anchors = [self._pick, *wanted[:1]]
        # Those that lie between the pick and the arm in question tell most.
        nearest = heapq.nsmallest(
            _MOST_ARMS, scores, key=lambda arm: (sum(distance(space, arm, a) for a in anchors), -len(scores[arm]), arm)
        )
        arms = list(dict.fromkeys([self._pick, *wanted, *nearest]))
        every = [score for arm in arms for score in scores.get(arm, {}).values()]
        low = min(every)
        self._span = max(every) - low or 1.0
        self._rows = {arm: row for row, arm in enumerate(arms)}
        kept = ({p: scores[arm][p] for p in heapq.nsmallest(_MOST_ROWS, scores.get(arm, ()))} for arm in arms)
        scaled = [{point: (score - low) / self._span for point, score in own.items()} for own in kept]
        self._model = Model(list(map(space.choice, arms)), scaled)
        prices = {tuple(combo.models.values()): combo.cost_usd for combo in findings.combos}
        self._prices = self._model.prices([prices.get(tuple(space.models(arm).values())) for arm in arms])

    def loss(self, arm: int) -> Loss:
        """How far an arm trails the pick."""
        return self._contrast([(self._pick, 1.0), (arm, -1.0)])

    def share(self, arm: int, role: str) -> Loss:
        """A role's part in an arm's loss: the mean of what its swap costs when it is made first, and when last."""
        first, last = steps(self._space, self._pick, arm, role)
        return self._contrast([(self._pick, 0.5), (first, -0.5), (last, 0.5), (arm, -0.5)])

    def is_dearer(self, arm: int) -> bool:
        """Whether the arm is known to cost no less than the pick."""
        ours, theirs = self._prices[self._rows[self._pick]], self._prices[self._rows[arm]]
        return ours is not None and theirs is not None and theirs >= ours

    def _contrast(self, weights: list[tuple[int, float]]) -> Loss:
        size, sd = self._model.contrast([(self._rows[arm], weight) for arm, weight in weights])
        return Loss(size * self._span, sd * self._span)


def beyond_luck(counts: Iterable[int]) -> float:
    """The standard deviations that a loss must exceed, where the pick was chosen from groups of these sizes.

    The pick may be the luckiest of its group and the loser the unluckiest, so every ordered pair is allowed for.
    """
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(2, sum(count * (count - 1) for count in counts)))


def steps(space: Space, pick: int, arm: int, role: str) -> tuple[int, int]:
    """The pick with the arm's candidate for `role`, and the arm with the pick's."""
    ours, theirs = space.models(pick), space.models(arm)
    return space.find(ours | {role: theirs[role]}), space.find(theirs | {role: ours[role]})


def distance(space: Space, first: int, second: int) -> int:
    """In how many roles two arms differ."""
    return sum(a != b for a, b in zip(space.choice(first), space.choice(second), strict=True))
