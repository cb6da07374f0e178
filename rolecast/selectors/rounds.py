"""Rounds of growing size over one order of the datapoints, for the methods that drop arms between rounds.

A round is judged on its own cells alone, so who is dropped depends on the seed and the data, never on timing. While
its last cells are in flight, free slots run ahead on the arms that look like staying.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence

from rolecast.core.messages import Action, Evaluate, Wait, Withdraw
from rolecast.core.scoreboard import Scoreboard
from rolecast.selectors.cells import evaluate, restricted
from rolecast.selectors.protocol import Context

Sieve = Callable[[Sequence[int], Scoreboard], Sequence[int]]
"""Those of the arms that need more data, going by a scoreboard. It must change nothing."""


def sizes(datapoints: int, n_initial: int | None, growth_factor: float) -> Iterator[int]:
    """How many datapoints have been seen by the end of each round. The first round takes a tenth by default."""
    seen, first = 0, n_initial or max(1, datapoints // 10)
    while seen < datapoints:
        seen = math.ceil(min(datapoints, max(seen + first, seen * growth_factor)))
        yield seen


def play(context: Context, arms: Sequence[int], n: int, sieve: Sieve) -> Generator[Action, None, Scoreboard]:
    """Evaluate `arms` on the first `n` datapoints, and return the scoreboard of exactly those cells."""
    board, points = context.board, context.order[:n]
    ahead = _run_ahead(context, arms, n, sieve)
    for action in evaluate(board, arms, points):
        yield next(ahead, action) if isinstance(action, Wait) else action
    return restricted(board, arms, points)


def withdraw(arms: Sequence[int], staying: Sequence[int]) -> Withdraw:
    """Take back what was asked ahead for the arms that did not stay."""
    return Withdraw(sorted(set(arms).difference(staying)))


def _run_ahead(context: Context, arms: Sequence[int], n: int, sieve: Sieve) -> Iterator[Action]:
    """Asks for no more than the free slots: a queue would have to drain before the round could be judged."""
    board = context.board
    likely, judged_at = arms, -len(arms)
    for point in context.order[n:]:
        while True:
            if board.n - judged_at >= len(arms):
                likely, judged_at = sieve(arms, board), board.n
            if likely:
                break
            yield Wait()
        fresh = [arm for arm in likely if not board[arm].has(point)]
        while fresh:
            free = context.free
            yield Evaluate(fresh[-free:], (point,))
            del fresh[-free:]
