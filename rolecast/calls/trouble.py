"""What a search's calls have met at their providers, as the meter tells it to the actors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rolecast.core.calls import Purpose


class Route(NamedTuple):
    """A model on a host, under one account. `account` tells credentials apart, and gives none of them back."""

    host: str
    model: str
    account: bytes = b""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why an evaluation got no reply from `model`.

    A `lasting` one holds for every call on that route. Otherwise the request was rejected, and only other inputs can
    show whether the fault is the candidate's.
    """

    model: str
    role: str | None
    purpose: Purpose
    cause: str
    lasting: bool


@dataclass(frozen=True, slots=True)
class Trouble:
    """The routes that hold work up at one moment.

    Calls queue for the rate limit of a `slow` route, or have begun to fail on it. On one that is `down`, all fail.
    `queued` and `failing` count, by arm, the evaluations that stand still for each of the two reasons.
    """

    slow: frozenset[Route] = frozenset()
    down: frozenset[Route] = frozenset()
    queued: Mapping[int, int] = field(default_factory=dict)
    failing: Mapping[int, int] = field(default_factory=dict)
