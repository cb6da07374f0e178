"""One turn of a run on live traffic: which models its calls get, and what is noted of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rolecast.calls.roles.fallback import LiveCall
from rolecast.calls.roles.steering import Steering
from rolecast.core.calls import Usage
from rolecast.live.runs import LiveRun


class Billed(NamedTuple):
    """The arguments of `Prices.cost`. The price list is slow to load, so a call is priced on the worker's thread."""

    usage: Usage | None
    model: str
    provider: str
    reply_model: str | None


@dataclass(slots=True)
class RunTurn:
    """`pick` says whether the pick serves it, and `share` was its chance of that. A withdrawal empties `models`."""

    pick: bool
    share: float
    models: Mapping[str, object]
    note: Callable[[LiveRun, Billed | None], None]

    def steering(self) -> Steering:
        """What the turn's calls are to be made with."""
        return Steering(self.models if self.pick else {}, self._called)

    def leave(self, *, raised: bool) -> None:
        """The turn has ended."""
        self.note(LiveRun(time.time(), self.pick, self.share, left=1, raised=raised, troubled=raised), None)

    def _called(self, call: LiveCall) -> None:
        failed = call.error is not None or (call.status or 0) >= 400
        news = LiveRun(time.time(), swapped=call.handling == "swapped", latency_s=call.latency_s)
        news.troubled = failed or call.handling == "fallen_back"
        news.mixed = self.pick and not self.models and call.handling == "untouched"  # withdrawn while under way
        is_free = failed and call.usage is None
        self.note(news, None if is_free else Billed(call.usage, call.model, call.provider, call.reply_model))
