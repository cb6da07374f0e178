"""The chance that a pick holds on this dataset, from the rows that it shares with each rival. It needs no model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import NormalDist, fmean

from rolecast.core.messages import Odds
from rolecast.core.scoreboard import Scoreboard, Tally
from rolecast.verdict.figures import variance

LIKELY = 0.9
_GROWTH = 1.15  # the rows that would settle it are found to within this factor


@dataclass(frozen=True, slots=True)
class _Duel:
    """A rival's `lead` over the pick on `n` rows of `size`, with the `variance` of one row's.

    `weight` is the chance that the rival is eligible.
    """

    arm: int
    lead: float
    variance: float
    n: int
    size: int
    weight: float

    def upset(self, allowed: float, rows: int = 0) -> float:
        """The chance that it leads by more than `allowed` on the whole dataset, had both run at least `rows` rows."""
        n = max(self.n, rows)
        if n >= self.size:
            return self.weight * (self.lead > allowed + 1e-9)
        return self.weight * NormalDist().cdf(
            (self.lead - allowed) / math.sqrt(self.variance * (1 / n - 1 / self.size))
        )


def paired_odds(
    board: Scoreboard,
    pick: int,
    rivals: Mapping[int, float],
    *,
    allowed: float,
    limits: tuple[float, float],
    datapoints: int,
    untried: int,
) -> Odds:
    """The odds that no rival leads the pick by more than `allowed`. `rivals` gives each one's chance of being eligible.

    Rivals are taken as independent, which errs low, since the pick's own luck is common to all. Any of the `untried`
    arms is as likely to be the best as any that was tried.
    """
    ours = _values(board, board[pick]) | dict.fromkeys(board[pick].ungraded, limits[0])
    duels = [_duel(board, pick, ours, *rival, limits[1] - limits[0], datapoints) for rival in rivals.items()]
    tried = len(board.scored())
    chance = _holds(duels, allowed) * tried / (tried + untried)
    contender = max(duels, key=lambda duel: duel.upset(allowed), default=None)
    if contender is None or not contender.upset(allowed):
        return Odds(chance, allowed)
    if chance >= LIKELY or tried / (tried + untried) < LIKELY:
        return Odds(chance, allowed, contender.arm)
    rows = min(duel.n for duel in duels)
    while rows < datapoints and _holds(duels, allowed, rows) < LIKELY:
        rows = min(datapoints, math.ceil(rows * _GROWTH))
    doubtful = [duel for duel in duels if duel.upset(allowed) > (1 - LIKELY) / len(duels)]
    arms = [pick, *(duel.arm for duel in doubtful)]
    more_rows = rows - min([duel.n for duel in doubtful], default=rows)
    more_usd = price_of_rows(board, {arm: rows - board[arm].n for arm in arms})
    return Odds(chance, allowed, contender.arm, more_rows or None, more_usd if more_rows else None)


def price_of_rows(board: Scoreboard, rows: Mapping[int, int], referee: int | None = None) -> float | None:
    """What so many more rows of each arm cost with their grading, or `None` if a price is unknown.

    Each row has all its repeats, and a `referee` runs once more on it, for the expected answer. The figures are those
    of the scores that count now, so what an earlier version of the agent cost is no part of them.
    """
    rewards = [reward for arm in rows for reward in board[arm].rewards.values()]
    repeats = max([1, *(len(reward.samples) for reward in rewards)])
    costs = [(board[arm].cost_usd, repeats * count) for arm, count in rows.items() if count > 0]
    graded = sum(count for _, count in costs)
    if referee is not None and costs and board[referee].n:
        costs.append((board[referee].cost_usd, max(rows.values())))
    if any(usd is None for usd, _ in costs):
        return None
    grading = [reward.grading_usd for reward in rewards]
    return math.fsum((usd or 0.0) * count for usd, count in costs) + graded * fmean(grading or [0.0])


def _holds(duels: Iterable[_Duel], allowed: float, rows: int = 0) -> float:
    return math.prod(1 - duel.upset(allowed, rows) for duel in duels)


def _values(board: Scoreboard, tally: Tally) -> dict[int, float]:
    """What the goal ranks by: J, or under `within` the score."""
    if board.objective.goal == "within":
        return {point: reward.score for point, reward in tally.rewards.items()}
    return {point: board.value(reward) for point, reward in tally.rewards.items()}


def _duel(
    board: Scoreboard, pick: int, ours: Mapping[int, float], arm: int, weight: float, span: float, datapoints: int
) -> _Duel:
    theirs = _values(board, board[arm])
    size = datapoints - len(board[pick].missing | board[arm].missing | (board[arm].ungraded & board[pick].ungraded))
    leads = [value - ours[point] for point, value in theirs.items() if point in ours]
    if 2 * len(leads) >= min(len(ours), len(theirs)):
        n, lead, spread = len(leads), fmean(leads), variance(leads)
    else:  # they mostly ran on different rows, so their own means say more
        n, lead = min(len(ours), len(theirs), size - 1), fmean(theirs.values()) - fmean(ours.values())
        spread = variance(list(theirs.values())) + variance(list(ours.values()))
    # One made-up row on which the two differ as far as can be, so that a few equal rows settle nothing.
    return _Duel(arm, lead, (spread * (n - 1) + span**2) / max(n, 1), max(n, 1), size, weight)
