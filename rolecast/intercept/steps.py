"""All that a call may ask of the state that its search shares: the cache, the bill, the budget and the limits.

Steps and their answers can be pickled, so a `Desk` in another process may forward them, in order, to the search's
`Meter`. What a call holds stays with the meter under the call's `id`: if its process dies, `End` gives it all back.
"""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from rolecast.core.calls import Call, Purpose, Usage
from rolecast.core.messages import SkipReason
from rolecast.intercept.limits.quota import Quota
from rolecast.intercept.ports import Caller

CallId = tuple[bytes, int]
Skip = tuple[SkipReason, str]


@dataclass(frozen=True, slots=True)
class Begin:
    """Comes first, and is answered once the model's price is at hand. `input_tokens` is a rough count."""

    id: CallId
    host: str
    provider: str
    model: str
    alias: bool
    input_tokens: int
    credentials: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Lookup:
    """Answered with a `Reply` at today's prices, or `None` if the call must be sent.

    It replaces an earlier lookup of the call. With no `key`, it only withdraws that one.
    """

    id: CallId
    key: bytes | None
    caller: Caller


@dataclass(frozen=True, slots=True)
class Admit:
    """Ask to send now. Answered with `None` for yes, a `Skip` for never, or the seconds after which to ask again.

    A caller that `holds_loop` keeps an event loop from running. One that is `nested` has left a stream of its own
    unread. Neither is made to wait for calls that cannot end before it does.
    """

    id: CallId
    caller: Caller
    holds_loop: bool = False
    nested: bool = False


@dataclass(frozen=True, slots=True)
class Doze:
    """Answered once a waiting call should ask again. That may be never, so wait for it with a timeout."""

    id: CallId


@dataclass(frozen=True, slots=True)
class Heard:
    """A response has begun. Answered with how long the model has been refusing every call, in seconds."""

    id: CallId
    status: int
    quotas: tuple[Quota, ...] = ()
    retry_after_s: float | None = None


@dataclass(frozen=True, slots=True)
class Release:
    """The attempt cost nothing."""

    id: CallId


@dataclass(frozen=True, slots=True)
class Keep:
    """A response to cache."""

    headers: tuple[tuple[str, str], ...]
    body: bytes
    notes: dict[str, str]


@dataclass(frozen=True, slots=True)
class Bill:
    """The attempt was paid for, or may have been. Answered with its `Call`. Unless `final`, it was cut short."""

    id: CallId
    purpose: Purpose
    usage: Usage | None
    reply_model: str | None
    started_at: float
    duration_s: float
    final: bool
    keep: Keep | None = None


@dataclass(frozen=True, slots=True)
class Redact:
    """Answered with `text`, short and with every credential that the search knows of masked."""

    id: CallId
    text: str


@dataclass(frozen=True, slots=True)
class Quit:
    """The call's evaluation was given up: stop it from waiting, and let no other call wait for its reply."""

    id: CallId


@dataclass(frozen=True, slots=True)
class End:
    """Comes last, and gives back all that the call holds. Answered once its bills are committed."""

    id: CallId


@dataclass(frozen=True, slots=True)
class Charge:
    """Money spent on something other than an LLM call."""

    call: Call


@dataclass(frozen=True, slots=True)
class Warn:
    """Something that the user should know."""

    message: str


@dataclass(frozen=True, slots=True)
class Halt:
    """The provider will not serve this search, however long it waits."""

    cause: str


Step = Begin | Lookup | Admit | Doze | Heard | Release | Bill | Redact | Quit | End | Charge | Warn | Halt


class Desk(Protocol):
    """The one object behind a trial. `max_retries` is how often a failed call is sent again."""

    max_retries: int

    def answer(self, step: Step) -> Future[Any]:
        """Take a step, from any thread, without blocking. Steps take effect in the order given."""
