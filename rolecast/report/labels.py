"""Places a plot's numbers so that each can be read, and cannot be taken for another point's. Lengths are in points."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Spot = tuple[float, float]

_BESIDE = 11.0
_RADII = (_BESIDE, 20.0, 29.0, 40.0, 54.0, 70.0)
_DIRECTIONS = [(math.cos(turn), math.sin(turn)) for turn in (math.tau * (i + 0.5) / 12 for i in range(12))]
_DIGIT, _HEIGHT, _MARKER = 6.5, 10.0, 4.5  # of a bold 9-point number, and the radius of a point
_CLEARLY_NEARER = 1.7
# Penalties, in points of distance that it is worth going to avoid each.
_UNREADABLE, _HIDES_A_NUMBERED, _HIDES_ANOTHER, _CROSSES = 1_000, 100, 8, 15


@dataclass(frozen=True, slots=True)
class Label:
    """Its centre. It is `tied` to its point by a line unless that point is beside it, and by far the nearest."""

    at: Spot
    tied: bool


def place(numbered: Mapping[int, Spot], others: Sequence[Spot], corners: tuple[Spot, Spot]) -> dict[int, Label]:
    """A label for each of `numbered`, inside the lower left and upper right `corners`. The first choose first."""
    (left, bottom), (right, top) = corners
    labels: dict[int, Label] = {}
    for number, spot in numbered.items():
        half = _DIGIT * len(str(number)) / 2
        rivals = [(other, _HIDES_A_NUMBERED) for each, other in numbered.items() if each != number]
        rivals += [(other, _HIDES_ANOTHER) for other in others]
        rivals = [rival for rival in rivals if math.dist(rival[0], spot) < 2 * _RADII[-1]]
        options: list[tuple[float, Spot, bool]] = []
        for radius in _RADII:
            if options and min(options)[0] < radius:
                break
            for dx, dy in _DIRECTIONS:
                x, y = at = spot[0] + (radius + half - _DIGIT / 2) * dx, spot[1] + radius * dy
                is_alone = all(math.dist(at, other) > _CLEARLY_NEARER * math.dist(at, spot) for other, _ in rivals)
                if radius == _BESIDE and not is_alone:
                    continue
                is_inside = left + half <= x <= right - half and bottom + _HEIGHT / 2 <= y <= top - _HEIGHT / 2
                cost = radius + _UNREADABLE * (not is_inside)
                for each, label in labels.items():
                    cost += _UNREADABLE * _within(at, label.at, half + _DIGIT * len(str(each)) / 2 + 3, _HEIGHT + 1)
                    cost += _CROSSES * _passes(spot, at, label.at)
                    cost += _CROSSES * (label.tied and _passes(numbered[each], label.at, at))
                for other, penalty in rivals:
                    cost += penalty * _within(at, other, half + _MARKER, _HEIGHT / 2 + _MARKER)
                    cost += _CROSSES * (penalty == _HIDES_A_NUMBERED and _passes(spot, at, other))
                options.append((cost, at, radius > _BESIDE))
        labels[number] = Label(*min(options)[1:])
    return labels


def _within(first: Spot, second: Spot, across: float, up: float) -> bool:
    return abs(first[0] - second[0]) < across and abs(first[1] - second[1]) < up


def _passes(start: Spot, end: Spot, spot: Spot) -> bool:
    """Whether the line from `start` to `end` runs through what is at `spot`."""
    return (
        math.dist(start, spot) > _MARKER and math.dist(start, spot) + math.dist(spot, end) < math.dist(start, end) + 2
    )
