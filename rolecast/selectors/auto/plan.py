"""Which cells to run next: those that most reduce the decision's expected loss, for their price."""

from __future__ import annotations

import numpy as np

from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.records import Floats, Ints

_DIRECTIONS = 8
_STEPS = 12
_SHUFFLE = 0.15


class Planner:
    """Each shortlisted arm ranks its free cells, and a batch is filled greedily from the heads of those lists."""

    def __init__(self, assessment: Assessment) -> None:
        data, belief = assessment.data, assessment.belief
        self._rows = rows = belief.means.rows
        own = np.arange(len(rows))
        free = data.free[rows].T
        self._room = free.sum(0)
        links = belief.links(_directions(assessment))
        worth = np.einsum("jrc,jrc->jr", links, links) / belief.reading_variance
        # Mixing in the shuffled order keeps the sample broad, which limits the harm where the model is wrong.
        turn = (0.25 + np.arange(len(free)) / len(free)) ** -_SHUFFLE
        self._merit = np.where(free, (worth + 1e-300) * turn[:, None], -1).T
        heads = self._merit.argmax(1)
        self._links, self._overlap = links[heads, own].T, belief.overlap(heads)
        self._noise = np.maximum(belief.reading_variance[heads, own] - self._overlap.diagonal(), 1e-12)
        pending = data.pending[rows].sum(1)
        for arm in np.flatnonzero(pending):
            self._suppose(int(arm), pending[arm])

    def batch(self, size: int, price: Floats, owed: Ints) -> list[tuple[int, int]]:
        """Cells as (row, column): what each shortlisted arm is `owed`, then the most useful, up to about `size`."""
        taken = np.minimum(owed, self._room)
        turns = [(arm, place) for place in range(taken.max()) for arm in np.flatnonzero(taken > place).tolist()]
        step, appeal = max(1, size // _STEPS), 1 / price[self._rows]
        while len(turns) < size:
            worth = np.einsum("cr,cr->r", self._links, self._links) / (self._overlap.diagonal() + self._noise / step)
            worth *= appeal * (taken < self._room)
            arm = int(worth.argmax())
            if not worth[arm] > 0:
                break
            count = min(step, self._room[arm] - taken[arm])
            turns += [(arm, place) for place in range(taken[arm], taken[arm] + count)]
            taken[arm] += count
            self._suppose(arm, count)
        ranked = {arm: np.argsort(-self._merit[arm], kind="stable").tolist() for arm in np.flatnonzero(taken).tolist()}
        return [(int(self._rows[arm]), ranked[arm][place]) for arm, place in turns]

    def _suppose(self, arm: int, count: int) -> None:
        """Discount every arm's next cell for `count` readings of this one that are on their way."""
        gain = self._overlap[arm] / (self._overlap[arm, arm] + self._noise[arm] / count)
        self._links = self._links - self._links[:, arm, None] * gain
        self._overlap = self._overlap - self._overlap[:, arm, None] * gain


def _directions(assessment: Assessment) -> Floats:
    """The open questions, weighted, and reduced to the few mixtures of them that hold most of the doubt."""
    contrasts = np.hstack([guide.contrasts * np.sqrt(guide.weights) for guide in assessment.guides])
    if contrasts.shape[1] <= _DIRECTIONS:
        return contrasts
    _, mixtures = np.linalg.eigh(contrasts.T @ assessment.belief.means.covariance @ contrasts)
    return np.asarray(contrasts @ mixtures[:, -_DIRECTIONS:])
