"""What a search tells its subscribers and the log. Each event has a `kind` and its search's `search_id`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from rolecast.core.messages import SkipReason
from rolecast.core.results import Combo, Decision, StopReason, plain


class _Event:
    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """The event as dicts, lists and scalars, ready for `json.dumps`."""
        return dict(plain(self))


@dataclass(frozen=True, slots=True)
class Started(_Event):
    """The first event.

    `reused` is how many scores came from the store, and `spent_usd` is what earlier runs of this search have paid.
    """

    search_id: str
    method: str
    goal: str
    combinations: int
    datapoints: int
    reused: int
    spent_usd: float
    budget_usd: float | None
    kind: Literal["started"] = field(default="started", init=False)


@dataclass(frozen=True, slots=True)
class Evaluated(_Event):
    """An evaluation has a score, and is safe in the store."""

    search_id: str
    models: dict[str, str]
    datapoint: int
    score: float
    cost_usd: float | None
    latency_s: float
    failed: bool
    kind: Literal["evaluated"] = field(default="evaluated", init=False)


@dataclass(frozen=True, slots=True)
class Unscored(_Event):
    """An evaluation started and ended with no score. A resume takes it up again."""

    search_id: str
    models: dict[str, str]
    datapoint: int
    reason: SkipReason
    error: str | None
    kind: Literal["unscored"] = field(default="unscored", init=False)


@dataclass(frozen=True, slots=True)
class Progress(_Event):
    """Sent about once a second while the search runs.

    `leaders` are the best combinations so far. `throttled` counts, for each model, the calls that are waiting for its
    rate limit. `remaining_s` is how long it would take, at the pace so far, to use up the budget or to make every
    possible evaluation. Most searches stop sooner.
    """

    search_id: str
    evaluations: int
    failures: int
    in_flight: int
    spent_usd: float
    budget_usd: float | None
    elapsed_s: float
    remaining_s: float | None
    leaders: tuple[Combo, ...]
    throttled: dict[str, int]
    kind: Literal["progress"] = field(default="progress", init=False)


@dataclass(frozen=True, slots=True)
class Warned(_Event):
    """Something that the user should know, said once. The results repeat it."""

    search_id: str
    message: str
    kind: Literal["warning"] = field(default="warning", init=False)


@dataclass(frozen=True, slots=True)
class Dropped(_Event):
    """This subscriber fell behind and missed `count` events. The search did not wait, and lost nothing."""

    search_id: str
    count: int
    kind: Literal["dropped"] = field(default="dropped", init=False)


@dataclass(frozen=True, slots=True)
class Finished(_Event):
    """The last event, sent once everything is in the store. `decision` is `None` only after an error."""

    search_id: str
    stop_reason: StopReason | Literal["error"]
    stop_detail: str
    best: Combo | None
    evaluations: int
    spent_usd: float
    decision: Decision | None = None
    kind: Literal["finished"] = field(default="finished", init=False)


Event = Started | Evaluated | Unscored | Progress | Warned | Dropped | Finished
