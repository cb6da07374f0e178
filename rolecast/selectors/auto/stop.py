"""When to stop, what must be run before stopping, and what to tell the user."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rolecast.core.messages import Done
from rolecast.selectors.auto.assess import Assessment
from rolecast.selectors.auto.records import Ints

# Shares of the tolerance that the expected loss must fall to: while the search is cheap, and when it has a budget.
_WHILE_CHEAP = 0.25
_WITH_BUDGET = 0.03
_DEAR = 0.255  # the share of brute force's cost from which the whole tolerance is allowed
_HEDGE = 0.08  # of the money, shared out equally
_SMALL_DATASET = 50
_ENOUGH_RUNS = 20
_Z_ONE_SIDED = 1.645


def is_settled(assessment: Assessment, *, budgeted: bool, slack: float) -> bool:
    """Whether the expected loss is under a bar that `slack` widens.

    The bar starts well below the tolerance, since early certainty comes cheap, and rises to it as the cost mounts.
    """
    data, rate = assessment.data, assessment.cost.rate
    used = float(rate @ (data.n + data.pending.sum(1)) / (rate @ data.size))
    share = _WITH_BUDGET if budgeted else min(max((used / _DEAR) ** 3, _WHILE_CHEAP), 1)
    return assessment.decision.loss <= slack * share * assessment.tolerance


def owed(assessment: Assessment, *, settled: bool) -> Ints:
    """The cells that each shortlisted arm must get whatever they are worth to the scores.

    An arm near a ceiling is measured further. As a hedge against a wrong prior, each gets an equal part of a small
    share of the money, which buys many runs of a cheap one. Before a stop, the pick gets enough runs to be reported,
    or all of a small dataset, and so does each cheaper arm that may tie with it. A bargain is cheap to check and
    dear to miss, so its runs double until it is in or far out.
    """
    data, decision, rows = assessment.data, assessment.decision, assessment.belief.means.rows
    wanted = np.where(decision.doubtful, 1.25 * data.n[rows] + 2, 0)
    if not settled:
        rate = assessment.cost.rate
        fair = _HEDGE * rate @ (data.n + data.pending.sum(1)) / len(rows) / rate[rows]
        wanted = np.maximum(wanted, np.minimum(fair, 1.5 * data.n[rows] + 4))
    elif (pick := decision.pick) is not None:
        size, price = data.size[rows], assessment.cost.mean[rows]
        enough = np.where(size <= _SMALL_DATASET, size, _ENOUGH_RUNS)
        close = (decision.contrasts[:, decision.claim & (decision.gap < 1.5 * decision.sd)] < 0).any(1)
        close &= (price < price[pick]) | (size <= _SMALL_DATASET)
        close[pick] = True
        wanted = np.where(close, np.maximum(wanted, enough), wanted)
        bargains = list(decision.bargains)
        wanted[bargains] = np.maximum(wanted, 2 * data.n[rows] + 4)[bargains]
    missing = wanted - data.n[rows] - data.pending[rows].sum(1)
    return np.asarray(np.clip(missing, 0, data.free[rows].sum(1)), dtype=np.intp)


def verdict(assessment: Assessment, name: Callable[[int], str]) -> Done:
    """`confident` if the pick would hold on new data to within the tolerance. `name` gives a row's combination."""
    decision, means, tolerance = assessment.decision, assessment.belief.means, assessment.tolerance
    contrasts, gap = decision.contrasts[:, decision.claim], decision.gap[decision.claim]
    datapoints = int(assessment.data.size.max())
    # The last term is one made-up datapoint that disagrees, so that a few equal scores prove nothing.
    by_chance = np.einsum("rq,rs,sq->q", contrasts, means.spread, contrasts) / datapoints
    by_chance += (assessment.fit.span / datapoints) ** 2
    z = (gap + tolerance) / np.sqrt(by_chance + decision.sd[decision.claim] ** 2)
    if decision.pick is None and (not len(z) or z.min() >= _Z_ONE_SIDED):
        return Done("No combination meets the goal and the ceilings.", "complete")
    if not len(z):
        return Done("No other combination is in the running.", "complete")
    if z.min() >= _Z_ONE_SIDED:
        return Done(f"More evaluations are unlikely to change the decision by more than {tolerance:.2g}.", "confident")
    closest = int(z.argmin())
    sides = [name(int(means.rows[arm])) for sign in (1, -1) for arm in np.flatnonzero(contrasts[:, closest] == sign)]
    question = f"tell {sides[0]} from {sides[1]}" if len(sides) == 2 else f"tell whether {sides[0]} reaches the goal"
    if gap[closest] + tolerance < _Z_ONE_SIDED * np.sqrt(by_chance[closest]):
        return Done(f"The dataset, of {datapoints:,}, is too small to {question}. Add datapoints.", "inconclusive")
    return Done(f"It would cost too much, for the likely gain, to {question}. Set a budget to go on.", "inconclusive")
