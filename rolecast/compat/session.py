"""Caching and metering of calls outside any search, for a tracker that was started by hand."""

from __future__ import annotations

import os
from contextlib import ExitStack

from rolecast.actors.cache import Cache, Failed
from rolecast.calls import hooks
from rolecast.calls.limits.budget import Budget
from rolecast.calls.limits.limiter import Limiter
from rolecast.calls.meter import Meter
from rolecast.calls.ports import Caller, Later, Lead
from rolecast.calls.trial import Trial
from rolecast.compat.blocking import Background
from rolecast.core.calls import Call, Reply
from rolecast.core.errors import StoreError
from rolecast.core.results import StopReason
from rolecast.core.secrets import Secrets
from rolecast.providers.pricing import Prices
from rolecast.store.location import Location
from rolecast.store.protocol import Store
from rolecast.store.records import SearchRow
from rolecast.store.writer import SearchWriter

_NO_SEARCH = SearchRow(0, "", 0)


class Session(Meter):
    """The meter of those calls. With no search to stop, one that fails leaves the next to try again."""

    def __init__(self, location: Location, caching: bool) -> None:
        secrets = Secrets(os.environ)
        self._errors: list[StoreError] = []
        self._store = Background(location.open()).result()
        ledger = _SessionLedger(self._store, secrets, caching, self._errors.append)
        super().__init__(ledger, Budget(None), Limiter({}), Prices(), secrets)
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

    def halt(self, cause: str) -> None:
        """The caller has the provider's own reply."""


class _SessionLedger:
    may_spend = True

    def __init__(self, store: Store, secrets: Secrets, caching: bool, failed: Failed) -> None:
        self.caching = caching
        self._cache = Cache(store)
        self._writer = SearchWriter(store, _NO_SEARCH)
        self._secrets = secrets
        self._failed = failed

    def lookup(self, key: bytes, caller: Caller) -> Later[Reply | Lead]:
        return self._cache.lookup(key, caller, self._failed)

    def abandon(self, lead: Lead) -> None:
        self._cache.abandon(lead)

    def record(self, call: Call, lead: Lead | None = None, reply: Reply | None = None) -> Later[None]:
        kept = None if reply and self._secrets.found_in(reply.body) else reply
        return self._cache.record(self._writer, call, lead, kept, self._failed)

    def warn(self, message: str) -> None:
        """Warnings are about spend and budgets, which a tracker does not report."""

    def halt(self, reason: StopReason, detail: str) -> None:
        """There is no search to stop."""


class Scope(Trial):
    """The trial of a block of the user's code. No score depends on it, so a failed call does not bar the next."""

    skip = property(lambda self: None, lambda self, skip: None)

    def times_sent(self, digest: bytes) -> int:
        return 0  # a repeated request is a hit here; in an evaluation it is another sample
