"""The record of one LLM call, and the limits that a user can declare on calls."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from rolecast.core.errors import number, whole

Purpose = Literal["agent", "judge", "selector", "unattributed"]
LONGEST_BODY = 16 * 2**20  # four times a prompt of a million tokens; a longer one is neither cached nor traced whole
LAST_SHARE = 0.1  # with less than this share of a budget left, the money is all but gone


# Neither a Usage nor a Call may be changed. Several are made for every call, and frozen they cost five times as much.
@dataclass(slots=True, unsafe_hash=True)
class Usage:
    """Tokens, in one convention for all providers.

    Cache reads and writes are part of `input_tokens`, writes for one or twelve hours are part of the writes, and
    reasoning is part of `output_tokens`. `reported_usd` is a price that the provider itself put in the reply.
    `service_tier` and `region` are set when the reply names one with a price of its own, such as `flex` or `us`.
    `answered_by` is the model that these tokens are billed to, if the provider fell back to another.
    `others` are models that also worked on the call, such as an advisor, each with tokens that are not among these.
    `extra` names something that is billed beyond plain tokens and web searches, such as `audio`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    reported_usd: float | None = None
    web_searches: int = 0
    service_tier: str | None = None
    cache_write_12h_tokens: int = 0
    region: str | None = None
    answered_by: str | None = None
    others: tuple[tuple[str, Usage], ...] = ()
    extra: str | None = None
    reasoning_tokens: int = field(default=0, compare=False)  # where the provider says; no price depends on it


@dataclass(slots=True, unsafe_hash=True)
class Call:
    """One call, or one `charge` (whose `provider` is `charge`).

    `model` is the name that the caller asked for. `cost_usd` is the full price, `None` if unknown; a `cached` call
    has that price but spent nothing. `started_at` (Unix time) and `duration_s` are those of the attempt that
    succeeded, when it was really made. `role` is the agent's role that made it, where that is known.
    `digest` tells one request from another, `site` is where the user's code made the call, and `changes` says what
    was adapted for this model. `request` and `reply` are the bodies, if traces are kept. `held_usd` is what a
    budget sets aside beyond `cost_usd` for a call whose usage was never final.

    Among an evaluation's calls, `usage` and `cost_usd` are those of production: a hit in the provider's prompt cache
    that only the search caused counts as a miss. `paid_usd` is then what the provider really charged.
    """

    provider: str
    model: str
    usage: Usage | None
    cost_usd: float | None
    started_at: float
    duration_s: float
    purpose: Purpose = "agent"
    cached: bool = False
    role: str | None = None
    finish_reason: str | None = None
    output_limit: int | None = None
    digest: str | None = None
    site: str | None = None
    changes: tuple[str, ...] = ()
    request: bytes = field(default=b"", repr=False)
    reply: bytes = field(default=b"", repr=False)
    held_usd: float = 0.0
    paid_usd: float | None = None

    @property
    def spent_usd(self) -> float:
        """What is known to have been paid."""
        if self.cached:
            return 0.0
        return self.cost_usd or 0.0 if self.paid_usd is None else self.paid_usd


def cost_of_run(calls: Iterable[Call]) -> float | None:
    """What the agent's own calls among these would cost in production, or `None` if any has no price."""
    costs = [call.cost_usd for call in calls if call.purpose == "agent"]
    return None if None in costs else math.fsum(cost or 0.0 for cost in costs)


@dataclass(frozen=True, slots=True)
class Limit:
    """A model's rate limit: requests a minute, tokens a minute, and calls in flight."""

    rpm: float | None = None
    tpm: float | None = None
    concurrent: int | None = None

    def __post_init__(self) -> None:
        for name in ("rpm", "tpm"):
            if getattr(self, name) is not None:
                number(f"Limit's {name}", getattr(self, name), above=0)
        if self.concurrent is not None:
            whole("Limit's concurrent", self.concurrent)


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete response with no error, as cached. `body` is decompressed, and `headers` hold no secret.

    `call` is the call that paid for it. `notes` is whatever else the pipeline needs to bill a hit.
    """

    headers: tuple[tuple[str, str], ...]
    body: bytes
    call: Call
    notes: dict[str, str]
