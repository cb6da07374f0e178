"""What each goal picks, and the open questions on which that pick depends.

Every goal comes down to the signs of some differences between means. The planner and the stop rule see only those.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from rolecast.core.objective import Objective
from rolecast.selectors.auto.belief import Means
from rolecast.selectors.auto.draws import Draws
from rolecast.selectors.auto.model import density
from rolecast.selectors.auto.records import Floats, Ints, Mask, Snapshot
from rolecast.selectors.auto.usage import RunAmounts
from rolecast.verdict.paired import LIKELY

NOBODY = -1  # the missing side of a question that compares an arm with a fixed level

# Under `above`, the chance given up for each factor of e in price. Without it, a cheap arm that is only probably above
# the level would never be the pick, and so never be put to the proof.
_RISK_PER_SAVING = 0.08
_CHEAPER_STAKE = 0.3  # missing a cheaper arm within the margin costs money, but picking one outside it breaks the claim
_CROWDING = 8.0  # how fast a rival's stake falls with the chances of stronger ones, so weak rivals get little money
_TIE = 0.03  # of the tolerance: closer means are a tie, which goes to the cheaper
_SURE = 0.98  # a ceiling that is this surely met, or broken, is measured no further


@dataclass(frozen=True)
class Questions:
    """Each asks whether `gap` is above 0: the mean of row `first`, less that of row `second`, plus a constant.

    `sd` is the gap's standard deviation, and `stake` how much a wrong answer counts. The pick is right if the
    questions marked `claim` all hold.
    """

    first: Ints
    second: Ints
    gap: Floats
    sd: Floats
    stake: Floats
    claim: Mask

    @property
    def loss(self) -> float:
        """The expected shortfall of acting now, in score."""
        return float(self.stake @ _shortfall(self.gap, self.sd))

    @property
    def weights(self) -> Floats:
        """How fast the loss falls with each question's variance. None is 0, so a batch can always be filled."""
        z = self.gap / self.sd
        return self.stake * (density(z) + 1e-12) / (2 * self.sd)


class GoalContest:
    """The rows under one objective. `pick` is `None` if none that works meets the goal and the ceilings.

    The pick is one of the rows marked `preferred`, if any of those is eligible. `margin` is the lead that a rival
    needs to make it the wrong one, and `questions` are those on which that depends.
    """

    def __init__(
        self,
        objective: Objective,
        data: Snapshot,
        means: Means,
        cost: RunAmounts,
        latency: RunAmounts,
        tolerance: float,
        preferred: Mask | bool = True,
    ) -> None:
        self._everyone = np.arange(len(data.n))
        self._tie = _TIE * tolerance
        self._floor = (1e-3 * tolerance) ** 2  # keeps the standard deviation of a known gap above 0
        self._price = np.where(data.unpriced, np.inf, _rounded(cost.mean))
        self._latency_s = _rounded(latency.mean)
        # As in the ranking, nothing is won on outputs that got no score.
        self._value = means.score - data.ungraded * np.maximum(means.score - objective.limits[0], 0)
        self._covariance = means.covariance
        if objective.goal in ("best", "pareto"):
            for weight, usage in ((objective.lambda_cost, cost), (objective.lambda_latency, latency)):
                if weight:
                    self._value = self._value - weight * usage.mean
                    self._covariance = self._covariance + np.diag(weight**2 * usage.variance)
        self._under, fits = _under_ceilings(objective, data, cost, latency)
        # No spending can settle a question about an arm that cannot be run.
        self._admitted = self._under * data.meets_bounds * ~data.given_up
        self.eligible = data.working & fits & (data.meets_bounds >= 0.5)
        self._nameable = self.eligible & preferred if (self.eligible & preferred).any() else self.eligible
        self.margin = objective.level + 1e-6 * tolerance if objective.goal == "within" else tolerance
        self._asked: list[tuple[Ints, Ints, Floats, Floats, Floats, Mask]] = []
        self.pick = self._decide(objective)
        self.questions = Questions(*map(np.concatenate, zip(*self._asked, strict=True)))

    @cached_property
    def draws(self) -> Draws:
        """The rows' values as they may turn out."""
        return Draws(self._value, self._covariance, self._admitted)

    @cached_property
    def chances(self) -> Floats:
        """Each row's chance that it is under the ceilings, and that nothing beats it by more than `margin`."""
        return self.draws.chances(self.margin) * self._under

    @property
    def doubtful(self) -> Mask:
        """The rows that might or might not meet the ceilings and bounds, where that matters to the pick."""
        doubtful = (self._admitted > 1 - _SURE) & (self._admitted < _SURE)
        if self.pick is None or not doubtful.any():
            return doubtful
        close = self.questions.gap < self.questions.sd
        matters = [self.pick, *self.questions.first[close], *self.questions.second[close]]
        return doubtful & np.isin(self._everyone, matters)

    def _decide(self, objective: Objective) -> int | None:
        if objective.goal == "above":
            return self._cheapest_above(objective.level)
        if not self.eligible.any():
            self._ask(NOBODY, self._everyone, offset=self._value.max())
            return None
        leader = self._cheapest(self._nameable & (self._value >= self._value[self._nameable].max() - self._tie))
        if objective.goal == "within":
            return self._cheapest_within(leader)
        self._ask(leader, self._everyone, claim=True)
        if objective.goal == "pareto":
            self._ask_about_frontier()
        return leader

    def _cheapest_above(self, level: float) -> int | None:
        chance = self.eligible * ndtr((self._value - level + 1e-6 * self._tie) / self._sd(self._everyone, NOBODY))
        # The mean of an arm that has run on everything is known, and reaches a level that it equals.
        chance[(chance >= 0.5) & (self._covariance.diagonal() <= self._floor)] = 1
        reaching = chance >= 0.5
        if not reaching.any():
            self._ask(NOBODY, self._everyone, offset=level, claim=True)
            return None
        if (reaching & self._nameable).any():
            reaching &= self._nameable
        dearest = self._price[np.isfinite(self._price)].max(initial=0) or 1.0
        merit = np.minimum(chance, LIKELY) - _RISK_PER_SAVING * np.log(np.clip(self._price / dearest, 1e-4, 10))
        pick = self._cheapest(reaching & (merit == merit[reaching].max()))
        self._ask(pick, NOBODY, offset=-level, claim=True)
        self._ask(NOBODY, self._everyone, offset=level, stake=self._saving(pick))
        return pick

    def _cheapest_within(self, leader: int) -> int:
        """The cheapest row that is likely to be within the margin, or else the likeliest."""
        chances = np.where(self._nameable, self.chances, -1)
        pick = self._cheapest(chances >= min(LIKELY, chances.max()))
        self._ask(pick, self._everyone, offset=self.margin, claim=True)
        self._ask(leader, self._everyone, offset=-self.margin, stake=_CHEAPER_STAKE * self._saving(pick))
        return pick

    def _ask_about_frontier(self) -> None:
        """Compare each arm with the best that costs no more, and with the best that is also no slower."""
        cheaper = (self._price <= self._price[:, None]) & self.eligible & ~np.eye(len(self._price), dtype=bool)
        for rivals in (cheaper, cheaper & (self._latency_s <= self._latency_s[:, None])):
            best = np.where(rivals, self._value, -np.inf).argmax(1)
            ahead = self._value > self._value[best]
            first = np.where(ahead, self._everyone, best)
            second = np.where(ahead, best, self._everyone)
            self._ask(first, second, stake=1.0 * rivals.any(1))

    def _ask(
        self,
        first: int | Ints,
        second: int | Ints,
        *,
        offset: float = 0.0,
        stake: float | Floats = 1.0,
        claim: bool = False,
    ) -> None:
        """Add the questions `first` − `second` + `offset` > 0."""
        first, second = np.broadcast_arrays(np.atleast_1d(first), second)
        value = np.append(self._value, 0.0)
        gap = value[first] - value[second] + offset
        sd = self._sd(first, second)
        stake = stake * np.append(self._admitted, 1.0)[second] * (first != second)
        # Only one rival can turn out best, so each counts for less the likelier it is that a stronger one wins.
        order = np.argsort(-stake * _shortfall(gap, sd), kind="stable")
        upsets = (ndtr(-gap / sd) * (stake > 0))[order]
        stake[order] /= 1 + _CROWDING * (np.cumsum(upsets) - upsets)
        kept = stake > 0
        self._asked.append((first[kept], second[kept], gap[kept], sd[kept], stake[kept], np.full(kept.sum(), claim)))

    def _sd(self, first: int | Ints, second: int | Ints) -> Floats:
        return np.asarray(np.sqrt(np.maximum(gap_variance(self._covariance, first, second), self._floor)))

    def _cheapest(self, among: Mask) -> int:
        return int(np.lexsort((-self._value, self._price, ~among))[0])

    def _saving(self, pick: int) -> Floats:
        """The share of the pick's price that each arm would save."""
        cheaper = self._price < self._price[pick]
        return np.asarray(1 - np.divide(self._price, self._price[pick], out=np.ones(len(cheaper)), where=cheaper))


def _under_ceilings(objective: Objective, data: Snapshot, cost: RunAmounts, latency: RunAmounts) -> tuple[Floats, Mask]:
    """Each row's chance of being under the ceilings, and whether its estimates are. An unknown cost is not."""
    fits = ~data.unpriced | (objective.max_cost_usd is None)
    chance = 1.0 * fits
    for ceiling, usage in ((objective.max_cost_usd, cost), (objective.max_latency_s, latency)):
        if ceiling is not None:
            room = ceiling * (1 + 1e-12) - usage.mean
            chance *= ndtr(room / np.sqrt(usage.variance + (1e-15 * ceiling) ** 2))
            fits &= room >= 0
    return chance, fits


def gap_variance(covariance: Floats, first: int | Ints, second: int | Ints) -> Floats:
    """The variance of row `first` less row `second`, either of which may be `NOBODY`."""
    ours = first != NOBODY
    theirs = second != NOBODY
    between = covariance[first, second] * ours * theirs
    return np.asarray(covariance[first, first] * ours + covariance[second, second] * theirs - 2 * between)


def _shortfall(gap: Floats, sd: Floats) -> Floats:
    """The expected amount by which a normal gap is below 0."""
    return np.asarray(sd * density(gap / sd) - gap * ndtr(-gap / sd))


def _rounded(amounts: Floats) -> Floats:
    """Without the last bits, so that equal amounts tie however they were summed."""
    return amounts.astype(np.float32).astype(float)
