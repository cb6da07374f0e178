"""Asking for, waiting on and summing up a block of cells, for selectors that are written as generators of actions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rolecast.core.messages import Evaluate, Wait
from rolecast.core.scoreboard import Scoreboard

_CELLS_PER_ASK = 5_000


def in_waves(arms: Sequence[int], points: Sequence[int]) -> Iterator[Evaluate]:
    """Datapoint by datapoint, so that a search that is cut short has seen all of `arms` on the same data."""
    step = max(1, _CELLS_PER_ASK // max(1, len(arms)))
    for first in range(0, len(points), step):
        for arm in range(0, len(arms), _CELLS_PER_ASK):
            yield Evaluate(arms[arm : arm + _CELLS_PER_ASK], points[first : first + step])


def evaluate(board: Scoreboard, arms: Sequence[int], points: Sequence[int]) -> Iterator[Evaluate | Wait]:
    """Ask for these cells, and wait until all are answered. Each is passed once, so a wait takes constant time."""
    yield from in_waves(arms, points)
    for arm in arms:
        tally = board[arm]
        for point in points:
            while point not in tally.rewards and point not in tally.skipped:
                # A cell that is not pending either was still being withdrawn when it was asked for.
                yield Wait() if point in tally.pending else Evaluate((arm,), points)


def restricted(board: Scoreboard, arms: Sequence[int], points: Sequence[int]) -> Scoreboard:
    """The scoreboard of just these cells, added in this order, so that it is the same whenever they arrived."""
    part = Scoreboard(board.objective)
    for arm in arms:
        rewards = board[arm].rewards
        for point in points:
            if point in rewards:
                part.record(rewards[point])
    return part
