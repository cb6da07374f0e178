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
_SHORTEST_HOLD_S, _LONGEST_HOLD_S = 0.025, 15.0
_USUAL_WINDOWS_S = (1.0, 10.0, 60.0)
_WINDOW_S = _USUAL_WINDOWS_S[0]
_FASTEST_GROWTH, _SLOWEST_GROWTH = 2.0, 0.008  # of the rate, in a window; each refusal slows it
_NOISE_LASTS_S, _NOISE_SLACK = 120.0, 12


@dataclass(frozen=True, slots=True)
class Sent:
    """One request: when it left, and how many left before it."""

    at: float
    number: int


@dataclass(slots=True)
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
        self._undo: tuple[float, float, float, float, _Opening | None] | None = None
        self._noise = self._noise_until = 0.0  # the share of refusals that is overlooked, and until when
        self._excess = 0.0  # recent refusals beyond that share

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
        elif self._excess < _NOISE_SLACK:
            self._excess += 1
            return
        self._refused += 1
        for opening in self._openings:
            opening.accepted -= sent.number < opening.sent
        if sent.number < self._heeded_from:
            return
        if self._undo and self._closed_at is None and self._openings and sent.number == self._openings[-1].sent:
            # The probe was refused after all, so the way never opened.
            self._closed_at, self.rate, self._growth, self._window_s, self._peak = self._undo
            self._openings.pop()
        if self._closed_at is None:
            self._closed_at, self._failed_probes = sent.at, 0
        else:
            self._failed_probes += 1
        self._probe, self._heeded_from = None, self._sent
        self._next_at = now + self._hold_s(now - self._closed_at, now, retry_after_s)

    def forget(self) -> None:
        """The limit has become known by other means, which explains the refusals so far."""
        self.rate, self._closed_at, self._probe, self._next_at = math.inf, None, None, -math.inf
        self._heeded_from = self._sent
        self._openings.clear()
        self._peak = None

    def _mark(self, sent: Sent, rate: float = 0.0) -> _Opening:
        return _Opening(sent.at - self._idle_s, sent.number, sent.number - self._refused, rate)

    def _hold_s(self, shut_s: float, now: float, retry_after_s: float | None) -> float:
        """The time until the next probe. The first ignores `retry_after_s`, which may concern one call alone."""
        hold_s = min(_LONGEST_HOLD_S, max(_SHORTEST_HOLD_S, 1 / self.rate, shut_s))
        if retry_after_s and self._failed_probes:
            if retry_after_s % 1:
                return min(_LONGEST_HOLD_S, retry_after_s)
            # A whole number has been rounded up.
            hold_s = min(_LONGEST_HOLD_S, retry_after_s - 0.5 if self._failed_probes >= 3 else hold_s, retry_after_s)
        # A window is likeliest to open a round length of time after it last did.
        open_s = now - self._idle_s - (self._openings[-1] if self._openings else self._start).at
        due_s = next((window_s - open_s for window_s in _USUAL_WINDOWS_S if window_s > open_s), math.inf)
        return due_s + 0.01 if self._failed_probes >= 2 and due_s < 2 * hold_s else hold_s

    def _open(self, probe: Sent) -> None:
        assert self._closed_at is not None
        self._undo = self._closed_at, self.rate, self._growth, self._window_s, self._peak
        last = self._openings[-1] if self._openings else self._start
        here = self._mark(probe, self._estimate(last, self._mark(probe), probe.at - self._closed_at))
        if here.rate > last.rate or self._peak is None:
            self._peak = here
        elif self._is_noise(self._peak, here):
            sent = here.sent - self._peak.sent
            refused = max(0, sent - (here.accepted - self._peak.accepted))
            generous = (1.25 * refused + 3 * math.sqrt(refused)) / sent
            self._noise, self._noise_until = min(0.9, self._noise + generous), probe.at + _NOISE_LASTS_S
            here = self._peak = self._mark(probe, self._peak.rate)
            self._growth, self._undo = _FASTEST_GROWTH, None
            self._openings.clear()
        self._openings.append(here)
        self.rate, self._closed_at, self._probe, self._calm_s = here.rate, None, None, 0.0
        self._next_at = probe.at + 1 / self.rate

    def _estimate(self, last: _Opening, here: _Opening, shut_s: float) -> float:
        """The rate to go on at. It also sets how fast that grows: the surer the estimate, the slower."""
        windowed = self._failed_probes >= 3 and shut_s > 0.25 * _WINDOW_S
        if windowed and shut_s > 2 * self._window_s:
            self._window_s = min(_USUAL_WINDOWS_S[-1], here.at - last.at)
        accepted, span_s = max(1, here.accepted - last.accepted), here.at - last.at
        if not self._openings:
            self._growth = _SLOWEST_GROWTH if windowed else _FASTEST_GROWTH
            if windowed:
                return _SHARE * accepted / span_s
            # A bucket's first count includes whatever it had saved up, so this is only a guess.
            return max(accepted / max(span_s, _WINDOW_S), min(accepted / span_s, 0.5 / shut_s))
        searching = self._growth > _SLOWEST_GROWTH
        far = [opening for opening in self._openings if here.at - opening.at >= 0.9 * self._window_s]
        if not far and not searching:
            return last.rate  # a sliding window is still letting go of the first burst
        if not far and accepted < 8:
            return 0.8 * last.rate  # too few to measure by
        since = last if searching and not windowed and accepted >= 8 else far[-1] if far else self._openings[0]
        rate = _SHARE * max(1, here.accepted - since.accepted) / (here.at - since.at)
        if rate < 0.8 * last.rate and not searching:  # a pause on our own side looks the same, so look again soon
            self._growth = _FASTEST_GROWTH / 4
        elif rate > 1.2 * last.rate and here.at - last.at > 2 * self._window_s:  # the limit has risen, perhaps by more
            self._growth = max(self._growth, _FASTEST_GROWTH / 16)
        elif windowed or rate < 1.2 * last.rate:
            self._growth = _SLOWEST_GROWTH if windowed else max(_SLOWEST_GROWTH, self._growth / 4)
        return rate

    def _is_noise(self, peak: _Opening, here: _Opening) -> bool:
        """Refusals that go on while the rate falls and falls are not caused by it, and must not drive it to zero."""
        later = [opening for opening in self._openings if opening.at > (peak.at + here.at) / 2]
        long_enough = len(later) >= 3 and here.at - peak.at > 3 * self._window_s
        return long_enough and here.rate < 0.9 * later[0].rate < 0.81 * peak.rate

    def _grow(self, seconds: float) -> None:
        self._calm_s += seconds
        base = self._openings[-1].rate
        windows = self._calm_s / max(self._window_s, 8 / base)  # a slow rate takes longer to put to the test
        self.rate = base * (math.exp(min(20.0, self._growth * windows)) + (windows / 15) ** 4)
