"""One look at the evidence: fit the model, shortlist the arms that matter, and decide among them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rolecast.selectors.auto import prior
from rolecast.selectors.auto.belief import Belief, Means, sketch
from rolecast.selectors.auto.goals import Decision, decide
from rolecast.selectors.auto.hints import Hints
from rolecast.selectors.auto.model import Fit, fit
from rolecast.selectors.auto.records import Ints, Records, Snapshot
from rolecast.selectors.auto.sharpness import estimate_sharpness
from rolecast.selectors.auto.usage import Usage, estimate_usage
from rolecast.selectors.protocol import Context

_SHORTLIST = 32
_LONG_LIST = 48
_LEADERS = 4
_COLD_SWEEPS = 8
_TOLERANCE = 0.015  # of the scores' range


@dataclass(frozen=True)
class Assessment:
    """`decision` rests on results alone. `guides` are it and, if there are hints, the one that they would lead to."""

    data: Snapshot
    fit: Fit
    cost: Usage
    latency: Usage
    tolerance: float
    rough: Means
    belief: Belief
    decision: Decision
    guides: list[Decision]


@dataclass(frozen=True)
class Assessor:
    """`whole` says that every arm has a row. Only then is skill read from price, and luck on this dataset counted."""

    context: Context
    hints: Hints
    tolerance: float | None
    whole: bool

    def assess(self, records: Records, last: Fit | None = None) -> Assessment:
        """Refine the `last` fit. Without one, the order in which rewards came does not matter."""
        data, objective = records.snapshot(), self.context.objective
        cost, latency = estimate_usage(data, data.cost_usd), estimate_usage(data, data.latency_s)
        # A goal that asks whether a cheap arm will do must lean less on the belief that it will not.
        trend = prior.DEARER_IS_BETTER * (1 if objective.goal == "best" else 0.5)
        model = fit(data, cost.rate if self.whole else None, trend, last, 1 if last else _COLD_SWEEPS)
        # Scores with far outliers are judged by their bulk.
        tolerance = self.tolerance or _TOLERANCE * min(model.span, 5 * float(data.score.std()) or model.span)

        def decisions(means: Means) -> list[Decision]:
            views = [means]
            if (guided := self.hints.guide(records.arms, means, model.span)) is not None:
                views.append(replace(means, score=guided))
            return [decide(objective, data, view, cost, latency, tolerance) for view in views]

        rough = sketch(data, model)
        length = _SHORTLIST if last and objective.goal != "pareto" else _LONG_LIST
        rows = rough.rows if len(rough.rows) <= length else _shortlist(rough, decisions(rough), data, length)
        belief = Belief(data, model, estimate_sharpness(data, model), rows, with_luck=self.whole)
        guides = decisions(belief.means)
        return Assessment(data, model, cost, latency, tolerance, rough, belief, guides[0], guides)


def _shortlist(rough: Means, decisions: list[Decision], data: Snapshot, length: int) -> Ints:
    """The rows in the weightiest questions, with the picks and the best that have run."""
    weight = np.sum([np.abs(decision.contrasts) @ decision.weights for decision in decisions], axis=0)
    weight[np.argsort(np.where(data.working, -rough.score, np.inf))[:_LEADERS]] = np.inf
    weight[[decision.pick for decision in decisions if decision.pick is not None]] = np.inf
    return np.sort(np.argsort(-weight, kind="stable")[:length])
