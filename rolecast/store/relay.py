"""What a search's owner and other processes tell each other through the store: events one way, a stop the other.

Events are written only once somebody follows, so a search that nobody follows pays nothing for this.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple, get_args

import anyio
from pydantic import TypeAdapter

from rolecast.core.events import Event
from rolecast.store.database import Database
from rolecast.store.leases import Lease
from rolecast.store.location import Location
from rolecast.store.records import SearchRow
from rolecast.store.waiting import in_thread, result_of

POLL_S = 0.25

_KINDS = {kind.__dataclass_fields__["kind"].default: kind for kind in get_args(Event)}


class Requests(NamedTuple):
    """What other processes have asked of a search's owner."""

    stop: bool
    events: bool


class Relay:
    """One process's channel to the others that use a search.

    It yields each event once, whichever process owns the search. `attached` becomes true once it has seen an owner.
    """

    def __init__(self, database: Database, location: Location, search: SearchRow) -> None:
        self._database = database
        self._location = location
        self._search = search
        self._last = 0
        self.attached = False

    def ask_to_stop(self) -> Future[Any]:
        """Have the search's owner stop it, and no waiting replica take it over."""
        return self._database.transact([("UPDATE searches SET stop_asked = 1 WHERE id = ?", [self._search.id])])

    async def requests(self) -> Requests:
        """A search that has been forgotten counts as asked to stop."""
        [(stop, events)] = await self._row("SELECT stop_asked, followed FROM searches WHERE id = ?") or [(1, 0)]
        return Requests(bool(stop), bool(events))

    async def send(self, lease: Lease, events: Sequence[Event]) -> None:
        """As the owner, hand events to the search's followers."""
        batch = await in_thread(lambda: json.dumps([event.to_dict() for event in events], default=float))
        insert = "INSERT INTO events (search, batch) VALUES (?, ?)"
        await result_of(self._database.transact([(insert, [self._search.id, batch])], lease=lease))

    async def has_owner(self) -> bool:
        """Whether some Engine holds the search's lease."""
        return bool(await in_thread(self._location.running, [self._search]))

    async def begun(self) -> None:
        """Return once the search can be found by its id, or has no owner. Its first owner may still be starting."""
        while not await self._row("SELECT id FROM searches WHERE id = ? AND spec IS NOT NULL"):
            if not await self.has_owner():
                return
            await anyio.sleep(POLL_S)

    async def events(self) -> AsyncIterator[Event]:
        """Those of the run under way, from its first, for as long as the search has an owner. `Finished` is not one."""
        follow = "UPDATE searches SET followed = 1 WHERE id = ?", [self._search.id]
        while True:
            running = await self.has_owner()
            self.attached |= running
            if running and not (await self.requests()).events:
                await result_of(self._database.transact([follow]))
            for event in await in_thread(self._unread) if self.attached else ():
                yield event
            if not running:
                return
            await anyio.sleep(POLL_S)

    async def _row(self, query: str) -> list[Any]:
        return await result_of(self._database.transact([(query, [self._search.id])], brief=True))

    def _unread(self) -> list[Event]:
        query = "SELECT id, batch FROM events WHERE search = ? AND id > ? ORDER BY id"
        with self._location.reading() as db:
            rows = db.execute(query, [self._search.id, self._last]).fetchall()
        self._last = rows[-1][0] if rows else self._last
        return [_adapter(each.pop("kind")).validate_python(each) for _, batch in rows for each in json.loads(batch)]


@cache
def _adapter(kind: str) -> TypeAdapter[Event]:
    return TypeAdapter(_KINDS[kind])
