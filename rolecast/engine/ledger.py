"""A search's `Ledger`: carries what its calls say, from any thread, to the cache and to its own actors."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial

from rolecast.actors.cache import Cache
from rolecast.actors.messages import Channels, Notice
from rolecast.calls.ports import Caller, Later, Lead
from rolecast.core.calls import Call, Reply
from rolecast.core.errors import StoreError
from rolecast.core.results import StopReason
from rolecast.core.secrets import Secrets
from rolecast.store.writer import SearchWriter


class SearchLedger:
    """`stop_calls` is run at once when no further call should be sent.

    `error` is the store's first failure, and `unrecorded` are the paid calls that it failed to write.
    """

    def __init__(self, cache: Cache, writer: SearchWriter, channels: Channels, secrets: Secrets, caching: bool) -> None:
        self._cache = cache
        self._writer = writer
        self._channels = channels
        self._secrets = secrets
        self._loop = asyncio.get_running_loop()
        self._warned: set[str] = set()
        self.caching = caching
        self.stop_calls: Callable[[], None] = lambda: None
        self.error: StoreError | None = None
        self.unrecorded: list[Call] = []

    @property
    def may_spend(self) -> bool:
        return self._writer.lease is None or self._writer.lease.sure

    def lookup(self, key: bytes, caller: Caller) -> Later[Reply | Lead]:
        if tenant := self._writer.search.tenant:  # so that tenants share no reply, stored or in flight
            key = hashlib.sha256(key + tenant.encode()).digest()
        return self._cache.lookup(key, caller, self._fail)

    def abandon(self, lead: Lead) -> None:
        self._cache.abandon(lead)

    def record(self, call: Call, lead: Lead | None = None, reply: Reply | None = None) -> Later[None]:
        if reply and self._secrets.found_in(reply.body):
            reply = None
        return self._cache.record(self._writer, call, lead, reply, partial(self._fail, unrecorded=call))

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._on_loop(self._channels.metrics.send, Notice(self._secrets.redact(message)))

    def halt(self, reason: StopReason, detail: str) -> None:
        self._on_loop(self._channels.halt, reason, self._secrets.redact(detail))
        if reason != "budget":  # under a budget, each call is still let through if it fits
            self.stop_calls()

    def _fail(self, error: StoreError, unrecorded: Call | None = None) -> None:
        if unrecorded:
            self.unrecorded.append(unrecorded)
        self.error = self.error or error
        self.halt("stopped", str(error))

    def _on_loop(self, function: Callable[..., None], *args: object) -> None:
        with suppress(RuntimeError):  # a thread can outlive the loop
            self._loop.call_soon_threadsafe(function, *args, context=Context())
