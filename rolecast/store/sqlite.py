"""The store's database in a SQLite file, or in memory.

It has two connections. A call's cache look-up and its commit use the *inline* one, on the caller's thread, since they
take less time than waking another thread would. That connection never waits for a lock. Whatever could hold up the
application's event loop uses the *background* one, through aiosqlite: a large write, a scan, a checkpoint, or a wait
for another process.
"""

from __future__ import annotations

import asyncio
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import aiosqlite
import anyio

from rolecast.core.calls import Reply
from rolecast.core.errors import StoreError
from rolecast.store.database import Statement
from rolecast.store.leases import Lease
from rolecast.store.records import SearchRow, load_reply
from rolecast.store.sqlite_file import BUSY_TIMEOUT_S, SqliteFile, is_busy
from rolecast.store.waiting import LoopThread, failed, in_thread, result_of

_INLINE_BYTES = 256 * 2**10  # about a millisecond's writing
_COMMIT_BYTES = 16 * 2**10  # the least that a commit adds to the log: a page each of two tables and two indexes
_LOG_BYTES = 8 * 2**20  # written between checkpoints
_REPLY = "SELECT call, notes, headers, body FROM responses WHERE key = ?"
# A checkpoint waits for the disk, so no inline commit may start one.
_INLINE_SETTINGS = "synchronous = NORMAL", "wal_autocheckpoint = 0", "read_uncommitted = 1", "busy_timeout = 0"


class SqliteDatabase:
    """A `Database`. A lease is a lock on a file, and cannot be lost."""

    shared = False
    _inline: sqlite3.Connection
    _background: aiosqlite.Connection

    def __init__(self, location: SqliteFile) -> None:
        self._location = location
        self._loop = LoopThread(location)
        self._turn = asyncio.Lock()  # at the background connection, given in the order of asking
        self._connections = AsyncExitStack()
        self._lock = threading.Lock()  # guards `_inline` and the two below
        self._background_busy = False
        self._logged_bytes = 0

    @classmethod
    async def open(cls, location: SqliteFile) -> SqliteDatabase:
        """See `Store.open`."""
        database = cls(location)
        try:
            await result_of(database._loop.start(database._connect()))
        except BaseException:
            with anyio.CancelScope(shield=True):
                await database.close()
            raise
        return database

    def transact(
        self, statements: Sequence[Statement], *, lease: Lease | None = None, brief: bool = False
    ) -> Future[list[Any]]:
        try:
            rows = self._try_inline(statements) if brief else None
        except StoreError as error:
            return failed(error)
        if rows is None:
            return self._loop.start(self._transact(statements, time.monotonic() + BUSY_TIMEOUT_S, brief))
        future = Future[list[Any]]()
        future.set_result(rows)
        return future

    def insert(self, statements: Sequence[Statement], size: int, lease: Lease | None) -> Future[Any] | None:
        small = size <= _INLINE_BYTES
        try:
            if small and self._try_inline(statements, size + _COMMIT_BYTES) is not None:
                return None
        except StoreError as error:
            return failed(error)
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        return self._loop.start(self._transact(statements, deadline, small, size + _COMMIT_BYTES))

    def look_up(self, key: bytes) -> Reply | Future[Reply | None] | None:
        try:
            with self._lock:
                rows = self._inline.execute(_REPLY, (key,)).fetchall()
        except sqlite3.Error as error:
            return self._loop.start(self._look_up(key)) if is_busy(error) else failed(self._location.explain(error))
        return load_reply(*rows[0]) if rows else None

    def landed(self, key: bytes) -> None:
        """Processes that share a file do not wait for each other's calls."""

    def soon(self, function: Callable[[], object]) -> None:
        if not self._loop.call(function):
            function()

    async def acquire(self, search: SearchRow) -> Lease | None:
        return Lease(search) if await in_thread(self._location.lock, search) else None

    async def release(self, lease: Lease) -> None:
        self._location.unlock(lease.search)

    async def purge(self) -> None:
        if self._location.path:
            await result_of(self._loop.start(self._rewrite()))

    async def flushed(self) -> None:
        with suppress(StoreError):  # it is closed, and so was flushed
            await result_of(self._loop.start(self._catch_up()))

    async def close(self) -> None:
        await self._loop.close(self._disconnect())

    def _try_inline(self, statements: Sequence[Statement], logged_bytes: int = 0) -> list[Any] | None:
        """Run a transaction on this thread, and give its rows. `None` if it would have to wait."""
        with self._lock:
            if self._background_busy:  # the log starts over only after a checkpoint that no write has overtaken
                return None
            try:
                try:
                    rows = _run(self._inline, statements)
                except UnicodeEncodeError:
                    rows = _run(self._inline, _escaped(statements))
            except sqlite3.Error as error:
                if is_busy(error):
                    return None
                raise self._location.explain(error) from error
            self._logged_bytes += logged_bytes
            if self._logged_bytes > _LOG_BYTES:
                self._logged_bytes = 0
                self._loop.start(self._checkpoint())
        return rows

    @asynccontextmanager
    async def _in_background(self) -> AsyncIterator[aiosqlite.Connection]:
        """The background connection. The caller must hold `_turn`. Inline writes are put off meanwhile."""
        with self._lock:
            self._background_busy = True
        try:
            yield self._background
        except sqlite3.Error as error:
            raise self._location.explain(error) from error
        finally:
            self._background_busy = False

    async def _transact(
        self, statements: Sequence[Statement], deadline: float, brief: bool, logged_bytes: int = 0
    ) -> list[Any]:
        async with self._turn:
            # The commits that queued up behind a checkpoint clear much sooner without a further thread.
            if brief and (rows := self._try_inline(statements, logged_bytes)) is not None:
                return rows
            async with self._in_background() as db:
                # The wait counts from the request, or each in a queue behind a stuck process would take it in full.
                await db.execute_fetchall(f"PRAGMA busy_timeout = {max(0, int(1000 * (deadline - time.monotonic())))}")
                try:
                    return await _run_async(db, statements)
                except UnicodeEncodeError:
                    return await _run_async(db, _escaped(statements))

    async def _look_up(self, key: bytes) -> Reply | None:
        rows = await self._transact([(_REPLY, [key])], time.monotonic() + BUSY_TIMEOUT_S, brief=True)
        return load_reply(*rows[0]) if rows else None

    async def _checkpoint(self) -> None:
        async with self._turn, self._in_background() as db:
            await db.execute_fetchall("PRAGMA wal_checkpoint(PASSIVE)")

    async def _catch_up(self) -> None:
        async with self._turn:
            pass

    async def _rewrite(self) -> None:
        """Deleted rows live on in free pages, in the unused parts of other pages, and in the log."""
        async with self._turn, self._in_background() as db:
            await db.execute_fetchall(f"PRAGMA busy_timeout = {int(1000 * BUSY_TIMEOUT_S)}")
            await db.execute_fetchall("VACUUM")
            [(blocked, _, _)] = await db.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        if blocked:
            raise StoreError(
                f"The rows are deleted, but another process is reading the store {self._location}, so copies of them "
                "are still in its files. They go with the next forget."
            )

    async def _connect(self) -> None:
        async with self._turn:
            prepared = await in_thread(self._location.prepare)

            def connector() -> sqlite3.Connection:
                # This runs on aiosqlite's thread. Closing the connection ends that thread, but does not wait for it.
                self._connections.callback(threading.current_thread().join)
                return prepared

            connecting = aiosqlite.Connection(connector, iter_chunk_size=64)
            self._background = await self._connections.enter_async_context(connecting)
            self._inline = self._location.connect()
            self._connections.callback(self._close_inline)
            async with self._in_background():
                for setting in _INLINE_SETTINGS:
                    self._inline.execute(f"PRAGMA {setting}").fetchall()

    async def _disconnect(self) -> None:
        async with self._turn:
            await self._connections.aclose()

    def _close_inline(self) -> None:
        with self._lock:
            self._inline.close()


def _run(db: sqlite3.Connection, statements: Sequence[Statement]) -> list[Any]:
    if len(statements) == 1:
        return db.execute(*statements[0]).fetchall()
    cursor = db.execute("BEGIN IMMEDIATE")
    try:
        for sql, values in statements:
            rows = cursor.execute(sql, values).fetchall()
        cursor.execute("COMMIT")  # unlike `commit()`, this statement is prepared only once
    except BaseException:
        db.rollback()
        raise
    return rows


async def _run_async(db: aiosqlite.Connection, statements: Sequence[Statement]) -> list[Any]:
    if len(statements) == 1:
        return list(await db.execute_fetchall(*statements[0]))
    await db.execute_fetchall("BEGIN IMMEDIATE")
    try:
        for sql, values in statements:
            rows = await db.execute_fetchall(sql, values)
        await db.commit()
    except BaseException:
        await db.rollback()
        raise
    return list(rows)


def _escaped(statements: Sequence[Statement]) -> list[Statement]:
    """With an escape for half a surrogate pair, which UTF-8 cannot hold. A reply that was cut off can end in one."""
    return [
        (sql, [each.encode(errors="backslashreplace").decode() if isinstance(each, str) else each for each in values])
        for sql, values in statements
    ]
