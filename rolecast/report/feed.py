"""A search's events, for any number of subscribers. Publishing never waits: a slow reader loses its oldest."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import islice

import anyio

from rolecast.core.events import Dropped, Evaluated, Event
from rolecast.core.messages import Reward

KEPT = 10_000


class Feed:
    """A reward becomes an `Evaluated` event only when someone reads it."""

    def __init__(self, search_id: str, models: Callable[[int], dict[str, str]]) -> None:
        self._search_id, self._models = search_id, models
        self._recent: deque[Event | Reward] = deque(maxlen=KEPT)
        self.published = 0
        self._news: anyio.Event | None = None
        self._closed = False

    def publish(self, items: Iterable[Event | Reward]) -> None:
        """Add events, in order."""
        self._recent += (fresh := list(items))
        self.published += len(fresh)
        if self._news:
            self._news.set()
            self._news = None

    def close(self) -> None:
        """End each subscription, once it has read what there is."""
        self._closed = True
        self.publish(())

    def event(self, item: Event | Reward) -> Event:
        """The event for a published item."""
        if not isinstance(item, Reward):
            return item
        cost_usd = item.cost_usd if item.metered else None
        models = self._models(item.arm)
        return Evaluated(self._search_id, models, item.point, item.score, cost_usd, item.latency_s, item.failed)

    def since(self, read: int) -> list[Event]:
        """The events after the first `read`, less those that are more than `KEPT` behind."""
        first = self.published - len(self._recent)
        dropped: list[Event] = [Dropped(self._search_id, first - read)] if read < first else []
        return dropped + [self.event(item) for item in islice(self._recent, max(0, read - first), None)]

    async def subscribe(self) -> AsyncIterator[Event]:
        """Every event from the first, less those that are more than `KEPT` behind."""
        read = 0
        while read < self.published or not self._closed:
            behind = self.published - read
            if not behind:
                self._news = self._news or anyio.Event()
                await self._news.wait()
            elif behind > len(self._recent):
                read += (missed := behind - len(self._recent))
                yield Dropped(self._search_id, missed)
            else:
                read += 1
                yield self.event(self._recent[-behind])
