"""How long an evaluation would have taken with no waits, no failed attempts and no cache.

Each call is placed on an ideal clock: it starts when the calls that it can have depended on have ended there, and
lasts as long as the attempt that succeeded. Time between calls passes on both clocks alike. Subtracting waits would
not do, since a rate limit turns calls made side by side into calls made one after another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class TimedCall:
    """One call. `ideal` is its place on the ideal clock, as of `working_since` if an attempt is under way.

    `follows` is when the previous call of its own thread or task ended. A cache hit has `recorded`: the evaluation
    that paid for it, and when the call began and ended there.
    """

    run: str
    began: float
    follows: float
    ideal: float = 0.0
    working_since: float | None = None
    ended: float | None = None
    recorded: tuple[str, float, float] | None = None


_previous: ContextVar[TimedCall | None] = ContextVar("rolecast_previous_call", default=None)


class Timeline:
    """The calls of the evaluation `run`. Each span is changed by one thread at a time; any thread may read."""

    def __init__(self, run: bytes, started: float, clock: Callable[[], float]) -> None:
        self.run, self._started, self._clock = run.hex(), started, clock
        self._spans: list[TimedCall] = []
        self._last_ended: TimedCall | None = None

    def begin(self) -> TimedCall:
        """A call is made. It waits until `attempt`."""
        before = _previous.get()
        follows = before.ended if before is not None and before.run == self.run else None
        span = TimedCall(self.run, self._now(), follows or 0.0)
        span.ideal = self._place(span, span.began)
        self._spans.append(span)
        _previous.set(span)
        return span

    def attempt(self, span: TimedCall) -> None:
        """The request is sent."""
        span.working_since = self._now()

    def discard(self, span: TimedCall) -> None:
        """The attempt failed, so its time does not count."""
        span.working_since = None

    def keep(self, span: TimedCall) -> None:
        """The attempt's time so far counts, and the call waits again."""
        if (since := span.working_since) is not None:
            span.working_since = None
            span.ideal += self._now() - since

    def end(self, span: TimedCall) -> None:
        """The agent has control again: for good, or between two chunks of a stream."""
        self.keep(span)
        if span.ended is None:
            span.ended, self._last_ended = self._now(), span

    def resume(self, span: TimedCall) -> None:
        """The agent asks for a stream's next chunk."""
        assert span.ended is not None
        now, span.follows = self._now(), span.ended
        span.ideal = span.ideal + now - span.ended if self._last_ended is span else self._place(span, now)
        span.working_since, span.ended = now, None

    def notes(self, span: TimedCall) -> dict[str, str]:
        """What to store with a reply, for `replay`."""
        return {"run": self.run, "began": repr(span.began), "ended": repr(self._now())}

    def replay(self, span: TimedCall, duration_s: float, notes: Mapping[str, str]) -> None:
        """The call is a cache hit."""
        if "run" in notes:
            span.recorded = (notes["run"], float(notes["began"]), float(notes["ended"]))
            span.ideal = self._place(span, span.began)
        span.ideal += duration_s

    def elapsed_s(self) -> float:
        """The ideal clock now. It stands still while every open call waits."""
        now, reached, latest = self._now(), 0.0, 0.0
        if not self._spans:
            return now
        open_at = []
        for span in self._spans:
            since, ended = span.working_since, span.ended
            if ended is None:
                open_at.append(span.ideal + (0.0 if since is None else max(0.0, now - since)))
            else:
                reached, latest = max(reached, span.ideal), max(latest, ended)
        return max(reached, *open_at) if open_at else reached + max(0.0, now - latest)

    def _place(self, span: TimedCall, at: float) -> float:
        reached = latest = 0.0
        for other in self._spans:
            if (ended := other.ended) is not None and ended <= at:
                latest = max(latest, ended)
                # What ended before this thread's previous call is behind that call already, or on another branch.
                if ended >= span.follows and not _overlapped(span, other):
                    reached = max(reached, other.ideal)
        return reached + at - latest

    def _now(self) -> float:
        return self._clock() - self._started


def _overlapped(a: TimedCall, b: TimedCall) -> bool:
    """Hits come back too fast to overlap now. Only within one evaluation does an overlap then mean anything."""
    if a is b or a.recorded is None or b.recorded is None:
        return False
    return a.recorded[0] == b.recorded[0] and a.recorded[1] < b.recorded[2] and b.recorded[1] < a.recorded[2]
