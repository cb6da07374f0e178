"""From an assessment to the figures that the user sees.

Scores are posterior means, which are shrunk towards what similar arms got, and so do not share the luck that made an
arm the pick. An interval adds two doubts: the cells that were not run, and the dataset being only a sample.
"""

from __future__ import annotations

import numpy as np

from rolecast.core.messages import Conclusion, Estimate, Odds
from rolecast.core.scoreboard import Scoreboard, Tally
from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.goals import GoalContest
from rolecast.selectors.auto.records import Floats
from rolecast.selectors.auto.stop import well_run
from rolecast.verdict.intervals import mean_interval, score_range
from rolecast.verdict.paired import LIKELY

_MIN_SHARED = 10  # fewer equal scores than this happen by chance
_LONG_SHOT = 0.05  # a rival less likely than this to upset the pick drops out before it costs much


def conclusion(assessment: Assessment, board: Scoreboard, price_usd: Floats) -> Conclusion:
    """The pick, its odds, and estimates. `price_usd` is what one more cell of each row would be billed."""
    estimates = _estimates(assessment, board)
    contest = assessment.contest_with(preferred=well_run(assessment))
    if contest.pick is None:
        return Conclusion(None, estimates)
    pick = _cheaper_twin(assessment, contest, contest.pick, board)
    odds = None if board.objective.goal == "above" else _odds(assessment, contest, pick, price_usd)
    return Conclusion(assessment.arms[pick], estimates, odds=odds)


def _odds(assessment: Assessment, contest: GoalContest, pick: int, price_usd: Floats) -> Odds:
    data, chance = assessment.data, float(contest.chances[pick])
    threats = contest.draws.threats(pick, contest.margin)
    rival = int((threats * data.working).argmax())
    contender = assessment.arms[rival] if threats[rival] and data.working[rival] else None
    if chance >= LIKELY or not threats.any():
        return Odds(chance, assessment.tolerance, contender)
    # The variance of a mean over this dataset is proportional to 1/n − 1/size. It follows that running on `part` of the
    # datapoints that are left removes `share` of that variance.
    share = contest.draws.share_to_resolve(contest.margin)
    known = np.clip(_effective_runs(assessment), np.maximum(data.n, 1), data.size)
    part = share * known / (share * known + (1 - share) * data.size)
    more = np.ceil(part * (data.size - data.n) - 1e-9)
    running = threats >= min(_LONG_SHOT, threats.max())
    running[pick] = True
    rows = int(more[[pick, rival]].max())
    more_usd = float(more[running] @ price_usd[running])
    return Odds(chance, assessment.tolerance, contender, rows or None, more_usd if rows and more_usd else None)


def _effective_runs(assessment: Assessment) -> Floats:
    """For each row, the number of runs on random datapoints whose plain mean would be as certain as its estimate."""
    means = assessment.belief.means
    spread = means.spread.diagonal()
    return np.asarray(spread / (means.covariance.diagonal() + spread / assessment.data.size))


def _estimates(assessment: Assessment, board: Scoreboard) -> dict[int, Estimate]:
    """In a space that is taken whole, an arm that ran on everything has none, and keeps its plain mean."""
    data, means = assessment.data, assessment.belief.means
    tallies = {row: board[assessment.arms[row]] for row in np.flatnonzero(data.n).tolist()}
    # Where no score ever varies, the model has nothing to add.
    steady = max(tally.n for tally in tallies.values()) >= _MIN_SHARED and not any(
        tally.score_variance for tally in tallies.values()
    )
    estimates = {}
    effective_runs = _effective_runs(assessment)
    for row, tally in tallies.items():
        if tally.n < data.size[row] or not assessment.belief.with_luck:
            score = tally.score if steady else min(max(float(means.score[row]), board.low), board.high)
            spread = float(means.spread[row, row])
            interval = mean_interval(
                max(1, int(effective_runs[row])), score, spread, *score_range(board.low, board.high)
            )
            # Without the last bits, which could put an arm that sits on a ceiling over it.
            usage = (float(f"{amount.mean[row]:.12g}") for amount in (assessment.cost, assessment.latency))
            estimates[assessment.arms[row]] = Estimate(score, interval, *usage)
    return estimates


def _cheaper_twin(assessment: Assessment, contest: GoalContest, pick: int, board: Scoreboard) -> int:
    """The cheapest row within the tolerance that has never scored below row `pick`, which may be that row."""
    ours = board[assessment.arms[pick]]
    if board.objective.goal not in ("best", "pareto") or ours.cost_usd is None:
        return pick
    cost, latency, questions = assessment.cost.mean, assessment.latency.mean, contest.questions
    near = questions.second[questions.claim & (questions.gap <= assessment.tolerance)]
    for row in near[np.argsort(cost[near])].tolist():
        twin = board[assessment.arms[row]]
        cheaper = twin.cost_usd is not None and cost[row] < cost[pick] * (1 - 1e-6)
        if cheaper and board.objective.admits(cost[row], latency[row]) and _never_behind(twin, ours):
            return int(row)
    return pick


def _never_behind(twin: Tally, pick: Tally) -> bool:
    leads = [
        reward.score - pick.rewards[point].score for point, reward in twin.rewards.items() if point in pick.rewards
    ]
    return len(leads) >= _MIN_SHARED and min(leads) >= 0
