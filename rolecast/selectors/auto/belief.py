"""From a fit to each arm's mean over the whole dataset: its scores so far, plus predictions for the rest.

An arm that has run on every datapoint is therefore known exactly. Uncertainty is carried through Φ to first order.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.model import Fit, respond
from rolecast.selectors.auto.records import Floats, Ints, Snapshot
from rolecast.selectors.auto.sharpness import Sharpness


@dataclass(frozen=True)
class Means:
    """The mean `score` of some `rows` and its `covariance`. `spread` is that of their scores on one new datapoint."""

    rows: Ints
    score: Floats
    covariance: Floats
    spread: Floats


def sketch(data: Snapshot, fit: Fit) -> Means:
    """Rough means of every row, from skill alone: cheap, and enough to tell which arms deserve a `Belief`."""
    covariance = fit.covariance[:-1, :-1]
    expected, slope, noise = respond(fit.skill, covariance.diagonal() + fit.likeness[0, 0], fit.settings.dispersion)
    seen = data.n / data.size
    score = seen**2 * data.total(data.score) / np.maximum(data.n, 1) + (1 - seen**2) * (fit.low + fit.span * expected)
    reach = fit.span * slope * np.sqrt(1 - seen)
    spread = fit.span**2 * (fit.likeness[:-1, :-1] * np.outer(slope, slope) + np.diag(noise))
    return Means(np.arange(len(score)), score, covariance * np.outer(reach, reach), spread)


class Belief:
    """The means of some rows, and what one more cell would say about them. Arrays over cells are column by row.

    Without `with_luck`, every cell is predicted, seen or not. Among very many arms, the highest plain mean is
    mostly the luckiest.
    """

    def __init__(self, data: Snapshot, fit: Fit, sharpness: Sharpness, rows: Ints, *, with_luck: bool = True) -> None:
        self._fit, self._rows, self.with_luck = fit, rows, with_luck
        self._likeness = likeness = fit.likeness[:, rows]
        covariance, own = fit.covariance[:, rows], np.arange(len(rows))
        unexplained = fit.likeness[0, 0] + covariance[rows, own]

        # A gain is the weight of one reward's reading in the predicted ease of a cell in its column.
        self._gains = [inverse @ likeness[b.rows] for b, inverse in zip(fit.blocks, fit.inverses, strict=True)]
        variance = np.empty((data.unseen.shape[1], len(rows)))
        for b, gain in zip(fit.blocks, self._gains, strict=True):
            change = fit.covariance.take(b.pairs) @ gain - (2 * covariance + likeness)[b.rows]
            variance[b.columns] = np.maximum(unexplained + np.einsum("jsr,jsr->jr", gain, change), 0)
        distance = fit.skill[rows] + fit.weights.T @ likeness - sharpness.pivot[rows]
        latent = sharpness.pivot[rows] + (1 + sharpness.stretch[rows]) * distance
        expected, slope, noise = respond(latent, variance, fit.settings.dispersion)
        blur = noise / (slope * slope)
        self.reading_variance, self._luck = variance + blur, with_luck * blur

        new, new_slope, new_noise = respond(fit.skill[rows], unexplained, fit.settings.dispersion)
        unseen, size, seen_total = data.unseen[rows].T, data.size[rows], data.total(data.score - fit.low)[rows]
        if not with_luck:
            unseen, size = np.ones_like(unseen), np.full(len(rows), len(unseen) + data.beyond)
        predicted = (expected * unseen).sum(0) + data.beyond * new
        score = fit.low + (with_luck * seen_total + fit.span * predicted) / size

        scale = fit.span / size
        self._slope = slope = slope * unseen * scale
        spread = likeness[rows] * np.outer(new_slope, new_slope) + np.diag(new_noise)
        given_skill = likeness[rows] * (slope.T @ slope) + with_luck * np.diag((noise * unseen).sum(0) * scale**2)
        given_skill += data.beyond * spread * np.outer(scale, scale)
        stretched = (slope * distance).sum(0)
        given_skill += sharpness.covariance[np.ix_(rows, rows)] * np.outer(stretched, stretched)
        leverage = np.zeros(likeness.shape)
        leverage[rows, own] = slope.sum(0) + data.beyond * new_slope * scale
        for b, gain in zip(fit.blocks, self._gains, strict=True):
            moved = (gain * slope[b.columns, None]).reshape(-1, len(rows))
            given_skill -= moved.T @ (likeness[b.rows] * slope[b.columns, None]).reshape(moved.shape)
            places = b.rows.reshape(-1, 1) * len(rows) + own
            leverage -= np.bincount(places.ravel(), moved.ravel(), leverage.size).reshape(leverage.shape)
        self._with_skill = fit.covariance @ leverage
        self.means = Means(rows, score, given_skill + leverage.T @ self._with_skill, fit.span**2 * spread)

    def links(self, contrasts: Floats) -> Floats:
        """For each unseen cell, the covariance of its reading with each weighted sum of means in `contrasts`."""
        through_skill, direct = self._with_skill @ contrasts, self._slope[:, :, None] * contrasts
        links = through_skill[self._rows] + self._likeness[self._rows] @ direct + self._luck[:, :, None] * direct
        for b, gain in zip(self._fit.blocks, self._gains, strict=True):
            said = through_skill[b.rows] + self._likeness[b.rows] @ direct[b.columns]
            links[b.columns] -= gain.transpose(0, 2, 1) @ said
        return links

    def overlap(self, columns: Ints) -> Floats:
        """The covariance, through the skills, of the readings of each row at its entry of `columns`."""
        directions = np.zeros(self._likeness.shape)
        for b, gain in zip(self._fit.blocks, self._gains, strict=True):
            places = np.minimum(np.searchsorted(b.columns, columns), len(b.columns) - 1)
            here = np.flatnonzero(b.columns[places] == columns)
            directions[b.rows[places[here]], here[:, None]] = -gain[places[here], :, here]
        directions[self._rows, np.arange(len(self._rows))] += 1
        return directions.T @ self._fit.covariance @ directions
