"""Reduces a trace to what can go wrong in it, so that hundreds can be held at once."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rolecast.core.explanations import Cause
from rolecast.core.traces import Trace, TracedCall
from rolecast.providers import ToolCall, read_reply, read_request

_JOINED = " + "  # between the names of roles that hold one model, as `roles_of` gives them
_WRITTEN_OUT = re.compile(r"""<(?:tool_call|function)\b|["']name["']\s*:\s*["']([^"']+)["']""")
# Numbers and booleans are left out: frameworks take "3" for 3.
_TYPES: dict[str, type] = {"array": list, "object": dict, "string": str}


@dataclass(frozen=True, slots=True)
class TracedStep:
    """One call. `flaw` is what is wrong with its reply, and `detail` says more of that."""

    role: str
    site: str | None
    used_tools: bool
    flaw: Cause | None
    detail: str
    adapted: tuple[str, ...]


@dataclass(frozen=True)
class Run:
    """The agent's calls on one datapoint, in order, and the error that it raised."""

    score: float
    steps: tuple[TracedStep, ...]
    error: str | None

    @cached_property
    def by_role(self) -> dict[str, list[TracedStep]]:
        """Each role's steps. The roles are in order of their first call."""
        found: dict[str, list[TracedStep]] = {}
        for step in self.steps:
            found.setdefault(step.role, []).append(step)
        return found

    @cached_property
    def is_ambiguous(self) -> bool:
        """Whether it has a call that could be any of several roles', since they hold the same model."""
        return any(_JOINED in role for role in self.by_role)


def reduced(trace: Trace) -> Run:
    """`trace` must have a score."""
    assert trace.score is not None
    return Run(trace.score, tuple(_step(call) for call in trace.calls if call.purpose == "agent"), trace.error)


class Habits:
    """From which line of code, and at which turn of a run, each role makes its calls.

    Where two roles hold the same model, this tells their calls apart. It is learnt from runs in which they did not.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        self._seen: defaultdict[str | int | None, Counter[str]] = defaultdict(Counter)
        for run in runs:
            for turn, step in enumerate(run.steps):
                self._seen[step.site][step.role] += 1
                self._seen[turn][step.role] += 1

    def with_single_roles(self, run: Run) -> Run:
        """`run`, with each call given to one role wherever the habits allow."""
        return replace(run, steps=tuple(replace(s, role=self._role(s, turn)) for turn, s in enumerate(run.steps)))

    def _role(self, step: TracedStep, turn: int) -> str:
        holders = step.role.split(_JOINED)
        keys: list[str | int] = [step.site, turn] if step.site else [turn]
        for key in keys:
            if len(seen := [role for role in holders if self._seen[key][role]]) == 1:
                return seen[0]
        unseen = [role for role in holders if not any(counts[role] for counts in self._seen.values())]
        return unseen[0] if len(unseen) == 1 and not seen else step.role


def _step(call: TracedCall) -> TracedStep:
    said = read_reply(call.reply)
    used_tools = call.finish_reason == "tool_calls" or bool(said and said.calls)
    flaw: Cause | None = None
    detail = ""
    if call.finish_reason == "length":
        flaw, detail = "cut_short", f"at the limit of {call.output_limit:,} tokens" if call.output_limit else ""
    elif call.finish_reason == "content_filter":
        flaw = "filtered"
    elif "malformed" in (call.finish_reason or "").lower():
        flaw, detail = "malformed", "the provider could not parse them"
    elif said and (detail := _tool_fault(said.text, said.calls, call.request)):
        flaw = "malformed"
    elif said and not used_tools and not said.text.strip():
        flaw = "empty"
    return TracedStep(call.role, call.site, used_tools, flaw, detail, call.changes)


def _tool_fault(text: str, calls: list[ToolCall], request: object) -> str:
    """What is wrong with a reply's use of the tools that its `request` offered, or nothing."""
    if not calls and not _WRITTEN_OUT.search(text):
        return ""  # without parsing the request, which may be long
    tools = {tool.name: tool.schema if tool.kind == "function" else None for tool in read_request(request).tools}
    if not tools:
        return ""
    if not calls and any(found[1] is None or found[1] in tools for found in _WRITTEN_OUT.finditer(text)):
        return "written out as text"
    return next(filter(None, (_misuse(call, tools) for call in calls)), "")


def _misuse(call: ToolCall, tools: dict[str, Any]) -> str:
    if call.name not in tools:
        return f"there is no tool named {call.name[:60]!r}"
    if not isinstance(schema := tools[call.name], dict):  # it takes free text, or is the provider's own
        return ""
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return f"the arguments of {call.name} are not JSON"
    if not isinstance(arguments, dict):
        return f"the arguments of {call.name} are not an object"
    required, properties = schema.get("required"), schema.get("properties")
    for name in required if isinstance(required, list) else ():
        if str(name) not in arguments:
            return f"{call.name} lacks its argument {name!r}"
    for name, rule in properties.items() if isinstance(properties, dict) else ():
        if (value := arguments.get(name)) is not None and isinstance(rule, dict):
            wanted, allowed = _TYPES.get(str(rule.get("type")).lower(), object), rule.get("enum")
            if not isinstance(value, wanted) or (isinstance(allowed, list) and value not in allowed):
                return f"the argument {name!r} of {call.name} does not fit its schema"
    return ""
