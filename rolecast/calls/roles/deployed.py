"""The castings that `apply` has put in force, and the passage of a call under them. No fault here fails a call."""

from __future__ import annotations

import functools
import logging
import os
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from rolecast import providers
from rolecast.calls.roles import stack
from rolecast.calls.roles.casting import Casting, misfit
from rolecast.calls.roles.passage import Passage
from rolecast.core.secrets import Secrets
from rolecast.providers import HttpRequest

_log = logging.getLogger("rolecast")


@dataclass(frozen=True, slots=True, eq=False)
class Deployment:
    """One use of `apply`."""

    casting: Casting


class _InForce:
    """The `deployments`, newest first: of those that have a role for a call, the newest decides.

    `wanted` are the frames that their rules need, if any. Calls read both with no lock.
    """

    def __init__(self) -> None:
        self.deployments: tuple[Deployment, ...] = ()
        self.wanted: stack.Wanted | None = None
        self._lock = threading.Lock()

    def add(self, deployment: Deployment) -> None:
        with self._lock:
            self._set((deployment, *self.deployments))
        _say_once.cache_clear()
        _say_misfit.cache_clear()

    def remove(self, deployment: Deployment) -> None:
        with self._lock:
            self._set(tuple(other for other in self.deployments if other is not deployment))

    def _set(self, deployments: tuple[Deployment, ...]) -> None:
        names = frozenset[str]().union(*(deployment.casting.wanted.names for deployment in deployments))
        self.wanted = stack.Wanted(names) if names else None
        self.deployments = deployments


in_force = _InForce()
chosen: ContextVar[Mapping[Deployment, Mapping[str, Any]]] = ContextVar("rolecast_chosen", default=MappingProxyType({}))
"""The combinations that take the place of deployments' own, in this context."""


def passage(request: HttpRequest) -> Passage | None:
    """How to make a request, or `None` to send it untouched. What it raises is for `report`."""
    if (asked := providers.read(request)) is None:
        return None
    frames = stack.frames(wanted) if (wanted := in_force.wanted) else ()
    fitting: list[str] = []
    for deployment in in_force.deployments:
        casting = deployment.casting
        if len(fitting := casting.fitting(asked, frames)) > 1:
            break
        models = chosen.get().get(deployment, casting.models)
        if fitting and fitting[0] in models:
            outgoing = providers.rewrite_again(asked, models[fitting[0]])
            return None if outgoing.request is request else Passage(request, outgoing, None, None, report)
        if fitting and (fitting[0] in casting.roles or fitting[0] in casting.models):
            return None
    _say_misfit(asked.model, *fitting)
    return None


def report(error: Exception) -> None:
    """Log why a call is not rewritten. Another's message is left out, since it may quote the request."""
    if isinstance(error, providers.Unsendable):
        _say_once(logging.WARNING, f"A call was sent as it is. {error}")
    else:
        _say_once(logging.ERROR, f"A call was not rewritten, since rolecast failed on it: {type(error).__name__}.")


@functools.lru_cache(maxsize=256)
def _say_misfit(model: str, *fitting: str) -> None:
    if len(fitting) == 1:
        _say_once(logging.WARNING, f"A call is marked as {fitting[0]!r}, which is no role that has been applied.")
    else:
        _say_once(logging.WARNING, misfit(model, None, list(fitting)))


@functools.lru_cache(maxsize=256)
def _say_once(level: int, message: str) -> None:
    _log.log(level, Secrets(os.environ).redact(message))
