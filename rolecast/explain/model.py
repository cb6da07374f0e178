"""A normal model of a table of scores that has gaps. Scores run from 0 to 1.

A combination's mean is the sum of its candidates' effects and a part of its own. A score is that mean, the row's ease,
each candidate's luck on that row, and noise. The luck matters: a model that gets a row wrong tends to do so whatever
the other roles hold, the more so with a cache, and ten combinations that repeat one mistake are one piece of evidence.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from rolecast.selectors.blas import one_blas_thread
from rolecast.verdict.betting import Floats

# Standard deviations, from candidates that are alike to ones that decide everything.
_CANDIDATE_SDS = (0.03, 0.08, 0.2)
_OWN_SDS = (0.02, 0.05, 0.12, 0.25)
_NEARLY = 4.0  # twice the log likelihood: the usual bound of a 95 % interval
_MADE_UP_ROWS = 2  # of the widest spread, so that a few equal scores do not pass for certainty
_LEAST_NOISE = 1e-3  # keeps the covariance of combinations that always agree invertible


class Model:
    """`choices` has each arm's candidates as numbers, and `scores` its score on any number of datapoints."""

    @one_blas_thread()
    def __init__(self, choices: Sequence[Sequence[int]], scores: Sequence[Mapping[int, float]]) -> None:
        self._choices = np.array(choices)
        self._same = (self._choices[:, None] == self._choices).astype(float)  # arm, arm, role
        columns = {point: column for column, point in enumerate(sorted(set().union(*scores)))}
        table = np.full((len(scores), len(columns)), np.nan)
        for row, own in enumerate(scores):
            table[row, [columns[point] for point in own]] = list(own.values())
        self._seen = ~np.isnan(table)
        self._y = np.nan_to_num(table - np.nanmean(table))
        # The noise is judged from what the means leave over, so each is found twice.
        self._means: Floats = np.zeros(len(scores))
        for _ in range(2):
            precision, weighed = self._weigh(noise := self._row_covariance(), self._y)
            self._means, self._covariance = self._posterior(precision, weighed.sum(1))
        self._pulls = self._covariance @ self._weigh(noise, self._y - self._means[:, None])[1]

    def contrast(self, weights: Sequence[tuple[int, float]]) -> tuple[float, float]:
        """A weighted sum of arms' means, and its standard deviation.

        That is the model's own, or what the scatter from row to row shows if it is more, as where the model is wrong.
        """
        w = np.zeros(len(self._means))
        for row, weight in weights:
            w[row] += weight
        variance = max(float(w @ self._covariance @ w), float(np.sum((w @ self._pulls) ** 2)), 1e-12)
        return float(w @ self._means), variance**0.5

    @one_blas_thread()
    def prices(self, known: Sequence[float | None]) -> list[float | None]:
        """Each arm's own where it is known, and else the sum of its candidates' parts."""
        rows = [row for row, usd in enumerate(known) if usd is not None]
        if len(rows) < 2:
            return list(known)
        holds = np.hstack([role[:, None] == np.unique(role) for role in self._choices.T]).astype(float)
        parts = np.linalg.lstsq(holds[rows], np.array([known[row] for row in rows], dtype=float), rcond=None)[0]
        return [float(summed) if usd is None else usd for usd, summed in zip(known, holds @ parts, strict=True)]

    def _row_covariance(self) -> Floats:
        """Between the arms' scores on one row, by moments.

        Half the mean square of two arms' difference is the noise, plus the luck of each role in which they differ.
        """
        seen = self._seen.astype(float)
        left = (self._y - self._means[:, None]) * seen
        shared, squares = seen @ seen.T, left**2 @ seen.T
        pairs = np.triu(shared, 1) > 0
        halves = (squares + squares.T - 2 * left @ left.T)[pairs] / 2 / shared[pairs]
        terms = np.column_stack([np.ones(len(halves)), 1 - self._same[pairs]])
        weights = np.sqrt(shared[pairs])
        parts = np.maximum(np.linalg.lstsq(terms * weights[:, None], halves * weights, rcond=None)[0], 0)
        parts += _MADE_UP_ROWS / 4 / (seen.shape[1] + _MADE_UP_ROWS)
        total = float(np.sum(left**2) / seen.sum())
        ease = max(total - parts.sum(), total / 10)
        return np.asarray(ease + self._same @ parts[1:] + max(parts[0], _LEAST_NOISE) * np.eye(len(seen)))

    def _weigh(self, covariance: Floats, table: Floats) -> tuple[Floats, Floats]:
        """The precision with which all rows read the means, and `table` with each row weighed by its own."""
        precision, weighed = np.zeros_like(covariance), np.zeros_like(table)
        alike: dict[bytes, list[int]] = {}
        for column, seen in enumerate(self._seen.T):
            alike.setdefault(seen.tobytes(), []).append(column)
        for columns in alike.values():
            arms = np.flatnonzero(self._seen[:, columns[0]])
            inverse = np.linalg.inv(covariance[np.ix_(arms, arms)])
            precision[np.ix_(arms, arms)] += len(columns) * inverse
            cells = np.ix_(arms, np.array(columns))
            weighed[cells] = np.dot(inverse, table[cells])
        return precision, weighed

    def _posterior(self, precision: Floats, pull: Floats) -> tuple[Floats, Floats]:
        """The arms' means and their covariance, under whichever of the priors fits. `pull` is the weighted scores."""
        identity, alike = np.eye(len(pull)), self._same.sum(2)
        fits = []
        for candidate_sd, own_sd in itertools.product(_CANDIDATE_SDS, _OWN_SDS):
            prior = 1 + candidate_sd**2 * alike + own_sd**2 * identity
            lift = identity + precision @ prior
            fit = float(pull @ prior @ np.linalg.solve(lift, pull) - np.linalg.slogdet(lift)[1])
            fits.append((fit, candidate_sd, prior, lift))
        # A few rows cannot show that candidates are alike, so the widest spread that fits nearly as well is taken.
        enough = max(each[0] for each in fits) - _NEARLY
        *_, prior, lift = max((each for each in fits if each[0] >= enough), key=lambda each: (each[1], each[0]))
        covariance = prior @ np.linalg.inv(lift)
        return covariance @ pull, covariance
