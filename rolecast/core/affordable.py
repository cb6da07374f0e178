"""Whether a budget can likely see one more evaluation to its end, so that little goes on half-done work.

This is a forecast, and only saves waste. The cap itself is kept call by call, in `calls/limits/budget.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

LAST_SHARE = 0.1  # with less of the cap left than this, the money is all but gone
BASELINE_SHARE = 0.15  # of the budget, kept back from the selector where the baseline runs last
_MARGIN = 1.25  # over the dearest seen, since the next may be dearer still
_UNSEEN = 4.0  # a combination not yet seen is taken to cost this many times the dearest that was


@dataclass(slots=True)
class Costs:
    """What like pieces of work have cost."""

    count: int = 0
    total_usd: float = 0.0
    dearest_usd: float = 0.0

    def add(self, usd: float) -> None:
        self.count += 1
        self.total_usd += usd
        self.dearest_usd = max(self.dearest_usd, usd)

    def needed_usd(self, cap_usd: float) -> float:
        """What must be left for one more to start: enough for the dearest, unless that would strand much of the cap."""
        mean_usd = self.total_usd / max(1, self.count)
        return max(mean_usd, min(_MARGIN * self.dearest_usd, LAST_SHARE * cap_usd))


@dataclass
class Affordable:
    """`least_usd` is what any evaluation is known to cost, from earlier runs.

    The arm that runs `last` has first call on a share of the cap, which no other may count on while they run at once.
    """

    cap_usd: float
    least_usd: float = 0.0
    last: int | None = None
    _costs: dict[int, Costs] = field(default_factory=dict)
    _charged_usd: dict[int, float] = field(default_factory=dict)
    _all: Costs = field(default_factory=Costs)

    def check(
        self, arm: int, running: Mapping[int, int], left_usd: float, stalled: int = 0
    ) -> Literal["go", "wait", "never"]:
        """May an evaluation of `arm` start beside those `running`, counted by arm, of which some are `stalled`?"""
        if self._needed_usd(arm) > left_usd:
            return "never"
        if running:
            # No more work than have finished, so the first runs alone and the pace doubles as costs become known.
            held_usd = sum(count * self._likely_usd(other) for other, count in running.items())
            early = sum(running.values()) - stalled >= max(1, self._all.count)
            kept_usd = 0.0 if self.last in (None, arm) else BASELINE_SHARE * self.cap_usd
            return "wait" if early or held_usd + kept_usd + self._likely_usd(arm) > left_usd else "go"
        # Alone, an unseen arm may try. The price of one other arm says nothing of this one's.
        informed = len(self._costs) > 1 or left_usd < LAST_SHARE * self.cap_usd
        least_usd = min(map(self._needed_usd, self._costs), default=self.least_usd) if informed else 0.0
        return "never" if left_usd <= 0 or (arm not in self._costs and least_usd > left_usd) else "go"

    def learn(self, arm: int, spent_usd: float, charged_usd: float) -> None:
        """Note what an evaluation has spent. Of that, `charged_usd` went by `charge`, which nothing else holds back."""
        self._all.add(spent_usd)
        self._costs.setdefault(arm, Costs()).add(spent_usd)
        self._charged_usd[arm] = max(self._charged_usd.get(arm, 0.0), charged_usd)

    def _needed_usd(self, arm: int) -> float:
        if (costs := self._costs.get(arm)) is None:
            return 0.0
        return max(self._charged_usd[arm], min(costs.dearest_usd, costs.needed_usd(self.cap_usd)))

    def _likely_usd(self, arm: int) -> float:
        return _MARGIN * self._costs[arm].dearest_usd if arm in self._costs else _UNSEEN * self._all.dearest_usd
