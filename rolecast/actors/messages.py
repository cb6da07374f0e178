"""What the actors of one search send each other, and the channels that they send it on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from rolecast.actors.channel import Channel
from rolecast.core.messages import Answer, ArmPoint, Consult, Withdraw
from rolecast.core.outcomes import Outcome
from rolecast.core.results import Combo, StopReason
from rolecast.selectors.driver import Request


@dataclass(frozen=True, slots=True)
class Halt:
    """Start nothing more. To the selector and the scheduler."""

    reason: StopReason
    detail: str = ""


@dataclass(frozen=True, slots=True)
class WithdrawAll:
    """Drop every cell that has not started."""


@dataclass(frozen=True, slots=True)
class End:
    """The selector's last word: shut down once what is in flight has ended."""


@dataclass(frozen=True, slots=True)
class Wake:
    """Look again: time has passed, or another search has freed a slot."""


@dataclass(frozen=True, slots=True)
class Jobs:
    """Cells to run, no more than `width` at once. Any beyond that are on deck, and start the moment that one ends."""

    cells: Sequence[ArmPoint]
    width: int


@dataclass(frozen=True, slots=True)
class ClearDeck:
    """Start none of the jobs that wait."""


@dataclass(frozen=True, slots=True)
class Cancel:
    """Cut short the evaluations in flight."""


@dataclass(frozen=True, slots=True)
class Standing:
    """The selector's view, for a progress event. `open_cells` have been neither scored nor skipped."""

    leaders: tuple[Combo, ...]
    open_cells: int


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning for the user."""

    message: str


# These two are sent for every evaluation, where a frozen dataclass would cost ten times as much as a tuple.
Released = tuple[int, Outcome]  # the arm, and how its evaluation ended
Ended = tuple[int, int, Outcome, bool]  # arm, point, outcome, and whether it holds its slot until it is committed


@dataclass(frozen=True, slots=True)
class Channels:
    """Each actor's inbox. They close in a chain: scheduler, executor, metrics, selector."""

    selector: Channel[list[Answer] | Halt | Wake] = field(default_factory=Channel)
    scheduler: Channel[Request | Withdraw | WithdrawAll | Released | Halt | End | Wake] = field(default_factory=Channel)
    executor: Channel[Jobs | ClearDeck | Consult | Cancel] = field(default_factory=Channel)
    metrics: Channel[Ended | Standing | Notice] = field(default_factory=Channel)

    def halt(self, reason: StopReason, detail: str = "") -> None:
        """Stop the search. The scheduler is told directly, since the selector may be deep in thought."""
        self.selector.send(Halt(reason, detail))
        self.scheduler.send(Halt(reason, detail))

    def discard(self) -> None:
        """Close every channel."""
        for channel in (self.selector, self.scheduler, self.executor, self.metrics):
            channel.discard()
