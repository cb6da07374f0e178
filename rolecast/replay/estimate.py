"""Forecasts what a search and brute force will cost, from a pilot: a small sample of paid evaluations.

The cost of brute force is the pilot's, scaled up. How much of that a search spends depends on how close the best
combinations are, so its method is run on simulated tables of scores that resemble the pilot's. For the goal `match`,
the cost is instead bounded by the number of rows that a proof can take.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, pstdev

from rolecast.core.errors import ConfigError
from rolecast.core.messages import ArmPoint, Reward
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import replay
from rolecast.selectors.auto import Auto
from rolecast.selectors.brute_force import BruteForce
from rolecast.selectors.pilot import Pilot
from rolecast.selectors.protocol import Context, Selector
from rolecast.verdict.contest import ample_rows
from rolecast.verdict.move import Move
from rolecast.verdict.sizes import SCREEN_SHARE

Range = tuple[float, float]

_REPLAYS = 12
_REPLAY_TIME_S = 8.0
_MOST_CELLS = 20_000
_LEAST_MATCH_ROWS = 16  # the first screening of candidates reads this many rows before it gives up
_CONTENDERS = 3  # how many candidates a proof usually runs to its end, at most
_SHARED_EASE = 0.5  # of a score's variance, the part that comes from the datapoint


@dataclass(frozen=True, slots=True)
class Forecast:
    """The lowest and highest likely cost and time, the pilot included. `cost_usd` is `None` if a price is unknown.

    It assumes that nothing comes from the cache and that every slot is busy.
    """

    cost_usd: Range | None
    time_s: Range


@dataclass(frozen=True, slots=True)
class Overhead:
    """What is paid beyond one run of the agent for each cell.

    `judge_usd` is for grading one run, or `None` if unknown. With `references`, the baseline runs once more on each
    datapoint that gets used, to make its expected answer.
    """

    repeats: int = 1
    judge_usd: float | None = 0.0
    references: bool = False


def forecast(
    pilot: Pilot, selector: Selector, slots: int, overhead: Overhead | None = None
) -> tuple[Forecast, Forecast]:
    """The forecasts for the whole search, ignoring its budget, and for brute force. The pilot must have a score."""
    context, overhead = pilot.context, overhead or Overhead()
    tallies = context.board.scored().values()
    priced = overhead.judge_usd is not None and all(t.cost_usd is not None for t in tallies if t.failures < t.n)
    cells = pilot.allowed * context.datapoints
    slots = min(slots, cells)
    cost = pilot.total(lambda reward: reward.cost_usd or 0.0) or (0, 0)
    seconds = pilot.total(lambda reward: reward.latency_s / slots) or (0, 0)
    reference_usd, reference_s = _baselines_run(context) if overhead.references else (0.0, 0.0)

    def ranges(dollars: Range, counts: Range, rows: Range) -> Forecast:
        usd, time_s = [], []
        for end in (0, 1):
            runs_usd = cost[end] * dollars[end] + (overhead.judge_usd or 0.0) * cells * counts[end]
            usd.append(overhead.repeats * runs_usd + reference_usd * rows[end])
            time_s.append(overhead.repeats * seconds[end] * counts[end] + reference_s * rows[end] / slots)
        return Forecast((usd[0], usd[1]) if priced else None, (time_s[0], time_s[1]))

    points = context.datapoints
    if context.objective.goal == "match":
        search = ranges(*_shares_of_a_match(pilot, selector))
    else:
        dollars, counts = _shares(pilot, selector)
        search = ranges(dollars, counts, (counts[0] * points, min(points, counts[1] * cells)))
    return search, ranges((1, 1), (1, 1), (points, points))


def _baselines_run(context: Context) -> tuple[float, float]:
    """The cost and latency of one run of the baseline. If the pilot did not run it, those of the dearest arm."""
    tallies = context.board.scored()
    dearest = max(tallies, key=lambda arm: tallies[arm].cost_usd or 0.0)
    tally = context.board[context.baseline if context.baseline in tallies else dearest]
    return tally.cost_usd or 0.0, fmean(reward.latency_s for reward in tally.rewards.values())


def _shares_of_a_match(pilot: Pilot, selector: Selector) -> tuple[Range, Range, Range]:
    """As `_shares`, for the goal `match`, and then the number of datapoints used.

    Each range goes from a search that finds nothing to prove to the longest proof. It cannot be narrower, since a
    proof's length depends on how often two arms disagree, and a pilot is far too small to measure that.
    """
    context = pilot.context
    tallies = context.board.scored().values()
    points, cells = context.datapoints, pilot.allowed * context.datapoints
    piloted = sum(tally.n for tally in tallies) / cells
    least = min(points, _LEAST_MATCH_ROWS)
    if not isinstance(selector, Auto):  # the user's method runs first, and may take every cell
        return (piloted, 1.0), (piloted, 1.0), (least, points)
    rows = min(points, ample_rows(context.objective))
    baseline_usd, _ = _baselines_run(context)
    prices = [tally.cost_usd or 0.0 for tally in tallies]
    move = Move(context.space, context.grounds, context.baseline)
    rivals = [tally.cost_usd or 0.0 for arm, tally in context.board.scored().items() if move.allows(arm)]
    rival_usd = fmean([usd for usd in rivals if move.is_forced or usd < baseline_usd] or [0.0])
    row_usd = (1 + SCREEN_SHARE) * baseline_usd + _CONTENDERS * rival_usd
    counts = min(1.0, piloted + rows * (1 + SCREEN_SHARE + _CONTENDERS) / cells)
    dollars = min(1.0, piloted + rows * row_usd / (fmean(prices) * cells)) if any(prices) else counts
    return (piloted, dollars), (piloted, counts), (least, min(points, rows + piloted * cells))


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
        except (_TooLong, ConfigError):  # the method may evaluate everything, or it needs an LLM's advice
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
