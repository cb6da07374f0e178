"""What each goal picks, and the open questions on which that pick depends.

Every goal comes down to the signs of some differences between means. The planner and the stop rule see only those.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from rolecast.core.objective import Objective
from rolecast.selectors.auto.belief import Means
from rolecast.selectors.auto.model import density
from rolecast.selectors.auto.records import Floats, Ints, Mask, Snapshot
from rolecast.selectors.auto.usage import Usage

_SURE = 0.9  # among arms this likely to reach the bar, only price counts
# The least chance of reaching the bar, and the chance that is given up for each factor of e in price. `within` is
# bolder, since its bar rises with every rival that has run too little, and the prior already favours the dear ones.
_ODDS_ABOVE, _ODDS_WITHIN = (0.5, 0.08), (0.25, 0.16)
_CHEAPER_STAKE = 0.3  # missing a cheaper arm within the margin, against picking one outside it
_BARGAIN_SAVING, _BARGAIN_SD = 0.8, 5.0  # the least share of the price saved, and the most sd outside the margin
_DRAWS = np.random.default_rng(0).normal(size=(512, 64))
_LONG_SHOT = 0.1  # the weight of a second normal, twice as wide, that keeps an unlucky arm from being written off
_CROWDING = 4.0  # how fast a rival's stake falls with the chances of stronger ones
_CAUTION = 0.3  # standard deviations
_TIE = 0.03  # of the tolerance: closer means are a tie, which goes to the cheaper


@dataclass(frozen=True)
class Decision:
    """Arms are positions in `means.rows`. Each question asks whether `gap`, a difference of means, is above 0.

    A column of `contrasts` holds a question's weights on the means, and `sd` is its gap's standard deviation. The
    pick is right if the questions marked `claim` all hold. `doubtful` arms might or might not be under the ceilings.
    For the goal that has a margin, `chance` is the pick's of being within it, and `bargains` are the far cheaper arms
    that are not yet far outside it.
    """

    pick: int | None
    contrasts: Floats
    gap: Floats
    sd: Floats
    stake: Floats
    claim: Mask
    doubtful: Mask
    chance: float = 1.0
    bargains: tuple[int, ...] = ()

    @property
    def loss(self) -> float:
        """The expected shortfall of acting now, in score."""
        return float(self.stake @ _shortfall(self.gap, self.sd))

    @property
    def weights(self) -> Floats:
        """How fast the loss falls with each question's variance."""
        z = self.gap / self.sd
        return self.stake * (density(z) + _LONG_SHOT * density(z / 2) + 1e-12) / (2 * self.sd)


def decide(
    objective: Objective, data: Snapshot, means: Means, cost: Usage, latency: Usage, tolerance: float
) -> Decision:
    """The pick among `means.rows`, which is `None` if no arm that works meets the goal and the ceilings."""
    field = _Field(objective, data, means, cost, latency, tolerance)
    leader = field.leader()
    if objective.goal == "above":
        return field.cheapest_above(objective.level)
    if leader is None:
        field.ask(None, field.everyone, offset=field.value.max())
        return field.decision(None)
    if objective.goal == "within":
        return field.cheapest_within(leader, objective.level)
    field.ask(leader, field.everyone, claim=True)
    if objective.goal == "pareto":
        field.ask_about_frontier()
    return field.decision(leader)


class _Field:
    def __init__(
        self, objective: Objective, data: Snapshot, means: Means, cost: Usage, latency: Usage, tolerance: float
    ) -> None:
        rows = means.rows
        self.everyone = np.arange(len(rows))
        self.tie, self.floor = _TIE * tolerance, (1e-3 * tolerance) ** 2
        self.price = np.where(data.unpriced[rows], np.inf, _rounded(cost.mean[rows]))
        self.latency_s = _rounded(latency.mean[rows])
        self.value, self.covariance = means.score, means.covariance
        if objective.goal in ("best", "pareto"):
            for weight, usage in ((objective.lambda_cost, cost), (objective.lambda_latency, latency)):
                self.value = self.value - weight * usage.mean[rows]
                self.covariance = self.covariance + np.diag(weight**2 * usage.variance[rows])
        # No spending can settle a question about an arm that cannot be run.
        self.chance, self.eligible = 1.0 - data.given_up[rows], data.working[rows]
        for ceiling, usage in ((objective.max_cost_usd, cost), (objective.max_latency_s, latency)):
            if ceiling is not None:
                room = ceiling * (1 + 1e-12) - usage.mean[rows]
                self.chance *= ndtr(room / np.sqrt(usage.variance[rows] + (1e-15 * ceiling) ** 2))
                self.eligible = self.eligible & (room >= 0)
        if objective.max_cost_usd is not None:
            self.chance *= ~data.unpriced[rows]
            self.eligible = self.eligible & ~data.unpriced[rows]
        self._asked: list[tuple[Floats, Floats, Floats, Floats, Mask]] = []

    def leader(self) -> int | None:
        if not self.eligible.any():
            return None
        # Where the model is wrong about an arm with few runs, that arm is usually much worse than it seems.
        wary = self.value - _CAUTION * self._sd(self.everyone)
        tied = self.eligible & (wary >= wary[self.eligible].max() - self.tie)
        return int(np.lexsort((-self.value, self.price, ~tied))[0])

    def cheapest_above(self, level: float) -> Decision:
        chance = self.eligible * ndtr((self.value - level + 1e-6 * self.tie) / self._sd(self.everyone))
        # The mean of an arm that has run on everything is known, and reaches a level that it equals.
        chance[(chance >= 0.5) & (self.covariance.diagonal() <= self.floor)] = 1
        pick = self._worth_the_risk(chance, *_ODDS_ABOVE) if chance.max() >= 0.5 else None
        if pick is None:
            self.ask(None, self.everyone, offset=level, claim=True)
        else:
            self.ask(pick, None, offset=-level, claim=True)
            self.ask(None, self.everyone, offset=level, stake=self._saving(pick))
        return self.decision(pick)

    def cheapest_within(self, leader: int, margin: float) -> Decision:
        chance = self._chance_within(margin)
        pick = self._worth_the_risk(chance, *_ODDS_WITHIN)
        self.ask(pick, self.everyone, offset=margin, claim=True)
        saving = self._saving(pick)
        self.ask(leader, self.everyone, offset=-margin, stake=_CHEAPER_STAKE * saving)
        near = self.value[leader] - margin - self.value < _BARGAIN_SD * self._sd(leader, self.everyone)
        bargains = np.flatnonzero(near & self.eligible & (saving > _BARGAIN_SAVING))
        return replace(self.decision(pick), chance=float(chance[pick]), bargains=tuple(bargains.tolist()))

    def ask_about_frontier(self) -> None:
        """Compare each arm with the best that costs no more, and with the best that is also no slower."""
        cheaper = (self.price <= self.price[:, None]) & self.eligible & ~np.eye(len(self.price), dtype=bool)
        for stake, rivals in ((1.0, cheaper), (0.5, cheaper & (self.latency_s <= self.latency_s[:, None]))):
            best = np.where(rivals, self.value, -np.inf).argmax(1)
            ahead = self.value > self.value[best]
            first, second = np.where(ahead, self.everyone, best), np.where(ahead, best, self.everyone)
            self.ask(first, second, stake=stake * rivals.any(1))

    def ask(
        self,
        first: int | Ints | None,
        second: Ints | None,
        *,
        offset: float = 0.0,
        stake: float | Floats = 1.0,
        claim: bool = False,
    ) -> None:
        """Add the questions `first` − `second` + `offset` > 0, one for each arm in `second`. `None` counts as 0."""
        count = 1 if second is None else len(second)
        contrasts, each = np.zeros((len(self.value), count)), np.arange(count)
        if first is not None:
            contrasts[first, each] += 1
        if second is not None:
            contrasts[second, each] -= 1
            stake = stake * self.chance[second]
        sd = self._sd(np.abs(contrasts).argmax(0)) if first is None or second is None else self._sd(first, second)
        gap, stake = self.value @ contrasts + offset, stake * np.ones(count) * contrasts.any(0)
        # Only one rival can turn out best, so each counts for less the likelier it is that a stronger one wins.
        order = np.argsort(-stake * _shortfall(gap, sd), kind="stable")
        upsets = (ndtr(-gap / sd) * (stake > 0))[order]
        stake[order] /= 1 + _CROWDING * (np.cumsum(upsets) - upsets)
        kept = stake > 0
        self._asked.append((contrasts[:, kept], gap[kept], sd[kept], stake[kept], np.full(kept.sum(), claim)))

    def decision(self, pick: int | None) -> Decision:
        contrasts, gap, sd, stake, claim = (np.concatenate(part, axis=-1) for part in zip(*self._asked, strict=True))
        doubtful = (self.chance > 0.02) & (self.chance < 0.98)
        if pick is not None:
            doubtful &= (self.everyone == pick) | (np.abs(contrasts[:, gap < sd]).sum(1) > 0)
        return Decision(pick, contrasts, gap, sd, stake, claim, doubtful)

    def _sd(self, first: int | Ints, second: Ints | None = None) -> Floats:
        variance = self.covariance[first, first]
        if second is not None:
            variance = variance + self.covariance[second, second] - 2 * self.covariance[first, second]
        return np.asarray(np.sqrt(np.maximum(variance, self.floor)))

    def _worth_the_risk(self, chance: Floats, least: float, risk_per_saving: float) -> int:
        """Of the arms with the `least` chance or more, or else the likeliest, the best trade of `chance` for price."""
        chance = np.where(self.eligible, np.minimum(chance, _SURE), -1)
        dearest = self.price[np.isfinite(self.price)].max(initial=0) or 1.0
        merit = chance - risk_per_saving * np.log(np.clip(self.price / dearest, 1e-4, 10))
        return int(np.lexsort((-self.value, self.price, -merit, chance < min(least, chance.max())))[0])

    def _chance_within(self, margin: float) -> Floats:
        """Each eligible arm's chance of being within `margin` of the best, from a fixed set of joint draws."""
        hope = np.where(self.eligible, self.value + 2 * self._sd(self.everyone), -np.inf)
        arms = np.sort(np.argsort(-hope)[: min(self.eligible.sum(), _DRAWS.shape[1])])
        variances, axes = np.linalg.eigh(self.covariance[np.ix_(arms, arms)])
        root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        drawn = self.value[arms] + _DRAWS[:, : len(arms)] @ root
        chance = np.zeros(len(hope))
        chance[arms] = (drawn >= drawn.max(1, keepdims=True) - margin - self.tie).mean(0)
        return chance

    def _saving(self, pick: int) -> Floats:
        """The share of the pick's price that each arm would save."""
        cheaper = self.price < self.price[pick]
        return np.asarray(1 - np.divide(self.price, self.price[pick], out=np.ones(len(cheaper)), where=cheaper))


def _shortfall(gap: Floats, sd: Floats) -> Floats:
    """The expected amount by which a normal gap is below 0."""
    return np.asarray(sd * density(gap / sd) - gap * ndtr(-gap / sd))


def _rounded(amounts: Floats) -> Floats:
    """Without the last bits, so that equal amounts tie however they were summed."""
    return amounts.astype(np.float32).astype(float)
