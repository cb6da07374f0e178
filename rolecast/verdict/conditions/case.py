"""What each condition of a proof is given (a `Case`), and what it reports if it is not met (a `Gap`)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from rolecast.core.points import Points
from rolecast.core.results import Unmet
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import Stakes
from rolecast.verdict.betting import Prospect
from rolecast.verdict.grounds import Grounds
from rolecast.verdict.move import Move
from rolecast.verdict.proof import Proof, Test


@dataclass(frozen=True)
class Case:
    """A search as it stands. `baseline` is today's combination, which a search for `above` may lack."""

    space: Space
    board: Scoreboard
    points: Points
    grounds: Grounds
    proof: Proof
    baseline: int | None

    @classmethod
    def of(
        cls, space: Space, board: Scoreboard, points: Points, grounds: Grounds, stakes: Stakes, baseline: int | None
    ) -> Case:
        """The case, with the tests that these stakes pay for."""
        proof = Proof(space, board, points, stakes, baseline, grounds.pass_mark)
        return cls(space, board, points, grounds, proof, baseline)

    @property
    def rival(self) -> int | None:
        """The arm that the claim compares with: the baseline under `match`, and none under `above`."""
        return self.baseline if self.board.objective.goal == "match" else None

    @cached_property
    def move(self) -> Move:
        """Which arms could take the rival's place."""
        return Move(self.space, self.grounds, self.rival)

    def name(self, arm: int) -> str:
        """The arm, for a sentence."""
        return " + ".join(self.space.models(arm).values())


@dataclass(frozen=True, slots=True)
class Gap:
    """A condition that is not met. It is `final` if more rows are not expected to change that.

    Where the condition is a sequential test, `prospect` says how far that has come.
    """

    unmet: Unmet
    final: bool = False
    prospect: Prospect | None = None

    @classmethod
    def of_test(cls, unmet: Unmet, test: Test) -> Gap:
        """The gap that a test leaves until it is proven."""
        return cls(unmet, prospect=test.prospect)
