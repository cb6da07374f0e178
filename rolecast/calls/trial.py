"""The record of one evaluation, and the context variable by which calls find it."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from rolecast.calls.ports import Metering, Skip
from rolecast.calls.prompt_cache import EarlierTurn
from rolecast.calls.roles.marks import marked
from rolecast.calls.timeline import Timeline
from rolecast.calls.tools.guard import Guard
from rolecast.core.calls import Call, Purpose
from rolecast.core.errors import number
from rolecast.core.outcomes import Cell
from rolecast.providers import HttpRequest, ModelRequest

_SURVIVOR = (
    "A thread that made LLM calls outlived the evaluation that started it. If it serves other evaluations too, their "
    "calls were counted in the wrong combination's cost: give each its own thread, or use a ThreadPoolExecutor."
)


@dataclass(slots=True)  # never changed; frozen, it would cost four times as much to make
class Origin:
    """What a hook knows of a call beyond its request.

    `site` is where the user's code made it. If it was rewritten, `asked` is the agent's own request, and `changes`
    says which parameters were adapted or dropped for the new model.
    """

    role: str | None = None
    site: str | None = None
    changes: tuple[str, ...] = ()
    asked: HttpRequest | None = None


UNKNOWN_ORIGIN = Origin()


class Observer(Protocol):
    """Follows calls for telemetry. Neither it nor what it returns may raise or block."""

    def __call__(self, endpoint: ModelRequest, host: str, origin: Origin) -> Observation:
        """A call begins. This runs in its caller's context."""


class Observation(Protocol):
    """One call, as an observer follows it."""

    def __call__(self, call: Call | None, reply_model: str | None, error: str | None) -> None:
        """It has ended. This runs once, on any thread. There is a `call` if the agent got a reply that has a bill."""


class OpenCall(Protocol):
    """A call that has not ended. `unread_since` is set while the agent holds a stream and is not reading it."""

    unread_since: float | None

    def sweep(self) -> None:
        """Bill the call if it is a stream that the agent has closed early."""

    def outlive(self) -> None:
        """Its trial has closed."""


class Trial:
    """The calls of one evaluation.

    `calls` are those whose replies the agent got; a failed attempt that cost money is only in the search's bill.
    `skip` is set when a call was refused or failed past its retries: the evaluation then gets no score, whatever
    the agent made of the error. `rerun` is set when it must start again, as after a stream that broke under it.

    Trials that differ in `repeat` or `row` share no reply. An `offline` one sends nothing: a call gets the reply of
    the `earlier` one with its digest, or the cache's, or else is refused and noted in `missed`. If it has
    `borrowed` the calls of another run, a call gets the next reply of its role among those, whatever it asks. One that
    `lends` its own notes them in `replies`, since without traces its `calls` have none.
    `casting` is for the hooks, and `cell` for whoever reads the trial. Only an agent's trial has a `guard`, for its
    tool policies.
    """

    def __init__(
        self,
        meter: Metering,
        purpose: Purpose = "agent",
        *,
        repeat: int = 0,
        row: str = "",
        casting: object = None,
        offline: bool = False,
        earlier: Mapping[str, Call] | None = None,
        borrowed: Sequence[Call] | None = None,
        lends: bool = False,
        cell: Cell | None = None,
        observer: Observer | None = None,
        guard: Guard | None = None,
    ) -> None:
        self.meter = meter
        self.purpose = purpose
        self.repeat = repeat
        self.row = row
        self.casting = casting
        self.offline = offline
        self.earlier = earlier or {}
        self.borrowed = None if borrowed is None else list(borrowed)
        self.lends = lends
        self.cell = cell
        self.observer = observer or observing.get()
        self.guard = guard
        # Tuples and not lists, since most stay empty, and the garbage collector may have thousands of trials to visit.
        self.prompts: tuple[EarlierTurn, ...] = ()  # for pricing hits in the provider's cache
        self.missed: tuple[Call, ...] = ()
        self.replies: tuple[Call, ...] = ()
        self.hits: tuple[tuple[str, bytes, bytes], ...] = ()  # the host, key and body of each, in case it has expired
        self.timeline = Timeline(os.urandom(12), time.perf_counter(), time.perf_counter)
        self.calls: list[Call] = []
        self.open_calls: dict[OpenCall, bool] = {}
        self.threads: set[threading.Thread] = set()  # those that the evaluation started, and that made a call
        self.skip: Skip | None = None
        self.rerun = False
        self.running = False  # whether a function of the user's is still on its thread, also after a timeout
        self.closed = False
        self.aborted = False
        self.sent: defaultdict[bytes, Iterator[int]] = defaultdict(itertools.count)  # counts each request's repeats

    def latency_s(self) -> float:
        """Time so far, without waits or failed attempts, and with cache hits at their recorded durations.

        Timeouts run on this clock too.
        """
        return self.timeline.elapsed_s()

    def close(self) -> None:
        """The evaluation has ended. Streams left unread are billed; other calls go on, billed as unattributed.

        They are not refused, since a worker thread or task that began here may now be serving another evaluation.
        """
        for check in closing:
            check(self)
        self.closed = True
        for call in list(self.open_calls):
            call.outlive()
        if self.threads and not self.aborted and any(thread.is_alive() for thread in self.threads.copy()):
            self.meter.warn(_SURVIVOR)

    def abort(self) -> None:
        """Close a trial whose code may still be running, and refuse its calls. Those already sent are billed."""
        self.aborted = True
        self.close()


closing: list[Callable[[Trial], None]] = []
"""The hooks' last checks on each trial. They may set its `skip`."""
current: ContextVar[Trial | None] = ContextVar("rolecast_trial", default=None)
observing: ContextVar[Observer | None] = ContextVar("rolecast_observing", default=None)
"""The observer of the trials that begin in this context."""
spawned: ContextVar[threading.Thread | None] = ContextVar("rolecast_spawned", default=None)
"""The thread that an evaluation started, if the caller is that or works for it. It may outlive it and serve others."""
witness: ContextVar[Callable[[HttpRequest, Call, bytes], None] | None] = ContextVar("rolecast_witness", default=None)
"""Shown each of a trial's calls with its response's body, which is empty if the agent cut it short."""


def charge(usd: float) -> None:
    """Add a cost that no LLM call shows, such as a paid tool's, to the current evaluation.

    It counts towards the combination's cost, the spend and the budget, and inside `rolecast.role` towards that
    role's cost. Outside a search it only checks its argument, so the same agent runs in production.
    """
    usd = number("charge's usd", usd, least=0)
    if (trial := current.get()) is None:
        return
    purpose: Purpose = "unattributed" if trial.closed else trial.purpose
    call = Call("charge", "charge", None, usd, time.time(), 0.0, purpose, role=next(reversed(marked.get()), None))
    if not trial.closed:
        trial.calls.append(call)
    trial.meter.charge(call)
