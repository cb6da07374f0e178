"""Confidence bounds on an arm's mean J, shared by the bandit methods. None collapses on a few equal scores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from rolecast.core.objective import Objective
from rolecast.core.scoreboard import Scoreboard, Tally
from rolecast.verdict.intervals import ENOUGH_TO_SHOW_RANGE, score_range

Range = tuple[float, float]


class LikelyMean(NamedTuple):
    """Where an arm's mean J is likely to lie."""

    lower: float
    upper: float


def likely_range(low: float, high: float, n: int) -> Range:
    """The range of the scores, from the extremes of `n` of them."""
    return (low, high) if n >= ENOUGH_TO_SHOW_RANGE and low < high else score_range(low, high)


def bounds(tally: Tally, scores: Range, confidence: float, *, out_of: float = math.inf) -> LikelyMean:
    """The mean, give or take z = `confidence` standard errors.

    As in Agresti and Coull (1998), z²/2 made-up scores are first added at each end of the range. With `out_of`,
    the bounds are on the mean of that many datapoints, and meet when all have been seen.
    """
    n, (low, high), made_up = tally.n, scores, confidence**2 / 2
    total = n + 2 * made_up
    to_middle = (low + high) / 2 - tally.score
    unseen = 1 - n / out_of
    centre = tally.value + unseen * to_middle * 2 * made_up / total
    squares = (n - 1) * tally.value_variance + 2 * made_up * (to_middle**2 * n / total + (high - low) ** 2 / 4)
    half = confidence * math.sqrt(unseen * squares) / total
    return LikelyMean(centre - half, centre + half)


def surest(board: Scoreboard, limits: Mapping[int, LikelyMean]) -> int | None:
    """The arm with the highest lower bound, and of equals the cheapest."""
    return min(limits, key=lambda arm: (-round(limits[arm].lower, 9), price(board[arm]), arm), default=None)


def price(tally: Tally) -> float:
    """The mean cost of a run. An unknown one is infinite, so that it loses every tie."""
    return math.inf if tally.cost_usd is None else tally.cost_usd


def under_ceilings(tally: Tally, objective: Objective) -> bool:
    """Whether the arm's mean cost and latency so far would let it be picked."""
    return objective.admits(tally.cost_usd, tally.latency_s)


def over_ceilings(tally: Tally, objective: Objective) -> bool:
    """Whether the arm is clearly too dear or too slow, taking one run to vary by as much as the mean."""
    if tally.n < 2:
        return False
    least, cost_usd = 1 - 1 / math.sqrt(tally.n), tally.cost_usd
    return not objective.admits(None if cost_usd is None else least * cost_usd, least * tally.latency_s)
