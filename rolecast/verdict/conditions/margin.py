"""Condition 2: the margin means what it says.

Under a built-in scorer each row passes or fails (see `verdict.counting`), so a margin of 0.03 is 3 inputs in 100. Where
the scorer also says whether a run's actions were today's, those are held to the margin on their own: better wording on
some rows cannot make up for wrong actions on others.

Under `prefer`, today's own output loses on some rows by the judge's taste or noise, and the pick is allowed as many
losses. A style that the judge likes escapes those chance losses, which leaves the allowance free for real faults. So
the claim must also pass a test in which a win earns none of that allowance.
"""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from rolecast.core.messages import Reward
from rolecast.core.results import Unmet
from rolecast.core.tools import ACTIONS
from rolecast.verdict.conditions.case import Case, Gap
from rolecast.verdict.counting import wins


def check(case: Case, arm: int) -> Iterator[Gap]:
    """The gaps of the arm's actions and wins, and of a stored search that counted in another way."""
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
    yield from _check_wins(case, arm, case.rival)


def _check_wins(case: Case, arm: int, rival: int) -> Iterator[Gap]:
    """The test in which a win counts as a pass only as often as today's outputs pass when they do not win.

    If some of the arm's sound outputs win by their style, its mean in this figure is unchanged. Only faults lower it.
    """
    mark, proof, todays = case.grounds.pass_mark, case.proof, case.board[rival].rewards.values()
    if mark is None or mark >= case.board.objective.limits[1] or not todays:
        return
    passed, won = fmean(map(proof.score, todays)), fmean(wins(reward, mark) for reward in todays)
    if not 0 < passed < 1 or not (won or any(wins(reward, mark) for reward in case.board[arm].rewards.values())):
        return
    worth = (passed - won) / (1 - won)
    # A fault lowers this figure by `worth` on average, and the goal's by `passed`, so the margin shrinks in step.
    # With labels, today's setup may seldom tie with the expected answer, and that alone must not rule out a proof.
    share = 1.0 if case.points.labelled else worth / passed
    test = proof.test_of(arm, lambda reward: proof.score(reward) - (1 - worth) * wins(reward, mark), share)
    if not test.is_proven:
        problem = (
            f"Today's setup itself loses on {1 - passed:.0%} of the inputs, and it is not proven that "
            f"{case.name(arm)} stays within the margin without the help of its wins, which may be for style alone."
        )
        remedy = "Use the scorer judge with faults=True, which asks only about real faults."
        yield Gap.of_test(Unmet("margin", problem, remedy), test)


def _same_actions(reward: Reward) -> float:
    """A row with no such metric had no action on either side."""
    return 0.0 if reward.failed else (reward.metrics or {}).get(ACTIONS, 1.0)
