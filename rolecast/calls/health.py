"""The state machine for a provider's health, as one search sees it. It does no I/O and reads no clock.

    WORKING --a failure--> FAILING --a quarter second--> STALLED --most calls have failed--> DOWN
       ^                                                                                      |
       +------------------------------- a reply, from any of these three ---------------------+

Any state leads to BARRED, which lasts for the run, once the account or the model is refused or the retries run out.

Failures come back sooner than replies. So each judgement takes `hopeful`, the number of calls in flight that have not
failed, and holds only if those are too few to change it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

_STALL_S = 0.25  # a failure is usually over by the first retry, which comes this soon
_REPORT_S = 1.0
_SHUT_S = 2.0  # a rate limit that has refused every call for this long will not open in time for a stop
_LONG_S = 30.0  # with one slot, calls fail one by one, and this long with a few of them must do
# Each is a number of separate calls that failed with no reply in between. Retries of one call are no evidence, since
# some inputs make a healthy server fail every time.
_SUSPECT, _DOWN, _LOST = 3, 5, 8
_OF_THE_ACCOUNT = (401, 402, 429)  # no input causes these statuses


class Route(NamedTuple):
    """A model on a host, under one account. `account` tells credentials apart, and gives none of them back."""

    host: str
    model: str
    account: bytes = b""


class Condition(Enum):
    """The states of a route."""

    WORKING = auto()
    FAILING = auto()  # it may well be over by the first retry
    STALLED = auto()  # calls that wait for it will likely wait long
    DOWN = auto()  # a new call would likely fail too
    BARRED = auto()  # nothing more is sent in this run


@dataclass(frozen=True, slots=True)
class Delays:
    """The routes that hold work up at one moment.

    Calls queue for the rate limit of a `slow` route, or have begun to fail on it. On one that is `down`, all fail.
    `queued` and `failing` count, by arm, the evaluations that stand still for each of the two reasons.
    """

    slow: frozenset[Route] = frozenset()
    down: frozenset[Route] = frozenset()
    queued: Mapping[int, int] = field(default_factory=dict)
    failing: Mapping[int, int] = field(default_factory=dict)


class Health:
    """One route. Times are in seconds, on any clock that does not go back.

    `barred` is why nothing more is sent, and `cause` is the latest failure. `answered` says whether the route has ever
    replied. While it is `well`, another reply changes nothing, so `replied` need not be called.
    """

    def __init__(self) -> None:
        self.answered = False
        self.well = False
        self.barred: str | None = None
        self.cause = ""
        self._failing_since = self._throttled_since = math.inf
        self._failed_attempts = self._failed_calls = self._refusals = 0
        self._reported = False

    def replied(self) -> None:
        """A call got its reply. All that was counted against the route is forgotten, but a bar stays."""
        self.answered = self.well = True
        self._failing_since = self._throttled_since = math.inf
        self._failed_attempts = self._failed_calls = self._refusals = 0

    def throttled(self, now: float) -> None:
        """The rate limit refused an attempt."""
        self.well = False
        self._throttled_since = min(self._throttled_since, now)

    def failed(self, now: float, cause: str, *, first: bool) -> None:
        """The server or the connection failed an attempt, which may be the `first` of its call to fail."""
        self.well = False
        self.cause = cause
        self._failing_since = min(self._failing_since, now)
        self._failed_attempts += 1
        self._failed_calls += first

    def refused(self, status: int, cause: str, hopeful: int) -> None:
        """The account or the model was refused. A 403, or a 404 from a model that works, may be about one input."""
        self.well = False
        self._refusals += 1
        certain = status in _OF_THE_ACCOUNT or (status != 403 and not self.answered)
        if certain or (self._refusals > 1 and 3 * self._refusals > hopeful):
            self.barred = self.barred or cause

    def exhausted(self, now: float, hopeful: int) -> None:
        """A call has used up its retries."""
        failing_s = now - self._failing_since
        if failing_s > _REPORT_S and self._most_calls_fail(_SUSPECT if failing_s > _LONG_S else _LOST, hopeful):
            self.barred = self.barred or self.cause

    def blocks_search(self, now: float, hopeful: int) -> None:
        """The search cannot go on with its other candidates until this route's calls end."""
        if self._is_stalled(now) and self._most_calls_fail(_SUSPECT, hopeful):
            self.barred = self.barred or self.cause

    def condition(self, now: float, hopeful: int) -> Condition:
        """The route's state."""
        if self.barred:
            return Condition.BARRED
        if not self._is_stalled(now):
            return Condition.FAILING if self._failed_attempts else Condition.WORKING
        return Condition.DOWN if self._most_calls_fail(_DOWN, hopeful) else Condition.STALLED

    def is_worth_a_wait(self, now: float, *, has_failed: bool) -> bool:
        """Whether a search that is stopping should wait for one more call, which itself `has_failed` or not."""
        if now - self._throttled_since > _SHUT_S:
            return False
        return not (self._is_stalled(now) and (has_failed or self._failed_calls > 1))

    def is_news(self, now: float, hopeful: int) -> bool:
        """True once, when the route has failed for long enough that the user would wonder."""
        lasting = now - self._failing_since > _REPORT_S and self._failed_attempts > _SUSPECT
        if self._reported or not (lasting and self._most_calls_fail(1, hopeful)):
            return False
        self._reported = True
        return True

    def changes_at(self, now: float) -> float:
        """When an answer above could next change with no new event. It is infinite if none can."""
        moments = self._failing_since + _STALL_S, self._failing_since + _REPORT_S, self._throttled_since + _SHUT_S
        return min((moment for moment in moments if moment >= now and not self.barred), default=math.inf)

    def _is_stalled(self, now: float) -> bool:
        return now - self._failing_since > _STALL_S

    def _most_calls_fail(self, least: int, hopeful: int) -> bool:
        return self._failed_calls >= least and self._failed_calls > 2 * hopeful
