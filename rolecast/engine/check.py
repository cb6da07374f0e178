"""Evaluates an exported combination afresh, for CI. `comparison.py` does the comparing."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rolecast.checking.comparison import Allowance, Drift, Recheck, drift, stored_reference, table_reference
from rolecast.core.errors import ConfigError, RolecastError
from rolecast.core.objective import Objective
from rolecast.core.results import Decision, plain
from rolecast.engine.engine import Engine
from rolecast.engine.names import Identity
from rolecast.engine.results import Results
from rolecast.identity.portable import labels_of, portable_candidates
from rolecast.inputs.config import load_config
from rolecast.inputs.table import read_table
from rolecast.inputs.text import read_settings
from rolecast.problem import Problem
from rolecast.report.notation import assignment, duration, per_thousand, printable

StrPath = str | os.PathLike[str]
# The keywords of a search that say what an evaluation is, as against which ones to make.
SEARCH_KEYWORDS = ("baseline", "budget_usd", "failure_score", "metric", "repeats", "score_range", "timeout_s")
_LEAST_SCORED = 0.9


@dataclass(frozen=True, repr=False)
class Check:
    """What a check found. It is true if it `passed`, and prints as a report, so `assert check(...)` explains itself.

    `drift` has the figures before and now, `decision` the proof if one was asked for, and `problem` the reason if too
    few datapoints were scored.
    """

    passed: bool
    models: dict[str, str]
    drift: Drift | None
    decision: Decision | None
    problem: str | None
    spent_usd: float

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{'Passed' if self.passed else 'Failed'}: {assignment(self.models)}"]
        if self.problem:
            lines.append(f"  {printable(self.problem)}")
        if decision := self.decision:
            lines.append(
                f"  {'Proven' if decision.status == 'proven' else 'NOT PROVEN'}: {decision.claim} {decision.reason}"
            )
        if moved := self.drift:
            low, high = moved.interval
            figures = {
                "score": f"{moved.score[0]:.3f} -> {moved.score[1]:.3f}; paired difference {moved.difference:+z.3f} "
                f"(95 % interval {low:+z.3f} to {high:+z.3f}, {moved.n} datapoints)",
                "cost": " -> ".join(map(per_thousand, moved.cost_usd)) + " per 1,000 runs",
                "latency": " -> ".join(map(duration, moved.latency_s)),
            }
            lines += [
                f"  {name:8}{text}{'  PAST ITS LIMIT' * (name in moved.failed)}" for name, text in figures.items()
            ]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """What `rolecast check --json` prints."""
        figures = asdict(self.drift) if self.drift else {}
        rest = {"decision": plain(self.decision), "problem": self.problem, "spent_usd": self.spent_usd}
        return {"passed": self.passed, "models": self.models, **figures, **rest}


def check(
    problem: Problem,
    config: StrPath,
    *,
    against: StrPath = "rolecast.db",
    goal: str | None = None,
    max_score_drop: float | None = None,
    max_cost_rise: float = 0.25,
    max_latency_rise: float | None = None,
    engine: Mapping[str, Any] | None = None,
    **search: Any,
) -> Check:
    """Run the combination that `config` exports again, and compare it with its run in the store or table `against`.

    It fails on a drop in score that is beyond chance, or over `max_score_drop`. With `goal="match:0.03"` it passes only
    once it is proven to score at most that far below its earlier run, and with `above:0.8` to be above that level.
    The rises are shares of the earlier cost and latency.

    `engine` holds keywords for `Engine`, such as `model_prices`. `baseline`, `budget_usd`, `failure_score`, `metric`,
    `repeats`, `score_range` and `timeout_s` are as in `Engine.search`. Every call is paid for, and nothing is stored.
    It blocks; from a coroutine, use `await asyncio.to_thread(rolecast.check, ...)`.
    """
    for name in search.keys() - set(SEARCH_KEYWORDS):
        raise ConfigError(f"check() takes no {name!r}. Of a search's keywords it takes: {', '.join(SEARCH_KEYWORDS)}.")
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RolecastError("check() blocks. In a coroutine, use: await asyncio.to_thread(rolecast.check, ...).")

    async def evaluate(settings: dict[str, Any], keywords: dict[str, Any]) -> Results:
        async with Engine(**{**(engine or {}), **settings}) as opened, opened.search(problem, **keywords) as running:
            return await running.results()

    allowance = Allowance(max_score_drop, max_cost_rise, max_latency_rise)
    return run_check(problem, config, against, goal, allowance, search, lambda *given: asyncio.run(evaluate(*given)))


def run_check(
    problem: Problem,
    config: StrPath,
    against: StrPath,
    goal: str | None,
    allowance: Allowance,
    search: Mapping[str, Any],
    evaluate: Callable[[dict[str, Any], dict[str, Any]], Results],
) -> Check:
    """`evaluate` runs one search of `problem`, given keywords for `Engine` and for `Engine.search`."""
    if not isinstance(problem, Problem):
        raise ConfigError(f"check() takes a rolecast.Problem, not a {type(problem).__name__}.")
    objective = None if goal is None else Objective.parse(goal, score_range=search.get("score_range"))
    if objective and not objective.is_testable:
        raise ConfigError(
            f"A check can prove match:MARGIN, or above:LEVEL for a level inside the scores' range, not {goal!r}."
        )
    identity = Identity(problem)
    models = labels_of(load_config(config), portable_candidates(problem.models, identity.space.labels))
    arm = identity.find(models)
    if Path(against).suffix.lower() in (".csv", ".tsv", ".xlsx"):
        earlier = table_reference(read_table(Path(against)), models)
    else:
        earlier = stored_reference(against, models, read_settings(Path(config).expanduser()))
    before = {point: earlier[key] for point, key in enumerate(identity.datapoint_keys) if key in earlier}
    if not before:
        raise ConfigError(f"The earlier run has no score of {assignment(models)} on any datapoint of the dataset.")

    recheck = Recheck(arm, before, objective)
    kept = {name: search[name] for name in SEARCH_KEYWORDS if name in search}
    # In memory and uncached: a stored reply would hide a change in the model, and the record must stay as it is.
    results = evaluate({"store": None, "cache": False}, kept | {"method": recheck})

    pairs = [(before[point], now) for point, now in recheck.rewards.items() if point in before]
    moved = drift(pairs, allowance) if pairs else None
    decision = recheck.decision()
    proven = decision is not None and decision.status == "proven"
    gap = None
    if (len(pairs) < _LEAST_SCORED * len(before) and not proven) or results.stop_reason == "failing":
        cause = results.stop_detail or next((failure.error for failure in results.errors), "")
        gap = f"{len(pairs)} of {len(before)} datapoints were scored. {cause}"
    if moved and decision and allowance.score_drop is None:  # the goal says how far the score may fall
        moved = moved.without("score")
    passed = not gap and not (moved and moved.failed) and (proven if decision else moved is not None)
    return Check(passed, models, moved, decision, gap, results.spent_usd)
