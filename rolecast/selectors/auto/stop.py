"""When to stop, what must be run before stopping, and what to tell the user."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from rolecast.core.messages import Done, Odds
from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.goals import NOBODY, gap_variance
from rolecast.selectors.auto.records import Ints, Mask
from rolecast.verdict.paired import LIKELY

# To stop, the expected loss must fall to a share of the tolerance. The share is small while little has been spent, as
# more certainty then costs little. It is smaller under a budget, which the user expects to be used while it helps.
_WHILE_CHEAP = 0.25
_WITH_BUDGET = 0.03
_DEAR = 0.25  # of brute force's cost. From here the whole tolerance is allowed, or a tie would be run to the end.

RESERVE = 0.25  # in this last share of a budget, the pick's runs come before any others
_ENOUGH_RUNS = 20  # what the pick is then brought up to, so that its score is its own and not the model's
_HANDFUL = 10  # an arm that takes the lead on fewer, too late to be checked, is not named
_RUNS_TO_STOP = 50  # a search that looks after every batch would otherwise stop on the pick's first lucky streak
_Z_ONE_SIDED = 1.645


def is_settled(assessment: Assessment, *, budgeted: bool) -> bool:
    """Whether more evaluations are no longer worth their price."""
    data, rate, contest = assessment.data, assessment.cost.rate, assessment.contest
    loss = contest.questions.loss / assessment.tolerance
    if not budgeted and rate @ (data.n + data.pending.sum(1)) >= _DEAR * rate @ data.size:
        return loss <= 1
    if loss > (_WITH_BUDGET if budgeted else _WHILE_CHEAP):
        return False
    return contest.pick is None or assessment.objective.goal == "above" or contest.chances[contest.pick] >= LIKELY


def well_run(assessment: Assessment) -> Mask:
    """The rows that have more than a handful of runs, or as many as the dataset or the reserve allows."""
    data, rate = assessment.data, assessment.cost.rate
    affordable = RESERVE * (rate @ data.n) // rate
    return np.asarray(data.n >= np.minimum(np.minimum(_HANDFUL, data.size), affordable))


def owed(assessment: Assessment, *, settled: bool, closing: bool) -> Ints:
    """The cells that each row must get whatever they are worth to the scores.

    The planner knows nothing of ceilings and bounds, so an arm near one gets a quarter more runs. The pick gets enough
    to be reported once the budget is `closing`. Before a stop it gets more, as does each rival that may tie with it
    and is cheaper, or could be known exactly on as many.
    """
    data, contest = assessment.data, assessment.contest
    wanted = np.where(contest.doubtful, 1.25 * data.n + 2, 0)
    if (pick := contest.pick) is not None and closing:
        wanted[pick] = max(wanted[pick], _ENOUGH_RUNS)
    if pick is not None and settled:
        questions, price = contest.questions, assessment.cost.mean
        close = np.zeros(len(price), dtype=bool)
        rivals = questions.second[questions.claim & (questions.gap < _Z_ONE_SIDED * questions.sd)]
        close[rivals[rivals != NOBODY]] = True
        close &= contest.eligible & ((price < price[pick]) | (data.size <= _RUNS_TO_STOP))
        close[pick] = True
        wanted = np.maximum(wanted, close * _RUNS_TO_STOP)
    missing = wanted - data.n - data.pending.sum(1)
    return np.asarray(np.clip(missing, 0, data.free.sum(1)), dtype=np.intp)


def verdict(assessment: Assessment, odds: Odds | None, name: Callable[[int], str]) -> Done:
    """`confident` if the pick is likely, and the dataset large enough for it to hold on new data.

    `odds` are the conclusion's, so that the two cannot disagree. `name` gives an arm's combination.
    """
    pick, questions, tolerance = assessment.contest.pick, assessment.contest.questions, assessment.tolerance
    claim = questions.claim
    first, second = questions.first[claim], questions.second[claim]
    room = questions.gap[claim] + tolerance
    datapoints = int(assessment.data.size.max())
    # The last term is one made-up datapoint that disagrees, so that a few equal scores prove nothing.
    by_chance = gap_variance(assessment.belief.means.spread, first, second) / datapoints
    by_chance += (assessment.fit.span / datapoints) ** 2
    here = room / questions.sd[claim]
    elsewhere = room / np.sqrt(by_chance)
    likely = (odds.chance if odds else ndtr(here.min(initial=np.inf))) >= LIKELY
    holds = elsewhere.min(initial=np.inf) >= _Z_ONE_SIDED
    if pick is None and likely and holds:
        return Done("No combination meets the goal and the ceilings.", "complete")
    if not len(room):
        return Done("No other combination is in the running.", "complete")
    if likely and holds:
        return Done(f"More evaluations are unlikely to change the decision by more than {tolerance:.2g}.", "confident")
    closest = (here if holds else elsewhere).argmin()
    sides = [name(assessment.arms[row]) for row in (first[closest], second[closest]) if row != NOBODY]
    question = f"tell {sides[0]} from {sides[1]}" if len(sides) == 2 else f"tell whether {sides[0]} reaches the goal"
    if not holds:
        return Done(f"The dataset, of {datapoints:,}, is too small to {question} on new data.", "inconclusive")
    return Done(f"It would cost too much, for the likely gain, to {question}. Set a budget to go on.", "inconclusive")
