"""The roles in a log: finding their rules, and telling which role each call belongs to."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rolecast.calls.roles.casting import Casting
from rolecast.core.calls import Call
from rolecast.core.roles import Role
from rolecast.core.secrets import Secrets
from rolecast.discover import Discovered, from_calls
from rolecast.logs.rows import billed
from rolecast.logs.runs import LoggedCall, LoggedRun
from rolecast.providers import Conversation, ModelReply
from rolecast.scorers.choosing import scorer_for_outputs

_RUNS_READ = 30  # for the first rules, since discovery compares prompts with each other
_ROUNDS = 4
_REPLIES_READ = 300
_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")

Cast = list[tuple[str | None, LoggedCall]]
"""A run's calls, each with its role. A call that fits no rule, or several, has none."""


def find_roles(runs: Sequence[LoggedRun]) -> Discovered:
    """The rules, from a random few of the runs. Runs with a call that these miss are added, so rare roles are found."""
    distinct = list({repr(run.input): run for run in runs}.values())  # a repeated input would pass for fixed text
    random.Random(0).shuffle(distinct)
    read, rest = distinct[:_RUNS_READ], distinct[_RUNS_READ:]
    redact = Secrets(os.environ).redact
    for _ in range(_ROUNDS):
        found = from_calls([(run.input, [_as_seen(call) for call in run.calls]) for run in read], redact)
        missed = [run for run, calls in zip(rest, cast(rest, found), strict=True) if not all(r for r, _ in calls)]
        if not missed:
            break
        read, rest = read + missed[:_RUNS_READ], missed[_RUNS_READ:]
    return found


def _as_seen(call: LoggedCall) -> tuple[Conversation, ModelReply | None, str, Call]:
    return call.request, call.reply, call.agent, billed(call)


def cast(runs: Sequence[LoggedRun], roles: Mapping[str, Role]) -> list[Cast]:
    """Each run's calls with their roles. A log has no stack, so the `caller` of a rule is not checked."""
    casting = Casting({name: replace(rule, caller=None) for name, rule in roles.items()})

    def role_of(call: LoggedCall) -> str | None:
        # Some logs have only the dated name that the reply gave, where the agent asked for the name without the date.
        undated = replace(call.request, model=_DATE.sub("", call.model or ""))
        fitting = casting.fitting(call.request, ()) or casting.fitting(undated, ())  # type: ignore[arg-type]
        return fitting[0] if len(fitting) == 1 else None

    return [[(role_of(call), call) for call in run.calls] for run in runs]


def replies(casts: Sequence[Cast]) -> dict[str | None, list[str]]:
    """Each role's recorded replies that are text alone."""
    found: dict[str | None, list[str]] = {}
    for role, call in (step for steps in casts for step in steps):
        if call.reply and not call.reply.calls:
            found.setdefault(role, []).append(call.reply.text)
    return found


def labellers(casts: Sequence[Cast]) -> frozenset[str | None]:
    """The roles that reply with labels. The agent's code reads those, so they must be spelt as today's are."""
    return frozenset(
        role
        for role, texts in replies(casts).items()
        if scorer_for_outputs(texts[:: len(texts) // _REPLIES_READ + 1]) == "exact"
    )
