"""Sets a blind mixture, and a router's price, to what the user asked for. Each is tuned on one sample alone."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from rolecast.core.objective import Objective
from rolecast.route.cases import Sample
from rolecast.route.features import Floats
from rolecast.route.fitting import Fit

OVERRUN = 1.15  # the most by which the mean cost on new inputs should pass a ceiling
# Standard errors of the mean cost that must fit under that. Where few inputs go to a far dearer combination, their
# share is uncertain both in the sample and in whatever stretch of traffic the ceiling is checked on.
_ERRORS = 4.0
_STEPS = 2_000  # from one combination of a mixture to the next


def hull(costs_usd: Floats, scores: Floats) -> list[int]:
    """The combinations that the best blind mixtures are made of, cheapest first."""
    kept: list[int] = []
    for new in np.lexsort((-scores, costs_usd)).tolist():
        if kept and scores[new] <= scores[kept[-1]]:
            continue
        while len(kept) > 1 and _slope(costs_usd, scores, *kept[-2:]) < _slope(costs_usd, scores, kept[-1], new):
            kept.pop()
        kept.append(new)
    return kept


def mixture_at(sample: Sample, cost_usd: float) -> tuple[Floats, float]:
    """Each combination's share in the best blind mixture of that cost, and the score that a dollar more would add."""
    costs_usd, scores = sample.mean(sample.costs_usd), sample.mean(sample.scores)
    corners, alone = hull(costs_usd, scores), np.eye(len(scores))
    for cheap, dear in pairwise(corners):
        if costs_usd[cheap] <= cost_usd < costs_usd[dear]:
            share = (cost_usd - costs_usd[cheap]) / (costs_usd[dear] - costs_usd[cheap])
            return (1 - share) * alone[cheap] + share * alone[dear], _slope(costs_usd, scores, cheap, dear)
    return alone[corners[0] if cost_usd < costs_usd[corners[0]] else corners[-1]], 0.0


def shortfall(sample: Sample, objective: Objective, score: float) -> float:
    """By how much a score misses the goal."""
    return 0.0 if objective.goal == "best" else max(0.0, round(_floor(sample, objective) - score, 12))


def best_fixed(sample: Sample, objective: Objective) -> int:
    """The one combination that serves the goal best under the ceiling, or else the cheapest."""
    costs_usd, scores = sample.mean(sample.costs_usd), sample.mean(sample.scores)
    excess = np.array([0.0 if objective.admits(cost_usd, 0.0) else cost_usd for cost_usd in costs_usd])
    return int(np.lexsort((costs_usd, -np.minimum(scores, _floor(sample, objective)), excess))[0])


def best_mixture(sample: Sample, objective: Objective) -> Floats:
    """Each combination's share in the blind mixture that serves the goal best."""
    corners = hull(sample.mean(sample.costs_usd), sample.mean(sample.scores))[::-1]
    alone = np.eye(sample.scores.shape[1])

    def shares(step: int) -> Floats:
        place, part = divmod(step, _STEPS)
        dear, cheap = corners[place], corners[min(place + 1, len(corners) - 1)]
        return np.asarray(alone[dear] + part / _STEPS * (alone[cheap] - alone[dear]))

    return shares(_settle(sample, objective, shares, (len(corners) - 1) * _STEPS + 1))


def best_price(fit: Fit, objective: Objective) -> float:
    """The score that a dollar must buy, for the router to serve the goal best."""
    sample = fit.sample
    scores, costs_usd = fit.predictor.split(fit.unseen)
    rise, extra_usd = scores[:, :, None] - scores[:, None], costs_usd[:, :, None] - costs_usd[:, None]
    trades = (rise > 0) & (extra_usd > 0)
    turns = np.unique(np.append(rise[trades] / extra_usd[trades], 0.0))  # the prices at which some row changes hands
    prices = np.append((turns[:-1] + turns[1:]) / 2, 2 * turns[-1])
    fixed = best_fixed(sample, objective)
    alone = np.eye(scores.shape[1])

    def shares(step: int) -> Floats:
        return np.asarray(alone[np.where(fit.routable, fit.predictor.choose(fit.unseen, prices[step]), fixed)])

    return float(prices[_settle(sample, objective, shares, len(prices))])


def figures(sample: Sample, shares: Floats) -> tuple[float, float]:
    """The mean cost and score of a policy, given as each combination's share of each row, or of all alike."""
    return float(sample.mean((shares * sample.costs_usd).sum(1))), float(sample.mean((shares * sample.scores).sum(1)))


def _settle(sample: Sample, objective: Objective, shares: Callable[[int], Floats], steps: int) -> int:
    """Of policies from the dearest to the cheapest, the one to use. The ceiling counts for more than the goal."""

    def affordable(step: int) -> bool:
        policy = shares(step)
        cost_usd = figures(sample, policy)[0]
        variance = max(0.0, float(sample.mean((policy * sample.costs_usd**2).sum(1))) - cost_usd**2)
        return objective.admits(max(cost_usd, (cost_usd + _ERRORS * (variance / sample.size) ** 0.5) / OVERRUN), 0.0)

    first = bisect.bisect_left(range(steps - 1), True, key=affordable)
    at_first = (shares(first) * sample.scores).sum(1)
    least = _floor(sample, objective)

    def gives_up_too_much(step: int) -> bool:
        # A saving that costs no row anything is taken under any goal. One that only leaves the mean level may be luck.
        scores = (shares(step) * sample.scores).sum(1)
        return bool((scores < at_first - 1e-12).any() and sample.mean(scores) < least - 1e-12)

    return bisect.bisect_left(range(steps), True, first, key=gives_up_too_much) - 1


def _floor(sample: Sample, objective: Objective) -> float:
    """The score that is enough for the goal."""
    if objective.goal == "within":
        return float(sample.mean(sample.scores).max()) - objective.level
    return objective.level if objective.goal == "above" else np.inf


def _slope(costs_usd: Floats, scores: Floats, cheap: int, dear: int) -> float:
    return float((scores[dear] - scores[cheap]) / (costs_usd[dear] - costs_usd[cheap]))
