"""The `Location` of a PostgreSQL store: its address, its connections, and its errors without its password."""

from __future__ import annotations

import os
import re
import threading
import time
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.adapt import AdaptersMap, Buffer, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict

from rolecast.core.errors import ConfigError, StoreError
from rolecast.store import migrations
from rolecast.store.records import SearchRow

OUTAGE_S = 120.0  # how long a server that has worked may be away; a managed one's failover takes about a minute
RETRY_S = 0.25
LEASE_S = 10
# No owner could renew its lease while the server was down, so each gets a lease's time after a restart.
RUN_OUT = f"until < now() AND pg_postmaster_start_time() < now() - interval '{LEASE_S} s'"

_ESCAPE = "\ufdd0"  # for NUL, which PostgreSQL's text cannot hold. Unicode keeps this one for a program's own use.
_DEFAULTS = {
    "application_name": "rolecast",
    "connect_timeout": 10,
    # Without these, a network that goes silent would hold a statement for hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# Reading leaves an older store as it is, so that replicas of the release that made it keep working. Each query is
# given the older tables with today's columns.
_AS_TODAY = {
    2: """WITH evaluations AS NOT MATERIALIZED (
            SELECT *, NULL::text AS actions, NULL::text AS graded_under, NULL::text AS state FROM evaluations),
        datapoints AS NOT MATERIALIZED (SELECT *, NULL::text AS actions FROM datapoints) """
}
# Every statement here is written for READ COMMITTED, whatever the server's default. A replica that is paused in a
# transaction holds its lease's row, and the timeout lets go of that before the lease runs out.
_SETTINGS = f"""SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '{LEASE_S - 2}s'"""
# Removes what killed replicas left. As a write, it also finds out a store that cannot be written before money is spent.
_SWEEP = """WITH old AS (DELETE FROM flights WHERE until < now() - interval '1 hour')
    DELETE FROM commits WHERE at < now() - interval '1 day'"""
_POOLED = (
    "The store {store} is behind a pooler in transaction mode, such as PgBouncer with pool_mode = transaction, and "
    "rolecast needs sessions of its own. Give the address of the server itself, or of a pool in session mode. "
    "The store was not changed."
)
_BAD_URL = (
    "The store's PostgreSQL URL cannot be read. Write it as postgresql://user:password@host:5432/database, with any "
    "@, / or % in the password as %40, %2F or %25. It is not shown here, since it may hold a password."
)


class _TextDumper(Dumper):
    def dump(self, obj: str) -> bytes:
        escaped = obj.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")
        return escaped.encode(errors="backslashreplace")  # a cut-off reply can hold half a surrogate pair


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)


class PostgresServer:
    """The tables are in the schema `rolecast`, unless the URL's `options` set a `search_path` of their own."""

    def __init__(self, url: str) -> None:
        # libpq takes a password with a bare @ or / for part of the host, and would show it in its errors.
        if any(mark in url.removeprefix("postgresql://").rpartition("@")[0] for mark in "@/"):
            raise ConfigError(_BAD_URL)
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = None
        # Raised here, where the first error is not its context. With no host, the password is read as the port.
        if given is None or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ConfigError(_BAD_URL)
        adapters = AdaptersMap(psycopg.adapters)  # a copy, as the host may use psycopg too
        adapters.register_dumper(str, _TextDumper)
        adapters.register_loader("text", _TextLoader)
        self.own_schema = "search_path" not in str(given.get("options"))
        self.setup = _SETTINGS + ("; SET search_path = rolecast" if self.own_schema else "")
        self.options: dict[str, Any] = _DEFAULTS | given
        self.options |= {"autocommit": True, "client_encoding": "utf8", "context": adapters}
        self._public = {name: value for name, value in given.items() if "password" not in name}
        self._password = str(given.get("password") or "")
        self._lock = threading.RLock()
        self._connection: psycopg.Connection[Any] | None = None
        self._holders = 0
        self._worked = False
        self._format = 0
        self._idle_writers: dict[int, list[psycopg.Connection[Any]]] = {}  # by process
        weakref.finalize(self, _close_own, self._idle_writers)

    def __str__(self) -> str:
        user, host, port, name = (self.options.get(key, "") for key in ("user", "host", "port", "dbname"))
        return f"postgresql://{user}{'@' if user else ''}{host}{':' if port else ''}{port}/{name}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled results leave the password behind. Whoever reads their traces gives it in PGPASSWORD."""
        return PostgresServer, (f"postgresql://?{urlencode(self._public, quote_via=quote)}",)

    def __deepcopy__(self, memo: object) -> PostgresServer:
        return self

    def prepare(self) -> None:
        """Create the store, or bring the one that is there to today's format."""
        try:
            with closing(self._connect()) as db, db.transaction():
                db.execute("SELECT pg_advisory_xact_lock(hashtext('rolecast'))")  # replicas often start together
                found = self._format_of(db)
                # IF NOT EXISTS would still ask for the right to create one, which a user with a ready schema may lack.
                if self.own_schema and not db.execute("SELECT FROM pg_namespace WHERE nspname = 'rolecast'").rowcount:
                    db.execute("CREATE SCHEMA rolecast")
                if found < migrations.FORMAT:
                    for statement in migrations.statements("postgres", found):
                        db.execute(statement)
                    db.execute("UPDATE rolecast_format SET version = %s", [migrations.FORMAT])
                db.execute(_SWEEP)
        except psycopg.Error as error:
            raise self.explain(error) from None
        self._worked = True

    @contextmanager
    def writing(self, *, create: bool = False) -> Iterator[_Transaction]:
        """The connection is kept for the next call, as a new one costs more than a transaction."""
        if create:
            self.prepare()
        idle = self._idle_writers.setdefault(os.getpid(), [])
        try:
            with ExitStack() as on_error:
                try:
                    db = on_error.enter_context(closing(idle.pop()))
                except IndexError:
                    db = on_error.enter_context(closing(self._connect()))
                    db.execute("SET lock_timeout = '3s'")
                    migrations.check_format(self, self._format_of(db), current=True)
                with db.transaction():
                    yield _Transaction(db)
                on_error.pop_all()
        except psycopg.Error as error:
            raise self.explain(error) from None
        idle.append(db)

    @contextmanager
    def reading(self) -> Iterator[PostgresServer]:
        """All threads read through one connection, which stays open for as long as any is inside this block."""
        with _COUNTING:
            self._holders += 1
        try:
            yield self
        finally:
            with _COUNTING:
                self._holders -= 1
                if not self._holders and self._connection:
                    self._connection.close()

    def running(self, searches: Collection[SearchRow]) -> set[int]:
        query = f"SELECT search FROM leases WHERE search = ANY(?) AND NOT ({RUN_OUT})"
        with self.reading() as db:
            return {search for (search,) in db.execute(query, [[search.id for search in searches]])}

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        """See `Queries`. It waits for a server that is restarting."""
        deadline = time.monotonic() + OUTAGE_S
        with self._lock:
            while True:
                try:
                    db = self._reader()
                    return db.execute(_AS_TODAY.get(self._format, "") + sql.replace("?", "%s"), values)
                except psycopg.Error as error:
                    away = not self._connection or self._connection.closed
                    if not (away and self._worked and time.monotonic() < deadline):
                        raise self.explain(error) from None
                time.sleep(RETRY_S)

    def explain(self, error: psycopg.Error) -> StoreError:
        """The driver's error as one that says what to do."""
        said = " ".join(str(error.diag.message_primary or error).split())
        if self._password:
            said = said.replace(self._password, "[redacted]")
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            advice = "refused this user, who must be able to create and write its tables"
        elif isinstance(error, psycopg.OperationalError) and not error.sqlstate:
            advice = (
                "cannot be reached. Check that the server is up, and the URL's address, database, user and password"
            )
        else:
            advice = "failed. What it holds is safe"
        return StoreError(f"The store {self} {advice} (PostgreSQL: {said}).")

    def _connect(self) -> psycopg.Connection[Any]:
        """A new connection with the store's settings."""
        with ExitStack() as on_error:
            db = on_error.enter_context(closing(psycopg.connect(**self.options)))
            if not self._worked and self._shares_sessions(db):
                raise StoreError(_POOLED.format(store=self))
            db.execute(self.setup)
            on_error.pop_all()
        return db

    def _shares_sessions(self, db: psycopg.Connection[Any]) -> bool:
        """Whether a pooler gives each transaction whichever session is free, so that settings do not last."""

        def session(connection: psycopg.Connection[Any]) -> int:
            return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])

        if (first := session(db)) == db.info.backend_pid:  # a pooler makes up the id that it tells its client
            return False
        with psycopg.connect(**self.options) as other:
            others = {session(other) for _ in range(3)}
        return first in others or len(others) > 1 or session(db) != first

    def _format_of(self, db: psycopg.Connection[Any]) -> int:
        """The store's format, or 0 if it is empty. Raises if it is not this release's to touch."""
        if db.execute("SELECT to_regclass('rolecast_format') IS NULL").fetchall() == [(True,)]:
            return 0
        [(found,)] = db.execute("SELECT version FROM rolecast_format").fetchall()
        migrations.check_format(self, found)
        return int(found)

    def _reader(self) -> psycopg.Connection[Any]:
        if not self._connection or self._connection.closed:
            self._connection = self._connect()
            self._format = 0
        if self._format < migrations.FORMAT:  # it is asked again, as a writer may have upgraded the store meanwhile
            self._format = self._format_of(self._connection)
        if not self._format:
            raise StoreError(f"The store {self} is empty.")
        self._worked = True
        return self._connection


class _Transaction:
    """A `Transaction` on one of psycopg's connections."""

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._db = db

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        return self._db.execute(sql.replace("?", "%s"), values)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        self._db.cursor().executemany(sql.replace("?", "%s"), rows)


def _close_own(connections: dict[int, list[psycopg.Connection[Any]]]) -> None:
    """Closing a connection that was inherited by a fork would end the parent's session."""
    for db in connections.pop(os.getpid(), ()):
        db.close()


_COUNTING = threading.Lock()  # not a server's own lock, which a reader holds for the length of an outage
