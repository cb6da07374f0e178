"""One combination's figures, from its own rewards. The unit is the datapoint: repeats and copies add no rows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from rolecast.core.messages import Reward
from rolecast.core.points import Points
from rolecast.core.results import Combo, RoleUse
from rolecast.verdict.bounds import latency_p95_s, mean_of
from rolecast.verdict.intervals import mean_interval


def describe(models: dict[str, str], rewards: Sequence[Reward], points: Points, limits: tuple[float, float]) -> Combo:
    """The plain figures of at least one reward. `limits` is the range of scores."""
    mean = fmean([reward.score for reward in rewards])
    rows = by_row({reward.point: reward.score for reward in rewards}, points)
    names = dict.fromkeys(name for reward in rewards for name in reward.metrics or ())
    return Combo(
        models,
        mean,
        mean_interval(len(rows), mean, variance(rows), *limits),
        mean_cost_usd(rewards),
        fmean([reward.latency_s for reward in rewards]),
        len(rewards),
        sum(reward.failed for reward in rewards),
        observed=mean,
        metrics={name: mean_of(rewards, name) or 0.0 for name in sorted(names)},
        latency_p95_s=latency_p95_s(rewards),
        by_role=_by_role(models, rewards),
        disagreement=_disagreement(rewards),
    )


def by_row(values: Mapping[int, float], points: Points) -> list[float]:
    """One value for each distinct datapoint: the mean over its copies.

    Where some rows have more copies than others, each is stretched from the mean by its weight. So the result has the
    mean of `values`, and the variance of that mean.
    """
    if points.distinct == len(points.keys):
        return list(values.values())
    copies: defaultdict[int, list[float]] = defaultdict(list)
    for point, value in values.items():
        copies[points.originals[point]].append(value)
    mean, usual = fmean(values.values()), len(values) / len(copies)
    return [mean + (fmean(own) - mean) * len(own) / usual for own in copies.values()]


def variance(values: Sequence[float]) -> float:
    """The sample variance; 0 of a single value."""
    mean = fmean(values)
    return math.fsum([(value - mean) ** 2 for value in values]) / max(1, len(values) - 1)


def mean_cost_usd(rewards: Sequence[Reward]) -> float | None:
    """`None` if it is unknown. A call that a timeout cut short has no usage, which says nothing of the price."""
    costs = [reward.cost_usd for reward in rewards if reward.cost_usd is not None or not reward.failed]
    known = [usd for usd in costs if usd is not None]
    return fmean(known) if known and len(known) == len(costs) and any(r.metered for r in rewards) else None


def _by_role(models: Mapping[str, str], rewards: Sequence[Reward]) -> dict[str, RoleUse]:
    """Means over all runs, so a role that is seldom reached is cheap, and the roles' costs add up to the run's."""
    priced = [reward for reward in rewards if reward.cost_usd is not None or not reward.failed]
    seen = {role for reward in rewards for role in reward.by_role or ()}
    found = {}
    for role in [*models, *sorted(seen - set(models))] if seen else ():
        uses = [reward.by_role[role] for reward in rewards if reward.by_role and role in reward.by_role]
        costs = [reward.by_role[role].cost_usd for reward in priced if reward.by_role and role in reward.by_role]
        found[role] = RoleUse(
            math.fsum(use.calls for use in uses) / len(rewards),
            None if None in costs or not priced else math.fsum(usd or 0.0 for usd in costs) / len(priced),
            math.fsum(use.latency_s for use in uses) / len(rewards),
        )
    return found


def _disagreement(rewards: Sequence[Reward]) -> float | None:
    """The share of pairs of runs on one datapoint whose scores differ."""
    shares = []
    for reward in rewards:
        if (runs := len(reward.samples)) > 1:
            unequal = sum(runs - reward.samples.count(sample) for sample in reward.samples)
            shares.append(unequal / (runs * (runs - 1)))
    return fmean(shares) if shares else None
