"""Searches that are known by their id alone: followed and stopped from any process that has the store."""

from __future__ import annotations

from collections.abc import AsyncIterator
from datetime import date, datetime

import anyio

from rolecast.core.errors import ConfigError, number
from rolecast.core.events import Event, Finished, Warned
from rolecast.engine.results import Results, load_results
from rolecast.store.catalogue import stored_search
from rolecast.store.relay import POLL_S
from rolecast.store.store import Store
from rolecast.store.waiting import in_thread, result_of

_HANDOVER_S = 2.0  # for a waiting replica to take over from an owner that has gone
_LONGEST_TENANT = 200


async def follow(store: Store, search_id: str, tenant: str | None) -> AsyncIterator[Event]:
    """See `Engine.follow`."""
    search, _, _ = await in_thread(stored_search, store.location, search_id, tenant)
    relay = store.relay(search)
    warned = set()
    given_up = False  # set after one wait for a new owner, and cleared by any event from one
    while True:
        async for event in relay.events():
            given_up = False
            if isinstance(event, Warned):
                warned.add(event.message)
            yield event
        _, _, ending = await in_thread(stored_search, store.location, search_id, tenant)
        cut_short = ending.stop_reason in ("stopped", "unfinished") and not (await relay.requests()).stop
        if given_up or not (store.shared and relay.attached and cut_short):
            break
        await anyio.sleep(_HANDOVER_S)
        given_up = True
    results = await in_thread(load_results, store.location, search_id, tenant)
    for warning in results.warnings:
        if warning not in warned:
            yield Warned(search_id, warning)
    yield finished(results)


async def stop(store: Store, search_id: str, tenant: str | None) -> Results:
    """See `Engine.stop`."""
    search, _, _ = await in_thread(stored_search, store.location, search_id, tenant)
    relay = store.relay(search)
    await result_of(relay.ask_to_stop())
    # If the search is started again, the new run clears the request to stop, which also ends this wait.
    while await relay.has_owner() and (await relay.requests()).stop:
        await anyio.sleep(POLL_S)
    return await in_thread(load_results, store.location, search_id, tenant)


def finished(results: Results) -> Finished:
    """A search's last event."""
    figures = results.best, results.evaluations, results.spent_usd, results.decision
    return Finished(results.search_id, results.stop_reason, results.stop_detail, *figures)


def checked_tenant(tenant: object) -> str | None:
    """A valid tenant's name, or `None`. An empty one is refused, or a bug could expose other tenants' searches."""
    if tenant is None or (isinstance(tenant, str) and 0 < len(tenant) <= _LONGEST_TENANT and tenant.isprintable()):
        return tenant
    raise ConfigError(f"tenant must be a name of 1 to {_LONGEST_TENANT} printable characters, not {tenant!r:.80}.")


def checked_id(search_id: object) -> str:
    """A valid id of a search. `None` is refused, since the store would take it to mean the latest search."""
    if not isinstance(search_id, str):
        raise ConfigError(f"search_id must be text, as in search.id or results.search_id, not {search_id!r:.80}.")
    return search_id


def unix_time(before: object) -> float:
    """`before` as a Unix time. A date means its start. A date, or a datetime with no zone, is in local time."""
    if isinstance(before, date):
        return (before if isinstance(before, datetime) else datetime(before.year, before.month, before.day)).timestamp()
    if isinstance(before, int | float):
        return number("before", before)
    raise ConfigError(f"before must be a datetime, a date or a Unix time, not {before!r:.80}.")
