"""A search's routes with their open calls. It feeds each route's `Health` and acts on it, under the meter's lock."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from rolecast.calls.health import Condition, Delays, Health, Route
from rolecast.calls.limits.limiter import Ticket
from rolecast.calls.ports import Refusal, Setback, Skip, Target, Verdict
from rolecast.core.outcomes import Cell

_QUEUE = 2  # with this many calls waiting for a route, its rate is in full use
_TRIED = 3  # attempts of one call, before the search stops waiting for it
_FAILING = (
    "{cause}. Every call to it is failing. They are being retried, and combinations that do not need it go on. "
    "If it does not recover, it is left out of this run."
)
_REWRITTEN = (
    "{cause}. rolecast had rewritten this request for the model, so the fault may not be the model's. "
    "Evaluations that were refused in this way have no score."
)
_STOPPED: Skip = ("stopped", "The search was stopped while this call waited for a provider that was failing.")


class RoutedCall(Protocol):
    """An open call. It has had `failures` transient failures."""

    target: Target
    ticket: Ticket
    in_flight: bool
    failures: int

    def refuse(self, why: Skip) -> None:
        """Make no further attempt."""

    def wake(self) -> None:
        """Ask again now."""


C = TypeVar("C", bound=RoutedCall)


@dataclass(slots=True)
class RouteRecord(Generic[C]):
    """What a search knows of one route. Its calls wait until it is `priced`. `arms` are those that have called it."""

    priced: bool = False
    refused_a_rewrite: bool = False
    barred_for: Verdict = "transient"
    health: Health = field(default_factory=Health)
    calls: dict[C, None] = field(default_factory=dict)
    arms: set[int] = field(default_factory=set)

    def hopeful(self, but: C | None = None) -> int:
        """How many calls are in flight that have not failed."""
        return sum(call.in_flight and not call.failures and call is not but for call in self.calls)

    def wake(self) -> None:
        """Have every call ask again."""
        for call in self.calls:
            call.wake()


class Routes(Generic[C]):
    """Only the calls of evaluations are counted and barred: any other caller is left to try again as it likes.

    `refusals` holds, for each running evaluation that lacks a reply, the reason why.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.records: dict[Route, RouteRecord[C]] = {}
        self.refusals: dict[Cell, Refusal] = {}

    def calls(self) -> Iterator[C]:
        """Every open call. They may be closed meanwhile."""
        return iter([call for record in self.records.values() for call in record.calls])

    def note(self, cell: Cell, refusal: Refusal) -> None:
        """Keep an evaluation's gravest refusal. A judge's rejection leaves the output ungraded, and needs none."""
        earlier = self.refusals.get(cell, refusal)
        graver = (refusal.lasting, refusal.changed) >= (earlier.lasting, earlier.changed) and not earlier.lasting
        if (refusal.lasting or refusal.purpose == "agent") and (graver or earlier is refusal):
            self.refusals[cell] = refusal

    def barred(self, target: Target) -> Skip | None:
        """Why the call may not be sent, if it may not."""
        record = self.records[target.route]
        if target.cell is None or (cause := record.health.barred) is None:
            return None
        about = target.route.model, target.role, target.purpose, cause
        self.note(target.cell, Refusal(*about, lasting=True, kind=record.barred_for))
        return "provider", cause

    def mended(self, cell: Cell, target: Target) -> None:
        """A reply after a rejection shows that the agent mended its request, if the request was its own."""
        earlier = self.refusals[cell]
        if not (earlier.lasting or earlier.changed) and (earlier.role, earlier.model) == (
            target.role,
            target.route.model,
        ):
            del self.refusals[cell]

    def failed(self, call: C, setback: Setback, now: float) -> None:
        """An attempt has failed."""
        target = call.target
        if target.cell is None:
            return
        record = self.records[target.route]
        health = record.health
        was_barred = health.barred
        match setback.verdict:
            case "throttled":
                health.throttled(now)
            case "transient" | "hopeless":
                health.failed(now, setback.cause, first=not call.failures)
                call.failures += 1
            case "account" | "candidate":
                health.refused(setback.status, setback.cause, record.hopeful(call))
                if health.barred and not was_barred:
                    record.barred_for = setback.verdict
            case "request" | "expired":
                about = target.route.model, target.role, target.purpose, setback.cause
                self.note(target.cell, Refusal(*about, lasting=False, changed=setback.changed, kind=setback.verdict))
                if setback.changed and not record.refused_a_rewrite:
                    record.refused_a_rewrite = True
                    self._warn(_REWRITTEN.format(cause=setback.cause.rstrip(".")))
        if self.barred(target) and not was_barred:
            record.wake()

    def exhausted(self, call: C, now: float) -> None:
        """The call will not be retried again."""
        record = self.records[call.target.route]
        if call.target.cell is not None and not record.health.barred:
            record.health.exhausted(now, record.hopeful(call))
            if self.barred(call.target):
                record.wake()

    def survey(self, now: float, congested: Callable[[Ticket], bool]) -> Delays:
        """What holds work up now. `congested` says whether a ticket that waits is in a long queue."""
        slow = set()
        down = set()
        queued: set[Cell | None] = set()
        failing: set[Cell | None] = set()
        for route, record in self.records.items():
            health = record.health
            if health.barred:
                continue
            hopeful = 0 if health.well else record.hopeful()
            if health.is_news(now, hopeful):
                self._warn(_FAILING.format(cause=health.cause.rstrip(".")))
            if (condition := health.condition(now, hopeful)) is Condition.DOWN:
                down.add(route)
            # Calls that wait for another's reply are in no queue themselves, and stand just as still.
            calls = [call for call in record.calls if (call.failures or not call.in_flight) and call.target.cell]
            tickets = [call.ticket for call in calls if call.ticket.waiting]
            if condition in (Condition.STALLED, Condition.DOWN) and any(call.failures for call in calls):
                slow.add(route)
                failing.update(call.target.cell for call in calls)
            elif len(tickets) >= _QUEUE:
                slow.add(route)
                if congested(tickets[0]):
                    queued.update(call.target.cell for call in calls)
        return Delays(frozenset(slow), frozenset(down), _by_arm(queued - failing), _by_arm(failing))

    def changes_at(self, now: float) -> float:
        """When a route's state could next change with no new event."""
        return min((record.health.changes_at(now) for record in self.records.values()), default=math.inf)

    def give_up(self, now: float) -> None:
        """Stop waiting for the routes that fail, since the search has other work that cannot start until then."""
        for record in self.records.values():
            health = record.health
            if health.barred:
                continue
            health.blocks_search(now, record.hopeful())
            if health.barred:
                record.wake()
            elif not health.answered:
                for call in [call for call in record.calls if call.failures >= _TRIED]:
                    call.refuse(("provider", health.cause))

    def drain(self, now: float) -> None:
        """The search is stopping, so no call waits for a route that has stopped answering."""
        for call in self.calls():
            if not self.records[call.target.route].health.is_worth_a_wait(now, has_failed=call.failures > 0):
                call.refuse(_STOPPED)


def _by_arm(cells: set[Cell | None]) -> dict[int, int]:
    return dict(Counter(cell.arm for cell in cells if cell is not None))
