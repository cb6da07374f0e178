"""Recorded evaluations, for a replay."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rolecast.core.messages import ArmPoint, Reward
from rolecast.core.space import Space


@dataclass(frozen=True, slots=True)
class Table:
    """`cells` need not be complete. Each reward's `spent_usd` is what replaying it counts against the budget.

    `names` are the datapoints' ids in the file that the table came from.
    """

    space: Space
    datapoints: int
    cells: Mapping[ArmPoint, Reward]
    names: Sequence[str] = ()
