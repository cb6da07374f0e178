"""The words that the claims of every goal share."""

from __future__ import annotations

import math

from rolecast.core.objective import Objective
from rolecast.core.points import Points


def bounds_in_words(objective: Objective) -> tuple[str, ...]:
    """The ceilings, and the bounds of `require`."""
    ceilings = {"cost_usd": objective.max_cost_usd, "latency_s": objective.max_latency_s}
    words = [f"{name} <= {most:g}" for name, most in ceilings.items() if most is not None]
    return (*words, *map(str, objective.require))


def with_bounds(claim: str, subject: str, objective: Objective) -> str:
    """The claim as a whole sentence, with the bounds that `subject` must also meet."""
    bounds = bounds_in_words(objective)
    return f"{claim}; and {subject} has {', '.join(bounds)}." if bounds else f"{claim}."


def scoring(points: Points) -> str:
    """The verb that comes before a level. With no labels, a score is agreement with the baseline."""
    return "scores" if points.labelled else "has an agreement with the baseline that is"


def count(number: int, noun: str) -> str:
    """As in `1,200 inputs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded down, so that 89.9 % never reads as enough, nor a saving as more than it is."""
    return f"{math.floor(100 * share + 1e-9)}%"
