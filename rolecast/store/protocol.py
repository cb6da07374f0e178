"""What every store guarantees. tests/store/test_conformance.py holds each store to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from rolecast.core.calls import Reply

if TYPE_CHECKING:
    from rolecast.store.location import Location

T = TypeVar("T")

Statement = tuple[str, Sequence[Any]]
"""SQL that SQLite and PostgreSQL both take, with a `?` for each of its values, of which there are at most 999."""


class Store(Protocol):
    """An open database with the tables of `schema`.

    - A transaction is kept whole or not at all. Once its future is done, it survives the death of the process, and
      every reader sees it.
    - A method that returns a future may be called from any thread. It does not wait for another process, and its
      future needs no event loop of the caller's: a sync SDK call on the host's loop is answered though that is held.
    - Every future is resolved, after `close` too. Any failure is a `StoreError`, and leaves earlier rows whole.
    """

    location: Location

    def transact(self, statements: Sequence[Statement], *, brief: bool = False) -> Future[list[Any]]:
        """Run `statements` as one transaction, and give the rows of the last.

        `brief` promises that none scans a table, so that the store may run them before it returns.
        """

    def look_up(self, key: bytes) -> Future[Reply | None]:
        """The cached reply to a request, or `None` if the caller is to send it."""

    def soon(self, function: Callable[[], object]) -> None:
        """Call `function` on the store's own thread, where the caller's locks are not held."""

    async def flushed(self) -> None:
        """Return once every transaction that was begun before has ended."""

    async def close(self) -> None:
        """Flush, and let go of every connection and thread."""


async def result_of(future: Future[T]) -> T:
    """Wait for a store's future. Cancelling the wait leaves its work to go on."""
    return future.result() if future.done() else await asyncio.shield(asyncio.wrap_future(future))
