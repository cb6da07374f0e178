"""Where a store is: a file, or memory. It outlives the Engine, so that results can still read their evidence."""

from __future__ import annotations

import os
import sqlite3
import uuid
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from rolecast.core.errors import StoreError
from rolecast.store.schema import IDENTIFY, explained, format_of

BUSY_TIMEOUT_S = 30.0


class Location:
    """A store in memory lasts as long as this object."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None or path == ":memory:" else Path(path).expanduser().resolve()
        if self.path:
            self.uri = self.path.as_uri()
        else:
            self.uri = f"file:rolecast-{uuid.uuid4().hex}?mode=memory&cache=shared"
            weakref.finalize(self, sqlite3.connect(self.uri, uri=True, check_same_thread=False).close)

    def __str__(self) -> str:
        return str(self.path or "in memory")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A blocking connection that cannot write, beside whichever one does."""
        uri = self.uri
        if self.path:
            if not self.path.is_file():
                raise StoreError(f"There is no store at {self}.")
            # WAL needs side files, which a read-only folder cannot take.
            frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
            uri += "?immutable=1" if frozen else "?mode=rw"
        connect = partial(sqlite3.connect, uri, timeout=BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
        with explained(str(self)), closing(connect()) as db:
            db.execute("PRAGMA query_only = 1")
            db.execute("PRAGMA read_uncommitted = 1")  # in memory only: do not lock the writer out
            if not format_of(str(self), *db.execute(IDENTIFY).fetchone()):
                raise StoreError(f"The store {self} is empty.")
            yield db

    @contextmanager
    def running(self, search_id: str) -> Iterator[None]:
        """Keep other Engines from running this search too, which would pay twice. A killed process lets go."""
        if not self.path:
            yield
            return
        from filelock import FileLock, Timeout

        lock = FileLock(f"{self.path}-{search_id}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise StoreError(
                f"Another process or Engine is running the same search ({search_id}) on the store {self}. "
                "Run it again once that has finished, and it will reuse the results."
            ) from None
        except OSError as error:
            raise StoreError(f"The folder of the store {self} is not writable: {error.strerror}.") from error
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()
