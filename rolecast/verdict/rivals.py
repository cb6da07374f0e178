"""What is believed of each arm against the baseline: how far it trails, how often it differs, and its price.

This only chooses what to try and to forecast. No proof rests on it.

A score is an arm's mean plus the row's ease plus noise. An arm's mean is the sum of its candidates' effects and a
little of its own, so an arm that has barely run is judged by those that share its candidates.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, product

import numpy as np

from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.verdict.betting import Floats, Prospect
from rolecast.verdict.counting import counted_reward

# Of a candidate's effect and of an arm's own, as shares of the scores' range. One pair is chosen by the scores.
_SDS = ((0.004, 0.004), (0.008, 0.008), *product((0.02, 0.06, 0.18), (0.015, 0.04, 0.1)))
_BASELINE_SD = 0.05  # the baseline was chosen by someone, so it may stand apart from the rest
_MADE_UP_ROWS = 8  # of the usual noise, added to each arm's own
_MOST_ROWS = 1500  # those that most arms ran. An arm that has run more is judged by its own rows.
_PRICED_ROWS = 2  # the price that an arm's candidates suggest counts as so many of its own rows
_LEAST_PRICE = 0.5  # of the cheapest arm that has run; a sum of fitted parts could even be negative


class Rivals:
    """Arrays are over `arms`, and scores are in shares of their range. The baseline must have a score.

    `gap` is each arm's mean less the baseline's, with its `covariance`. `square` is the mean square of that difference
    on one row. `price` is a share of the baseline's cost, and infinite where either is unknown.
    """

    def __init__(
        self, space: Space, board: Scoreboard, baseline: int, arms: Iterable[int], pass_mark: float | None = None
    ) -> None:
        self.arms = list(dict.fromkeys([baseline, *arms]))
        self.index = {arm: row for row, arm in enumerate(self.arms)}
        low, high = board.objective.limits
        self.margin = board.objective.level / (high - low)
        choices = np.array([space.choice(arm) for arm in self.arms])
        scores = _matrix(board, self.arms, pass_mark)
        self.n = (~np.isnan(scores)).sum(1)
        means, covariance, noise = _fit(scores, choices)
        self.gap = means - means[0]
        self.covariance = covariance - covariance[0] - covariance[:, :1] + covariance[0, 0]
        differences = scores - scores[0]
        usual = noise + noise[0] + self.gap**2
        shared = (~np.isnan(differences)).sum(1)
        self.square = (np.nansum(differences**2, 1) + _MADE_UP_ROWS * usual) / (shared + _MADE_UP_ROWS)
        self.price = _prices(board, self.arms, choices)

    def sharpen(self, arm: int, own: Prospect) -> Prospect:
        """The prospect of matching the baseline, by this model wherever it knows more than the arm's own rows."""
        row = self.index[arm]
        sd = math.sqrt(max(self.covariance[row, row], 1e-12))
        if sd >= 0.9 * own.sd:
            return own
        square = float(self.square[row]) + self.margin**2
        return replace(own, mean=float(self.gap[row]) + self.margin, sd=sd, square=square)


def _matrix(board: Scoreboard, arms: list[int], pass_mark: float | None) -> Floats:
    """Arms by the rows that any has run, scaled to run from 0 to 1. An output that got no score counts as 0."""
    low, high = board.objective.limits
    runs = Counter(chain.from_iterable((*board[arm].rewards, *board[arm].ungraded) for arm in arms))
    points = sorted(sorted(runs), key=runs.__getitem__, reverse=True)[:_MOST_ROWS]
    columns = {point: column for column, point in enumerate(points)}
    scores = np.full((len(arms), len(points)), np.nan)
    for row, arm in enumerate(arms):
        rewards = board[arm].rewards
        own = rewards.keys() & columns.keys()
        scores[row, [columns[point] for point in own]] = [counted_reward(rewards[point], pass_mark) for point in own]
        if row and (ungraded := board[arm].ungraded):
            scores[row, [columns[point] for point in ungraded if point in columns]] = low
    return np.asarray(np.clip((scores - low) / (high - low), 0, 1))


def _fit(scores: Floats, choices: Floats) -> tuple[Floats, Floats, Floats]:
    """The posterior mean and covariance of the arms' means, and each arm's noise."""
    seen = (~np.isnan(scores)).astype(float)
    y = np.nan_to_num(scores - np.nanmean(scores))
    n = seen.sum(1)
    noise, ease_variance = _variances(y, seen)
    # With each row's ease integrated out, the scores are a normal reading of the means with this precision.
    weights = seen / noise[:, None]
    pooled = weights / (weights.sum(0) + 1 / ease_variance)
    precision = np.diag(n / noise) - pooled @ weights.T
    pull = (weights * y).sum(1) - pooled @ (weights * y).sum(0)
    alike = (choices[:, None] == choices).sum(2) / math.sqrt(choices.shape[1])
    identity = np.eye(len(n))
    fits = []
    for candidate_sd, own_sd in _SDS:
        prior = 1 + candidate_sd**2 * alike + own_sd**2 * identity
        prior[0, 0] += _BASELINE_SD**2
        lift = identity + precision @ prior
        means = prior @ np.linalg.solve(lift, pull)
        fits.append((float(pull @ means - np.linalg.slogdet(lift)[1]), means, prior, lift))
    # A few rows cannot show that arms are alike, so the widest prior that explains them nearly as well is taken.
    enough = max(fit[0] for fit in fits) - 2
    _, means, prior, lift = [fit for fit in fits if fit[0] >= enough][-1]
    covariance = prior @ np.linalg.inv(lift)
    return means, (covariance + covariance.T) / 2, noise


def _variances(y: Floats, seen: Floats) -> tuple[Floats, float]:
    """Each arm's noise and the variance of a row's ease, by moments. A made-up spread keeps both above 0."""
    n, m = seen.sum(1), seen.sum(0)
    means, ease = y.sum(1) / np.maximum(n, 1), np.zeros(len(m))
    for _ in range(3):
        ease = ((y - means[:, None]) * seen).sum(0) / np.maximum(m, 1)
        means = ((y - ease) * seen).sum(1) / np.maximum(n, 1)
    squares = ((y - means[:, None] - ease) ** 2 * seen).sum(1)
    freedom = (seen @ (1 - 1 / np.maximum(m, 1))) * (1 - 1 / np.maximum(n, 1))
    usual = (squares.sum() + 0.25) / (freedom.sum() + 2)
    ease_variance = max(float(np.mean(ease**2 - usual / np.maximum(m, 1))), usual / 4)
    return (squares + _MADE_UP_ROWS * usual) / (freedom + _MADE_UP_ROWS), ease_variance


def _prices(board: Scoreboard, arms: list[int], choices: Floats) -> Floats:
    """Each arm's mean cost, drawn towards the sum of its candidates' while it has few rows."""
    own = np.array([board[arm].cost_usd for arm in arms], dtype=float)
    n = np.array([board[arm].n for arm in arms]) * ~np.isnan(own)
    if not own[0] > 0:
        return np.full(len(arms), np.inf)
    unknown = np.isnan(own) & np.array([board[arm].n > 0 for arm in arms])
    own = np.nan_to_num(own / own[0])
    holds = np.hstack([role[:, None] == np.unique(role) for role in choices.T]).astype(float)
    weights = np.sqrt(np.minimum(n, 30)) / (own + 0.01)  # errors in cost are in proportion to it
    parts = np.linalg.lstsq(holds * weights[:, None], own * weights, rcond=None)[0]
    summed = np.maximum(holds @ parts, _LEAST_PRICE * own[n > 0].min())
    price = (n * own + _PRICED_ROWS * summed) / (n + _PRICED_ROWS)
    return np.asarray(np.where(unknown, np.inf, price / price[0]))
