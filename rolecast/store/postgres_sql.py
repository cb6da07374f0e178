"""The statements that only PostgreSQL has: leases, calls in flight, and the count of commits.

Times here are the server's, so replicas need not agree on the time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg

from rolecast.store.database import Statement
from rolecast.store.postgres_server import LEASE_S, RUN_OUT

Connection = psycopg.AsyncConnection[Any]

_UNTIL = f"now() + interval '{LEASE_S} s'"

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
