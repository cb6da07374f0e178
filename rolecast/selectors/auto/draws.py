"""Chances, counted over joint draws of the rows' values. The draws are the same each time, so a rerun agrees."""

from __future__ import annotations

import functools

import numpy as np

from rolecast.selectors.auto.records import Floats
from rolecast.verdict.paired import LIKELY

_DRAWS = 1024  # a chance of 90 % is then known to one point
# A look ahead tries this many outcomes, with this many draws for each, among this many rows: some 10 ms in all.
_OUTCOMES, _DRAWS_EACH, _FRONT = 48, 128, 24
# Of those outcomes. More than half, since a search spends on every open question, and not on this one alone.
_SETTLED = 2 / 3


class Draws:
    """`admitted` is each row's chance of being one that could be picked. It beats nothing in draws where it is not."""

    def __init__(self, value: Floats, covariance: Floats, admitted: Floats) -> None:
        normal, uniform = _noise(1 << len(value).bit_length())
        # A row that has run on everything has no variance, and Cholesky's method needs a little.
        jitter = 1e-9 * covariance.diagonal().max() + 1e-30
        root = np.linalg.cholesky(covariance + jitter * np.eye(len(value)))
        self._value = value
        self._errors = root @ normal[: len(value)]
        self._drawn = value[:, None] + self._errors
        self._out = np.where(uniform[: len(value)] < admitted[:, None], 0, -np.inf)

    def chances(self, margin: float) -> Floats:
        """Each row's chance that no other beats it by more than `margin`."""
        return np.asarray((self._drawn >= (self._drawn + self._out).max(0) - margin).mean(1))

    def threats(self, row: int, margin: float) -> Floats:
        """Each row's chance of beating `row` by more than `margin`."""
        return np.asarray((self._drawn + self._out > self._drawn[row] + margin).mean(1))

    def share_to_resolve(self, margin: float) -> float:
        """The share of the variance that must go before, in most outcomes, some row is likely to be within `margin`.

        What resolves a share of the variance moves the estimates by that share, and leaves the rest in doubt.
        """
        front = np.argsort(-self.chances(margin), kind="stable")[:_FRONT]
        moves = self._errors[front, :_OUTCOMES, None]
        doubts = self._errors[front, None, -_DRAWS_EACH:]
        centre = (self._value[front, None] + self._out[front, :_OUTCOMES])[:, :, None]
        low, high = 0.0, 1.0
        for _ in range(6):
            share = (low + high) / 2
            drawn = centre + share**0.5 * moves + (1 - share) ** 0.5 * doubts
            settled = (drawn >= drawn.max(0) - margin).mean(2).max(0) >= LIKELY
            low, high = (low, share) if settled.mean() >= _SETTLED else (share, high)
        return high


@functools.cache
def _noise(rows: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, _DRAWS)), rng.random((rows, _DRAWS))
