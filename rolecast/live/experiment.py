"""The state of a rollout, and every rule by which it changes. It does no I/O and reads no clock.

The store holds one `Experiment` for each rollout. Whichever worker has the lock advances it, so all share one decision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from rolecast.core.errors import ConfigError, number
from rolecast.live import guards
from rolecast.live.proof import LiveProof, Signals
from rolecast.live.runs import BothSides, LiveRun

State = Literal["trying", "promoted", "withdrawn"]

FIRST_SHARE = 0.1
EVEN_SHARE = 0.5  # at which the test needs the fewest runs
PROMOTED_SHARE = 0.95
_OUTCOMES_TO_GROW = 10
_BLOCK_RUNS = 250  # the guards also look at the latest few blocks alone, so that old traffic hides no new fault
_BLOCKS = 8
_MOST_POINTS = 120


@dataclass(frozen=True, slots=True)
class Terms:
    """What a rollout was started with. See `rolecast.rollout`."""

    margin: float = 0.03
    default: float | None = None
    wait_s: float = 3600
    max_cost_ratio: float | None = 1.0
    max_slowdown: float | None = 2.0

    def __post_init__(self) -> None:
        if number("margin", self.margin, above=0) >= 1:
            raise ConfigError(f"margin is a share of the runs, below 1. Write 3 in 100 as 0.03, not {self.margin:g}.")
        if self.default is not None:
            checked_score("default", self.default)
        number("wait_s", self.wait_s, above=0)
        for name in ("max_cost_ratio", "max_slowdown"):
            if getattr(self, name) is not None:
                number(name, getattr(self, name), above=0)


def checked_score(name: str, given: object) -> float:
    """A number from 0 to 1 or a bool, as a float. Raises a `ConfigError` for anything else."""
    try:
        score = math.nan if isinstance(given, str | bytes) else float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not 0 <= score <= 1:
        raise ConfigError(f"{name} must be a number from 0 (the run failed) to 1 (it went well), not {given!r:.40}.")
    return score


@dataclass(slots=True)
class Scores:
    """One side's final outcomes.

    Each run has a weight of one over its chance of that side. Both sides then stand for the same traffic, although the
    share changes over time.
    """

    scored: int = 0
    missing: int = 0
    scored_weight: float = 0.0
    missing_weight: float = 0.0
    total: float = 0.0

    @property
    def mean(self) -> float | None:
        return self.total / self.scored_weight if self.scored else None

    def add(self, score: float | None, weight: float) -> None:
        if score is None:
            self.missing += 1
            self.missing_weight += weight
        else:
            self.scored += 1
            self.scored_weight += weight
            self.total += weight * score

    def mean_with(self, missing_as: float) -> float:
        return (self.total + missing_as * self.missing_weight) / (self.scored_weight + self.missing_weight)


@dataclass(frozen=True, slots=True)
class RolloutSnapshot:
    """A rollout at one moment, for the charts. `at` is Unix time."""

    at: float
    runs: int
    share: float
    pick_score: float | None
    today_score: float | None
    progress: float
    saved_usd: float | None


@dataclass(slots=True)
class Experiment:
    """`changes` has today's model (if the export names it) and the pick's, for each role that differs.

    Runs are numbered as the store first hears that they began. `placed` have a number, and the first `read` of those
    have been through the test. `by_share` has the totals at each share apart, since within one the sides meet the same
    traffic. `reason` says why the pick was withdrawn, or why it is not promoted although its outcomes would allow that.
    `decided_runs` is how many outcomes the promotion rested on.
    """

    terms: Terms
    changes: dict[str, tuple[str | None, str]]
    state: State = "trying"
    share: float = FIRST_SHARE
    reason: str = ""
    decided_runs: int = 0
    progress: float = 0.0
    placed: int = 0
    read: int = 0
    mixed: int = 0
    dropped: int = 0
    proof: LiveProof = field(default_factory=LiveProof)
    today: Scores = field(default_factory=Scores)
    pick: Scores = field(default_factory=Scores)
    by_share: dict[float, BothSides] = field(default_factory=dict)
    recent: dict[int, BothSides] = field(default_factory=dict)
    history: list[RolloutSnapshot] = field(default_factory=list)

    @property
    def totals(self) -> BothSides:
        return sum(self.by_share.values(), BothSides())

    @property
    def runs(self) -> int:
        return sum(sides.today.runs + sides.pick.runs for sides in self.by_share.values())

    def costs(self) -> tuple[float, float] | None:
        """What the pick's runs cost, and would have cost on today's models. `None` if most runs have no price."""
        totals = self.totals
        if any(not side.cost_usd.n or 2 * side.cost_usd.n < side.trouble.n for side in (totals.pick, totals.today)):
            return None
        paid_usd = instead_usd = 0.0
        for sides in self.by_share.values():
            ended = sides.pick.trouble.n
            paid_usd += ended * ((sides if sides.pick.cost_usd.n else totals).pick.cost_usd.mean or 0.0)
            instead_usd += ended * ((sides if sides.today.cost_usd.n else totals).today.cost_usd.mean or 0.0)
        return paid_usd, instead_usd

    def take(self, news: LiveRun, known: LiveRun | None, position: int | None) -> tuple[LiveRun, int | None]:
        """Add what a worker has seen of a run to what was `known` of it. Returns the whole, and its position."""
        run = replace(known) if known else LiveRun()
        run.absorb(news)
        if position is None and run.pick is not None:
            position = self.placed
            self.placed += 1
            run.centres = self.proof.centres
            if position % _BLOCK_RUNS == 0:
                self.recent[position // _BLOCK_RUNS] = BothSides()
                self.recent.pop(position // _BLOCK_RUNS - _BLOCKS, None)
        for version, sign in ((known, -1), (run, 1)):
            self.mixed += sign * bool(version and version.mixed)
            if version and version.counts and position is not None:
                if version.share not in self.by_share:
                    self.by_share[version.share] = BothSides()
                self.by_share[version.share].add(version, sign)
                if block := self.recent.get(position // _BLOCK_RUNS):
                    block.add(version, sign)
        return run, position

    def is_final(self, run: LiveRun, now: float) -> bool:
        """Whether there is no more to wait for."""
        has_ended = run.raised or (run.outcome is not None and run.left >= run.entered)
        return has_ended or not run.counts or now >= run.active_at + self.terms.wait_s

    def conclude(self, final: Sequence[LiveRun], ahead: Sequence[LiveRun], now: float) -> None:
        """Read the next runs in order, and decide. `ahead` are some that follow, of which the first is not final."""
        self.read += len(final)
        final = [run for run in final if run.counts]
        scores = [self._score(run) for run in final]
        for run, score in zip(final, scores, strict=True):
            (self.pick if run.pick else self.today).add(score, 1 / (run.share if run.pick else 1 - run.share))
        if self.state == "withdrawn":
            return
        signals = [self.proof.read(final, scores, self.terms.margin)] if final else []
        if signals:
            self.progress = signals[0].progress
        ahead = [run for run in ahead if run.counts]
        if any(settled := [self.is_final(run, now) for run in ahead]):
            signals.append(self.proof.foresee(ahead, [self._score(run) for run in ahead], settled, self.terms.margin))
        if reason := self._fault(signals):
            self.withdraw(reason, now)
        elif self.state == "trying":
            self._try_further(any(each.within for each in signals))
        if self.state == "promoted" and not self.decided_runs:
            self.decided_runs = self.pick.scored + self.today.scored + sum(settled)
        self._note(now)

    def withdraw(self, reason: str, now: float) -> None:
        """End the rollout for good."""
        if self.state != "withdrawn":
            self.state, self.share, self.reason = "withdrawn", 0.0, reason
            self._note(now)

    def snapshot(self, now: float) -> RolloutSnapshot:
        costs = self.costs()
        progress = 1.0 if self.state == "promoted" else self.progress
        saved_usd = costs and costs[1] - costs[0]
        return RolloutSnapshot(now, self.runs, self.share, self.pick.mean, self.today.mean, progress, saved_usd)

    def _score(self, run: LiveRun) -> float | None:
        return self.terms.default if run.score is None else run.score

    def _fault(self, signals: Sequence[Signals]) -> str | None:
        terms = self.terms
        allowed = f"by more than {100 * terms.margin:g} in 100 runs"
        if self.state == "trying" and any(each.past for each in signals):
            return f"The new models do worse than today's, {allowed} (95% sure)."
        if any(each.decayed for each in signals):
            return f"The new models have begun to do worse than today's, {allowed}."
        stretches = list(self.by_share.values())
        latest = BothSides()
        for _, block in sorted(self.recent.items(), reverse=True):
            stretches.append(latest := latest + block)
        for sides in stretches:
            if found := guards.fails_often(sides, terms.margin):
                return f"The new models fail often. {found}"
            if found := guards.costs_more(sides, terms.max_cost_ratio):
                return f"The new models cost more than is allowed. {found}"
            if found := guards.is_slower(sides, terms.max_slowdown):
                return f"The new models are much slower. {found}"
        return None

    def _try_further(self, proven: bool) -> None:
        if proven:
            self.reason = self._doubt() or ""
            if not self.reason:
                self.state, self.share = "promoted", PROMOTED_SHARE
                return
        if min(self.pick.scored, self.today.scored) < _OUTCOMES_TO_GROW:
            return
        lead = min(self.pick.mean_with(each) - self.today.mean_with(each) for each in (0.0, 1.0)) + self.terms.margin
        # The share falls back only on a clear sign, or it would swing with each outcome near the margin.
        if lead > 0:
            self.share = EVEN_SHARE
        elif lead < -0.5 * math.sqrt(1 / self.pick.scored + 1 / self.today.scored):
            self.share = FIRST_SHARE

    def _doubt(self) -> str | None:
        """Why a pick whose outcomes are good enough is not yet promoted."""
        totals, terms = self.totals, self.terms
        if not totals.pick.swapped:
            return (
                "No call has been given a new model, so the outcomes say nothing of the pick. Check that the agent's "
                "calls are made within the run, and see the log for calls that fit no role."
            )
        if found := guards.costs_more(totals, terms.max_cost_ratio, z=0.5):
            return f"The new models may cost more than is allowed. {found}"
        if found := guards.is_slower(totals, terms.max_slowdown, z=0.5):
            return f"The new models may be much slower. {found}"
        return None

    def _note(self, now: float) -> None:
        """Keep snapshots at about even steps of runs, and at each change of the share."""
        history = self.history
        if not history or history[-1].share != self.share or self.runs - history[-1].runs > self.runs / _MOST_POINTS:
            history.append(self.snapshot(now))
        if len(history) > _MOST_POINTS:
            del history[min(range(1, _MOST_POINTS), key=lambda i: history[i + 1].runs - history[i - 1].runs)]
