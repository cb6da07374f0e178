"""95 % intervals for a mean on new data. None collapses to a point on a few equal scores."""

from __future__ import annotations

import math
from collections.abc import Sequence

Z95 = 1.959964
ENOUGH_TO_SHOW_RANGE = 30


def score_range(low: float, high: float, n: int = 0) -> tuple[float, float]:
    """The range that scores are taken to have, given the extremes of `n` of them: 0 to 1 unless they show otherwise."""
    if n >= ENOUGH_TO_SHOW_RANGE and low < high and not 0 <= low <= high <= 1:
        return low, high
    return min(low, 0.0), max(high, 1.0)


def mean_interval(n: int, mean: float, variance: float, low: float, high: float) -> tuple[float, float]:
    """Agresti and Coull's interval (1998) for any bounded score: z²/2 made-up scores are added at each end."""
    extra = Z95**2 / 2
    total = n + 2 * extra
    centre = (n * mean + extra * (low + high)) / total
    squares = (n - 1) * variance + n * (mean - centre) ** 2 + extra * ((low - centre) ** 2 + (high - centre) ** 2)
    half = Z95 * math.sqrt(squares) / total
    return min(mean, max(low, centre - half)), max(mean, min(high, centre + half))


def paired_interval(differences: Sequence[float], span: float, z: float = Z95) -> tuple[float, tuple[float, float]]:
    """The mean of paired differences, and its interval, for scores whose range is `span` wide.

    Half a made-up pair is added at each extreme and one tie, as Agresti and Min (2005) do for binary scores.
    """
    n = len(differences)
    mean = math.fsum(differences) / n
    centre = n * mean / (n + 2)
    squares = math.fsum(d * d for d in differences) + span**2 - (n + 2) * centre**2
    half = z * math.sqrt(squares) / (n + 2)
    return mean, (max(-span, min(mean, centre - half)), min(span, max(mean, centre + half)))
