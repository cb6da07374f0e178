"""Whether a combination still does what it did: a new run of it, paired with a recorded one."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance

from rolecast.core.errors import number
from rolecast.core.messages import Action, Answer, Done, Evaluate, Reward, Wait
from rolecast.core.objective import Objective
from rolecast.core.results import Decision
from rolecast.selectors.protocol import Context
from rolecast.verdict.figures import mean_cost_usd
from rolecast.verdict.intervals import mean_interval, paired_interval, score_range
from rolecast.verdict.rerun import decide_rerun

_LEAST_STEP = 40


@dataclass(frozen=True, slots=True)
class Allowance:
    """How far each figure may move: the score in its own units, cost and latency as a share of what they were.

    With no `score_drop`, a drop fails if it is more than `margin` beyond chance. With no `latency_rise`, latency is
    only reported.
    """

    score_drop: float | None
    cost_rise: float
    latency_rise: float | None
    margin: float = 0.0

    def __post_init__(self) -> None:
        for name in ("score_drop", "cost_rise", "latency_rise"):
            if getattr(self, name) is not None or name == "cost_rise":
                number(f"max_{name} (--max-{name.replace('_', '-')})", getattr(self, name), least=0)

    def beyond(self, known: Drift) -> Allowance:
        """The same, on top of a `known` gap between two combinations, as a pick may be dearer or weaker by choice."""

        def widened(rise: float, before: float | None, now: float | None) -> float:
            return (1 + rise) * now / before - 1 if before and now and now > before else rise

        return replace(
            self,
            cost_rise=widened(self.cost_rise, *known.cost_usd),
            latency_rise=None if self.latency_rise is None else widened(self.latency_rise, *known.latency_s),
            margin=max(self.margin, -known.difference),
        )


@dataclass(frozen=True, slots=True)
class Drift:
    """How a combination's figures have moved. `score`, `cost_usd` and `latency_s` each hold (before, now).

    `difference` is the change in score, with its 95 % `interval`, and `n` is how many datapoints were scored now.
    `failed` names the figures that moved by more than the check allows.
    """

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
    """A selector that evaluates one arm on `points`, beside its rewards from `before` or those of a `rival` arm.

    With a `goal` to prove, it goes through the rows in the proof's order, and stops at the proof.
    """

    picks = False

    def __init__(
        self,
        arm: int,
        points: Collection[int],
        goal: Objective | None = None,
        *,
        before: Mapping[int, Reward] | None = None,
        rival: int | None = None,
    ) -> None:
        self._arm = arm
        self._rival = rival
        self.points = points
        self.goal = goal
        self.before = dict(before or {})
        self.rewards: dict[int, Reward] = {}

    def start(self, context: Context) -> None:
        self._context = context
        wanted = set(self.points)
        self._order = [point for point in context.points.order if point in wanted] if self.goal else list(self.points)
        self._asked = 0

    def ask(self) -> Action:
        if self._context.board.pending:
            return Wait()
        decision = self.decision()
        if self._asked == len(self._order) or (decision and decision.status == "proven"):
            return Done()
        step = max(_LEAST_STEP, self._asked // 4) if self.goal else len(self._order)
        points = self._order[self._asked : self._asked + step]
        self._asked += len(points)
        return Evaluate([self._arm] if self._rival is None else [self._arm, self._rival], points)

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Reward) and answer.arm in (self._arm, self._rival):
            (self.rewards if answer.arm == self._arm else self.before)[answer.point] = answer

    def pairs(self) -> list[tuple[Reward, Reward]]:
        """The rewards before and now, where there are both."""
        return [(self.before[point], now) for point, now in self.rewards.items() if point in self.before]

    def has_rival(self) -> bool:
        """Whether the rival worked on most of the rows that the arm has. Beating one that fails would show nothing."""
        return sum(not before.failed for before, _ in self.pairs()) > len(self.rewards) / 2

    def decision(self) -> Decision | None:
        """What is proven of the goal so far. Raises a `ConfigError` for a score outside its range."""
        if self.goal is None:
            return None
        before = self.before if self._rival is None or self.has_rival() else {}
        decision = decide_rerun(self.goal, self._order, before, self.rewards, self._context.board[self._arm].missing)
        if self._rival is None:
            return decision
        return replace(decision, claim=decision.claim.replace("its earlier run", "today's models"))


def drift(pairs: Sequence[tuple[Reward, Reward]], allowance: Allowance) -> Drift:
    """Compare at least one pair of rewards, before and now."""
    before, now = ([pair[side] for pair in pairs] for side in (0, 1))
    low, high = _range([*before, *now])
    difference, interval = paired_interval([new.score - old.score for old, new in pairs], high - low)
    return _drift(before, now, difference, interval, allowance)


def unpaired_drift(before: Sequence[Reward], now: Sequence[Reward], allowance: Allowance) -> Drift:
    """Compare rewards on two sets of datapoints. The interval joins those of the two means, as in Newcombe (1998)."""
    low, high = _range([*before, *now])
    sides = [[reward.score for reward in side] for side in (before, now)]
    old, new = map(fmean, sides)
    (old_low, old_high), (new_low, new_high) = (
        mean_interval(len(scores), fmean(scores), variance(scores) if scores[1:] else 0.0, low, high)
        for scores in sides
    )
    below, above = math.hypot(new - new_low, old_high - old), math.hypot(new_high - new, old - old_low)
    return _drift(before, now, new - old, (new - old - below, new - old + above), allowance)


def _range(rewards: Sequence[Reward]) -> tuple[float, float]:
    scores = [reward.score for reward in rewards]
    return score_range(min(scores), max(scores), len(scores))


def _drift(
    before: Sequence[Reward],
    now: Sequence[Reward],
    difference: float,
    interval: tuple[float, float],
    allowance: Allowance,
) -> Drift:
    sides = before, now
    score_before, score_now = (fmean(reward.score for reward in side) for side in sides)
    usd_before, usd_now = (mean_cost_usd(side) for side in sides)
    s_before, s_now = (fmean(reward.latency_s for reward in side) for side in sides)
    drop = allowance.score_drop
    past = {
        "score": interval[1] < -allowance.margin if drop is None else difference < -drop - 1e-12,
        "cost": usd_before is not None and (usd_now is None or usd_now > usd_before * (1 + allowance.cost_rise + 1e-9)),
        "latency": allowance.latency_rise is not None and s_now > s_before * (1 + allowance.latency_rise),
    }
    failed = tuple(figure for figure, moved in past.items() if moved)
    return Drift(
        len(now), (score_before, score_now), difference, interval, (usd_before, usd_now), (s_before, s_now), failed
    )
