"""What every store guarantees. tests/store/test_conformance.py holds each store to it."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from rolecast.core.calls import Reply
from rolecast.core.errors import StoreError
from rolecast.store.location import Location
from rolecast.store.records import SearchRow

T = TypeVar("T")

Statement = tuple[str, Sequence[Any]]
"""SQL that SQLite and PostgreSQL both take, with a `?` for each of its values, of which there are at most 999."""


def for_each(head: str, keys: Sequence[Any], *values: object) -> Iterator[Statement]:
    """`head`, which ends in a column's name and takes `values`, for the rows where that column is one of `keys`."""
    for start in range(0, len(keys), 900):
        some = keys[start : start + 900]
        yield f"{head} IN ({','.join('?' * len(some))})", [*values, *some]


class LeaseLost(StoreError):
    """Another replica owns the search now."""


def deadline(seconds: float) -> tuple[float, float]:
    """By both clocks: the monotonic one stands still while a machine is suspended, and the other can be set back."""
    return time.monotonic() + seconds, time.time() + seconds


@dataclass(eq=False)
class Lease:
    """The sole right to run a search. Nobody else can have it before the `deadline` in `sure_until`."""

    search: SearchRow
    token: str = ""
    sure_until: tuple[float, float] = (math.inf, math.inf)
    lost: LeaseLost | None = None

    @property
    def sure(self) -> bool:
        """Whether money may be spent under it. One that is in doubt may yet be renewed."""
        return not self.lost and time.monotonic() < self.sure_until[0] and time.time() < self.sure_until[1]

    def lose(self) -> LeaseLost:
        """Note that another has it."""
        self.lost = self.lost or LeaseLost(
            "This replica's lease on the search ran out, and another replica has taken the search over."
        )
        return self.lost


class Store(Protocol):
    """An open database with the tables that `migrations` describes.

    - A transaction is kept whole or not at all. Once its future is done, it survives the death of the process, and
      every reader sees it.
    - A method that returns a future may be called from any thread. It does not wait for another process, and its
      future needs no event loop of the caller's: a sync SDK call on the host's loop is answered though that is held.
    - Every future is resolved, after `close` too. Any failure is a `StoreError`, and leaves earlier rows whole.
    - A search has one lease at a time. The death of its holder frees it within 15 seconds.

    Replicas take turns at a search in a store that is `shared`, and join each other's calls in flight.
    """

    shared: bool

    @property
    def location(self) -> Location: ...

    def transact(
        self, statements: Sequence[Statement], *, lease: Lease | None = None, brief: bool = False
    ) -> Future[list[Any]]:
        """Run `statements` as one transaction, once, and give the rows of the last.

        If another has taken the `lease` over, nothing is written, and it fails with `LeaseLost`.
        `brief` promises that none scans a table, so that the store may run them before it returns.
        """

    def look_up(self, key: bytes) -> Future[Reply | None]:
        """The cached reply to a request, or `None` if the caller is to send it, and then to call `landed`.

        A `shared` store first waits for the same call by another replica.
        """

    def landed(self, key: bytes) -> None:
        """The call has its reply committed, or was given up. Harmless to repeat."""

    def soon(self, function: Callable[[], object]) -> None:
        """Call `function` on the store's own thread, where the caller's locks are not held."""

    async def acquire(self, search: SearchRow) -> Lease | None:
        """The search's lease, or `None` if it is held. It is kept up until `release`."""

    async def release(self, lease: Lease) -> None:
        """Give a lease back. It never fails."""

    async def purge(self) -> None:
        """Leave no copy of deleted rows, where the store's files are this program's to rewrite."""

    async def flushed(self) -> None:
        """Return once every transaction that was begun before has ended."""

    async def close(self) -> None:
        """Flush, and let go of every connection and thread."""


async def result_of(future: Future[T]) -> T:
    """Wait for a store's future. Cancelling the wait leaves its work to go on."""
    return future.result() if future.done() else await asyncio.shield(asyncio.wrap_future(future))


async def in_thread(function: Callable[..., T], *args: object) -> T:
    """Call what blocks, such as a reader. Not in the loop's own pool: the host or the agents may have filled that."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    Context().run(threading.Thread(target=call, name="rolecast-reader", daemon=True).start)
    return await result_of(future)
