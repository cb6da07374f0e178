"""Decides how a request within an evaluation is made: with its role's candidate, and under the tool policies.

A call that cannot be rewritten for its candidate is refused. Sent unchanged, it would score today's model instead.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from rolecast import providers
from rolecast.calls.effects import refusal
from rolecast.calls.ports import Refusal
from rolecast.calls.roles import stack
from rolecast.calls.roles.casting import Casting, misfit, signed
from rolecast.calls.roles.marks import marked
from rolecast.calls.roles.passage import Billing, Passage
from rolecast.calls.roles.stack import Frames
from rolecast.calls.tools import passages
from rolecast.calls.tools.writes import SAFE_METHODS
from rolecast.calls.trial import Origin, Trial
from rolecast.core.roles import Role
from rolecast.providers import HttpRequest, ModelRequest, recognise

_MOST_KNOWN = 128  # a prompt may be different in every call


def passage(trial: Trial, request: HttpRequest, program: Mapping[str, str] | None = None) -> Passage | None:
    """How to make a request, or `None` to send it untouched.

    `program` is the environment of the command that made it, if one did. Such a call has no stack here.
    """
    casting, guard, asked = trial.casting, trial.guard, recognise(request)
    if not isinstance(casting, Casting) or guard is None:
        return None if asked is None else _as_it_is(trial, asked, Origin())
    if request.method.upper() in SAFE_METHODS:
        return None
    if guard.over is not None:
        return passages.EndedPassage(guard, request)
    if guard.concluded and (refused := late(trial, request)):
        return refused
    if asked is None:
        return passages.write(guard, request)
    # A prompt that is stored with the provider may bring tools that the request does not list.
    if not asked.wants_text or not ((offered := asked.offered) or guard.has_policies or asked.stateful):
        return _cast(trial, casting, asked, program)
    hosted = [tool for tool in offered if tool.hosted or asked.background]
    servers = [tool.name for tool in hosted if tool.kind == "mcp"]
    guard.offer([tool.name for tool in offered], [tool.name for tool in hosted], servers)
    if guard.over is not None:
        return passages.EndedPassage(guard, request)
    return passages.Guarded(trial, asked, offered, _cast(trial, casting, asked, program))


def late(trial: Trial, request: HttpRequest) -> Passage | None:
    """A refusal if a request made after its evaluation has ended could do harm. With `None`, send it untouched."""
    if trial.guard is None or request.method.upper() in SAFE_METHODS:
        return None
    return passages.late(trial.guard, request, trial.meter.warn)


def _cast(trial: Trial, casting: Casting, asked: ModelRequest, program: Mapping[str, str] | None) -> Passage:
    """The passage of an LLM call, with its role's candidate in it."""
    frames = _frames(casting, program) if casting.needs_frames else None
    role = None
    if not casting.rewrites:
        role = casting.holder(asked.model)
    elif asked.wants_text and casting.listener is not None:
        casting.listener(asked, frames or ())
    elif asked.wants_text:
        if found := _role_and_site(trial, casting, asked, frames, program):
            return _recast(trial, casting, asked, *found, os.environ if program is None else program)
        role = "other"  # named, or its cost would go to whichever role holds the same model
    return _as_it_is(trial, asked, Origin(role, casting.site(frames or _frames(casting, program))))


def _role_and_site(
    trial: Trial, casting: Casting, asked: ModelRequest, frames: Frames | None, program: Mapping[str, str] | None
) -> tuple[str, str | None] | None:
    """The one role that a call fits, and where it was made. With `None`, the user has been warned that there is none.

    Both are worked out once for calls that look the same to the rules, unless a mark or the stack may decide.
    """
    key = None
    if frames is None and not marked.get():
        prompt = (asked.system or asked.prompt) if casting.reads_prompt else ""
        key = asked.model, prompt, asked.prompt if casting.reads_message else ""
        if found := casting.known.get(key):
            return found
    if len(fitting := casting.fitting(asked, frames or ())) != 1:
        trial.meter.warn(misfit(asked.model, stack.site(frames or _frames(casting, program)), fitting))
        return None
    rule = casting.roles.get(fitting[0])
    found = fitting[0], (rule and rule.site) or _site(rule, frames or _frames(casting, program))
    if key is not None:
        if len(casting.known) >= _MOST_KNOWN:
            casting.known.clear()
        casting.known[key] = found
    return found


def _frames(casting: Casting, program: Mapping[str, str] | None) -> Frames:
    return stack.frames(casting.wanted) if program is None else ()


def _recast(
    trial: Trial, casting: Casting, asked: ModelRequest, role: str, site: str | None, environ: Mapping[str, str]
) -> Passage:
    try:
        outgoing = providers.rewrite(asked, casting.models.get(role, asked.model), environ)
    except Exception as error:  # even a fault of rolecast's own must not count as the agent's failure
        said = str(error) if isinstance(error, providers.Unsendable) else f"Rewriting failed with {error!r}."
        cause = trial.meter.secrets.redact(f"The role {role!r}: {said}")
        if trial.cell is not None:  # so that a candidate which can be sent no input at all is dropped
            trial.meter.reject(trial.cell, Refusal(asked.model, role, trial.purpose, cause, lasting=False))
        return _refused(trial, asked, cause)
    # Today's model could be asked, but that money would be lost, since the role's other candidates cannot.
    if asked.signed and role in casting.searched and not outgoing.moved:
        return _refused(trial, asked, signed(role))
    for change in outgoing.changes:
        trial.meter.warn(f"The role {role!r}: rolecast {change}.")
    if outgoing.request is asked.request:
        return _as_it_is(trial, asked, Origin(role, site, outgoing.changes))
    if (endpoint := outgoing.outgoing) is None:
        return _refused(trial, asked, f"The role {role!r}: the request for its candidate cannot be metered.")

    def on_fault(error: Exception) -> None:
        _excuse(trial, f"The role {role!r}: translating a reply failed with {error!r}.", halt=False)

    origin = Origin(role, site, outgoing.changes, asked.request)
    return Passage(asked.request, outgoing, Billing(trial, endpoint, origin), on_fault=on_fault)


def _as_it_is(trial: Trial, asked: ModelRequest, origin: Origin) -> Passage:
    return Passage(asked.request, providers.Rewritten(asked.request), Billing(trial, asked, origin))


def _refused(trial: Trial, asked: ModelRequest, cause: str) -> Passage:
    """Refuse the call. If the request is signed, no other evaluation could get a score either, so the search stops."""
    cause = _excuse(trial, cause, halt=asked.signed)
    return Passage(asked.request, providers.Rewritten(asked.request), refusal=refusal(cause))


def _excuse(trial: Trial, cause: str, *, halt: bool) -> str:
    """Leave the evaluation without a score, and warn or stop the search. Returns the cause with secrets masked."""
    cause = trial.meter.secrets.redact(cause)
    trial.skip = trial.skip or ("provider", cause)
    (trial.meter.halt if halt else trial.meter.warn)(cause)
    return cause


def _site(rule: Role | None, frames: Frames) -> str | None:
    if rule is None:
        return stack.site(frames)
    callers = (frame for frame in frames if frame.file and rule.caller and stack.is_caller(frame, rule.caller))
    return next((frame.site for frame in callers), None) or stack.site(frames)
