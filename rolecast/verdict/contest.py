"""The state of a `match`: what is proven, and which cheaper arms may yet be. The selector and the decision share it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import Stakes
from rolecast.verdict.betting import Prospect
from rolecast.verdict.bounds import Bounds
from rolecast.verdict.proof import LEAST_SAVING, Proof
from rolecast.verdict.rivals import Rivals

MODELLED = 256  # the model's cost is cubic in its arms
_UNSTAKED = 6  # beside the arms with a stake of their own, so many are followed
_AMPLE = 7.5  # over the margin squared: the rows in which a rival that uses half of the margin is usually proven


def ample_rows(objective: Objective) -> float:
    """How many rows a proof of this margin may fairly take. Plans are made for no more, whatever the dataset."""
    low, high = objective.limits
    return _AMPLE / max(objective.level / (high - low), 0.01) ** 2


def worth(price: float) -> float:
    """What a price is worth, from 0 at the baseline's to 1. The root keeps a tenth and a hundredth well apart."""
    return max(0.0, 1 - math.sqrt(price))


@dataclass(frozen=True, slots=True)
class Contender:
    """A cheaper arm that is not proven. `tests` are the goal's and then the bounds', and have read `rows` rows.

    `fit` is its chance of meeting the bounds that have no test.
    """

    arm: int
    price: float
    rows: int
    tests: list[Prospect]
    fit: float

    @property
    def chance(self) -> float:
        """That its claim is true."""
        return self.fit * math.prod(test.chance for test in self.tests)

    def hope(self, rows: float) -> float:
        """The chance that so many more rows prove it."""
        return self.fit * math.prod(test.hope(rows) for test in self.tests)


class Contest:
    """`pick` is the cheapest proven arm, if any, and `price` its share of the baseline's cost, or else 1.

    `contenders` are cheaper still, the cheapest first. Given the `last` look, only its arms are tested for a proof.
    It `is_empty` while the baseline has got nothing right: anything would match that, so nothing is said to.
    """

    def __init__(
        self,
        space: Space,
        board: Scoreboard,
        points: Points,
        stakes: Stakes,
        baseline: int,
        last: Contest | None = None,
    ) -> None:
        self.proof = proof = Proof(space, board, points, stakes, baseline)
        tally = board[baseline]
        self.is_empty = tally.failures == tally.n or tally.score <= board.objective.limits[0]
        self.pick = None if self.is_empty else proof.pick(board.scored() if last is None else last.arms)
        self.price = 1.0 if self.pick is None else proof.price(self.pick) or 0.0
        self.contenders: list[Contender] = []
        if self.is_empty:
            return
        staked = {stake.arm for stake in stakes.placed if space.allows(stake.arm)}
        arms = sorted({*board.scored(), *staked}, key=lambda arm: (arm not in staked, -board[arm].n, arm))
        rivals = Rivals(space, board, baseline, arms[:MODELLED])
        prices = dict(zip(rivals.arms, rivals.price.tolist(), strict=True))
        bounds = Bounds(board, points)
        cheaper = [
            arm
            for arm in rivals.arms[1:]
            if arm != self.pick
            and prices[arm] < self.price * (1 - LEAST_SAVING)
            and (not board[arm].n or proof.is_admitted(arm))
        ]
        unproven = Prospect(math.inf, 0.0, math.inf, 1.0)
        cheaper.sort(key=lambda arm: -rivals.sharpen(arm, unproven).chance * bounds.chance(arm))
        for arm in staked.intersection(cheaper).union(cheaper[:_UNSTAKED]):
            goal, *others = proof.prospects(arm)
            chances = dict(zip(map(str, bounds.all), bounds.chances(arm), strict=True))
            fit = math.prod(chances[str(bound)] for bound in proof.untested(arm))
            tests = [rivals.sharpen(arm, goal), *others]
            self.contenders.append(Contender(arm, prices[arm], proof.rows(arm), tests, fit))
        self.contenders.sort(key=lambda contender: (contender.price, contender.arm))

    @property
    def arms(self) -> list[int]:
        """The pick and the contenders."""
        return [*([] if self.pick is None else [self.pick]), *(contender.arm for contender in self.contenders)]
