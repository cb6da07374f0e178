"""The tables and statements that only PostgreSQL has: leases, calls in flight, and the count of commits.

Times here are the server's, so replicas need not agree on the time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg

from rolecast.store import migrations
from rolecast.store.postgres_server import FIND_FORMAT, LEASE_S, RUN_OUT, PostgresServer
from rolecast.store.protocol import Statement

Connection = psycopg.AsyncConnection[Any]

_UNTIL = f"now() + interval '{LEASE_S} s'"
# What killed replicas left. As a write, it also finds out a store that cannot be written before money is spent.
_SWEEP = """WITH old AS (DELETE FROM flights WHERE until < now() - interval '1 hour')
    DELETE FROM commits WHERE at < now() - interval '1 day'"""

# Whether this commit is new, and which of its leases still hold. The first waits for an earlier attempt that is still
# ending. The second keeps those leases from being taken until the commit, but not from being renewed.
BEGIN = """WITH counted AS (
        INSERT INTO commits VALUES (?, ?, now()) ON CONFLICT (replica)
        DO UPDATE SET number = excluded.number, at = now() WHERE commits.number < excluded.number RETURNING 1)
    SELECT EXISTS (SELECT FROM counted), ARRAY (SELECT token FROM leases WHERE token = ANY(?::text[]) FOR KEY SHARE)"""
LEAVE = "WITH ended AS (DELETE FROM flights WHERE replica = ?) DELETE FROM commits WHERE replica = ?"

END_OLD_LEASE = f"DELETE FROM leases WHERE search = ? AND {RUN_OUT}"
TAKE_LEASE = f"INSERT INTO leases VALUES (?, ?, {_UNTIL}) ON CONFLICT DO NOTHING RETURNING 1"
RENEW_LEASES = f"UPDATE leases SET until = {_UNTIL} WHERE token = ANY(?::text[]) RETURNING token"

CLAIM = f"""INSERT INTO flights SELECT wanted, ?, {_UNTIL} FROM unnest(?::bytea[]) wanted
    WHERE NOT EXISTS (SELECT FROM responses WHERE key = wanted)
    ON CONFLICT (key) DO UPDATE SET replica = excluded.replica, until = excluded.until
    WHERE flights.until < now() OR flights.replica = ? RETURNING key"""
# These two take their rows in the order that a claim does, or two replicas could deadlock.
_OWN_FLIGHTS = "SELECT key FROM flights WHERE replica = ? AND key = ANY(?::bytea[]) ORDER BY key FOR UPDATE"
END_FLIGHTS = f"DELETE FROM flights WHERE key IN ({_OWN_FLIGHTS})"
RENEW_FLIGHTS = f"UPDATE flights SET until = {_UNTIL} WHERE key IN ({_OWN_FLIGHTS})"
REPLIES = "SELECT key, call, notes, headers, body FROM responses WHERE key = ANY(?::bytea[])"


async def rows(db: Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    """Run one `Statement`."""
    cursor = await db.execute(sql.replace("?", "%s"), values)
    return await cursor.fetchall() if cursor.rownumber is not None else []


async def rows_of_each(db: Connection, statements: Sequence[Statement]) -> list[list[Any]]:
    """Run statements in order, with one round trip for them all."""
    async with db.pipeline():
        cursors = [await db.execute(sql.replace("?", "%s"), values) for sql, values in statements]
    return [await cursor.fetchall() if cursor.rownumber is not None else [] for cursor in cursors]


async def create_tables(server: PostgresServer, db: Connection) -> None:
    """Create the store, or bring the one that is there to today's format."""
    async with db.transaction():
        await db.execute("SELECT pg_advisory_xact_lock(hashtext('rolecast'))")  # replicas often start together
        found = 0
        if await rows(db, FIND_FORMAT) == [(True,)]:
            [(found,)] = await rows(db, "SELECT version FROM rolecast_format")
            migrations.check_format(server, found)
        # IF NOT EXISTS would still ask for the right to create one, which a user with a ready schema may lack.
        elif server.own_schema and not await rows(db, "SELECT 1 FROM pg_namespace WHERE nspname = 'rolecast'"):
            await db.execute("CREATE SCHEMA rolecast")
        if found < migrations.FORMAT:
            for statement in migrations.statements("postgres", found):
                await db.execute(statement)
            await rows(db, "UPDATE rolecast_format SET version = ?", [migrations.FORMAT])
        await db.execute(_SWEEP)
