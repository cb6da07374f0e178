"""The store's database in PostgreSQL, which replicas share.

It works on a thread and an event loop of its own, so that neither a sync call on the host's loop nor a lease waits for
that loop. Whatever has been asked meanwhile goes into one round: one commit for the writes, and one query for the
look-ups. Work that a broken connection cuts short is done again, and `commits` tells whether it had gone through.
"""

from __future__ import annotations

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from rolecast.core.calls import Reply
from rolecast.core.errors import StoreError
from rolecast.store import postgres_sql as sql
from rolecast.store.database import Statement
from rolecast.store.leases import Lease, deadline
from rolecast.store.postgres_link import Link
from rolecast.store.postgres_server import LEASE_S, PostgresServer
from rolecast.store.postgres_sql import Connection
from rolecast.store.records import SearchRow, load_reply
from rolecast.store.waiting import LoopThread, in_thread, result_of

_RENEW_S = 2.0  # so that four renewals in a row must fail before a lease runs out
_MARGIN_S = 1.0  # an owner stops spending this long before its lease ends, for the calls that it is about to send
_POLL_S = 0.02  # for the reply to another replica's call; little beside a model's own latency
# The SDKs' own timeout. Then the call is sent anyway: two replicas whose loops are held can wait for each other.
_LONGEST_JOIN_S = 600.0


@dataclass(slots=True)
class _Transaction:
    statements: Sequence[Statement]
    lease: Lease | None
    brief: bool
    future: Future[list[Any]] = field(default_factory=Future)
    rows: list[Any] | None = None  # stays `None` if it is fenced off


class PostgresDatabase:
    """A `Database`."""

    shared = True

    def __init__(self, location: PostgresServer) -> None:
        self._location = location
        self._replica = secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._link = Link(location)
        self._renewals = Link(location)  # its own, so that no long write lets a lease run out
        self._loop = LoopThread(location)
        # The rest belongs to that thread.
        self._asked = asyncio.Event()
        self._transactions: list[_Transaction] = []
        self._wanted: dict[bytes, tuple[Future[Reply | None], float]] = {}
        self._claimed: set[bytes] = set()
        self._landed: set[bytes] = set()
        self._leases: dict[str, Lease] = {}
        self._closing = False
        self._serving = self._loop.start(self._serve())

    @classmethod
    async def open(cls, location: PostgresServer) -> PostgresDatabase:
        """See `Store.open`."""
        await in_thread(location.prepare)
        return cls(location)

    def transact(
        self, statements: Sequence[Statement], *, lease: Lease | None = None, brief: bool = False
    ) -> Future[list[Any]]:
        transaction = _Transaction(statements, lease, brief)
        if not self._ask(lambda: self._transactions.append(transaction)):
            transaction.future.set_exception(self._loop.closed_error())
        return transaction.future

    def insert(self, statements: Sequence[Statement], size: int, lease: Lease | None) -> Future[Any]:
        return self.transact(statements, lease=lease, brief=True)

    def look_up(self, key: bytes) -> Future[Reply | None]:
        future: Future[Reply | None] = Future()
        if not self._ask(partial(self._want, key, future)):
            future.set_exception(self._loop.closed_error())
        return future

    def landed(self, key: bytes) -> None:
        self._ask(partial(self._land, key))

    def soon(self, function: Callable[[], object]) -> None:
        if not self._ask(function):
            function()

    async def acquire(self, search: SearchRow) -> Lease | None:
        lease = Lease(search, secrets.token_hex(8), deadline(LEASE_S - _MARGIN_S))
        take: list[Statement] = [(sql.END_OLD_LEASE, [search.id]), (sql.TAKE_LEASE, [search.id, lease.token])]
        if not await result_of(self.transact(take)):
            return None
        self._ask(lambda: self._leases.setdefault(lease.token, lease))
        return lease

    async def release(self, lease: Lease) -> None:
        self._ask(lambda: self._leases.pop(lease.token, None))
        with suppress(StoreError):  # it runs out by itself
            await result_of(self.transact([("DELETE FROM leases WHERE token = ?", [lease.token])]))

    async def purge(self) -> None:
        """The server's autovacuum reclaims the space."""

    async def flushed(self) -> None:
        with suppress(StoreError):  # those before it have then ended too
            await result_of(self.transact([("SELECT", ())]))

    async def close(self) -> None:
        await self._loop.close(self._finish())

    async def _finish(self) -> None:
        self._closing = True
        self._asked.set()
        await result_of(self._serving)

    def _ask(self, change: Callable[[], object]) -> bool:
        """Make a change on the store's thread, and start a round. False if the store is closed."""

        def run() -> None:
            change()
            self._asked.set()

        return self._loop.call(run)

    def _want(self, key: bytes, future: Future[Reply | None]) -> None:
        if earlier := self._wanted.get(key):  # its flight has ended with a reply that came another way
            earlier[0].set_result(None)
        self._wanted[key] = future, time.monotonic() + _LONGEST_JOIN_S

    def _land(self, key: bytes) -> None:
        if key in self._claimed:
            self._claimed.remove(key)
            self._landed.add(key)

    async def _serve(self) -> None:
        with self._location.reading():  # keeps the readers' connection open for as long as the store is
            await self._work_in_rounds()

    async def _work_in_rounds(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_renewing)
            while not self._closing or self._transactions:
                with anyio.move_on_after(_POLL_S if self._wanted else None):
                    await self._asked.wait()
                self._asked.clear()
                waiting, self._transactions = self._transactions, []
                # Brief ones share a commit. Any other goes alone, so that none waits for it longer than it must.
                for brief, group in itertools.groupby(waiting, key=lambda each: each.brief and not _reads(each)):
                    for batch in [list(group)] if brief else [[each] for each in group]:
                        await self._commit(batch)
                await self._look_up()
            tasks.cancel_scope.cancel()
        for future, _ in self._wanted.values():
            future.set_exception(self._loop.closed_error())
        await self._link.close(sql.LEAVE, [self._replica] * 2)
        await self._renewals.close()

    async def _commit(self, batch: list[_Transaction]) -> None:
        try:
            await self._link.run(partial(self._write, batch, next(self._numbers)))
        except Exception as error:
            one_by_one = len(batch) > 1 and self._link.connected  # so that only the one at fault fails
            for transaction in batch:
                if one_by_one:
                    await self._commit([transaction])
                else:
                    transaction.future.set_exception(error)
            return
        for transaction in batch:
            if transaction.rows is not None:
                transaction.future.set_result(transaction.rows)
            elif transaction.lease:
                transaction.future.set_exception(transaction.lease.lose())

    async def _write(self, batch: list[_Transaction], number: int, db: Connection) -> None:
        if _reads(batch[0]):
            batch[0].rows = await sql.rows(db, *batch[0].statements[0])
            return
        async with db.transaction():
            tokens = list({each.lease.token for each in batch if each.lease})
            [(is_new, held)] = await sql.rows(db, sql.BEGIN, [self._replica, number, tokens])
            if is_new:
                allowed = [each for each in batch if not each.lease or each.lease.token in held]
                found = iter(await sql.rows_of_each(db, [step for each in allowed for step in each.statements]))
                for transaction in batch:
                    transaction.rows = None
                for transaction in allowed:
                    transaction.rows = [next(found) for _ in transaction.statements][-1]

    async def _look_up(self) -> None:
        if not (self._wanted or self._landed):
            return
        wanted = dict(self._wanted)
        landed, self._landed = self._landed, set()
        try:
            claimed, replies = await self._link.run(partial(self._claim, sorted(wanted), sorted(landed)))
            failure = None
        except Exception as error:
            claimed, replies, failure = set(), {}, error
        self._claimed |= claimed
        for key, (future, patience) in wanted.items():
            if future.done():
                continue
            if failure:
                del self._wanted[key]
                future.set_exception(failure)
            elif key in replies or key in claimed or time.monotonic() > patience:
                del self._wanted[key]
                future.set_result(replies.get(key))

    async def _claim(
        self, wanted: list[bytes], landed: list[bytes], db: Connection
    ) -> tuple[set[bytes], dict[bytes, Reply]]:
        if landed:
            await sql.rows(db, sql.END_FLIGHTS, [self._replica, landed])
        if not wanted:
            return set(), {}
        claimed = await sql.rows(db, sql.CLAIM, [self._replica, wanted, self._replica])
        # Read after the claim: a leader commits its reply before it ends its flight.
        found = await sql.rows(db, sql.REPLIES, [wanted])
        return {key for (key,) in claimed}, {key: load_reply(*reply) for key, *reply in found}

    async def _keep_renewing(self) -> None:
        while True:
            await anyio.sleep(_RENEW_S)
            if self._leases or self._claimed:
                with suppress(StoreError):  # the leases' own clocks stop the spending
                    await self._renewals.run(self._renew)

    async def _renew(self, db: Connection) -> None:
        leases = list(self._leases.values())
        until = deadline(LEASE_S - _MARGIN_S)
        renewed = await sql.rows(db, sql.RENEW_LEASES, [[lease.token for lease in leases]])
        for lease in leases:
            if (lease.token,) in renewed:
                lease.sure_until = until
            else:
                lease.lose()
        await sql.rows(db, sql.RENEW_FLIGHTS, [self._replica, list(self._claimed)])


def _reads(transaction: _Transaction) -> bool:
    """A lone query needs no commit, and so no write to disk."""
    return len(transaction.statements) == 1 and transaction.statements[0][0].startswith("SELECT")
