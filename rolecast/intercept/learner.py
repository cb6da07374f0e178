"""Finds a rate limit that the provider tells only by refusing calls.

A refusal closes the way, and single probes, ever further apart, find when it opens again. At each such moment the
provider's allowance has just run out, so the calls accepted between two of them measure its rate, whether it keeps a
bucket or a window. Calls then go a little under that rate, and creep up until the next refusal.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from rolecast.intercept.pace import CATCH_UP_S

_FIRST_BURST = 4
_RAMP_DOUBLING_S = 0.07  # a refusal comes back sooner than an answer, so a short ramp keeps most calls from one
_SHARE = 0.96
_SHORTEST_HOLD_S, _LONGEST_HOLD_S = 0.02, 5.0
_SEARCH_DOUBLING_S = 0.25
_WINDOW_S = 1.0  # the shortest that providers count over


@dataclass(slots=True)
class Sent:
    """One request: when it left, and how many left before it."""

    at: float
    number: int


@dataclass(frozen=True, slots=True)
class _Opening:
    at: float
    accepted: int
    sent: int


class Learner:
    """`rate` is in requests a second, and infinite until a call is refused."""

    def __init__(self) -> None:
        self.rate = math.inf
        self._sent = self._refused = 0
        self._first_at = self._next_at = self._last_at = -math.inf
        self._openings: deque[_Opening] = deque(maxlen=16)
        self._closed_at: float | None = None
        self._probe: Sent | None = None
        self._failed_probes = self._heeded_from = 0
        self._round_trip_s = 0.0
        self._searching = False
        self._base = self._calm_s = 0.0
        self._period_s = _WINDOW_S

    def next_at(self, now: float) -> float:
        """When the next request may leave."""
        if self._probe is not None:
            # An answer may take minutes, so a probe that is not refused promptly is taken as accepted.
            if now < (verdict_at := self._probe.at + 0.005 + 1.5 * self._round_trip_s):
                return verdict_at
            self._open(self._probe)
        return self._next_at

    def send(self, now: float) -> Sent:
        """Count a request that leaves now."""
        sent = Sent(now, self._sent)
        self._sent += 1
        if not sent.number:
            self._first_at = now
        if self._closed_at is not None:
            self._probe = sent
        elif self.rate < math.inf:
            if now - self._next_at < 0.1 + 1 / self.rate:  # only a rate that is being used is being tested
                self._grow(now - self._last_at)
            self._next_at = max(self._next_at, now - CATCH_UP_S) + 1 / self.rate
        else:
            self._next_at = self._first_at + _RAMP_DOUBLING_S * math.log2((self._sent + 1) / _FIRST_BURST)
        self._last_at = now
        return sent

    def refuse(self, sent: Sent, now: float, retry_after_s: float | None) -> None:
        """The provider refused a request."""
        self._refused += 1
        self._round_trip_s += (0.3 if self._round_trip_s else 1) * (now - sent.at - self._round_trip_s)
        if sent.number < self._heeded_from:
            return
        if self._closed_at is None:
            self._closed_at, self._failed_probes = sent.at, 0
        else:
            self._failed_probes += 1
        self._probe, self._heeded_from = None, self._sent
        hold_s = min(_LONGEST_HOLD_S, max(_SHORTEST_HOLD_S, 0.5 / self.rate, now - self._closed_at))
        self._next_at = now + hold_s

    def forget(self) -> None:
        """The limit has become known by other means, which explains the refusals so far."""
        self.rate, self._closed_at, self._probe, self._next_at = math.inf, None, None, -math.inf
        self._heeded_from = self._sent
        self._openings.clear()

    def _open(self, probe: Sent) -> None:
        assert self._closed_at is not None
        here = _Opening(probe.at, probe.number - self._refused, probe.number)
        since = self._openings[-1] if self._openings else _Opening(self._first_at, 0, 0)
        self.rate = self._base = _SHARE * max(1, here.accepted - since.accepted) / max(0.01, here.at - since.at)
        self._openings.append(here)
        self._closed_at, self._probe, self._calm_s = None, None, 0.0
        self._next_at = probe.at + 1 / self.rate

    def _grow(self, seconds: float) -> None:
        self._calm_s += seconds
        periods = self._calm_s / self._period_s
        self.rate = self._base * (1 + 0.01 * periods + (periods / 10) ** 4)
