"""The reasons to withdraw a pick that need no outcome: it fails often, costs more, or is much slower.

A conversation's figures grow with each turn, so the bettor, which reads a run once, cannot serve here. The guards use
ordinary intervals. They are looked at after every batch of runs, so they are far wider than the usual 95 %.
"""

from __future__ import annotations

import math

from rolecast.live.runs import BothSides, Moments

_Z = 4.0  # one look in 30,000 passes this by chance
_LEAST_RUNS = 15  # on each side, before the spread of costs or times means anything
_LEAST_SPREAD = 0.01  # of a mean: equal values so far do not show that the next will be equal
_NOTICEABLE_S = 0.5


def fails_often(sides: BothSides, margin: float) -> str | None:
    """The reason, if the pick's share of troubled runs is past today's by more than the margin."""
    pick, today = sides.pick.trouble, sides.today.trouble
    if not (pick.n and today.n):
        return None
    rate, todays_rate = pick.total / pick.n, today.total / today.n
    # Newcombe's interval for a difference of two shares, which holds for small counts.
    doubt = math.hypot(rate - _wilson(rate, pick.n, -_Z), _wilson(todays_rate, today.n, _Z) - todays_rate)
    if rate - todays_rate - doubt <= margin:
        return None
    return (
        f"{pick.total:,.0f} of {pick.n:,} runs on the new models had an error or fell back to today's model, "
        f"against {today.total:,.0f} of {today.n:,} runs on today's."
    )


def costs_more(sides: BothSides, most: float | None, z: float = _Z) -> str | None:
    """The reason, if a run on the pick costs over `most` times as much as one on today's models."""
    pick, today = sides.pick.cost_usd, sides.today.cost_usd
    if most is None or not _exceeds(pick, today, most, 0.0, z):
        return None
    return (
        f"1,000 runs cost ${1000 * pick.total / pick.n:,.4g} on the new models, "
        f"and ${1000 * today.total / today.n:,.4g} on today's."
    )


def is_slower(sides: BothSides, most: float | None, z: float = _Z) -> str | None:
    """The reason, if a run's calls take over `most` times as long as today's, and over half a second longer."""
    pick, today = sides.pick.latency_s, sides.today.latency_s
    if most is None or not (_exceeds(pick, today, most, 0.0, z) and _exceeds(pick, today, 1.0, _NOTICEABLE_S, z)):
        return None
    return (
        f"A run's calls take {pick.total / pick.n:,.2f} s on the new models, "
        f"and {today.total / today.n:,.2f} s on today's."
    )


def _exceeds(pick: Moments, today: Moments, times: float, plus: float, z: float) -> bool:
    if min(pick.n, today.n) < _LEAST_RUNS:
        return False
    mean, allowed = pick.total / pick.n, times * today.total / today.n + plus
    # Today's few runs may not yet include one of the rare dear ones, so they get at least the spread of the pick's.
    todays_variance = max(times**2 * today.variance, pick.variance)
    variance = pick.variance / pick.n + todays_variance / today.n + (_LEAST_SPREAD * mean) ** 2
    return mean - allowed > z * math.sqrt(variance) + 1e-12  # sums that were added to and taken from are not exact


def _wilson(rate: float, n: int, z: float) -> float:
    return (rate + z * z / (2 * n) + z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))) / (1 + z * z / n)
