"""What a store keeps of rollouts. It blocks, needs no Engine, and holds states and runs as opaque text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rolecast.store.location import Location, Transaction

_KEYS_PER_QUERY = 500


class RunRow(NamedTuple):
    """`key` is a hash of the user's. `position` is `None` while the run has not been seen to begin."""

    key: bytes
    position: int | None
    active_at: float
    record: str


class RolloutRows:
    """One rollout, within a transaction that no other process can enter."""

    def __init__(self, db: Transaction, rollout: int, state: str) -> None:
        self._db = db
        self._id = rollout
        self.state = state

    def save(self, state: str) -> None:
        if state != self.state:
            self._db.execute("UPDATE rollouts SET state = ? WHERE id = ?", (state, self._id))
            self.state = state

    def claim_batch(self, worker: str, batch: int, now: float) -> bool:
        """Whether a worker's batch is new. One whose commit was cut short is sent again, and may have got through."""
        query = "SELECT 1 FROM rollout_workers WHERE rollout = ? AND worker = ? AND batch >= ?"
        if self._db.execute(query, (self._id, worker, batch)).fetchall():
            return False
        self._db.execute(
            """INSERT INTO rollout_workers VALUES (?, ?, ?, ?)
            ON CONFLICT (rollout, worker) DO UPDATE SET batch = excluded.batch, seen_at = excluded.seen_at""",
            (self._id, worker, batch, now),
        )
        return True

    def find(self, keys: Sequence[bytes]) -> dict[bytes, RunRow]:
        """The runs that have these keys."""
        found: dict[bytes, RunRow] = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            found |= {row.key: row for row in self._runs(f"key IN ({','.join('?' * len(some))})", *some)}
        return found

    def put(self, rows: Iterable[RunRow]) -> None:
        self._db.executemany(
            """INSERT INTO rollout_runs VALUES (?, ?, ?, ?, ?) ON CONFLICT (rollout, key)
            DO UPDATE SET position = excluded.position, active_at = excluded.active_at, record = excluded.record""",
            [(self._id, *row) for row in rows],
        )

    def in_order(self, start: int, count: int) -> list[RunRow]:
        """So many runs from a position on."""
        return self._runs("position >= ? ORDER BY position LIMIT ?", start, count)

    def active(self, since: float, count: int) -> list[RunRow]:
        """At most so many of the runs that were active after a time, the latest first."""
        return self._runs("active_at > ? ORDER BY active_at DESC LIMIT ?", since, count)

    def prune(self, before: float, read: int) -> None:
        """Delete the workers and runs that were last heard of before a time, but for runs from position `read` on."""
        runs = "DELETE FROM rollout_runs WHERE rollout = ? AND active_at < ? AND coalesce(position, -1) < ?"
        self._db.execute(runs, (self._id, before, read))
        self._db.execute("DELETE FROM rollout_workers WHERE rollout = ? AND seen_at < ?", (self._id, before))

    def _runs(self, condition: str, *values: object) -> list[RunRow]:
        query = f"SELECT key, position, active_at, record FROM rollout_runs WHERE rollout = ? AND {condition}"
        return [RunRow(*row) for row in self._db.execute(query, (self._id, *values)).fetchall()]


def start(location: Location, name: str, state: str, now: float) -> None:
    """Create the store if need be, and the rollout unless it is there."""
    with location.writing(create=True) as db:
        insert = "INSERT INTO rollouts (name, created_at, state) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        db.execute(insert, (name, now, state))


def names(location: Location) -> list[str]:
    """Those of the store's rollouts, the newest first."""
    with location.writing() as db:
        return [name for (name,) in db.execute("SELECT name FROM rollouts ORDER BY id DESC").fetchall()]


@contextmanager
def locked(location: Location, name: str) -> Iterator[RolloutRows]:
    """A rollout's rows. What is written is committed when the block ends. Raises `LookupError` if there is none."""
    with location.writing() as db:
        db.execute("UPDATE rollouts SET created_at = created_at WHERE name = ?", (name,))  # takes the row's lock
        if not (found := db.execute("SELECT id, state FROM rollouts WHERE name = ?", (name,)).fetchall()):
            raise LookupError(name)
        yield RolloutRows(db, *found[0])
