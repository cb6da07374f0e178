"""The `Location` of a SQLite store: its file or its memory, its format, its locks and its errors."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import uuid
import weakref
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from rolecast.core.errors import StoreError
from rolecast.store import migrations
from rolecast.store.records import SearchRow

if TYPE_CHECKING:
    from filelock import BaseFileLock

APPLICATION_ID = 0x524F4C45  # "ROLE"
BUSY_TIMEOUT_S = 30.0
_CORRUPT = "is corrupt, or is not a store. It was left as it is: restore a copy, or choose another path"

_BRIEF_WAIT_MS = 3_000
_CHECKED_BYTES = 256 * 2**20  # a larger file takes too long to check whole; its faults show when they are read
_PROBE_S = 0.2  # another process may hold a search's lock for a moment, only to see whether it is free
_IDENTIFY = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""
_ADVICE = {
    "FULL": "cannot grow, as the disk is full. What it holds is safe: free some space and run again",
    "IOERR": "cannot be written; the disk may be full. What it holds is safe: free some space and run again",
    "CORRUPT": _CORRUPT,
    "NOTADB": _CORRUPT,
    "CANTOPEN": "cannot be opened. Check that the path is a file in a folder that exists and is writable",
    "READONLY": "is not writable. Check the permissions of the file and its folder",
    "BUSY": "is locked by another process. Run again once that has finished",
}

# SQLite keeps the state of its locks in memory. A child that was forked during a transaction would take the file for
# locked ever after, so a fork waits until `writing` has closed its connection.
_NO_FORK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_NO_FORK.acquire,
        after_in_parent=_NO_FORK.release,
        after_in_child=_NO_FORK.release,
    )


class SqliteFile:
    """A store in memory lasts as long as this object."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None or path == ":memory:" else Path(path).expanduser().resolve()
        self._upgraded_copy: sqlite3.Connection | None = None
        self._locks: dict[int, object] = {}
        if self.path:
            self._uri = self.path.as_uri()
        else:
            self._uri = f"file:rolecast-{uuid.uuid4().hex}?mode=memory&cache=shared"
            weakref.finalize(self, self.connect().close)

    def __str__(self) -> str:
        return str(self.path or "in memory")

    def __reduce__(self) -> tuple[Any, ...]:
        return SqliteFile, (self.path,)

    def __deepcopy__(self, memo: object) -> SqliteFile:
        return self

    def prepare(self) -> sqlite3.Connection:
        """Create the store or bring it to today's format, and return a connection to it.

        A new file is its owner's alone, and SQLite gives its -wal and -shm files the same mode.
        """
        if self.path:
            # An existing file is never opened here: closing it would drop the locks of this process's connections.
            with suppress(OSError):  # it exists, or else SQLite will say why it cannot
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        with self._explained(), ExitStack() as on_error:
            db = on_error.enter_context(closing(self.connect()))
            found = self._format_of(db)
            checked = self.path and self.path.stat().st_size <= _CHECKED_BYTES
            if checked and db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                raise StoreError(f"The store {self} {_CORRUPT}.")
            _use_wal(db)
            db.execute("PRAGMA synchronous = NORMAL")
            self._upgrade(db)
            if found in (1, 2):
                self._make_private()
            on_error.pop_all()
        return db

    def connect(self, options: str = "") -> sqlite3.Connection:
        """A connection for any thread, on which a statement is its own transaction unless one is begun."""
        uri = self._uri + options
        return sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True, isolation_level=None, check_same_thread=False)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        self._check_exists()
        options = ""
        if self.path:
            # WAL needs side files, which a read-only folder cannot take.
            frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
            options = "?immutable=1" if frozen else "?mode=rw"
        with self._explained(), closing(self.connect(options)) as db:
            db.execute("PRAGMA query_only = 1")
            db.execute("PRAGMA read_uncommitted = 1")  # in memory only: do not lock the writer out
            if not (found := self._format_of(db)):
                raise StoreError(f"The store {self} is empty.")
            yield db if found == migrations.FORMAT else self._upgraded(db)

    @contextmanager
    def writing(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        if not create:
            self._check_exists()
        with _NO_FORK, self._explained(), closing(self.prepare() if create else self.connect()) as db:
            db.execute(f"PRAGMA busy_timeout = {_BRIEF_WAIT_MS}")
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("BEGIN IMMEDIATE")
            with db:
                migrations.check_format(self, self._format_of(db), current=True)
                yield db

    def _make_private(self) -> None:
        """Formats 1 and 2 were made readable by all. Any mode but that default is the user's choice, and stays."""
        for file in (Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm") if self.path):
            with suppress(OSError):  # it is another user's
                if file.stat().st_mode & 0o777 == 0o644:
                    file.chmod(0o600)

    def _check_exists(self) -> None:
        if self.path and not self.path.is_file():
            raise StoreError(f"There is no store at {self}.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def _format_of(self, db: sqlite3.Connection) -> int:
        """The store's format, or 0 if it is empty. Raises if the file is not ours to touch."""
        application_id, found, tables = db.execute(_IDENTIFY).fetchone()
        if application_id != APPLICATION_ID and (application_id or tables):
            raise StoreError(f"{self} is another program's SQLite database, not a rolecast store. Choose another path.")
        migrations.check_format(self, found)
        return int(found)

    def _upgrade(self, db: sqlite3.Connection) -> None:
        """Create the tables, or bring them to today's format, in one transaction."""
        db.execute("BEGIN IMMEDIATE")
        with db:
            found = self._format_of(db)  # under the lock, since another process may just have done this
            for statement in migrations.statements("sqlite", found):
                db.execute(statement)
            # Written every time, so that a store that cannot be written is found out before any money is spent.
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {migrations.FORMAT}")

    def explain(self, error: Exception) -> Exception:
        """One of SQLite's errors as a `StoreError` that says what to do, and any other as it is."""
        if not isinstance(error, sqlite3.Error):
            return error
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
        return StoreError(f"The store {self} {_ADVICE.get(code, 'failed')} (SQLite: {error}).")

    def running(self, searches: Collection[SearchRow]) -> set[int]:
        return {search.id for search in searches if search.id in self._locks or self._locked_elsewhere(search)}

    def lock(self, search: SearchRow) -> bool:
        """Take the lock that is a search's lease, if it is free. The system lets go of it when the process dies."""
        if search.id in self._locks:
            return False
        lock = self._lock_of(search) if self.path else object()
        try:
            if isinstance(lock, FileLock):
                lock.acquire(timeout=_PROBE_S)
        except Timeout:
            return False
        except OSError as error:
            raise StoreError(f"The folder of the store {self} is not writable: {error.strerror}.") from error
        return self._locks.setdefault(search.id, lock) is lock  # in memory, another thread may have come first

    def unlock(self, search: SearchRow) -> None:
        """Undo `lock`."""
        if isinstance(lock := self._locks.pop(search.id), FileLock):
            with suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()

    def _lock_of(self, search: SearchRow) -> BaseFileLock:
        assert self.path
        mode = 0o600
        with suppress(OSError):  # whoever may use the store may take its locks
            mode = self.path.stat().st_mode & 0o666
        return FileLock(f"{self.path}-{search.name}.lock", mode=mode, thread_local=False)

    def _locked_elsewhere(self, search: SearchRow) -> bool:
        if not self.path or not os.path.exists((lock := self._lock_of(search)).lock_file):
            return False
        try:
            with lock.acquire(blocking=False):
                return False  # a killed process left the file
        except OSError as error:
            return isinstance(error, Timeout)

    def _upgraded(self, db: sqlite3.Connection) -> sqlite3.Connection:
        """An older store is read through a temporary copy, so that the release which made it can still open it."""
        if not self._upgraded_copy:
            copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, copy.close)
            db.backup(copy)
            self._upgrade(copy)
            self._upgraded_copy = copy
        return self._upgraded_copy


def is_busy(error: sqlite3.Error) -> bool:
    """Whether another connection held a lock, so that the same work may succeed later."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _use_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock, and two processes that create a store together both want it."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.Error as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.02)
