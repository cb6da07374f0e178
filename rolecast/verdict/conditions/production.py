"""Condition 6: cost and time are those of production.

Costs have no upper limit, so no test can prove a saving: it is measured, and given with its interval. The meter has
already priced as misses the cache hits that only the search caused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from rolecast.core.results import Unmet
from rolecast.core.scoreboard import Scoreboard
from rolecast.verdict.conditions.case import Case, Gap
from rolecast.verdict.figures import variance
from rolecast.verdict.intervals import Z95

LEAST_SAVING = 0.01  # of the baseline's cost; less is not worth a change
_TIMES_SLOWER, _SLOWER_S = 2.0, 0.5  # an arm is much slower if it passes both
_LEAST_ROWS = 12  # before an arm is given up as slow; fewer may all have run in one bad moment


@dataclass(frozen=True, slots=True)
class Saving:
    """The `share` of the baseline's cost that an arm saves on the `rows` that both ran, and the dollars of each run."""

    share: float
    interval: tuple[float, float]
    rows: int
    run_usd: float


def saving(case: Case, arm: int) -> Saving | None:
    """`None` if a cost is unknown. The interval is a ratio's at 95 %, and cannot allow for a rare run not yet seen."""
    board = case.board
    if case.rival is None or board[arm].cost_usd is None or board[case.rival].cost_usd is None:
        return None
    theirs, unseen_usd = board[case.rival].rewards, math.fsum(case.grounds.unseen_usd.values())
    pairs = [
        (todays - reward.cost_usd, todays + unseen_usd)
        for point, reward in board[arm].rewards.items()
        if point in theirs and reward.cost_usd is not None and (todays := theirs[point].cost_usd) is not None
    ]
    if len(pairs) < 2 or not (todays_usd := fmean(usd for _, usd in pairs)):
        return None
    run_usd = fmean(saved for saved, _ in pairs)
    share = run_usd / todays_usd
    half = Z95 * math.sqrt(variance([saved - share * usd for saved, usd in pairs]) / len(pairs)) / todays_usd
    return Saving(share, (share - half, min(1.0, share + half)), len(pairs), run_usd)


def check(case: Case, arm: int) -> Iterator[Gap]:
    """The gaps of an arm that is much slower, or is not clearly cheaper though today's setup could stay."""
    if case.rival is None:
        return
    saved = saving(case, arm)
    if not case.move.is_forced and (saved is None or saved.share < LEAST_SAVING or saved.interval[0] <= 0):
        problem = f"{case.name(arm)} is not clearly cheaper than today's setup."
        yield Gap(Unmet("production", problem, "Try cheaper candidates, or give unknown prices in model_prices."))
    if latencies := _much_slower(case.board, arm, case.rival, fmean):
        problem = "{} takes {:.3g} s a run, and today's setup takes {:.3g} s.".format(case.name(arm), *latencies)
        remedy = "If that is acceptable, run the search again with allow_slower=True (--allow-slower)."
        yield Gap(Unmet("production", problem, remedy), final=is_too_slow(case.board, arm, case.rival))


def is_too_slow(board: Scoreboard, arm: int, baseline: int) -> bool:
    """Whether even the arm's quick runs are much slower. A few slow ones, such as a model's first, do not count."""
    return board[arm].n >= _LEAST_ROWS and all(_much_slower(board, arm, baseline, how) for how in (fmean, _quick))


def _quick(latencies_s: Sequence[float]) -> float:
    return sorted(latencies_s)[len(latencies_s) // 5]


def _much_slower(
    board: Scoreboard, arm: int, baseline: int, average: Callable[[Sequence[float]], float]
) -> tuple[float, float] | None:
    ours, theirs = board[arm].rewards, board[baseline].rewards
    if board.objective.allow_slower or not (shared := [point for point in ours if point in theirs]):
        return None
    ours_s, todays_s = (average([rewards[point].latency_s for point in shared]) for rewards in (ours, theirs))
    return (ours_s, todays_s) if ours_s > max(_TIMES_SLOWER * todays_s, todays_s + _SLOWER_S) else None
