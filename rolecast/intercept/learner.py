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
_SHARE = 0.97
_SHORTEST_HOLD_S, _LONGEST_HOLD_S = 0.025, 10.0
_WINDOW_S = 1.0  # the shortest that providers count over
_FASTEST_GROWTH, _SLOWEST_GROWTH = 2.0, 0.008  # of the rate, in a window; each refusal slows it
_NOISE_LASTS_S = 120.0


@dataclass(frozen=True, slots=True)
class Sent:
    """One request: when it left, and how many left before it."""

    at: float
    number: int


@dataclass(frozen=True, slots=True)
class _Opening:
    """A moment when the way opened, the requests sent and accepted before it, and the rate chosen then."""

    at: float
    sent: int
    accepted: int
    rate: float = 0.0


class Learner:
    """`rate` is in requests a second, and infinite until a call is refused."""

    def __init__(self) -> None:
        self.rate = math.inf
        self._sent = self._refused = self._heeded_from = 0
        self._start = _Opening(-math.inf, 0, 0)
        self._next_at = self._last_at = -math.inf
        self._idle_s = 0.0  # time with nothing to send, which `_Opening.at` leaves out
        self._openings: deque[_Opening] = deque(maxlen=64)
        self._closed_at: float | None = None
        self._probe: Sent | None = None
        self._failed_probes = 0
        self._round_trip_s = self._calm_s = 0.0
        self._window_s = _WINDOW_S
        self._growth = _SLOWEST_GROWTH
        self._peak: _Opening | None = None  # since which every new rate has been lower
        self._noise = self._noise_until = self._excess = 0.0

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
        if self._closed_at is not None:
            self._probe = sent
        elif self.rate < math.inf:
            idle_s = max(0.0, now - self._next_at - 0.1 - 2 * self._round_trip_s)
            self._idle_s += idle_s
            self._grow(now - self._last_at - idle_s)  # only a rate that is in use is being tested
            self._next_at = max(self._next_at, now - CATCH_UP_S) + 1 / self.rate
        else:
            if now - self._last_at > _WINDOW_S:
                self._start = self._mark(sent)
            ramp_s = _RAMP_DOUBLING_S * math.log2((self._sent - self._start.sent + 2) / _FIRST_BURST)
            self._next_at = self._start.at + self._idle_s + ramp_s
        self._sent, self._last_at = self._sent + 1, now
        self._excess = max(0.0, self._excess - self._noise)
        return sent

    def refuse(self, sent: Sent, now: float, retry_after_s: float | None) -> None:
        """The provider refused a request."""
        self._round_trip_s += (0.3 if self._round_trip_s else 1) * (now - sent.at - self._round_trip_s)
        if now > self._noise_until:
            self._noise = 0.0
        elif self._excess < 8:
            self._excess += 1
            return
        self._refused += 1
        if sent.number < self._heeded_from:
            return
        if self._closed_at is None:
            self._closed_at, self._failed_probes = sent.at, 0
        else:
            self._failed_probes += 1
        self._probe, self._heeded_from = None, self._sent
        hold_s = max(_SHORTEST_HOLD_S, 1 / self.rate, now - self._closed_at)
        # The likeliest moment for a window to open is one window after it last did.
        due_s = (self._openings[-1] if self._openings else self._start).at + self._idle_s + self._window_s - now
        if self._failed_probes >= 2 and 0 < due_s < 2 * hold_s:
            hold_s = due_s + 0.01
        if retry_after_s and retry_after_s % 1 and self._failed_probes:
            hold_s = retry_after_s
        elif retry_after_s and retry_after_s > 1 and self._failed_probes >= 3:
            hold_s = retry_after_s - 0.5  # a whole number has been rounded up
        self._next_at = now + min(hold_s, _LONGEST_HOLD_S)

    def forget(self) -> None:
        """The limit has become known by other means, which explains the refusals so far."""
        self.rate, self._closed_at, self._probe, self._next_at = math.inf, None, None, -math.inf
        self._heeded_from = self._sent
        self._openings.clear()
        self._peak = None

    def _mark(self, sent: Sent, rate: float = 0.0) -> _Opening:
        return _Opening(sent.at - self._idle_s, sent.number, sent.number - self._refused, rate)

    def _open(self, probe: Sent) -> None:
        assert self._closed_at is not None
        here, shut_s = self._mark(probe), probe.at - self._closed_at
        last = self._openings[-1] if self._openings else self._start
        windowed = self._failed_probes >= 3 and shut_s > 0.25 * _WINDOW_S
        if windowed and shut_s > 2 * self._window_s:
            self._window_s = min(60.0, here.at - last.at)
        far = [opening for opening in self._openings if here.at - opening.at >= 0.9 * self._window_s]
        if not self._openings and not windowed:
            # The first count includes whatever had been saved up, so unless it spans a window it is only a guess.
            accepted, span_s = max(1, here.accepted - last.accepted), here.at - last.at
            rate = max(accepted / max(span_s, _WINDOW_S), min(accepted / span_s, 0.5 / shut_s))
            self._growth = _FASTEST_GROWTH
        elif far or not self._openings or self._growth > _SLOWEST_GROWTH:
            since = far[-1] if far else self._openings[0] if self._openings else last
            if not windowed and self._growth > _SLOWEST_GROWTH and here.accepted - last.accepted >= 8:
                since = last
            rate = _SHARE * max(1, here.accepted - since.accepted) / (here.at - since.at)
            self._growth = _SLOWEST_GROWTH if windowed else max(_SLOWEST_GROWTH, self._growth / 4)
        else:
            rate = last.rate  # a sliding window that is still letting go of the first burst
        here = self._mark(probe, rate)
        if rate > last.rate or self._peak is None:
            self._peak = here
        elif self._is_noise(self._peak, here):
            share = 1 - (here.accepted - self._peak.accepted) / (here.sent - self._peak.sent)
            self._noise, self._noise_until = min(0.9, self._noise + 1.5 * share + 0.01), probe.at + _NOISE_LASTS_S
            here = self._peak = self._mark(probe, self._peak.rate)
            self._growth = _FASTEST_GROWTH
            self._openings.clear()
        self._openings.append(here)
        self.rate, self._closed_at, self._probe, self._calm_s = here.rate, None, None, 0.0
        self._next_at = probe.at + 1 / self.rate

    def _is_noise(self, peak: _Opening, here: _Opening) -> bool:
        """Refusals that go on while the rate falls and falls are not caused by it, and must not drive it to zero."""
        cuts = sum(opening.at > peak.at for opening in self._openings)
        return cuts >= 4 and here.at - peak.at > 2.5 * self._window_s and here.rate < 0.8 * peak.rate

    def _grow(self, seconds: float) -> None:
        self._calm_s += seconds
        base = self._openings[-1].rate
        windows = self._calm_s / self._window_s
        self.rate = base * (math.exp(min(20.0, self._growth * windows)) + (windows / 15) ** 4)
