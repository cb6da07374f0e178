"""What a search starts from: its names, and what the store already holds for it. All of this blocks."""

from __future__ import annotations

import os
import random
from dataclasses import dataclass, replace
from functools import partial

from rolecast.actors.remarks import remarks
from rolecast.calls.limits.budget import BASELINE_SHARE, Budget, guess_usd
from rolecast.core.errors import ConfigError
from rolecast.core.secrets import Secrets
from rolecast.core.space import Space
from rolecast.engine.ending import ending_candidates
from rolecast.engine.grounds import for_proof, grounds_of, with_references
from rolecast.engine.inheritance import with_stakes
from rolecast.engine.names import Identity
from rolecast.engine.plan import Plan
from rolecast.identity.hashing import digest
from rolecast.identity.portable import portable_candidates
from rolecast.providers.pricing import Prices
from rolecast.scorers.advice import scorer_warnings
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.store.reader import History, SearchReader
from rolecast.store.records import Spec
from rolecast.verdict.grounds import Grounds

_STALE = (
    "{name} has changed since some of the stored scores were made, and they are still reused. "
    "If it affects the agent or eval_fn, run again with fresh=True (--fresh)."
)


@dataclass(frozen=True)
class Recalled:
    """`history` has only what counts for this run. With `never_worked`, the stored failures are to be voided."""

    spec: Spec
    history: History
    never_worked: bool
    warnings: list[str]


def specify(plan: Plan, prices: Prices) -> tuple[Identity, Spec]:
    """Name everything in a search as the store will."""
    identity = Identity(plan.problem)
    space = identity.space
    baseline = None if plan.baseline is None else identity.find(plan.baseline)
    if baseline is not None and not space.allows(baseline):
        raise ConfigError("The baseline is ruled out by exclude. Allow it, so that it can be evaluated.")
    if not space.any_allowed():
        raise ConfigError("exclude rules out every combination. It should return True only for those to leave out.")
    redact = Secrets(os.environ).redact
    tags = [{tag: redact(value) for tag, value in datapoint.tags.items()} for datapoint in plan.problem.dataset]
    spec = Spec(
        identity.agent_version,
        {role: list(labels) for role, labels in zip(space.roles, space.labels, strict=True)},
        identity.candidate_keys,
        identity.datapoint_keys,
        plan.objective,
        plan.method,
        plan.budget_usd,
        plan.failure_score,
        baseline,
        tables=identity.tables,
        prices=prices.given,
        scorer=identity.scorer_version,
        tenant=plan.tenant or "",
        repeats=plan.repeats,
        label=plan.label,
        labelled=not plan.problem._needs_references(),
        tags=tags if any(tags) else [],
        candidates=portable_candidates(plan.problem.models, space.labels),
        rules={name: role.to_dict() for name, role in plan.problem.roles.items()},
        allowed=space.count_allowed(random.Random(0)),
        scorer_data=identity.scorer_data,
        scorer_reads_tags=identity.scorer_reads_tags,
        replayed=plan.problem._replayed,
        ending=ending_candidates(plan.problem, space, plan.ends),
    )
    if plan.objective.wants_proof:
        todays = {} if baseline is None else space.models(baseline)
        spec = replace(spec, grounds=replace(grounds_of(plan.problem, todays, prices, redact), ending=spec.ending))
    for requirement in plan.objective.require:
        if requirement.tag:
            spec.points.slices(requirement.tag)
    if baseline is not None and not spec.labelled:  # another baseline is another yardstick
        spec = replace(spec, scorer=digest(f"{spec.scorer} {spec.combination(baseline)}"))
    return identity, spec


def recall(plan: Plan, space: Space, spec: Spec, reader: SearchReader, budget: Budget, prices: Prices) -> Recalled:
    """Read the store, and bring `budget` up to what earlier runs have paid."""
    history, spend = reader.history(hints=True), reader.total_spend()
    if spec.grounds:
        history = for_proof(history, reader)
        spec = replace(spec, grounds=with_references(spec.grounds, reader, {}))
    last, _ = reader.last_run()
    spec = replace(spec, references_usd=last.references_usd, controls_usd=last.controls_usd)
    # A run with no cap held nothing for its calls of unknown cost.
    guesses = (n * spend.dearest_usd.get(model, guess_usd(prices.rates(model))) for model, n in spend.unknown.items())
    budget.resume(spend.spent_usd, spend.dearest_usd, max(spend.held_usd, sum(guesses)))
    tables = reader.earlier_tables() if history.runs else spec.tables
    warnings = [_STALE.format(name=name) for name, now in spec.tables.items() if tables.get(name, now) != now]
    warnings += scorer_warnings(plan.problem.eval_fn, plan.problem.dataset, plan.problem.models)
    for arm, calls in history.cut_off.items():
        warnings += remarks(calls, partial(space.models, arm))
    excluded = {
        arm for arm in {reward.arm for reward in (*history.runs.values(), *history.hints)} if not space.allows(arm)
    }
    # If nothing has ever worked, the fault lay outside the agent's code, and may since have been put right.
    never_worked = not history.ungraded and all(reward.failed for reward in history.runs.values())
    retry = plan.retry_failures or never_worked
    history = replace(
        history,
        runs={
            cell: run for cell, run in history.runs.items() if run.arm not in excluded and not (retry and run.failed)
        },
        hints=[hint for hint in history.hints if hint.arm not in excluded],
        errors=[e for e in history.errors if e[1] == "failed" and not retry and e[0].arm not in excluded],
    )
    spec = with_stakes(replace(spec, excluded=sorted(excluded), tables=tables), reader, history)
    return Recalled(spec, history, never_worked, warnings)


def start_selector(plan: Plan, space: Space, recalled: Recalled, slots: int, budget: Budget, prices: Prices) -> Driver:
    """Start the selector, and tell it the stored rewards."""
    spec, history = recalled.spec, recalled.history
    share = 1 - BASELINE_SHARE if plan.ends_with_baseline else 1.0
    context = Context(
        space,
        len(plan.problem.dataset),
        plan.objective,
        slots + slots // 4,  # some to spare, so that no slot waits for a commit and the selector's reply
        None if plan.budget_usd is None else max(0.0, share * plan.budget_usd - budget.spent_usd),
        plan.seed,
        history.hints,
        prices.rates,
        plan.problem.dataset,
        spec.baseline,
        budget.spent_usd,
        spec.points,
        spec.stakes,
        spec.grounds or Grounds(),
    )
    context.board.recall_ungraded(history.refused)
    if spec.baseline is not None:
        context.board.recall_missing(spec.baseline, spec.missing)
    driver = Driver(plan.selector, context, history.rewards)
    if spec.baseline is not None:
        context.grounds.stand_in(context.board, spec.baseline)
    return driver
