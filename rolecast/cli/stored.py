"""The commands that look after a store: `list` and `forget`."""

from __future__ import annotations

import asyncio
import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rolecast.cli import options
from rolecast.core.errors import ConfigError

if TYPE_CHECKING:
    from rolecast.store.catalogue import StoredSearch

_DAY_S = 86_400


def list_searches(
    path: options.StoreArgument = None,
    store: options.Store = None,
    tenant: Annotated[str | None, Option(help="Only this tenant's (default: everybody's).")] = None,
    json: options.Json = False,
) -> None:
    """List a store's searches, the one that ran last first."""
    from rolecast.engine.stored import checked_tenant
    from rolecast.store import catalogue
    from rolecast.store.location import locate

    location = locate(options.one_store(path, store))
    found = catalogue.list_searches(location, checked_tenant(tenant))
    if json:
        options.print_json({"searches": [search.to_dict() for search in found]})
    elif found:
        typer.echo(_table(found))
    else:
        typer.echo(f"The store {location} holds no search{f' of {tenant}' if tenant else ''}.")


def forget(
    path: options.StoreArgument = None,
    store: options.Store = None,
    search: Annotated[str | None, Option(metavar="ID", help="This search, as `rolecast list` names it.")] = None,
    tenant: Annotated[str | None, Option(help="This tenant's searches.")] = None,
    before: Annotated[
        str | None, Option(metavar="WHEN", help="Those that last ran before 2026-01-31, or more than 30d ago.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Delete for good the searches that meet every condition given, with their inputs, outputs and responses."""
    from rolecast.engine.engine import Engine
    from rolecast.report.notation import printable
    from rolecast.store.catalogue import stored_searches
    from rolecast.store.location import locate

    if search is None and tenant is None and before is None:
        raise ConfigError("Say what to forget: give --search ID, --tenant NAME or --before WHEN.")
    moment = None if before is None else _moment(before)
    location = locate(options.one_store(path, store))
    stored_searches(location)  # an Engine would make a new store of a mistyped name, and report it clean

    async def run() -> list[str]:
        async with Engine(location) as engine:
            return await engine.forget(search, tenant=tenant, before=moment)

    forgotten = asyncio.run(run())
    if json:
        options.print_json({"forgotten": forgotten})
    else:
        typer.echo(printable(f"Forgot {', '.join(forgotten)}.") if forgotten else "No search meets those conditions.")


def _moment(text: str) -> float:
    """Only ISO 8601: 03/04 is two different days, and what is deleted does not come back."""
    if days := re.fullmatch(r"([0-9]{1,5}) ?d(?:ays?)?", text.strip(), re.IGNORECASE):
        return time.time() - int(days[1]) * _DAY_S
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ConfigError(
            f"--before takes a date as in 2026-01-31, a time as in 2026-01-31T18:00, or an age as in 30d, not {text!r}."
        ) from None


def _table(searches: list[StoredSearch]) -> str:
    from rolecast.report.notation import dollars

    rows = [["search", "tenant", "state", "last run", "spent", "datapoints", "goal", "roles"]]
    rows += [
        [
            search.search_id,
            search.tenant or "",
            f"{search.state} ({search.stop_reason})" if search.state == "finished" else search.state,
            f"{search.started_at.astimezone():%Y-%m-%d %H:%M}",
            dollars(search.spent_usd),
            f"{search.datapoints:,}",
            search.goal,
            ", ".join(search.candidates),
        ]
        for search in searches
    ]
    if not any(search.tenant for search in searches):
        rows = [[row[0], *row[2:]] for row in rows]
    return options.columns(rows)
