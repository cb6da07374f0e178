"""The one place where a search's decision is made and put into words. Everything that shows a result repeats it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from rolecast.core.messages import Conclusion, Odds
from rolecast.core.points import Points
from rolecast.core.results import Decision
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.stakes import Stakes
from rolecast.verdict.grounds import Grounds
from rolecast.verdict.move import Move, with_ends
from rolecast.verdict.paired import LIKELY, paired_odds, price_of_rows
from rolecast.verdict.ranking import Ranking
from rolecast.verdict.wording import bounds_in_words, count, percent, scoring, with_bounds

LEAST_ROWS = 30  # distinct ones; below this, being right about the dataset says too little of the next input
_LEAST_RUNS = 10  # of the pick itself, however sure a model is from the others
_TOLERANCE = 0.015  # of the scores' range, where the method has none of its own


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
    grounds: Grounds = field(default_factory=Grounds)
    scope: Literal["runs", "steps"] = "runs"


def decide(study: Study, board: Scoreboard, conclusion: Conclusion) -> tuple[Ranking, Decision]:
    """The ranking with its pick, and what may be said of that."""
    goal, claims = board.objective.goal, None
    if (goal == "match" and study.baseline is not None) or goal == "above":
        from rolecast.verdict.claims import Claims  # only a proof needs numpy, which is slow to import

        stakes = study.stakes or Stakes(tuple(study.points.order))  # one stored without stakes has proven nothing
        claims = Claims(study.space, board, study.points, study.grounds, stakes, study.baseline, study.spent_usd)
        if goal == "match":
            conclusion = replace(conclusion, pick=claims.matched)
    ranking = Ranking(study.space, board, conclusion, study.points, study.grounds.unseen_usd)
    judge = _Judge(study, board, ranking)
    if cause := judge.nothing_to_pick():
        decision = claims.none(cause) if claims else Decision("none", cause)
    elif claims:
        decision = claims.match(ranking) if goal == "match" else claims.above(ranking)
    else:
        assert ranking.pick is not None
        trusted = conclusion.pick == ranking.pick and not board[ranking.pick].ungraded
        decision = judge.best(ranking.pick, conclusion.odds if trusted else None)
    todays, picked = ({} if arm is None else study.space.models(arm) for arm in (study.baseline, ranking.pick))
    move = Move(study.space, study.grounds, study.baseline if goal == "match" else None)
    return ranking, with_ends(replace(decision, scope=study.scope), move, study.grounds.ending, todays, picked)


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
            if (baseline := self._study.baseline) is not None and board[baseline].n:  # then the move is forced
                return "No combination that could replace today's setup has worked yet."
            return "The baseline has no score, so nothing can be compared with it."
        bounds = "".join(f", and {bound}" for bound in bounds_in_words(self._objective))
        return f"No combination that was evaluated meets the goal {self._objective}{bounds}."

    def best(self, pick: int, odds: Odds | None) -> Decision:
        """For `best`, `within` and `pareto`, whose claims are about this dataset."""
        points, ranking, objective = self._study.points, self._ranking, self._objective
        untried = max(0, (self._study.allowed or self._study.space.size) - len(self._board.scored()))
        source = "the method's model of the scores" if odds else "the inputs that it shares with each rival"
        modelled = odds is not None
        odds = odds or self._paired(pick, untried)
        rivals = " within your limits" if bounds_in_words(objective) else ""
        if objective.goal == "within":
            claim = f"The pick {scoring(points)} within {objective.level:g} of the best{rivals} on these inputs"
        else:
            tolerance = odds.tolerance or _TOLERANCE * ranking.span
            claim = f"No other setup{rivals} beats the pick by more than {tolerance:.2g} on these inputs"
            claim += "" if points.labelled else ", in agreement with today's outputs"
        fit = ranking.bounds.chance(pick)
        rows = len({points.originals[point] for point in self._board[pick].rewards})
        decision = Decision("open", with_bounds(claim, "the pick", objective), odds.chance * fit, rows=rows)
        if decision.chance >= LIKELY and points.distinct >= LEAST_ROWS and rows >= _LEAST_RUNS:
            return replace(decision, status="likely", reason=f"The chance comes from {source}.")
        contender = odds.contender if odds.contender is not None and self._board[odds.contender].n else None
        more_rows, more_usd, new_rows = odds.more_rows, odds.more_usd, 0
        if points.distinct < LEAST_ROWS:
            reason = f"Your data has {count(points.distinct, 'distinct input')}, and advice takes {LEAST_ROWS}."
            new_rows = LEAST_ROWS - points.distinct
            more_rows = LEAST_ROWS - rows
            more_usd = self._price({arm: LEAST_ROWS - self._board[arm].n for arm in self._board.scored()})
        elif odds.chance < LIKELY and not modelled and odds.contender is None and untried:
            reason = f"{count(untried, 'setup')} had no score, and any of them may be better."
        elif odds.chance < LIKELY:
            reason = f"We are only {percent(decision.chance)} sure of the pick, and advice takes {LIKELY:.0%}."
            reason += f" {count(untried, 'setup')} had no score." if untried and not modelled else ""
        else:
            chances = zip(ranking.bounds.chances(pick), map(str, ranking.bounds.all), strict=True)
            few = f"The pick has run on only {count(rows, 'input')}."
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

    def _price(self, rows: dict[int, int]) -> float | None:
        return price_of_rows(self._board, rows, None if self._study.points.labelled else self._study.baseline)
