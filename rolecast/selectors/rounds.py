"""Rounds of growing size over one order of the datapoints, for the methods that drop arms between rounds.

A round is judged on its own cells alone, so who is dropped depends on the seed and the data, never on timing. While
its last cells are in flight, free slots run ahead on the arms that look like staying.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence

from rolecast.core.messages import Action, Evaluate, Wait, Withdraw
from rolecast.core.scoreboard import Scoreboard
from rolecast.selectors.cells import evaluate, restricted
from rolecast.selectors.protocol import Context

_GROWTH_TO_REPLAY = 1.05

Sieve = Callable[[Sequence[int], Scoreboard], Sequence[int]]
"""Those of the arms that need more data, going by a scoreboard. It must change nothing."""


def schedule(datapoints: int, n_initial: int | None, growth_factor: float) -> list[int]:
    """How many datapoints have been seen by the end of each round. The first round takes a tenth by default."""
    ends = [min(datapoints, n_initial or max(1, datapoints // 10))]
    while ends[-1] < datapoints:
        ends.append(math.ceil(min(datapoints, max(ends[-1] + ends[0], ends[-1] * growth_factor))))
    return ends


def play(
    context: Context, arms: Sequence[int], ends: Sequence[int], sieve: Sieve
) -> Generator[Action, None, Scoreboard]:
    """Evaluate `arms` to the first of `ends`, and return the scoreboard of exactly those cells."""
    board, points = context.board, context.order[: ends[0]]
    ahead = _run_ahead(context, arms, ends, sieve)
    for action in evaluate(board, arms, points):
        yield next(ahead) if isinstance(action, Wait) else action
    return restricted(board, arms, points)


def withdraw(arms: Sequence[int], staying: Sequence[int]) -> Withdraw:
    """Take back what was asked ahead for the arms that did not stay."""
    return Withdraw(sorted(set(arms).difference(staying)))


def _run_ahead(context: Context, arms: Sequence[int], ends: Sequence[int], sieve: Sieve) -> Iterator[Action]:
    """Plays the later rounds on the scores so far, and again whenever enough new ones may have changed the outcome."""
    board, order = context.board, context.order
    while True:
        likely, began = arms, board.n
        for seen, end in itertools.pairwise(ends):
            likely = sieve(likely, restricted(board, likely, order[:seen]))
            for point in order[seen:end] if likely else ():
                fresh = [arm for arm in likely if not board[arm].has(point)]
                while fresh:  # no more than the free slots: a queue would have to drain before a round could be judged
                    free = context.free
                    yield Evaluate(fresh[-free:], (point,))
                    del fresh[-free:]
        while board.n <= began * _GROWTH_TO_REPLAY:
            yield Wait()
