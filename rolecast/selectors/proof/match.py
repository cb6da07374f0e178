"""The goal `match`: choose contenders, then run them beside the baseline until the cheapest that can be is proven."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import astuple
from itertools import chain, islice
from operator import itemgetter

from rolecast.core.errors import ConfigError
from rolecast.core.messages import Action, Answer, Conclusion, Controlled, Done, Evaluate, Reward, Skipped, Wait
from rolecast.core.objective import NO_BASELINE
from rolecast.core.stakes import Stakes
from rolecast.identity.hashing import digest
from rolecast.selectors.blas import one_blas_thread
from rolecast.selectors.proof.controls import ControlStage, case_of
from rolecast.selectors.proof.method import BLANKET_SHARE, Stage
from rolecast.selectors.proof.screen import FIRST_ARMS, Screen
from rolecast.selectors.protocol import Context, Selector
from rolecast.verdict.conditions.checklist import Checklist
from rolecast.verdict.conditions.traffic import check_left_out
from rolecast.verdict.contest import Contender, Contest, ample_rows
from rolecast.verdict.move import Move

_BLANKET_WITH_SCREEN = 0.05  # of the error: enough for an arm that the screen missed and that is far ahead
_METHOD_SHARE = 0.5  # of the budget, for a method of the user's choice
_LEAST_VALUE = 0.04  # of `worth`: the search goes on while it is expected to gain more
_FIRST_GAIN = 0.15  # with no proof yet, even a small saving is worth a good chance of one
_NEAR_BEST = 0.3  # of the best contender's value for its price; one with less waits, and catches up if that fails
_HOPE_AT_AMPLE = 0.3  # asked for once the spend equals the baseline's cost on `ample_rows`
_SPARE = 2.0  # times the median rows that the best contender needs; the money for so many is kept for it
_LEAST_STEP = 8
_GROWTH = 0.08  # each step adds this share of the rows so far, which bounds both the overshoot and the looks
_LAST_STEPS = 8  # the rows that a proof is still expected to need are asked for in at least so many steps
_MOST_LOOKS = 50  # however near the end, a step adds at least one row for so many that have been read
_ARMS_PER_ROW = 8  # and one for so many arms that have run, since a look takes CPU for each of them
_PATIENCE = 10  # an arm is given up once it has lost this many cells to its provider, plus one for each score


def _rows_needed(contender: Contender) -> int:
    """How many more rows its proof is expected to take, or 0 if it looks false."""
    return max(test.rows() or 0 for test in (*contender.tests, *contender.conditions))


class Match:
    """With no `method`, contenders come from a `Screen`. With one, that runs first, and all arms get equal stakes."""

    heavy = True

    def __init__(self, method: Selector | None) -> None:
        self._method = method

    def start(self, context: Context) -> None:
        if context.baseline is None:
            raise ConfigError(NO_BASELINE)
        self._context = context
        self._baseline = self._pick = context.baseline
        stakes = context.stakes or Stakes(tuple(context.points.order))
        context.stakes = stakes.covering(context.space, BLANKET_SHARE if self._method else _BLANKET_WITH_SCREEN)
        context.space = self._move().narrowed()
        context.lead_with(stakes.order)
        self._controls = ControlStage(context)
        self._was_screened = bool(stakes.screened)
        self._unpaid = False
        self._paid = self._skips = 0
        self._extra_usd = 0.0
        self._stage = self._method and Stage(self._method, context, _METHOD_SHARE)
        self._may_memoise = False
        self._actions = self._todays_first(self._run())

    def ask(self) -> Action:
        if self._unpaid:  # a gap would count against the contender, so nothing is asked for beyond it
            return Done("The budget does not cover the next evaluation.", "budget")
        with one_blas_thread():
            return next(self._actions)

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Controlled):
            self._controls.tell(answer)
            return
        if isinstance(answer, Reward):
            if not self._context.board.in_range:
                raise self._context.objective.out_of_range(answer.score, answer.score)
            self._paid += answer.spent_usd > 0
            self._extra_usd += max(0.0, answer.spent_usd - (answer.cost_usd or 0.0))
        elif isinstance(answer, Skipped) and answer.reason == "budget":
            # An arm that is too dear to run even once leaves the money to the others.
            self._unpaid |= answer.arm == self._baseline or self._context.board[answer.arm].n > 0
        if self._method:
            self._method.tell(answer)

    def conclude(self) -> Conclusion:
        """The pick as of the last look, for progress events. The decision works it out afresh."""
        return Conclusion(self._pick)

    @property
    def _stakes(self) -> Stakes:
        assert self._context.stakes
        return self._context.stakes

    def _move(self) -> Move:
        return Move(self._context.space, self._context.grounds, self._baseline)

    def _run(self) -> Iterator[Action]:
        # A search that ended before, and whose proof needs no further row, pays for nothing more.
        self._settled_at = self._context.board.n if self._was_screened else None
        yield from self._look_for_memos()
        yield from self._check_scorer()
        if self._stage:
            yield Evaluate([self._baseline], _LEAST_STEP)
            if (done := (yield from self._stage.run(strict=True))).reason == "failing":
                yield done
        elif not self._stakes.screened or (yield from self._revive()):
            yield from self._screen()
        yield from self._check_scorer()  # a function of the user's has only now shown whether it asks a judge
        yield from self._prove()
        # A second screen has far less error to give, so it comes last, and only for a question that has changed.
        if not self._method and self._pick == self._baseline and self._stakes.screened not in ("", self._terms()):
            yield from self._screen()
            yield from self._prove()
        yield self._ending()

    def _look_for_memos(self) -> Iterator[Action]:
        context, grounds = self._context, self._context.grounds
        if not (context.points.labelled and grounds.rewritten) or grounds.replayed or self._is_in_vain():
            return
        if grounds.memoised is not None:
            self._may_memoise = bool(grounds.memoised)
        elif Contest(case_of(context), self._stakes).pick is None:  # a search that is proven pays for nothing more
            self._may_memoise = yield from self._controls.look_for_memos(self._baseline)

    def _todays_first(self, actions: Iterator[Action]) -> Iterator[Action]:
        """Where a role may be memoised, today's setup runs first on each row, so that no rival fills the memo."""
        todays = self._context.board[self._baseline]
        for action in actions:
            if self._may_memoise and isinstance(action, Evaluate) and action.arms:
                yield Evaluate([self._baseline], action.points)
                while todays.pending:
                    yield Wait()
            yield action

    def _is_in_vain(self) -> bool:
        """Whether it is known before any run that nothing can be proven."""
        context, grounds = self._context, self._context.grounds
        return bool(grounds.unchecked) or any(check_left_out(grounds.left_out, len(context.points.keys)))

    def _check_scorer(self) -> Iterator[Action]:
        """End the search here if no arm could be proven, whatever it scored."""
        context, is_in_vain = self._context, self._is_in_vain()
        if not is_in_vain:
            yield from self._controls.hear_of_shutdown(self._baseline)
            yield from self._controls.grade(self._baseline)
            if self._controls.cut == "budget":
                yield Done("The budget does not cover checking the scorer.", "budget")
        tally = context.board[self._baseline]
        if not (0 < tally.failures == tally.n or is_in_vain or self._is_blocked()):
            yield from self._controls.look_for_effects(self._baseline)
            if self._controls.cut == "budget":
                yield Done("The budget does not cover checking what each role affects.", "budget")
        is_broken = tally.failures == tally.n and not is_in_vain  # which the search says for itself
        if not is_broken and self._is_blocked():
            yield Done("No combination could be proven as things are, so no more was spent.", "inconclusive")

    def _is_blocked(self) -> bool:
        return any(gap.final for gap in Checklist(case_of(self._context)).of_baseline())

    def _revive(self) -> Generator[Action, None, bool]:
        """Try again the arms that the last screen could get no score for, and tell whether any has one now."""
        context, board = self._context, self._context.board
        if context.space.size > FIRST_ARMS:  # the screen never meant to try them all
            return False
        arms = [arm for arm in context.space.arms() if not (board[arm].n or board[arm].ungraded)]
        yield Evaluate(arms, 2)
        while board.pending:
            yield Wait()
        return any(board[arm].failures < board[arm].n for arm in arms)

    def _screen(self) -> Iterator[Action]:
        screen = Screen(self._context, self._stakes, self._baseline, self._extra)
        self._context.stakes = yield from screen.run(self._terms())

    def _terms(self) -> str:
        """What a screen's choice depends on. Rows and money count once they have about doubled."""
        context = self._context
        budget_usd = None if context.budget_usd is None else context.budget_usd + context.resumed_usd
        sizes = [size and round(math.log2(size)) for size in (len(self._stakes.order), budget_usd)]
        *goal, allow_slower = astuple(context.objective)  # stored terms lack the last, unless it is set
        move = self._move()
        return digest(repr((tuple(goal), sizes)) + "slower" * allow_slower + repr(move.roles) * move.is_forced)[:12]

    def _prove(self) -> Iterator[Action]:
        context, board = self._context, self._context.board
        contest = None
        while True:
            last = contest if board.pending else None
            self._contest = contest = Contest(case_of(context), self._stakes, last)
            self._pick = self._baseline if contest.pick is None else contest.pick
            if (yield from self._try_labels(contest)) or (yield from self._stand_in()):
                contest = None
                continue
            chosen = self._worth_running(contest, with_more=False)
            if not chosen and contest.pick is None:  # no proof is in reach, but each row narrows the margin shown
                chosen = self._worth_running(contest, with_more=True)
            if not chosen and not board.pending:
                return
            for contender in chosen:
                step = max(_LEAST_STEP, int(_GROWTH * contender.rows), min(context.slots // 2, contender.rows // 4))
                # Rows that are asked for past the end of a proof are wasted, so the steps shrink as it comes near.
                if left := _rows_needed(contender):
                    step = min(step, max(_LEAST_STEP, left // _LAST_STEPS, contender.rows // _MOST_LOOKS))
                step = max(step, len(board.scored()) // _ARMS_PER_ROW)
                for order in self._orders(contender.arm):
                    rows = list(islice(self._unasked(contender.arm, order), step))
                    yield Evaluate([contender.arm, self._baseline], rows)
            # The next look comes while some cells still run, so that the slots stay full. The last has seen them all.
            running = board.pending // 2 if chosen else 0
            while board.pending > running:
                yield Wait()

    def _stand_in(self) -> Generator[Action, None, bool]:
        """Returns whether the log has just taken the place of today's model, which was shut down in mid-search."""
        context = self._context
        if context.grounds.from_log or not (context.grounds.logged and self._has_new_skips()):
            return False
        yield from self._controls.hear_of_shutdown(self._baseline)
        return context.grounds.from_log

    def _has_new_skips(self) -> bool:
        before, self._skips = self._skips, len(self._context.board[self._baseline].skipped)
        return self._skips > before

    def _try_labels(self, contest: Contest) -> Generator[Action, None, bool]:
        """Look for a label that an arm would lose, once it has passed its tests. Returns whether anything ran."""
        if contest.pick is not None and self._context.board.n == self._settled_at:
            return False
        for arm in (*contest.blocked, *([] if contest.pick is None else [contest.pick])):
            if not contest.checklist.rules_out(arm) and (yield from self._controls.try_labels(arm)):
                return True
        return False

    def _worth_running(self, contest: Contest, *, with_more: bool) -> list[Contender]:
        values = []
        none_cheaper, worth = 1.0, contest.case.move.worth
        for contender in contest.contenders:
            if any(self._is_lost(arm) for arm in (contender.arm, self._baseline)):
                continue
            if not (rows := self._rows_left(contender.arm)):
                continue
            hope = self._hope(contender, rows, with_more=with_more)
            gain = worth(contender.price) - worth(contest.price)
            if contest.pick is None:
                gain = max(gain, _FIRST_GAIN)
            values.append((none_cheaper * hope * gain, contender))
            none_cheaper *= 1 - hope
        if not self._is_worth_it(sum(value for value, _ in values), 1 - none_cheaper):
            return []
        best = max(value for value, _ in values)
        # The baseline's rows are paid for in any case, so a contender adds only its own price.
        near = [(v, each) for v, each in values if v >= _NEAR_BEST * best * min(1.0, 2 * (each.price + self._extra()))]
        ranked = [each for _, each in sorted(near, key=itemgetter(0), reverse=True)]
        # The others run beside the best only while that leaves the money to finish its proof.
        needed = 0 if with_more else _SPARE * _rows_needed(ranked[0])
        while needed and len(ranked) > 1 and self._rows_paid_for(ranked) < needed:
            ranked.pop()
        return [each for _, each in near if each in ranked]

    def _is_worth_it(self, value: float, hope: float) -> bool:
        """The bar rises with the spend. An unlucky start is cheap to outlast, and a rival at the very margin is not."""
        board = self._context.board
        spent_usd = math.fsum((tally.cost_usd or 0.0) * tally.n for tally in board.scored().values())
        unit = self._contest.case.move.unit(each.price for each in self._contest.contenders)
        spent = spent_usd / (ample_rows(board.objective) * unit * (board[self._baseline].cost_usd or math.inf))
        return value >= _LEAST_VALUE * min(1.0, 0.2 + 2 * spent) and hope >= _HOPE_AT_AMPLE * min(2.0, spent**2)

    def _hope(self, contender: Contender, rows: int, *, with_more: bool) -> float:
        """Its chance of a proof on the rows and money that there are, or `with_more`, if the user may add to them."""
        ample = ample_rows(self._context.objective)
        rows += len(self._context.board[contender.arm].pending)
        now = contender.hope(min(rows, ample, self._rows_paid_for([contender])))
        return (now + contender.hope(max(min(rows, ample), ample - contender.rows))) / 2 if with_more else now

    def _rows_paid_for(self, contenders: Sequence[Contender]) -> float:
        """On how many more rows the budget lets these run beside the baseline."""
        context, extra = self._context, self._extra()
        if context.budget_usd is None or not (run_usd := context.board[self._baseline].cost_usd):
            return math.inf
        row_usd = run_usd * (1 + extra + sum(each.price + extra for each in contenders))
        return (context.budget_usd - context.board.spent_usd) / row_usd

    def _orders(self, arm: int) -> list[Sequence[int]]:
        """The orders in which the arm's unproven tests read the rows."""
        proof, checklist = self._contest.case.proof, self._contest.checklist
        if proof.on_traffic is None or proof.on_traffic.meets_goal(arm):
            return [proof.order]
        others = any(gap.prospect and gap.unmet.condition != "traffic" for gap in checklist.gaps(arm))
        return [proof.order] * (others or not proof.holds(arm)) + [proof.on_traffic.order]

    def _unasked(self, arm: int, order: Sequence[int]) -> Iterator[int]:
        """The rows that the arm's test can still read, from where its earliest stake of its own starts."""
        ours, theirs = self._context.board[arm], self._context.board[self._baseline]
        starts = (stake.start for stake in self._stakes.placed if stake.arm == arm)
        start = min(starts, default=0) if order is self._stakes.order else 0
        return (
            point
            for point in chain(order[start:], order[:start])
            if not (ours.has(point) and theirs.has(point)) and point not in theirs.skipped
        )

    def _rows_left(self, arm: int) -> int:
        """How many `_unasked` has in the order that has fewest, without walking through them."""
        ours, theirs = self._context.board[arm], self._context.board[self._baseline]
        asked = {point for point in chain(ours.rewards, ours.pending, ours.skipped) if theirs.has(point)}
        return min(len(order) - len((asked | theirs.skipped).intersection(order)) for order in self._orders(arm))

    def _is_lost(self, arm: int) -> bool:
        tally = self._context.board[arm]
        return len(tally.skipped - tally.missing) > _PATIENCE + tally.n

    def _extra(self) -> float:
        run_usd = self._context.board[self._baseline].cost_usd
        return self._extra_usd / self._paid / run_usd if self._paid and run_usd else 0.0

    def _ending(self) -> Done:
        contest, context = self._contest, self._context
        if contest.pick is not None:
            return Done("It is proven, and nothing cheaper is likely to be.", "confident")
        tally = context.board[self._baseline]
        if tally.failures == tally.n or self._is_lost(self._baseline):
            return Done("The baseline got too few scores for anything to be compared with it.", "failing")
        if contest.is_empty:
            return Done("The baseline got nothing right, so there is nothing to match.", "complete")
        rival = "replacement" if contest.case.move.is_forced else "cheaper combination"
        if contest.blocked or any(each.chance >= 0.5 for each in contest.contenders):
            return Done(f"A {rival} may match the baseline, but these rows cannot prove it.", "inconclusive")
        none = "No replacement" if contest.case.move.is_forced else "Nothing cheaper"
        return Done(f"{none} is likely to match the baseline.", "complete")
