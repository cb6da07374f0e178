"""Whether a combination meets the bounds of `require`: by its rows so far, and its chance on the whole dataset."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from statistics import NormalDist, fmean

from rolecast.core.errors import ConfigError, unknown
from rolecast.core.messages import Reward
from rolecast.core.points import Points
from rolecast.core.requirements import BUILT_IN, P95, Requirement
from rolecast.core.scoreboard import Scoreboard

_QUANTILE = 0.95


@dataclass(frozen=True, slots=True)
class Bound:
    """A requirement on one slice, or with no `value` on all rows. `points` are the datapoints that it is about."""

    requirement: Requirement
    value: str | None
    points: Collection[int]

    def __str__(self) -> str:
        each = self.requirement
        return f"{each.metric} {each.sign} {each.bound:g}" + (f" where {each.tag} is {self.value}" if each.tag else "")

    @property
    def level(self) -> float:
        """What the mean of `reading` is set against."""
        return _QUANTILE if self.requirement.metric == P95 else self.requirement.bound

    @property
    def is_floor(self) -> bool:
        """Whether that mean must be above `level`."""
        return self.requirement.metric == P95 or self.requirement.is_floor

    def reading(self, reward: Reward) -> float | None:
        """One cell's figure. A bound on a quantile is one on a mean: the share of runs that are quick enough."""
        if self.requirement.metric == P95:
            return fmean(map(self.requirement.holds, reward.latencies_s or (reward.latency_s,)))
        return measure(reward, self.requirement.metric)


class Bounds:
    """Raises a `ConfigError` if a requirement names a tag that no datapoint has."""

    def __init__(self, board: Scoreboard, points: Points) -> None:
        self._board = board
        self.all = list(_bounds(board.objective.require, points))
        self._chances: dict[int, tuple[int, list[float]]] = {}

    def unmet(self, arm: int) -> list[str]:
        """The bounds that the arm's own rows break, each with its figure."""
        found = []
        for bound in self.all:
            rewards, metric = self._rewards(arm, bound), bound.requirement.metric
            figure = latency_p95_s(rewards) if metric == P95 else mean_of(rewards, metric)
            if figure is not None and not bound.requirement.holds(figure):
                found.append(f"{bound} (it has {figure:.3g})")
        return found

    def chance(self, arm: int) -> float:
        """That the arm meets every bound on the whole dataset."""
        return math.prod(self.chances(arm)) if self.all else 1.0

    def chances(self, arm: int) -> list[float]:
        """The same for each of `all`."""
        n = self._board[arm].n
        if arm not in self._chances or self._chances[arm][0] != n:
            self._chances[arm] = n, [self._chance(arm, bound) for bound in self.all]
        return self._chances[arm][1]

    def _rewards(self, arm: int, bound: Bound) -> list[Reward]:
        return [reward for point, reward in self._board[arm].rewards.items() if point in bound.points]

    def _chance(self, arm: int, bound: Bound) -> float:
        rewards = self._rewards(arm, bound)
        values = [value for reward in rewards if (value := bound.reading(reward)) is not None]
        if not values:
            return 0.5
        n, mean = len(values), fmean(values)
        lead = (mean - bound.level) * (1 if bound.is_floor else -1)
        if len(rewards) == len(bound.points):
            return float(lead >= -1e-9 if bound.requirement.metric == P95 else bound.requirement.holds(mean))
        # One made-up row lies far off, so that a few equal ones settle nothing.
        is_usage = bound.requirement.metric in ("cost_usd", "latency_s")
        far = max(abs(mean), abs(bound.level)) if is_usage else max(1.0, max(values) - min(values)) / 2
        variance = (math.fsum((value - mean) ** 2 for value in values) + far**2) / n
        if bound.requirement.metric == P95:  # slow runs are rare, and so underrated by a sample that lacks them
            variance = max(variance, _QUANTILE * (1 - _QUANTILE))
        sd = math.sqrt(variance * (1 - len(rewards) / len(bound.points)) / n)
        return NormalDist().cdf(lead / sd) if sd else float(bound.requirement.holds(mean))


def _bounds(require: Iterable[Requirement], points: Points) -> Iterator[Bound]:
    for requirement in require:
        if requirement.tag:
            for value, members in points.slices(requirement.tag).items():
                yield Bound(requirement, value, frozenset(members))
        else:
            yield Bound(requirement, None, range(len(points.keys)))


def check_metrics(require: Iterable[Requirement], reward: Reward) -> None:
    """Raise a `ConfigError` if a requirement names a metric that this reward, which did not fail, lacks."""
    for requirement in require:
        if requirement.metric not in (known := [*(reward.metrics or ()), *BUILT_IN]):
            error = unknown("metric in require:", requirement.metric, known)
            raise ConfigError(f"{error} For metrics of your own, have eval_fn return a dict.")


def measure(reward: Reward, metric: str) -> float | None:
    """One cell's figure by name. A run that failed counts in each of the scorer's metrics as it does in the score."""
    if reward.metrics and metric in reward.metrics:
        return reward.metrics[metric]
    if metric == "cost_usd":
        return reward.cost_usd
    if metric == "latency_s":
        return reward.latency_s
    return reward.score if metric == "score" or reward.failed else None


def mean_of(rewards: Iterable[Reward], metric: str) -> float | None:
    """The mean of a figure over the cells that have it."""
    values = [value for reward in rewards if (value := measure(reward, metric)) is not None]
    return fmean(values) if values else None


def latency_p95_s(rewards: Iterable[Reward]) -> float | None:
    """The least latency that 95 % of the runs stay within."""
    runs = sorted(latency_s for reward in rewards for latency_s in reward.latencies_s or (reward.latency_s,))
    return runs[math.ceil(_QUANTILE * len(runs) - 1e-9) - 1] if runs else None
