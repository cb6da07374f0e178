"""Which side of a rollout serves a key. Every process comes to the same answer, without asking the store."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from uuid import UUID

from rolecast.core.errors import ConfigError
from rolecast.live.runs import LiveRun

RunKey = str | int | UUID


def hashed(rollout: str, key: RunKey) -> bytes:
    """The name under which a run is stored, so that the store holds no user's id. `7` and `"7"` are one key."""
    if key is None or not (text := str(key)):
        raise ConfigError(f"A run's key names its conversation or request, and cannot be {key!r}.")
    return hashlib.blake2b(f"{rollout}\n{text}".encode(errors="surrogatepass"), digest_size=16).digest()


def _draws_pick(key: bytes, share: float) -> bool:
    return int.from_bytes(key[:6]) < share * 2**48


class Sides:
    """The `share` of keys that get the pick, and the runs under way that a change of the share would have moved.

    A key's hash is its place between 0 and 1, so a larger share only adds keys to the pick's side.
    """

    def __init__(self) -> None:
        self.share = 0.0
        self._kept: dict[bytes, LiveRun] = {}

    def of(self, key: bytes, now: float) -> tuple[bool, float]:
        """Whether the pick serves this key, and the chance of that when it was decided."""
        if (run := self._kept.get(key)) is None:
            return _draws_pick(key, self.share), self.share
        run.active_at = now
        return bool(run.pick), run.share

    def move(self, share: float, under_way: Iterable[tuple[bytes, LiveRun]]) -> None:
        """Change the share, but not the side of a run that is under way. A share of 0 takes every run off the pick."""
        self.share = share
        if not share:
            self._kept.clear()
            return
        for key, run in under_way:
            if run.pick not in (None, _draws_pick(key, share)):
                self._kept.setdefault(key, LiveRun(run.active_at, run.pick, run.share))

    def forget(self, idle_since: float) -> None:
        """Let go of the runs that have ended."""
        self._kept = {key: run for key, run in self._kept.items() if run.active_at > idle_since}
