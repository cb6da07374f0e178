"""The proof for one combination that is run again. With no rivals, it has the whole of the error to itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rolecast.core.messages import Reward
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.results import Decision
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import ERROR, Blanket, Stakes

_BEFORE, _NOW = 0, 1


def decide_rerun(
    goal: Objective,
    order: Sequence[int],
    before: Mapping[int, Reward],
    now: Mapping[int, Reward],
    missing: Iterable[int],
) -> Decision:
    """Whether `now`, read in `order`, is proven to match `before` or to be above the goal's level."""
    from rolecast.verdict.proof import Proof  # only a proof needs numpy, which is slow to import

    board = Scoreboard(goal)
    for arm, rewards in ((_BEFORE, before), (_NOW, now)):
        for point, reward in rewards.items():
            board.record(replace(reward, arm=arm, point=point))
    if not board.in_range:
        raise goal.out_of_range(board.low, board.high)
    board.recall_missing(_NOW, missing)
    stakes = Stakes(tuple(order), left=0.0, blankets=(Blanket(((_NOW,),), ERROR, ERROR),))
    proof = Proof(Space({"run": ["before", "now"]}), board, Points(()), stakes, _BEFORE)
    [test] = proof.prospects(_NOW)
    matching = goal.goal == "match"
    claim = (
        f"It scores at most {goal.level:g} below its earlier run." if matching else f"It scores above {goal.level:g}."
    )
    rows, margin = proof.rows(_NOW), proof.margin(_NOW) if matching else None
    if proof.meets_goal(_NOW):
        reason = f"A sequential test on {rows:,} datapoints holds this, with at most {ERROR:.0%} error."
        return Decision("proven", claim, max(test.chance, 1 - ERROR), reason, rows, margin=margin)
    reason = f"{rows:,} datapoints did not prove it."
    reason += "" if margin is None else f" They prove a margin of {margin:.3g}."
    return Decision("open", claim, test.chance, reason, rows, more_rows=test.rows() or None, margin=margin)
