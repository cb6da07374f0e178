"""One async connection to PostgreSQL that outlasts a restart of the server."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import psycopg

from rolecast.store import postgres_server, postgres_sql
from rolecast.store.postgres_server import RETRY_S, PostgresServer
from rolecast.store.postgres_sql import Connection

T = TypeVar("T")


class Link:
    """Used by one task at a time."""

    def __init__(self, server: PostgresServer) -> None:
        self._server = server
        self._db: Connection | None = None
        self._away_since: float | None = None

    @property
    def connected(self) -> bool:
        """If not, work that failed may yet have been committed."""
        return self._db is not None and not self._db.closed

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Do `work`, and again after a deadlock or a broken connection, so it must be safe to repeat.

        Raises a `StoreError` for any other failure, and once an outage has lasted `OUTAGE_S`.
        Later work then tries once each, until the server is back.
        """
        while True:
            try:
                result = await work(await self._connected())
            except psycopg.Error as error:
                # One that is cut in mid-pipeline is left stuck, and the driver does not count it as closed.
                if self._db and self._db.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    await self._db.close()
                if not self._should_retry(error):
                    raise self._server.explain(error) from None
            else:
                self._away_since = None
                return result
            await anyio.sleep(RETRY_S)

    async def close(self, last: str = "", values: Sequence[Any] = ()) -> None:
        """Run a `last` statement if that is still possible, and hang up."""
        if self._db:
            if last:
                with suppress(psycopg.Error):
                    await postgres_sql.rows(self._db, last, values)
            await self._db.close()

    def _should_retry(self, error: psycopg.Error) -> bool:
        if self.connected:
            return isinstance(error, psycopg.errors.DeadlockDetected | psycopg.errors.SerializationFailure)
        self._away_since = self._away_since or time.monotonic()
        return time.monotonic() < self._away_since + postgres_server.OUTAGE_S

    async def _connected(self) -> Connection:
        if not self._db or self._db.closed:
            self._db = await psycopg.AsyncConnection.connect(**self._server.options)
            await self._db.execute(self._server.setup)
        return self._db
