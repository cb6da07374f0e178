"""Tells whether the agent memoises a role, and takes the cost of such a role out of the scored runs.

Only the first run on an input calls such a role, whichever combination that is. So its cost belongs to no one
combination. It is taken out here, and `Grounds.unseen_usd` adds it to all of them alike.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from rolecast.core.messages import Reward
from rolecast.core.scoreboard import Scoreboard

_BY_CHANCE = 5  # so many of today's first runs may call a role that none of its second runs calls, with no memo


def is_memoised(firsts: int, seconds: int) -> bool:
    """Whether a role is, given how many of today's first runs on some inputs called it, and how many of its second."""
    return seconds < (firsts - _BY_CHANCE) / 4


def without_cost_of(roles: Collection[str], board: Scoreboard) -> Scoreboard:
    """A copy of the board in which these roles cost nothing, or with no roles the board itself."""
    if not roles:
        return board
    copy = Scoreboard(board.objective)
    for arm, tally in board.scored().items():
        for reward in tally.rewards.values():
            copy.record(_without(roles, reward))
        copy[arm].skipped, copy[arm].ungraded, copy[arm].missing = tally.skipped, tally.ungraded, tally.missing
    copy.n, copy.spent_usd = board.n, board.spent_usd
    return copy


def _without(roles: Collection[str], reward: Reward) -> Reward:
    uses = reward.by_role or {}
    if reward.cost_usd is None or not (called := uses.keys() & roles):
        return reward
    cost_usd = max(0.0, reward.cost_usd - sum(uses[role].cost_usd or 0.0 for role in called))
    return replace(reward, cost_usd=cost_usd, by_role={**uses, **{r: replace(uses[r], cost_usd=0.0) for r in called}})
