"""The store in a SQLite file, or in memory.

A call's look-up and its commit run on the caller's thread: they take less time than waking another would. What could
hold up the host's loop goes to one thread instead: a large write, a scan, a checkpoint, or a wait for another process.
"""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio

from rolecast.core.calls import Reply
from rolecast.core.errors import StoreError
from rolecast.store.protocol import Lease, Statement, result_of
from rolecast.store.records import SearchRow, load_reply
from rolecast.store.sqlite_file import BUSY_TIMEOUT_S, SqliteFile, is_busy

T = TypeVar("T")

_CHECKED_BYTES = 256 * 2**20  # a larger file takes too long to check whole; its faults show when they are read
_BRIEF_BYTES = 256 * 2**10  # about a millisecond's writing
_COMMIT_BYTES = 16 * 2**10  # the least that a commit adds to the log: a page each of two tables and two indexes
_LOG_BYTES = 8 * 2**20


class SqliteStore:
    """A `Store`. Made by `open`, and ended by `close`. A lease is a lock on a file, and cannot be lost."""

    shared = False

    def __init__(self, location: SqliteFile) -> None:
        self.location = location
        self._lock = threading.Lock()  # guards `_inline` and the three below
        self._thread_writes = False
        self._closed = False
        self._logged_bytes = 0
        self._jobs = SimpleQueue[Callable[[], object] | None]()
        self._thread = threading.Thread(target=self._serve, name="rolecast-store", daemon=True)
        Context().run(self._thread.start)  # so that it belongs to no evaluation

    @classmethod
    async def open(cls, location: SqliteFile) -> SqliteStore:
        """See `Location.open`."""
        store = cls(location)
        try:
            await result_of(store._hand_over(store._connect))
        except BaseException:
            with anyio.CancelScope(shield=True):
                await store.close()
            raise
        return store

    def transact(
        self, statements: Sequence[Statement], *, lease: Lease | None = None, brief: bool = False
    ) -> Future[list[Any]]:
        size = sum([len(value) for _, values in statements for value in values if type(value) in (str, bytes)])
        future: Future[list[Any]] | None = None
        with self._lock:
            if brief and size <= _BRIEF_BYTES and not self._thread_writes:
                future = self._at_once(_transact, statements)
            self._logged_bytes += size + _COMMIT_BYTES
            log_is_full = self._logged_bytes > _LOG_BYTES
            if log_is_full:
                self._logged_bytes = 0
        future = future or self._hand_over(partial(self._write, statements, time.monotonic() + BUSY_TIMEOUT_S))
        if log_is_full:
            self._hand_over(lambda: self._patient.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall())
        return future

    def look_up(self, key: bytes) -> Future[Reply | None]:
        with self._lock:
            future = self._at_once(_look_up, key)
        return future or self._hand_over(lambda: _look_up(self._patient, key))

    def landed(self, key: bytes) -> None:
        """Processes that share a file do not join each other's calls."""

    def soon(self, function: Callable[[], object]) -> None:
        with self._lock:
            if not self._closed:
                self._jobs.put(function)
                return
        function()

    async def acquire(self, search: SearchRow) -> Lease | None:
        return Lease(search) if await result_of(self._hand_over(partial(self.location.lock, search))) else None

    async def release(self, lease: Lease) -> None:
        self.location.unlock(lease.search)

    async def purge(self) -> None:
        if self.location.path:
            await result_of(self._hand_over(self._rewrite))

    async def flushed(self) -> None:
        await result_of(self._hand_over(lambda: None))

    async def close(self) -> None:
        closing = self._hand_over(self._disconnect)
        with self._lock:
            self._closed = True
            self._jobs.put(None)
        await result_of(closing)
        self._thread.join()  # it has nothing left to do

    def _at_once(self, work: Callable[[sqlite3.Connection, Any], T], argument: object) -> Future[T] | None:
        """Do `work` on this thread, unless it would have to wait."""
        future: Future[T] = Future()
        try:
            future.set_result(work(self._inline, argument))
        except sqlite3.Error as error:
            if is_busy(error):
                return None
            future.set_exception(self.location.explain(error))
        return future

    def _hand_over(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            # Inline writes stand back meanwhile: the log starts over only after a checkpoint that has caught up.
            with self._lock:
                self._thread_writes = True
            try:
                settle = partial(future.set_result, work())
            except Exception as error:
                settle = partial(future.set_exception, self.location.explain(error))
            self._thread_writes = False
            settle()

        self.soon(job)
        return future

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # it may hold a large reply, and the next may be long in coming

    def _write(self, statements: Sequence[Statement], deadline: float) -> list[Any]:
        # The wait counts from the request, or a queue behind a stuck process would take the whole timeout each.
        self._patient.execute(f"PRAGMA busy_timeout = {max(0, int(1000 * (deadline - time.monotonic())))}")
        return _transact(self._patient, statements)

    def _rewrite(self) -> None:
        """Deleted rows live on in free pages, in the slack of others, and in the log."""
        self._patient.execute(f"PRAGMA busy_timeout = {int(1000 * BUSY_TIMEOUT_S)}")
        self._patient.execute("VACUUM")
        if self._patient.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise StoreError(
                f"The rows are deleted, but another process is reading the store {self.location}, so copies of them "
                "are still in its files. They go with the next forget."
            )

    def _connect(self) -> None:
        self._patient = self.location.prepare()
        self._inline = self.location.connect()
        # A checkpoint waits for the disk, so no inline commit may start one.
        for setting in ("synchronous = NORMAL", "wal_autocheckpoint = 0", "read_uncommitted = 1", "busy_timeout = 0"):
            self._inline.execute(f"PRAGMA {setting}").fetchall()

    def _disconnect(self) -> None:
        with suppress(AttributeError):  # it never connected
            with self._lock:
                self._inline.close()
            self._patient.close()  # the last to close makes a checkpoint


def _look_up(db: sqlite3.Connection, key: bytes) -> Reply | None:
    rows = db.execute("SELECT call, notes, headers, body FROM responses WHERE key = ?", (key,)).fetchall()
    return load_reply(*rows[0]) if rows else None


def _transact(db: sqlite3.Connection, statements: Sequence[Statement]) -> list[Any]:
    if len(statements) == 1:
        return _execute(db, *statements[0])
    db.execute("BEGIN IMMEDIATE")
    with db:
        return [_execute(db, *statement) for statement in statements][-1]


def _execute(db: sqlite3.Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    try:
        return db.execute(sql, values).fetchall()
    except UnicodeEncodeError:  # half of a surrogate pair, as a cut-off reply can hold
        escaped = [v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values]
        return db.execute(sql, escaped).fetchall()
