"""Caching and metering of calls outside any search, for a tracker that was started by hand."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from contextlib import ExitStack

from rolecast.actors.cache import Cache, CacheLedger
from rolecast.calls import hooks
from rolecast.calls.limits.budget import Budget
from rolecast.calls.limits.limiter import Limiter
from rolecast.calls.meter import Meter
from rolecast.calls.trial import Trial
from rolecast.compat.blocking import Background
from rolecast.core.secrets import Secrets
from rolecast.providers.pricing import Prices
from rolecast.store.location import Location
from rolecast.store.records import SearchRow
from rolecast.store.store import Store
from rolecast.store.writer import SearchWriter

_NO_SEARCH = SearchRow(0, "", 0)


class Session(Meter):
    """The meter of those calls. With no search to stop, one that fails leaves the next to try again."""

    def __init__(self, location: Location, caching: bool) -> None:
        self._store = Background(Store.open(location)).result()
        self._ledger = CacheLedger(Cache(self._store), SearchWriter(self._store, _NO_SEARCH), caching)
        super().__init__(self._ledger, Budget(None), Limiter({}), Prices(), Secrets(os.environ))
        self._hooks = ExitStack()
        self._hooks.enter_context(hooks.installed())

    def flush(self) -> None:
        """Return once every reply so far is in the store. Raises if the store has failed."""
        Background(self._store.flushed()).result()
        if self._ledger.error:
            raise self._ledger.error

    def close(self) -> None:
        """Flush, and restore the HTTP clients."""
        self._hooks.close()
        try:
            self.flush()
        finally:
            Background(self._store.close()).result()

    def halt(self, cause: str) -> None:
        """The caller has the provider's own reply."""


class Scope(Trial):
    """The trial of a block of the user's code. No score depends on it, so a failed call does not bar the next."""

    skip = property(lambda self: None, lambda self, skip: None)

    def __init__(self, meter: Session) -> None:
        super().__init__(meter)
        self.sent = defaultdict(lambda: itertools.repeat(0))  # a repeated request is a hit here, and no new sample
