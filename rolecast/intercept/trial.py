"""The meter of one evaluation, and the context variable by which calls find it."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from time import perf_counter
from typing import Protocol

from rolecast.core.calls import Call, Purpose
from rolecast.core.errors import number
from rolecast.intercept.formats.protocol import Request
from rolecast.intercept.steps import CallId, Charge, Desk, Skip, Warn
from rolecast.intercept.timeline import Timeline

_SURVIVOR = (
    "A thread that made LLM calls outlived the evaluation that started it. If it serves other evaluations too, their "
    "calls were counted in the wrong combination's cost: give each its own thread, or use a ThreadPoolExecutor."
)


class OpenCall(Protocol):
    """A call that has not ended. `unread_since` is set while the agent holds a stream and is not reading it."""

    unread_since: float | None

    def sweep(self) -> None:
        """Bill the call if it is a stream that the agent has closed early."""

    def outlive(self) -> None:
        """Its trial has closed."""


class Book:
    """What a trial keeps once it has seen a call."""

    def __init__(self, started: float) -> None:
        self._run, self._numbers = os.urandom(12), itertools.count()
        self._repeats: dict[bytes, itertools.count[int]] = {}
        self.timeline = Timeline(self._run, started, perf_counter)
        self.calls: list[Call] = []
        self.open: dict[CallId, OpenCall] = {}
        self.threads: set[threading.Thread] = set()  # those that the evaluation started, and that made a call

    def new_id(self) -> CallId:
        """An id that no other call has, in any process."""
        return self._run, next(self._numbers)

    def repeat(self, digest: bytes) -> int:
        """Count a request, and return how often it was made before."""
        return next(self._repeats.setdefault(digest, itertools.count()))


class Trial:
    """Made for every evaluation, so it allocates nothing until a call is seen.

    `calls` are those whose replies the agent got; a failed attempt that cost money is only in the search's bill.
    `skip` is set when a call was refused or failed past its retries: the evaluation then gets no score, whatever
    the agent made of the error. `rerun` is set when a stream broke after the agent had seen part of it.
    """

    __slots__ = ("_book", "_started", "aborted", "calls", "closed", "meter", "purpose", "rerun", "skip")

    def __init__(self, meter: Desk, purpose: Purpose = "agent") -> None:
        self.meter, self.purpose = meter, purpose
        self.calls: Sequence[Call] = ()
        self.skip: Skip | None = None
        self.rerun = self.closed = self.aborted = False
        self._book: Book | None = None
        self._started = perf_counter()

    def latency_s(self) -> float:
        """Time so far, without waits or failed attempts, and with cache hits at their recorded durations.

        Timeouts run on this clock too.
        """
        return perf_counter() - self._started if self._book is None else self._book.timeline.elapsed_s()

    def close(self) -> None:
        """The evaluation has ended. Streams left unread are billed; other calls go on, billed as unattributed.

        They are not refused, since a worker thread or task that began here may now be serving another evaluation.
        """
        self.closed = True
        if self._book is not None:
            for call in list(self._book.open.values()):
                call.outlive()
            if not self.aborted and any(thread.is_alive() for thread in self._book.threads.copy()):
                self.meter.answer(Warn(_SURVIVOR))

    def abort(self) -> None:
        """Close a trial whose code may still be running, and refuse its calls. Those already sent are billed."""
        self.aborted = True
        self.close()

    def book(self) -> Book:
        """The trial's record of calls, made on first use."""
        if self._book is None:
            with _opening:
                if self._book is None:
                    book = Book(self._started)
                    self.calls, self._book = book.calls, book
        return self._book


_opening = threading.Lock()
current: ContextVar[Trial | None] = ContextVar("rolecast_trial", default=None)
spawned: ContextVar[threading.Thread | None] = ContextVar("rolecast_spawned", default=None)
"""The thread that an evaluation started, if the caller is that or works for it. It may outlive it and serve others."""
witness: ContextVar[Callable[[Request, Call, bytes], None] | None] = ContextVar("rolecast_witness", default=None)
"""Shown each of a trial's calls with its response's body, which is empty if the agent cut it short."""


def charge(usd: float) -> None:
    """Add a cost that no LLM call shows, such as a paid tool's, to the current evaluation.

    It counts towards the combination's cost, the spend and the budget. Outside a search it only checks its
    argument, so the same agent runs in production.
    """
    usd = number("charge's usd", usd, least=0)
    if (trial := current.get()) is None:
        return
    call = Call("charge", "charge", None, usd, time.time(), 0.0, "unattributed" if trial.closed else trial.purpose)
    if not trial.closed:
        trial.book().calls.append(call)
    trial.meter.answer(Charge(call))
