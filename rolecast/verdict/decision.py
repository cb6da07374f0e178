"""The one place where a search's decision is made and put into words. Everything that shows a result repeats it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rolecast.core.messages import Conclusion, Odds
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.results import Decision
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import ERROR, Stakes
from rolecast.verdict.paired import LIKELY, paired_odds, price_of_rows
from rolecast.verdict.ranking import Ranking

if TYPE_CHECKING:
    from rolecast.verdict.betting import Prospect
    from rolecast.verdict.contest import Contest
    from rolecast.verdict.proof import Proof

LEAST_ROWS = 30  # distinct ones; below this, being right about the dataset says too little of the next input
_LEAST_RUNS = 10  # of the pick itself, however sure a model is from the others
_TOLERANCE = 0.015  # of the scores' range, where the method has none of its own
_LONG_SHOT = 0.1  # an arm less likely than this to be within the margin is no contender


@dataclass(frozen=True)
class Study:
    """What a decision needs to know beside the scores.

    `allowed` counts the arms that `exclude` leaves. `spent_usd` is what the scores cost, a judge's part included.
    """

    space: Space
    points: Points
    baseline: int | None = None
    stakes: Stakes | None = None
    allowed: int | None = None
    spent_usd: float = 0.0


def decide(study: Study, board: Scoreboard, conclusion: Conclusion) -> tuple[Ranking, Decision]:
    """The ranking with its pick, and what may be said of that."""
    contest = None
    if board.objective.goal == "match" and study.baseline is not None:
        from rolecast.verdict.contest import Contest  # only a proof needs numpy, which is slow to import

        contest = Contest(study.space, board, study.points, _stakes(study), study.baseline)
        conclusion = replace(conclusion, pick=study.baseline if contest.pick is None else contest.pick)
    ranking = Ranking(study.space, board, conclusion, study.points)
    judge = _Judge(study, board, ranking)
    if cause := judge.nothing_to_pick():
        return ranking, Decision("none", cause)
    assert ranking.pick is not None
    if contest:
        return ranking, judge.match(contest)
    if board.objective.goal == "above":
        return ranking, judge.above(ranking.pick)
    trusted = conclusion.pick == ranking.pick and not board[ranking.pick].ungraded
    return ranking, judge.best(ranking.pick, conclusion.odds if trusted else None)


def bounds_in_words(objective: Objective) -> tuple[str, ...]:
    """The ceilings, and the bounds of `require`."""
    ceilings = {"cost_usd": objective.max_cost_usd, "latency_s": objective.max_latency_s}
    words = [f"{name} <= {most:g}" for name, most in ceilings.items() if most is not None]
    return (*words, *map(str, objective.require))


def _stakes(study: Study) -> Stakes:
    """A search that was stored without stakes has proven nothing."""
    return study.stakes or Stakes(tuple(study.points.order))


class _Judge:
    def __init__(self, study: Study, board: Scoreboard, ranking: Ranking) -> None:
        self._study = study
        self._board = board
        self._ranking = ranking
        self._objective = board.objective

    def nothing_to_pick(self) -> str | None:
        board, tallies = self._board, self._board.scored().values()
        if not board.n:
            return "No evaluation got a score."
        if all(tally.failures == tally.n for tally in tallies):
            return "Every evaluation failed."
        if board.high == board.low == self._objective.limits[0]:
            return f"Every output scored {board.low:g}. Check that eval_fn reads what the agent returns."
        if self._ranking.pick is not None:
            return None
        if self._objective.goal == "match":
            return "The baseline has no score, so nothing can be compared with it."
        bounds = "".join(f", and {bound}" for bound in bounds_in_words(self._objective))
        return f"No combination that was evaluated meets the goal {self._objective}{bounds}."

    def best(self, pick: int, odds: Odds | None) -> Decision:
        """For `best`, `within` and `pareto`, whose claims are about this dataset."""
        points, ranking, objective = self._study.points, self._ranking, self._objective
        untried = max(0, (self._study.allowed or self._study.space.size) - len(self._board.scored()))
        source = "the method's model of the scores" if odds else "the datapoints that it shares with each rival"
        modelled = odds is not None
        odds = odds or self._paired(pick, untried)
        rivals = " that meets the bounds" if bounds_in_words(objective) else ""
        if objective.goal == "within":
            claim = f"The pick {self._scores} within {objective.level:g} of the best{rivals} on this dataset"
        else:
            tolerance = odds.tolerance or _TOLERANCE * ranking.span
            claim = f"No combination{rivals} beats the pick by more than {tolerance:.2g} on this dataset"
            claim += "" if points.labelled else ", in agreement with the baseline"
        fit = ranking.bounds.chance(pick)
        rows = len({points.originals[point] for point in self._board[pick].rewards})
        decision = Decision("open", self._with_bounds(claim, "the pick"), odds.chance * fit, rows=rows)
        if decision.chance >= LIKELY and points.distinct >= LEAST_ROWS and rows >= _LEAST_RUNS:
            return replace(decision, status="likely", reason=f"The chance comes from {source}.")
        contender = odds.contender if odds.contender is not None and self._board[odds.contender].n else None
        more_rows, more_usd, new_rows = odds.more_rows, odds.more_usd, 0
        if points.distinct < LEAST_ROWS:
            reason = f"The dataset has {_count(points.distinct, 'distinct row')}, and advice takes {LEAST_ROWS}."
            new_rows = LEAST_ROWS - points.distinct
            more_rows = LEAST_ROWS - rows
            more_usd = self._price({arm: LEAST_ROWS - self._board[arm].n for arm in self._board.scored()})
        elif odds.chance < LIKELY and not modelled and odds.contender is None and untried:
            reason = f"{_count(untried, 'combination')} had no score, and any of them may be better."
        elif odds.chance < LIKELY:
            reason = f"Its chance is {_percent(decision.chance)}, and advice takes {LIKELY:.0%}."
            reason += f" {_count(untried, 'combination')} had no score." if untried and not modelled else ""
        else:
            chances = zip(ranking.bounds.chances(pick), map(str, ranking.bounds.all), strict=True)
            few = f"The pick has run on only {_count(rows, 'datapoint')}."
            reason = few if decision.chance >= LIKELY else f"It is not yet clear that {min(chances)[1]}."
            more_rows = min(max(rows, _LEAST_RUNS - rows), points.distinct - rows) or None
            more_usd = self._price({pick: more_rows}) if more_rows else None
        return replace(
            decision,
            reason=reason,
            contender=None if contender is None else ranking.combo(contender),
            more_rows=more_rows,
            more_usd=more_usd,
            new_rows=None if more_rows is None else new_rows,
        )

    def above(self, pick: int) -> Decision:
        from rolecast.verdict.proof import Proof

        study, level = self._study, self._objective.level
        claim = self._with_bounds(f"The pick {self._scores} above {level:g}", "it")
        if not (self._board.in_range and self._objective.is_testable):
            low, high = self._objective.limits
            reason = f"A proof needs the scores' range, and {low:g} to {high:g} does not hold them and the level. "
            reason += "Give it as score_range=(least, most)."
            return Decision("open", claim, self._ranking.chance_above(pick, level), reason, self._board[pick].n)
        proof = Proof(study.space, self._board, study.points, _stakes(study), None)
        tests = proof.prospects(pick)
        chance = self._ranking.chance_above(pick, level) * math.prod(test.chance for test in tests[1:])
        decision = Decision("open", claim, chance, rows=proof.rows(pick))
        if proof.holds(pick):
            return self._proven(decision, proof, pick)
        return self._unproven(decision, proof, tests, [pick])

    def match(self, contest: Contest) -> Decision:
        from rolecast.verdict.contest import ample_rows, worth

        proof, baseline = contest.proof, self._study.baseline
        assert baseline is not None
        if contest.is_empty:
            tally = self._board[baseline]
            ending = "failed" if tally.failures == tally.n else "got the lowest score"
            return Decision("none", f"Every run of the baseline {ending}, so to match it would prove nothing.")
        if contest.pick is not None:
            chance = math.prod(test.chance for test in proof.prospects(contest.pick))
            return self._proven(self._matching(proof, contest.pick, contest.price, chance), proof, contest.pick)
        ample = ample_rows(self._objective)
        tried = [each for each in contest.contenders if each.rows and each.chance >= _LONG_SHOT]
        if not tried:
            claim = f"A cheaper combination {self._trails(self._objective.level)}"
            chance = max((each.chance for each in contest.contenders), default=0.0)
            return Decision("open", self._with_bounds(claim, "it"), chance, self._no_contender(contest))
        # Among long shots, the one that has run most has the narrowest margin to show.
        best = max(tried, key=lambda each: (each.hope(ample) + 0.01) * worth(each.price) * math.sqrt(each.rows))
        decision = self._matching(proof, best.arm, best.price, best.chance)
        decision = replace(decision, contender=self._ranking.combo(best.arm))
        return self._unproven(decision, proof, best.tests, [best.arm, baseline])

    def _paired(self, pick: int, untried: int) -> Odds:
        ranking, objective = self._ranking, self._objective
        rivals = {arm: ranking.bounds.chance(arm) for arm in ranking.admitted if arm != pick}
        return paired_odds(
            self._board,
            pick,
            rivals,
            allowed=objective.level if objective.goal == "within" else _TOLERANCE * ranking.span,
            limits=ranking.limits,
            datapoints=len(self._study.points.keys),
            untried=untried,
        )

    def _matching(self, proof: Proof, arm: int, price: float, chance: float) -> Decision:
        measured = proof.price(arm)
        saving = 1 - (price if measured is None else measured)
        name = "The pick" if arm == self._ranking.pick else " + ".join(self._study.space.models(arm).values())
        claim = f"{name} costs {_percent(saving)} less than the baseline, and {self._trails(self._objective.level)}"
        claim = self._with_bounds(claim, "it")
        return Decision("open", claim, chance, rows=proof.rows(arm), margin=proof.margin(arm), saving=saving)

    def _proven(self, decision: Decision, proof: Proof, arm: int) -> Decision:
        reason = (
            f"A sequential test on {_count(decision.rows, 'datapoint')} holds this, with at most {ERROR:.0%} error "
            "over all combinations tried and all looks taken."
        )
        if untested := proof.untested(arm):
            reason += f" Measured and not tested, for want of a known range: {', '.join(map(str, untested))}."
        return replace(decision, status="proven", chance=max(decision.chance, 1 - ERROR), reason=reason)

    def _unproven(self, decision: Decision, proof: Proof, tests: list[Prospect], arms: list[int]) -> Decision:
        """`arms` must all run each further row, and the first is the one that the claim is about."""
        reason = f"{_count(decision.rows, 'datapoint')} did not prove it."
        if tests[0].need <= 0 and (doubtful := proof.doubtful(arms[0])):
            reason = f"It is not yet proven that {doubtful[0]}."
        elif decision.margin is not None:
            reason += f" They prove a margin of {decision.margin:.3g}."
        needs = [test.rows() for test in tests]
        if None in needs:
            return replace(decision, reason=f"{reason} So far they speak against it.")
        unread = self._study.points.distinct - decision.rows
        # With no need of wealth, what lacks is the rows in the gaps, or a figure that is only measured.
        rows = max(need or 0 for need in needs) or min(unread, decision.rows) or None
        if rows is None:
            return replace(decision, reason=reason)
        more_usd = self._price(dict.fromkeys(arms, rows))
        return replace(decision, reason=reason, more_rows=rows, more_usd=more_usd, new_rows=max(0, rows - unread))

    def _no_contender(self, contest: Contest) -> str:
        assert self._study.baseline is not None
        if self._board[self._study.baseline].cost_usd is None:
            return "The baseline's cost is unknown, so nothing is known to be cheaper. See model_prices."
        if self._board.scored().keys() == {self._study.baseline}:
            return "No combination but the baseline has a score yet."
        if not contest.contenders:
            return "No combination that works is known to cost less than the baseline and be under the ceilings."
        return "Every cheaper combination that was evaluated seems to fall short of it."

    def _price(self, rows: dict[int, int]) -> float | None:
        """What further rows cost, with what has been paid for each evaluation beyond the agent, as to a judge."""
        board = self._board
        own_usd = math.fsum((tally.cost_usd or 0.0) * tally.n for tally in board.scored().values())
        extra_usd = max(0.0, self._study.spent_usd - own_usd) / board.n
        usd = price_of_rows(board, rows)
        return None if usd is None else usd + extra_usd * sum(max(0, count) for count in rows.values())

    @property
    def _scores(self) -> str:
        return "scores" if self._study.points.labelled else "has an agreement with the baseline that is"

    def _trails(self, margin: float) -> str:
        if self._study.points.labelled:
            return f"scores at most {margin:g} below the baseline"
        return f"scores at most {margin:g} below a second run of the baseline, against the baseline's own outputs"

    def _with_bounds(self, claim: str, subject: str) -> str:
        bounds = bounds_in_words(self._objective)
        return f"{claim}; and {subject} has {', '.join(bounds)}." if bounds else f"{claim}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _percent(share: float) -> str:
    """Rounded down, so that 89.9 % never reads as enough, nor a saving as more than it is."""
    return f"{math.floor(100 * share + 1e-9)}%"
