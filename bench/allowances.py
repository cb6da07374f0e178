"""The three ways in which a simulated provider counts a rate limit: `amount` in every `window_s`.

`wait_s(cost, now)` is 0 if a request fits, and `take` counts it. `state(now)` is what is left and when it resets.
"""

import math
from collections import deque


class Bucket:
    """Refills steadily, and holds `burst` (by default, one window's worth)."""

    def __init__(self, amount, window_s=1.0, burst=None):
        self.rate, self.burst = amount / window_s, burst or amount
        self._level, self._at = self.burst, 0.0

    def state(self, now):
        self._level, self._at = min(self.burst, self._level + (now - self._at) * self.rate), now
        return self._level, (self.burst - self._level) / self.rate

    def wait_s(self, cost, now):
        return max(0.0, cost - self.state(now)[0]) / self.rate

    def take(self, cost, now):
        self._level -= cost


class FixedWindow:
    """Starts afresh at every multiple of `window_s`."""

    def __init__(self, amount, window_s=1.0):
        self.rate, self.burst, self._window_s = amount / window_s, amount, window_s
        self._window, self._used = None, 0

    def state(self, now):
        if (window := math.floor(now / self._window_s)) != self._window:
            self._window, self._used = window, 0
        return self.burst - self._used, (window + 1) * self._window_s - now

    def wait_s(self, cost, now):
        left, reset_s = self.state(now)
        return 0.0 if cost <= left else reset_s

    def take(self, cost, now):
        self._used += cost


class SlidingWindow:
    """Counts what was accepted in the last `window_s`."""

    def __init__(self, amount, window_s=1.0):
        self.rate, self.burst, self._window_s = amount / window_s, amount, window_s
        self._taken, self._used = deque(), 0

    def state(self, now):
        while self._taken and self._taken[0][0] + self._window_s <= now:
            self._used -= self._taken.popleft()[1]
        return self.burst - self._used, self._taken[0][0] + self._window_s - now if self._taken else 0.0

    def wait_s(self, cost, now):
        left, reset_s = self.state(now)
        return 0.0 if cost <= left else reset_s

    def take(self, cost, now):
        self._taken.append((now, cost))
        self._used += cost
