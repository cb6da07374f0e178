"""Tables to replay selectors on: the recorded ones made misleading, and simulated ones."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, ndtr

from rolecast.core.messages import Reward
from rolecast.core.space import Space
from rolecast.inputs.recorded import Table


@dataclass(frozen=True, eq=False)
class Grid(Mapping):
    """Cells held as arrays of arms by datapoints, so that a new table for each seed costs next to nothing.

    A score of NaN is a missing cell.
    """

    score: np.ndarray
    cost_usd: np.ndarray
    latency_s: np.ndarray

    @classmethod
    def of(cls, table):
        if isinstance(table.cells, cls):
            return table.cells
        arrays = np.full((3, table.space.size, table.datapoints), np.nan)
        for (arm, point), reward in table.cells.items():
            arrays[:, arm, point] = reward.score, reward.cost_usd or 0.0, reward.latency_s
        return cls(*arrays)

    def __getitem__(self, cell):
        score, cost_usd = self.score.item(cell), self.cost_usd.item(cell)
        if math.isnan(score):
            raise KeyError(cell)
        return Reward(*cell, score, cost_usd, self.latency_s.item(cell), cost_usd)

    def __iter__(self):
        return map(tuple, np.argwhere(~np.isnan(self.score)).tolist())

    def __len__(self):
        return int(np.count_nonzero(~np.isnan(self.score)))


def means(table, field="score"):
    """Each arm's true mean of a field, over the cells that it has."""
    grid = Grid.of(table)
    there = ~np.isnan(grid.score)
    return getattr(grid, field).sum(1, where=there) / np.maximum(1, there.sum(1))


def total_usd(table):
    """What brute force spends."""
    grid = Grid.of(table)
    return float(grid.cost_usd.sum(where=~np.isnan(grid.score)))


def first_rows(table, count):
    """The table cut to its first `count` datapoints."""
    grid = Grid.of(table)
    cut = Grid(grid.score[:, :count], grid.cost_usd[:, :count], grid.latency_s[:, :count])
    return Table(table.space, min(count, table.datapoints), cut)


def shuffled(table, seed):
    """The same runs under made-up names, with each role's candidates and the datapoints in a random order."""
    rng, grid, shape = np.random.default_rng(seed), Grid.of(table), table.space.shape
    arms = np.arange(table.space.size).reshape(shape)[np.ix_(*map(rng.permutation, shape))].ravel()
    cells = np.ix_(arms, rng.permutation(table.datapoints))
    return from_arrays(shape, grid.score[cells], grid.cost_usd[cells], grid.latency_s[cells])


def reversed_prices(table):
    """The dearest combination gets the price of the cheapest, and so on."""
    grid, prices = Grid.of(table), means(table, "cost_usd")
    factors = np.sort(prices)[::-1][np.argsort(np.argsort(prices))] / prices
    return replace(table, cells=replace(grid, cost_usd=grid.cost_usd * factors[:, None]))


def smoothed(table, seed):
    """Each score is mixed with its combination's mean and a little noise, as a graded judge might give."""
    grid = Grid.of(table)
    noise = np.random.default_rng(seed).random(grid.score.shape)
    return replace(table, cells=replace(grid, score=0.45 * grid.score + 0.45 * means(table)[:, None] + 0.1 * noise))


def unstructured(seed, shape=(9, 9), datapoints=200):
    """Simulated: every combination has a skill and a price of its own, whatever its candidates."""
    rng = np.random.default_rng(seed)
    size = int(np.prod(shape))
    chance = ndtr(rng.normal(0.2, 0.6, (size, 1)) + rng.normal(0, 1, datapoints))
    cost_usd = 1e-3 * rng.lognormal(0, 1, (size, 1)) * rng.lognormal(0, 0.3, chance.shape)
    return from_arrays(shape, (rng.random(chance.shape) < chance).astype(float), cost_usd)


def varied(seed):
    """Simulated, with shape, size, prices, kind of score and gaps all drawn from the seed.

    It breaks the assumptions of `auto` on purpose: datapoints differ in how well they discriminate, candidates have
    topics that they are good at, and the weakest role holds the agent back.
    """
    rng = np.random.default_rng(seed)
    shape = [(5,), (11,), (20,), (40,), (4, 4), (3, 8), (6, 6), (3, 3, 3), (4, 4, 4)][rng.integers(9)]
    datapoints = int(rng.choice([100, 200, 500]))
    ease, sharpness = (
        rng.normal(rng.uniform(0, 2.5), rng.uniform(0.5, 2.5), datapoints),
        rng.lognormal(0, 0.5, datapoints),
    )
    topic, dearer_is_better = rng.integers(5, size=datapoints), rng.uniform(-0.3, 0.9)
    chance, price = np.ones((1, datapoints)), np.zeros(1)
    for count in shape:
        skill = rng.normal(0, 1, count)
        log_price = 1.3 * (dearer_is_better * skill + np.sqrt(1 - dearer_is_better**2) * rng.normal(0, 1, count))
        talent = rng.uniform(0.3, 1) * skill[:, None] + rng.normal(0, 0.5, (count, 5))[:, topic]
        passes = expit(sharpness * talent + ease + rng.normal(0, 1.5, (count, datapoints)) + len(shape) - 1)
        chance = (chance[:, None] * passes).reshape(-1, datapoints)
        price = (price[:, None] + np.exp(log_price)).ravel()
    chance **= rng.lognormal(0, 0.15, (len(chance), 1))
    levels = int(rng.choice([1, 1, 4, 50]))
    score = rng.binomial(levels, chance) / levels
    score[rng.random(score.shape) < rng.choice([0, 0, 0.1])] = np.nan
    size = rng.lognormal(0, 0.5, datapoints) * np.exp(-0.1 * ease)
    return from_arrays(shape, score, 1e-3 * price[:, None] * size * rng.lognormal(0, 0.3, score.shape))


class LargeAgent:
    """Simulated cells of a space too large to tabulate, made when asked for. Each counts 1 against a budget.

    Skill is an effect per role and model, plus one for each pair of models in neighbouring roles.
    """

    def __init__(self, roles, models, seed, datapoints=200):
        rng = np.random.default_rng(seed)
        self._seed, self._ease = seed, rng.normal(0, 1, datapoints)
        self._effects = rng.normal(0, 0.5 / np.sqrt(roles), (roles, models))
        self._pairs = rng.normal(0, 0.25 / np.sqrt(roles - 1), (roles - 1, models, models))
        self._prices = rng.lognormal(-7, 1, models)
        self.table = Table(space_of((models,) * roles), datapoints, self)

    def get(self, cell):
        arm, point = cell
        rng = random.Random(f"{self._seed} {arm} {point}")
        score = float(rng.gauss(0, 1) < self._skill(arm) + self._ease[point])
        cost_usd = float(self._prices[list(self.table.space.choice(arm))].sum())
        return Reward(arm, point, score, cost_usd, rng.lognormvariate(0, 0.5), spent_usd=1.0)

    def regret(self, arm):
        """The best expected score, found by dynamic programming along the roles, less that of `arm`."""
        best = self._effects[0]
        for effects, pairs in zip(self._effects[1:], self._pairs, strict=True):
            best = effects + (best[:, None] + pairs).max(0)
        return float(np.mean(ndtr(best.max() + self._ease) - ndtr(self._skill(arm) + self._ease)))

    def _skill(self, arm):
        choice = np.array(self.table.space.choice(arm))
        roles = np.arange(len(choice))
        return self._effects[roles, choice].sum() + self._pairs[roles[:-1], choice[:-1], choice[1:]].sum()


class Pipeline:
    """Simulated cells of a large agent whose run passes only if every stage does. A budget counts mean prices.

    A stage's result depends on its model and the datapoint alone, so combinations that share a model share its luck.
    Dearer models tend to be better, roles differ in how hard they are, and neighbours may suit each other badly.
    """

    def __init__(self, roles, models, seed, datapoints=300):
        rng = np.random.default_rng(seed)
        strength = rng.normal(0, 1, models)
        prices = np.exp(1.1 * (0.6 * strength + 0.8 * rng.normal(0, 1, models)))
        skill = rng.uniform(0.2, 0.8, (roles, 1)) * (strength + rng.normal(0, 0.7, (roles, models)))
        latent = rng.normal(2.4, 0.5, (roles, 1, 1)) + skill[:, :, None] + rng.normal(0, 0.8, datapoints)
        self._passes = latent + rng.normal(0, 0.6, (roles, 1, datapoints)) + rng.logistic(0, 0.6, latent.shape) > 0
        self._suits = rng.random((roles - 1, models, models, datapoints)) > rng.exponential(
            0.015, (roles - 1, models, models, 1)
        )
        self._prices = rng.lognormal(0, 0.7, (roles, 1)) * prices
        self._prices /= self._prices.mean(1).sum()
        self.table = Table(space_of((models,) * roles), datapoints, self)

    def get(self, cell):
        arm, point = cell
        choice = self.table.space.choice(arm)
        cost = float(self._prices[range(len(choice)), choice].sum())
        return Reward(arm, point, float(self._scores(choice)[point]), cost, 1.0, cost)

    def regret(self, arm):
        """The best mean score of all combinations, less that of `arm`."""
        passes = np.packbits(self._passes[0], axis=-1)
        for stage, suits in zip(self._passes[1:], self._suits, strict=True):
            passes = passes[..., None, :] & np.packbits(stage & suits, axis=-1)
        best = np.unpackbits(passes, axis=-1).sum(-1).max() / self.table.datapoints
        return float(best - self._scores(self.table.space.choice(arm)).mean())

    def _scores(self, choice):
        roles = np.arange(len(choice))
        return self._passes[roles, choice].all(0) & self._suits[roles[:-1], choice[:-1], choice[1:]].all(0)


def space_of(shape, exclude=None):
    """A space with made-up names."""
    return Space({f"role{r}": [f"model{m}" for m in range(count)] for r, count in enumerate(shape)}, exclude)


def from_arrays(shape, score, cost_usd, latency_s=1.0):
    """A table from arrays of arms by datapoints. A score of NaN is a missing cell."""
    arrays = (np.array(values, dtype=float) for values in np.broadcast_arrays(score, cost_usd, latency_s))
    return Table(space_of(shape), np.shape(score)[1], Grid(*arrays))
