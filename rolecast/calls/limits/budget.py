"""The cap on a search's spend. It says go, wait or no, and never sleeps. It is changed under the meter's lock.

Every call in flight but one is held at the most that it can cost, so the bill passes the cap by at most that one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rolecast.core.affordable import Costs

ASSUMED_OUTPUT_TOKENS = 16_384  # the most that gpt-4o can write; few replies of any model are longer
_GUESSED_TOKENS = 2_000


@dataclass(frozen=True, slots=True)
class Quote:
    """A call's price before it is made: about what its prompt costs, and the most that the whole can."""

    model: str
    prompt_usd: float
    worst_usd: float


@dataclass(frozen=True, slots=True)
class Reservation:
    """Money set aside for one call. It is `short` if that is only the call's likely cost."""

    quote: Quote
    usd: float
    likely_usd: float
    short: bool


@dataclass(slots=True)
class _Record(Costs):
    """One model's calls. `excess_usd` is the most by which one has cost more than its request showed."""

    running: int = 0
    answered: bool = False
    longest_prompt_usd: float = 0.0
    excess_usd: float = 0.0


def guess_usd(rates: tuple[float, float] | None, input_tokens: int = _GUESSED_TOKENS) -> float:
    """What a call may have cost, when nothing bounds it and none to its model has ever finished."""
    return (input_tokens * rates[0] + _GUESSED_TOKENS * rates[1]) / 1e6 if rates else 0.0


class Budget:
    """With `cap_usd=None` it only counts. `spent_usd` includes what earlier runs of the search paid."""

    def __init__(self, cap_usd: float | None, spent_usd: float = 0.0) -> None:
        self.cap_usd = cap_usd
        self.spent_usd = spent_usd
        self._doubtful_usd = 0.0
        self._reserved_usd = 0.0
        self._likely_usd = 0.0
        self._running = 0
        self._short = 0
        self._models: defaultdict[str, _Record] = defaultdict(_Record)

    def resume(self, spent_usd: float, dearest_usd: Mapping[str, float], doubtful_usd: float) -> None:
        """Start from earlier runs: their spend, their dearest call to each model, and what more they may have cost."""
        self.spent_usd = spent_usd
        self._doubtful_usd = doubtful_usd
        for model, usd in dearest_usd.items():
            self._models[model] = record = _Record()
            record.add(usd)

    @property
    def left_usd(self) -> float:
        """The cap, less what is spent and what calls of unknown cost may have spent. Any thread may read it."""
        return math.inf if self.cap_usd is None else self.cap_usd - self.spent_usd - self._doubtful_usd

    def reserve(self, quote: Quote, *, urgent: bool = False) -> Reservation | Literal["wait", "never"]:
        """Ask to send a call under a cap. One whose likely cost is more than is left can never be sent.

        An `urgent` call is one that those in flight cannot end without, so it is never told to wait.
        """
        assert self.cap_usd is not None
        record = self._models[quote.model]
        left_usd = self.left_usd
        worst_usd = quote.worst_usd + record.excess_usd
        longer_usd = max(0.0, quote.prompt_usd - record.longest_prompt_usd) if record.answered else 0.0
        likely_usd = min(worst_usd, max(quote.prompt_usd, record.needed_usd(self.cap_usd) + longer_usd))
        if likely_usd > max(0.0, left_usd) or (worst_usd and left_usd <= 0):
            return "never"
        short = worst_usd > 0 and self._reserved_usd + worst_usd > left_usd
        if urgent and short and self._likely_usd + likely_usd > left_usd:
            return "never"
        untried = record.running and not record.answered  # only a reply shows what the server adds to a prompt
        # One call at a time may be held at less than its worst, and only if no wait would make room for that.
        excused = worst_usd > left_usd and not self._short and self._reserved_usd + likely_usd <= left_usd
        if not urgent and (untried or (short and not excused)):
            return "wait"
        reservation = Reservation(quote, likely_usd if short else worst_usd, likely_usd, short)
        self._hold(reservation, 1)
        return reservation

    def is_full_for(self, quote: Quote) -> bool:
        """Whether this call and those in flight could together cost more than is left."""
        return self._reserved_usd + quote.worst_usd > self.left_usd

    def settle(self, reservation: Reservation, usd: float, hidden_usd: float = 0.0) -> None:
        """End a call whose cost is known. `hidden_usd` of that was for input beyond all that its request showed."""
        quote = reservation.quote
        self.release(reservation)
        self.spent_usd += usd
        record = self._models[quote.model]
        record.add(usd)
        record.answered = True
        record.longest_prompt_usd = max(record.longest_prompt_usd, quote.prompt_usd)
        record.excess_usd = max(record.excess_usd, hidden_usd, usd - quote.worst_usd)

    def write_off(self, reservation: Reservation, known_usd: float, guess_usd: float | None) -> float:
        """End a call whose cost is not all known, and return what more is held against the cap for it.

        It is taken at its worst, or with a `guess_usd` at the dearest call to its model, if there has been one.
        """
        record = self._models[reservation.quote.model]
        usd = reservation.quote.worst_usd + record.excess_usd
        if guess_usd is not None:
            usd = min(usd, record.dearest_usd if record.count else guess_usd)
            record.answered = True  # or a model whose streams are all dropped early would never have two in flight
        self.release(reservation)
        self.spent_usd += known_usd
        self._doubtful_usd += (doubtful_usd := max(0.0, usd - known_usd))
        return doubtful_usd

    def release(self, reservation: Reservation) -> None:
        """End a call that cost nothing: it was refused, or never sent."""
        self._hold(reservation, -1)
        if not self._running:  # rounding must not pile up
            self._reserved_usd = self._likely_usd = 0.0

    def add(self, usd: float) -> None:
        """Count money that was spent with no reservation."""
        self.spent_usd += usd

    def _hold(self, reservation: Reservation, sign: int) -> None:
        self._models[reservation.quote.model].running += sign
        self._running += sign
        self._short += sign * reservation.short
        self._reserved_usd += sign * reservation.usd
        self._likely_usd += sign * reservation.likely_usd
