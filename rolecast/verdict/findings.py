"""Sums up a scoreboard as findings, the same way for a live, a replayed and a stored search."""

from __future__ import annotations

from rolecast.core.messages import Conclusion
from rolecast.core.results import Findings, StopReason
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.verdict.ranking import Ranking


def sum_up(
    space: Space,
    board: Scoreboard,
    conclusion: Conclusion,
    *,
    search_id: str,
    method: str,
    datapoints: int,
    stop_reason: StopReason,
    baseline: int | None = None,
) -> Findings:
    """The findings that follow from the scores. The caller adds what only it knows, such as the spend."""
    ranking = Ranking(space, board, conclusion)
    combos = {arm: ranking.combo(arm) for arm in ranking.arms}
    warnings = list(conclusion.warnings)
    if ranking.pick is None and any(combo.failures < combo.n for combo in combos.values()):
        warnings.append(f"No combination that was evaluated meets the goal {board.objective} and the ceilings.")
    return Findings(
        search_id=search_id,
        method=method,
        goal=str(board.objective),
        candidates=dict(zip(space.roles, space.labels, strict=True)),
        datapoints=datapoints,
        best=None if ranking.pick is None else combos[ranking.pick],
        combos=tuple(combos.values()),
        pareto=tuple(combos[arm] for arm in ranking.pareto()),
        stop_reason=stop_reason,
        evaluations=board.n,
        runner_up=ranking.runner_up(),
        cheaper=ranking.cheaper(),
        baseline=ranking.compare(baseline),
        warnings=tuple(warnings),
    )
