"""What a proof takes over from earlier searches on the same scores. It blocks."""

from __future__ import annotations

from dataclasses import replace
from secrets import token_hex

from rolecast.core.messages import ControlScore
from rolecast.core.stakes import Stakes
from rolecast.store.reader import History, SearchReader
from rolecast.store.records import Spec
from rolecast.verdict.lineage import Ancestor, inherit, inherited_order


def with_stakes(spec: Spec, reader: SearchReader, history: History) -> Spec:
    """`spec`, with the stakes, graded controls and failed baseline rows of earlier searches for the same claim.

    A proof gets a new 5 % chance of error only on new scores: in a first search, a `fresh` one, or after the agent
    changed.
    """
    if not spec.objective.wants_proof:
        return spec
    proofs = [other for other in reader.specs() if other.stakes]
    kin = [other for other in proofs if _claim(other) == _claim(spec)] if history.runs else []
    own = reader.last_run()[0].stakes
    purse = own.purse if own else None
    if not own and not reader.search.floor:
        purse = next((other.stakes.purse for other in reversed(kin) if other.stakes), None)
    kin = [other for other in kin if other.stakes and other.stakes.purse == purse]
    if not kin:
        # Another claim's order leads to the rows that have been paid for, as when only the scorer is new.
        order = inherited_order(spec.points, _ancestors(proofs))
        return replace(spec, stakes=Stakes(order, purse=token_hex(4)))
    missing = {other.datapoints[point] for other in kin for point in other.missing}
    from_log = any(other.grounds and other.grounds.from_log for other in kin)
    on_these_rows = (other.grounds for other in kin if other.grounds and other.datapoints == spec.datapoints)
    has_effect = {role: found for grounds in on_these_rows for role, found in grounds.has_effect.items()}
    grounds = spec.grounds and replace(
        spec.grounds, controls=_controls(spec, kin), from_log=from_log, has_effect=has_effect
    )
    return replace(
        spec,
        stakes=inherit(spec.keys, spec.points, _ancestors(kin)),
        missing=[point for point, key in enumerate(spec.datapoints) if key in missing],
        grounds=grounds,
    )


def _controls(spec: Spec, kin: list[Spec]) -> tuple[ControlScore, ...]:
    points = {key: point for point, key in enumerate(spec.datapoints)}
    scores = {
        (points[key], kind): score
        for other in kin
        if other.scorer_data == spec.scorer_data
        for point, kind, score in (other.grounds.controls if other.grounds else ())
        if (key := other.datapoints[point]) in points
    }
    return tuple(ControlScore(point, kind, score) for (point, kind), score in scores.items())


def _ancestors(specs: list[Spec]) -> list[Ancestor]:
    return [Ancestor(spec.stakes, spec.keys, spec.datapoints) for spec in specs if spec.stakes]


def _claim(spec: Spec) -> tuple[object, ...]:
    """Searches with the same one test the same thing. Margins and levels may differ, as one test holds for all."""
    objective = spec.objective
    baseline = spec.combination(spec.baseline) if objective.goal == "match" and spec.baseline is not None else None
    return objective.goal, objective.metric, spec.scorer, baseline
