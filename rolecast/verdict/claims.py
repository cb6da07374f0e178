"""The decision for the two goals that have a proof, `match` and `above`: its status, its figures and its words."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from rolecast.core.points import Points
from rolecast.core.results import Decision, Unmet
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import ERROR, Stakes
from rolecast.verdict.betting import Prospect
from rolecast.verdict.conditions import changes, controls, labels, production, traffic
from rolecast.verdict.conditions.case import Case, Gap
from rolecast.verdict.conditions.checklist import Checklist
from rolecast.verdict.contest import Contest, ample_rows
from rolecast.verdict.grounds import Grounds
from rolecast.verdict.paired import price_of_rows
from rolecast.verdict.ranking import Ranking
from rolecast.verdict.wording import count, percent, scoring, with_bounds

_LONG_SHOT = 0.1  # an arm less likely than this to be within the margin is no contender
_RARE_ROLE = 0.5  # a role that fewer of the rows reach is named if it keeps today's model
_MOST_NAMED = 8  # rare labels in a claim


class Claims:
    """`spent_usd` is what the search has cost."""

    def __init__(
        self,
        space: Space,
        board: Scoreboard,
        points: Points,
        grounds: Grounds,
        stakes: Stakes,
        baseline: int | None,
        spent_usd: float,
    ) -> None:
        self._case = Case.of(space, board, points, grounds, stakes, baseline)
        self._board = board
        self._objective = board.objective
        self._proof = self._case.proof
        self._stakes = stakes
        self._spent_usd = spent_usd

    @cached_property
    def _contest(self) -> Contest:
        return Contest(self._case, self._stakes)

    @cached_property
    def _checklist(self) -> Checklist:
        return Checklist(self._case) if self._case.rival is None else self._contest.checklist

    @property
    def matched(self) -> int | None:
        """The pick of a `match`: the cheapest proven arm, or else the baseline, or the best that can replace it."""
        contest, board = self._contest, self._board
        if contest.pick is not None or contest.is_empty or not self._case.move.is_forced:
            return self._case.baseline if contest.pick is None else contest.pick
        if (nearest := self._nearest()) and board[nearest[0]].n:
            return nearest[0]
        working = [arm for arm in board.scored() if self._case.move.allows(arm) and board[arm].failures < board[arm].n]
        return max(working, key=lambda arm: (board[arm].score, board[arm].n, -arm), default=None)

    def none(self, cause: str) -> Decision:
        """The decision where nothing is worth picking."""
        return Decision("none", cause, reason=_in_words(unmet := self._unmet_by_all()), unmet=unmet)

    def _unmet_by_all(self) -> tuple[Unmet, ...]:
        """The conditions that keep any arm from being proven."""
        return tuple(gap.unmet for gap in self._checklist.of_baseline() if gap.final)

    def above(self, ranking: Ranking) -> Decision:
        """Whether the ranking's pick is above the level."""
        pick, level, proof = ranking.pick, self._objective.level, self._proof
        assert pick is not None
        claim = with_bounds(f"The pick {scoring(self._case.points)} above {level:g}", "it", self._objective)
        if not (self._board.in_range and self._objective.is_testable):
            low, high = self._objective.limits
            reason = f"A proof needs the scores' range, and {low:g} to {high:g} does not hold them and the level. "
            reason += "Give it as score_range=(least, most)."
            return Decision("open", claim, ranking.chance_above(pick, level), reason, self._board[pick].n)
        tests = proof.prospects(pick)
        chance = ranking.chance_above(pick, level) * math.prod(test.chance for test in tests[1:])
        decision = self._counted(Decision("open", claim, chance), pick)
        return self._proven(decision, pick) if self._checklist.holds(pick) else self._unproven(decision, pick, tests)

    def match(self, ranking: Ranking) -> Decision:
        """Whether a cheaper arm matches the baseline. If none is proven to, the decision is about the nearest."""
        contest, baseline = self._contest, self._case.baseline
        assert baseline is not None
        if contest.is_empty:
            tally = self._board[baseline]
            ending = "failed" if tally.failures == tally.n else "got the lowest score"
            return self.none(f"Every run of the baseline {ending}, so to match it would prove nothing.")
        if (pick := contest.pick) is not None:
            chance = math.prod(test.chance for test in self._proof.prospects(pick))
            return self._proven(self._matching(pick, "The pick", contest.price, chance), pick)
        if (nearest := self._nearest()) is None:
            subject = "A replacement" if self._case.move.is_forced else "A cheaper setup"
            claim = with_bounds(f"{subject} {self._trails(None)}", "it", self._objective)
            chance = max((each.chance for each in contest.contenders), default=0.0)
            unmet = self._unmet_by_all()
            decision = Decision("open", claim, chance, _in_words(unmet) or self._no_contender(), unmet=unmet)
            graded, caught = controls.tally(self._case)
            return replace(decision, controls=graded, controls_caught=caught)
        arm, price, chance, tests = nearest
        decision = replace(self._matching(arm, self._case.name(arm), price, chance), contender=ranking.combo(arm))
        return self._unproven(decision, arm, tests)

    def _nearest(self) -> tuple[int, float, float, list[Prospect]] | None:
        """The unproven arm that the user should hear of, with its price, its chance and its tests."""
        contest, proof, ample = self._contest, self._proof, ample_rows(self._objective)
        move, worth = self._case.move, self._case.move.worth
        tried = [each for each in contest.contenders if each.rows and each.chance >= _LONG_SHOT]
        # Among long shots, the one that has run most has the narrowest margin to show.
        best = max(tried, key=lambda c: (c.hope(ample) + 0.01) * worth(c.price) * math.sqrt(c.rows), default=None)
        if best and not contest.blocked and best.chance >= 0.5:
            return best.arm, best.price, best.chance, best.tests
        # An arm whose scores are good enough, and that only a condition holds back, says most about what to do next.
        for arm in (*contest.blocked, *sorted(self._board.scored(), key=lambda arm: (-self._board[arm].n, arm))):
            if move.allows(arm) and (price := contest.price_of(arm)) <= move.price_of_staying - production.LEAST_SAVING:
                tests = proof.prospects(arm)
                is_known = proof.rows(arm) > (best.rows / 4 if best else 0)
                if self._unmet(arm) and (proof.holds(arm) or (is_known and tests[0].mean > 0)):
                    return arm, price, math.prod(test.chance for test in tests), tests
        return None if best is None else (best.arm, best.price, best.chance, best.tests)

    def _unmet(self, arm: int) -> list[Gap]:
        """The arm's gaps, less those that only wait for the same rows as its goal does."""
        gaps, passed = self._checklist.gaps(arm), self._proof.holds(arm)
        goal = self._proof.test(arm).prospect
        return [
            gap
            for gap in gaps
            if passed
            or gap.final
            or (gap.prospect is None and gap.unmet.condition != "production")
            or (gap.prospect is not None and gap.prospect.mean < goal.mean / 4 and goal.mean > 0)
        ]

    def _matching(self, arm: int, name: str, price: float, chance: float) -> Decision:
        case, proof = self._case, self._proof
        passes = proof.passes(arm)
        claim = with_bounds(f"{name} {self._trails(passes)}", "it", self._objective)
        decision = Decision("open", claim, chance, margin=proof.margin(arm), saving=1 - price)
        if passes:
            decision = replace(decision, passed=passes[0], baseline_passed=passes[1])
        if saved := production.saving(case, arm):
            payback_runs = math.ceil(self._spent_usd / saved.run_usd) if saved.run_usd > 0 else None
            decision = replace(
                decision,
                saving=saved.share,
                saving_interval=saved.interval,
                saving_rows=saved.rows,
                saving_usd=saved.run_usd,
                payback_runs=payback_runs,
            )
        return self._counted(replace(decision, rare_labels=labels.too_rare(case, arm)), arm)

    def _counted(self, decision: Decision, arm: int) -> Decision:
        graded, caught = controls.tally(self._case)
        unrun = traffic.unrun_rows(self._case, arm)[0] + sum(self._case.grounds.left_out.values())
        return replace(decision, rows=self._proof.rows(arm), controls=graded, controls_caught=caught, unrun_rows=unrun)

    def _proven(self, decision: Decision, arm: int) -> Decision:
        decision = replace(
            decision, status="proven", chance=max(decision.chance, 1 - ERROR), kept_roles=self._kept(arm)
        )
        limits = tuple(self._limits(decision))
        claim = " ".join([decision.claim, *limits])
        return replace(decision, claim=claim, limits=limits, reason=" ".join(self._evidence(decision, arm)))

    def _limits(self, decision: Decision) -> Iterable[str]:
        """What a proven claim does not cover."""
        if self._case.grounds.judged:
            yield "That is as far as the judge can tell."
        if rare := decision.rare_labels:
            named = ", ".join(map(repr, rare[:_MOST_NAMED]))
            more = f" and {len(rare) - _MOST_NAMED:,} more" if len(rare) > _MOST_NAMED else ""
            yield f"{'The label' if len(rare) == 1 else 'The labels'} {named}{more} came too seldom to check."
        grounds = self._case.grounds
        if self._case.rival is not None and grounds.by_label and len(grounds.labels) < self._case.points.distinct:
            yield f"A label that is rarer than about 1 in {len(grounds.labels) // 3:,} may not have come up."
        for role in (role for role in changes.searched(self._case.space) if role in grounds.idle):
            yield f"The role {role!r} keeps today's model, because its replies did not affect what was compared."
        if decision.unrun_rows:
            yield f"It says nothing of {count(decision.unrun_rows, 'input')} on which today's setup gave no output."

    def _evidence(self, decision: Decision, arm: int) -> Iterable[str]:
        """What a proven claim rests on."""
        rows = count(decision.rows, "input")
        if decision.passed is not None and self._case.grounds.from_log:
            yield f"It agreed with the log on {decision.passed:,} of {rows}."
        elif decision.passed is not None:
            again = "" if self._case.points.labelled else ", run again,"
            todays = f"today's setup{again} passed {decision.baseline_passed:,}"
            yield f"It passed {decision.passed:,} of {rows}, and {todays}."
        yield (
            f"A sequential test on {rows} holds the claim, with at most {ERROR:.0%} error over all combinations tried "
            "and all looks taken."
        )
        if decision.controls:
            yield (
                f"To check the scorer, {count(decision.controls, 'output')} were graded on inputs that they were not "
                f"made for, and it failed {decision.controls_caught:,}."
            )
        if decision.saving is not None and decision.saving_interval and decision.saving_interval[0] <= 0:
            most, least = (1 - share for share in decision.saving_interval)
            yield (
                f"The cost is measured, not proven: a run costs {1 - decision.saving:.2f} times as much as today "
                f"(95% interval {least:.2f} to {most:.2f}, on {count(decision.saving_rows, 'input')})."
            )
        elif decision.saving is not None and decision.saving_interval:
            low, high = map(percent, decision.saving_interval)
            yield (
                f"The saving is measured, not proven: it costs {percent(decision.saving)} less "
                f"(95% interval {low} to {high}, on {count(decision.saving_rows, 'input')})."
            )
        for role in decision.kept_roles:
            yield f"The role {role!r} keeps today's model: no other was proven on the few runs that call it."
            if not (role in self._case.grounds.unseen_usd or changes.reach(self._board[arm], role)):
                yield "No call of it was seen, so the costs leave it out."
        if untested := self._proof.untested(arm):
            yield f"Measured and not tested, for want of a known range: {', '.join(map(str, untested))}."

    def _kept(self, arm: int) -> tuple[str, ...]:
        case = self._case
        if case.rival is None or not case.grounds.rewritten:
            return ()
        swapped = changes.swapped(case.space, arm, case.rival)
        rare = {role for role in case.space.roles if changes.reach(self._board[case.rival], role) < _RARE_ROLE}
        kept = rare.union(case.grounds.memoised or ()).difference(swapped)
        return tuple(role for role in changes.searched(case.space) if role in kept)

    def _unproven(self, decision: Decision, arm: int, tests: list[Prospect]) -> Decision:
        case, proof, gaps = self._case, self._proof, self._unmet(arm)
        unmet = tuple(gap.unmet for gap in gaps)
        if any(gap.prospect is None for gap in gaps):  # more rows of the tests would not settle it
            return replace(decision, reason=_in_words(unmet), unmet=unmet)
        reason = f"{count(decision.rows, 'input')} did not prove it."
        if tests[0].need <= 0 and (doubtful := proof.doubtful(arm)):
            reason = f"It is not yet proven that {doubtful[0]}."
        elif proof.holds(arm):
            reason = ""
        elif decision.margin is not None:
            reason += f" They {self._shown_margin(decision)}."
        decision = replace(decision, reason=f"{reason} {_in_words(unmet)}".strip(), unmet=unmet)
        needs = [test.rows() for test in (*tests, *(g.prospect for g in self._checklist.gaps(arm) if g.prospect))]
        if None in needs:
            return decision if unmet else replace(decision, reason=f"{reason} So far they speak against it.")
        unread = case.points.distinct - decision.rows
        # With no need of wealth, what lacks is the rows in the gaps, or a figure that is only measured.
        rows = max(need or 0 for need in needs) or min(unread, decision.rows) or None
        if rows is None:
            return decision
        return replace(decision, more_rows=rows, more_usd=self._price(arm, rows), new_rows=max(0, rows - unread))

    def _price(self, arm: int, rows: int) -> float | None:
        """What it costs to finish the proof, if its tests take so many more rows."""
        case = self._case
        reads, tries = labels.rows_after_test(case, arm, rows)
        arms = {each: rows + tries for each in (arm, case.rival) if each is not None}
        if (usd := price_of_rows(self._board, arms, None if case.points.labelled else case.baseline)) is None:
            return None
        read_usd = 0.0 if case.rival is None else self._board[case.rival].cost_usd or 0.0
        return usd + reads * read_usd + (rows + tries + reads) * math.fsum(case.grounds.unseen_usd.values())

    def _shown_margin(self, decision: Decision) -> str:
        """The margin that the rows do prove, in inputs wherever each of them passes or fails."""
        assert decision.margin is not None
        if decision.passed is None:
            return f"prove a margin of {decision.margin:.3g}"
        low, high = self._objective.limits
        return f"show that it fails on at most {100 * decision.margin / (high - low):.3g} more in 100"

    def _no_contender(self) -> str:
        baseline = self._case.baseline
        assert baseline is not None
        if self._case.move.is_forced:
            return "Every replacement that was evaluated seems to fall short of it. Add other candidates."
        if self._board[baseline].cost_usd is None:
            return "The cost of today's setup is unknown, so nothing is known to be cheaper. See model_prices."
        if self._board.scored().keys() == {baseline}:
            return "Only today's setup has a score yet."
        if not self._contest.has_cheaper:
            return "No setup that works is known to cost less than today's and be within your limits."
        return "Every cheaper setup that was tried seems to fall short of today's."

    def _trails(self, passes: tuple[int, int] | None) -> str:
        """The claim of a `match`, without its subject. It is in inputs wherever each of them passes or fails."""
        case, margin = self._case, self._objective.level
        low, high = self._objective.limits
        in_100 = f"{100 * margin / (high - low):.3g}"
        is_counted = passes is not None or case.grounds.pass_mark is not None
        log = "the log itself (today's model is shut down, so it could not be asked again)"
        if case.grounds.replayed:
            more, rival = ("", log) if case.grounds.from_log else ("more ", "today's models do when asked again")
            return (
                f"takes a different action in at most {in_100} {more}logged runs in 100, and gives a different reply "
                f"in at most {in_100} {more}steps in 100, than {rival}"
            )
        if case.grounds.from_log:
            words = f"differs on at most {in_100} inputs in 100 from" if is_counted else f"is at most {margin:g} below"
            return f"{words} {log}"
        if is_counted:
            again = "" if case.points.labelled else " when it is run again"
            return f"fails on at most {in_100} more inputs in 100 than today's setup does{again}"
        return f"scores at most {margin:g} below {'' if case.points.labelled else 'a second run of '}today's setup"


def _in_words(unmet: Iterable[Unmet]) -> str:
    return " ".join(f"{each.problem} {each.remedy}" for each in unmet)
