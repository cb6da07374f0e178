"""Random search (Bergstra and Bengio, 2012): a random sample of the arms, each on every datapoint."""

from __future__ import annotations

import math

from rolecast.core.errors import ConfigError, number
from rolecast.core.messages import Action, Answer, Done, Wait
from rolecast.core.space import MAX_LISTED, Space
from rolecast.selectors.cells import in_waves
from rolecast.selectors.protocol import Context


class RandomSearch:
    """Evaluates `sample_fraction` of the arms, rounded up."""

    def __init__(self, sample_fraction: float = 0.25) -> None:
        self._fraction = number("sample_fraction", sample_fraction, above=0, most=1)

    def start(self, context: Context) -> None:
        count = share_of_arms(context.space, self._fraction)
        if count > MAX_LISTED:
            raise ConfigError(
                f"sample_fraction={self._fraction:g} is {count:,} combinations, and the limit is {MAX_LISTED:,}. "
                "Lower it, or use method='auto'."
            )
        self._board = context.board
        self._waves = in_waves(context.space.sample(count, context.rng), context.order)

    def ask(self) -> Action:
        return next(self._waves, None) or (Wait() if self._board.pending else Done())

    def tell(self, answer: Answer) -> None:
        pass


def share_of_arms(space: Space, fraction: float) -> int:
    """`fraction` of the allowed arms, rounded up; of all arms, where they are too many to list."""
    total = len(space.arms()) if space.size <= MAX_LISTED else space.size
    return max(1, math.ceil(round(fraction * total, 9)))
