"""The sequential test of a rollout: whether the pick's mean outcome is within the margin of today's.

A run gets the pick with a known chance p. Take its score y, less a centre c that was fixed before it began, and divide
by p for the pick or by -(1 - p) for today's. The mean of that *gain* is the true difference between the sides, whatever
c is and however the traffic drifts. The bettors of `verdict.betting` play on the gain plus the margin, in the order in
which the runs began, because good and bad news arrive at different speeds.

Whether a user reports an outcome may depend on how the run went. So the gain is taken twice: with each missing outcome
as 0, and as 1. Silence shrinks the difference in both, so the margin is granted only on runs that have an outcome. One
of the two then errs against the pick, whether it is pleased or let-down users who keep silent, and promotion needs
both. Withdrawal needs both too, or else a loss of the whole margin with missing outcomes as 0.

Months of good runs would hide a bad day from those bettors. The *watch* therefore starts a new stake against the pick
at every run, and raises an alarm when all of them together are worth `FALSE_ALARM_RUNS` (the Shiryaev-Roberts
procedure).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rolecast.core.stakes import ERROR
from rolecast.live.runs import LiveRun
from rolecast.verdict.betting import Floats, best_bet, growth, mixed

FALSE_ALARM_RUNS = 100_000
"""While the pick stays within the margin, the watch withdraws it less than once in so many runs, on average."""

_FOR, _AGAINST = slice(0, 2), slice(2, 5)  # the bettors, in the order of `_payoffs`
_WAYS_TO_WITHDRAW = 2  # they share the error
_WATCH_BET = 0.6  # about the best for a fall of tens of points while few runs are on today's models
_CENTRE_RUNS = 60  # a centre follows about this many of the latest runs
_NOTHING = -50.0  # the log of a stake that has not been placed


@dataclass(frozen=True, slots=True)
class Signals:
    """What some runs have shown. `progress` is 0 at the start, and 1 once the pick is proven within the margin."""

    within: bool
    past: bool
    decayed: bool
    progress: float


@dataclass(slots=True)
class LiveProof:
    """`wealth` and `watch` hold the log wealth of each bet of each bettor, after the `runs` that have been read."""

    runs: int = 0
    centres: tuple[float, float] = (0.5, 0.5)
    wealth: list[list[float]] = field(default_factory=list)
    watch: list[list[float]] = field(default_factory=list)

    def read(self, runs: Sequence[LiveRun], scores: Sequence[float | None], margin: float) -> Signals:
        """Take the next runs, whose scores are final. A score of `None` is missing."""
        signals, wealth, watch = self._play(_payoffs(runs, np.array(scores, float), margin), margin)
        self.wealth, self.watch = wealth.tolist(), watch.tolist()
        low, high = self.centres
        for score in scores:
            self.runs += 1
            step = 1 / min(self.runs + 2, _CENTRE_RUNS)
            low += step * ((score or 0.0) - low)
            high += step * ((1.0 if score is None else score) - high)
        self.centres = low, high
        return signals

    def foresee(
        self, runs: Sequence[LiveRun], scores: Sequence[float | None], final: Sequence[bool], margin: float
    ) -> Signals:
        """What the next runs will show, however those that are not `final` turn out.

        Each of those gets its worst payoff, so one outcome that never comes does not hold up a decision for `wait_s`.
        """
        possible = [_payoffs(runs, np.full(len(runs), score), margin) for score in (0.0, 1.0, math.nan)]
        known = _payoffs(runs, np.array(scores, float), margin)
        return self._play(np.where(np.array(final)[:, None], known, np.min(possible, 0)), margin)[0]

    def _play(self, payoffs: Floats, margin: float) -> tuple[Signals, Floats, Floats]:
        steps = growth(payoffs.ravel()).reshape(*payoffs.shape, -1)
        gained = steps.cumsum(0)
        wealth = gained + (np.array(self.wealth) if self.wealth else 0.0)
        since = gained[:, _AGAINST]
        placed = np.logaddexp.accumulate(steps[:, _AGAINST] - since)
        watch = since + np.logaddexp(placed, np.array(self.watch) if self.watch else _NOTHING)
        # At equal shares and a pass rate near 0.8, a payoff has a mean of margin / 1.6 and a mean square of 0.25.
        within = mixed(wealth[:, _FOR], best_bet(margin / 1.6, 0.25)).min(1) / -math.log(ERROR)
        past = _against(mixed(wealth[:, _AGAINST])) >= math.log(_WAYS_TO_WITHDRAW / ERROR)
        decayed = _against(mixed(watch, _WATCH_BET)) >= math.log(_WAYS_TO_WITHDRAW * FALSE_ALARM_RUNS)
        return Signals(bool(within.max() >= 1), bool(past), bool(decayed), float(within[-1])), wealth[-1], watch[-1]


def _against(logs: Floats) -> float:
    """The most that the evidence against the pick has been, by either way to withdraw."""
    return float(np.maximum(logs[:, :2].min(1), logs[:, 2]).max())


def _payoffs(runs: Sequence[LiveRun], scores: Floats, margin: float) -> Floats:
    """Each run's payoff to each of the five bettors, scaled to be at least -1. A missing score is NaN."""
    share = np.array([[run.share] for run in runs])
    centres = np.array([run.centres for run in runs])
    missing = np.isnan(scores)[:, None]
    weight = np.where([[bool(run.pick)] for run in runs], 1 / share, -1 / (1 - share))
    gain = weight * (np.where(missing, [0.0, 1.0], scores[:, None]) - centres)
    worst_loss = np.maximum(centres / share, (1 - centres) / (1 - share))
    best_gain = np.maximum((1 - centres) / share, centres / (1 - share)) + margin
    granted = gain + margin * ~missing
    return np.hstack([granted / worst_loss, -granted / best_gain, -(gain[:, :1] + margin) / best_gain[:, :1]])
