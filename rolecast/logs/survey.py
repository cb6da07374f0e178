"""What a log shows before anything is spent: the agent's roles, and where today's money goes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from rolecast.core.calls import Call
from rolecast.core.choice import Choice
from rolecast.discover import Discovered
from rolecast.logs.roles import cast, find_roles, labellers, replies
from rolecast.logs.rows import billed
from rolecast.logs.runs import LoggedRun
from rolecast.logs.search import choose_judge, with_models
from rolecast.logs.steps import MOST_JUDGED, context
from rolecast.providers.pricing import Prices
from rolecast.report.notation import counted, per_thousand

_OTHER = "(no role)"
_CONTEXTS_READ = 200
_JUDGE_CHARS = 800  # of its own instructions
_CHARS_PER_TOKEN = 4
_UNCAST = "{count:,} of the log's calls fit no role's rule, or several. They stay with today's model."
_UNLINKED = (
    "No run in the log has calls of more than one role. If one request of a user's leads to several, log an id for the "
    "run with each call, so that a proof counts whole runs."
)


@dataclass(frozen=True)
class LogSurvey:
    """The `runs` of a log that can be replayed. `roles.calls` has all their calls, priced.

    `judge` is the default judge, if any role needs one. A run takes about `judged_steps` calls to it, if every reply
    is reworded, of `judge_tokens` input tokens each. `estimated` says that the log lacks some counts of tokens.
    """

    roles: Discovered
    runs: int
    tools: tuple[str, ...]
    replies: Mapping[str, list[str]]
    judge: str | Choice | None
    judged_steps: float
    judge_tokens: float
    uncast: Sequence[Call]
    estimated: bool

    def to_dict(self) -> dict[str, Any]:
        """Today's cost by role. A cost is that of a mean run, and is `None` where a model has no price."""
        calls = {**self.roles.calls, **({_OTHER: self.uncast} if self.uncast else {})}
        costs = {name: self._cost_usd(own) for name, own in calls.items()}
        total = self._cost_usd([call for own in calls.values() for call in own])
        roles = {
            name: {
                "model": ", ".join(model for model, _ in Counter(call.model for call in own).most_common(3)),
                "calls": len(own),
                "cost_usd": (cost := costs[name]),
                "share": cost / total if total and cost is not None else None,
            }
            for name, own in calls.items()
        }
        return {"runs": self.runs, "cost_usd": total, "tokens_estimated": self.estimated, "roles": roles}

    def describe(self) -> list[list[str]]:
        """The same as a table of text, with its header and its total."""
        facts = self.to_dict()
        rows = [["role", "model", "calls", f"{'about ' * self.estimated}per 1,000 runs", "share"]]
        for name, role in facts["roles"].items():
            share = "" if role["share"] is None else f"{role['share']:.0%}"
            rows.append([name, role["model"], f"{role['calls']:,}", per_thousand(role["cost_usd"]), share])
        return [*rows, ["all", counted(self.runs, "run"), "", per_thousand(facts["cost_usd"]), ""]]

    def _cost_usd(self, calls: Sequence[Call]) -> float | None:
        known = [call.cost_usd for call in calls if call.cost_usd is not None]
        return math.fsum(known) / self.runs if len(known) == len(calls) else None


def survey(runs: Iterable[LoggedRun], model_prices: Mapping[str, Mapping[str, float]] | None = None) -> LogSurvey:
    """Find the roles and price their calls. It needs no key. Raises a `ConfigError` if no run can be replayed."""
    usable, _ = with_models(runs)
    prices = Prices(model_prices)
    found = find_roles(usable)
    casts = cast(usable, found)
    calls: dict[str | None, list[Call]] = {name: [] for name in (*found, None)}
    for role, logged in (step for steps in casts for step in steps):
        call = billed(logged, role)
        calls[role].append(
            replace(call, cost_usd=prices.cost(call.usage, call.model, call.provider or None, call.model))
        )
    warnings = [*found.warnings, *[_UNCAST.format(count=len(calls[None]))] * bool(calls[None])]
    if len(found) > 1 and all(
        len({role for role, _ in steps}) == 1 and run.id.startswith("record ")
        for run, steps in zip(usable, casts, strict=True)
    ):
        warnings.append(_UNLINKED)
    roles = Discovered(found, {name: calls[name] for name in found}, warnings)
    roles.outputs = [run.output for run in usable]
    roles._asked = {name: [call.request for steps in casts for role, call in steps if role == name] for name in found}

    spelt = labellers(casts)
    texts = [[(r, c) for r, c in steps if r not in spelt and (not c.reply or c.reply.text.strip())] for steps in casts]
    judged = [sum(min(n, MOST_JUDGED) for n in Counter(role for role, _ in steps).values()) for steps in texts]
    shown = [call for steps in texts[:_CONTEXTS_READ] for _, call in steps]
    chars = [len(str(context(call.request))) + 2 * len(call.reply.text if call.reply else "") for call in shown]
    every = [call for run in usable for call in run.calls]
    return LogSurvey(
        roles,
        len(usable),
        tuple(dict.fromkeys(tool.name for call in every for tool in call.request.tools)),
        {name: own for name, own in replies(casts).items() if name},
        choose_judge(casts),
        fmean(judged),
        (fmean(chars or [0]) + _JUDGE_CHARS) / _CHARS_PER_TOKEN,
        calls[None],
        any(not (call.reply and call.reply.usage) for call in every),
    )
