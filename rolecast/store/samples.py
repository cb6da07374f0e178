"""From runs to rewards. With repeats, a cell has several runs, and selectors see them folded into one reward."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from rolecast.core.calls import Call, cost_of_run
from rolecast.core.messages import ArmPoint, Reward, Skipped
from rolecast.core.outcomes import Cell, Outcome
from rolecast.core.results import RoleUse
from rolecast.core.traces import roles_of

_UNUSED = RoleUse(0, 0.0, 0.0)


class Samples:
    """The runs of cells that are not answered yet, beginning with those that the store holds."""

    def __init__(self, stored: Mapping[Cell, Reward]) -> None:
        self._runs: defaultdict[ArmPoint, dict[int, Reward]] = defaultdict(dict)
        self._spent_usd: defaultdict[ArmPoint, float] = defaultdict(float)
        for (arm, point, repeat), run in stored.items():
            self._runs[arm, point][repeat] = run

    def add(self, cell: Cell, run: Reward | None, spent_usd: float) -> None:
        """Note a run, or with `None` only what was spent on one that has no score."""
        self._spent_usd[cell.arm, cell.point] += spent_usd
        if run:
            self._runs[cell.arm, cell.point][cell.repeat] = run

    def answer(self, cell: Cell, last: Outcome) -> Reward | Skipped:
        """The answer to a cell whose job has ended. A job ends early only with a run that has no score."""
        runs = self._runs.pop((cell.arm, cell.point), {})
        spent_usd = self._spent_usd.pop((cell.arm, cell.point), 0.0)
        if last.status != "scored" and last.status != "failed":
            return Skipped(cell.arm, cell.point, last.status, spent_usd)
        return fold([run for _, run in sorted(runs.items())], spent_usd)

    def complete(self, repeats: int) -> list[Reward]:
        """The rewards of the cells that have all their runs."""
        whole = (runs for runs in self._runs.values() if len(runs) == repeats)
        return [fold([run for _, run in sorted(runs.items())]) for runs in whole]


def reward_of(cell: Cell, outcome: Outcome, models: Mapping[str, str], failure_score: float | None) -> Reward:
    """One run that was scored or failed, as a reward. `models` are the labels of its combination."""
    score = outcome.score
    return Reward(
        cell.arm,
        cell.point,
        score.value if score else failure_score or 0.0,
        outcome.cost_usd,
        outcome.latency_s,
        failed=score is None,
        metered=outcome.metered,
        metrics=score.metrics or None if score else None,
        by_role=by_role(outcome.calls, models) or None,
        grading_usd=sum([call.cost_usd or 0.0 for call in outcome.calls if call.purpose == "judge"]),
        held=bool(outcome.actions) and outcome.held,
    )


def fold(runs: Sequence[Reward], spent_usd: float = 0.0) -> Reward:
    """The mean of a cell's runs. It has `failed` only if all of them have.

    Where only some failed, they count in every metric as they do in the score, so that a crash never improves one.
    """
    first = runs[0]
    if len(runs) == 1:
        first.spent_usd = spent_usd
        return first
    # A run that timed out may have a call with no usage, which says nothing of the price.
    priced = [run for run in runs if run.cost_usd is not None or not run.failed]
    metrics = {
        name: fmean(
            run.score if run.failed else (run.metrics or {})[name]
            for run in runs
            if run.failed or name in (run.metrics or {})
        )
        for name in dict.fromkeys(name for run in runs for name in run.metrics or ())
    }
    uses = {
        role: _mean_use([(run.by_role or {}).get(role, _UNUSED) for run in runs])
        for role in dict.fromkeys(role for run in runs for role in run.by_role or ())
    }
    return Reward(
        first.arm,
        first.point,
        fmean(run.score for run in runs),
        _mean_cost([run.cost_usd for run in priced]),
        fmean(run.latency_s for run in runs),
        spent_usd,
        failed=all(run.failed for run in runs),
        metered=any(run.metered for run in runs),
        metrics=metrics or None,
        samples=tuple(run.score for run in runs),
        latencies_s=tuple(run.latency_s for run in runs),
        by_role=uses or None,
        grading_usd=fmean(run.grading_usd for run in runs),
        held=all(run.held for run in runs),
    )


def by_role(calls: Sequence[Call], models: Mapping[str, str]) -> dict[str, RoleUse]:
    """What each role took of one run's calls. A `charge` adds to its cost, and is no call."""
    made: dict[str, list[Call]] = {}
    for call, role in zip(calls, roles_of(calls, models), strict=True):
        if call.purpose == "agent":
            made.setdefault(role, []).append(call)
    return {
        role: RoleUse(
            sum(call.provider != "charge" for call in own), cost_of_run(own), math.fsum(call.duration_s for call in own)
        )
        for role, own in made.items()
    }


def _mean_use(uses: Sequence[RoleUse]) -> RoleUse:
    cost_usd = _mean_cost([use.cost_usd for use in uses])
    return RoleUse(fmean(use.calls for use in uses), cost_usd, fmean(use.latency_s for use in uses))


def _mean_cost(costs: Sequence[float | None]) -> float | None:
    return None if not costs or None in costs else fmean(cost or 0.0 for cost in costs)
