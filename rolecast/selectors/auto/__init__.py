"""The default selector. `loop` runs it, and each other module is one step.

`pool` says which arms have a row in `records`. `assess` takes those through `usage`, `model` (with `prior`, `noise` and
`sharpness`), `belief` and `goals` (with `draws`). `stop`, `plan` (with `hints`) and `report` each act on the
assessment. `bench/ablation.py` measures what the constants and rules are worth.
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
