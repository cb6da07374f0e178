"""Tells a task or thread that an evaluation started for itself from a worker that it started for everyone.

A worker keeps the context in which it was started, so every call that it makes later looks like that evaluation's,
whoever it is for. One sign of a worker is that it made calls during the evaluation, and is still making them
afterwards. The other is that it outlives the evaluation while other evaluations seem to make no calls at all.
"""

from __future__ import annotations

import asyncio
import threading
import weakref
from contextvars import ContextVar
from typing import Any

from rolecast.calls.trial import Trial, closing

SHARED_WORKER = (
    "A task or thread that one evaluation started for its LLM calls outlived that evaluation, so calls cannot be told "
    "apart from those of other evaluations or of your application. Any later calls of its were sent as they "
    "were. If it is a shared worker, run each job in its sender's context (contextvars.copy_context), or have the "
    "agent call the model itself. If it is the agent's own, have the agent wait for it or cancel it."
)
_SILENT_RUNS = 3  # one or two may simply have needed no model


class SpawnedWork:
    """A task or a thread that was started within `trial`. It has `called` if it, or one that it started, has."""

    __slots__ = ("__weakref__", "_runner", "called", "silent_runs", "trial")

    def __init__(self, trial: Trial, thread: threading.Thread | None = None) -> None:
        self.trial = trial
        self.called = False
        self.silent_runs = 0  # evaluations that ended after its own, and made no call of their own
        self._runner: weakref.ref[Any] | None = None if thread is None else weakref.ref(thread)

    def runs_in(self, task: asyncio.Future[Any]) -> None:
        """Name its task, which is made after its context."""
        self._runner = weakref.ref(task)

    def is_alive(self) -> bool:
        """Whether it has yet to end."""
        if self._runner is None:
            return True
        runner = self._runner()
        if isinstance(runner, threading.Thread):
            return runner.ident is None or runner.is_alive()
        return runner is not None and not runner.done()

    def with_ancestors(self) -> tuple[SpawnedWork, ...]:
        """The value of `workers` for its own context."""
        return (*[worker for worker in workers.get() if worker.trial is self.trial and worker.is_alive()], self)


workers: ContextVar[tuple[SpawnedWork, ...]] = ContextVar("rolecast_workers", default=())
"""The task or thread that is running, and those that started it, up to the evaluation itself."""


_callers: weakref.WeakSet[SpawnedWork] = weakref.WeakSet()
_lock = threading.Lock()


def note_call(callers: tuple[SpawnedWork, ...]) -> None:
    """A call is being made by the last of these, within its evaluation."""
    for worker in callers:
        if not worker.called:
            worker.called = True
            with _lock:
                _callers.add(worker)


def may_be_shared(trial: Trial) -> bool:
    """Whether a call of a trial that has closed comes from a worker that may be serving others.

    A task that the agent left to make its first call in the background is not taken for one. Nor are the tasks and
    threads of a sync agent that has timed out and is still running.
    """
    if trial.running:
        return False
    return any(
        worker.trial is trial and (worker.called or trial.aborted) and worker.is_alive() for worker in workers.get()
    )


def _check(trial: Trial) -> None:
    """Stop the search if evaluations keep ending with no calls while an earlier evaluation's worker is still alive.

    That worker has then been making their calls, and they were counted for the evaluation that started it.
    """
    if trial.calls or trial.open_calls or trial.skip or trial.aborted or trial.closed or trial.purpose != "agent":
        return
    with _lock:
        left = [worker for worker in _callers if worker.trial.closed and worker.trial.meter is trial.meter]
    for worker in left:
        if worker.is_alive() and not (worker.trial.open_calls or worker.trial.running):
            worker.silent_runs += 1
            if worker.silent_runs >= _SILENT_RUNS:
                trial.skip = "provider", SHARED_WORKER
                trial.meter.halt(SHARED_WORKER)


closing.append(_check)
