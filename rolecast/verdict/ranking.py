"""What a scoreboard shows: the ranking, the pick for the goal, the frontier and paired comparisons."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from rolecast.core.messages import Conclusion
from rolecast.core.points import Points
from rolecast.core.results import Combo, Comparison, RoleUse
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.verdict.bounds import Bounds
from rolecast.verdict.figures import by_row, describe, variance
from rolecast.verdict.intervals import Z95, paired_interval, score_range

_WELL_SEEN = 0.75  # an arm with this share of the most-seen arm's evaluations is ranked by its plain mean
_BARELY_SEEN = 0.1  # below this share, even a selector's estimate is ranked by its lower bound
_MIN_SHARED = 10
_FEW_UNGRADED = 0.02  # so few move a score by about the tolerance, at most
_QUICKER_Z = 3.0  # standard errors; a frontier compares many pairs
_JITTER_S = 0.002  # a lead in latency this small is noise, and earns no place on the frontier


@dataclass(frozen=True, slots=True)
class _Standing:
    """`score` and `value` are discounted for luck. An unknown cost is infinite, so it loses every tie.

    An arm is `admitted` if it works and is under the ceilings, and `eligible` if its rows also meet the bounds.
    """

    arm: int
    score: float
    value: float
    cost_usd: float
    latency_s: float
    admitted: bool
    eligible: bool


class Ranking:
    """The scored arms in order, the pick first. `pick` is `None` when no arm meets the goal and the ceilings.

    `unseen_usd` is, by role, what every arm's run costs in production beyond what its evaluations show.
    """

    def __init__(
        self,
        space: Space,
        board: Scoreboard,
        conclusion: Conclusion | None = None,
        points: Points | None = None,
        unseen_usd: Mapping[str, float] | None = None,
    ) -> None:
        self._unseen_usd = unseen_usd or {}
        self._space = space
        self._board = board
        self._conclusion = conclusion or Conclusion()
        self._points = points or Points(())
        self._combos: dict[int, Combo] = {}
        self.bounds = Bounds(board, self._points)
        self.limits = board.objective.score_range or score_range(board.low, board.high, board.n)
        self.span = self.limits[1] - self.limits[0]
        self._standings = sorted(self._stand(), key=lambda s: (not s.eligible, -s.value, s.cost_usd, s.arm))
        self.pick = self._choose()
        self.arms = sorted((s.arm for s in self._standings), key=lambda arm: arm != self.pick)
        self.admitted = [s.arm for s in self._standings if s.admitted]

    def combo(self, arm: int) -> Combo:
        """An arm's figures, with the selector's own estimate where it gave one."""
        if arm in self._combos:
            return self._combos[arm]
        tally, points = self._board[arm], self._points
        combo = describe(self._space.models(arm), list(tally.rewards.values()), points, self.limits)
        if estimate := self._conclusion.estimates.get(arm):
            score, (low, high) = float(estimate.score), map(float, estimate.interval)
            if points.distinct < len(points.keys):  # the selector took each copy for a row of its own
                low, high = min(low, combo.interval[0]), max(high, combo.interval[1])
            combo = replace(combo, score=score, interval=(low, high))
        cost_usd, latency_s = self._per_run(arm)
        by_role = dict(combo.by_role)
        for role, usd in self._unseen_usd.items():
            use = by_role.get(role, RoleUse(0, 0.0, 0.0))
            by_role[role] = replace(use, cost_usd=None if use.cost_usd is None else use.cost_usd + usd)
        self._combos[arm] = replace(
            combo,
            by_role=by_role,
            cost_usd=cost_usd,
            latency_s=latency_s,
            verdict=self._conclusion.verdicts.get(arm),
            ungraded=len(tally.ungraded),
            unmet=(*self._board.objective.broken(cost_usd, latency_s), *self.bounds.unmet(arm)),
        )
        return self._combos[arm]

    def chance_above(self, arm: int, level: float) -> float:
        """That the arm scores above `level` on new data, going by its interval."""
        low, high = self.combo(arm).interval
        return NormalDist().cdf(((low + high) / 2 - level) * 2 * Z95 / max(high - low, 1e-12))

    def pareto(self) -> list[int]:
        """The arms that no other matches or beats on score, cost and latency at once, best score first."""
        front: list[_Standing] = []
        for s in sorted(self._standings, key=lambda s: (-s.score, s.cost_usd, s.latency_s)):
            if s.eligible and not any(f.cost_usd <= s.cost_usd and not self._is_quicker(s, f) for f in front):
                front.append(s)
        return [s.arm for s in front]

    def _is_quicker(self, ours: _Standing, theirs: _Standing) -> bool:
        """By more than noise. An arm that has run too little to show its own noise is given the other's."""
        if (lead_s := theirs.latency_s - ours.latency_s - _JITTER_S) <= 0:
            return False
        runs = [[reward.latency_s for reward in self._board[s.arm].rewards.values()] for s in (ours, theirs)]
        freedom = len(runs[0]) + len(runs[1]) - 2
        pooled = sum((len(own) - 1) * variance(own) for own in runs) / max(1, freedom)
        error_s = math.sqrt(sum((variance(own) if len(own) >= _MIN_SHARED else pooled) / len(own) for own in runs))
        return lead_s > _QUICKER_Z * error_s

    def compare(self, other: int | None) -> Comparison | None:
        """The pick against `other`, or `None` if they share no datapoint."""
        if self.pick is None or other is None:
            return None
        ours, others = self._board[self.pick].rewards, self._board[other].rewards
        differences = {point: ours[point].score - reward.score for point, reward in others.items() if point in ours}
        if not differences:
            return None
        observed = fmean(ours[point].score for point in differences), fmean(others[p].score for p in differences)
        if other == self.pick:
            return Comparison(self.combo(other), 0.0, (0.0, 0.0), len(differences), observed)
        theirs, span = self.combo(other), self.span
        difference, interval = paired_interval(by_row(differences, self._points), span)
        if self.pick in self._conclusion.estimates or other in self._conclusion.estimates:
            # The selector may have chosen these datapoints because arms differ on them, which inflates any lead.
            estimated = self.combo(self.pick).score - theirs.score
            difference, interval = estimated, _moved(interval, estimated - difference, span)
        return Comparison(theirs, difference, interval, len(differences), observed)

    def runner_up(self) -> Comparison | None:
        """The pick against the best of the rest."""
        return self.compare(next((s.arm for s in self._standings if s.eligible and s.arm != self.pick), None))

    def cheaper(self) -> Comparison | None:
        """The cheapest arm that costs less than the pick and is not clearly worse.

        It must share enough datapoints with the pick to have been found out, and short of all, its own interval
        must reach the pick's score: an arm is never offered just because too little is known. Nor is one that a
        cheaper arm outscores.
        """
        if self.pick is None or (price := self._per_run(self.pick)[0]) is None:
            return None
        score = self.combo(self.pick).score
        needed = max(self._board[self.pick].n / 4, min(_MIN_SHARED, len(self._points.keys) or _MIN_SHARED))
        cheaper_score = -math.inf
        for s in sorted((s for s in self._standings if s.eligible), key=lambda s: (s.cost_usd, -s.score)):
            if s.cost_usd >= _rounded(price):
                break
            versus = self.compare(s.arm) if s.score > cheaper_score else None
            cheaper_score = max(cheaper_score, s.score)
            if not versus or versus.n < needed or versus.interval[0] > 0:
                continue
            if versus.n == self._board[self.pick].n or versus.other.interval[1] >= score:
                return versus
        return None

    def _mean(self, arm: int) -> float:
        # Summed afresh, so that the figure does not depend on the order in which rewards came.
        rewards = self._board[arm].rewards
        return math.fsum([reward.score for reward in rewards.values()]) / len(rewards)

    def _per_run(self, arm: int) -> tuple[float | None, float]:
        """The cost and latency of a run. No estimate makes an unknown cost known."""
        tally, estimate = self._board[arm], self._conclusion.estimates.get(arm)
        cost_usd, latency_s = tally.cost_usd, tally.latency_s
        if estimate and estimate.cost_usd is not None and cost_usd is not None:
            cost_usd = float(estimate.cost_usd)
        if estimate and estimate.latency_s is not None:
            latency_s = float(estimate.latency_s)
        return None if cost_usd is None else cost_usd + sum(self._unseen_usd.values()), latency_s

    def _stand(self) -> list[_Standing]:
        tallies, objective = self._board.scored(), self._board.objective
        if not tallies:
            return []
        most = max(tally.n for tally in tallies.values())
        enough = _WELL_SEEN * most
        dearest = max((tally.cost_usd or 0.0) for tally in tallies.values())
        # The more arms were tried, the luckier the luckiest of them.
        luck = NormalDist().inv_cdf(1 - 0.01 / len(tallies)) * self._spread()
        standings = []
        for arm, tally in tallies.items():
            if estimate := self._conclusion.estimates.get(arm):
                score = float(estimate.score)
                if tally.n < _BARELY_SEEN * most and arm != self._conclusion.pick:
                    score = float(estimate.interval[0])
            else:
                score = self._mean(arm) - luck * math.sqrt(max(0.0, 1 / tally.n - 1 / enough))
            if tally.ungraded:  # nothing may be won on outputs that got no score
                score -= (score - self.limits[0]) * len(tally.ungraded) / (tally.n + len(tally.ungraded))
            cost_usd, latency_s = self._per_run(arm)
            value = objective.value(score, dearest if cost_usd is None else cost_usd, latency_s)
            admitted = tally.failures < tally.n and objective.admits(cost_usd, latency_s)
            eligible = admitted and not self.bounds.unmet(arm)
            price = math.inf if cost_usd is None else _rounded(cost_usd)
            standings.append(_Standing(arm, _rounded(score), _rounded(value), price, latency_s, admitted, eligible))
        return standings

    def _spread(self) -> float:
        """The standard deviation of one score within an arm, pooled, with one made-up score of the widest spread."""
        tallies = self._board.scored().values()
        squares = sum((tally.n - 1) * tally.score_variance for tally in tallies)
        widest = self.span**2 / 4
        return math.sqrt((squares + widest) / (sum(tally.n - 1 for tally in tallies) + 1))

    def _owes_its_place(self, arm: int) -> bool:
        """Whether so many of the arm's outputs got no score that they could hide its being worse."""
        tally = self._board[arm]
        return len(tally.ungraded) > _FEW_UNGRADED * tally.n

    def _choose(self) -> int | None:
        objective = self._board.objective
        eligible = [s for s in self._standings if s.eligible]
        named = self._conclusion.pick
        if objective.goal == "match":  # only a proof moves the pick off the baseline
            return named if named is not None and self._board[named].n else None
        # A selector does not see what the outputs that got no score cost an arm.
        if any(s.arm == named and not self._owes_its_place(s.arm) for s in eligible):
            return named
        if not eligible or objective.goal in ("best", "pareto"):
            return eligible[0].arm if eligible else None
        bar = objective.level if objective.goal == "above" else max(s.score for s in eligible) - objective.level
        reaching = [s for s in eligible if s.score >= _rounded(bar)]
        return min(reaching, key=lambda s: s.cost_usd).arm if reaching else None


def _moved(interval: tuple[float, float], shift: float, span: float) -> tuple[float, float]:
    """A paired interval, shifted. It rules out a tie only if the shared datapoints did so by themselves."""
    low, high = interval
    return (
        max(-span, low + shift if low > 0 else min(low + shift, 0.0)),
        min(span, high + shift if high < 0 else max(high + shift, 0.0)),
    )


def _rounded(value: float) -> float:
    """Without the last bits, so that equal means tie however they were summed."""
    return float(f"{value:.12g}")
