"""Sums up a scoreboard as findings, the same way for a live, a replayed and a stored search."""

from __future__ import annotations

from rolecast.core.messages import Conclusion
from rolecast.core.results import Findings, StopReason
from rolecast.core.scoreboard import Scoreboard
from rolecast.verdict import slices
from rolecast.verdict.decision import Study, decide
from rolecast.verdict.memoised import without_cost_of
from rolecast.verdict.ranking import Ranking
from rolecast.verdict.wording import bounds_in_words


def sum_up(
    study: Study, board: Scoreboard, conclusion: Conclusion, *, search_id: str, method: str, stop_reason: StopReason
) -> Findings:
    """The findings that follow from the scores. The caller adds what only it knows, such as the errors."""
    space, points = study.space, study.points
    board = without_cost_of(study.grounds.memoised or (), board)
    ranking, decision = decide(study, board, conclusion)
    combos = {arm: ranking.combo(arm) for arm in ranking.arms}
    tags = [tag for tag, values in points.by_tag.items() if len(values) <= slices.MOST_VALUES]
    contender = space.find(decision.contender.models) if decision.contender else None
    shown = [arm for arm in dict.fromkeys((ranking.pick, study.baseline, contender)) if arm is not None]
    pick, rival = ranking.pick, next((arm for arm in shown[1:] if arm in combos), None)
    comparisons = {}
    if pick is not None and rival is not None:
        comparisons = {tag: slices.compared(board, points, tag, pick, rival, combos[rival]) for tag in tags}
    return Findings(
        search_id=search_id,
        method=method,
        goal=str(board.objective),
        candidates=dict(zip(space.roles, space.labels, strict=True)),
        datapoints=len(points.keys),
        best=None if ranking.pick is None else combos[ranking.pick],
        combos=tuple(combos.values()),
        pareto=tuple(combos[arm] for arm in ranking.pareto()),
        stop_reason=stop_reason,
        spent_usd=study.spent_usd,
        evaluations=board.n,
        runner_up=ranking.runner_up(),
        cheaper=ranking.cheaper(),
        baseline=ranking.compare(study.baseline),
        warnings=(*conclusion.warnings, *_warnings(study, board, ranking, tags)),
        decision=decision,
        bounds=bounds_in_words(board.objective),
        max_cost_usd=board.objective.max_cost_usd,
        max_latency_s=board.objective.max_latency_s,
        labelled=points.labelled,
        by_slice={tag: slices.slice_up(space, board, points, tag, shown) for tag in tags},
        slice_comparisons=comparisons,
    )


def _warnings(study: Study, board: Scoreboard, ranking: Ranking, tags: list[str]) -> list[str]:
    points, pick, baseline, objective = study.points, ranking.pick, study.baseline, board.objective
    warnings = []
    if pick is None and objective.goal != "match" and any(t.failures < t.n for t in board.scored().values()):
        warnings.append(f"No combination that was evaluated meets the goal {objective} and the ceilings.")
    if copies := len(points.keys) - points.distinct:
        warnings.append(
            f"{copies:,} of the {len(points.keys):,} datapoints are copies of others, which leaves {points.distinct:,} "
            "distinct rows. An input that comes often weighs more, but its copies narrow no interval."
        )
    if pick is None:
        return warnings
    for combo in (ranking.combo(arm) for arm in ranking.arms[1:] if board[arm].ungraded):
        if combo.score > ranking.combo(pick).score and objective.goal == "best":
            warnings.append(
                f"{' + '.join(combo.models.values())} scores {combo.score:.3g} on the outputs that were graded, "
                f"but {combo.ungraded:,} of its outputs got no score. In the ranking those count as the lowest."
            )
            break
    if objective.goal == "match" and pick == baseline and (unmet := ranking.combo(pick).unmet):
        warnings.append(f"The baseline itself breaks {', '.join(unmet)}.")
    score = board[baseline].score if objective.goal == "match" and baseline is not None else None
    if score is not None and score - objective.level <= objective.limits[0]:
        warnings.append(
            f"The baseline scores only {score:.3g}, so anything is within the margin of it. "
            "Check that eval_fn suits the agent's outputs."
        )
    if baseline is not None and baseline != pick:
        warnings += slices.losses(board, points, pick, baseline, tags)
    return warnings
