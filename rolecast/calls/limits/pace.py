"""Even pacing under one known limit, whether the user declared it or a response's headers gave it.

There are no bursts, since providers enforce a per-minute limit over a second or ten as well.
"""

from __future__ import annotations

import math

from rolecast.calls.limits.quota import Quota, Unit

CATCH_UP_S = 0.03  # a late caller's time is not lost, up to this much
_SHARE = 0.96  # requests do not arrive as evenly as they leave
_TOKEN_SHARE = 0.94  # and their tokens are only estimated
_LOW = 0.05  # with less than this share of the quota left, something else is using it too


class Pace:
    """`rate` is in the limit's unit a second, and nothing may be sent before `next_at`."""

    def __init__(self, unit: Unit, per_minute: float) -> None:
        self._share = _SHARE if unit == "requests" else _TOKEN_SHARE
        self.rate, self.next_at = self._share * per_minute / 60, -math.inf
        self._most_left = self._longest_reset_s = self._refill = 0.0

    def take(self, amount: float, now: float) -> None:
        """Count a call that is sent now."""
        self.next_at = max(self.next_at, now - CATCH_UP_S) + min(60.0, amount / self.rate)

    def correct(self, amount: float) -> None:
        """A call used `amount` more than was counted."""
        self.next_at += min(60.0, amount / self.rate)

    def follow(self, quota: Quota) -> None:
        """Take the rate from a response."""
        rate, left, reset_s = quota.limit / 60, quota.remaining, quota.reset_s
        if left is not None and reset_s:
            self._most_left = max(self._most_left, left)
            self._longest_reset_s = max(self._longest_reset_s, reset_s)
            # A quota that is seen to come back much faster than once a minute runs over a shorter time.
            self._refill = max(self._refill, (quota.limit - left) / reset_s)
            refill = min(self._refill, quota.limit / self._longest_reset_s)
            comparable = self._most_left >= quota.limit / 2  # else `remaining` counts over some shorter time
            if comparable and refill > 3 * rate:
                rate = refill
            if comparable and left < _LOW * self._most_left:
                rate = min(rate, max(left / reset_s, rate * max(0.25, left / (_LOW * self._most_left))))
        self.rate = self._share * rate
