"""One look at the evidence: fit the model, estimate every row's mean, and apply the goal."""

from __future__ import annotations

from dataclasses import replace

from rolecast.core.objective import Objective
from rolecast.selectors.auto.belief import Belief
from rolecast.selectors.auto.goals import GoalContest
from rolecast.selectors.auto.model import ModelFit, fit
from rolecast.selectors.auto.records import Floats, Mask, Records
from rolecast.selectors.auto.sharpness import estimate_sharpness
from rolecast.selectors.auto.usage import estimate_usage

_TOLERANCE = 0.015  # of the scores' range: less than a few hundred datapoints can show
_BULK = 5.0  # standard deviations: a range wider than this is set by outliers, and would make the tolerance huge


class Assessment:
    """Refines the `last` fit. Without one, the order in which rewards came does not matter.

    `whole` says that every arm of the space has a row. Only then is a dearer arm expected to be better, and only then
    does an arm's mean use its own scores as they fell, in place of the model's predictions for those cells.
    """

    def __init__(
        self, records: Records, objective: Objective, tolerance: float | None, last: ModelFit | None, *, whole: bool
    ) -> None:
        self.objective = objective
        self.arms = list(records.arms)
        self.data = data = records.snapshot()
        self.cost = estimate_usage(data, data.cost_usd)
        self.latency = estimate_usage(data, data.latency_s)
        self.fit = fit(data, self.cost.rate if whole else None, last)
        span = self.fit.span
        self.tolerance = tolerance or _TOLERANCE * min(span, _BULK * float(data.score.std()) or span)
        self.belief = Belief(data, self.fit, estimate_sharpness(data, self.fit), with_luck=whole)
        self.contest = self.contest_with()

    def contest_with(self, *, score: Floats | None = None, preferred: Mask | bool = True) -> GoalContest:
        """The goal applied to other scores than the estimated ones, or with a preference for some rows."""
        means = self.belief.means if score is None else replace(self.belief.means, score=score)
        return GoalContest(self.objective, self.data, means, self.cost, self.latency, self.tolerance, preferred)
