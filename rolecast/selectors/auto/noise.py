"""How a reading differs from its arm's skill plus its datapoint's ease.

Combinations that share a candidate also share its luck on a datapoint: a planner that misreads the question fails them
all. That luck is the candidate's *taste* for the datapoint. In a small space it matters little, since the leaders soon
have many datapoints of their own. In a large one nearly all that is known of a candidate comes from its relatives, and
a few datapoints, counted dozens of times over, would rule it in or out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.records import Floats, Ints, Snapshot


@dataclass(frozen=True)
class Solved:
    """The posterior of skill plus ease: each reward's `mean`, and the parts of its covariance.

    `covariance` is that of the skills, `shared` minus that of a skill and an ease, and `ease_spread` that of an ease.
    """

    mean: Floats
    covariance: Floats
    shared: Floats
    ease_spread: Floats


class OwnNoise:
    """Each reading has only noise of its own, with this `precision`.

    `weights` and `between` are the inverse of the noise's covariance, summed by reward, and into arms by arms.
    """

    def __init__(self, data: Snapshot, precision: Floats) -> None:
        self._data = data
        self.weights = precision
        self.between = np.diag(data.total(precision))

    def weigh(self, values: Floats) -> Floats:
        """Multiply a value per reward by that inverse."""
        return self.weights * values

    def held_out(self, reading: Floats, solved: Solved) -> tuple[Floats, Floats, tuple[float, float]]:
        """The mean and variance of each reward's latent value as all the others predict it.

        The last is what the data say of tastes: their squares, and how many of them it resolves, per unit of variance.
        """
        row, column = self._data.row, self._data.column
        own = solved.covariance.diagonal()[row] + solved.ease_spread[column] - 2 * solved.shared[row, column]
        others = 1 - self.weights * own
        return reading + (solved.mean - reading) / others, own / others, (0.0, 0.0)


class SharedNoise(OwnNoise):
    """Readings of one datapoint also have the tastes of their candidates, whose variances add up to `taste`."""

    def __init__(self, data: Snapshot, precision: Floats, taste: float) -> None:
        self._data = data
        self._blur = 1 / precision
        arms = len(data.n)
        alike = np.mean([role[:, None] == role for role in data.choices.T], axis=0).ravel()
        counts = np.bincount(data.column)
        starts = np.cumsum(counts) - counts
        by_column = np.argsort(data.column, kind="stable")
        between = np.zeros(arms * arms)
        # Columns that have equally many rewards are solved together, as one stack of matrices.
        self._stacks: list[tuple[Ints, Ints, Floats, Floats]] = []
        for count in np.unique(counts[counts > 0]):
            rewards = by_column[starts[counts == count, None] + np.arange(count)]
            pairs = data.row[rewards][:, :, None] * arms + data.row[rewards][:, None]
            kinship = alike[pairs]
            inverse = np.linalg.inv(taste * kinship + self._blur[rewards][:, None] * np.eye(count))
            np.add.at(between, pairs.ravel(), inverse.ravel())
            self._stacks.append((rewards, pairs, kinship, inverse))
        self.between = between.reshape(arms, arms)
        self.weights = self.weigh(np.ones(len(precision)))

    def weigh(self, values: Floats) -> Floats:
        weighed = np.empty(len(values))
        for rewards, _, _, inverse in self._stacks:
            weighed[rewards] = np.einsum("jab,jb->ja", inverse, values[rewards])
        return weighed

    def held_out(self, reading: Floats, solved: Solved) -> tuple[Floats, Floats, tuple[float, float]]:
        row, column = self._data.row, self._data.column
        misfit = self.weigh(reading - solved.mean)
        with_ease = solved.ease_spread[column] / 2 - solved.shared[row, column]
        precision = np.empty(len(reading))
        squares = resolved = 0.0
        for rewards, pairs, kinship, inverse in self._stacks:
            doubt = solved.covariance.take(pairs) + with_ease[rewards][:, :, None] + with_ease[rewards][:, None]
            marginal = inverse - inverse @ doubt @ inverse
            precision[rewards] = np.einsum("jaa->ja", marginal)
            squares += float(np.einsum("ja,jab,jb->", misfit[rewards], kinship, misfit[rewards]))
            resolved += float(np.einsum("jab,jab->", kinship, marginal))
        return reading - misfit / precision, np.maximum(1 / precision - self._blur, 0), (squares, resolved)
