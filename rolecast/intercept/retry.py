"""What an error from a provider means, and how long to wait before trying again."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rolecast.intercept.effects import Whole

Verdict = Literal["throttled", "transient", "hopeless", "fatal", "stale", "final"]
"""`throttled` and `transient` calls are sent again. A `hopeless` one skips its evaluation, and a `fatal` one stops
the search. A `stale` one must be signed anew by its SDK. A `final` error is the agent's to deal with."""

FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 30.0
_LONGEST_RETRY_AFTER_S = 600.0
_NO_QUOTA = re.compile(
    r"insufficient_quota|enforced_spend_limit_reached|billing_hard_limit_reached|ServiceQuotaExceededException"
    r'|credit balance is too low|"quotaId"\s*:\s*"[^"]*PerDay'
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|API key expired")
_BAD_KEY_IF_FORBIDDEN = re.compile(
    r"UnrecognizedClient|InvalidSignature|ExpiredToken|security token|authenticat|api[ _-]?key", re.IGNORECASE
)
_jitter = random.Random()  # of its own, so that retries leave the host's seeded generator alone


@dataclass(frozen=True, slots=True)
class Failure:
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

    def delay_s(self, failure: Failure) -> float | None:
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
    """What to do about an error. Header names are in lower case."""
    text = headers.get("x-amzn-errortype", "") + body[:16_384].decode(errors="replace")
    if status in (400, 403) and "Signature expired" in text:
        return "stale"
    if status == 401 or _NO_QUOTA.search(text) or (status == 402 and retry_after_s is None):
        return "fatal"
    if (status in (400, 403) and _BAD_KEY.search(text)) or (status == 403 and _BAD_KEY_IF_FORBIDDEN.search(text)):
        return "fatal"
    if status not in (402, 408, 409, 429) and status < 500:
        return "final"
    if status == 429 and "Request too large" in text:  # larger than a whole minute's tokens, so it never fits
        return "final"
    if (retry_after_s or 0) > _LONGEST_RETRY_AFTER_S:
        return "fatal"
    if status == 429:
        return "throttled"
    return "hopeless" if headers.get("x-should-retry") == "false" else "transient"


def delay_s(earlier: int, retry_after_s: float | None) -> float:
    """The wait after a failure that follows `earlier` ones. Never less than the provider asked for."""
    if retry_after_s:
        return retry_after_s + _jitter.uniform(0, min(1.0, 0.1 * retry_after_s))
    return min(_LONGEST_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(earlier, 20)) * _jitter.uniform(0.5, 1)


def patience_s(max_retries: int) -> float:
    """How long a model may refuse every call before the search stops. By default, two one-minute windows."""
    return max(2.0, 0.5 * 2.0 ** min(max_retries, 12))


def most_refusals(max_retries: int) -> int:
    """How often one call may be refused while others get through."""
    return 5 * (max_retries + 2)


def describe(status: int, body: bytes) -> str:
    """An error in one line. It is not cut short here, since half a credential could no longer be redacted."""
    text = body[:16_384].decode(errors="replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = None
    for name in ("error", "message"):
        if isinstance(found, dict):
            code = found.get("code") or found.get("type")
            found = found.get(name, found)
            if isinstance(found, str):
                text = f"{found} ({code})" if isinstance(code, str) and code != "error" else found
    return f"HTTP {status}: {' '.join(text.split())}".rstrip(": ")
