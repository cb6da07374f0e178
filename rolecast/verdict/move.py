"""What an arm must be to take the place of today's setup: cheaper, or in a forced move, made of models that will last.

A move is forced when one of today's models is about to be shut down and its role has a candidate that is not, or when
the provider has already refused a model of the log. Staying is then no option, so a dearer arm is worth proving too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from statistics import median

from rolecast.core.results import Decision, ModelEnd
from rolecast.core.space import Space
from rolecast.verdict.grounds import Grounds

_DEAREST = 100.0  # times today's cost; an unknown price counts as this, so that any known one is preferred
_HEADROOM = 1.2  # over the highest likely cost, since live traffic differs from the rows of a search


class Move:
    """`baseline` is the arm to be matched, and `None` under any other goal. A price is a share of its cost."""

    def __init__(self, space: Space, grounds: Grounds, baseline: int | None) -> None:
        self._space, self._baseline = space, baseline
        self._ending: dict[int, set[int]] = {}  # for each role that must move, the positions of its ending candidates
        ending = {(end.role, end.model) for end in grounds.ending}
        for role, todays in enumerate(() if baseline is None or not ending else space.choice(baseline)):
            own = {i for i, label in enumerate(space.labels[role]) if (space.roles[role], label) in ending}
            if todays in own and len(own) < space.shape[role]:
                self._ending[role] = own
        self.roles = tuple(space.roles[role] for role in self._ending)
        self.is_forced = bool(self.roles) or (baseline is not None and grounds.from_log)

    def allows(self, arm: int) -> bool:
        """Whether the arm differs from today's setup, and has a lasting model in each role that must move."""
        choice = self._space.choice(arm) if self._ending else ()
        return arm != self._baseline and all(choice[role] not in own for role, own in self._ending.items())

    def narrowed(self) -> Space:
        """The space with only the baseline and the arms that could take its place."""
        space = self._space
        if not self._ending:
            return space
        labels = dict(zip(space.roles, space.labels, strict=True))
        return Space(labels, lambda arm: not (space.allows(arm) and (arm == self._baseline or self.allows(arm))))

    @property
    def price_of_staying(self) -> float:
        """The price that an arm must beat until one is proven."""
        return math.inf if self.is_forced else 1.0

    def price(self, measured: float) -> float:
        """What a price counts for. An unknown one is infinite, which rules an arm out unless the move is forced."""
        return min(measured, _DEAREST) if self.is_forced else measured

    def worth(self, price: float) -> float:
        """What proving an arm of this price is worth. It is 0 at the price of staying.

        The root keeps a tenth and a hundredth well apart.
        """
        root = math.sqrt(max(price, 0.0))
        return 2 / (1 + root) if self.is_forced else max(0.0, 1 - root)

    def unit(self, prices: Iterable[float]) -> float:
        """The price in which a search's allowances are counted: today's, or a typical replacement's if higher."""
        known = [price for price in prices if price < _DEAREST] if self.is_forced else []
        return max(1.0, median(known)) if known else 1.0


def with_ends(
    decision: Decision, move: Move, ending: Iterable[ModelEnd], todays: dict[str, str], picked: dict[str, str]
) -> Decision:
    """The decision, saying which of today's and the pick's models are about to be shut down, and what follows."""
    ends = tuple(end for end in ending if end.model in (todays.get(end.role), picked.get(end.role)))
    sentences = list(map(str, ends))
    if move.is_forced:
        sentences.append("Today's setup cannot stay, so a replacement is advised even if it costs more.")
    if left := [repr(end.role) for end in ends if end.model == picked.get(end.role)]:
        sentences.append(f"The pick will stop working then. List a model that will last for {' and '.join(left)}.")
    decision = replace(decision, ending=ends, reason=" ".join([*sentences, decision.reason]).strip())
    if not move.is_forced:
        return decision
    if decision.saving_interval is None:
        return replace(decision, forced=True, saving=None)
    highest = 1 - decision.saving_interval[0]
    ratio = math.ceil(10 * _HEADROOM * highest) / 10
    return replace(decision, forced=True, max_cost_ratio=ratio if ratio > 1 else None)
