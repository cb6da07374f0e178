"""How the store's work is kept off the host's event loop, and how that loop waits for it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar, overload

from rolecast.core.errors import StoreError

T = TypeVar("T")


@overload
async def result_of(pending: Future[T]) -> T: ...
@overload
async def result_of(pending: None) -> None: ...
async def result_of(pending: Any) -> Any:
    """Wait for what a store gave, if that is a future. Cancelling the wait leaves the work to go on."""
    if not isinstance(pending, Future):
        return pending
    return pending.result() if pending.done() else await asyncio.shield(asyncio.wrap_future(pending))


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


def failed(error: BaseException) -> Future[Any]:
    """A future that already holds `error`."""
    future = Future[Any]()
    future.set_exception(error)
    return future


class LoopThread:
    """An event loop on a thread of its own, on which a database's async driver runs.

    The host's loop would not do, since a sync SDK call blocks it while it waits for the store. Work here runs in an
    empty context, so that it is never taken for part of an evaluation.
    """

    def __init__(self, store: object) -> None:
        self._store = store
        self._loop = asyncio.SelectorEventLoop()  # psycopg cannot use the default one on Windows
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="rolecast-store", daemon=True)
        Context().run(self._thread.start)

    def call(self, function: Callable[[], object]) -> bool:
        """Have the loop call `function`, in the order of asking. False if it is closed."""
        with self._lock:
            if not self._closed:
                self._loop.call_soon_threadsafe(function, context=Context())
            return not self._closed

    def start(self, work: Coroutine[Any, Any, T], *, last: bool = False) -> Future[T]:
        """Run `work` as a task. After the `last`, nothing more is accepted."""
        with self._lock:
            if self._closed:
                work.close()
                return failed(self.closed_error())
            self._closed = last
            return Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def closed_error(self) -> StoreError:
        """What work that comes too late fails with."""
        return StoreError(f"The store {self._store} is closed.")

    async def close(self, last: Coroutine[Any, Any, None]) -> None:
        """Run `last`, which must outlast all other work, and end the thread. A second call does nothing."""
        if self._closed:
            return last.close()
        ended = self.start(last, last=True)
        ended.add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._loop.stop))
        try:
            await result_of(ended)
        finally:
            if ended.done():
                self._thread.join()  # it has nothing left to do

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
