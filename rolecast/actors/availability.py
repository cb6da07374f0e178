"""Which combinations can run as usual, and which need a route that is slow or down. It reads no clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from rolecast.actors.roster import Part, Parts
from rolecast.calls.health import Delays, Route
from rolecast.core.choice import holds
from rolecast.core.space import Space

State = Literal["clear", "slow", "down", "suspect", "dropped"]


class Availability:
    """An arm needs the routes that it has called, and until it has called a model, any route to one that it names.

    It is true while any arm may be held up.
    """

    def __init__(self, space: Space) -> None:
        self.delays = Delays()
        self._space = space
        self._called: defaultdict[int, set[Route]] = defaultdict(set)
        self._dropped = Parts()
        self._suspects = Parts()
        self._states: dict[int, State] = {}

    def __bool__(self) -> bool:
        return bool(self.delays.slow or self.delays.down or self._suspects or self._dropped)

    def update(self, delays: Delays, called: Iterable[tuple[int, Route]], suspects: Iterable[Part]) -> None:
        for arm, route in called:
            self._called[arm].add(route)
        self.delays = delays
        self._suspects = Parts(suspects)
        self._states.clear()

    def drop(self, part: Part) -> None:
        self._dropped.add(part)
        self._states.clear()

    def state(self, arm: int) -> State:
        if not self:
            return "clear"
        if arm not in self._states:
            self._states[arm] = self._judge(arm)
        return self._states[arm]

    def clear_arms(self) -> frozenset[int]:
        """Those that have made calls, and that nothing hinders."""
        return frozenset(arm for arm in self._called if self.state(arm) == "clear")

    def _judge(self, arm: int) -> State:
        models = self._space.models(arm)
        if self._dropped.cover(models):
            return "dropped"
        if self._suspects.cover(models):
            return "suspect"
        if any(self._needs(arm, models.values(), route) for route in self.delays.down):
            return "down"
        return "slow" if any(self._needs(arm, models.values(), route) for route in self.delays.slow) else "clear"

    def _needs(self, arm: int, labels: Iterable[str], route: Route) -> bool:
        called = self._called.get(arm, ())
        if any(other.model == route.model for other in called):
            return route in called
        return any(holds(label, route.model) for label in labels)
