"""What the store needs of a database. tests/store/test_conformance.py holds SQLite and PostgreSQL to it.

Only modules of this package use it. Others use `Store`, and see no SQL.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from rolecast.core.calls import Reply
from rolecast.store.leases import Lease
from rolecast.store.records import SearchRow

Statement = tuple[str, Sequence[Any]]
"""SQL that SQLite and PostgreSQL both take, with a `?` for each of its values, of which there are at most 999."""


def for_each(head: str, keys: Sequence[Any], *values: object) -> Iterator[Statement]:
    """`head`, which ends in a column's name and takes `values`, for the rows where that column is one of `keys`."""
    for start in range(0, len(keys), 900):
        some = keys[start : start + 900]
        yield f"{head} IN ({','.join('?' * len(some))})", [*values, *some]


class Database(Protocol):
    """An open database with the tables that `migrations` describes.

    - A transaction is kept whole or not at all. Once it is done, it survives the death of the process, and every
      reader sees it.
    - A method that may return a future can be called from any thread. It does not wait for another process, and its
      future needs no event loop of the caller's, since a sync SDK call may be blocking that loop.
    - Every future is resolved, after `close` too. Any failure is a `StoreError`, and leaves earlier rows whole.
    - A search has one lease at a time. The death of its holder frees it within 15 seconds.

    The methods without a docstring are those of `Store`.
    """

    shared: bool

    def transact(
        self, statements: Sequence[Statement], *, lease: Lease | None = None, brief: bool = False
    ) -> Future[list[Any]]:
        """Run `statements` as one transaction, once, and give the rows of the last.

        If another replica has taken the `lease` over, nothing is written, and it fails with `LeaseLost`.
        `brief` promises that the statements are small and scan no table, so that they may run before this returns.
        """

    def insert(self, statements: Sequence[Statement], size: int, lease: Lease | None) -> Future[Any] | None:
        """As `transact`, for inserts of about `size` bytes. It returns `None` if they are already committed."""

    async def purge(self) -> None:
        """Leave no copy of deleted rows, where the database's files are this program's to rewrite."""

    def look_up(self, key: bytes) -> Reply | Future[Reply | None] | None: ...
    def landed(self, key: bytes) -> None: ...
    def soon(self, function: Callable[[], object]) -> None: ...
    async def acquire(self, search: SearchRow) -> Lease | None: ...
    async def release(self, lease: Lease) -> None: ...
    async def flushed(self) -> None: ...
    async def close(self) -> None: ...
