"""What is believed before any score: the ways in which two arms can be alike, and how much each usually matters.

Every variance here is only where learning starts. One that the data contradicts shrinks or grows with each fit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.records import Floats, Ints

# Standard deviations of skill, in units of the spread of one arm's latent scores.
_OWN = 0.12
_ROLE = 0.28
_ONLY_ROLE = 0.16
_PAIRS = 0.15
_SLOPE = 0.08
DEARER_IS_BETTER = 0.18  # the skill expected for each factor of e in price

# Variances of a datapoint's ease: for all arms, and for those that share a candidate.
_EASE = 1.0
_TASTE = 0.5

_SHARPNESS = 0.25  # the standard deviation of a candidate's effect on how closely scores follow ease

_WEIGHT = 3.0  # how many observed effects a starting variance counts for
_SLOPE_WEIGHT = 1.5
_MAX_GROWTH = 30.0


@dataclass(frozen=True)
class Mixture:
    """A covariance between arms: the sum of `kernels`, each times its `usual` variance and a learned factor."""

    kernels: Floats
    usual: Floats
    weight: Floats

    def covariance(self, factors: Floats) -> Floats:
        """The matrix for these factors."""
        return np.tensordot(self.usual * factors, self.kernels, 1)

    def learn(self, factors: Floats, pull: Floats, grip: Floats) -> Floats:
        """One step of MacKay's (1992) update, from the outer product of the weights and the marginal precision."""
        variances = self.usual * factors
        found, resolved = np.tensordot(self.kernels, pull, 2), np.tensordot(self.kernels, grip, 2)
        learned = (factors * variances * found + self.weight) / (variances * np.maximum(resolved, 0) + self.weight)
        return np.asarray(np.minimum(learned, _MAX_GROWTH))


def skill_prior(ours: Ints, theirs: Ints, log_price: Floats | None = None) -> Mixture:
    """An arm's own effect, one per candidate, one per pair of candidates, and a slope on `log_price` if given."""
    roles = ours.shape[1]
    same = _same(ours, theirs)
    shared = same.sum(0)
    per_role = _ONLY_ROLE**2 if roles == 1 else _ROLE**2 * min(1, 2 / roles)
    kernels, usual = [shared == roles, *same], [_OWN**2] + [per_role] * roles
    if roles > 2:
        kernels.append(shared * (shared - 1) / (roles * (roles - 1)))
        usual.append(_PAIRS**2)
    weight = [_WEIGHT] * len(usual)
    if log_price is not None:
        kernels.append(np.outer(log_price, log_price))
        usual.append(_SLOPE**2)
        weight.append(_SLOPE_WEIGHT)
    return Mixture(np.array(kernels, dtype=float), np.array(usual), np.array(weight))


def ease_prior(choices: Ints) -> Mixture:
    """How alike two arms fare on one datapoint: it is easy for all, or for those that share a candidate."""
    arms, roles = choices.shape
    if roles == 1:
        return Mixture(np.ones((1, arms, arms)), np.array([_EASE + _TASTE / 2]), np.array([_WEIGHT]))
    kernels = np.concatenate([np.ones((1, arms, arms)), _same(choices, choices)])
    return Mixture(kernels, np.array([_EASE] + [_TASTE / roles] * roles), np.full(roles + 1, _WEIGHT))


def sharpness_prior(choices: Ints) -> Floats:
    """The covariance of arms' sharpness: a part for all, one per candidate, and a smaller one of their own."""
    return np.asarray(_SHARPNESS**2 * (0.25 + _same(choices, choices).mean(0) + 0.1 * np.eye(len(choices))))


def _same(ours: Ints, theirs: Ints) -> Floats:
    """For each role, 1 where two arms have the same candidate."""
    return np.asarray(ours.T[:, :, None] == theirs.T[:, None, :], dtype=float)
