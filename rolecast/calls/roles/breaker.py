"""A circuit breaker: keeps calls away from a pick that is failing, and lets one through now and then to try it."""

from __future__ import annotations

import time

FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 60.0
DOUBTS_IN_A_ROW = 5


class Breaker:
    """It takes no lock, so it is safe across a fork. At worst, a race lets a second trial call through."""

    def __init__(self) -> None:
        self._pause_s = 0.0  # zero while the pick is working
        self._resume_at = 0.0
        self._doubts = 0

    def allows(self) -> bool:
        """Whether a call may go to the pick now. After a pause, one call may, and the next pause begins at once."""
        if not self._pause_s:
            return True
        if (now := time.monotonic()) < self._resume_at:
            return False
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
        self._resume_at = now + self._pause_s
        return True

    def succeeded(self) -> bool:
        """The pick has answered. Returns whether that ends a pause."""
        if self._pause_s == FIRST_PAUSE_S:  # no trial call has been let through, so this one began before the failure
            return False
        was_paused = bool(self._pause_s)
        self._pause_s = 0.0
        self._doubts = 0
        return was_paused

    def failed(self, retry_after_s: float = 0.0) -> bool:
        """The pick failed in a way that the next call would too. Returns whether that begins a pause."""
        if self._pause_s:
            return False
        self._resume_at = time.monotonic() + min(max(retry_after_s, FIRST_PAUSE_S), LONGEST_PAUSE_S)
        self._pause_s = FIRST_PAUSE_S
        return True

    def doubted(self) -> bool:
        """A call failed, perhaps for a reason of its own, such as its length. Several in a row count as `failed`."""
        self._doubts += 1
        return self._doubts >= DOUBTS_IN_A_ROW and self.failed()
