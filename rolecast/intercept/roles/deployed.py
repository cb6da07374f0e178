"""The castings that `apply` has put in force, and the passage of a call under them. No fault here fails a call."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from rolecast.core.secrets import Secrets
from rolecast.intercept.formats.protocol import HttpRequest
from rolecast.intercept.roles import stack, wire
from rolecast.intercept.roles.casting import Casting, misfit
from rolecast.intercept.roles.passage import Passage

_log = logging.getLogger("rolecast")


@dataclass(frozen=True, slots=True, eq=False)
class Deployment:
    """One use of `apply`."""

    casting: Casting


in_force: list[Deployment] = []
"""Oldest first. Of those that have a role for a call, the newest decides."""
chosen: ContextVar[Mapping[Deployment, Mapping[str, Any]]] = ContextVar("rolecast_chosen", default=MappingProxyType({}))
"""The combinations that take the place of deployments' own, in this context."""


def sieve() -> stack.Wanted | None:
    """Says which frames the rules in force need. `None` if they need none."""
    return _sieve(tuple([deployment.casting.callers for deployment in in_force]))


def passage(request: HttpRequest) -> Passage | None:
    """How to make a request, or `None` to send it untouched. What it raises is for `report`."""
    outgoing = _rewritten(request)
    return None if outgoing is None or outgoing.request is request else Passage(request, outgoing, on_fault=report)


def report(error: Exception) -> None:
    """Log why a call is not rewritten. Another's message is left out, since it may quote the request."""
    if isinstance(error, wire.Unsendable):
        _say_once(logging.WARNING, f"A call was sent as it is. {error}")
    else:
        _say_once(logging.ERROR, f"A call was not rewritten, since rolecast failed on it: {type(error).__name__}.")


def _rewritten(request: HttpRequest) -> wire.Rewritten | None:
    if (asked := wire.read(request)) is None:
        return None
    frames = stack.callers(wanted) if (wanted := sieve()) else ()
    for deployment in in_force[::-1]:
        casting = deployment.casting
        models = chosen.get().get(deployment, casting.models)
        fitting = casting.fitting(asked, frames)
        if len(fitting) > 1:
            _say_once(logging.WARNING, misfit(asked.model, None, fitting))
            return None
        if fitting and fitting[0] in models:
            return wire.rewrite(asked, models[fitting[0]])
        if fitting and (fitting[0] in casting.roles or fitting[0] in casting.models):
            return None
    _say_once(logging.WARNING, misfit(asked.model, None, []))
    return None


@functools.lru_cache(maxsize=16)
def _sieve(callers: tuple[frozenset[str], ...]) -> stack.Wanted | None:
    names = frozenset[str]().union(*callers)
    return (lambda code: code.co_name in names) if names else None


@functools.lru_cache(maxsize=256)
def _say_once(level: int, message: str) -> None:
    _log.log(level, Secrets(os.environ).redact(message))
