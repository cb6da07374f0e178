"""For the methods that choose one cell at a time: each arm's next datapoint, and a queue of arms by a changing key."""

from __future__ import annotations

import heapq

from rolecast.core.messages import Evaluate
from rolecast.selectors.protocol import Context


class Pulls:
    """Walks every arm through the same order of the datapoints, so that arms are compared on the same data."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._positions: dict[int, int] = {}

    def left(self, arm: int) -> bool:
        """Whether the arm has a cell that is neither answered nor pending."""
        return self._context.board[arm].asked < self._context.datapoints

    def pull(self, arm: int) -> Evaluate:
        """The next cell of an arm that has one `left`."""
        tally, order, position = self._context.board[arm], self._context.order, self._positions.get(arm, 0)
        while tally.has(order[position]):
            position = (position + 1) % len(order)  # round again for a cell that was withdrawn
        self._positions[arm] = position
        return Evaluate((arm,), (order[position],))


class ArmQueue:
    """Arms by key, highest first, in logarithmic time. Ties go to the arm that was set first."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, int]] = []
        self._entries: dict[int, tuple[float, int, int]] = {}
        self._stamp = 0

    def set(self, arm: int, key: float | None) -> None:
        """Give the arm a new key, or with `None` take it out."""
        if key is None:
            self._entries.pop(arm, None)
            return
        self._stamp += 1
        entry = self._entries[arm] = (-key, self._stamp, arm)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = sorted(self._entries.values())

    def key(self, arm: int) -> float:
        """The key of an arm that is in the queue."""
        return -self._entries[arm][0]

    def top(self, besides: int | None = None) -> int | None:
        """The arm with the highest key, if there is one."""
        heap = self._heap
        while heap and self._entries.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        if not heap:
            return None
        if heap[0][2] != besides:
            return heap[0][2]
        first = heapq.heappop(heap)
        second = self.top()
        heapq.heappush(heap, first)
        return second
