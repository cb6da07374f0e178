"""Condition 4: every change was tested.

A role that is rewritten on the wire may be reached by few rows, or by none, as when the agent memoises its call. The
main test then says nothing of that role's candidate. So the claim must also hold on the rows that reach each swapped
role. Nor do the scores test a role whose replies have no effect on what is compared.
The other half of this condition is the executor's: in a proof, different rows share no reply.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rolecast.core.messages import Reward
from rolecast.core.results import Unmet
from rolecast.core.scoreboard import Scoreboard, Tally
from rolecast.core.space import Space
from rolecast.verdict.conditions.case import Case, Gap
from rolecast.verdict.grounds import Grounds


def check(case: Case, arm: int) -> Iterator[Gap]:
    """A gap for each swapped role whose own rows do not prove the claim."""
    if shared := case.grounds.shared_replies:
        problem = f"An earlier release made this search, and {shared:,} of its runs reused a reply to another input."
        yield Gap(Unmet("changes", problem, "Run the search again. Its other scores are reused."), final=True)
    if not case.grounds.rewritten or case.baseline is None:
        return
    tallies = [case.board[each] for each in (arm, case.rival) if each is not None]
    tried = max(tally.n for tally in tallies)
    for role in swapped(case.space, arm, case.baseline):
        if role in (case.grounds.memoised or ()):
            problem = f"The agent memoises its calls in the role {role!r}, so no other model can be compared there."
            yield Gap(Unmet("changes", problem, "Turn that cache off, and search again with fresh=True."), final=True)
            continue
        if role in case.grounds.idle:
            yield _no_effect([role])
            continue
        # A run of the arm that failed may have failed in this very role, before its call was recorded.
        outside = {p for p, reward in tallies[0].rewards.items() if not (reward.failed or _reaches(reward, role))}
        outside.update(p for tally in tallies[1:] for p, reward in tally.rewards.items() if not _reaches(reward, role))
        if not outside:
            continue
        test = case.proof.test_without(arm, outside, max(0.5, tried - len(outside)) / tried)
        if not test.is_proven:
            yield Gap.of_test(_unmet(case, arm, role, test.rows), test)


def check_any(case: Case) -> Iterator[Gap]:
    """A gap if no role that could be swapped has an effect."""
    if case.grounds.idle and set(roles := searched(case.space)) <= set(case.grounds.idle):
        yield _no_effect(roles)


def searched(space: Space) -> list[str]:
    """The roles that have a candidate to try."""
    return [role for role, size in zip(space.roles, space.shape, strict=True) if size > 1]


def swapped(space: Space, arm: int, baseline: int) -> list[str]:
    """The roles in which the arm does not have today's candidate."""
    pairs = zip(space.roles, space.choice(arm), space.choice(baseline), strict=True)
    return [role for role, ours, todays in pairs if ours != todays]


def least_reach(
    space: Space, board: Scoreboard, baseline: int, grounds: Grounds, arms: Iterable[int]
) -> dict[int, float]:
    """For each arm, the share of the baseline's runs that reach the rarest of its swapped roles to any effect."""
    if not grounds.rewritten:
        return dict.fromkeys(arms, 1.0)
    shares = {role: 0.0 if role in grounds.idle else reach(board[baseline], role) for role in space.roles}
    return {arm: min((shares[role] for role in swapped(space, arm, baseline)), default=1.0) for arm in arms}


def reach(tally: Tally, role: str) -> float:
    """The share of an arm's runs that made a call in the role."""
    return sum(_reaches(reward, role) for reward in tally.rewards.values()) / max(1, tally.n)


def seldom_reached(space: Space, runs: Sequence[Reward]) -> list[str]:
    """The roles that have a candidate to try, and that under a quarter of these runs call."""
    return [role for role in searched(space) if 4 * sum(_reaches(run, role) for run in runs) < len(runs)]


def _reaches(reward: Reward, role: str) -> bool:
    return bool(reward.by_role and role in reward.by_role and reward.by_role[role].calls)


def _no_effect(roles: Sequence[str]) -> Gap:
    problem = (
        f"What is compared stayed the same when {' or '.join(map(repr, roles))} was given the replies to other inputs. "
        "So any model would pass there."
    )
    remedy = "Have the agent return that work too, or add inputs on which it changes the result."
    return Gap(Unmet("changes", problem, remedy), final=True)


def _unmet(case: Case, arm: int, role: str, rows: int) -> Unmet:
    candidate = case.space.models(arm)[role]
    if rows:
        problem = f"Only {rows:,} of the inputs tried reach the role {role!r}, and they do not prove {candidate} in it."
        return Unmet("changes", problem, "Add inputs that reach that role, or leave it out of models.")
    remedy = "Add inputs that reach that role. A call that is memoised, or made by a shared thread, cannot be swapped."
    return Unmet("changes", f"{candidate} was never asked in the role {role!r}.", remedy)
