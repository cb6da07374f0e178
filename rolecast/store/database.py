"""The open store: every write, and cache look-ups.

Once a method returns, what it wrote survives the death of the process. Each statement is a transaction of its own,
so any event loop may call any method at any time. Any failure is a `StoreError`, and leaves earlier rows whole.
"""

from __future__ import annotations

import json
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

import aiosqlite
import anyio

from rolecast.core.calls import Call, Reply
from rolecast.core.errors import StoreError
from rolecast.core.outcomes import Outcome
from rolecast.store import schema
from rolecast.store.location import BUSY_TIMEOUT_S, Location
from rolecast.store.records import Ending, SearchRow, Spec, dump_calls, load_calls

_CHECKED_BYTES = 256 * 2**20  # a larger file takes too long to check whole; its faults show when they are read
# A prepared statement keeps a copy of what was last bound to it, so statements of many rows must be small ones.
_ROWS_PER_STATEMENT = 128
_BYTES_PER_STATEMENT = 64 * 2**10

_Sized = tuple[int, tuple[Any, ...]]


class Database:
    """Made by `open`, and ended by `close`."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._thread: threading.Thread | None = None
        self._connection = aiosqlite.Connection(self._connect, iter_chunk_size=64)

    @classmethod
    async def open(cls, location: Location) -> Database:
        """Open or create the store, and bring it to today's format. A file that is refused is not changed."""
        database = cls(location)
        try:
            with schema.explained(str(location)):
                await database._connection
            await database._prepare()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await database.close()
            raise
        return database

    async def close(self) -> None:
        """Close the connection, and end its thread."""
        await self._connection.close()
        if self._thread:
            self._thread.join(0.1)  # aiosqlite returns a moment before it has ended

    async def find_search(self, spec: Spec, *, fresh: bool) -> SearchRow:
        """The search that `spec` resumes, or a new one. A `fresh` one is always new, and counts no earlier score."""
        name = spec.key[:12] + (f"-{secrets.token_hex(3)}" if fresh else "")
        latest = "SELECT id, name, floor FROM searches WHERE key = ? AND name LIKE ? ORDER BY id DESC LIMIT 1"
        while not (rows := await self._run(latest, (spec.key, f"{name}%"))):
            floor = await self.last_evaluation() if fresh else 0
            await self._run(
                "INSERT OR IGNORE INTO searches (name, key, version, roles, floor) VALUES (?, ?, ?, ?, ?)",
                (name, spec.key, spec.version, json.dumps(sorted(spec.keys)), floor),
            )
        return SearchRow(*rows[0])

    async def add_datapoints(self, spec: Spec, texts: Iterable[tuple[str, str]]) -> None:
        """Keep a search's inputs and expected answers, for its reports."""
        rows = ((len(a) + len(b), (key, a, b)) for key, (a, b) in zip(spec.datapoints, texts, strict=True))
        await self._insert("INSERT OR IGNORE INTO datapoints", rows)

    async def begin_run(self, search: SearchRow, spec: Spec, *, keep_record: bool) -> None:
        """Note that a search is running. With `keep_record`, what an earlier run noted is left as it is."""
        update = "UPDATE searches SET run_at = ?, ending = NULL, spec = ? WHERE id = ? AND (spec IS NULL OR NOT ?)"
        await self._run(update, (time.time(), spec.dumps(), search.id, keep_record))

    async def end_run(self, search: SearchRow, ending: Ending) -> None:
        """Note how a run ended."""
        await self._run("UPDATE searches SET ending = ? WHERE id = ?", (ending.dumps(), search.id))

    async def last_evaluation(self) -> int:
        """The id of the journal's last row."""
        return int((await self._run("SELECT coalesce(max(id), 0) FROM evaluations"))[0][0])

    async def add_evaluations(self, search: SearchRow, entries: Iterable[tuple[str, str, Outcome]]) -> None:
        """Journal outcomes, each given with its combination and datapoint."""
        now = time.time()
        rows: list[_Sized] = []
        eventful: list[_Sized] = []
        for combination, datapoint, o in entries:
            score = o.score and o.score.value
            row = (search.id, combination, datapoint, now, o.status, score, o.cost_usd, int(o.metered), o.latency_s)
            size = len(o.output or "")
            if o.calls or o.error:
                calls = dump_calls(o.calls)
                size += len(calls) + len(o.traceback or "")
                eventful.append((size, (*row, o.form, o.output, calls, o.error, o.traceback)))
            else:  # binding a null costs as much as three values
                rows.append((size, (*row, o.form, o.output)))
        columns = (
            "search, combination, datapoint, finished_at, status, score, cost_usd, metered, latency_s, form, output"
        )
        await self._insert(f"INSERT INTO evaluations ({columns})", rows)
        await self._insert(f"INSERT INTO evaluations ({columns}, calls, error, traceback)", eventful)

    async def void_failures(self, search: SearchRow, after: int) -> None:
        """Mark the search's failures since row `after` as no fault of their combinations, so that they run again."""
        update = "UPDATE evaluations SET status = 'stopped' WHERE search = ? AND id > ? AND status = 'failed'"
        await self._run(update, (search.id, after))

    async def add_payments(self, payments: Iterable[tuple[SearchRow, Call]]) -> None:
        """Write down calls that were paid for."""
        now = time.time()
        rows = ((0, (search.id, now, call.model, call.cost_usd, dump_calls([call]))) for search, call in payments)
        await self._insert("INSERT INTO payments (search, paid_at, model, usd, call)", rows)

    async def add_replies(self, replies: Iterable[tuple[bytes, Reply]]) -> None:
        """Cache replies by request. The first one stored for a request stays."""
        rows = (
            (len(r.body), (key, dump_calls([r.call]), json.dumps(r.notes), json.dumps(r.headers), r.body))
            for key, r in replies
        )
        await self._insert("INSERT OR IGNORE INTO responses", rows)

    async def replies(self, keys: Sequence[bytes]) -> dict[bytes, Reply]:
        """The cached replies among `keys`."""
        found = {}
        for start in range(0, len(keys), _ROWS_PER_STATEMENT):
            some = keys[start : start + _ROWS_PER_STATEMENT]
            query = f"SELECT key, call, notes, headers, body FROM responses WHERE key IN ({_marks(len(some))})"
            for key, call, notes, headers, body in await self._run(query, some):
                pairs = tuple((name, value) for name, value in json.loads(headers))
                found[key] = Reply(pairs, body, load_calls(call)[0], json.loads(notes))
        return found

    def _connect(self) -> sqlite3.Connection:
        self._thread = threading.current_thread()
        return sqlite3.connect(
            self.location.uri, timeout=BUSY_TIMEOUT_S, uri=True, isolation_level=None, cached_statements=512
        )

    async def _prepare(self) -> None:
        where, path = str(self.location), self.location.path
        schema.format_of(where, *(await self._run(schema.IDENTIFY))[0])
        if path and path.stat().st_size <= _CHECKED_BYTES and await self._run("PRAGMA quick_check(1)") != [("ok",)]:
            raise StoreError(f"The store {where} {schema.CORRUPT}.")
        await self._use_wal()
        await self._run("PRAGMA synchronous = NORMAL")
        await self._run("BEGIN IMMEDIATE")
        version = schema.format_of(where, *(await self._run(schema.IDENTIFY))[0])  # another process may have won
        for step in schema.MIGRATIONS[version:]:
            for statement in step:
                await self._run(statement)
        # Written every time, so that a store that cannot be written is found out before any money is spent.
        await self._run(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        await self._run(f"PRAGMA user_version = {schema.FORMAT}")
        await self._run("COMMIT")

    async def _use_wal(self) -> None:
        # SQLite does not wait for this lock, and two processes that create a store together both want it.
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        while True:
            try:
                await self._run("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                if (
                    getattr(error.__cause__, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY
                    or time.monotonic() > deadline
                ):
                    raise
            await anyio.sleep(0.02)

    async def _insert(self, head: str, rows: Iterable[_Sized]) -> None:
        # Many rows to a statement, since `executemany` gives up the GIL and must win it back for every row.
        values: list[Any] = []
        count = total = 0
        for size, row in rows:
            if count == _ROWS_PER_STATEMENT or (count and total + size > _BYTES_PER_STATEMENT):
                await self._insert_values(head, count, values)
                values, count, total = [], 0, 0
            values += row
            count += 1
            total += size
        if count:
            await self._insert_values(head, count, values)

    async def _insert_values(self, head: str, count: int, values: list[Any]) -> None:
        statement = f"{head} VALUES " + ",".join([f"({_marks(len(values) // count)})"] * count)
        try:
            await self._run(statement, values)
        except UnicodeEncodeError:  # half of a surrogate pair, as a cut-off reply can hold
            escaped = [v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values]
            await self._run(statement, escaped)

    async def _run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with schema.explained(str(self.location)):
            return list(await self._connection.execute_fetchall(statement, values))


def _marks(count: int) -> str:
    return ",".join("?" * count)
