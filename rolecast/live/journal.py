"""One visit to the store: add a worker's records, advance the experiment as far as they allow, and save it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from rolecast.live.experiment import Experiment
from rolecast.live.runs import LiveRun
from rolecast.store import rollouts
from rolecast.store.location import Location
from rolecast.store.rollouts import RolloutRows, RunRow

KEPT_S = 30 * 86_400.0
"""How long a run's record stays after its last activity. A key that comes back later is a new run."""

_EXPERIMENT = TypeAdapter(Experiment)
_RUN = TypeAdapter(LiveRun)
_LOOK_AHEAD = 2_000  # runs past one that is still waiting for its outcome
_PRUNE_EVERY = 1_000  # runs


@dataclass(slots=True)
class RunBatch:
    """What one worker has recorded since its last batch, by hashed key, in the order in which the runs began."""

    worker: str
    number: int
    runs: dict[bytes, LiveRun] = field(default_factory=dict)
    dropped: int = 0


def start(location: Location, name: str, experiment: Experiment) -> None:
    """Begin a rollout, unless the store already has it."""
    rollouts.start(location, name, _EXPERIMENT.dump_json(experiment).decode(), time.time())


@contextmanager
def opened(location: Location, name: str) -> Iterator[Journal]:
    """A rollout, locked against other processes, and saved when the block ends."""
    with rollouts.locked(location, name) as rows:
        journal = Journal(rows)
        yield journal
        rows.save(_EXPERIMENT.dump_json(journal.experiment).decode())


class Journal:
    """An experiment together with its runs."""

    def __init__(self, rows: RolloutRows) -> None:
        self._rows = rows
        self.experiment = _EXPERIMENT.validate_json(rows.state)
        self.now = time.time()

    def add(self, batch: RunBatch) -> None:
        """Take a batch, unless it was taken before."""
        rows, experiment = self._rows, self.experiment
        if not (batch.runs or batch.dropped) or not rows.claim_batch(batch.worker, batch.number, self.now):
            return
        experiment.dropped += batch.dropped
        placed = experiment.placed
        stored = rows.find(list(batch.runs))
        changed = []
        for key, news in batch.runs.items():
            known, position = (
                (_RUN.validate_json(row.record), row.position) if (row := stored.get(key)) else (None,) * 2
            )
            run, position = experiment.take(news, known, position)
            changed.append(RunRow(key, position, run.active_at, _RUN.dump_json(run, exclude_defaults=True).decode()))
        rows.put(changed)
        if experiment.placed // _PRUNE_EVERY > placed // _PRUNE_EVERY:
            rows.prune(self.now - KEPT_S - experiment.terms.wait_s, experiment.read)

    def advance(self, *, look_ahead: bool) -> None:
        """Read every run that is next in order and final. Looking past one that is not takes more time."""
        experiment = self.experiment
        count = 64
        while True:
            runs = self._next(count)
            final = next((i for i, run in enumerate(runs) if not experiment.is_final(run, self.now)), len(runs))
            if final < count:
                break
            experiment.conclude(runs, (), self.now)
            count = min(4 * count, _LOOK_AHEAD)
        if look_ahead and final < len(runs) == count and experiment.state != "withdrawn":
            runs = self._next(final + _LOOK_AHEAD)
        experiment.conclude(runs[:final], runs[final:], self.now)

    def under_way(self, count: int) -> dict[bytes, LiveRun]:
        """At most so many runs that have a side and may yet go on, the latest first."""
        rows = self._rows.active(self.now - self.experiment.terms.wait_s, count)
        return {row.key: _RUN.validate_json(row.record) for row in rows if row.position is not None}

    def _next(self, count: int) -> list[LiveRun]:
        return [_RUN.validate_json(row.record) for row in self._rows.in_order(self.experiment.read, count)]
