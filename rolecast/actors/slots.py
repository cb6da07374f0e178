"""An Engine's `max_concurrent`, shared fairly among its tenants, and each tenant's part among its searches.

Used from one event loop; nothing here waits.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Seat:
    """One search's place. It is `hungry` while it has work that lacks only a slot."""

    wake: Callable[[], None]
    tenant: str = ""
    held: int = 0
    hungry: bool = False


class Slots:
    """A search may use every free slot, except those that bring a hungry one up to an equal share."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._seats: list[Seat] = []
        self._tenant = ""

    def of(self, tenant: str) -> Slots:
        """The same slots, for searches that are this tenant's."""
        view = copy.copy(self)
        view._tenant = tenant
        return view

    @contextmanager
    def seat(self, wake: Callable[[], None]) -> Iterator[Seat]:
        """Join. `wake` is called when there may be room."""
        self._seats.append(seat := Seat(wake, self._tenant))
        try:
            yield seat
        finally:
            self._seats.remove(seat)
            self.offer(seat)

    @property
    def free(self) -> int:
        return self.total - sum(seat.held for seat in self._seats)

    def room(self, seat: Seat) -> int:
        """How many more slots `seat` may take now."""
        tenants: dict[str, list[Seat]] = {}
        for each in self._seats:
            tenants.setdefault(each.tenant, []).append(each)
        own = tenants.pop(seat.tenant)
        held = _held(own)
        free = _room(self.total, self.free, held, list(tenants.values()))
        return _room(held + free, free, seat.held, [[other] for other in own if other is not seat])

    def offer(self, giver: Seat) -> None:
        """Wake the other searches that can use what `giver` left."""
        for seat in self._seats:
            if seat.hungry and seat is not giver and self.room(seat):
                seat.wake()


def _room(total: int, free: int, held: int, others: list[list[Seat]]) -> int:
    share = math.ceil(total / (len(others) + 1))
    owed = sum(max(0, share - _held(seats)) for seats in others if any(seat.hungry for seat in seats))
    return max(0, min(free, share - held), free - owed)


def _held(seats: Iterable[Seat]) -> int:
    return sum(seat.held for seat in seats)
