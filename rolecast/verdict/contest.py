"""The state of a search for the goal `match`: which arm is proven, and which cheaper arms may yet be.

The selector uses it to choose what to run next, and the decision to say what was found.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from rolecast.core.objective import Objective
from rolecast.core.stakes import Stakes
from rolecast.verdict.betting import Prospect
from rolecast.verdict.bounds import Bounds
from rolecast.verdict.conditions.case import Case
from rolecast.verdict.conditions.changes import least_reach
from rolecast.verdict.conditions.checklist import Checklist
from rolecast.verdict.conditions.production import LEAST_SAVING, saving
from rolecast.verdict.rivals import Rivals
from rolecast.verdict.sizes import ample_for

MODELLED = 256  # the model's cost is cubic in its arms
_FOLLOWED = 96  # of those, after the screen: the arms with a stake, and those that have run most
_UNSTAKED = 6  # beside the arms with a stake of their own, so many are followed


def ample_rows(objective: Objective) -> float:
    """How many rows a proof of this margin may fairly take. Plans are made for no more, whatever the dataset."""
    low, high = objective.limits
    return ample_for(objective.level / (high - low))


@dataclass(frozen=True, slots=True)
class Contender:
    """A cheaper arm that is not proven. `tests` are the goal's and then the bounds', and have read `rows` rows.

    `fit` is its chance of meeting the bounds that have no test. `conditions` are the unproven tests of its conditions.
    They read much the same payoffs as the goal's, so only the least promising of those counts.
    """

    arm: int
    price: float
    rows: int
    tests: list[Prospect]
    fit: float
    conditions: list[Prospect]

    @property
    def chance(self) -> float:
        """That its claim is true."""
        return self._jointly(lambda test: test.chance)

    def hope(self, rows: float) -> float:
        """The chance that so many more rows prove it."""
        return self._jointly(lambda test: test.hope(rows))

    def _jointly(self, chance: Callable[[Prospect], float]) -> float:
        goal, *bounds = self.tests
        return self.fit * min(map(chance, (goal, *self.conditions))) * math.prod(map(chance, bounds))


class Contest:
    """`pick` is the cheapest proven arm, if any, and `price` is its cost as a share of the baseline's.

    With no pick, `price` is that of keeping today's setup. That is infinite if today's model is being shut down, so
    that every replacement counts as cheaper. `contenders` are the unproven arms that are cheaper than `price`, the
    cheapest first. `blocked` are cheaper too, and have passed every sequential test, but do not meet a condition. If
    the `last` state is given, only its arms are tested for a proof.

    It `is_empty` while the baseline has got nothing right. Any arm would match that, so none is said to.
    """

    def __init__(self, case: Case, stakes: Stakes, last: Contest | None = None) -> None:
        space, board, proof, baseline, move = case.space, case.board, case.proof, case.baseline, case.move
        assert baseline is not None
        self.case = case
        self.checklist = checklist = Checklist(case)
        tally = board[baseline]
        self.is_empty = tally.failures == tally.n or tally.score <= board.objective.limits[0]
        among = () if self.is_empty else board.scored() if last is None else last.arms
        passed = sorted((self.price_of(arm), arm) for arm in among if move.allows(arm) and proof.holds(arm))
        self.pick = next((arm for _, arm in passed if checklist.holds(arm)), None)
        self.price = move.price_of_staying if self.pick is None else self.price_of(self.pick)
        self.blocked = [
            arm for price, arm in passed if price < self.price and not any(g.prospect for g in checklist.gaps(arm))
        ]
        self.contenders: list[Contender] = []
        self.has_cheaper = False  # whether any arm that works is cheaper than the pick
        if self.is_empty or any(gap.final for gap in checklist.of_baseline()):
            return
        staked = {stake.arm for stake in stakes.placed if space.allows(stake.arm)}
        arms = list(filter(move.allows, {*board.scored(), *staked}))
        arms.sort(key=lambda arm: (arm not in staked, -board[arm].n, arm))
        rivals = Rivals(space, board, baseline, arms[:_FOLLOWED], case.grounds.pass_mark)
        prices = dict(zip(rivals.arms, map(move.price, rivals.price.tolist()), strict=True))
        bounds = Bounds(board, case.points)
        cheaper = [
            arm
            for arm in rivals.arms[1:]
            if arm != self.pick
            and prices[arm] < self.price * (1 - LEAST_SAVING)
            and (not board[arm].n or proof.is_admitted(arm))
        ]
        self.has_cheaper = bool(cheaper)
        unproven = Prospect(math.inf, 0.0, math.inf, 1.0)
        reached = least_reach(case.space, board, baseline, case.grounds, cheaper)
        cheaper.sort(key=lambda arm: -rivals.sharpen(arm, unproven).chance * bounds.chance(arm) * reached[arm])
        unstaked = islice((arm for arm in cheaper if not checklist.rules_out(arm)), _UNSTAKED)
        for arm in staked.intersection(cheaper).union(unstaked):
            if checklist.rules_out(arm):
                continue
            goal, *others = proof.prospects(arm)
            chances = dict(zip(map(str, bounds.all), bounds.chances(arm), strict=True))
            fit = math.prod(chances[str(bound)] for bound in proof.untested(arm))
            tests = [rivals.sharpen(arm, goal), *others]
            conditions = [gap.prospect for gap in checklist.gaps(arm) if gap.prospect]
            self.contenders.append(Contender(arm, prices[arm], proof.rows(arm), tests, fit, conditions))
        self.contenders.sort(key=lambda contender: (contender.price, contender.arm))

    @property
    def arms(self) -> list[int]:
        """The pick and the contenders."""
        return [*([] if self.pick is None else [self.pick]), *(contender.arm for contender in self.contenders)]

    def price_of(self, arm: int) -> float:
        """The share of the baseline's cost that the arm costs, on the rows that both ran."""
        saved = saving(self.case, arm)
        return self.case.move.price(math.inf if saved is None else 1 - saved.share)
