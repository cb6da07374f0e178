"""An evaluation and its calls as users read them: in `results.traces`, and in a scorer's `calls`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rolecast.core.calls import Call, Purpose
from rolecast.core.choice import holds
from rolecast.core.tools import Action


@dataclass(frozen=True, slots=True)
class TracedCall:
    """One LLM call. `role` is `judge` for a call made by `eval_fn`, and `other` for one that no role made.

    `request` and `reply` are the bodies as the provider got and gave them: parsed where they are JSON, and else text,
    as a stream's events are. They are `None` under `Engine(traces=False)`, and the tokens are `None` if the provider
    gave none. `cost_usd` is the full price, also of a `cached` call. `site` is where the user's code made the call,
    and `changes` says what was adapted for this model.
    """

    role: str
    model: str
    request: Any
    reply: Any
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_s: float
    finish_reason: str | None
    output_limit: int | None
    provider: str
    purpose: Purpose
    cached: bool
    site: str | None
    changes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Trace:
    """One run of a combination on a datapoint, with secrets masked.

    `input`, `expected` and `output` are the values themselves if they are text or JSON, and else their `repr`. Without
    labels, `expected` is the baseline's output. A run that raised has an `error` and the search's `failure_score`;
    one that `eval_fn` has not graded has no `score`.
    """

    datapoint: int
    repeat: int
    input: Any
    expected: Any
    tags: Mapping[str, str]
    output: Any
    score: float | None
    metrics: Mapping[str, float]
    error: str | None
    cost_usd: float | None
    latency_s: float
    calls: tuple[TracedCall, ...]
    actions: tuple[Action, ...] = ()
    expected_actions: tuple[Action, ...] = ()


def traced(calls: Sequence[Call], models: Mapping[str, str]) -> tuple[TracedCall, ...]:
    """The LLM calls of one run of the combination whose labels are `models`. A `charge` is none."""
    return tuple(
        TracedCall(
            role,
            call.model,
            parsed_body(call.request),
            parsed_body(call.reply),
            call.usage.input_tokens if call.usage else None,
            call.usage.output_tokens if call.usage else None,
            call.cost_usd,
            call.duration_s,
            call.finish_reason,
            call.output_limit,
            call.provider,
            call.purpose,
            call.cached,
            call.site,
            call.changes,
        )
        for call, role in zip(calls, roles_of(calls, models), strict=True)
        if call.provider != "charge"
    )


def roles_of(calls: Sequence[Call], models: Mapping[str, str]) -> list[str]:
    """The role of each call of one run.

    A call that no rule or mark gave a role is known only by its model. It goes to the roles of `models` that hold that
    model and have no marked call in this run; where there are two, to both under one name.
    """
    marked = {call.role for call in calls if call.provider != "charge"}
    unmarked = {role: label for role, label in models.items() if role not in marked}
    return ["judge" if call.purpose == "judge" else call.role or _holders(call.model, unmarked) for call in calls]


def _holders(model: str, labels: Mapping[str, str]) -> str:
    return " + ".join(role for role, label in labels.items() if holds(label, model)) or "other"


def parsed_body(body: bytes) -> Any:
    """Its value where it is JSON, and else its text."""
    try:
        return json.loads(body) if body else None
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
