"""How each route has been answering one search: whether it works, fails for now, or is given up for this run.

It is used under the meter's lock, and reads no clock.
"""

from __future__ import annotations

from dataclasses import dataclass

_STALL_S = 0.25  # a failure is usually over by the first retry, which comes this soon
_REPORT_S = 1.0
# Each is a number of separate calls that failed with no reply in between. Retries of one call are no evidence, since
# some inputs make a healthy server fail every time.
_SUSPECT, _DOWN, _LOST = 3, 5, 8
_LONG_S = 30.0  # with one slot, calls fail one by one, and this long with a few of them must do
_OF_THE_ACCOUNT = (401, 402, 429)  # no input causes these


@dataclass(slots=True)
class Health:
    """One route. `barred` is why nothing more is sent on it. The rest is counted from its last reply.

    Failures come back sooner than replies. So each judgement takes `hopeful`, the number of calls in flight that have
    not failed, and holds only if those are too few to change it.
    """

    answered: bool = False
    barred: str | None = None
    cause: str = ""
    failing_since: float | None = None
    throttled_since: float | None = None
    attempts: int = 0
    calls: int = 0
    refusals: int = 0
    reported: bool = False

    def replied(self) -> None:
        self.answered = True
        self.failing_since = self.throttled_since = None
        self.attempts = self.calls = self.refusals = 0

    def throttled(self, now: float) -> None:
        self.throttled_since = self.throttled_since or now

    def failed(self, now: float, cause: str, *, first: bool) -> None:
        """An attempt met the server's failure or the connection's. It may be its call's `first`."""
        self.cause = cause
        self.failing_since = self.failing_since or now
        self.attempts += 1
        self.calls += first

    def refused(self, status: int, cause: str, hopeful: int) -> None:
        """The account or the model was refused. A 403, or a 404 from a model that works, may be about one input."""
        self.refusals += 1
        plain = status in _OF_THE_ACCOUNT or (status != 403 and not self.answered)
        if plain or (self.refusals > 1 and 3 * self.refusals > hopeful):
            self.barred = self.barred or cause

    def exhausted(self, now: float, hopeful: int) -> None:
        """A call has used up its retries."""
        lost = self.calls >= (_SUSPECT if self.failing_s(now) > _LONG_S else _LOST)
        if lost and self.failing_s(now) > _REPORT_S and self.calls > 2 * hopeful:
            self.barred = self.barred or self.cause

    def holds_up(self, hopeful: int) -> None:
        """The search cannot go on with its other candidates until this route's calls end."""
        if self.calls >= _SUSPECT and self.calls > 2 * hopeful:
            self.barred = self.barred or self.cause

    def failing_s(self, now: float) -> float:
        return 0.0 if self.failing_since is None else now - self.failing_since

    def stalled(self, now: float) -> bool:
        """Whether calls that wait for it will likely wait long."""
        return self.failing_s(now) > _STALL_S

    def down(self, now: float, hopeful: int) -> bool:
        """Whether a new call would likely fail too."""
        return self.stalled(now) and self.calls >= _DOWN and self.calls > 2 * hopeful

    def worth_reporting(self, now: float, hopeful: int) -> bool:
        """True once, when it has failed for long enough that the user would wonder."""
        due = self.failing_s(now) > _REPORT_S and self.attempts > _SUSPECT and self.calls > 2 * hopeful
        if due and not self.reported:
            self.reported = True
            return True
        return False
