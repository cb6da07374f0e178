"""What a search and brute force are likely to cost, from a pilot.

Brute force is the pilot scaled up. A search's share of that depends on how close the leaders are, so its method is
replayed on simulated tables that resemble the pilot.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, pstdev

from rolecast.analysis.replay import replay
from rolecast.core.errors import ConfigError
from rolecast.core.messages import ArmPoint, Reward
from rolecast.core.table import Table
from rolecast.selectors.brute_force import BruteForce
from rolecast.selectors.pilot import Pilot
from rolecast.selectors.protocol import Context, Selector

Range = tuple[float, float]

_REPLAYS = 12
_REPLAY_TIME_S = 8.0
_MOST_CELLS = 20_000
_SHARED_EASE = 0.5  # of a score's variance, the part that comes from the datapoint


@dataclass(frozen=True, slots=True)
class Forecast:
    """Ranges at full price, pilot included, with every slot busy. `cost_usd` is `None` where a price is unknown."""

    cost_usd: Range | None
    time_s: Range


def forecast(pilot: Pilot, selector: Selector, slots: int, budget_usd: float | None) -> tuple[Forecast, Forecast]:
    """For the search, and for brute force. The pilot must have ended with at least one reward."""
    context = pilot.context
    tallies = context.board.scored().values()
    priced = all(tally.cost_usd is not None for tally in tallies if tally.failures < tally.n)
    cost = pilot.total(lambda reward: reward.cost_usd or 0.0) if priced else None
    seconds = pilot.total(lambda reward: reward.latency_s / min(slots, pilot.allowed * context.datapoints)) or (0, 0)
    cost_share, time_share = _shares(pilot, selector)
    search_cost, search_s = cost and _product(cost, cost_share), _product(seconds, time_share)
    if search_cost and budget_usd is not None and search_cost[1] > budget_usd:
        kept = [min(1.0, budget_usd / usd) if usd else 1.0 for usd in search_cost]
        search_cost = min(search_cost[0], budget_usd), budget_usd
        search_s = min(search_s[0] * kept[0], search_s[1] * kept[1]), max(search_s[0] * kept[0], search_s[1] * kept[1])
    return Forecast(search_cost, search_s), Forecast(cost, seconds)


def _product(total: Range, share: Range) -> Range:
    return total[0] * share[0], total[1] * share[1]


def _shares(pilot: Pilot, selector: Selector) -> tuple[Range, Range]:
    """The search's share of brute force's dollars, and of its evaluations."""
    if isinstance(selector, BruteForce):
        return (1.0, 1.0), (1.0, 1.0)
    context, deadline = pilot.context, time.monotonic() + _REPLAY_TIME_S
    known = [reward for tally in context.board.scored().values() for reward in tally.rewards.values()]
    cells = pilot.allowed * context.datapoints
    objective = replace(context.objective, require=())  # a simulated table has no metrics and no tags
    dollars: list[float] = []
    counts: list[float] = []
    for seed in range(_REPLAYS):
        likeness = _Likeness(context, known, seed)
        table = Table(context.space, context.datapoints, likeness)
        try:
            found = replay(
                table,
                selector,
                objective=objective,
                seed=seed,
                known=known,
                slots=context.slots,
                baseline=context.baseline,
            )
            evaluations, spent_usd = found.evaluations, found.spent_usd + sum(r.cost_usd or 0.0 for r in known)
        except (_TooLong, ConfigError):  # it may go on to the end, or it needs a model's advice
            least = (len(known) + likeness.read) / cells
            return (min([least, *dollars]), 1.0), (min([least, *counts]), 1.0)
        counts.append(evaluations / cells)
        mean_usd = fmean(likeness.cost_usd(arm) for arm in pilot.arms)
        dollars.append(spent_usd / (mean_usd * cells) if mean_usd else counts[-1])
        if time.monotonic() > deadline and seed >= 2:
            break
    slack = 1 + 3 / len(counts)  # the fewer the replays, the less their extremes say
    return tuple((min(1.0, min(s)) / slack, min(1.0, max(s) * slack)) for s in (dollars, counts))  # type: ignore[return-value]


class _TooLong(Exception):
    pass


class _Likeness(Mapping[ArmPoint, Reward]):
    """A simulated table, made on demand: each candidate's effect is drawn around what the pilot saw of it."""

    def __init__(self, context: Context, known: list[Reward], seed: int) -> None:
        self._context, self._rng, self.read = context, random.Random(seed), 0
        scores = [reward.score for reward in known]
        self._mean, self._sd = fmean(scores), pstdev(scores) or 0.1
        self._binary = set(scores) <= {0.0, 1.0}
        self._usd = fmean(reward.cost_usd or 0.0 for reward in known)
        self._latency_s = fmean(reward.latency_s for reward in known)
        self._metered = any(reward.metered for reward in known)
        groups: dict[tuple[int, int], list[Reward]] = {}
        for reward in known:
            for candidate in enumerate(context.space.choice(reward.arm)):
                groups.setdefault(candidate, []).append(reward)
        self._effects = {candidate: self._effect(rewards) for candidate, rewards in groups.items()}
        self._dearness = {c: fmean(r.cost_usd or 0.0 for r in rs) / (self._usd or 1.0) for c, rs in groups.items()}
        self._ease = _drawn(lambda: self._rng.gauss(0, math.sqrt(_SHARED_EASE)))
        self._interaction = _drawn(lambda: self._rng.gauss(0, 0.1 * self._sd))

    def cost_usd(self, arm: int) -> float:
        if (seen := self._context.board[arm].cost_usd) is not None:
            return seen
        return self._usd * math.prod(self._dearness.get(c, 1.0) for c in enumerate(self._context.space.choice(arm)))

    def __getitem__(self, cell: ArmPoint) -> Reward:
        if (read := self.read + 1) > _MOST_CELLS:
            raise _TooLong
        self.read, (arm, point) = read, cell
        effects = sum(self._effects.get(c, 0.0) for c in enumerate(self._context.space.choice(arm)))
        mean = self._mean + effects + self._interaction(arm)
        noise = self._ease(point) + self._rng.gauss(0, math.sqrt(1 - _SHARED_EASE))
        score = float(NormalDist().cdf(noise) < mean) if self._binary else mean + self._sd * noise
        usd = self.cost_usd(arm)
        return Reward(arm, point, score, usd, self._latency_s, usd, metered=self._metered)

    def __iter__(self) -> Iterator[ArmPoint]:
        return ((arm, point) for arm in self._context.space.arms() for point in range(self._context.datapoints))

    def __len__(self) -> int:
        return self._context.space.size * self._context.datapoints

    def _effect(self, rewards: list[Reward]) -> float:
        weight = len(rewards) + 8  # as if a candidate's effect were about a third of a score's spread
        return self._rng.gauss(sum(r.score - self._mean for r in rewards) / weight, self._sd / math.sqrt(weight))


def _drawn(draw: Callable[[], float]) -> Callable[[int], float]:
    values: dict[int, float] = {}
    return lambda key: values[key] if key in values else values.setdefault(key, draw())
