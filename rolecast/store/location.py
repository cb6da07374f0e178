"""Where a store is. A location outlives the Engine, so that results can still read their evidence."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from rolecast.core.errors import ConfigError
from rolecast.store.records import SearchRow
from rolecast.store.sqlite_file import SqliteFile

_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)  # SQLAlchemy's URLs name a driver too
# A URL, of whose two slashes a Path makes one, or libpq's `host=... dbname=...`.
_NO_FILE = re.compile(r"\w[\w+]://|postgres[\w+]*:/|\b(?:host|dbname|user|password)=\S*[ ;]+\w+=", re.IGNORECASE)


class Cursor(Protocol):
    def __iter__(self) -> Iterator[Any]: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Queries(Protocol):
    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Cursor:
        """Run SQL that SQLite and PostgreSQL both take, with a `?` for each of its values."""


class Transaction(Queries, Protocol):
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object:
        """Run a statement once for each of `rows`."""


@runtime_checkable
class Location(Protocol):
    """As text it names the store, with no password. Its methods block, and any failure is a `StoreError`."""

    def reading(self) -> AbstractContextManager[Queries]:
        """A way to read that leaves the store as it is, and holds up no writer."""

    def writing(self, *, create: bool = False) -> AbstractContextManager[Transaction]:
        """One transaction, committed when the block ends, for a program that has no open `Store` or event loop.

        With `create`, the store is first created or brought to today's format; without, it must be of that format.
        It waits a few seconds at most for another writer, and is never tried again. It is safe after a fork.
        """

    def running(self, searches: Collection[SearchRow]) -> set[int]:
        """The ids of those that somebody holds a lease on."""


def locate(store: object) -> Location:
    """The location that a user names: a SQLite file, a PostgreSQL URL, or `None` for memory. Nothing is opened."""
    if isinstance(store, Location):
        return store
    if store is None:
        return SqliteFile(None)
    if not isinstance(store, str | os.PathLike) or not (text := os.fspath(store)):
        given = repr(store) if isinstance(store, str | int) else f"a {type(store).__name__}"  # it may hold a password
        raise ConfigError(f"store must be the path of a file, a postgresql:// URL or None for memory, not {given}.")
    if scheme := _POSTGRES.match(url := text.strip()):  # one read from a file of secrets ends in a newline
        try:
            from rolecast.store.postgres_server import PostgresServer
        except ImportError as error:
            raise ConfigError("A PostgreSQL store needs psycopg: pip install 'psycopg[binary]'.") from error
        return PostgresServer("postgresql://" + url[scheme.end() :])
    if _NO_FILE.search(text):
        raise ConfigError(
            "store must be the path of a file, or text (not a Path) that starts with postgresql://. The address that "
            "was given is not shown here, since it may hold a password."
        )
    return SqliteFile(text)
