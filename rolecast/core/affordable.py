"""Whether a budget can likely see one more evaluation to its end, so that little goes on half-done work.

This is a forecast, and only saves waste. The cap itself is kept call by call, in `intercept/limits/budget.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

_MARGIN = 1.25  # over the dearest seen, since the next may be dearer still
_UNSEEN = 4.0  # a combination not yet seen is taken to cost this many times the dearest that was
_LAST_SHARE = 0.1  # with less of the cap left than this, the money is all but gone


@dataclass
class Affordable:
    """`least_usd` is what any evaluation is known to cost, from earlier runs."""

    cap_usd: float
    least_usd: float = 0.0
    _dearest_usd: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    _dearest_of_all_usd: float = 0.0
    _finished: int = 0

    def check(self, arm: int, running: Mapping[int, int], left_usd: float) -> Literal["go", "wait", "never"]:
        """May an evaluation of `arm` start beside those `running`, which are counted by arm?"""
        if self._dearest_usd.get(arm, 0.0) > left_usd:
            return "never"
        if running:
            # No more run than have finished, so the first runs alone and the pace doubles as costs become known.
            held_usd = sum(count * self._likely_usd(other) for other, count in running.items())
            early = sum(running.values()) >= self._finished
            return "wait" if early or held_usd + self._likely_usd(arm) > left_usd else "go"
        # Alone, an unseen arm may try. The price of one other arm says nothing of this one's.
        informed = len(self._dearest_usd) > 1 or left_usd < _LAST_SHARE * self.cap_usd
        least_usd = min(self._dearest_usd.values(), default=self.least_usd) if informed else 0.0
        return "never" if left_usd <= 0 or (arm not in self._dearest_usd and least_usd > left_usd) else "go"

    def learn(self, arm: int, spent_usd: float) -> None:
        """Note what an evaluation has spent."""
        self._finished += 1
        self._dearest_usd[arm] = max(self._dearest_usd[arm], spent_usd)
        self._dearest_of_all_usd = max(self._dearest_of_all_usd, spent_usd)

    def _likely_usd(self, arm: int) -> float:
        return _MARGIN * self._dearest_usd[arm] if arm in self._dearest_usd else _UNSEEN * self._dearest_of_all_usd
