"""The figures of each slice, and a warning where the pick hides a loss in one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import NormalDist, fmean

from rolecast.core.points import Points
from rolecast.core.results import Combo, Comparison
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.verdict.figures import by_row, describe
from rolecast.verdict.intervals import paired_interval, score_range

MOST_VALUES = 50  # a tag with more, such as an id, is sliced only when asked for by name
_FALSE_ALARMS = 0.05


def slice_up(
    space: Space, board: Scoreboard, points: Points, tag: str, arms: Sequence[int]
) -> dict[str, tuple[Combo, ...]]:
    """For each value of `tag`, the plain figures of those `arms` that ran on any of its rows, in the order given."""
    limits = board.objective.score_range or score_range(board.low, board.high, board.n)
    found = {}
    for value, members in points.slices(tag).items():
        combos = []
        for arm in arms:
            tally = board[arm]
            if rewards := [tally.rewards[point] for point in members if point in tally.rewards]:
                combo = describe(space.models(arm), rewards, points, limits)
                combos.append(replace(combo, ungraded=len(tally.ungraded.intersection(members))))
        found[value] = tuple(combos)
    return found


def compared(board: Scoreboard, points: Points, tag: str, pick: int, rival: int, other: Combo) -> dict[str, Comparison]:
    """For each value of `tag`, the pick against `rival` on the rows that both ran. `other` has the rival's figures."""
    ours, theirs = board[pick].rewards, board[rival].rewards
    low, high = board.objective.score_range or score_range(board.low, board.high, board.n)
    found = {}
    for value, members in points.by_tag[tag].items():
        if leads := {p: ours[p].score - theirs[p].score for p in members if p in ours and p in theirs}:
            observed = fmean(ours[p].score for p in leads), fmean(theirs[p].score for p in leads)
            found[value] = Comparison(other, *paired_interval(by_row(leads, points), high - low), len(leads), observed)
    return found


def losses(board: Scoreboard, points: Points, pick: int, baseline: int, tags: Iterable[str]) -> list[str]:
    """A warning for each slice on which the pick is clearly worse than the baseline, allowing for their number."""
    slices = [(tag, value, members) for tag in tags for value, members in points.by_tag[tag].items()]
    ours, theirs = board[pick].rewards, board[baseline].rewards
    low, high = board.objective.score_range or score_range(board.low, board.high, board.n)
    warnings = []
    for tag, value, members in slices:
        if not (shared := {p: ours[p].score - theirs[p].score for p in members if p in ours and p in theirs}):
            continue
        z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / len(slices))
        difference, (_, most) = paired_interval(by_row(shared, points), high - low, z)
        if most < 0:
            score = sum(ours[point].score for point in shared) / len(shared)
            warnings.append(
                f"Where {tag} is {value}, the pick is clearly worse than the baseline: {score:.3g} against "
                f"{score - difference:.3g}, on {len(shared):,} datapoints. To rule that out, put a bound on "
                f"'{board.objective.metric or 'score'} by {tag}' in require."
            )
    return warnings
