"""Which searches a store holds, and the state of each. It blocks, and needs no Engine.

A `tenant` reaches that tenant's searches alone, and `None` reaches all.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from rolecast.core.errors import StoreError, unknown
from rolecast.core.results import StopReason
from rolecast.store.location import Location
from rolecast.store.reader import SearchReader
from rolecast.store.records import Ending, SearchRow, Spec

State = Literal["running", "finished", "stopped", "interrupted", "failed"]

_OF_TENANT = "FROM searches WHERE spec IS NOT NULL AND tenant = coalesce(?, tenant)"
_COLUMNS = "id, name, floor, tenant, spec, ending"


@dataclass(frozen=True, slots=True)
class StoredSearch:
    """One search in a store, as of its latest run. Times are in UTC, and `None` where the store does not have them.

    `state` is one of:

    - `running`: a process is running it, or was a few seconds ago.
    - `finished`: it ended by itself, and `stop_reason` says why.
    - `stopped`: it was asked to stop.
    - `interrupted`: its process died, or its `async with` block was left. Start it again to carry on.
    - `failed`: it raised the error in `stop_detail`.
    """

    search_id: str
    tenant: str | None
    label: str | None
    state: State
    stop_reason: StopReason
    stop_detail: str
    method: str
    goal: str
    candidates: dict[str, list[str]]
    datapoints: int
    spent_usd: float
    budget_usd: float | None
    created_at: datetime
    started_at: datetime
    ended_at: datetime | None

    def to_dict(self) -> dict[str, Any]:
        """As dicts, lists and scalars, with times in ISO 8601."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in fields.items()}


def list_searches(location: Location, tenant: str | None = None) -> list[StoredSearch]:
    """The one that ran last comes first."""
    with location.reading() as db:
        # Leases first: a search that ends meanwhile then shows as running, and never as interrupted.
        before = [SearchRow(*row) for row in db.execute(f"SELECT id, name, floor {_OF_TENANT}", [tenant])]
        running = location.running(before)
        query = f"SELECT {_COLUMNS}, stop_asked, created_at, run_at, ended_at {_OF_TENANT} ORDER BY run_at DESC"
        rows = db.execute(query, [tenant]).fetchall()
        running |= location.running([SearchRow(*row[:4]) for row in rows if row[5] is None])
        return [_described(location, row, row[0] in running) for row in rows]


def stored_searches(location: Location, tenant: str | None = None) -> list[str]:
    """Their ids, the one that ran last at the end."""
    with location.reading() as db:
        return [name for (name,) in db.execute(f"SELECT name {_OF_TENANT} ORDER BY run_at", [tenant])]


def stored_search(
    location: Location, search_id: str | None, tenant: str | None = None
) -> tuple[SearchRow, Spec, Ending]:
    """One search, by default the one that ran last. Another tenant's is as unknown as one that never was."""
    query = f"SELECT {_COLUMNS} {_OF_TENANT} AND name = coalesce(?, name) ORDER BY run_at DESC LIMIT 1"
    with location.reading() as db:
        row = db.execute(query, [tenant, search_id]).fetchone()
    if row:
        return _loaded(row)
    names = stored_searches(location, tenant)
    if search_id is None:
        raise StoreError(f"The store {location} holds no search yet.")
    raise unknown("search", search_id, names[-20:])


def _loaded(row: tuple[Any, ...]) -> tuple[SearchRow, Spec, Ending]:
    return SearchRow(*row[:4]), Spec.loads(row[4]), Ending.loads(row[5]) if row[5] else Ending()


def _described(location: Location, row: tuple[Any, ...], running: bool) -> StoredSearch:
    search, spec, ending = _loaded(row)
    ended, stop_asked, created_at, run_at, ended_at = row[5:]
    state: State
    if running:
        state = "running"
    elif ending.stop_reason not in ("stopped", "unfinished"):
        state = "finished"
    elif ended and ending.stop_reason == "unfinished":
        state = "failed"
    else:
        state = "stopped" if stop_asked else "interrupted"
    return StoredSearch(
        search.name,
        search.tenant or None,
        spec.label,
        state,
        ending.stop_reason,
        ending.stop_detail,
        spec.method,
        str(spec.objective),
        spec.labels,
        len(spec.datapoints),
        SearchReader(location, search, spec).total_spend().spent_usd,
        spec.budget_usd,
        datetime.fromtimestamp(created_at or run_at, UTC),
        datetime.fromtimestamp(run_at, UTC),
        datetime.fromtimestamp(ended_at, UTC) if ended_at else None,
    )
