"""What is known of one run on live traffic, and of many together. None of it holds a prompt, a reply or a key."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Self


@dataclass(slots=True)
class LiveRun:
    """All that one key has done, or the part of it that one worker has seen since it last wrote to the store.

    `pick` says whether the pick served it, and is `None` while only its outcome has arrived. `share` is the chance that
    it had of getting the pick. It is `mixed` if both sides served it. A conversation enters and leaves
    `rollout.run` once for each turn. It is `troubled` if it raised, or if a call failed or fell back to today's model.
    `centres` are fixed when the store first hears of the run: see `proof`.
    """

    active_at: float = 0.0
    pick: bool | None = None
    share: float = 0.0
    mixed: bool = False
    entered: int = 0
    left: int = 0
    raised: bool = False
    outcome: float | None = None
    swapped: bool = False
    troubled: bool = False
    unpriced: bool = False
    cost_usd: float = 0.0
    latency_s: float = 0.0
    centres: tuple[float, float] = (0.5, 0.5)

    @property
    def counts(self) -> bool:
        """Whether chance alone gave it one side, so that it can be compared with others."""
        return self.pick is not None and not self.mixed and 0 < self.share < 1

    @property
    def score(self) -> float | None:
        return 0.0 if self.raised else self.outcome

    def absorb(self, later: LiveRun) -> None:
        """Add what happened later. The first outcome stands, so one that is sent twice counts once."""
        if self.pick is None:
            self.pick, self.share = later.pick, later.share
        self.mixed |= later.mixed or later.pick not in (None, self.pick)
        self.active_at = max(self.active_at, later.active_at)
        self.entered += later.entered
        self.left += later.left
        self.raised |= later.raised
        self.outcome = later.outcome if self.outcome is None else self.outcome
        self.swapped |= later.swapped
        self.troubled |= later.troubled
        self.unpriced |= later.unpriced
        self.cost_usd += later.cost_usd
        self.latency_s += later.latency_s


@dataclass(slots=True)
class Moments:
    """How many values there are, their sum, and the sum of their squares."""

    n: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float | None:
        return self.total / self.n if self.n else None

    @property
    def variance(self) -> float:
        return max(0.0, self.squares - self.total**2 / self.n) / (self.n - 1)

    def add(self, value: float, sign: int) -> None:
        self.n += sign
        self.total += sign * value
        self.squares += sign * value * value

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.n + other.n, self.total + other.total, self.squares + other.squares)


@dataclass(slots=True)
class SideTotals:
    """Sums over one side's runs. The last three leave out runs in their first turn, and cost those with no price."""

    runs: int = 0
    swapped: int = 0
    trouble: Moments = field(default_factory=Moments)
    cost_usd: Moments = field(default_factory=Moments)
    latency_s: Moments = field(default_factory=Moments)

    def add(self, run: LiveRun, sign: int) -> None:
        """Count a run, or with a `sign` of -1 take back what was counted of it before it went on."""
        self.runs += sign
        self.swapped += sign * run.swapped
        if run.left:
            self.trouble.add(run.troubled, sign)
            self.latency_s.add(run.latency_s, sign)
            if not run.unpriced:
                self.cost_usd.add(run.cost_usd, sign)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


@dataclass(slots=True)
class BothSides:
    """The totals of the two sides over the same stretch of traffic."""

    today: SideTotals = field(default_factory=SideTotals)
    pick: SideTotals = field(default_factory=SideTotals)

    def add(self, run: LiveRun, sign: int) -> None:
        (self.pick if run.pick else self.today).add(run, sign)

    def __add__(self, other: BothSides) -> BothSides:
        return BothSides(self.today + other.today, self.pick + other.pick)
