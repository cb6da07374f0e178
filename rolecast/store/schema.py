"""The store's format. A released format is never edited: a change is a new step in `MIGRATIONS`.

That goes for the JSON inside columns too. A field may be added with a default; none may be renamed or removed.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from rolecast.core.errors import StoreError

APPLICATION_ID = 0x524F4C45  # "ROLE"

MIGRATIONS = (
    (
        # `key` is shared by a search, its resumes and its fresh restarts. Only evaluations after `floor` count.
        """CREATE TABLE searches (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, key TEXT NOT NULL, version TEXT NOT NULL,
            roles TEXT NOT NULL, floor INTEGER NOT NULL, run_at REAL, ending TEXT, spec TEXT)""",
        "CREATE TABLE datapoints (key TEXT PRIMARY KEY, input TEXT NOT NULL, expected TEXT NOT NULL)",
        # Rows are never removed. A cell's latest row stands. Long texts come last, so that scans skip them.
        """CREATE TABLE evaluations (
            id INTEGER PRIMARY KEY, search INTEGER NOT NULL, combination TEXT NOT NULL, datapoint TEXT NOT NULL,
            finished_at REAL NOT NULL, status TEXT NOT NULL, score REAL, cost_usd REAL, metered INTEGER NOT NULL,
            latency_s REAL NOT NULL, form TEXT NOT NULL, calls TEXT, error TEXT, traceback TEXT, output TEXT)""",
        "CREATE INDEX evaluations_by_search ON evaluations (search)",
        # One row per paid call, written before the agent sees the reply. A null `usd` is unknown.
        """CREATE TABLE payments (
            id INTEGER PRIMARY KEY, search INTEGER NOT NULL, paid_at REAL NOT NULL, model TEXT NOT NULL, usd REAL,
            call TEXT NOT NULL)""",
        "CREATE INDEX payments_by_search ON payments (search)",
        """CREATE TABLE responses (
            key BLOB PRIMARY KEY, call TEXT NOT NULL, notes TEXT NOT NULL, headers TEXT NOT NULL,
            body BLOB NOT NULL)""",
    ),
)
FORMAT = len(MIGRATIONS)

IDENTIFY = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""


def format_of(where: str, application_id: int, version: int, tables: int) -> int:
    """The format of a file, from its row of `IDENTIFY`; 0 if it is empty. Raises if it is not ours to touch."""
    if application_id != APPLICATION_ID and (application_id or tables):
        raise StoreError(f"{where} is another program's SQLite database, not a rolecast store. Choose another path.")
    if version > FORMAT:
        raise StoreError(
            f"The store {where} has format {version}, from a newer rolecast; this one reads up to {FORMAT}. "
            "Upgrade rolecast. The store was not changed."
        )
    return version


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turn SQLite's errors into ones that say what to do."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
        raise StoreError(f"The store {where} {_ADVICE.get(code, 'failed')} (SQLite: {error}).") from error


CORRUPT = "is corrupt, or is not a store. It was left as it is: restore a copy, or choose another path"
_ADVICE = {
    "FULL": "cannot grow, as the disk is full. What it holds is safe: free some space and run again",
    "IOERR": "cannot be written; the disk may be full. What it holds is safe: free some space and run again",
    "CORRUPT": CORRUPT,
    "NOTADB": CORRUPT,
    "CANTOPEN": "cannot be opened. Check that the path is a file in a folder that exists and is writable",
    "READONLY": "is not writable. Check the permissions of the file and its folder",
    "BUSY": "is locked by another process. Run again once that has finished",
}
