"""The two boundaries that a call crosses: from the pipeline to the meter, and from the meter to the ledger.

Every method is safe from any thread, and none waits: an answer that is not at hand is a `Future`. What crosses to
the meter can be pickled, which is how a Ray worker uses the driver's.
"""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypeVar

from rolecast.calls.health import Route
from rolecast.calls.keys import Addresses
from rolecast.calls.limits.quota import Quota
from rolecast.calls.prompt_cache import Prompt
from rolecast.core.calls import Call, Purpose, Reply, Usage
from rolecast.core.messages import SkipReason
from rolecast.core.outcomes import Cell
from rolecast.core.results import StopReason
from rolecast.core.secrets import Secrets
from rolecast.providers.faults import Kind

T = TypeVar("T")
Later: TypeAlias = T | Future[T]
Skip = tuple[SkipReason, str]
"""Why an evaluation gets no score, and the cause in words."""

Verdict = Kind | Literal["hopeless"]
"""Whose fault an error is. A `hopeless` one is the server's, which says that a retry will not help."""

LONGEST_CAUSE = 600
RENEWED = "renewed"
"""Among a reply's notes if it was fetched in this run, in place of one that had expired."""
GIVEN_UP: Skip = ("stopped", "This evaluation has timed out or was cancelled.")
OFFLINE: Skip = ("stopped", "The cache has no reply to this request, and this run may send nothing.")


@dataclass(slots=True)
class Caller:
    """Where a call waits. `thread` is unique across processes.

    A `blocking` caller holds that thread while it waits, and one that `holds_loop` keeps an event loop from running.
    """

    thread: tuple[int, int]
    blocking: bool
    holds_loop: bool = False


@dataclass(slots=True)
class Target:
    """What the meter knows of a call. Most of it is as in the call's `ModelRequest`, and `ceiling` is set under a cap.

    `cell` is the evaluation that makes it, if one does. `key` is its place in the cache, if it may be cached, and an
    `offline` call is answered from there or not at all. `prompt` is set if the provider is likely to cache that.
    """

    route: Route
    provider: str
    alias: bool
    input_tokens: int
    output_limit: int | None
    ceiling: Usage | None
    cache_reads_exempt: bool
    credentials: tuple[str, ...]
    cell: Cell | None
    role: str | None
    purpose: Purpose
    key: bytes | None
    offline: bool
    prompt: Prompt | None


@dataclass(slots=True)
class Receipt:
    """An attempt that was paid for, or may have been. Unless `final`, it was cut short.

    The provider may then have `ran_on` to the end, which it does not for a stream that the agent closes. It `replied`
    if it gave content and no error. `keep` is the response to cache, if it may be: its headers, its body, and the
    notes of its `Reply`. `quotas` are those of a response that has not been `heard`. With a `prompt`, the call is also
    priced as production would pay. The `last` receipt of a call closes it.
    """

    purpose: Purpose
    usage: Usage | None
    reply_model: str | None
    started_at: float
    duration_s: float
    final: bool
    ran_on: bool = False
    replied: bool = False
    finish_reason: str | None = None
    keep: tuple[tuple[tuple[str, str], ...], bytes, dict[str, str]] | None = None
    quotas: tuple[Quota, ...] | None = None
    prompt: Prompt | None = None
    last: bool = False


@dataclass(slots=True)
class Setback:
    """An attempt that failed. `status` is 0 if its connection did, and `cause` names the model and the host.

    `changed` says that the request was rewritten by rolecast, and so is not the agent's own.
    """

    verdict: Verdict
    status: int
    cause: str
    changed: bool = False


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why an evaluation got no reply from `model`.

    A `lasting` one holds for every call on that route. Otherwise the request was rejected. If rolecast had `changed`
    it, the fault may be rolecast's. If not, only other inputs can show whether the fault is the candidate's.
    `kind` is what the provider's error meant: `candidate` if it has no such model.
    """

    model: str
    role: str | None
    purpose: Purpose
    cause: str
    lasting: bool
    changed: bool = False
    kind: Verdict | None = None


class Metered(Protocol):
    """One call at the meter. A call that need not wait uses `start` before it is sent, and `bill` after."""

    def start(self, caller: Caller, nested: bool) -> Later[Reply | Skip | float | None]:
        """Look the call up, and ask to send it if the cache lacks it. It is asked again before each retry.

        The answer is the cached reply at today's prices, which closes the call; a `Skip` if it may never be sent; the
        seconds after which to ask again; or `None` to send it now. A `nested` caller has left a stream unread, and is
        never made to wait for calls that cannot end before it does.
        """

    def bill(self, receipt: Receipt) -> Later[tuple[Call | None, bool]]:
        """Price the attempt and have it recorded. Returns the call, unless it has been written off.

        The flag says whether the call is closed and its bills are committed. If not, `close` waits for that.
        """

    def woken(self) -> Future[None]:
        """Resolves once a waiting call should ask again. That may be never, so wait for it with a timeout."""

    def heard(self, status: int, quotas: tuple[Quota, ...], retry_after_s: float | None = None) -> Later[float]:
        """An error or a stream has begun. Returns for how many seconds the model has refused every call."""

    def failed(self, setback: Setback) -> None:
        """The attempt has failed. If that shows the route to be of no use, further calls on it are refused."""

    def exhausted(self) -> None:
        """The call has failed for the last time."""

    def release(self) -> None:
        """The attempt cost nothing."""

    def quit(self) -> None:
        """Its evaluation was given up: stop the call from waiting, and let no other wait for its reply."""

    def close(self) -> Later[None]:
        """Give back all that the call holds. Done once its bills are committed."""


class Metering(Protocol):
    """A search's meter, or what stands in for it in another process.

    `max_retries` is how often a failed call is sent again; refusals by a rate limit do not count. With `traces`,
    a trial's calls keep their requests and replies. `assumed_output_tokens` stands in for a missing output limit,
    and is `None` unless the search is `capped` by a budget.
    """

    max_retries: int
    traces: bool
    assumed_output_tokens: int | None
    capped: bool
    secrets: Secrets
    addresses: Addresses

    @property
    def stopped(self) -> bool:
        """Whether every further call is refused."""

    def open(self, target: Target) -> Metered:
        """A handle for a call. The meter hears of it at its `start`, after which it must be closed."""

    def in_production(self, target: Target, prompt: Prompt, call: Call, notes: dict[str, str]) -> Later[Call]:
        """The `call` of a cached reply with these `notes`, priced as production would pay for it."""

    def charge(self, call: Call) -> None:
        """Count money that was spent on something other than an LLM call."""

    def expire(self, keys: list[bytes]) -> None:
        """The provider has forgotten the replies under these cache keys. For the rest of this run they are missed."""

    def reject(self, cell: Cell, refusal: Refusal) -> None:
        """A call of this evaluation could not be sent at all."""

    def warn(self, message: str) -> None:
        """Tell the user something, once however often it is said."""

    def halt(self, cause: str) -> None:
        """Stop the search, which the provider will not serve however long it waits."""


@dataclass(slots=True)
class Lead:
    """A cache miss. Identical calls wait until its holder passes it to `record` or to `abandon`."""

    key: bytes
    ticket: int


class Ledger(Protocol):
    """One search's way to the cache and to the store. It is called under the meter's lock."""

    caching: bool

    @property
    def may_spend(self) -> bool:
        """False while another process may have taken the search over. Calls then wait."""

    def lookup(self, key: bytes, caller: Caller) -> Later[Reply | Lead]:
        """The stored reply, or that of an identical call in flight once it ends, or else the lead.

        A blocking caller never waits for a leader on its own thread. A caller that gives up cancels the future;
        if that comes too late and it holds a lead, it abandons that.
        """

    def abandon(self, lead: Lead) -> None:
        """Give up a lead, which passes to one of the calls that wait for it. Harmless to repeat."""

    def record(self, call: Call, lead: Lead | None = None, reply: Reply | None = None) -> Later[None]:
        """Write down a call that was paid for, and cache `reply` if there is one. Ends the lead.

        Done once both are committed. It never fails: if the store does, the search is stopped.
        """

    def warn(self, message: str) -> None:
        """Tell the user something, once however often it is said."""

    def halt(self, reason: StopReason, detail: str) -> None:
        """Stop the search. Evaluations in flight end by themselves; the first reason given is kept."""
