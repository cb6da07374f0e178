"""Deletes searches for good, with all that no other search needs.

Another search needs the evaluations behind its results, its own datapoints, and the responses that it paid for or that
its evaluations were given. A response is known by its call's model and start, which a cache hit repeats.

Discovery and trackers make loose calls, which are paid for under the search 0. Such a call goes with a search that was
given its response, with its tenant, or by its age.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack

from rolecast.core.errors import StoreError
from rolecast.store.catalogue import stored_search
from rolecast.store.database import Database, Statement, for_each
from rolecast.store.location import Location, Queries
from rolecast.store.reader import SearchReader
from rolecast.store.records import Ending, SearchRow, Spec
from rolecast.store.relay import Relay
from rolecast.store.waiting import in_thread, result_of

_LEASES_AT_ONCE = 100  # on SQLite each is an open file


async def forget_searches(
    database: Database,
    location: Location,
    tenant: str | None,
    search_id: str | None,
    before: float | None,
    starting: Collection[str],
) -> list[str]:
    """See `Store.forget`."""
    searches = await in_thread(_matching, location, tenant, search_id, before)
    running = await in_thread(location.running, searches)
    if busy := [search for search in searches if search.id in running or search.name in starting]:
        raise _refusal(busy[0])
    # What a search needs is known only once it has begun, and it may already have read the scores that it will reuse.
    tenants = {search.tenant for search in searches}
    for row in await result_of(database.transact([(_NOT_BEGUN, ())])):
        if (other := SearchRow(*row)).tenant in tenants:
            await Relay(database, location, other).begun()
    for start in range(0, len(searches), _LEASES_AT_ONCE):
        some = searches[start : start + _LEASES_AT_ONCE]
        async with AsyncExitStack() as leases:  # so that none can start meanwhile
            for search in some:
                if not (lease := await database.acquire(search)):
                    raise _refusal(search)
                leases.push_async_callback(database.release, lease)
            await result_of(database.transact(await in_thread(_deletions, location, some)))
    loose = []
    if search_id is None:
        loose = await in_thread(_loose_deletions, location, tenant, math.inf if before is None else before)
    if loose:
        await result_of(database.transact(loose))
    if searches or loose or before is None:  # asking again finishes a purge that was cut short
        await database.purge()
    return [search.name for search in searches]


def _refusal(search: SearchRow) -> StoreError:
    return StoreError(f"The search {search.name} is running, so it cannot be forgotten. Stop it first.")


def _matching(location: Location, tenant: str | None, search_id: str | None, before: float | None) -> list[SearchRow]:
    query = """SELECT id, name, floor, tenant, coalesce(ended_at, run_at, created_at, 0) FROM searches
        WHERE key != '' AND tenant = coalesce(?, tenant) AND name = coalesce(?, name) ORDER BY id"""
    with location.reading() as db:
        rows = db.execute(query, [tenant, search_id]).fetchall()
    if search_id is not None and not rows:
        stored_search(location, search_id, tenant)  # raises, with the ids that there are
    return [SearchRow(*row) for *row, active_at in rows if before is None or active_at < before]


def _deletions(location: Location, searches: Sequence[SearchRow]) -> list[Statement]:
    ids = [search.id for search in searches]
    statements = [
        *for_each("DELETE FROM payments WHERE search", ids),
        *for_each("DELETE FROM events WHERE search", ids),
        *for_each("UPDATE searches SET name = 'forgotten-' || id, key = '', spec = NULL, ending = NULL WHERE id", ids),
    ]
    with location.reading() as db:
        for tenant in {search.tenant for search in searches}:
            statements += _unneeded(location, db, tenant, set(ids))
    empty = "DELETE FROM searches WHERE key = '' AND NOT EXISTS (SELECT 1 FROM evaluations WHERE search = searches.id)"
    return [*statements, (empty, ())]


def _loose_deletions(location: Location, tenant: str | None, before: float) -> list[Statement]:
    with location.reading() as db:
        if not db.execute("SELECT id FROM payments WHERE search = 0 AND paid_at < ? LIMIT 1", [before]).fetchall():
            return []
        tenants = db.execute("SELECT DISTINCT tenant FROM responses WHERE tenant = coalesce(?, tenant)", [tenant])
        return [each for (name,) in tenants.fetchall() for each in _unneeded(location, db, name, set(), before)]


def _unneeded(
    location: Location, db: Queries, tenant: str, going: set[int], loose_before: float = -math.inf
) -> Iterator[Statement]:
    """Delete one tenant's evaluations, datapoints and responses, but for what its other searches need."""
    # Responses and datapoints are listed before what needs them, so that those which arrive meanwhile are safe.
    responses = [(key, *_marks(call)) for key, call in db.execute(_RESPONSES, [tenant])]
    datapoints = {key for (key,) in db.execute("SELECT key FROM datapoints WHERE tenant = ?", [tenant])}
    staying: dict[int, str] = {}
    needed: set[int] = set()
    for *row, version, spec, ending in db.execute(_SEARCHES, [tenant]).fetchall():
        if row[0] not in going:
            staying[row[0]] = version
            if spec:
                ceiling = Ending.loads(ending).ceiling if ending else Ending.ceiling
                reader = SearchReader(location, SearchRow(*row), Spec.loads(spec), ceiling)
                needed.update(stored.id for stored in reader.standing().values())
                datapoints.difference_update(reader.spec.datapoints)
    versions = set(staying.values())
    evaluations = []
    used: set[tuple[str, float]] = set()
    given: set[tuple[str, float]] = set()  # to the evaluations that go
    for number, search, forgotten, version, status, calls in db.execute(_EVALUATIONS, [tenant]):
        if not (forgotten or search in going) or number in needed or (status == "retired" and version in versions):
            used.update(_marks(calls))
        else:
            evaluations.append(number)
            given.update(_marks(calls))
    for search in staying:
        for (call,) in db.execute("SELECT call FROM payments WHERE search = ?", [search]):
            used.update(_marks(call))
    loose = [(number, paid_at, _marks(call)[0]) for number, paid_at, call in db.execute(_LOOSE)]
    used.update(mark for _, paid_at, mark in loose if paid_at >= loose_before and mark not in given)
    unused = {mark for _, mark in responses} - used
    yield from for_each("DELETE FROM payments WHERE id", [number for number, _, mark in loose if mark in unused])
    yield from for_each("DELETE FROM evaluations WHERE id", evaluations)
    yield from for_each("DELETE FROM datapoints WHERE tenant = ? AND key", list(datapoints), tenant)
    yield from for_each("DELETE FROM responses WHERE key", [key for key, mark in responses if mark in unused])


_NOT_BEGUN = "SELECT id, name, floor, tenant FROM searches WHERE key != '' AND spec IS NULL"
_LOOSE = "SELECT id, paid_at, call FROM payments WHERE search = 0"
_RESPONSES = "SELECT key, call FROM responses WHERE tenant = ?"
_SEARCHES = "SELECT id, name, floor, tenant, version, spec, ending FROM searches WHERE tenant = ? AND key != ''"
_EVALUATIONS = """SELECT e.id, search, key = '', version, status, calls
    FROM evaluations e JOIN searches s ON s.id = search WHERE tenant = ?"""


def _marks(calls: str | None) -> list[tuple[str, float]]:
    return [(call["model"], call["started_at"]) for call in json.loads(calls or "[]")]
