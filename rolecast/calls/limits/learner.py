"""Estimates a rate limit that the provider reveals only by refusing calls.

Every estimate is worked out afresh from the times at which the accepted and the refused requests were *sent*, so it
does not matter how late or in what order refusals come back. There are two kinds of evidence.

A long run of refusals suggests a limit per window of time, which allows as many requests as were accepted just before
the run. Scattered refusals suggest a token bucket, which refills as fast as requests are accepted between them.

Calls are sent a little below the estimated rate, which then rises: the less evidence there is, the faster. Before any
refusal, the rate grows slowly enough that the requests in flight, which could all be refused, stay few beside those
sent so far.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass, replace

from rolecast.calls.limits.pace import CATCH_UP_S

_SHARE = 0.97
_CREEP = 0.025  # a guess grows by this share in the time that its evidence spans
_FASTEST_S = 0.35  # and never by a factor of e in less than this and a round trip
_SURE_WINDOWS = 6  # the span given to a guess that is well founded
_FEW, _ENOUGH = 4, 20  # requests to measure a rate by

_FIRST_BURST, _FIRST_CALLS = 4, 100
_AT_RISK, _AT_RISK_OF_SENT, _AT_RISK_OF_WAITING = 7, 0.12, 0.15  # requests in a round trip, before any refusal
_ROUND_TRIP_S = 0.15  # assumed, unless answers come sooner
_JITTER_S = 0.02
_LONGEST_START_S, _LONGEST_PAUSE_S = 0.5, 0.3

_WINDOWS_S = (1.0, 10.0, 60.0)
_FULL_S = 0.17  # refusals in a row for this long are a full window
_SHORTEST_HOLD_S, _LONGEST_HOLD_S = 0.025, 15.0
_NOISE_LASTS_S, _NOISE_SLACK = 120.0, 12
_MOST_ACCEPTED, _MOST_REFUSED, _MOST_COMPARED = 10_000, 1000, 32


@dataclass(slots=True)  # never changed; one is made for every call, and frozen it would cost four times as much
class Sent:
    """One request: when it left, at what rate, and how long the way had gone unused by then."""

    at: float
    rate: float
    unused_s: float


@dataclass(frozen=True, slots=True)
class _Guess:
    """The rate at which refusals begin, and the time that the evidence for it spans."""

    rate: float
    span_s: float

    def after(self, calm_s: float, round_trip_s: float) -> float:
        """The rate to go at. It grows slowly, then fast: a limit that has not been met for long has probably risen."""
        calm_s = max(0.0, calm_s - round_trip_s)
        tested = calm_s / max(_JITTER_S, self.span_s)
        fastest = math.exp(min(20.0, calm_s / (_FASTEST_S + round_trip_s)))
        return _SHARE * self.rate * min(fastest, 1 + _CREEP * tested + (tested / 4) ** 4)


class Learner:
    """`rate` is in requests a second. The requests of the first `bunched_s` seem to have arrived together."""

    def __init__(self) -> None:
        self.rate, self.bunched_s, self._start_s = math.inf, 0.0, 0.0
        self._accepted: list[Sent] = []  # and those that may yet be refused
        self._refused: list[Sent] = []
        self._sent = self._answered = self._most_waiting = 0
        self._first_sent_at = self._first_answer_at = self._quickest_s = math.inf
        self._next_at = self._heeded_from = -math.inf
        self._full_at = self._spell_at = -math.inf  # when a window was last full, and when the latest refusals began
        self._round_trip_s = self._unused_s = 0.0
        self._answer_s = _ROUND_TRIP_S
        self._ramping, self._probing, self._was_refused = True, False, False
        self._window_s, self._held = _WINDOWS_S[0], 0  # and the requests that it held at the last refusal
        self._guesses: list[_Guess] = []
        self._calm_s, self._resumed = 0.0, math.inf  # the time since the last refusal, and the rate just after it
        self._noise = _Noise()

    @property
    def refused(self) -> bool:
        """Whether refusals have shown that there is a limit."""
        return bool(self._guesses)

    def next_at(self, waiting: int, in_flight: int) -> float:
        """When the next request may leave, with so many `waiting` and `in_flight`."""
        self._most_waiting = max(self._most_waiting, waiting)
        # Until a refusal, pacing only keeps the requests in flight few. It is not needed if there are few callers.
        if self._answered >= _ENOUGH and not self._was_refused and self._most_waiting + in_flight < self._at_risk():
            return -math.inf
        return self._next_at

    def send(self, now: float) -> Sent:
        """Count a request that leaves now."""
        self.rate = self._rate()
        if not self._was_refused:  # it may not have been paced
            self._next_at = min(self._next_at, now)
        due = max(self._next_at, now - max(CATCH_UP_S, 0.0 if self._guesses else (_FIRST_BURST - 1) / self.rate))
        if self._sent:
            self._unused_s += due - self._next_at
        if due - self._next_at < 1 / self.rate:  # only a rate that is in use is being tested
            self._calm_s += 1 / self.rate
        self._sent, self._first_sent_at = self._sent + 1, min(self._first_sent_at, now)
        self._accepted.append(sent := Sent(now, self.rate, self._unused_s))
        if len(self._accepted) > 2 * _MOST_ACCEPTED:
            del self._accepted[:_MOST_ACCEPTED]
        self._noise.send()
        self._next_at = due + 1 / self.rate
        if self._probing:
            # An answer may take minutes, so a probe that is not refused promptly is taken as accepted.
            self._probing, self._next_at = False, now + max(1 / self.rate, 0.005 + 1.2 * self._round_trip_s)
        if self._guesses and (room := max(self._held, math.ceil(self.rate * self._window_s))) <= len(self._accepted):
            # A sliding window lets go of requests as unevenly as it took them.
            self._next_at = max(self._next_at, self._accepted[-room].at + self._window_s + _JITTER_S)
        return sent

    def accept(self, sent: Sent, now: float) -> None:
        """The provider answered a request. A refusal would have taken no longer."""
        self._answered += 1
        self._answer_s += 0.3 * (min(_ROUND_TRIP_S, now - sent.at) - self._answer_s)  # it rises when the host is busy
        self._quickest_s = min(self._quickest_s, now - sent.at)
        self._first_answer_at = min(self._first_answer_at, now)
        if now < self._first_answer_at + _WINDOWS_S[0]:
            # The first requests wait for imports and connections, and then arrive together.
            self._start_s = min(_LONGEST_START_S, self._first_answer_at - self._quickest_s - self._first_sent_at)
            early = self._index(began := self._first_sent_at + self._start_s)
            if early > 1:
                self.bunched_s = max(self.bunched_s, self._accepted[early - 1].at - self._first_sent_at)
            self._accepted[:early] = [replace(each, at=began) for each in self._accepted[:early]]

    def refuse(self, sent: Sent, now: float, retry_after_s: float | None) -> None:
        """The provider refused a request."""
        self._was_refused = True
        self._round_trip_s += (0.3 if self._round_trip_s else 1) * (now - sent.at - self._round_trip_s)
        if sent.at <= self._heeded_from or self._noise.explains(now):
            return
        index = self._index(sent.at)
        del self._accepted[index : index + 1]
        sent = replace(sent, at=max(sent.at, self._first_sent_at + self._start_s + 1e-6))
        if not self._ramping and sent.at < self._first_sent_at + _LONGEST_START_S:
            return  # under a known limit, these only arrived in a bunch
        grown = self._calm_s > _FULL_S and sent.rate > 1.3 * self._resumed
        lapsed = self._calm_s > max(self._window_s, _ENOUGH / self.rate)
        if not self._guesses or sent.at < self._spell_at or grown or lapsed:  # a bucket may have overflowed since
            self._spell_at = sent.at
        insort(self._refused, sent, key=_at)
        del self._refused[:-_MOST_REFUSED]
        last = self._refused[-1]
        index = self._index(last.at)
        run = self._refused[bisect_left(self._refused, self._accepted[index - 1].at, key=_at) if index else 0 :]
        shut_s = last.at - run[0].at
        if len(run) >= 3 and shut_s > _FULL_S:
            self._wait_for_window(run[0].at, last.at, now, retry_after_s or 0.0)
        else:
            hold_s = max(_SHORTEST_HOLD_S, 2 * shut_s) if len(run) > 1 else 0.0
            self._measure(last, hold_s)
            if shut_s > max(2 * _JITTER_S, 3 * self._window_s / max(1, self._held)):
                self._full_at = last.at
            if hold_s:
                self._hold(last.at + hold_s, now)
            if self._noise.found(last, self._accepted, self._refused):
                self.forget(now)
        self._calm_s = 0.0
        self.rate = self._resumed = self._rate()

    def forget(self, now: float) -> None:
        """The refusals so far have been explained by other means."""
        self._guesses, self._refused, self._probing = [], [], False
        self._heeded_from = self._next_at = now

    def skip_ramp(self) -> None:
        """A limit is known, so there is no need to feel for one."""
        self._ramping = False

    def _rate(self) -> float:
        if self._guesses:
            return min(guess.after(self._calm_s, self._round_trip_s) for guess in self._guesses)
        return self._at_risk() / min(_ROUND_TRIP_S, self._answer_s + 2 * _JITTER_S) if self._ramping else math.inf

    def _at_risk(self) -> float:
        """How many requests may be awaiting a possible refusal, until there has been one."""
        at_risk = max(_AT_RISK, _AT_RISK_OF_WAITING * self._most_waiting)
        return at_risk + _AT_RISK_OF_SENT * self._sent * min(1.0, self._sent / _FIRST_CALLS)

    def _index(self, at: float) -> int:
        return bisect_left(self._accepted, at, key=_at)

    def _count(self, start: float, end: float) -> int:
        return self._index(end) - self._index(start)

    def _sure(self, rate: float) -> _Guess:
        return _Guess(rate, _SURE_WINDOWS * max(_ENOUGH / rate, self._window_s))

    def _hold(self, until: float, now: float) -> None:
        """Send nothing before `until`, and then one probe. If that has passed, more refusals may be on their way."""
        if until > now:
            self._next_at, self._probing = until, True
        else:
            self._next_at = max(self._next_at, now + _SHORTEST_HOLD_S)

    def _wait_for_window(self, first: float, last: float, now: float, retry_after_s: float) -> None:
        """Every request sent from `first` to `last` was refused."""
        told_s = max(0.0, retry_after_s - 1)  # it may have been rounded up, and many providers always say 1
        shut_s = last - first + told_s
        window_s = next((each for each in _WINDOWS_S if 1.2 * each > shut_s), _WINDOWS_S[-1])
        self._held = self._count(first - window_s, first)
        oldest = self._accepted[self._index(first - window_s)].at if self._held else first
        due = oldest + window_s + _SHORTEST_HOLD_S
        hold_s = max(told_s, 2 * shut_s) if last < due else 2 * (last - due + _SHORTEST_HOLD_S)
        until = last + hold_s
        if last < due and (due < until + hold_s / 2 or window_s == _WINDOWS_S[0]):
            until = due
        elif last < first + window_s:
            until = min(until, (last + first + window_s) / 2 + _SHORTEST_HOLD_S)
        self._hold(until := min(until, last + _LONGEST_HOLD_S), now)
        self._window_s, self._full_at = max(_WINDOWS_S[0], min(window_s, until - oldest)), last
        # A fixed window that opens between `last` and `until` holds nothing from more than its length before.
        count = max(1, self._held / 2, self._count(last + (until - last) / 4 - window_s, first))
        rate = count / self._window_s
        if count < (_ENOUGH if last < self._first_sent_at + _LONGEST_START_S else _FEW):
            self._guesses = [_Guess(rate, shut_s / 2)]
        else:
            self._guesses = [self._sure(rate) if count == self._held else _Guess(rate, 2 * self._window_s)]

    def _measure(self, last: Sent, hold_s: float) -> None:
        """The refusals are scattered, or have only just begun."""
        self._held = self._count(last.at - self._window_s, last.at)
        window = self._by_window(last, hold_s)
        bucket = self._by_bucket(last)
        if bucket is None:
            self._guesses = [window]
        elif bucket.rate > window.rate:
            self._guesses = [_Guess(min(bucket.rate, last.rate), max(bucket.span_s, window.span_s))]
        else:
            self._guesses = [bucket, window]

    def _by_window(self, last: Sent, hold_s: float) -> _Guess:
        """No limit is higher than what was accepted in the window before a refusal, if that time was put to use."""
        start = last.at + hold_s / 2 - self._window_s
        count, age_s = max(1, self._count(start, last.at)), last.at - self._first_sent_at
        if age_s < self._window_s:
            fastest = max(each.rate for each in self._refused[-_MOST_COMPARED:])
            return _Guess(min(fastest, (count + 1) / max(_JITTER_S, age_s)), age_s / 3)
        unused_s = 0.0
        if last.rate < math.inf and (index := self._index(start)) < len(self._accepted):
            unused_s = max(0.0, min(last.unused_s - self._accepted[index].unused_s, _LONGEST_PAUSE_S))
        rate = max(count / self._window_s, min(last.rate, count / (self._window_s - unused_s)))
        one_more = rate + 1 / self._window_s
        if count >= _FEW and last.rate < 1.1 * one_more:
            return self._sure(rate if hold_s else max(rate, min(last.rate, one_more)))
        if hold_s:
            return _Guess(rate, self._window_s)
        if count < _FEW:  # too few to count by, but the rate was accepted for as long as it was calm
            return _Guess(min(last.rate, one_more), max(self._window_s / 2, self._calm_s))
        # One refusal alone may be from a small bucket, which took no more because no more was sent.
        return _Guess(max(rate, min(1.5 * rate, 0.8 * last.rate)), self._window_s / 2)

    def _by_bucket(self, last: Sent) -> _Guess | None:
        """A bucket is empty at each refusal, so the requests accepted between any two put a bound on its rate."""
        bounds = []
        for since in self._refused[-_MOST_COMPARED:]:
            # Requests that leave close together may arrive in either order.
            between = self._count(since.at + _JITTER_S, last.at) > 0
            if between and since.at > self._full_at and since.at >= self._spell_at:
                count, span_s = self._count(since.at, last.at), last.at - since.at
                used_s = span_s - min(span_s / 2, last.unused_s - since.unused_s if last.rate < math.inf else 0)
                bounds.append(((count + 1) / max(1e-3, used_s - _JITTER_S / 2), count, used_s))
        if not bounds:
            return None
        _, count, used_s = min(bounds)
        rate = (count + 0.5) / used_s
        return self._sure(rate) if count >= _ENOUGH and used_s > 0.9 * self._window_s else _Guess(rate, used_s)


class _Noise:
    """Refusals that go on while throughput keeps falling are not caused by the rate, and must not drive it to zero."""

    def __init__(self) -> None:
        self._share = self._until = self._excess = 0.0
        self._marks: deque[Sent] = deque(maxlen=7)

    def send(self) -> None:
        self._excess = max(0.0, self._excess - self._share)

    def explains(self, now: float) -> bool:
        """Whether to overlook one more refusal."""
        if now > self._until:
            self._share = 0.0
        elif self._excess < _NOISE_SLACK:
            self._excess += 1
            return True
        return False

    def found(self, last: Sent, accepted: list[Sent], refused: list[Sent]) -> bool:
        """Whether the refusals up to `last` are such noise. If so, a generous share is overlooked from now on."""

        def count(start: Sent, end: Sent) -> int:
            return bisect_left(accepted, end.at, key=_at) - bisect_left(accepted, start.at, key=_at)

        if self._marks and count(self._marks[-1], last) < _ENOUGH:
            return False
        self._marks.append(last)
        if len(marks := list(self._marks)) < 7:
            return False
        early, middle, late = (
            count(a, b) / max(1e-6, b.at - a.at - b.unused_s + a.unused_s)
            for a, b in zip(marks[:6:2], marks[2::2], strict=True)
        )
        if not late < 0.92 * middle < 0.92**2 * early:
            return False
        refusals = len(refused) - bisect_left(refused, marks[0].at, key=_at)
        generous = (1.25 * refusals + 3 * math.sqrt(refusals)) / (refusals + count(marks[0], last))
        self._share, self._until = min(0.9, self._share + generous), last.at + _NOISE_LASTS_S
        self._marks.clear()
        return True


def _at(sent: Sent) -> float:
    return sent.at
