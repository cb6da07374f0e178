"""Scores of an earlier version of the agent. They steer where to look, and enter no estimate, pick or stop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from rolecast.core.messages import Reward
from rolecast.selectors.auto.belief import Means
from rolecast.selectors.auto.records import Floats

_DRIFT = 0.04  # how far a change to the agent moves one arm against the others, as a share of the scores' range
_MADE_UP = 3  # scores at the overall mean, added to each arm's, so that one lucky run is no hint


class Hints:
    """Each arm's old mean score, shrunk towards the mean of all."""

    def __init__(self, rewards: Iterable[Reward]) -> None:
        scores: dict[int, list[float]] = defaultdict(list)
        for reward in rewards:
            scores[reward.arm].append(reward.score)
        centre = fmean(fmean(own) for own in scores.values()) if scores else 0.0
        self._old = {
            arm: ((sum(own) + _MADE_UP * centre) / (len(own) + _MADE_UP), len(own)) for arm, own in scores.items()
        }

    def best(self, count: int) -> list[int]:
        """The arms that used to do best, best first."""
        return sorted(self._old, key=lambda arm: (-self._old[arm][0], arm))[:count]

    def guide(self, arms: Sequence[int], means: Means, span: float) -> Floats | None:
        """`means.score` pulled towards the old scores, as far as each is unsure. `None` if there is nothing to add."""
        if not self._old:
            return None
        old, n = np.array([self._old.get(arm, (0.0, 0)) for arm in arms]).T
        if np.count_nonzero(n) < 2:
            return None
        unsure = np.maximum(means.covariance.diagonal(), 0)
        trust = n / (means.spread.diagonal() + n * (_DRIFT * span) ** 2)
        # A change can move every arm at once, so only the differences between old scores are used.
        surprise = old - means.score
        surprise -= np.average(surprise, weights=trust / (1 + trust * unsure))
        return np.asarray(means.score + surprise * trust * unsure / (1 + trust * unsure))
