"""Evaluates an exported combination afresh, for CI. `comparison.py` does the comparing."""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rolecast.checking.comparison import Allowance, Recheck, drift, unpaired_drift
from rolecast.checking.earlier import Earlier, from_store, from_table
from rolecast.checking.result import Check, Reference
from rolecast.core.errors import ConfigError, RolecastError
from rolecast.core.objective import Objective
from rolecast.core.outcomes import Outcome
from rolecast.engine.engine import Engine
from rolecast.engine.names import Identity
from rolecast.engine.results import Results
from rolecast.identity.portable import labels_of, portable_candidates
from rolecast.inputs.config import load_config
from rolecast.inputs.table import read_table
from rolecast.inputs.text import read_settings
from rolecast.problem import Problem
from rolecast.report.notation import assignment
from rolecast.runners.references import labelled

StrPath = str | os.PathLike[str]
# The keywords of a search that say what an evaluation is, as against which ones to make.
SEARCH_KEYWORDS = ("baseline", "budget_usd", "failure_score", "metric", "repeats", "score_range", "timeout_s")
_LEAST_SCORED = 0.9
_NO_REFERENCES = (
    " With no labels, today's models give the expected answers for new inputs. If they can no longer be called, "
    "check on a log of today's runs, or on a dataset with labels."
)
_NOTHING_TO_MATCH = "Today's models gave no scores on these inputs, so there is nothing to match. Use above:LEVEL."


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
    new_inputs: bool | None = None,
    **search: Any,
) -> Check:
    """Run an exported pick again, and say whether its score, cost or latency has got worse.

    `config` is the YAML export. `against` holds the pick's earlier run, and is a store or an exported table. The result
    is true if the check passed. It fails if:

    - the score fell by more than `max_score_drop` or, if that is not given, by more than chance would explain;
    - the cost of a run rose by more than the share `max_cost_rise`, or the latency by more than `max_latency_rise`;
    - a `goal` is given and is not proven. `match:0.03` asks for a score at most 0.03 below the earlier one, and
      `above:0.8` for a score above 0.8.

    With no labels, the outputs that today's models gave in the search remain the expected answers, so those models are
    not called and need not exist any more.

    Set `new_inputs` if the problem's rows are new, such as this week's traffic. That is the default if the search saw
    fewer than half of them. The pick is then compared with today's models on these rows. If those cannot be run, it is
    compared with its own figures on the search's rows. It fails on a drop that is beyond both chance and the margin
    that the search allowed.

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

    async def evaluate(checked: Problem, settings: dict[str, Any], keywords: dict[str, Any]) -> Results:
        async with Engine(**{**(engine or {}), **settings}) as opened, opened.search(checked, **keywords) as running:
            return await running.results()

    allowance = Allowance(max_score_drop, max_cost_rise, max_latency_rise)
    return run_check(
        problem, config, against, goal, allowance, search, new_inputs, lambda *given: asyncio.run(evaluate(*given))
    )


def run_check(
    problem: Problem,
    config: StrPath,
    against: StrPath,
    goal: str | None,
    allowance: Allowance,
    search: Mapping[str, Any],
    new_inputs: bool | None,
    evaluate: Callable[[Problem, dict[str, Any], dict[str, Any]], Results],
) -> Check:
    """`evaluate` runs one search, given its problem and keywords for `Engine` and for `Engine.search`."""
    if not isinstance(problem, Problem):
        raise ConfigError(f"check() takes a rolecast.Problem, not a {type(problem).__name__}.")
    objective = None if goal is None else Objective.parse(goal, score_range=search.get("score_range"))
    if objective and not objective.is_testable:
        raise ConfigError(
            f"A check can prove match:MARGIN, or above:LEVEL for a level inside the scores' range, not {goal!r}."
        )
    identity = Identity(problem)
    models = labels_of(load_config(config), portable_candidates(problem.models, identity.space.labels))
    if Path(against).suffix.lower() in (".csv", ".tsv", ".xlsx"):
        earlier = from_table(read_table(Path(against)), models)
    else:
        earlier = from_store(against, models, read_settings(Path(config).expanduser()))
    keys = identity.datapoint_keys
    if new_inputs is None:
        new_inputs = sum(key in earlier.datapoints for key in keys) < len(keys) / 2
    kept = {name: search[name] for name in SEARCH_KEYWORDS if name in search}
    arm = identity.find(models)
    todays_labels = None
    if new_inputs:
        todays = {**(problem._todays() or earlier.baseline or {}), **(search.get("baseline") or {})}
        rival = identity.find(todays) if todays else arm
        todays_labels = identity.space.models(rival)
        recheck = Recheck(arm, range(len(keys)), objective, rival=None if rival == arm else rival)
        # A search stops if its baseline cannot be called, and here that is needed only to make the expected answers.
        kept["baseline"] = (todays or None) if problem._needs_references() else models
    else:
        before = {point: earlier.rewards[key] for point, key in enumerate(keys) if key in earlier.rewards}
        if not before:
            raise ConfigError(f"The earlier run has no score of {assignment(models)} on any datapoint of the dataset.")
        every_row = objective is not None and objective.goal == "above"
        points = range(len(keys)) if every_row else list(before)
        recheck = Recheck(arm, points, objective, before=before)
        if problem._needs_references():
            problem = _with_references(problem, {point: earlier.reference(keys[point]) for point in points})
    # In memory and uncached: a stored reply would hide a change in the model, and the record must stay as it is.
    results = evaluate(problem, {"store": None, "cache": False}, kept | {"method": recheck})
    return _concluded(recheck, results, earlier, allowance, models, todays_labels)


def _with_references(problem: Problem, references: Mapping[int, Outcome | None]) -> Problem:
    """The problem with today's stored outputs as its expected answers, so that today's model need not exist any more.

    If the store cannot give back one of them, it is the problem as it was, and today's models are run again.
    """
    rows = list(problem.dataset)
    for point, reference in references.items():
        if reference is None:
            return problem
        rows[point] = labelled(rows[point], reference)
    recorded = copy.copy(problem)
    recorded.dataset = tuple(rows)
    recorded._recorded = True
    return recorded


def _concluded(
    recheck: Recheck,
    results: Results,
    earlier: Earlier,
    allowance: Allowance,
    models: dict[str, str],
    todays: dict[str, str] | None,
) -> Check:
    """`todays` are today's models, if the check is on new inputs."""
    reference: Reference = "earlier run"
    pairs = recheck.pairs()
    scored, wanted = len(pairs), len(recheck.before)
    moved = drift(pairs, allowance) if pairs else None
    if todays is not None:
        wanted = len(recheck.points)
        if allowance.score_drop is None:
            allowance = replace(allowance, margin=earlier.margin)
        if recheck.has_rival():
            reference = "today's models"
            if known := earlier.pairs(todays):
                allowance = allowance.beyond(drift(known, allowance))
            moved = drift(pairs, allowance)
        else:
            reference = "earlier inputs"
            scored = len(now := list(recheck.rewards.values()))
            moved = unpaired_drift(list(earlier.rewards.values()), now, allowance) if now else None
    decision = recheck.decision()
    proven = decision is not None and decision.status == "proven"
    gap = None
    if (scored < _LEAST_SCORED * wanted and not proven) or results.stop_reason == "failing":
        cause = results.stop_detail or next((failure.error for failure in results.errors), "")
        gap = f"{scored} of {wanted} datapoints were scored. {cause}"
        gap += _NO_REFERENCES * (todays is not None and not scored and not earlier.labelled)
    elif reference == "earlier inputs" and recheck.goal and recheck.goal.goal == "match":
        gap = _NOTHING_TO_MATCH
    if moved and decision and allowance.score_drop is None:  # the goal says how far the score may fall
        moved = moved.without("score")
    passed = not gap and not (moved and moved.failed) and (proven if decision else moved is not None)
    return Check(passed, models, moved, decision, gap, results.spent_usd, reference)
