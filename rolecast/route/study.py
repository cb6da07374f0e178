"""Measures what routing gains, by cross-validation, and settles on the policy to hand over.

A fold's router gets its terms, penalties, price and fixed choice from the other rows alone. The rows that chose the
shortlist are always among those others, and never tested.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from rolecast.core.objective import Objective
from rolecast.route import policies
from rolecast.route.cases import Sample
from rolecast.route.features import Floats
from rolecast.route.fitting import fit
from rolecast.route.router import Gain, Policy

LEAST_TESTED = 30
_FOLDS = 5
# Two rows that are each tested by a fit on the other err together. Where there is nothing to learn, that doubles the
# variance of the mean, and it is there that a false claim would be made.
_SHARED_VARIANCE = 2.0
_CURVE_POINTS = 12

Line = list[tuple[float, float]]  # costs and scores


@dataclass(frozen=True, slots=True)
class FittedPolicy:
    """A policy, its mean cost and score, and the gain that was measured for routing, be the policy routed or not.

    `shortfall` is by how much the score misses the goal.
    """

    policy: Policy
    cost_usd: float
    score: float
    gain: Gain | None
    shortfall: float


class RoutingStudy:
    """The fits for one sample, whose first `screened` rows chose its combinations. They serve any goal and ceiling."""

    def __init__(self, sample: Sample, screened: int) -> None:
        self.sample = sample
        rows = np.arange(len(sample.inputs))
        self._tested = sample.take(rows[screened:])
        self._folds = []
        self._fit = None
        if len(rows) - screened >= LEAST_TESTED and sample.scores.shape[1] > 1:
            self._fit = fit(sample)
            for held in np.array_split(rows[screened:], _FOLDS):
                fitted = fit(sample.take(np.setdiff1d(rows, held)))
                inputs = sample.take(held).inputs
                outputs = np.array([fitted.predictor.predict(parsed) for parsed in inputs])
                self._folds.append((fitted, outputs, [fitted.familiar.holds(parsed) for parsed in inputs]))

    def settle(self, objective: Objective) -> FittedPolicy:
        """The router if the estimate favours it, and otherwise the best blind mixture, which may be of one."""
        sample, tested = self.sample, self._tested
        fixed = policies.best_fixed(sample, objective)
        gain = None
        if self._fit:
            routed = self._routed(objective)
            gain = self._gain(routed)
            cost_usd, score = policies.figures(tested, routed)
            if gain.difference > 0 and objective.admits(cost_usd / policies.OVERRUN, 0.0):
                price = policies.best_price(self._fit, objective)
                shares = tuple(tested.mean(routed).tolist())
                policy = Policy(fixed, self._fit.familiar, shares, self._fit.predictor, price)
                return FittedPolicy(policy, cost_usd, score, gain, policies.shortfall(tested, objective, score))
        blind = policies.best_mixture(sample, objective)
        cost_usd, score = policies.figures(sample, blind)
        policy = Policy(fixed, sample.familiar(), tuple(blind.tolist()))
        return FittedPolicy(policy, cost_usd, score, gain, policies.shortfall(sample, objective, score))

    def curves(self) -> tuple[Line, Line]:
        """On the tested rows: routers under ceilings from the least cost to the most, and the best blind mixtures."""
        tested = self._tested
        if not self._fit:
            return [], []
        costs_usd = tested.mean(tested.costs_usd)
        dearest_usd = costs_usd.max() or 1.0
        ceilings = np.geomspace(costs_usd.min() or dearest_usd / 100, dearest_usd, _CURVE_POINTS).tolist()
        routed = sorted({policies.figures(tested, self._routed(Objective(max_cost_usd=usd))) for usd in ceilings})
        corners = costs_usd[policies.hull(costs_usd, tested.mean(tested.scores))]
        # A mixture's line is straight in cost, and so bent on a logarithmic axis.
        mixtures = (policies.mixture_at(tested, usd)[0] for usd in (*corners, *(usd for usd, _ in routed)))
        return routed, sorted({policies.figures(tested, shares) for shares in mixtures})

    def _routed(self, objective: Objective) -> Floats:
        """For each tested row, a 1 for the combination that its fold's router gives it."""
        chosen = []
        for fitted, outputs, routable in self._folds:
            own = fitted.predictor.choose(outputs, policies.best_price(fitted, objective))
            chosen.append(np.where(routable, own, policies.best_fixed(fitted.sample, objective)))
        return np.asarray(np.eye(self.sample.scores.shape[1])[np.concatenate(chosen)])

    def _gain(self, routed: Floats) -> Gain:
        """The mixture is chosen on the tested rows themselves, which favours it."""
        tested = self._tested
        shares, price = policies.mixture_at(tested, policies.figures(tested, routed)[0])
        # The two costs are equal on these rows only. Charging each row for its own puts that doubt in the interval.
        leads = ((routed - shares) * (tested.scores - price * tested.costs_usd)).sum(1)
        mean = round(float(tested.mean(leads)), 12)
        count = len(leads)
        variance = ((tested.copies * (leads - mean)) ** 2).sum() / tested.copies.sum() ** 2 * count / (count - 1)
        reach = float(stdtrit(max(1.0, tested.size - 1), 0.975) * np.sqrt(_SHARED_VARIANCE * variance))
        return Gain(mean, (mean - reach, mean + reach), count)
