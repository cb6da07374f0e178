"""An Engine's `max_concurrent`, shared fairly among its searches. Used from one event loop; nothing here waits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Seat:
    """One search's place. It is `hungry` while it has work that lacks only a slot."""

    wake: Callable[[], None]
    held: int = 0
    hungry: bool = False


class Slots:
    """A search may use every free slot, except those that bring a hungry one up to an equal share."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._seats: list[Seat] = []

    @contextmanager
    def seat(self, wake: Callable[[], None]) -> Iterator[Seat]:
        """Join. `wake` is called when there may be room."""
        self._seats.append(seat := Seat(wake))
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
        share, free = math.ceil(self.total / len(self._seats)), self.free
        owed = sum(max(0, share - other.held) for other in self._seats if other.hungry and other is not seat)
        return max(0, min(free, share - seat.held), free - owed)

    def offer(self, giver: Seat) -> None:
        """Wake the other searches that can use what `giver` left."""
        for seat in self._seats:
            if seat.hungry and seat is not giver and self.room(seat):
                seat.wake()
