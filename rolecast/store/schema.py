"""The store's format. A released format is never edited: a change is a new format, with a step in `MIGRATIONS`.

That goes for the JSON inside columns too. A field may be added with a default; none may be renamed or removed.
"""

from __future__ import annotations

FORMAT = 2
NEWER = (
    f"The store {{store}} has format {{found}}, from a newer rolecast; this one reads up to {FORMAT}. "
    "Upgrade rolecast. The store was not changed."
)

# In every table, long texts come last, so that scans skip them. The tenant '' is that of searches which name none.
# Ids are never used again after a deletion, since `floor` and a search's ending refer to them.

# `key` is shared by a search, its resumes and its fresh restarts. Only evaluations after `floor` count. `version` is
# the agent's and `scorer` the scorer's. A search from format 1 has one version for both, and no `scorer`, until its
# problem is searched again. Any process may set `stop_asked` and `followed`, for the search's owner to see. A search
# that was forgotten has no `key`, and keeps its row only while others need some of its evaluations.
_SEARCHES = """CREATE TABLE searches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, key TEXT NOT NULL, tenant TEXT NOT NULL DEFAULT '',
    version TEXT NOT NULL, scorer TEXT NOT NULL DEFAULT '', roles TEXT NOT NULL, floor INTEGER NOT NULL,
    created_at REAL, run_at REAL, ended_at REAL, stop_asked INTEGER NOT NULL DEFAULT 0,
    followed INTEGER NOT NULL DEFAULT 0, ending TEXT, spec TEXT)"""
_DATAPOINTS = """CREATE TABLE datapoints (
    tenant TEXT NOT NULL DEFAULT '', key TEXT NOT NULL, input TEXT NOT NULL, expected TEXT NOT NULL,
    input_form TEXT NOT NULL DEFAULT 'text', expected_form TEXT NOT NULL DEFAULT 'text', PRIMARY KEY (tenant, key))"""
# A cell's latest row stands. The repeat -1 is a reference: an output that others are graded against. A row whose
# status is `retired` is of no cell: after it, no earlier row by the same agent counts.
_EVALUATIONS = """CREATE TABLE evaluations (
    id INTEGER PRIMARY KEY AUTOINCREMENT, search INTEGER NOT NULL, combination TEXT NOT NULL, datapoint TEXT NOT NULL,
    repeat INTEGER NOT NULL DEFAULT 0, finished_at REAL NOT NULL, status TEXT NOT NULL, score REAL, cost_usd REAL,
    metered INTEGER NOT NULL, latency_s REAL NOT NULL, form TEXT NOT NULL, metrics TEXT, calls TEXT, error TEXT,
    traceback TEXT, output TEXT, trace BLOB)"""
_BY_SEARCH = "CREATE INDEX evaluations_by_search ON evaluations (search)"
# The events of a search's latest run, written only once another process has followed it.
_EVENTS = "CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, search INTEGER NOT NULL, batch TEXT NOT NULL)"

TABLES = (
    _SEARCHES,
    _DATAPOINTS,
    _EVALUATIONS,
    _BY_SEARCH,
    _EVENTS,
    # One row per paid call, written before the agent sees the reply. A null `usd` is unknown.
    """CREATE TABLE payments (
        id INTEGER PRIMARY KEY, search INTEGER NOT NULL, paid_at REAL NOT NULL, model TEXT NOT NULL, usd REAL,
        call TEXT NOT NULL)""",
    "CREATE INDEX payments_by_search ON payments (search)",
    """CREATE TABLE responses (
        key BLOB PRIMARY KEY, call TEXT NOT NULL, notes TEXT NOT NULL, headers TEXT NOT NULL, body BLOB NOT NULL,
        tenant TEXT NOT NULL DEFAULT '')""",
)


def _remade(table: str, create: str, columns: str) -> tuple[str, ...]:
    """SQLite cannot alter a table's key, or the order of its columns."""
    copy = f"INSERT INTO {table} ({columns}) SELECT {columns} FROM old"
    return f"ALTER TABLE {table} RENAME TO old", create, copy, "DROP TABLE old"


MIGRATIONS = {  # from each format to the next
    1: (
        *_remade("searches", _SEARCHES, "id, name, key, version, roles, floor, run_at, ending, spec"),
        *_remade("datapoints", _DATAPOINTS, "key, input, expected"),
        *_remade(
            "evaluations",
            _EVALUATIONS,
            "id, search, combination, datapoint, finished_at, status, score, cost_usd, metered, latency_s, form, "
            "calls, error, traceback, output",
        ),
        _BY_SEARCH,
        _EVENTS,
        "ALTER TABLE responses ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
    ),
}
