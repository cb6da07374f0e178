"""One process's part in a rollout: it notes what happens in memory, and a thread of its own takes that to the store.

Nothing that the host calls during a run waits for the store, or for that thread.
"""

from __future__ import annotations

import atexit
import math
import os
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import Context
from dataclasses import asdict
from functools import partial

from rolecast.core.errors import StoreError
from rolecast.live import journal
from rolecast.live.experiment import FIRST_SHARE, Experiment, State
from rolecast.live.journal import RunBatch
from rolecast.live.runs import LiveRun
from rolecast.live.sides import Sides
from rolecast.live.turn import Billed, RunTurn
from rolecast.providers.pricing import Prices
from rolecast.report.log import hosts_logger
from rolecast.store.location import Location
from rolecast.store.sqlite_file import SqliteFile

MOST_RUNS = 50_000
"""The most runs whose records wait for a store that is down, and the most that keep their side at a new share."""

_EVERY_S = 1.0
_PATIENCE_S = 5.0  # how long starting, closing or forking waits for the store
_LAGGING_S = 3.0  # by now the other workers have stored what they had recorded
_MOST_BATCH = 250  # runs, after which the store is visited before the second is over
_NOTES_PER_RUN = 4  # its beginning, a call, its end and its outcome


class RolloutWorker:
    """`models` are those of the pick's runs. They are emptied on a withdrawal, which reaches runs under way too.

    `fresh` is the experiment to begin with, if the store has none of this name. Until the store has answered once, the
    share is 0, since the pick may have been withdrawn.
    """

    def __init__(self, location: Location, name: str, fresh: Experiment, models: dict[str, object], prices: Prices):
        self.name = name
        self._models = models
        self._location = location
        self._fresh = fresh
        self._prices = prices
        self._sides = Sides()
        self._state: State | None = None
        self._error: Exception | None = None
        self._closed = False
        self._runs = 0
        self._looked_ahead_at = self._forgot_at = 0.0
        self._reload_at: float | None = None
        self._begin()
        _workers.add(self)
        self._tried.acquire(timeout=_PATIENCE_S)
        # A file that cannot be opened is a mistake in the settings. A server may only be restarting.
        if self._state is None and self._error and isinstance(location, SqliteFile):
            self.close()
            raise self._error

    def _begin(self) -> None:
        """All that a forked child must not share with its parent, whose records are the parent's to store."""
        self._notes: deque[tuple[bytes, LiveRun, Billed | None]] = deque()
        self._overflowed = 0
        self._batch = RunBatch(secrets.token_hex(8), 1)
        self._unsure: RunBatch | None = None  # sent, and not known to be committed
        self._assigning = threading.Lock()
        self._syncing = threading.Lock()
        # Plain locks serve as signals: unlike an Event, they keep working if gevent patches the process later.
        self._asleep = threading.Lock()
        self._tried = threading.Lock()
        self._tried.acquire()
        self._thread = threading.Thread(target=self._work, name="rolecast-rollout", daemon=True)
        Context().run(self._thread.start)

    def enter(self, key: bytes) -> RunTurn:
        """A run begins, or a further turn of it. It is not recorded if the pick has been withdrawn."""
        now = time.time()
        with self._assigning:
            pick, share = self._sides.of(key, now)
            note = _ignore if self._state == "withdrawn" else partial(self._note, key)
            note(LiveRun(now, pick, share, entered=1), None)
        return RunTurn(pick, share, self._models, note)

    def outcome(self, key: bytes, score: float) -> None:
        if self._state != "withdrawn":
            self._note(key, LiveRun(time.time(), outcome=score), None)

    def sync(self, *, withdraw: str | None = None, decide: bool = True, look_ahead: bool = True) -> Experiment:
        """Store all that has been noted, and return the rollout as it then is. Raises a `StoreError`."""
        with self._syncing:
            self._gather()
            if self._state is None:
                journal.start(self._location, self.name, self._fresh)
            began = time.monotonic()
            try:
                return self._send_all(withdraw, decide, look_ahead)
            except StoreError:
                if time.monotonic() > began + _EVERY_S:
                    raise
            # The kept connection may have been to a server that has since restarted.
            return self._send_all(withdraw, decide, look_ahead)

    def close(self) -> None:
        """Store what is left, waiting a few seconds at most. Later runs get today's models, and are not recorded."""
        _workers.discard(self)
        with self._assigning:
            self._closed = True
            self._sides.move(0.0, ())
        self._wake()
        self._thread.join(_PATIENCE_S)
        if lost := {*self._batch.runs, *(self._unsure.runs if self._unsure else ())}:
            self._log("error", "rollout_records_lost", runs=len(lost))

    def _note(self, key: bytes, news: LiveRun, billed: Billed | None) -> None:
        if self._closed:
            return
        if (waiting := len(self._notes)) >= _NOTES_PER_RUN * MOST_RUNS:
            self._overflowed += news.entered
            return
        self._notes.append((key, news, billed))
        # Under heavy traffic a second is many runs, and early on a bad pick should be stopped within a few.
        enough = _MOST_BATCH if self._sides.share > FIRST_SHARE else min(_MOST_BATCH, 16 + self._runs // 20)
        if waiting >= _NOTES_PER_RUN * enough and self._error is None:
            self._wake()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # it is awake
            self._asleep.release()

    def _work(self) -> None:
        last = False
        failed_at = -math.inf
        while not last:
            self._asleep.acquire(timeout=_EVERY_S)
            last = self._closed
            now = time.monotonic()
            try:
                # After an outage other workers still hold outcomes, which must not be taken for missing.
                self.sync(decide=now > failed_at + _LAGGING_S, look_ahead=now > self._looked_ahead_at + _EVERY_S)
            except Exception as error:
                failed_at = time.monotonic()
                if self._error is None:
                    cause = str(error) if isinstance(error, StoreError) else type(error).__name__
                    self._log("error", "rollout_store_down", cause=cause, share=self._sides.share)
                self._error = error
            else:
                if self._error is not None:
                    self._log("info", "rollout_store_back")
                self._error = None
            with suppress(RuntimeError):
                self._tried.release()

    def _gather(self) -> None:
        batch = self._batch
        room = MOST_RUNS - len(self._unsure.runs if self._unsure else ())
        overflowed, self._overflowed = self._overflowed, 0
        batch.dropped += overflowed
        for _ in range(len(self._notes)):
            key, news, billed = self._notes.popleft()
            if billed:
                cost_usd = self._prices.cost(*billed)
                news.cost_usd, news.unpriced = cost_usd or 0.0, cost_usd is None
            if known := batch.runs.get(key):
                known.absorb(news)
            elif len(batch.runs) < room:
                batch.runs[key] = news
            else:
                batch.dropped += news.entered

    def _send_all(self, withdraw: str | None, decide: bool, look_ahead: bool) -> Experiment:
        if self._unsure is not None:
            self._send(withdraw, decide=False)
        self._unsure, self._batch = self._batch, RunBatch(self._batch.worker, self._batch.number + 1)
        return self._send(withdraw, decide=decide, look_ahead=look_ahead)

    def _send(self, withdraw: str | None, *, decide: bool, look_ahead: bool = False) -> Experiment:
        assert self._unsure is not None
        with journal.opened(self._location, self.name) as rollout:
            experiment = rollout.experiment
            rollout.add(self._unsure)
            if withdraw:
                experiment.withdraw(withdraw, rollout.now)
            if decide:
                rollout.advance(look_ahead=look_ahead)
            moved = experiment.share != self._sides.share
            reload = moved or (self._reload_at is not None and time.monotonic() > self._reload_at)
            under_way = rollout.under_way(MOST_RUNS) if reload and experiment.share else {}
        self._unsure = None
        self._runs = experiment.placed
        if look_ahead:
            self._looked_ahead_at = time.monotonic()
        if reload:
            self._reload_at = time.monotonic() + _LAGGING_S if moved else None
        self._follow(experiment, under_way if reload else None)
        return experiment

    def _follow(self, experiment: Experiment, under_way: dict[bytes, LiveRun] | None) -> None:
        """Serve as the store says."""
        changed = (experiment.state, experiment.share) != (self._state, self._sides.share)
        with self._assigning:
            if self._closed:
                return
            first, self._state = self._state is None, experiment.state
            if under_way is not None:
                unsent = [*self._batch.runs.items(), *((key, news) for key, news, _ in self._notes.copy())]
                self._sides.move(experiment.share, [*under_way.items(), *unsent])
            if (now := time.time()) > self._forgot_at + experiment.terms.wait_s / 4:
                self._forgot_at = now
                self._sides.forget(now - experiment.terms.wait_s)
        if experiment.state == "withdrawn":
            self._models.clear()
        if first and experiment.terms != self._fresh.terms:
            self._log("warning", "rollout_keeps_its_first_settings", **asdict(experiment.terms))
        if changed:
            level = "warning" if experiment.state == "withdrawn" else "info"
            facts = {"share": experiment.share, "runs": experiment.runs, "reason": experiment.reason or None}
            self._log(level, f"rollout_{experiment.state}", state=experiment.state, **facts)

    def _log(self, level: str, event: str, **facts: object) -> None:
        with suppress(Exception):  # a fault in the host's logging must not end this thread
            getattr(hosts_logger(), level)(event, rollout=self.name, **facts)


def _ignore(news: LiveRun, billed: Billed | None) -> None:
    pass


_workers: set[RolloutWorker] = set()
_paused: list[RolloutWorker] = []


def _before_fork() -> None:
    """A child that inherits SQLite in mid-transaction can never lock that file."""
    _paused.extend(worker for worker in _workers.copy() if worker._syncing.acquire(timeout=_PATIENCE_S))


def _in_parent() -> None:
    while _paused:
        _paused.pop()._syncing.release()


def _in_child() -> None:
    _paused.clear()
    for worker in _workers:
        worker._begin()


@atexit.register
def _close_all() -> None:
    for worker in _workers.copy():
        worker.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
