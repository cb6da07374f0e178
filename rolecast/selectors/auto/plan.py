"""Which cells to run next: those that most reduce the expected loss, for their price."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.goals import Questions
from rolecast.selectors.auto.records import Floats, Ints

_QUESTIONS = 32  # only the weightiest are planned for, which bounds the CPU in a large space
_STEPS = 12  # a batch is chosen in about this many parts, for the same reason
_SHUFFLE = 0.25  # the pull of the shuffled order keeps the sample broad, which limits the harm where the model is wrong
# A batch sees one step ahead, so price at full weight would keep it among cheap arms that cannot settle anything.
_PRICE_POWER = 0.75


class Planner:
    """Each row ranks its free cells, and a batch is filled greedily from the heads of those lists."""

    def __init__(self, assessment: Assessment, asked: Sequence[Questions]) -> None:
        data, belief = assessment.data, assessment.belief
        rows = np.arange(len(data.n))
        self._room = data.free.sum(1)
        contrasts = np.hstack([_contrasts(questions, len(rows)) for questions in asked])
        skill, ease, luck = belief.links(contrasts)
        # The square of each cell's links, summed over the questions, without an array of cells by questions.
        worth = _dots(skill, skill)[:, None] + _dots(ease, ease) + 2 * skill @ ease.T
        worth += 2 * luck * (_dots(skill, contrasts)[:, None] + contrasts @ ease.T)
        worth += luck * luck * _dots(contrasts, contrasts)[:, None]
        turn = (_SHUFFLE + np.arange(len(ease)) / len(ease)) ** -_SHUFFLE
        self._merit = np.where(data.free, (np.maximum(worth, 0) / belief.reading_variance + 1e-300) * turn, -1)
        heads = self._merit.argmax(1)
        self._links = (skill + ease[heads] + luck[rows, heads, None] * contrasts).T
        self._overlap = belief.overlap(heads)
        self._noise = belief.reading_variance[rows, heads] - self._overlap.diagonal()
        pending = data.pending.sum(1)
        for row in np.flatnonzero(pending).tolist():
            self._suppose(row, pending[row])

    def batch(self, size: int, price: Floats, owed: Ints, most: float) -> list[tuple[int, int]]:
        """Cells as (row, column): what each row is `owed`, then the most useful.

        It ends at about `size` cells, or once their `price` comes to `most`.
        """
        taken = np.minimum(owed, self._room)
        turns = [(row, place) for place in range(taken.max()) for row in np.flatnonzero(taken > place).tolist()]
        step = max(1, size // _STEPS)
        appeal = price**-_PRICE_POWER
        while len(turns) < size and taken @ price < most:
            worth = _dots(self._links.T, self._links.T) / (self._overlap.diagonal() + self._noise / step)
            worth *= appeal * (taken < self._room)
            row = int(worth.argmax())
            if not worth[row] > 0:
                break
            count = int(min(step, self._room[row] - taken[row], 1 + (most - taken @ price) / price[row]))
            turns += [(row, place) for place in range(taken[row], taken[row] + count)]
            taken[row] += count
            self._suppose(row, count)
        ranked = {row: np.argsort(-self._merit[row], kind="stable").tolist() for row in np.flatnonzero(taken).tolist()}
        return [(row, ranked[row][place]) for row, place in turns]

    def _suppose(self, row: int, count: int) -> None:
        """Discount every row's next cell for `count` readings of this one that are on their way."""
        gain = self._overlap[row] / (self._overlap[row, row] + self._noise[row] / count)
        self._links -= self._links[:, row, None] * gain
        self._overlap -= self._overlap[:, row, None] * gain


def _contrasts(questions: Questions, rows: int) -> Floats:
    """A column for each of the weightiest questions, with its weights on the rows' means."""
    weights = questions.weights
    kept = np.argsort(-weights * questions.sd**2, kind="stable")[:_QUESTIONS]
    contrasts = np.zeros((rows + 1, len(kept)))  # the last row is NOBODY's
    contrasts[questions.first[kept], np.arange(len(kept))] = 1
    contrasts[questions.second[kept], np.arange(len(kept))] = -1
    return np.asarray(contrasts[:-1] * np.sqrt(weights[kept]))


def _dots(ours: Floats, theirs: Floats) -> Floats:
    return np.asarray(np.einsum("rq,rq->r", ours, theirs))
