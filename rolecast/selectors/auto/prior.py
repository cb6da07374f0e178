"""What is believed before any score: the ways in which two arms can be alike, and how much each usually matters.

Every variance here is only where learning starts. One that the data contradicts shrinks or grows with each fit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.records import Floats, Ints, Mask

# Standard deviations of skill, in units of the spread of one arm's latent scores, where 0.1 is about 4 points. Real
# models lie further apart than this, but the bad ones widen it themselves, and the leaders are this close.
_CANDIDATES = 0.26  # all of a combination's candidates together, so that more roles do not mean wider gaps
_OWN = 0.12  # what its candidates do not explain; any less, and a combination is ruled out on its relatives' scores
_PAIRS = 0.15  # how well candidates suit each other; with two roles, that is the combination's own effect
# The doubt in a dear arm's head start, for each factor of e in price. With one role it has no relatives whose scores
# could take that away, and the dearest would win however badly it did. With several, a model that is bad in one role
# would turn the slope round, and rule it out with confidence in another where it is the best.
_SLOPE = 0.14

_SHARPNESS = 0.35  # the standard deviation of a candidate's effect on how closely scores follow ease
_OWN_SHARPNESS = 0.1  # a combination's own variance, as a share of that

MADE_UP = 3.0  # how many observations a starting value counts for, so that two or three cannot talk it down to 0


@dataclass(frozen=True)
class Mixture:
    """A covariance between arms: the sum of `kernels`, each times its `usual` variance and a learned factor."""

    kernels: Floats
    usual: Floats

    def covariance(self, factors: Floats) -> Floats:
        """The matrix for these factors."""
        return np.asarray(np.einsum("k,kab->ab", self.usual * factors, self.kernels))

    def learn(self, factors: Floats, pull: Floats, grip: Floats) -> Floats:
        """Better factors, from the posterior's weights on the arms and their marginal precision."""
        variances = self.usual * factors
        found = self.kernels @ pull @ pull
        resolved = np.einsum("kab,ab->k", self.kernels, grip)
        return learned_factor(factors * variances * found, variances * resolved)


def learned_factor(squares: Floats, resolved: Floats) -> Floats:
    """One step of MacKay's (1992) update: the effects' squares, in usual variances, over how many the data resolves."""
    return (squares + MADE_UP) / (resolved + MADE_UP)


def skill_prior(ours: Ints, theirs: Ints, log_price: Floats | None = None) -> Mixture:
    """An arm's own effect, one per candidate, one per pair of candidates, and with one role a slope on `log_price`."""
    roles = ours.shape[1]
    same = _same(ours, theirs)
    shared = same.sum(0)
    kernels = [shared == roles, *same]
    usual = [_OWN**2] + [_CANDIDATES**2 / roles] * roles
    if roles > 2:
        kernels.append(shared * (shared - 1) / (roles * (roles - 1)))
        usual.append(_PAIRS**2)
    if roles == 1 and log_price is not None:
        kernels.append(np.outer(log_price, log_price))
        usual.append(_SLOPE**2)
    return Mixture(np.array(kernels, dtype=float), np.array(usual))


def sharpness_prior(choices: Ints) -> Floats:
    """The covariance of arms' sharpness. It goes mostly by candidate, so arms with few runs borrow their relatives'."""
    return np.asarray(_SHARPNESS**2 * (_same(choices, choices).mean(0) + _OWN_SHARPNESS * np.eye(len(choices))))


def _same(ours: Ints, theirs: Ints) -> Mask:
    """For each role, whether two arms have the same candidate."""
    return np.asarray(ours.T[:, :, None] == theirs.T[:, None, :])
