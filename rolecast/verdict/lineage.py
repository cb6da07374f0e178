"""Carries a proof's stakes (see `core.stakes`) from earlier searches into one whose candidates or rows differ.

Otherwise, adding a candidate or a row would test the same scores again with a new 5 % chance of error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rolecast.core.points import Points
from rolecast.core.space import Space
from rolecast.core.stakes import Blanket, Stake, Stakes


@dataclass(frozen=True, slots=True)
class Ancestor:
    """An earlier search for the same claim, with the keys that name its candidates, by role, and its datapoints."""

    stakes: Stakes
    candidates: Mapping[str, Sequence[str]]
    datapoints: Sequence[str]


def inherit(candidates: Mapping[str, Sequence[str]], points: Points, ancestors: Sequence[Ancestor]) -> Stakes:
    """The stakes that a search starts with. Its one or more `ancestors` come in the order in which they last ran.

    Rows keep the order that they had, and new ones follow, so each test carries on where it was.
    """
    order = inherited_order(points, ancestors)
    position = {point: place for place, point in enumerate(order)}
    space = Space(candidates)
    blankets: dict[float, Blanket] = {}
    placed: dict[tuple[float, int], Stake] = {}
    screened = ""
    for old, rows in zip(ancestors, _orders(points, ancestors), strict=True):
        for blanket in old.stakes.blankets:
            covered = _covered(blanket, old.candidates, candidates)
            if copy := blankets.get(blanket.left):  # each ancestor knows of it only for its own candidates
                covered = tuple(tuple(sorted({*a, *b})) for a, b in zip(covered, copy.candidates, strict=True))
            blankets[blanket.left] = replace(blanket, candidates=covered)
        for stake in old.stakes.placed:
            keys = Space(old.candidates).models(stake.arm)
            if all(key in candidates[role] for role, key in keys.items()):
                start = max((position[point] + 1 for point in rows[: stake.start] if point is not None), default=0)
                moved = replace(stake, arm=space.find(keys), start=start)
                placed.setdefault((stake.left, moved.arm), moved)
        if all(set(keys) <= set(old.candidates[role]) for role, keys in candidates.items()):
            screened = old.stakes.screened
    left = min(old.stakes.left for old in ancestors)
    return Stakes(order, left, tuple(blankets.values()), tuple(placed.values()), screened, ancestors[-1].stakes.purse)


def inherited_order(points: Points, ancestors: Sequence[Ancestor]) -> tuple[int, ...]:
    """The rows that `ancestors` had, in their order, and then the rest. No score has a part in it."""
    known = [[point for point in order if point is not None] for order in _orders(points, ancestors)]
    known.sort(key=len, reverse=True)  # a run on a few of the rows must not reorder the rest
    return tuple(dict.fromkeys(point for rows in (*known, points.order) for point in rows))


def _orders(points: Points, ancestors: Sequence[Ancestor]) -> list[list[int | None]]:
    here = {points.keys[point]: point for point in points.order}
    return [[here.get(old.datapoints[point]) for point in old.stakes.order] for old in ancestors]


def _covered(
    blanket: Blanket, before: Mapping[str, Sequence[str]], now: Mapping[str, Sequence[str]]
) -> tuple[tuple[int, ...], ...]:
    kept = {
        role: {keys[position] for position in positions}
        for (role, keys), positions in zip(before.items(), blanket.candidates, strict=True)
    }
    return tuple(
        tuple(position for position, key in enumerate(keys) if key in kept[role]) for role, keys in now.items()
    )
