"""The health of each route of a search, and what that means for its evaluations. Used under the meter's lock."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Protocol

from rolecast.calls.health import Health
from rolecast.calls.limits.limiter import Ticket
from rolecast.calls.ports import Setback, Skip, Target
from rolecast.calls.trouble import Refusal, Route, Trouble
from rolecast.core.outcomes import Cell

_QUEUE = 2  # with this many calls waiting for a route, its rate is in full use
_SHUT_S = 2.0  # a limit that has refused every call for this long will not open in time for a stop
_TRIED = 3  # attempts of one call, before the search stops waiting for it
_FAILING = (
    "{cause} Every call to it is failing. They are being retried, and combinations that do not need it go on. "
    "If it does not recover, it is left out of this run."
)
_STOPPED: Skip = ("stopped", "The search was stopped while this call waited for a provider that was failing.")


class Waiter(Protocol):
    """An open call. It has had `failures` transient failures."""

    target: Target
    ticket: Ticket
    in_flight: bool
    failures: int

    def refuse(self, why: Skip) -> None:
        """Make no further attempt."""

    def wake(self) -> None:
        """Ask again now."""


class Routes:
    """Only the calls of evaluations are counted and barred: any other caller is left to try again as it likes."""

    def __init__(self, calls: Collection[Waiter], warn: Callable[[str], None]) -> None:
        self._calls = calls
        self._warn = warn
        self._health: defaultdict[Route, Health] = defaultdict(Health)
        self._refusals: dict[Cell, Refusal] = {}
        self._met: set[tuple[int, Route]] = set()
        self._news: list[tuple[int, Route]] = []

    def opened(self, target: Target) -> None:
        if target.cell is not None and (pair := (target.cell.arm, target.route)) not in self._met:
            self._met.add(pair)
            self._news.append(pair)

    def news(self) -> list[tuple[int, Route]]:
        """The routes that arms have first called since this was last asked."""
        news, self._news = self._news, []
        return news

    def refusal(self, cell: Cell) -> Refusal | None:
        """What refused the evaluation of `cell`, which has ended. It is given once."""
        return self._refusals.pop(cell, None)

    def note(self, cell: Cell, refusal: Refusal) -> None:
        """A lasting refusal is never replaced. A judge's rejection leaves the output ungraded, and needs no verdict."""
        earlier = self._refusals.get(cell)
        if (refusal.lasting or refusal.purpose == "agent") and not (earlier and earlier.lasting):
            self._refusals[cell] = refusal

    def barred(self, target: Target) -> Skip | None:
        """Why the call may not be sent, if it may not."""
        if target.cell is None or (cause := self._health[target.route].barred) is None:
            return None
        self.note(target.cell, Refusal(target.model, target.role, target.purpose, cause, lasting=True))
        return "provider", cause

    def replied(self, target: Target, *, live: bool) -> None:
        """A reply after a rejection shows that the agent mended its request."""
        if target.cell is None:
            return
        if live:
            self._health[target.route].replied()
        earlier = self._refusals.get(target.cell)
        if earlier and not earlier.lasting and earlier.role == target.role and earlier.model == target.model:
            del self._refusals[target.cell]

    def failed(self, call: Waiter, setback: Setback, now: float) -> None:
        target = call.target
        if target.cell is None:
            return
        health = self._health[target.route]
        was_barred = health.barred
        match setback.verdict:
            case "throttled":
                health.throttled(now)
            case "transient" | "hopeless":
                health.failed(now, setback.cause, first=not call.failures)
                call.failures += 1
            case "account" | "candidate":
                health.refused(setback.status, setback.cause, self._hopeful(call)[target.route])
            case "request" | "expired":
                self.note(target.cell, Refusal(target.model, target.role, target.purpose, setback.cause, lasting=False))
        if health.barred != was_barred:
            self._wake(target.route)
        self.barred(target)

    def exhausted(self, call: Waiter, now: float) -> None:
        """The call will not be retried again."""
        target = call.target
        if target.cell is not None and not (health := self._health[target.route]).barred:
            health.exhausted(now, self._hopeful(call)[target.route])
            if self.barred(target):
                self._wake(target.route)

    def survey(self, now: float, congested: Callable[[Ticket], bool]) -> Trouble:
        """What holds work up now. `congested` says whether a ticket that waits is in a long queue."""
        waiting: defaultdict[Route, list[Waiter]] = defaultdict(list)
        for call in self._calls:
            if call.target.cell is not None and (call.failures or not call.in_flight):
                waiting[call.target.route].append(call)
        slow = set()
        down = set()
        queued: set[Cell | None] = set()
        failing: set[Cell | None] = set()
        hopeful = self._hopeful()
        for route, health in self._health.items():
            if health.barred:
                continue
            if health.worth_reporting(now, hopeful[route]):
                self._warn(_FAILING.format(cause=f"{health.cause.rstrip('.')}."))
            if health.down(now, hopeful[route]):
                down.add(route)
            calls = waiting.get(route, ())
            tickets = [call.ticket for call in calls if call.ticket.waiting]
            # Calls that wait for another's reply are in no queue themselves, and stand just as still.
            if health.stalled(now) and any(call.failures for call in calls):
                slow.add(route)
                failing.update(call.target.cell for call in calls)
            elif len(tickets) >= _QUEUE:
                slow.add(route)
                if congested(tickets[0]):
                    queued.update(call.target.cell for call in calls)
        return Trouble(frozenset(slow), frozenset(down), _by_arm(queued - failing), _by_arm(failing))

    def give_up(self, now: float) -> None:
        """Stop waiting for the routes that fail, since the search has other work that cannot start until then."""
        hopeful = self._hopeful()
        for route, health in self._health.items():
            if health.stalled(now) and not health.barred:
                health.holds_up(hopeful[route])
                if health.barred:
                    self._wake(route)
        for call in list(self._calls):
            health = self._health[call.target.route]
            if call.failures >= _TRIED and not (health.answered or health.barred):
                call.refuse(("provider", health.cause))

    def drain(self, now: float) -> None:
        """The search is stopping, so no call waits for a route that has stopped answering."""
        for call in list(self._calls):
            health = self._health[call.target.route]
            shut = health.throttled_since is not None and now - health.throttled_since > _SHUT_S
            if shut or (health.stalled(now) and (call.failures or health.calls > 1)):
                call.refuse(_STOPPED)

    def _hopeful(self, but: Waiter | None = None) -> Counter[Route]:
        return Counter(c.target.route for c in self._calls if c.in_flight and not c.failures and c is not but)

    def _wake(self, route: Route) -> None:
        for call in self._calls:
            if call.target.route == route:
                call.wake()


def _by_arm(cells: set[Cell | None]) -> dict[int, int]:
    return dict(Counter(cell.arm for cell in cells if cell is not None))
