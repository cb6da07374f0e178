"""What the actors of one search send each other, and the channels that they send it on.

No send blocks, so the ring of actors cannot deadlock. The queues are bounded in another way: the selector asks for more
only while few cells are pending, and the scheduler starts a job only in a free slot.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

import anyio

from rolecast.actors.roster import Part
from rolecast.calls.health import Delays, Route
from rolecast.core.messages import Answer, ArmPoint, Consult, Control, Withdraw
from rolecast.core.outcomes import Cell, Outcome
from rolecast.core.results import Combo, StopReason
from rolecast.selectors.driver import Request

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Halt:
    """Something outside the search's own answers is a reason to stop, such as the user or a provider."""

    reason: StopReason
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Crashed:
    """A part of the engine has failed. The search drains into the store, and then raises `error`."""

    error: Exception


@dataclass(frozen=True, slots=True)
class Answers:
    """Answers to the selector's requests. `errors` has the error of each cell that ended in one."""

    answers: Sequence[Answer]
    errors: Mapping[ArmPoint, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Drain:
    """Start nothing more: answer every cell that has not started, now or later, as stopped."""


@dataclass(frozen=True, slots=True)
class WithdrawAll:
    """Drop every cell that has not started."""


@dataclass(frozen=True, slots=True)
class End:
    """The selector's last message: shut down once the evaluations in flight have ended."""


@dataclass(frozen=True, slots=True)
class Wake:
    """Look again: it is time for a progress event, or another search has freed a slot."""


@dataclass(slots=True)
class Job:
    """Evaluate a cell, in a slot that the scheduler holds for it."""

    arm: int
    point: int


@dataclass(frozen=True, slots=True)
class Cancel:
    """Send no more calls, and cut short the evaluations in flight."""


@dataclass(frozen=True, slots=True)
class Freed:
    """A job has made its last run. Another may have its slot, while its `Ended` waits for a commit."""


@dataclass(slots=True)
class Ended:
    """How a run ended. It goes to metrics, and once committed to the scheduler, which then forgets its job.

    A job has several runs where it has repeats or makes a reference. Only the `last` is answered, and goes on.
    """

    cell: Cell
    outcome: Outcome
    last: bool = True
    freed: bool = False  # a `Freed` was sent for it


@dataclass(frozen=True, slots=True)
class Reading:
    """The executor's meter at one moment. `throttled` counts the calls that wait for each model's rate limit."""

    spent_usd: float
    left_usd: float
    in_flight: int = 0
    throttled: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Survey:
    """What holds evaluations up. `called` are the routes that arms have first called since the last one.

    `undecided` counts by arm the evaluations that have ended, and wait to learn whose fault a rejected request was.
    """

    delays: Delays = field(default_factory=Delays)
    called: Sequence[tuple[int, Route]] = ()
    suspects: Sequence[Part] = ()
    undecided: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class PartDropped:
    """The combinations that have this part, such as one candidate in one role, cannot work. No more of them start."""

    part: Part


@dataclass(frozen=True, slots=True)
class Held:
    """So many pending `cells` are waiting for a provider that is failing, so the selector may ask for `credit` more.

    `clear` are the arms that are known to need no such provider.
    """

    cells: int = 0
    credit: int = 0
    clear: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Stuck:
    """Whether the selector `waits` only for cells that a failing provider holds up.

    `kept` says that arms which could run are waiting because of that.
    """

    waits: bool = False
    kept: bool = False


@dataclass(frozen=True, slots=True)
class Standing:
    """The selector's view, for a progress event. `open_cells` have been neither scored nor skipped."""

    leaders: tuple[Combo, ...]
    open_cells: int


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning for the user."""

    message: str


class Channel(Generic[T]):
    """An actor's inbox: an anyio stream of batches, so that many outcomes share one commit."""

    def __init__(self) -> None:
        self._sender, self._receiver = anyio.create_memory_object_stream[list[T]](1)
        self._batch: list[T] | None = None  # on its way, and still open to more

    def send(self, message: T) -> None:
        """After `close`, the message is dropped."""
        if self._batch is not None:
            self._batch.append(message)
            return
        with suppress(anyio.ClosedResourceError):
            self._sender.send_nowait(batch := [message])
            self._batch = batch

    def close(self) -> None:
        """End the receiver's loop, once it has had what was sent."""
        self._batch = None
        self._sender.close()

    def discard(self) -> None:
        """Close both ends."""
        self.close()
        self._receiver.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[T]:
        batch = await anext(self._receiver)
        self._batch = None
        return batch


ToScheduler = Request | Withdraw | WithdrawAll | Freed | Ended | Survey | PartDropped | Drain | End | Wake


@dataclass(frozen=True, slots=True)
class Channels:
    """Each actor's inbox. They close in a chain: scheduler, executor, metrics, selector."""

    selector: Channel[Answers | Halt | Crashed | Held | Wake] = field(default_factory=Channel)
    scheduler: Channel[ToScheduler] = field(default_factory=Channel)
    executor: Channel[Job | Consult | Control | Stuck | Drain | Cancel] = field(default_factory=Channel)
    metrics: Channel[Ended | Reading | Standing | Notice] = field(default_factory=Channel)

    def halt(self, reason: StopReason, detail: str = "") -> None:
        """Stop the search. The scheduler is told directly, since the selector may be busy with a long computation."""
        self.selector.send(Halt(reason, detail))
        self.scheduler.send(Drain())

    def crash(self, error: Exception) -> None:
        """Stop the search, and have it raise `error`."""
        self.selector.send(Crashed(error))
        self.scheduler.send(Drain())

    def discard(self) -> None:
        """Close every channel."""
        for channel in (self.selector, self.scheduler, self.executor, self.metrics):
            channel.discard()
