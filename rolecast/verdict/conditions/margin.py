"""Condition 2: the margin means what it says.

Under a built-in scorer each row passes or fails (see `verdict.counting`), so a margin of 0.03 is 3 inputs in 100. Where
the scorer also says whether a run's actions were today's, those are held to the margin on their own: better wording on
some rows cannot make up for wrong actions on others.
"""

from __future__ import annotations

from collections.abc import Iterator

from rolecast.core.messages import Reward
from rolecast.core.results import Unmet
from rolecast.core.tools import ACTIONS
from rolecast.verdict.conditions.case import Case, Gap


def check(case: Case, arm: int) -> Iterator[Gap]:
    """The gaps of the arm's actions, and of a stored search that counted in another way."""
    if case.rival is None:
        return
    ours, theirs = case.board[arm].rewards, case.board[case.rival].rewards
    rewards = [*ours.values(), *(theirs[point] for point in ours.keys() & theirs.keys())]
    if case.grounds.outdated and any(reward.grading_usd and reward.score % 1 for reward in rewards):
        problem = "An earlier release made this search, and let a judge's wins and half marks make up for failures."
        yield Gap(Unmet("margin", problem, "Run the search again. Its stored scores are reused."), final=True)
    has_actions = any(reward.metrics and ACTIONS in reward.metrics for reward in rewards)
    if has_actions and not (test := case.proof.test_of(arm, _same_actions)).is_proven:
        problem = f"It is not proven that {case.name(arm)} takes today's actions often enough to be within the margin."
        remedy = "Add inputs, or try another candidate for the role that calls the tools."
        yield Gap.of_test(Unmet("margin", problem, remedy), test)


def _same_actions(reward: Reward) -> float:
    """A row with no such metric had no action on either side."""
    return 0.0 if reward.failed else (reward.metrics or {}).get(ACTIONS, 1.0)
