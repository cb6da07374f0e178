"""From a fit to each arm's mean over the whole dataset: its scores so far, plus predictions for the rest.

An arm that has run on every datapoint is therefore known exactly. Uncertainty is carried through Φ to first order.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.model import ModelFit, respond
from rolecast.selectors.auto.records import Floats, Ints, Snapshot
from rolecast.selectors.auto.sharpness import Sharpness


@dataclass(frozen=True)
class Means:
    """Each row's mean `score`, and their `covariance`. `spread` is that of their scores on one new datapoint."""

    score: Floats
    covariance: Floats
    spread: Floats


class Belief:
    """The means, and what one more cell would say about them. Arrays over cells are row by column.

    Without `with_luck`, every cell is predicted, seen or not. Among very many arms, the highest plain mean is
    mostly the luckiest.
    """

    def __init__(self, data: Snapshot, fit: ModelFit, sharpness: Sharpness, *, with_luck: bool = True) -> None:
        self._fit = fit
        self.with_luck = with_luck
        dispersion = fit.settings.dispersion
        distance = fit.ease - sharpness.pivot[:, None]
        latent = fit.skill[:, None] + fit.ease + sharpness.stretch[:, None] * distance
        expected, slope, noise = respond(latent, fit.latent_variance, dispersion)
        blur = noise / (slope * slope)
        self.reading_variance = fit.latent_variance + blur
        new, new_slope, new_noise = respond(fit.skill, fit.covariance.diagonal() + fit.ease_variance, dispersion)
        spread = fit.ease_variance * np.outer(new_slope, new_slope) + np.diag(new_noise)

        unseen = data.unseen if with_luck else np.ones_like(data.unseen)
        seen_total = with_luck * data.total(data.score - fit.low)
        size = data.size if with_luck else np.full(len(data.n), unseen.shape[1] + data.beyond)
        scale = fit.span / size
        score = fit.low + seen_total / size + scale * ((expected * unseen).sum(1) + data.beyond * new)

        # How far each mean moves with the latent value of each of its cells, and with each skill.
        self._slope = slope = slope * unseen * scale[:, None]
        leverage = np.diag(slope.sum(1) + data.beyond * new_slope * scale) - slope @ fit.gain.T
        self._with_skill = fit.covariance @ leverage.T
        self._luck = with_luck * blur * slope
        own = with_luck * (noise * unseen).sum(1) * scale**2
        stretched = (slope * distance).sum(1)
        covariance = leverage @ self._with_skill + (slope * fit.ease_doubt) @ slope.T + np.diag(own)
        covariance += data.beyond * spread * np.outer(scale, scale)
        covariance += sharpness.covariance * np.outer(stretched, stretched)
        self.means = Means(score, covariance, fit.span**2 * spread)

    def links(self, contrasts: Floats) -> tuple[Floats, Floats, Floats]:
        """The covariance of an unseen cell's reading with the weighted sums of means in the columns of `contrasts`.

        It comes in three parts, which for row i and column j add up as `skill[i] + ease[j] + luck[i, j]·contrasts[i]`.
        """
        skill = self._with_skill @ contrasts
        ease = self._fit.ease_doubt[:, None] * (self._slope.T @ contrasts) - self._fit.gain.T @ skill
        return skill, ease, self._luck

    def overlap(self, columns: Ints) -> Floats:
        """The covariance, through the skills, of the readings of each row at its entry of `columns`."""
        directions = np.eye(len(columns)) - self._fit.gain[:, columns]
        return np.asarray(directions.T @ self._fit.covariance @ directions)
