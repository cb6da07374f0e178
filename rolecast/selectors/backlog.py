"""Cells that were asked for and have not started: a queue per arm, served in turn."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable

from rolecast.core.messages import ArmPoint


class Backlog:
    """Arms take turns, so the first evaluations are spread over the combinations."""

    def __init__(self) -> None:
        self._queues: OrderedDict[int, deque[int]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def __len__(self) -> int:
        return self.count(lambda arm: True)

    def count(self, among: Callable[[int], bool]) -> int:
        """How many cells the arms that are `among` these have."""
        return sum(len(queue) for arm, queue in self._queues.items() if among(arm))

    def arms(self) -> list[int]:
        return list(self._queues)

    def add(self, arm: int, points: Iterable[int]) -> None:
        """Queue at least one point."""
        self._queues.setdefault(arm, deque()).extend(points)

    def next_arm(self, ready: Callable[[int], bool] | None = None) -> int | None:
        """The first arm in turn that is `ready`. Those passed over go to the back."""
        for _ in range(len(self._queues)):
            arm = next(iter(self._queues))
            if ready is None or ready(arm):
                return arm
            self._queues.move_to_end(arm)
        return None

    def pop(self, arm: int) -> int:
        """Take the arm's oldest point, and send the arm to the back."""
        queue = self._queues[arm]
        point = queue.popleft()
        if queue:
            self._queues.move_to_end(arm)
        else:
            del self._queues[arm]
        return point

    def drop(self, arms: Iterable[int] | None = None) -> list[ArmPoint]:
        """Remove and return the cells of `arms`, or of every arm."""
        return [(arm, p) for arm in list(self._queues if arms is None else arms) for p in self._queues.pop(arm, ())]
