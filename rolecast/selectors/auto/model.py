"""The model of the scores, and its fit.

Scores are scaled to run from 0 to 1. Arm i is expected to score Φ(skillᵢ + easeⱼ) on datapoint j, where skills are
jointly normal (see `prior`) and eases independent. As in expectation propagation (Minka, 2001), each reward stands
for a normal *reading* of its latent value. A reading matches only the score's mean and variance, so the same fit
serves binary and graded scores: the `dispersion` is 1 for the first, and learned for the second.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from rolecast.selectors.auto.noise import OwnNoise, SharedNoise, Solved
from rolecast.selectors.auto.prior import MADE_UP, learned_factor, skill_prior
from rolecast.selectors.auto.records import Floats, Ints, Snapshot
from rolecast.verdict.intervals import score_range

# The skill expected for each factor of e by which an arm costs more than is usual. A dear arm can run only a few times,
# and needs the benefit of the doubt. A cheap one gets no penalty, which would deny it the runs that could clear it.
_DEARER_IS_BETTER = 0.25
# It takes so many arms for the whole of that. Among fewer, no others can show that price misleads: between two, a head
# start gains nothing on pairs drawn from the recorded tables, and doubles the regret where their prices are reversed.
_ARMS_FOR_A_TREND = 7
_MAX_LOG_PRICE = 3.0  # beside a free model, every other is not infinitely good
_EASE = 2.0  # the variance that ease starts from: on real tables the datapoint explains more than luck does
_TASTE = 1.0  # the variance that tastes start from, in a large space
_INTERCEPT_VARIANCE = 4.0  # wide enough for an agent that nearly always fails, or passes
_MAX_Z = 3.5  # beyond it Φ is flat, and a reading would divide by its slope
_DAMPING = 0.8  # all readings move at once, and at full steps they can overshoot together
_COLD_SWEEPS = 8  # what a fit from nothing takes to settle; one sweep keeps up with a batch


def density(z: Floats) -> Floats:
    """The standard normal density."""
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def respond(mean: Floats, variance: Floats, dispersion: float) -> tuple[Floats, Floats, Floats]:
    """For a normal latent value: the expected score, its slope, and the variance that the slope leaves."""
    root = np.sqrt(1 + variance)
    z = (mean / root).clip(-_MAX_Z, _MAX_Z)
    expected = ndtr(z)
    slope = density(z) / root
    return expected, slope, dispersion * (expected * (1 - expected) - slope * slope * variance)


@dataclass(frozen=True)
class Settings:
    """What one sweep hands to the next: the learned variances, and each reward's reading and its precision."""

    skill_factors: Floats
    ease_factor: float
    taste_factor: float
    dispersion: float
    precision: Floats
    reading: Floats


@dataclass(frozen=True)
class ModelFit:
    """The posterior: `skill` with its `covariance`, and each column's `ease`.

    Were the skills known, an ease would have the variance `ease_doubt`, which is `ease_variance` for a datapoint
    that nothing has run on. An error in an arm's skill moves it the other way, by the arm's `gain` in that column.

    `pull` and `grip` predict the skill of an arm that has no row, as in Gaussian process regression. If k is its prior
    covariance with the rows, in `unit`s, its mean is k·pull, and its prior variance falls by k·grip·k.

    `latent_variance` is that of skill plus ease in each cell, and `held_out` is each reward's latent value as all the
    others predict it. Scores were scaled by taking away `low` and dividing by `span`.
    """

    low: float
    span: float
    unit: float
    skill: Floats
    covariance: Floats
    ease: Floats
    ease_doubt: Floats
    ease_variance: float
    gain: Floats
    latent_variance: Floats
    pull: Floats
    grip: Floats
    held_out: Floats
    held_out_variance: Floats
    settings: Settings

    def extend(self, data: Snapshot, choices: Ints, rival: int) -> tuple[Floats, Floats]:
        """The mean and variance of other arms' lead in skill over row `rival`, for a fit that had no prices."""
        factors = self.unit * self.settings.skill_factors
        ours = np.vstack([choices, data.choices[rival]])
        across = skill_prior(ours, data.choices).covariance(factors)
        with_rival = skill_prior(ours, ours[-1:]).covariance(factors)[:, 0]
        apart = across[:-1] - across[-1]
        variance = 2 * (with_rival[-1] - with_rival[:-1]) - np.einsum("ck,ck->c", apart @ self.grip, apart)
        return apart @ self.pull, np.maximum(variance, 0)


def fit(data: Snapshot, price: Floats | None, last: ModelFit | None = None) -> ModelFit:
    """Refine `last`, or start afresh. With a `price` for each row, dearer rows start ahead."""
    problem = _Problem(data, price)
    result = problem.sweep(problem.resume(last))
    for _ in range(0 if last else _COLD_SWEEPS - 1):
        result = problem.sweep(result.settings)
    return result


class _Problem:
    """What stays the same from sweep to sweep."""

    def __init__(self, data: Snapshot, price: Floats | None) -> None:
        self.data = data
        low, high = float(data.score.min()), float(data.score.max())
        if low == high:
            low, high = score_range(low, high)
        self.low = low
        self.span = high - low
        self.y = y = (data.score - low) / self.span
        centre = (y.sum() + 0.5) / (len(y) + 1)
        softness = float(y @ (1 - y))
        self.graded = softness > 0
        # The scores' variance as a share of that of binary ones, which sets the scale of every effect.
        self.share = 1 - softness / (len(y) + 1) / (centre * (1 - centre))
        log_price = None
        self.trend = np.zeros(len(data.n))
        if price is not None:
            log_price = (np.log(price) - np.log(price).mean()).clip(0, _MAX_LOG_PRICE)
            self.trend = np.interp(len(price), (2, _ARMS_FOR_A_TREND), (0, _DEARER_IS_BETTER)) * log_price
        self.skills = skill_prior(data.choices, data.choices, log_price)
        has_relatives = price is None and data.choices.shape[1] > 1
        self.usual_taste = self.share * _TASTE * has_relatives

    def resume(self, last: ModelFit | None) -> Settings:
        """The settings of `last`, with a first reading for each reward that it had not seen."""
        if last is None:
            old = Settings(np.ones(len(self.skills.usual)), 1.0, 1.0, self.share, *np.empty((2, 0)))
            mean = np.zeros(len(self.y))
            variance = np.full(len(self.y), 1 + self.share * _EASE)
        else:
            old = last.settings
            # A row or a column that is new since then borrows the last one's figures, for this one sweep.
            rows = np.minimum(self.data.row[len(old.reading) :], len(last.skill) - 1)
            columns = np.minimum(self.data.column[len(old.reading) :], len(last.ease) - 1)
            mean = last.skill[rows] + last.ease[columns]
            variance = last.latent_variance[rows, columns]
        expected, slope, noise = respond(mean, variance, old.dispersion)
        precision = np.concatenate([old.precision, slope * slope / noise])
        reading = np.concatenate([old.reading, mean + (self.y[len(old.reading) :] - expected) / slope])
        return Settings(old.skill_factors, old.ease_factor, old.taste_factor, old.dispersion, precision, reading)

    def sweep(self, settings: Settings) -> ModelFit:
        """Solve the normal model that the readings give, then improve the readings and the variances."""
        data = self.data
        arms, columns = data.unseen.shape
        ease_variance = self.share * _EASE * settings.ease_factor
        taste = self.usual_taste * settings.taste_factor
        unit = self.share * (1 + ease_variance + taste)
        prior_mean = math.sqrt(unit) * self.trend
        prior = _INTERCEPT_VARIANCE + self.skills.covariance(unit * settings.skill_factors)

        # Given the skills, the eases are independent, so they are integrated out one column at a time.
        noises = SharedNoise(data, settings.precision, taste) if taste else OwnNoise(data, settings.precision)
        weights = np.zeros((arms, columns))
        weights[data.row, data.column] = noises.weights
        ease_doubt = 1 / (1 / ease_variance + weights.sum(0))
        gain = weights * ease_doubt
        known = noises.between - gain @ weights.T
        evidence = noises.weigh(settings.reading - prior_mean[data.row])
        by_column = np.bincount(data.column, evidence, columns)
        lift = np.linalg.inv(np.eye(arms) + known @ prior)
        pull = lift @ (data.total(evidence) - gain @ by_column)
        grip = lift @ known
        covariance = prior @ lift
        skill = prior_mean + prior @ pull
        ease = by_column * ease_doubt - (skill - prior_mean) @ gain
        shared = covariance @ gain
        ease_spread = ease_doubt + np.einsum("rj,rj->j", gain, shared)
        latent_variance = covariance.diagonal()[:, None] + ease_spread - 2 * shared + taste

        solved = Solved(skill[data.row] + ease[data.column], covariance, shared, ease_spread)
        mean, variance, (squares, resolved) = noises.held_out(settings.reading, solved)

        dispersion = self._dispersion(mean, variance, settings.dispersion) if self.graded else 1.0
        expected, slope, noise = respond(mean, variance, dispersion)
        kept = (1 - _DAMPING) * settings.precision
        taken = _DAMPING * slope * slope / noise
        improved = Settings(
            self.skills.learn(settings.skill_factors, math.sqrt(unit) * pull, unit * grip),
            float(learned_factor(ease @ ease / (self.share * _EASE), np.sum(1 - ease_spread / ease_variance))),
            float(learned_factor(np.array(settings.taste_factor * taste * squares), np.array(taste * resolved))),
            dispersion,
            kept + taken,
            (kept * settings.reading + taken * (mean + (self.y - expected) / slope)) / (kept + taken),
        )
        posterior = skill, covariance, ease, ease_doubt, ease_variance + taste, gain, latent_variance, pull, grip
        return ModelFit(self.low, self.span, unit, *posterior, mean, variance, improved)

    def _dispersion(self, mean: Floats, variance: Floats, dispersion: float) -> float:
        """One step towards the value at which scores miss their predictions by as much as expected."""
        expected, slope, noise = respond(mean, variance, dispersion)
        total = noise + slope * slope * variance
        weight = noise / total
        surprise = (self.y - expected) ** 2 / total
        learned = (dispersion * (weight @ surprise) + MADE_UP * self.share) / (weight.sum() + MADE_UP)
        # Scores that the model fits exactly would drive it to 0, and the readings' precision past what floats hold.
        return min(max(float(learned), 1e-3 * self.share), 1.0)
