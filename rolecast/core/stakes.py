"""How a proof's 5 % of error is shared out. It is all that a proof must store beside the scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Stake:
    """A share `alpha` of the error, put on one arm, whose test reads the proof's order from position `start`.

    It was placed knowing only the rows before `start`. `bet` is the size of bet that those rows suggest.
    """

    arm: int
    alpha: float
    start: int
    bet: float


@dataclass(frozen=True, slots=True)
class Stakes:
    """The stakes of one search.

    `attempt` counts the earlier times that error was shared out over these scores; each gets less than the last.
    Every arm has `each` from the first row on, and a few have more in `placed`. `screened_usd` is what the screen
    that chose those was allowed to cost: `None` until it has ended.
    """

    attempt: int
    each: float
    placed: tuple[Stake, ...] = ()
    screened_usd: float | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Stakes:
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**stored, "placed": tuple(Stake(**stake) for stake in stored["placed"])})
