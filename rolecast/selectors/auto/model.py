"""The model of the scores, and its fit.

Scores are scaled to run from 0 to 1. Arm i is expected to score Φ(skillᵢ + easeᵢⱼ) on datapoint j, where skills are
jointly normal, and so is each datapoint's vector of ease (see `prior`). As in expectation propagation (Minka, 2001),
each reward stands for a normal *reading* of its latent value. A reading matches only the score's mean and variance,
so the same fit serves binary and graded scores: the `dispersion` is 1 for the first, and learned for the second.

Arrays over arms have one more entry, of zeros, that padding points at.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from rolecast.selectors.auto.prior import ease_prior, skill_prior
from rolecast.selectors.auto.records import Floats, Ints, Snapshot
from rolecast.verdict.intervals import score_range

_MAX_Z = 3.5
_INTERCEPT_VARIANCE = 4.0
_DAMPING = 0.8
_BLOCK_GROWTH = 1.8
_MAX_LOG_PRICE = 4.0


def density(z: Floats) -> Floats:
    """The standard normal density."""
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def respond(mean: Floats, variance: Floats, dispersion: float) -> tuple[Floats, Floats, Floats]:
    """For a normal latent value: the expected score, its slope, and the variance that the slope leaves."""
    root = np.sqrt(1 + variance)
    z = np.clip(mean / root, -_MAX_Z, _MAX_Z)
    expected, slope = ndtr(z), density(z) / root
    return expected, slope, dispersion * (expected * (1 - expected) - slope * slope * variance)


@dataclass(frozen=True)
class Block:
    """Columns with about as many rewards each, padded to be solved as one stack of matrices.

    `index` and `rows` say which reward and arm fill each place; `pairs` indexes a flattened matrix over arms.
    """

    columns: Ints
    index: Ints
    rows: Ints
    pairs: Ints


@dataclass(frozen=True)
class Settings:
    """What one fit hands to the next: the learned variances, and each reward's reading and its precision."""

    skill_factors: Floats
    ease_factors: Floats
    dispersion: float
    precision: Floats
    reading: Floats


@dataclass(frozen=True)
class Fit:
    """The posterior. `likeness` is the prior covariance of ease, and `likeness @ weights` its mean in each cell.

    `inverses` hold each block's precision of readings given the skills. `pull` and `grip` extend the skills to arms
    without a row: with k their prior covariance with the rows, in `unit`s, the mean is k·pull and k·grip·k is resolved.
    `held_out` is each reward's latent value as all the others predict it.
    """

    low: float
    span: float
    unit: float
    skill: Floats
    covariance: Floats
    likeness: Floats
    weights: Floats
    blocks: list[Block]
    inverses: list[Floats]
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
        return apart @ self.pull, np.maximum(variance, 1e-12)


def fit(data: Snapshot, price: Floats | None, trend: float, last: Fit | None, sweeps: int) -> Fit:
    """Refine `last`, or start afresh. `trend` is the skill expected for each factor of e in `price`."""
    problem = _Problem(data, price, trend)
    result = problem.sweep(problem.resume(last))
    for _ in range(sweeps - 1):
        result = problem.sweep(result.settings)
    return result


class _Problem:
    """What stays the same from sweep to sweep."""

    def __init__(self, data: Snapshot, price: Floats | None, trend: float) -> None:
        self.data = data
        low, high = float(data.score.min()), float(data.score.max())
        if low == high:
            low, high = score_range(low, high)
        self.low, self.span = low, high - low
        self.y = y = (data.score - low) / self.span
        centre = (y.sum() + 0.5) / (len(y) + 1)
        softness = float(np.sum(y * (1 - y)))
        self.graded = softness > 0
        # The scores' variance as a share of that of binary ones, which sets the scale of every effect.
        self.share = max(1e-4, 1 - softness / (len(y) + 1) / (centre * (1 - centre)))
        log_price = None
        self.trend = np.zeros(len(data.n))
        if price is not None:
            log_price = np.clip(np.log(price) - np.log(price).mean(), -_MAX_LOG_PRICE, _MAX_LOG_PRICE)
            self.trend = trend * log_price
        self.skills, self.eases = skill_prior(data.choices, data.choices, log_price), ease_prior(data.choices)
        self.blocks = _blocks(data)

    def resume(self, last: Fit | None) -> Settings:
        """The settings of `last`, with a first reading for each reward that it had not seen."""
        if last is None:
            old = Settings(
                np.ones(len(self.skills.usual)), np.ones(len(self.eases.usual)), self.share, *np.empty((2, 0))
            )
            mean, variance = np.zeros(len(self.y)), np.full(len(self.y), 1 + self.share * self.eases.usual.sum())
        else:
            old, new = last.settings, slice(len(last.settings.precision), None)
            rows = np.minimum(self.data.row[new], len(last.skill))
            columns = np.minimum(self.data.column[new], last.weights.shape[1] - 1)
            mean = np.append(last.skill, last.skill.mean())[rows] + (last.likeness @ last.weights)[rows, columns]
            variance = last.covariance[rows, rows] + last.likeness[0, 0] / 2
        expected, slope, noise = respond(mean, variance, old.dispersion)
        precision = np.concatenate([old.precision, slope * slope / noise])
        reading = np.concatenate([old.reading, mean + (self.y[len(old.reading) :] - expected) / slope])
        return Settings(old.skill_factors, old.ease_factors, old.dispersion, precision, reading)

    def sweep(self, settings: Settings) -> Fit:
        """Solve the normal model that the readings give, then improve the readings and the variances."""
        data, arms = self.data, len(self.data.n)
        likeness = _framed(self.eases.covariance(self.share * settings.ease_factors))
        unit = self.share * (1 + likeness[0, 0])
        prior_mean = math.sqrt(unit) * self.trend
        prior = _INTERCEPT_VARIANCE + self.skills.covariance(unit * settings.skill_factors)

        blur = np.append(1 / settings.precision, 1.0)
        inverses = [np.linalg.inv(_with_diagonal(likeness.take(b.pairs), blur[b.index])) for b in self.blocks]
        known = self._gather(inverses)
        lift = np.linalg.inv(np.eye(arms) + known @ prior)
        pull = lift @ data.total(self._solve(inverses, settings.reading - prior_mean[data.row]))
        skill, covariance, grip = prior_mean + prior @ pull, _framed(prior @ lift), lift @ known

        alpha = self._solve(inverses, settings.reading - skill[data.row])
        weights = np.zeros((arms + 1, data.unseen.shape[1]))
        weights[data.row, data.column] = alpha
        marginals = [q - q @ covariance.take(b.pairs) @ q for b, q in zip(self.blocks, inverses, strict=True)]
        tight = np.empty(len(blur))
        for block, marginal in zip(self.blocks, marginals, strict=True):
            tight[block.index] = np.einsum("jss->js", marginal)
        mean, variance = settings.reading - alpha / tight[:-1], np.maximum(1 / tight[:-1] - blur[:-1], 0)

        dispersion = self._dispersion(mean, variance, settings.dispersion) if self.graded else 1.0
        expected, slope, noise = respond(mean, variance, dispersion)
        kept, taken = (1 - _DAMPING) * settings.precision, _DAMPING * slope * slope / noise
        improved = Settings(
            self.skills.learn(settings.skill_factors, unit * np.outer(pull, pull), unit * grip),
            self.eases.learn(
                settings.ease_factors, self.share * weights[:-1] @ weights[:-1].T, self.share * self._gather(marginals)
            ),
            dispersion,
            kept + taken,
            (kept * settings.reading + taken * (mean + (self.y - expected) / slope)) / (kept + taken),
        )
        posterior = skill, covariance, likeness, weights, self.blocks, inverses, pull, grip
        return Fit(self.low, self.span, unit, *posterior, mean, variance, improved)

    def _dispersion(self, mean: Floats, variance: Floats, dispersion: float) -> float:
        """One step towards the value at which scores miss their predictions by as much as expected."""
        expected, slope, noise = respond(mean, variance, dispersion)
        total = noise + slope * slope * variance
        weight, surprise = noise / total, np.minimum((self.y - expected) ** 2 / total, 25)
        made_up = 3 * min(1, 30 / len(self.y))
        learned = (dispersion * (weight @ surprise) + made_up * self.share) / (weight.sum() + made_up)
        return float(np.clip(learned, 1e-3 * self.share, 1))

    def _solve(self, inverses: list[Floats], values: Floats) -> Floats:
        """Multiply a value per reward by its column's matrix."""
        values, solved = np.append(values, 0.0), np.empty(len(values) + 1)
        for block, inverse in zip(self.blocks, inverses, strict=True):
            solved[block.index] = (inverse @ values[block.index, None])[:, :, 0]
        return solved[:-1]

    def _gather(self, stacks: list[Floats]) -> Floats:
        """Add up the columns' matrices as one matrix over arms."""
        side = len(self.data.n) + 1
        total = np.zeros(side * side)
        for block, stack in zip(self.blocks, stacks, strict=True):
            total += np.bincount(block.pairs.ravel(), stack.ravel(), side * side)
        return total.reshape(side, side)[:-1, :-1]


def _blocks(data: Snapshot) -> list[Block]:
    arms, columns = data.unseen.shape
    counts = np.bincount(data.column, minlength=columns)
    starts = np.cumsum(counts) - counts
    by_column, row = np.append(np.argsort(data.column, kind="stable"), len(data.row)), np.append(data.row, arms)
    tiers = np.ceil(np.log(np.maximum(counts, 3) / 3) / math.log(_BLOCK_GROWTH))
    blocks = []
    for tier in np.unique(tiers):
        members = np.flatnonzero(tiers == tier)
        places = np.arange(max(1, counts[members].max()))
        index = by_column[np.where(places < counts[members, None], starts[members, None] + places, -1)]
        rows = row[index]
        blocks.append(Block(members, index, rows, rows[:, :, None] * (arms + 1) + rows[:, None, :]))
    return blocks


def _framed(matrix: Floats) -> Floats:
    framed = np.zeros((len(matrix) + 1, len(matrix) + 1))
    framed[:-1, :-1] = matrix
    return framed


def _with_diagonal(stack: Floats, extra: Floats) -> Floats:
    np.einsum("jss->js", stack)[...] += extra
    return stack
