"""The selector behind `engine.route`: halve the combinations down to a few, then run those on every input.

The halving reads only the first inputs, so the rest can test a router. Every cut is a function of the scoreboard, so
a resume, or a process that did not run the search, comes to the same shortlist without spending anything.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rolecast.core.messages import Action, Answer, Done
from rolecast.core.objective import ROUTE
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.route.cases import RoutingCase, Sample
from rolecast.route.fitting import fit
from rolecast.route.policies import hull
from rolecast.selectors.cells import evaluate
from rolecast.selectors.protocol import Context

MOST_ARMS = 128  # a larger space is sampled
_FEW = 6
# The halving may take this share of the inputs, and of the budget. More would pick better, and leave less for the test.
_SHARE = 0.3
_LEAST_ROWS, _MOST_ROWS = 16, 400
_NICHE = 0.1  # a combination is judged on the tenth of the inputs that suit it best
_THRIFT = 4.0  # a router may set a dollar at several times what a blind mixture gets for it
_HOPELESS = 1.0  # standard errors behind, even there

_Run = Callable[[list[int], Sequence[RoutingCase], float], Iterable[Action]]


@dataclass(frozen=True, slots=True)
class Shortlisted:
    """`cases` are those that all `arms` have run on. The first `screened` of them took part in choosing the arms."""

    arms: list[int]
    cases: list[RoutingCase]
    screened: int


class Shortlist:
    """A `Selector`, for a search on the dataset that `cases` came from."""

    heavy = True
    _method = ROUTE

    def __init__(self, cases: Sequence[RoutingCase]) -> None:
        self._cases = cases

    def start(self, context: Context) -> None:
        self._context = context
        self._short_of_money = False
        self._steps = self._halve(context.board, pool(context.space, context.baseline), self._run)

    def ask(self) -> Action:
        return next(self._steps, None) or Done(reason="budget" if self._short_of_money else "complete")

    def tell(self, answer: Answer) -> None:
        pass

    def read(self, board: Scoreboard, space: Space, baseline: int | None) -> Shortlisted:
        """What a search has come to, however it ended."""
        try:
            next(self._halve(board, pool(space, baseline), lambda *_: ()))
        except StopIteration as end:
            found: Shortlisted = end.value
        return found

    def _halve(self, board: Scoreboard, arms: list[int], run: _Run) -> Generator[Action, None, Shortlisted]:
        rounds = max(1, math.ceil(math.log2(len(arms) / _FEW))) if len(arms) > 2 else 0
        most = min(_MOST_ROWS, _SHARE * len(self._cases))
        read: set[int] = set()
        for turn in range(1, rounds + 1):
            cases = self._cases[: max(_LEAST_ROWS, int(most / 2 ** (rounds - turn)))]
            yield from run(arms, cases, _SHARE * turn / rounds)
            arms = _usable(board, arms, cases)
            if len(cases := _finished(board, arms, cases)) > 1:
                read.update(case.point for case in cases)
                arms = _cut(arms, Sample.of(board, arms, cases), last=turn == rounds)
        cases = self._cases if len(arms) > 1 else self._cases[: max(_LEAST_ROWS, int(most))]  # one needs no router
        yield from run(arms, cases, 1.0)
        arms = _usable(board, arms, cases)
        cases = sorted(_finished(board, arms, cases), key=lambda case: case.point not in read)
        return Shortlisted(arms, cases, sum(case.point in read for case in cases))

    def _run(self, arms: list[int], cases: Sequence[RoutingCase], share: float) -> Iterator[Action]:
        """Run `arms` on as many of `cases` as can be had before the search has spent that share of its budget."""
        context, board = self._context, self._context.board
        points = [case.point for case in cases]
        done = 0
        while done < len(points) and arms:
            # Only what has been paid shows what a judge or a reference adds, so batches start small.
            end = done + max(2, done)
            if context.budget_usd is not None:
                left_usd = share * (context.budget_usd + context.resumed_usd) - context.resumed_usd - board.spent_usd
                end = done + self._affordable(arms, points[done:end], left_usd)
                if end == done and done >= 2:
                    self._short_of_money = share == 1
                    return
                end = max(2, end)  # nothing can be cut on less
            yield from evaluate(board, arms, points[done:end])
            done = end
            if done >= _LEAST_ROWS:
                arms = _usable(board, arms, cases)

    def _affordable(self, arms: list[int], points: list[int], left_usd: float) -> int:
        """How many of `points` to run next. Each is given twice its likely price, but for the first."""
        board = self._context.board
        prices_usd = {}
        for arm in arms:
            paid = [reward.spent_usd for reward in board[arm].rewards.values() if reward.spent_usd]
            prices_usd[arm] = sum(paid) / len(paid) if paid else board[arm].cost_usd or 0.0
        total_usd = 0.0
        for count, point in enumerate(points):
            if lacking := [arm for arm in arms if not board[arm].has(point)]:
                row_usd = sum(prices_usd[arm] for arm in lacking)
                if 2 * total_usd + row_usd > left_usd:
                    return count
                total_usd += row_usd
        return len(points)


def pool(space: Space, baseline: int | None) -> list[int]:
    """The arms to start from. A sample has today's, and those that give all roles one model, which span the prices."""
    alike = (
        space.find(dict.fromkeys(space.roles, label))
        for label in space.labels[0]
        if all(label in labels for labels in space.labels)
    )
    first = [arm for arm in (baseline, *alike) if arm is not None and space.allows(arm)]
    return sorted(list(dict.fromkeys([*first, *space.sample(MOST_ARMS, random.Random(0))]))[:MOST_ARMS])


def _usable(board: Scoreboard, arms: list[int], cases: Sequence[RoutingCase]) -> list[int]:
    """Those that have a known cost and have worked on some of `cases`."""

    def has_worked(arm: int) -> bool:
        return any((reward := board[arm].rewards.get(case.point)) and not reward.failed for case in cases)

    return [arm for arm in arms if board[arm].cost_usd is not None and has_worked(arm)]


def _finished(board: Scoreboard, arms: list[int], cases: Sequence[RoutingCase]) -> list[RoutingCase]:
    """The cases that all `arms` have run on, up to where most are no longer so.

    Any that lie further on are another search's, which may have chosen them by their scores.
    """
    tallies = [board[arm] for arm in arms]
    whole = [all(case.point in tally.rewards or case.point in tally.ungraded for tally in tallies) for case in cases]
    end = int(np.cumsum([0, *(2 if is_whole else -1 for is_whole in whole)]).argmax()) if arms else 0
    return [case for case, is_whole in zip(cases[:end], whole, strict=False) if is_whole]


def _cut(arms: list[int], sample: Sample, *, last: bool) -> list[int]:
    """The better half: the arms of the best blind mixtures, and those that come closest to leading on some inputs.

    A mean alone would drop a specialist, which is just what a router has use for.
    """
    costs_usd, scores = sample.mean(sample.costs_usd), sample.mean(sample.scores)
    corners = hull(costs_usd, scores)
    fitted = fit(sample)
    predicted = fitted.predictor.split(fitted.unseen)[0]
    lead = np.full(len(arms), -np.inf)
    slopes = np.diff(scores[corners]) / np.diff(costs_usd[corners])
    for price in (0.0, *slopes, *(_THRIFT * slopes)):
        worth = predicted - price * costs_usd
        lead = np.maximum(lead, np.quantile(worth - worth[:, corners].max(1, keepdims=True), 1 - _NICHE, axis=0))
    lead[corners] = np.inf
    kept = np.argsort(-lead, kind="stable")[: max(len(corners), _FEW if last else math.ceil(len(arms) / 2))]
    if last and len(sample.inputs) >= _LEAST_ROWS and (variance := sample.scores.var(0).mean()):
        error = np.sqrt(2 * variance / sample.size)
        kept = kept[lead[kept] >= -_HOPELESS * error]
    return sorted(arms[place] for place in kept)
