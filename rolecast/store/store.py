"""An open store, as the rest of rolecast uses it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from secrets import token_hex

from rolecast.store import adoption, forgetting
from rolecast.store.database import Database
from rolecast.store.leases import Lease
from rolecast.store.location import Location
from rolecast.store.migrations import FORMAT
from rolecast.store.records import SearchRow, Spec
from rolecast.store.relay import Relay
from rolecast.store.sqlite import SqliteDatabase
from rolecast.store.sqlite_file import SqliteFile
from rolecast.store.waiting import result_of


class Store:
    """Made by `open`, and ended by `close`. Any failure is a `StoreError`, and leaves earlier records whole.

    In a store that is `shared`, replicas take turns at a search and wait for each other's identical calls.

    Three operations serve a call, from any thread, and never block:

    - `look_up(key)` gives the cached reply to a request, or `None` if the caller is to send it. It gives a future of
      either if it has to wait, which needs no event loop of the caller's.
    - `landed(key)` says that a call which was looked up has its reply committed, or was given up. It may be repeated.
    - `soon(function)` calls `function` on the store's own thread, where the caller's locks are not held.
    """

    def __init__(self, location: Location, database: Database) -> None:
        self.location = location
        self.shared = database.shared
        self.look_up = database.look_up
        self.landed = database.landed
        self.soon = database.soon
        self._database = database  # also for `SearchWriter`

    @classmethod
    async def open(cls, location: Location) -> Store:
        """Open or create the store, and bring it to today's format. One that is refused is not changed."""
        if isinstance(location, SqliteFile):
            return cls(location, await SqliteDatabase.open(location))
        from rolecast.store.postgres import PostgresDatabase  # it needs an extra
        from rolecast.store.postgres_server import PostgresServer

        assert isinstance(location, PostgresServer)
        return cls(location, await PostgresDatabase.open(location))

    async def adopt(self, spec: Spec, names_in: Callable[[int], adoption.EarlierNames]) -> None:
        """Let `spec` resume what older releases stored for the same code. `names_in` a format is called on a thread."""
        await adoption.adopt(self._database, self.location, spec, names_in)

    async def find_search(self, spec: Spec, *, fresh: bool) -> SearchRow:
        """The search that `spec` resumes, or a new one. A `fresh` one is always new, and counts no earlier score."""
        name = spec.key[:12] + (f"-{token_hex(3)}" if fresh else "")
        which = "name = ?" if fresh else "key = ?"
        floor = "SELECT coalesce(max(id), 0) FROM evaluations" if fresh else "SELECT 0"
        latest = f"SELECT id, name, floor, tenant FROM searches WHERE {which} ORDER BY id DESC LIMIT 1"
        create = f"""INSERT INTO searches (name, key, tenant, version, scorer, roles, created_at, format, floor)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ({floor})) ON CONFLICT DO NOTHING"""
        about = name, spec.key, spec.tenant, spec.version, spec.scorer, spec.roles, time.time(), FORMAT
        while not (rows := await result_of(self._database.transact([(latest, [name if fresh else spec.key])]))):
            await result_of(self._database.transact([(create, about)]))
        return SearchRow(*rows[0])

    async def acquire(self, search: SearchRow) -> Lease | None:
        """The search's lease, or `None` if it is held. It is kept up until `release`."""
        return await self._database.acquire(search)

    async def release(self, lease: Lease) -> None:
        """Give a lease back. It never fails."""
        await self._database.release(lease)

    def relay(self, search: SearchRow) -> Relay:
        """A new way to follow the search, to ask it to stop, or as its owner to hear of those who do."""
        return Relay(self._database, self.location, search)

    async def forget(
        self, tenant: str | None, search_id: str | None, before: float | None, starting: Collection[str] = ()
    ) -> list[str]:
        """Delete the searches that meet every condition given, and return their ids. `before` is a Unix time.

        If any of them is running, or among those `starting`, none is touched.
        """
        return await forgetting.forget_searches(self._database, self.location, tenant, search_id, before, starting)

    async def flushed(self) -> None:
        """Return once every write that was begun before has ended."""
        await self._database.flushed()

    async def close(self) -> None:
        """Flush, and let go of every connection and thread."""
        await self._database.close()
