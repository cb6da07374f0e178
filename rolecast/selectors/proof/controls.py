"""The work needed to show that a comparison could have failed (see `verdict.conditions.controls`).

It grades *controls*, which are outputs that are known to be bad, and finds rows that have the rare labels. It also runs
today's agent twice on a few labelled rows, which shows whether it memoises a role, and finds the roles with no effect.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from rolecast.core.messages import Action, Control, Controlled, Evaluate, Reward, Wait
from rolecast.selectors.protocol import Context
from rolecast.verdict.conditions import changes, controls, labels
from rolecast.verdict.conditions.case import Case
from rolecast.verdict.effects import EFFECT_ROWS, without_effect
from rolecast.verdict.grounds import are_labels
from rolecast.verdict.memoised import is_memoised
from rolecast.verdict.sizes import CONTROL_ROWS, LABEL_ROWS, MAYBE_SINGLES

_GROWTH = 1.5  # of the rows, at each look that settles nothing
_MOST_LABEL_ROWS = 4 * LABEL_ROWS  # are read in search of a label that an arm has missed once or twice
_PROBES = 8  # rows; on fewer, a role whose model is shut down may not be reached
_KINDS = 2  # of control, that a row usually gets
_LABELS_SHARE = 0.8  # of the budget that is left may go on reading labels; the rest is for trying the rare ones
_REPEAT_SHARE = 0.25  # of the budget that is left may go on running today's agent twice on a few labelled rows
_MOST_REPEATS = 8 * CONTROL_ROWS
_STEADY_RUNS = 10  # a role that gave the same reply in so many runs is taken to have no other


def case_of(context: Context) -> Case:
    """The search as it stands."""
    assert context.stakes
    return Case.of(context.space, context.board, context.points, context.grounds, context.stakes, context.baseline)


def _dearest_usd(runs: Iterable[Reward]) -> float:
    return max((run.cost_usd or 0.0 for run in runs), default=0.0)


class ControlStage:
    """Adds what it learns to `context.grounds`. `cut` says what last kept it from finishing."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._answer: Controlled | None = None
        self._asked: set[int] = set()
        self._graded = {control.point for control in context.grounds.controls}
        self._is_short = False  # of the money to read all the labels that were wanted
        self.cut: str | None = None

    def tell(self, answer: Controlled) -> None:
        """Take the answer to the last `Control`."""
        context, grounds = self._context, self._context.grounds
        self._answer, self.cut = answer, answer.cut
        context.grounds = replace(
            grounds,
            controls=(*grounds.controls, *answer.scores),
            labels=grounds.labels if context.points.labelled else {**grounds.labels, **answer.labels},
            from_log=grounds.from_log or answer.is_gone,
        )
        if answer.is_gone and context.baseline is not None:
            context.grounds.stand_in(context.board, context.baseline)

    def hear_of_shutdown(self, baseline: int) -> Iterator[Action]:
        """Where a log gave today's outputs, find out whether today's model still answers."""
        context = self._context
        assert context.stakes
        if context.grounds.logged and not context.grounds.from_log:
            if not context.board[baseline].n:
                yield Evaluate([baseline], context.stakes.order[:_PROBES])
            yield from self._ask(Control(baseline, ()))

    def look_for_memos(self, baseline: int) -> Generator[Action, None, bool]:
        """Run today's agent twice on some new rows. Returns whether a role that could be swapped may be memoised.

        This is for labelled or logged rows, as the others have a first run anyway. `engine.grounds` compares the two.
        More rows follow while a role has been called by first runs alone, but by too few to rule out chance.
        """
        context, board = self._context, self._context.board
        assert context.stakes
        if not board[baseline].n:  # to learn its price, and that it works
            yield Evaluate([baseline], context.stakes.order[:2])
            yield from self._drain()
        used = {point for tally in board.scored().values() for point in tally.rewards}
        unused = [point for point in context.stakes.order if point not in used][:_MOST_REPEATS]
        unused = self._affordable(unused, _dearest_usd(board[baseline].rewards.values()) / _REPEAT_SHARE)
        if len(unused) < CONTROL_ROWS or board[baseline].failures == board[baseline].n:
            return False
        firsts: Counter[str] = Counter()
        seconds: list[Reward] = []
        for start in range(0, len(unused), CONTROL_ROWS):
            rows = unused[start : start + CONTROL_ROWS]
            firsts.update((yield from self._ask(Control(baseline, rows, graded=False))).reached)
            yield Evaluate([baseline], rows)
            yield from self._drain()
            seconds += [run for point in rows if (run := board[baseline].rewards.get(point))]
            again = {role for run in seconds for role in run.by_role or ()}
            if self.cut or all(role in again or is_memoised(count, 0) for role, count in firsts.items()):
                break
        return bool(changes.seldom_reached(context.space, seconds))

    def look_for_effects(self, baseline: int) -> Iterator[Action]:
        """Find out, for each role that could be swapped, whether its replies affect what is compared.

        A role that always says the same has no other reply to be tried with, and counts as having an effect.
        """
        context, grounds = self._context, self._context.grounds
        assert context.stakes
        unknown = [role for role in changes.searched(context.space) if role not in grounds.has_effect]
        if not (unknown and grounds.rewritten) or grounds.replayed or grounds.from_log:
            return
        effects: defaultdict[str, set[str | None]] = defaultdict(set)
        reached: Counter[str] = Counter()
        row_usd = _dearest_usd(context.board[baseline].rewards.values())
        for start, end in pairwise((0, *EFFECT_ROWS)):
            if not (rows := list(context.stakes.order[start:end])):
                break
            if len(self._affordable(rows, row_usd)) < len(rows):
                self.cut = "budget"
                return
            idle = without_effect(effects)
            roles = [role for role in context.space.roles if role in idle or role not in effects]
            answer = yield from self._ask(Control(baseline, rows, graded=False, roles=roles))
            if answer.cut in ("budget", "stopped") or (answer.cut and not answer.reached):
                return
            row_usd = answer.spent_usd / len(rows)  # nothing, if today's runs were stored and the agent has no `charge`
            reached.update(answer.reached)
            for role, changed in answer.effects.items():
                effects[role] |= changed
            seldom_seen = {role for role in unknown if role not in effects and reached[role] < _STEADY_RUNS}
            if not (seldom_seen or without_effect(effects).intersection(unknown)):
                break
        found = {role: role not in without_effect(effects) for role in unknown}
        context.grounds = replace(context.grounds, has_effect={**grounds.has_effect, **found})

    def grade(self, arm: int) -> Iterator[Action]:
        """Grade controls on ever more of the first rows, until it is clear whether the scorer catches them.

        `arm` is run on those rows too.
        """
        context, case = self._context, case_of(self._context)
        assert context.stakes
        if not controls.are_needed(case):
            return
        paid_for = context.board[arm].rewards
        order = sorted(context.stakes.order, key=lambda point: (point not in self._graded, point not in paid_for))
        order, rows = order[: controls.MOST_ROWS], CONTROL_ROWS
        while not self._is_settled():
            yield Evaluate([arm], order[:rows])
            yield from self._drain()
            tally = context.board[arm]
            if fresh := [point for point in order[:rows] if point in tally.rewards and point not in self._graded]:
                runs = tally.rewards.values()
                row_usd = _KINDS * max(run.grading_usd for run in runs) + context.points.labelled * _dearest_usd(runs)
                paid = self._affordable(fresh, row_usd)
                self._graded.update(paid)
                yield from self._ask(Control(arm, paid))
                self.cut = "budget" if len(paid) < len(fresh) else self.cut
            if self.cut or rows >= len(order) or tally.n < rows / 2:
                return
            rows = int(_GROWTH * rows)

    def _is_settled(self) -> bool:
        gaps = list(controls.check(case_of(self._context)))
        return not gaps or any(gap.final for gap in gaps)

    def try_labels(self, arm: int) -> Generator[Action, None, bool]:
        """Run the arm on a row of each label that it has yet to give. Returns whether anything new was asked for."""
        context, case = self._context, case_of(self._context)
        assert context.stakes and context.baseline is not None
        if rows := labels.rows_to_try(case, arm):
            yield Evaluate([arm, context.baseline], rows)
            yield from self._drain()
            return True
        if context.points.labelled or self._is_short or self.cut in ("budget", "stopped"):
            return False
        known = context.grounds.labels
        wanted = list(context.board[context.baseline].rewards)  # their outputs are paid for
        if not (unread := self._unread(wanted)) and are_labels(known, MAYBE_SINGLES):
            doubted = any(not gap.final for gap in labels.check(case, arm))
            count = min(_MOST_LABEL_ROWS, 2 * len(known)) if doubted else LABEL_ROWS
            run_usd = _dearest_usd(context.board[context.baseline].rewards.values())
            unread = self._affordable(self._unread(context.stakes.order[:count]), run_usd / _LABELS_SHARE)
            self._is_short = run_usd > 0 and len(unread) < len(self._unread(context.stakes.order[:count]))
        if unread:
            self._asked.update(unread)
            yield from self._ask(Control(context.baseline, unread, graded=False))
        return bool(unread)

    def _affordable(self, points: list[int], each_usd: float) -> list[int]:
        """A control passes no scheduler. The meter would stop its calls at the cap, but cannot stop a `charge`."""
        context = self._context
        if context.budget_usd is None or not each_usd:
            return points
        return points[: max(0, int((context.budget_usd - context.board.spent_usd) / each_usd))]

    def _unread(self, points: Sequence[int]) -> list[int]:
        return [point for point in points if point not in self._context.grounds.labels and point not in self._asked]

    def _ask(self, control: Control) -> Generator[Action, None, Controlled]:
        """A control takes no slots of its own, so it runs while no cell does."""
        yield from self._drain()
        self._answer = None
        yield control
        while self._answer is None:
            yield Wait()
        return self._answer

    def _drain(self) -> Iterator[Action]:
        while self._context.board.pending:
            yield Wait()
