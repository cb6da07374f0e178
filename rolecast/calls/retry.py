"""What an error from a provider means, and how long to wait before trying again."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass

from rolecast.calls.effects import Whole
from rolecast.calls.ports import Verdict
from rolecast.providers.faults import kind_of_error

FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 30.0
_LONGEST_RETRY_AFTER_S = 600.0
_jitter = random.Random()  # of its own, so that retries leave the host's seeded generator alone


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    """An attempt that failed. It has no `response` if its connection did."""

    verdict: Verdict
    cause: str
    response: Whole | None = None
    retry_after_s: float | None = None


class Retries:
    """Counts one call's failures."""

    def __init__(self, max_retries: int) -> None:
        self._most = max_retries
        self._failures = 0
        self._refusals = 0

    def delay_s(self, failure: FailedAttempt) -> float | None:
        """How long to wait before sending the call again, or `None` to give it up."""
        if failure.verdict == "throttled" and self._refusals < most_refusals(self._most):
            self._refusals += 1
            # The limiter spaces refused calls out, so their own waits need not grow far.
            return delay_s(min(self._refusals - 1, 2), failure.retry_after_s)
        if failure.verdict == "transient" and self._failures < self._most:
            self._failures += 1
            return delay_s(self._failures - 1, failure.retry_after_s)
        return None


def judge(status: int, headers: Mapping[str, str], body: bytes, retry_after_s: float | None) -> Verdict:
    """Whose fault an error is, and whether waiting will help. Header names are in lower case."""
    kind = kind_of_error(status, headers, body, retry_after_s)
    if kind in ("throttled", "transient") and (retry_after_s or 0) > _LONGEST_RETRY_AFTER_S:
        return "account"  # a quota by the hour or the day
    return "hopeless" if kind == "transient" and headers.get("x-should-retry") == "false" else kind


def delay_s(earlier: int, retry_after_s: float | None) -> float:
    """The wait after a failure that follows `earlier` ones. Never less than the provider asked for."""
    if retry_after_s:
        return retry_after_s + _jitter.uniform(0, min(1.0, 0.1 * retry_after_s))
    return min(_LONGEST_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(earlier, 20)) * _jitter.uniform(0.5, 1)


def patience_s(max_retries: int) -> float:
    """How long a model may refuse every call before it is left out. By default, two one-minute windows."""
    return max(2.0, 0.5 * 2.0 ** min(max_retries, 12))


def most_refusals(max_retries: int) -> int:
    """How often one call may be refused while others get through."""
    return 5 * (max_retries + 2)
