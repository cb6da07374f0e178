"""A sequential test that a mean is above 0, by betting (Waudby-Smith and Ramdas, arXiv 2010.09686).

Each row pays x, which is at least -1, and multiplies a *wealth* by 1 + bet·x. If the mean of x is 0 or less, the chance
that a wealth of `alpha` ever grows to 1 is at most `alpha`, however often one looks (Ville's inequality). So a wealth
of 1 proves that the mean is above 0, with a chance of error of `alpha`.

The paper adapts one bet as it goes. Here the starting wealth is split over a fixed set of bets, so the final wealth
rises with every x. A row with no score can then safely count as the worst case, and one test holds for all margins at
once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

MOST_BET = 0.95  # a bet of 1 would lose everything on one worst row
_BETS = MOST_BET / math.sqrt(2) ** np.arange(14)  # the nearest of them grows within 4 % as fast as the best bet
_ANY_BET, _ANY_SPREAD = 0.35, 1.1  # of the log of the best bet, before any row is seen
_TOLD_SPREAD = 0.6  # the same, around the bet that a screen suggests
SPLIT_LOSS = 0.4  # of log wealth, that splitting a stake over the bets usually costs


@dataclass(frozen=True, slots=True)
class Wager:
    """A stake that plays from row `start` on. Without a `bet`, it is spread widely."""

    alpha: float
    start: int = 0
    bet: float | None = None


def growth(x: Floats) -> Floats:
    """What each row adds to the log wealth of each bet, as rows by bets."""
    return np.asarray(np.log1p(np.outer(x, _BETS)))


def mixed(logs: Floats, bet: float | None = None) -> Floats:
    """The log wealth of a stake of 1 that is split over the bets, from each bet's own along the last axis."""
    top = logs.max(-1, keepdims=True)
    return np.asarray(top[..., 0] + np.log(np.exp(logs - top) @ _weights(bet)))


def log_wealth(x: Floats, wagers: Sequence[Wager]) -> Floats:
    """The log of the wagers' total, before any row and after each. The claim is proven if it ever reaches 0."""
    grown = np.vstack([np.zeros(len(_BETS)), growth(x).cumsum(0)])
    total = np.full(len(grown), -np.inf)
    for wager in wagers:
        start = min(wager.start, len(x))
        logs = grown - grown[start]
        logs[:start] = 0
        total = np.logaddexp(total, mixed(logs, wager.bet) + math.log(wager.alpha))
    return total


def final_log_wealth(x: Floats, wagers: Sequence[Wager]) -> float:
    """The last of `log_wealth`, in less time."""
    total = -math.inf
    for wager in wagers:
        payoffs, counts = np.unique(x[wager.start :], return_counts=True)
        total = float(np.logaddexp(total, mixed(counts @ growth(payoffs), wager.bet) + math.log(wager.alpha)))
    return total


def _weights(bet: float | None) -> Floats:
    centre, spread = (_ANY_BET, _ANY_SPREAD) if bet is None else (bet, _TOLD_SPREAD)
    weights = np.exp(-0.5 * (np.log(_BETS / centre) / spread) ** 2) + 1e-3
    return np.asarray(weights / weights.sum())


def best_bet(mean: float, square: float) -> float:
    """The bet that grows fastest, to second order, given the means of x and of x²."""
    return min(MOST_BET, max(float(_BETS[-1]), mean / square))


def mean_needed(need: float | Floats, square: float | Floats, rows: float | Floats) -> Floats:
    """The least mean of x over so many rows that adds `need` to the log wealth."""
    bet = np.minimum(MOST_BET, np.sqrt(2 * need / (rows * square)))
    return np.asarray(need / (bet * rows) + bet * square / 2)


@dataclass(frozen=True, slots=True)
class Prospect:
    """A test in progress: the log wealth that it still needs, and what is believed of x.

    `mean` has the standard deviation `sd`, and `square` is the mean of x².
    """

    need: float
    mean: float
    sd: float
    square: float

    @property
    def chance(self) -> float:
        """That the claim is true."""
        return NormalDist().cdf(self.mean / self.sd)

    def hope(self, rows: float) -> float:
        """The chance that so many more rows prove it."""
        if self.need <= 0 or rows < 1:
            return float(self.need <= 0)
        needed = float(mean_needed(self.need + SPLIT_LOSS, self.square, rows))
        return NormalDist().cdf((self.mean - needed) / math.sqrt(self.sd**2 + self.square / rows))

    def rows(self) -> int | None:
        """How many more rows prove it, in the median of the cases where it is true. `None` if it looks false."""
        if self.need <= 0:
            return 0
        if self.mean <= 0 or not math.isfinite(self.need):
            return None
        mean = self.mean + self.sd * NormalDist().inv_cdf(1 - self.chance / 2)
        bet = best_bet(mean, self.square)
        per_row = max(bet * mean - bet**2 * self.square / 2, bet * mean / 2)
        return math.ceil((self.need + SPLIT_LOSS) / per_row)
