"""Gathers what the conditions of a proof must know, from the problem and from the store. All of this blocks."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from rolecast.core.calls import cost_of_run
from rolecast.core.datapoints import Datapoint
from rolecast.core.messages import Reward
from rolecast.core.outcomes import Cell, as_text
from rolecast.engine.actions import unchecked
from rolecast.problem import Problem
from rolecast.providers.pricing import Prices
from rolecast.runners.references import REFERENCE
from rolecast.scorers.traits import traits, unwrapped
from rolecast.store.reader import History, SearchReader
from rolecast.store.records import Spec, load_calls
from rolecast.store.samples import by_role
from rolecast.verdict.grounds import Grounds, LoggedCost, are_labels, label_of
from rolecast.verdict.memoised import is_memoised


def grounds_of(problem: Problem, todays: Mapping[str, str], prices: Prices, redact: Callable[[str], str]) -> Grounds:
    """What is known before anything runs. `todays` has the labels of the baseline, if there is one."""
    scorer = traits(problem.eval_fn)
    labels = {}
    if problem.labelled or problem._recorded:
        text_of = getattr(unwrapped(problem.eval_fn), "_label", lambda expected: as_text(expected)[0])
        labels = {
            point: label_of(text_of(row.expected), row._actions or ()) for point, row in enumerate(problem.dataset)
        }
    return Grounds(
        pass_mark=scorer.pass_mark,
        judged=scorer.judged,
        needs_controls=scorer.judged or not problem.labelled or None,
        ignores_actions=unchecked(problem),
        rewritten=not problem.takes_models,
        labels={point: label and redact(label) for point, label in labels.items()} if are_labels(labels) else {},
        recorded=problem._recorded,
        replayed=problem._replayed,
        left_out=dict(problem._left_out),
        logged=tuple(_logged(row, todays, prices) for row in problem.dataset) if problem._recorded else (),
    )


def _logged(row: Datapoint, todays: Mapping[str, str], prices: Prices) -> LoggedCost:
    calls = [replace(call, cost_usd=prices.cost(call.usage, call.model, call.provider)) for call in row._calls]
    roles = {role: (use.calls, use.cost_usd, use.latency_s) for role, use in by_role(calls, todays).items()}
    return LoggedCost(cost_of_run(calls) if calls else None, math.fsum(call.duration_s for call in calls), roles)


def with_references(grounds: Grounds, reader: SearchReader, rewards: Mapping[int, Reward]) -> Grounds:
    """`grounds`, with what the stored reference runs show. `rewards` are those of the baseline's second runs."""
    spec = reader.spec
    if spec.labelled:
        return _with_first_runs(grounds, reader) if grounds.rewritten and spec.baseline is not None else grounds
    standing = reader.standing(arm=spec.baseline).items()
    rows = {cell: row for cell, row in standing if cell.repeat == REFERENCE and row.status != "failed"}
    outputs = reader.outputs([row.id for row in rows.values()])
    labels = {cell.point: label_of(outputs[row.id].output, outputs[row.id].actions) for cell, row in rows.items()}
    repeated = (pair for pair in rows.items() if grounds.rewritten and pair[0].point in rewards)
    firsts = [reader.reward(cell, row) for cell, row in reader.completed(repeated)]
    return _with_memoised(replace(grounds, labels=labels), firsts, [rewards[first.point] for first in firsts])


def _with_first_runs(grounds: Grounds, reader: SearchReader) -> Grounds:
    """Where there are labels, only a few rows have a reference run, and it may have come after the scored one."""
    rows = reader.standing(arm=reader.spec.baseline)
    firsts, seconds = {}, {}
    for cell, row in rows.items():
        second = rows.get(scored := cell._replace(repeat=0))
        if cell.repeat == REFERENCE and second and second.id > row.id and "failed" not in (row.status, second.status):
            firsts[cell], seconds[scored] = row, second
    runs = ([reader.reward(*pair) for pair in reader.completed(each.items())] for each in (firsts, seconds))
    return _with_memoised(grounds, *runs)


def _with_memoised(grounds: Grounds, firsts: Sequence[Reward], seconds: Sequence[Reward]) -> Grounds:
    """`grounds`, with the roles that today's agent calls in its first run on an input and skips in its second.

    Production meets most inputs once, so it pays for those calls in every run, as the first runs did.
    """
    if not firsts:
        return grounds
    uses: defaultdict[str, list[float]] = defaultdict(list)
    for run in firsts:
        for role, use in (run.by_role or {}).items():
            uses[role].append(use.cost_usd or 0.0)
    again = Counter(role for run in seconds for role in run.by_role or ())
    roles = tuple(role for role, costs in uses.items() if is_memoised(len(costs), again[role]))
    return replace(grounds, memoised=roles, unseen_usd={role: math.fsum(uses[role]) / len(firsts) for role in roles})


def shared_replies(reader: SearchReader) -> set[Cell]:
    """The runs that reused a reply which was made for another row. Only a search for no proof lets rows do that."""
    runs = sorted((pair for pair in reader.standing().items() if pair[0].repeat >= 0), key=lambda pair: pair[1].id)
    # A cached call keeps the times of the call that paid for its reply, so those name the reply.
    owners: dict[object, int] = {}
    hits: list[tuple[Cell, object]] = []
    for cell, row in reader.completed(run for run in runs if run[1].metered):
        for call in load_calls(row.calls):
            if call.purpose == "agent" and call.provider != "charge":
                reply = call.started_at, call.duration_s, call.digest
                if call.cached:
                    hits.append((cell, reply))
                else:
                    owners[reply] = cell.point
    return {cell for cell, reply in hits if owners.setdefault(reply, cell.point) != cell.point}


def for_proof(history: History, reader: SearchReader) -> History:
    """`history` without the runs that shared a reply between rows. A proof runs those again if it needs them."""
    if not (history.runs or history.ungraded) or not (shared := shared_replies(reader)):
        return history
    return replace(
        history,
        runs={cell: run for cell, run in history.runs.items() if cell not in shared},
        ungraded={cell: row for cell, row in history.ungraded.items() if cell not in shared},
        refused=history.refused - {cell[:2] for cell in shared},
    )


def outdated_grounds(spec: Spec, reader: SearchReader, rewards: Mapping[int, Reward]) -> Grounds:
    """What can still be told of a proof that an earlier release stored."""
    shared = len(shared_replies(reader))
    grounds = Grounds(
        needs_controls=not spec.labelled or None, rewritten=bool(spec.rules), outdated=True, shared_replies=shared
    )
    return with_references(grounds, reader, rewards)
