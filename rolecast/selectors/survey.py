"""For the methods that evaluate a few arms on all the data, then choose the next few from the results.

An arm that is clearly behind the best after a quarter of the data stops there, since it cannot be the answer.

Choices follow from finished arms alone, so they depend on the seed and the data, never on timing. While the last
cells of a batch are in flight, free slots start on the batch that the results so far point to.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

from rolecast.core.messages import Action, Done, Evaluate, Wait, Withdraw
from rolecast.core.scoreboard import Scoreboard
from rolecast.selectors import rounds
from rolecast.selectors.bounds import bounds, likely_range, under_ceilings
from rolecast.selectors.cells import evaluate, restricted
from rolecast.selectors.protocol import Context

_FEWEST_TO_SCREEN = 10
_CONFIDENCE = 2.0
_ENOUGH_TO_GUESS = 0.8  # of a batch's cells; a wrong guess is money spent on an arm that the method passes over

Values = Mapping[int, float]
"""Each evaluated arm's mean J, in order. It is minus infinity for an arm with no score, or over a ceiling."""

Choose = Callable[[Values], Sequence[int]]
"""The new arms to evaluate next, or none to end. It must give the same arms for the same values."""


def survey(context: Context, choose: Choose) -> Iterator[Action]:
    """The actions of a whole search."""
    values: dict[int, float] = {}
    guessed: set[int] = set()
    while batch := choose(values):
        yield Withdraw(sorted(guessed.difference(batch)))
        guessed.clear()
        ahead = _run_ahead(context, choose, dict(values), batch, guessed)
        for action in _measure(context, batch, values):
            yield next(ahead, action) if isinstance(action, Wait) else action
    yield Done()


def _measure(context: Context, batch: Sequence[int], values: dict[int, float]) -> Iterator[Action]:
    """Evaluate `batch`, and add it to `values`."""
    batch = yield from _screen(context, batch, values)
    yield from evaluate(context.board, batch, context.order)
    values.update(_values(restricted(context.board, batch, context.order), batch))


def _screen(context: Context, batch: Sequence[int], values: dict[int, float]) -> Generator[Action, None, Sequence[int]]:
    """Return the arms that are worth the rest of the data, and put the rough values of the others in `values`."""
    n, best = context.datapoints // 4, max(values.values(), default=-math.inf)
    if n < _FEWEST_TO_SCREEN or best == -math.inf:
        return batch

    def hopeful(arms: Sequence[int], board: Scoreboard) -> list[int]:
        scores = likely_range(board.low, board.high, board.n)
        limits = {arm: bounds(board[arm], scores, _CONFIDENCE, out_of=context.datapoints) for arm in arms}
        return [arm for arm in arms if not board[arm].n or limits[arm].upper >= best]

    seen = yield from rounds.play(context, batch, (n, context.datapoints), hopeful)
    staying = hopeful(batch, seen)
    yield rounds.withdraw(batch, staying)
    values.update(_values(seen, [arm for arm in batch if arm not in staying]))
    return staying


def _values(board: Scoreboard, arms: Sequence[int]) -> dict[int, float]:
    fit = {arm for arm in arms if board[arm].n and under_ceilings(board[arm], board.objective)}
    return {arm: board[arm].value if arm in fit else -math.inf for arm in arms}


def _run_ahead(
    context: Context, choose: Choose, values: dict[int, float], batch: Sequence[int], guessed: set[int]
) -> Iterator[Action]:
    board = context.board
    while batch:
        while sum(len(board[arm].pending) for arm in batch) > (1 - _ENOUGH_TO_GUESS) * len(batch) * context.datapoints:
            yield Wait()
        values.update(_values(board, batch))
        batch = choose(values)
        guessed.update(batch)
        for point in context.order:
            for arm in batch:
                if not board[arm].has(point):
                    yield Evaluate((arm,), (point,))
