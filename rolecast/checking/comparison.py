"""Whether a combination still does what it did: a new run of it, paired with a recorded one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rolecast.core.errors import ConfigError, number
from rolecast.core.messages import Action, Answer, Done, Evaluate, Reward, Wait
from rolecast.core.objective import Objective
from rolecast.core.results import Decision
from rolecast.inputs.recorded import Table
from rolecast.selectors.protocol import Context
from rolecast.store.catalogue import stored_search, stored_searches
from rolecast.store.location import locate
from rolecast.store.reader import SearchReader
from rolecast.verdict.figures import mean_cost_usd
from rolecast.verdict.intervals import paired_interval, score_range
from rolecast.verdict.rerun import decide_rerun

_LEAST_STEP = 40


@dataclass(frozen=True, slots=True)
class Allowance:
    """How far each figure may move: the score in its own units, cost and latency as a share of what they were.

    With no `score_drop`, any drop that is beyond chance fails. With no `latency_rise`, latency is only reported.
    """

    score_drop: float | None
    cost_rise: float
    latency_rise: float | None

    def __post_init__(self) -> None:
        for name in ("score_drop", "cost_rise", "latency_rise"):
            if getattr(self, name) is not None or name == "cost_rise":
                number(f"max_{name} (--max-{name.replace('_', '-')})", getattr(self, name), least=0)


@dataclass(frozen=True, slots=True)
class Drift:
    """Each pair is before and now, over the same `n` datapoints. `failed` names the figures past their limits."""

    n: int
    score: tuple[float, float]
    difference: float
    interval: tuple[float, float]
    cost_usd: tuple[float | None, float | None]
    latency_s: tuple[float, float]
    failed: tuple[str, ...]

    def without(self, figure: str) -> Drift:
        """The same, with no limit on one figure."""
        return replace(self, failed=tuple(name for name in self.failed if name != figure))


class Recheck:
    """A selector that evaluates one arm where it has a reward from `before`.

    With a `goal` to prove, it goes through the rows in the proof's order, and stops at the proof.
    """

    def __init__(self, arm: int, before: Mapping[int, Reward], goal: Objective | None = None) -> None:
        self._arm = arm
        self._before = before
        self._goal = goal
        self.rewards: dict[int, Reward] = {}

    def start(self, context: Context) -> None:
        self._context = context
        every_row = self._goal is not None and self._goal.goal == "above"
        order = [point for point in context.points.order if every_row or point in self._before]
        self._order = order if self._goal else list(self._before)
        self._asked = 0

    def ask(self) -> Action:
        if self._context.board.pending:
            return Wait()
        decision = self.decision()
        if self._asked == len(self._order) or (decision and decision.status == "proven"):
            return Done()
        step = max(_LEAST_STEP, self._asked // 4) if self._goal else len(self._order)
        points = self._order[self._asked : self._asked + step]
        self._asked += len(points)
        return Evaluate([self._arm], points)

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Reward) and answer.arm == self._arm:
            self.rewards[answer.point] = answer

    def decision(self) -> Decision | None:
        """What is proven of the goal so far. Raises a `ConfigError` for a score outside its range."""
        if self._goal is None:
            return None
        return decide_rerun(self._goal, self._order, self._before, self.rewards, self._context.board[self._arm].missing)


def stored_reference(store: str | os.PathLike[str], models: Mapping[str, str], export: str) -> dict[str, Reward]:
    """A combination's rewards by datapoint key, from the search that the text of its `export` names.

    Failing that, they come from the latest search that ran to an end and has any.
    """
    location = locate(store)
    names = stored_searches(location)
    named = [name for name in names if f"search {name}," in export]
    for name in named or reversed(names):
        search, spec, ending = stored_search(location, name)
        if not named and ending.stop_reason in ("unfinished", "failing"):
            continue
        try:
            arm = spec.space.find(models)
        except ConfigError:
            continue
        rewards = SearchReader(location, search, spec, ending.ceiling).history().rewards
        if found := {spec.datapoints[reward.point]: reward for reward in rewards if reward.arm == arm}:
            return found
    raise ConfigError(f"No search in {location} evaluated this combination, so there is nothing to compare with.")


def table_reference(table: Table, models: Mapping[str, str]) -> dict[str, Reward]:
    """The same from an exported table."""
    arm = table.space.find(models)
    return {
        table.names[point].removeprefix("dp-"): reward for (other, point), reward in table.cells.items() if other == arm
    }


def drift(pairs: Sequence[tuple[Reward, Reward]], allowance: Allowance) -> Drift:
    """Compare at least one pair of rewards, before and now."""
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    scores = [reward.score for pair in pairs for reward in pair]
    low, high = score_range(min(scores), max(scores), len(scores))
    difference, interval = paired_interval([now.score - before.score for before, now in pairs], high - low)
    score_before, score_now = (fmean(reward.score for reward in side) for side in sides)
    usd_before, usd_now = (mean_cost_usd(side) for side in sides)
    s_before, s_now = (fmean(reward.latency_s for reward in side) for side in sides)
    past = {
        "score": interval[1] < 0 if allowance.score_drop is None else difference < -allowance.score_drop - 1e-12,
        "cost": usd_before is not None and (usd_now is None or usd_now > usd_before * (1 + allowance.cost_rise + 1e-9)),
        "latency": allowance.latency_rise is not None and s_now > s_before * (1 + allowance.latency_rise),
    }
    failed = tuple(figure for figure, moved in past.items() if moved)
    return Drift(
        len(pairs), (score_before, score_now), difference, interval, (usd_before, usd_now), (s_before, s_now), failed
    )
