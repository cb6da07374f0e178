"""Runs a selector and holds it to the protocol. A live search and a replay differ only in who answers."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

from rolecast.core.errors import SelectorError
from rolecast.core.messages import Advice, Answer, Conclusion, Consult, Control, Done, Evaluate, Reward, Wait, Withdraw
from rolecast.selectors.proof import with_proof
from rolecast.selectors.protocol import Context, Selector
from rolecast.verdict.bounds import check_metrics
from rolecast.verdict.ranking import Ranking

_MAX_IDLE_ASKS = 100_000


@dataclass(frozen=True, slots=True)
class Request:
    """Cells that are new, and now pending."""

    arm: int
    points: list[int]


Order = Request | Withdraw | Consult | Control


class Driver:
    """`done` is set once the selector has said so; cells may still be pending then."""

    def __init__(self, selector: Selector, context: Context, known: Iterable[Reward] = ()) -> None:
        self.selector = with_proof(selector, context)
        self.context = context
        self.board = context.board
        self._name = type(selector).__name__
        self._unchecked = context.objective.require
        self.done: Done | None = None
        self._consulting = 0
        self._rng = random.Random(context.seed)
        self.selector.start(context)
        self.tell(known)

    @property
    def outstanding(self) -> int:
        """How many answers are still to come."""
        return self.board.pending + self._consulting

    def tell(self, answers: Iterable[Answer]) -> None:
        """Record answers and pass them on."""
        record, tell = self.board.record, self.selector.tell
        for answer in answers:
            if isinstance(answer, Advice):
                self._consulting -= 1
                self.board.spent_usd += answer.spent_usd
            else:
                record(answer)
                if self._unchecked and isinstance(answer, Reward) and not (answer.failed or answer.held):
                    check_metrics(self._unchecked, answer)
                    self._unchecked = ()
            tell(answer)

    def ask(self) -> list[Order]:
        """Ask until the slots are full, or the selector waits or is done."""
        orders: list[Order] = []
        idle = 0
        while self.done is None and self.context.free:
            before = self.outstanding
            match action := self.selector.ask():
                case Evaluate():
                    orders += self.claim(action)
                case Withdraw():
                    orders.append(action)
                case Consult() | Control():
                    self._consulting += 1
                    orders.append(action)
                case Wait():
                    if not self.outstanding:
                        raise self._broke("waits while nothing is pending. Return Done() when there is no more to do")
                    break
                case Done():
                    self.done = action
                case _:
                    raise self._broke(f"returned {action!r} from ask(), not Evaluate, Withdraw, Consult, Wait or Done")
            idle = idle + 1 if self.outstanding == before else 0
            if idle > _MAX_IDLE_ASKS:
                raise self._broke("keeps asking for cells that are answered or pending. Return Wait() or Done()")
        return orders

    def claim(self, action: Evaluate) -> list[Request]:
        """Mark the new cells of `action` as pending. Arms are shuffled, so that no candidate always goes first."""
        context = self.context
        if isinstance(action.points, int | Integral):
            points = context.order[: max(0, int(action.points))]
        else:
            points = [int(point) for point in action.points]
            if not all(0 <= point < context.datapoints for point in points):
                raise self._broke(f"asked for a datapoint outside 0 to {context.datapoints - 1}")
        arms = [int(arm) for arm in action.arms]
        for arm in arms:
            if not context.space.allows(arm):
                raise self._broke(f"asked for arm {arm}, which does not exist or is ruled out")
        self._rng.shuffle(arms)
        return [Request(arm, fresh) for arm in arms if (fresh := self.board.claim(arm, points))]

    def conclusion(self) -> Conclusion:
        """What the selector knows beyond the scoreboard, if anything."""
        conclude = getattr(self.selector, "conclude", None)
        return conclude() if conclude and self.board.n else Conclusion()

    def ranking(self) -> Ranking:
        """The decision as it stands."""
        return Ranking(self.context.space, self.board, self.conclusion(), self.context.points)

    def _broke(self, how: str) -> SelectorError:
        return SelectorError(f"The selector {self._name} {how}.")
