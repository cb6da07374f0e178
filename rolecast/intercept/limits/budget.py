"""The cap on a search's spend. It says go, wait or no; it never sleeps, and is safe from any thread.

A call is sent only if the money spent, the calls in flight and itself all fit under the cap.
"""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

EXHAUSTED = "The budget cannot pay for more. Raise budget_usd and run the search again to carry on."

_MARGIN = 1.25  # over the dearest seen, since the next may be dearer still
_GUESSED_TOKENS = 2_000


@dataclass(frozen=True, slots=True)
class Reservation:
    """Money set aside for one call."""

    model: str
    usd: float
    floor_usd: float


@dataclass(slots=True)
class _History:
    """`dearest_usd` is the most that one has cost, and `floor_usd` the largest prompt so far.

    `unknown` calls gave no usage. Each counts against the cap as the dearest, or as `guess_usd` until one finishes.
    """

    finished: int = 0
    running: int = 0
    dearest_usd: float = 0.0
    floor_usd: float = 0.0
    unknown: int = 0
    guess_usd: float = 0.0


def guess_usd(rates: tuple[float, float] | None, input_tokens: int = _GUESSED_TOKENS) -> float:
    """What a call may have cost, when none to its model has ever finished."""
    return (input_tokens * rates[0] + _GUESSED_TOKENS * rates[1]) / 1e6 if rates else 0.0


class Budget:
    """With `cap_usd=None` it only counts. `spent_usd` includes what earlier runs of the search paid."""

    def __init__(self, cap_usd: float | None, spent_usd: float = 0.0) -> None:
        self.cap_usd, self.spent_usd = cap_usd, spent_usd
        self._lock = threading.Lock()
        self._reserved_usd = 0.0
        self.calls_in_flight = 0
        self._models: defaultdict[str, _History] = defaultdict(_History)

    def resume(
        self, spent_usd: float, dearest_usd: Mapping[str, float], unknown: Mapping[str, tuple[int, float]]
    ) -> None:
        """Start from earlier runs: their spend, their dearest call to each model, and their calls of unknown cost.

        `unknown` has, for each model, how many those are and a `guess_usd`.
        """
        with self._lock:
            self.spent_usd = spent_usd
            for model, usd in dearest_usd.items():
                self._models[model] = _History(finished=1, dearest_usd=usd)
            for model, (count, guess) in unknown.items():
                self._models[model].unknown, self._models[model].guess_usd = count, guess

    def reserve(
        self, model: str, floor_usd: float, *, urgent: bool = False
    ) -> Reservation | Literal["wait", "exhausted"]:
        """Ask to send a call whose prompt alone is thought to cost `floor_usd`.

        A model gets no more calls in flight than it has finished, so the first runs alone and the pace doubles.
        An `urgent` call is one that those in flight cannot end without, so it is never told to wait.
        """
        with self._lock:
            seen = self._models[model]
            usd = _MARGIN * (seen.dearest_usd + max(0.0, floor_usd - seen.floor_usd))
            if self.cap_usd is not None:
                fits = self._reserved_usd + usd <= self._left()
                if usd > self._left() or (urgent and not fits):
                    return "exhausted"
                if not urgent and (not fits or self._too_early(seen)):
                    return "wait"
            seen.running += 1
            self.calls_in_flight += 1
            self._reserved_usd += usd
            return Reservation(model, usd, floor_usd)

    def settle(self, reservation: Reservation, usd: float | None, guess: float = 0.0) -> None:
        """End a call that the provider got. With `usd=None`, its cost is unknown, and `guess` is a `guess_usd`."""
        with self._lock:
            seen = self._end(reservation)
            if usd is None:
                seen.unknown += 1
                seen.guess_usd = max(seen.guess_usd, guess)
                return
            self.spent_usd += usd
            seen.finished += 1
            seen.dearest_usd = max(seen.dearest_usd, usd)
            seen.floor_usd = max(seen.floor_usd, reservation.floor_usd)

    def release(self, reservation: Reservation) -> None:
        """End a call that cost nothing: it was refused, or never sent."""
        with self._lock:
            self._end(reservation)

    def add(self, usd: float) -> None:
        """Count money that was spent with no reservation."""
        with self._lock:
            self.spent_usd += usd

    @property
    def left_usd(self) -> float:
        """The cap, less what is spent and what calls of unknown cost may have spent."""
        with self._lock:
            return self._left()

    def _left(self) -> float:
        if self.cap_usd is None:
            return math.inf
        doubtful = (m.unknown * (m.dearest_usd if m.finished else m.guess_usd) for m in self._models.values())
        return self.cap_usd - self.spent_usd - sum(doubtful)

    def _too_early(self, seen: _History) -> bool:
        if seen.finished:
            return seen.running >= seen.finished
        return any(other.running and not other.finished for other in self._models.values())

    def _end(self, reservation: Reservation) -> _History:
        seen = self._models[reservation.model]
        seen.running -= 1
        self.calls_in_flight -= 1
        self._reserved_usd = self._reserved_usd - reservation.usd if self.calls_in_flight else 0.0
        return seen
