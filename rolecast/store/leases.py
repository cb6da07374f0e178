"""The right to run a search, which one Engine has at a time."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from rolecast.core.errors import StoreError
from rolecast.store.records import SearchRow


class LeaseLost(StoreError):
    """Another replica owns the search now."""


def deadline(seconds: float) -> tuple[float, float]:
    """The moment so many seconds from now, by the monotonic clock and by the wall clock.

    Both are needed: the first stands still while a machine is suspended, and the second can be set back.
    """
    return time.monotonic() + seconds, time.time() + seconds


@dataclass(eq=False)
class Lease:
    """The sole right to run a search. Nobody else can have it before the `deadline` in `sure_until`."""

    search: SearchRow
    token: str = ""
    sure_until: tuple[float, float] = (math.inf, math.inf)
    lost: LeaseLost | None = None

    @property
    def sure(self) -> bool:
        """Whether it is certainly still held, so that money may be spent. If not, it may yet be renewed."""
        return not self.lost and time.monotonic() < self.sure_until[0] and time.time() < self.sure_until[1]

    def lose(self) -> LeaseLost:
        """Note that another replica has taken the search over, and return the error to raise."""
        self.lost = self.lost or LeaseLost(
            "This replica's lease on the search ran out, and another replica has taken the search over."
        )
        return self.lost
