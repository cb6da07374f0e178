"""How a proof's 5 % of error has been shared out. It is all that a proof must store beside the scores.

The error is a purse that only empties. A resume, and a later search on the same scores, carry on with what is left.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rolecast.core.space import Space

ERROR = 0.05


@dataclass(frozen=True, slots=True)
class Stake:
    """A share `alpha` of the error, put on one arm, whose test reads the order from position `start`.

    It was placed knowing only the rows before `start`, and `bet` is the size of bet that those suggest. `left` is
    what the purse held before, which tells this stake from any other on the same arm.
    """

    arm: int
    alpha: float
    start: int
    bet: float
    left: float


@dataclass(frozen=True, slots=True)
class Blanket:
    """A share `alpha` for each arm that is made of these `candidates`, which are positions in each role's list.

    It was laid knowing nothing, so its tests read every row. `left` is as in a `Stake`.
    """

    candidates: tuple[tuple[int, ...], ...]
    alpha: float
    left: float

    def covers(self, choice: Sequence[int]) -> bool:
        """Whether the arm with these candidates has a share."""
        return all(position in covered for position, covered in zip(choice, self.candidates, strict=True))


@dataclass(frozen=True, slots=True)
class Stakes:
    """`order` is the order in which every test reads the datapoints, and `left` the error that is not given out.

    `screened` names the terms on which contenders were last chosen, and is empty if these candidates never were.
    `purse` is the same in all the searches that draw on one 5 %.
    """

    order: tuple[int, ...]
    left: float = ERROR
    blankets: tuple[Blanket, ...] = ()
    placed: tuple[Stake, ...] = ()
    screened: str = ""
    purse: str = ""

    def covering(self, space: Space, share: float) -> Stakes:
        """These stakes, with a new blanket for `share` of the purse unless one already covers the whole space."""
        whole = tuple(tuple(range(count)) for count in space.shape)
        if any(blanket.candidates == whole for blanket in self.blankets):
            return self
        blanket = Blanket(whole, share * self.left / space.size, self.left)
        return replace(self, left=(1 - share) * self.left, blankets=(*self.blankets, blanket), screened="")

    def placing(self, shares: Mapping[int, float], bets: Mapping[int, float], start: int, terms: str) -> Stakes:
        """These stakes, with the given share of the purse put on each of some arms."""
        placed = [Stake(arm, share * self.left, start, bets[arm], self.left) for arm, share in shares.items()]
        left = self.left * (1 - math.fsum(shares.values()))
        return replace(self, left=left, placed=(*self.placed, *placed), screened=terms)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Stakes:
        """The inverse of `dataclasses.asdict`, also by way of JSON."""
        blankets = [{**each, "candidates": tuple(map(tuple, each["candidates"]))} for each in stored["blankets"]]
        return cls(
            tuple(stored["order"]),
            stored["left"],
            tuple(Blanket(**blanket) for blanket in blankets),
            tuple(Stake(**stake) for stake in stored["placed"]),
            stored["screened"],
            stored["purse"],
        )
