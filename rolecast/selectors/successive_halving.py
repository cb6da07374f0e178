"""Successive halving (Karnin, Koren and Somekh, 2013), budgeted in dollars.

Each of ⌈log₂ K⌉ rounds gets an equal share of the money, runs every survivor on the same datapoints, and drops the
worse half. It assumes nothing about prices or roles, which makes it hard to fool.
"""

from __future__ import annotations

import math

from rolecast.core.messages import Action, Answer, Conclusion, Done, Evaluate, Reward, Wait
from rolecast.selectors.bounds import price
from rolecast.selectors.protocol import Context

_MAX_ARMS = 1_024  # a larger space is sampled
_MIN_DEPTH = 8
_STRAGGLERS = 0.05  # the share of a round's cells that its cut does not wait for


class SuccessiveHalving:
    """With no budget, or nothing to pay, the datapoints double each round and the last round has them all."""

    def start(self, context: Context) -> None:
        self._context = context
        self._alive = context.space.sample(_MAX_ARMS, context.rng)
        self._depth = self._turn = self._asked = 0
        self._round_began_usd = 0.0
        self._paid: dict[int, tuple[float, int]] = {}
        self._paid_cells = 0

    def ask(self) -> Action:
        board, budget_usd = self._context.board, self._context.budget_usd
        while True:
            if budget_usd is not None and self._depth and board.pending and not self._paid_cells:
                return Wait()
            if not self._round_is_over():
                if action := self._next_cell():
                    return action
            elif board.pending > _STRAGGLERS * self._asked * (len(self._alive) > 2):
                return Wait()
            elif len(self._alive) <= 2:
                return Done(reason="complete" if self._depth == self._context.datapoints else "budget")
            else:
                self._alive = self._ranked()[: math.ceil(len(self._alive) / 2)]
                self._round_began_usd, self._asked = self._committed_usd(), 0

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Reward) and (answer.spent_usd or self._asked):
            usd, cells = self._paid.get(answer.arm, (0.0, 0))
            self._paid[answer.arm] = usd + answer.spent_usd, cells + 1
            self._paid_cells += 1

    def conclude(self) -> Conclusion:
        """The best survivor. Goals that weigh price are left to the ranking, which sees the dropped arms too."""
        if self._context.objective.goal in ("within", "above"):
            return Conclusion()
        leader = self._ranked()[0]
        return Conclusion(leader if self._context.board[leader].n else None)

    def _next_cell(self) -> Evaluate | None:
        arm, point = self._alive[self._turn], self._context.order[self._depth]
        self._turn += 1
        if self._turn == len(self._alive):
            self._turn, self._depth = 0, self._depth + 1
        if self._context.board[arm].has(point):
            return None
        self._asked += 1
        return Evaluate([arm], [point])

    def _round_is_over(self) -> bool:
        """Only ever between datapoints, so that the survivors are compared on the same ones."""
        context = self._context
        if self._turn or not self._depth:
            return False
        rounds_left = max(1, math.ceil(math.log2(len(self._alive))))
        if context.budget_usd is None or not context.board.spent_usd:
            wanted = max(_MIN_DEPTH, context.datapoints / 2 ** (rounds_left - 1))
            return self._depth >= min(wanted, context.datapoints)
        if self._depth == context.datapoints:
            return True
        share_usd = (context.budget_usd - self._round_began_usd) / rounds_left
        row_usd = sum(self._price_usd(arm) for arm in self._alive)
        overshoot = 1.0 if rounds_left == 1 else 0.5
        return self._committed_usd() + overshoot * row_usd > self._round_began_usd + share_usd

    def _price_usd(self, arm: int) -> float:
        usd, cells = self._paid.get(arm, (self._context.board.spent_usd, max(1, self._paid_cells)))
        return usd / cells

    def _committed_usd(self) -> float:
        board = self._context.board
        return board.spent_usd + sum(len(board[arm].pending) * self._price_usd(arm) for arm in self._alive)

    def _ranked(self) -> list[int]:
        """The survivors, best first. Those that reach a goal's bar come after the leader, cheapest first."""
        board, objective = self._context.board, self._context.objective

        def standing(arm: int) -> tuple[bool, float]:
            tally = board[arm]
            unfit = tally.failures == tally.n or not objective.admits(tally.cost_usd, tally.latency_s)
            return unfit, -round(tally.value, 12)

        ranked = sorted(self._alive, key=standing)
        # On a few datapoints most arms tie. Price settles only the lead, or it would drop every dear arm.
        leader = min(ranked, key=lambda arm: (standing(arm), price(board[arm])))
        rest = [arm for arm in ranked if arm != leader]
        if objective.goal in ("within", "above"):
            bar = objective.level if objective.goal == "above" else board[leader].score - objective.level
            rest.sort(key=lambda arm: (standing(arm)[0], price(board[arm]) if board[arm].score >= bar else math.inf))
        return [leader, *rest]
