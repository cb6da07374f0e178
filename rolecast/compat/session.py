"""Caching and metering of calls outside any search, for a tracker that was started by hand."""

from __future__ import annotations

import os
from concurrent.futures import Future
from contextlib import ExitStack
from time import perf_counter
from typing import Any

from rolecast.actors.cache import Cache
from rolecast.compat.blocking import Background
from rolecast.core.calls import Call, Reply
from rolecast.core.errors import StoreError
from rolecast.core.pricing import Prices
from rolecast.core.results import StopReason
from rolecast.core.secrets import Secrets
from rolecast.intercept import hooks, steps
from rolecast.intercept.limits.budget import Budget
from rolecast.intercept.limits.limiter import Limiter
from rolecast.intercept.meter import Meter
from rolecast.intercept.ports import Caller, Lead
from rolecast.intercept.trial import Book, Trial
from rolecast.store.location import Location
from rolecast.store.records import SearchRow
from rolecast.store.sqlite import SqliteStore
from rolecast.store.writer import SearchWriter

_NO_SEARCH = SearchRow(0, "", 0)


class Session:
    """The `Desk` and `Ledger` of those calls. With no search to stop, one that fails leaves the next to try again."""

    def __init__(self, location: Location, caching: bool) -> None:
        self.caching, self._secrets = caching, Secrets(os.environ)
        self._errors: list[StoreError] = []
        self._store = Background(SqliteStore.open(location)).result()
        self._cache = Cache(self._store)
        self._writer = SearchWriter(self._store, _NO_SEARCH)
        self._meter = Meter(self, Budget(None), Limiter({}), Prices(), self._secrets)
        self.max_retries = self._meter.max_retries
        self._hooks = ExitStack()
        self._hooks.enter_context(hooks.installed())

    def flush(self) -> None:
        """Return once every reply so far is in the store. Raises if the store has failed."""
        Background(self._store.flushed()).result()
        if self._errors:
            raise self._errors[0]

    def close(self) -> None:
        """Flush, and restore the HTTP clients."""
        self._hooks.close()
        try:
            self.flush()
        finally:
            Background(self._store.close()).result()

    def answer(self, step: steps.Step) -> Future[Any]:
        return self._meter.answer(steps.Warn(step.cause) if isinstance(step, steps.Halt) else step)

    def lookup(self, key: bytes, caller: Caller) -> Future[Reply | Lead]:
        return self._cache.lookup(key, caller, self._errors.append)

    def abandon(self, lead: Lead) -> None:
        self._cache.abandon(lead)

    def record(self, call: Call, lead: Lead | None = None, reply: Reply | None = None) -> Future[None]:
        kept = None if reply and self._secrets.found_in(reply.body) else reply
        return self._cache.record(self._writer, call, lead, kept, self._errors.append)

    def warn(self, message: str) -> None:
        """Warnings are about spend and budgets, which a tracker does not report."""

    def halt(self, reason: StopReason, detail: str) -> None:
        """The caller has the provider's own reply."""


class Scope(Trial):
    """The trial of a block of the user's code. No score depends on it, so a failed call does not bar the next."""

    skip = property(lambda self: None, lambda self, skip: None)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._book = _Book(perf_counter())


class _Book(Book):
    def repeat(self, digest: bytes) -> int:
        return 0  # a repeated request is a hit here; in an evaluation it is another sample
