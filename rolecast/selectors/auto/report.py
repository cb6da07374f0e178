"""From an assessment to the figures that the user sees.

Scores are posterior means, which are shrunk towards what similar arms got, and so do not share the luck that made an
arm the pick. An interval adds two doubts: the cells that were not run, and the dataset being only a sample.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rolecast.core.messages import Conclusion, Estimate
from rolecast.core.scoreboard import Scoreboard, Tally
from rolecast.selectors.auto.assess import Assessment
from rolecast.verdict.intervals import mean_interval, score_range

_MIN_SHARED = 10
_UNSURE = (
    "The evaluations so far give the pick only a {chance:.0%} chance of being within {margin:g} of the best. "
    "To be surer, run the search again with a larger budget_usd."
)


def conclusion(assessment: Assessment, arms: Sequence[int], board: Scoreboard) -> Conclusion:
    """The pick, and estimates. In a space that is taken whole, an arm that ran on everything keeps its plain mean."""
    data, rough, exact = assessment.data, assessment.rough, assessment.belief.means
    figures = np.array([rough.score, rough.covariance.diagonal(), rough.spread.diagonal()])
    figures[:, exact.rows] = exact.score, exact.covariance.diagonal(), exact.spread.diagonal()
    tallies = {row: board[arms[row]] for row in np.flatnonzero(data.n).tolist()}
    steady = max(tally.n for tally in tallies.values()) >= _MIN_SHARED and not any(
        tally.score_variance for tally in tallies.values()
    )
    estimates = {}
    for row, tally in tallies.items():
        if tally.n < data.size[row] or not assessment.belief.with_luck:
            score, doubt, spread = figures[:, row].tolist()
            score = tally.score if steady else min(max(score, board.low), board.high)
            # As many random datapoints as would leave the same doubt.
            worth = max(1, int(spread / (max(doubt, 0) + spread / data.size[row])))
            interval = mean_interval(worth, score, spread, *score_range(board.low, board.high))
            # Without the last bits, which could put an arm that sits on a ceiling over it.
            usage = (float(f"{amount.mean[row]:.12g}") for amount in (assessment.cost, assessment.latency))
            estimates[arms[row]] = Estimate(score, interval, *usage)
    chance = assessment.decision.chance
    warnings = [_UNSURE.format(margin=board.objective.level, chance=chance)] if chance < 0.5 else []
    return Conclusion(_pick(assessment, arms, board), estimates, warnings=warnings)


def _pick(assessment: Assessment, arms: Sequence[int], board: Scoreboard) -> int | None:
    """The decision's pick, or a cheaper twin: one within the tolerance that has never scored below it."""
    decision, rows = assessment.decision, assessment.belief.means.rows
    if decision.pick is None:
        return None
    pick = arms[int(rows[decision.pick])]
    if board.objective.goal not in ("best", "pareto") or board[pick].cost_usd is None:
        return pick
    cost, latency = assessment.cost.mean, assessment.latency.mean
    near = rows[(decision.contrasts[:, decision.claim & (decision.gap <= assessment.tolerance)] < 0).any(1)]
    for row in map(int, near[np.argsort(cost[near])]):
        twin = board[arms[row]]
        cheaper = twin.cost_usd is not None and cost[row] < cost[rows[decision.pick]] * (1 - 1e-6)
        if cheaper and board.objective.admits(cost[row], latency[row]) and _never_behind(twin, board[pick]):
            return arms[row]
    return pick


def _never_behind(twin: Tally, pick: Tally) -> bool:
    leads = [
        reward.score - pick.rewards[point].score for point, reward in twin.rewards.items() if point in pick.rewards
    ]
    return len(leads) >= _MIN_SHARED and min(leads) >= 0
