"""Tables to replay selectors on: the recorded ones made misleading, and simulated ones."""

import random
from dataclasses import replace

import numpy as np
from scipy.special import expit, ndtr

from rolecast.core.messages import Reward
from rolecast.core.space import Space
from rolecast.core.table import Table


def means(table, field="score"):
    """Each arm's true mean of a field, over the cells that it has."""
    arms = np.fromiter((arm for arm, _ in table.cells), int)
    values = np.fromiter((getattr(reward, field) for reward in table.cells.values()), float)
    return np.bincount(arms, values, table.space.size) / np.maximum(1, np.bincount(arms, minlength=table.space.size))


def total_usd(table):
    """What brute force spends."""
    return sum(reward.spent_usd for reward in table.cells.values())


def reversed_prices(table):
    """The dearest combination gets the price of the cheapest, and so on."""
    ranks = np.argsort(np.argsort(means(table, "cost_usd")))
    return _repriced(table, np.sort(means(table, "cost_usd"))[::-1][ranks])


def shuffled_prices(table, seed):
    """The combinations swap prices at random."""
    return _repriced(table, np.random.default_rng(seed).permutation(means(table, "cost_usd")))


def smoothed(table, seed):
    """Each score is mixed with its combination's mean and a little noise, as a graded judge might give."""
    truth = means(table)
    noise = np.random.default_rng(seed).random(len(table.cells))
    cells = {
        cell: replace(reward, score=float(0.45 * reward.score + 0.45 * truth[reward.arm] + 0.1 * extra))
        for (cell, reward), extra in zip(table.cells.items(), noise, strict=True)
    }
    return replace(table, cells=cells)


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


def space_of(shape, exclude=None):
    """A space with made-up names."""
    return Space({f"role{r}": [f"model{m}" for m in range(count)] for r, count in enumerate(shape)}, exclude)


def from_arrays(shape, score, cost_usd, latency_s=1.0):
    """A table from arrays of arms by datapoints. A score of NaN is a missing cell."""
    columns = (np.broadcast_to(values, np.shape(score)).tolist() for values in (score, cost_usd, latency_s))
    cells = {
        (arm, point): Reward(arm, point, value, usd, seconds, usd or 0.0)
        for arm, row in enumerate(zip(*columns, strict=True))
        for point, (value, usd, seconds) in enumerate(zip(*row, strict=True))
        if value == value
    }
    return Table(space_of(shape), np.shape(score)[1], cells)


def _repriced(table, prices):
    factors = (prices / means(table, "cost_usd")).tolist()
    cells = {
        cell: replace(r, cost_usd=r.cost_usd * factors[r.arm], spent_usd=r.spent_usd * factors[r.arm])
        for cell, r in table.cells.items()
    }
    return replace(table, cells=cells)
