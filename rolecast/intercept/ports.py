"""What a call needs from the rest of the engine. Every method is safe from any thread, and none blocks."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from rolecast.core.calls import Call, Reply
from rolecast.core.results import StopReason


@dataclass(frozen=True, slots=True)
class Caller:
    """Who looks a request up. `thread` is unique across processes; a `blocking` caller holds it while it waits."""

    thread: tuple[int, int]
    blocking: bool


@dataclass(frozen=True, slots=True)
class Lead:
    """A cache miss. Identical calls wait until its holder passes it to `record` or to `abandon`."""

    key: bytes
    ticket: int


class Ledger(Protocol):
    """One search's way to the cache and to its bill. Futures are resolved by a thread that the engine owns."""

    caching: bool

    def lookup(self, key: bytes, caller: Caller) -> Future[Reply | Lead]:
        """The stored reply, or that of an identical call in flight once it ends, or else the lead.

        A blocking caller never waits for a leader on its own thread. A caller that gives up cancels the future;
        if that comes too late and it holds a lead, it abandons that.
        """

    def abandon(self, lead: Lead) -> None:
        """Give up a lead, which passes to one of the calls that wait for it. Harmless to repeat."""

    def record(self, call: Call, lead: Lead | None = None, reply: Reply | None = None) -> Future[None]:
        """Write down a call that was paid for, and cache `reply` if there is one. Ends the lead.

        The future resolves once both are committed. It never fails: if the store does, the search is stopped.
        """

    def warn(self, message: str) -> None:
        """Tell the user something, once however often it is said."""

    def halt(self, reason: StopReason, detail: str) -> None:
        """Stop the search. Evaluations in flight end by themselves; the first reason given is kept."""
