"""The ask/tell protocol, and its guarantees.

A selector does no I/O and is used for one search at a time. `start` comes first. Rewards that the store already
holds are then told, and after that `ask` is called whenever a slot is free.

- Every cell that an `Evaluate` starts gets exactly one `Reward` or `Skipped`, in any order. `tell` can also bring
  cells that the selector never asked for: from the store, for the baseline, or to diagnose a failing agent.
- The scoreboard already holds an answer when it is told, and counts a cell as pending as soon as it is asked for.
- No cell is evaluated twice, whatever is asked.
- A search can end at any moment, by its budget or its user, without a last `ask`.

Two members are optional. `conclude()` returns a `Conclusion` when the selector knows more than plain means; it may
be called at any time after `start`, and must change nothing. `heavy = True` moves all calls off the event loop.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from rolecast.core.messages import Action, Answer, Reward
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import Stakes
from rolecast.verdict.bounds import Bounds
from rolecast.verdict.grounds import Grounds


def _no_price(label: str) -> None:
    return None


@dataclass
class Context:
    """What a selector is told about the search.

    - `space` lists the arms, and `board` holds their rewards so far.
    - `datapoints` is how many points there are, and `order` is their shuffled order. `dataset` has the pairs
      themselves, and is empty in a replay. `points` has their tags, and says which are copies of each other.
    - `objective` is the goal with its weights and ceilings, and `baseline` is the arm that the user runs today.
      `bounds.chance(arm)` is how likely an arm is to meet the bounds of `require`.
    - `slots` is how many cells to keep pending.
    - `budget_usd` is what was left of the budget when this run began, so compare it with `board.spent_usd`.
      `resumed_usd` is what earlier runs of the search paid.
    - `rng` is the seeded random generator. Use no other, so that a replay is repeatable.
    - `hints` are rewards of earlier versions of the agent. They may guide the search, but are not results.
    - `price_of(label)` gives a candidate's list prices, in dollars for a million input and output tokens.

    `stakes` and `grounds` are for rolecast's own proofs.
    """

    space: Space
    datapoints: int
    objective: Objective = field(default_factory=Objective)
    slots: int = 20
    budget_usd: float | None = None
    seed: int = 0
    hints: Sequence[Reward] = ()
    price_of: Callable[[str], tuple[float, float] | None] = _no_price
    dataset: Sequence[tuple[Any, Any]] = ()
    baseline: int | None = None
    resumed_usd: float = 0.0
    points: Points = field(default_factory=lambda: Points(()))
    stakes: Stakes | None = None
    grounds: Grounds = field(default_factory=Grounds)
    bounds: Bounds = field(init=False)
    board: Scoreboard = field(init=False)
    rng: random.Random = field(init=False)
    order: Sequence[int] = field(init=False)

    def __post_init__(self) -> None:
        self.board = Scoreboard(self.objective)
        self.points = self.points if self.points.keys else Points.numbered(self.datapoints, self.seed)
        self.bounds = Bounds(self.board, self.points)
        self.rng = random.Random(self.seed)
        self.order = self.rng.sample(range(self.datapoints), self.datapoints)

    def lead_with(self, points: Sequence[int]) -> None:
        """Put these datapoints first in `order`, so that a method's cells are those that a proof reads first."""
        self.order = list(dict.fromkeys([*points, *self.order]))

    @property
    def free(self) -> int:
        """How many more cells would fill the slots."""
        return max(0, self.slots - self.board.pending)


@runtime_checkable
class Selector(Protocol):
    """Decides what to evaluate next."""

    def start(self, context: Context) -> None:
        """Begin a search, forgetting any earlier one. Raise `ConfigError` if this one cannot be done."""

    def ask(self) -> Action:
        """The next thing to do."""

    def tell(self, answer: Answer) -> None:
        """Take one answer."""
