"""A search's `Ledger`, which carries warnings and reasons to stop from any thread to the search's actors."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from rolecast.actors.cache import Cache, CacheLedger
from rolecast.actors.messages import Channels, Notice
from rolecast.core.results import StopReason
from rolecast.core.secrets import Secrets
from rolecast.store.writer import SearchWriter


class SearchLedger(CacheLedger):
    """`stop_calls` is run at once when no further call should be sent."""

    def __init__(self, cache: Cache, writer: SearchWriter, channels: Channels, secrets: Secrets, caching: bool) -> None:
        super().__init__(cache, writer, caching)
        self._channels = channels
        self._secrets = secrets
        self._loop = asyncio.get_running_loop()
        self.stop_calls: Callable[[], None] = lambda: None

    def warn(self, message: str) -> None:
        self._on_loop(self._channels.metrics.send, Notice(message))

    def halt(self, reason: StopReason, detail: str) -> None:
        self._on_loop(self._channels.halt, reason, self._secrets.redact(detail))
        if reason != "budget":  # under a budget, each call is still let through if it fits
            self.stop_calls()

    def _on_loop(self, function: Callable[..., None], *args: object) -> None:
        with suppress(RuntimeError):  # a thread can outlive the loop
            self._loop.call_soon_threadsafe(function, *args, context=Context())
