"""Reads what a provider's response says about its rate limits: how much is left, and how long to wait."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

Unit = Literal["requests", "tokens", "input-tokens", "output-tokens"]

_UNITS: tuple[Unit, ...] = ("requests", "tokens", "input-tokens", "output-tokens")
_NAMES: list[tuple[Unit, list[str]]] = [
    (unit, [pattern.format(unit=unit, field=field) for field in ("limit", "remaining", "reset")])
    for pattern in ("x-ratelimit-{field}-{unit}", "anthropic-ratelimit-{unit}-{field}")
    for unit in _UNITS
]
LIMIT_HEADERS = frozenset(names[0] for _, names in _NAMES)
"""A response with none of these has no quotas."""
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")
_RETRY_DELAY = re.compile(rb'"retryDelay"\s*:\s*"(\d{1,9}(?:\.\d+)?)s"')
_UNIX_TIMES_FROM = 1e9


@dataclass(frozen=True, slots=True)
class Quota:
    """One limit as a response gave it. No provider says over what time `limit` runs; most mean a minute."""

    unit: Unit
    limit: float
    remaining: float | None = None
    reset_s: float | None = None


def quotas(headers: Mapping[str, str], now: float) -> tuple[Quota, ...]:
    """The limits in `headers`, whose names are in lower case. `now` is Unix time."""
    return tuple(
        Quota(unit, limit, _amount(headers.get(remaining)), _delay(headers.get(reset), headers, now))
        for unit, (name, remaining, reset) in _NAMES
        if name in headers and (limit := _amount(headers[name]))
    )


def retry_after_s(headers: Mapping[str, str], body: bytes, now: float) -> float | None:
    """How long the provider asked a refused call to wait, if it did."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"):
        if (milliseconds := _amount(headers.get(name))) is not None:
            return milliseconds / 1000
    if (seconds := _delay(headers.get("retry-after"), headers, now)) is not None:
        return seconds
    return float(found[1]) if (found := _RETRY_DELAY.search(body)) else None


def _amount(text: str | None) -> float | None:
    """Azure sends -1 for a figure that it does not know."""
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None


def _delay(text: str | None, headers: Mapping[str, str], now: float) -> float | None:
    """Seconds from now, given as a number, as `6m0s`, or as a moment."""
    if not text:
        return None
    moment = _amount(text)
    if moment is not None and moment < _UNIX_TIMES_FROM:
        return moment
    if not _PART.sub("", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if (moment := moment or _moment(text)) is None:
        return None
    # The provider's clock is believed over ours only when they differ by more than `Date` rounds away.
    theirs = _moment(headers.get("date", ""))
    return max(0.0, moment - (theirs if theirs is not None and abs(theirs - now) > 2 else now))


def _moment(text: str) -> float | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = parse(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            continue
    return None
