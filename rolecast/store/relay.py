"""What a search's owner and other processes tell each other through the store: events one way, a stop the other.

Events are written only once somebody follows, so a search that nobody follows pays nothing for this.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any, get_args

import anyio
from pydantic import TypeAdapter

from rolecast.core.events import Event
from rolecast.store.protocol import Lease, Store, in_thread, result_of
from rolecast.store.records import SearchRow

POLL_S = 0.25

_KINDS = {kind.__dataclass_fields__["kind"].default: kind for kind in get_args(Event)}


def ask_to_stop(store: Store, search: SearchRow) -> Future[list[Any]]:
    """Have the search's owner stop it, and no waiting replica take it over."""
    return store.transact([("UPDATE searches SET stop_asked = 1 WHERE id = ?", [search.id])])


async def requests(store: Store, search: SearchRow) -> tuple[bool, bool]:
    """Whether the search was asked to stop, and whether it is followed."""
    query = "SELECT stop_asked, followed FROM searches WHERE id = ?"
    [(stop_asked, followed)] = await result_of(store.transact([(query, [search.id])], brief=True)) or [(1, 0)]
    return bool(stop_asked), bool(followed)


async def send(store: Store, lease: Lease, events: Sequence[Event]) -> None:
    """Hand events to the search's followers."""
    batch = await in_thread(lambda: json.dumps([event.to_dict() for event in events], default=float))
    insert = "INSERT INTO events (search, batch) VALUES (?, ?)"
    await result_of(store.transact([(insert, [lease.search.id, batch])], lease=lease))


class Follower:
    """Reads each event of one search once, whoever owns it. It is `attached` once it has seen an owner."""

    def __init__(self, store: Store, search: SearchRow) -> None:
        self._store = store
        self._search = search
        self._last = 0
        self.attached = False

    async def begun(self) -> None:
        """Return once the search can be found by its id, or has no owner. Its first owner may still be starting."""
        store = self._store
        query = "SELECT id FROM searches WHERE id = ? AND spec IS NOT NULL"
        while not await result_of(store.transact([(query, [self._search.id])], brief=True)):
            if not await in_thread(store.location.running, [self._search]):
                return
            await anyio.sleep(POLL_S)

    async def events(self) -> AsyncIterator[Event]:
        """Those of the run under way, from its first, for as long as the search has an owner. `Finished` is not one."""
        store = self._store
        search = self._search
        while True:
            running = await in_thread(store.location.running, [search])
            self.attached |= bool(running)
            if running and not (await requests(store, search))[1]:
                await result_of(store.transact([("UPDATE searches SET followed = 1 WHERE id = ?", [search.id])]))
            for event in await in_thread(self._unread) if self.attached else ():
                yield event
            if not running:
                return
            await anyio.sleep(POLL_S)

    def _unread(self) -> list[Event]:
        query = "SELECT id, batch FROM events WHERE search = ? AND id > ? ORDER BY id"
        with self._store.location.reading() as db:
            rows = db.execute(query, [self._search.id, self._last]).fetchall()
        self._last = rows[-1][0] if rows else self._last
        return [_adapter(each.pop("kind")).validate_python(each) for _, batch in rows for each in json.loads(batch)]


@cache
def _adapter(kind: str) -> TypeAdapter[Event]:
    return TypeAdapter(_KINDS[kind])
