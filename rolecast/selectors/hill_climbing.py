"""First-choice hill climbing with random restarts (Russell and Norvig, chapter 4), as in AgentOpt (Hua et al., 2026).

From a random arm, try the nearest untried arms that differ in one role, and move to the best if it is better. A climb
ends when it has been stuck for some steps. All the climbs run side by side, and share their results.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence

from rolecast.core.errors import whole
from rolecast.core.messages import Action, Answer
from rolecast.selectors.protocol import Context
from rolecast.selectors.survey import Values, survey
from rolecast.selectors.topology import Topology

_PATIENCE_PER_ROLE = 3


class HillClimbing:
    """`num_restarts` climbs of at most `max_iterations` steps. A step tries `batch_size` neighbours.

    A climb ends after `patience` steps in a row without a gain, by default three for each role. `topology` says
    which candidates are near each other; see `Topology`.
    """

    def __init__(
        self,
        num_restarts: int = 3,
        max_iterations: int = 20,
        patience: int | None = None,
        batch_size: int = 1,
        topology: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._restarts = whole("num_restarts", num_restarts)
        self._steps = whole("max_iterations", max_iterations)
        self._patience = None if patience is None else whole("patience", patience)
        self._batch_size = whole("batch_size", batch_size)
        self._topology = Topology(topology)

    def start(self, context: Context) -> None:
        self._space, self._seed = context.space, context.rng.random()
        self._distances = self._topology.distances(context.space, context.price_of)
        self._starts = context.space.sample(self._restarts, context.rng)
        self._nearest: dict[int, list[int]] = {}
        self._actions = survey(context, self._choose)

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        pass

    def _choose(self, values: Values) -> list[int]:
        return list(dict.fromkeys(arm for start in self._starts for arm in self._climb(start, values)))

    def _climb(self, here: int, values: Values) -> list[int]:
        """Retrace a climb as far as `values` go, and return the arms that it needs next."""
        if here not in values:
            return [here]
        tried, stuck = {here}, 0
        for _ in range(self._steps):
            step = [arm for arm in self._neighbours(here) if arm not in tried][: self._batch_size]
            if not step or stuck == (self._patience or _PATIENCE_PER_ROLE * len(self._space.roles)):
                break
            if needed := [arm for arm in step if arm not in values]:
                return needed
            tried.update(step)
            best = max(step, key=values.__getitem__)
            here, stuck = (best, 0) if values[best] > values[here] else (here, stuck + 1)
        return []

    def _neighbours(self, arm: int) -> list[int]:
        """The allowed arms that differ in one role, nearest first, and otherwise in an order that the seed fixes."""
        if arm not in self._nearest:
            rng = random.Random(f"{self._seed}:{arm}")
            ranked = sorted((distance, rng.random(), other) for distance, other in self._swaps(arm))
            self._nearest[arm] = [other for _, _, other in ranked if self._space.allows(other)]
        return self._nearest[arm]

    def _swaps(self, arm: int) -> Iterator[tuple[int, int]]:
        choice = self._space.choice(arm)
        for role, position in enumerate(choice):
            for other, distance in self._distances[role][position].items():
                yield distance, self._space.arm((*choice[:role], other, *choice[role + 1 :]))
