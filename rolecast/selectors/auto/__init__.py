"""The default selector. It fits a model to the scores so far, and runs the cells that best settle the decision.

`loop` repeats these steps:

1. `pool` says which arms to consider, and `records` holds their results as arrays.
2. `assess` estimates each arm's cost and latency (`usage`) and fits the scores (`model`, with `prior`, `noise` and
   `sharpness`). From that come each arm's mean score (`belief`) and the goal's pick (`goals`, with `draws`).
3. `stop` says whether to go on, and `plan` (with `hints`) chooses the next cells. `report` gives the conclusion.

In this package a *row* is an arm and a *column* is a datapoint, after their places in those arrays. An arm's *skill*
and a datapoint's *ease* are their effects on a score. A *reading* is what one score says about the sum of the two.
`bench/ablation.py` measures what the constants and rules are worth.
"""

from __future__ import annotations

from rolecast.core.errors import number
from rolecast.core.messages import Action, Answer, Conclusion
from rolecast.selectors.protocol import Context


class Auto:
    """Spends where the decision is in doubt, using prices, shared candidates and the difficulty of datapoints.

    `tolerance` is the expected loss of score at which a search may stop; by default 1.5 % of the scores' range.
    """

    heavy = True

    def __init__(self, tolerance: float | None = None) -> None:
        self._tolerance = None if tolerance is None else number("tolerance", tolerance, above=0)

    def start(self, context: Context) -> None:
        # A selector is built on the event loop but started off it, and numpy and scipy are slow to import.
        from rolecast.selectors.auto.loop import Loop

        self._loop = Loop(context, self._tolerance)

    def ask(self) -> Action:
        return self._loop.ask()

    def tell(self, answer: Answer) -> None:
        self._loop.tell(answer)

    def conclude(self) -> Conclusion:
        return self._loop.conclude()
