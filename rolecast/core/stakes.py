"""How a proof's chance of error is shared among the arms. Beside the scores, this is all that a proof must store.

"95 % sure" allows a 5 % chance of proving any arm that is not good enough. Each arm's test gets a share of that 5 %,
called its *stake*, and the shares add up to no more. What has not been given out is the *purse*. It is never refilled:
a resumed search, and a later one on the same scores, go on with what is left.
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
    """A share `alpha` of the chance of error for one arm, whose test reads the rows from position `start` on.

    The arm was chosen by the rows before `start`, so those cannot test it. `bet` is the size of bet that they suggest
    (see `verdict.betting`). `left` is what the purse held before, which tells this stake from any other on the same
    arm.
    """

    arm: int
    alpha: float
    start: int
    bet: float
    left: float


@dataclass(frozen=True, slots=True)
class Blanket:
    """An equal share `alpha` for every arm that is made of these `candidates`, given as positions in each role's list.

    No score went into choosing these arms, so their tests read every row. `left` is as in a `Stake`.
    """

    candidates: tuple[tuple[int, ...], ...]
    alpha: float
    left: float

    def covers(self, choice: Sequence[int]) -> bool:
        """Whether the arm with these candidates has a share."""
        return all(position in covered for position, covered in zip(choice, self.candidates, strict=True))


@dataclass(frozen=True, slots=True)
class Stakes:
    """All of a proof's stakes. Every test reads the datapoints in `order`, and `left` is what remains in the purse.

    `screened` describes the goal and data for which arms were last given stakes of their own, and is empty if these
    candidates never were. `purse` is an id that is the same in all the searches that share one 5 %.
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
