"""How many evaluations one worker runs at once: as many as its one CPU can carry.

Evaluations that wait for a provider cost no CPU, so hundreds fit. Those that compute would only slow each other,
which would count in their latency and their timeouts, and they do better to wait for the next free worker.
"""

from __future__ import annotations

TICK_S = 0.05

_BUSY = 0.85
_GROWTH = 4
_BATCH_S = 0.01  # evaluations that need far less CPU go in batches, or the trip to the driver would be all their cost


class Window:
    """`size` starts at 1. `busy_s` is how long the CPU has been in full use without a break."""

    def __init__(self) -> None:
        self.size, self.busy_s = 1, 0.0
        self._running = self._peak = 0
        self._within = 0  # at least this many have both started and ended since the last tick

    def started(self) -> None:
        """An evaluation has started."""
        self._running += 1
        self._peak = max(self._peak, self._running)

    def finished(self) -> None:
        """An evaluation has ended."""
        self._running -= 1
        self._within += 1

    def tick(self, wall_s: float, cpu_s: float) -> None:
        """Resize, given the time since the last tick and the CPU time that the process used in it."""
        use = max(cpu_s / wall_s, _BUSY / _GROWTH)
        self.busy_s = self.busy_s + wall_s if use > _BUSY else 0.0
        if use > _BUSY:
            self.size = min(self.size, int(self._peak * _BUSY / use))
        elif self._running >= self.size:
            self.size = round(self._running * _BUSY / use)
        self.size = max(1, self.size, int(self._within * _BATCH_S / max(cpu_s, _BATCH_S / _GROWTH)))
        self._peak, self._within = self._running, -self._running
