"""Runs the user's method as one stage of a longer search."""

from __future__ import annotations

import copy
from collections.abc import Generator

from rolecast.core.messages import Action, Done, Evaluate, Wait, Withdraw
from rolecast.selectors.protocol import Context, Selector

BLANKET_SHARE = 0.8  # of the error that is left, shared equally; the rest is kept for candidates that may be added


class Stage:
    """Starts `method` on the same scoreboard, and tells it of only a `share` of the budget."""

    def __init__(self, method: Selector, context: Context, share: float) -> None:
        self.method = method
        self._context = copy.copy(context)
        if context.budget_usd is not None:
            self._context.budget_usd = max(
                0.0, share * (context.budget_usd + context.resumed_usd) - context.resumed_usd
            )
        method.start(self._context)

    def run(self, *, strict: bool) -> Generator[Action, None, Done]:
        """Pass on its actions, and return its `Done` once nothing is pending. `strict` ends it at its share."""
        board, budget_usd = self._context.board, self._context.budget_usd
        arms: set[int] = set()
        while True:
            spent = strict and budget_usd is not None and board.spent_usd >= budget_usd
            if isinstance(action := Done(reason="budget") if spent else self.method.ask(), Done):
                break
            if isinstance(action, Evaluate):
                arms.update(action.arms)
            yield action
        if board.pending:
            yield Withdraw([arm for arm in arms if board[arm].pending])
        while board.pending:
            yield Wait()
        return action
