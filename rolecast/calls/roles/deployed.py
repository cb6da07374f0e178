"""The combinations that `apply` has put in force, and which of them decides on a call. No fault here fails a call."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, get_args

from rolecast import providers
from rolecast.calls.roles import stack
from rolecast.calls.roles.breaker import Breaker
from rolecast.calls.roles.casting import Casting, fits, misfit
from rolecast.calls.roles.fallback import Handling, Pick
from rolecast.calls.roles.likeness import Likeness, takes_in
from rolecast.calls.roles.live import LivePassage
from rolecast.calls.roles.steering import Steering, steered, steerings
from rolecast.core.roles import Role, Tested
from rolecast.core.secrets import Secrets
from rolecast.providers import HttpRequest

_log = logging.getLogger("rolecast")


@dataclass(frozen=True, slots=True)
class CallCounts:
    """How many of this process's LLM calls have been handled in each way since `apply`.

    `swapped` calls went to the pick. `untouched` ones were sent as the agent made them: they fit no rule, were like
    none that was tested, or belong to a role that keeps today's model. Those that have `fallen_back` were answered by
    today's model, because the pick failed or was paused after a failure.
    """

    swapped: int
    untouched: int
    fallen_back: int


class Deployment:
    """An export, ready for calls. `default` steers those that no run does.

    A call of a role in `tested` is swapped only if it is like the tested ones, or if `swap_untested` is set.
    """

    def __init__(
        self,
        roles: Mapping[str, Role],
        models: Mapping[str, Any],
        tested: Mapping[str, Tested] = MappingProxyType({}),
        *,
        swap_untested: bool = False,
    ) -> None:
        self.casting = Casting(roles, models)
        self.models = models
        self.default = Steering(models)
        self._tested = tested
        self._likeness = {role: Likeness(record) for role, record in tested.items()}
        self._swap_untested = swap_untested
        self._breakers: dict[tuple[str, Any], Breaker] = {}
        # `next` on one of these is atomic, so no lock is needed, which a fork could leave held.
        self._counters = {handling: itertools.count() for handling in get_args(Handling)}

    def counts(self) -> CallCounts:
        """The counts so far."""
        # Only its repr, as in "count(3)", gives a counter's value without advancing it.
        return CallCounts(**{handling: int(repr(counter)[6:-1]) for handling, counter in self._counters.items()})

    def steered(self, steering: Steering) -> AbstractContextManager[None]:
        """Use `steering` within this block, and in the tasks and threads that it starts."""
        return steered(self, steering)

    def passage(
        self, request: HttpRequest, steering: Steering | None = None, role: str | None = None
    ) -> LivePassage | None:
        """How to make a request that another process made, or `None` to send it as it is. It never raises.

        There is no stack to check a rule's `caller` against, so the role's tested prompts stand in for that.
        """
        try:
            if (asked := providers.read(request)) is None:
                return None
            fitting = [role] if role else self._fitting_without_stack(asked)
            found = self._passage(asked, fitting, steering or self.default)
        except Exception as error:
            report(error)
            return None
        return None if found.direct else found

    def needs_stack(self) -> list[str]:
        """The roles that the pick changes, and whose calls `passage` cannot know without being told their role."""
        rules = self.casting.roles
        return [
            role
            for role, candidate in self.models.items()
            if (rule := rules.get(role)) and candidate != rule.model
            if (rule.caller and not self._has_template(role))
            or any(self._is_confused(role, other) for other in rules if other != role)
        ]

    def _is_confused(self, role: str, other: str) -> bool:
        """Whether only the `caller` of the other role keeps their calls apart."""
        rule, theirs = self.casting.roles[role], self.casting.roles[other]
        if not theirs.caller or len({rule.model, theirs.model} - {None}) > 1:
            return False
        if not self._has_template(other):  # its calls go to any rule that has nothing else to go by
            return not rule.caller and (rule.otherwise or not (rule.prompt or rule.message))
        return role in self._tested and takes_in(self._tested[other], self._tested[role])

    def _has_template(self, role: str) -> bool:
        tested = self._tested.get(role, Tested())
        parts = tested.system, tested.message
        return any(part and all(each.digests and each.words != 0 for each in part) for part in parts)

    def _fitting_without_stack(self, asked: providers.ModelRequest) -> list[str]:
        rules = self.casting.roles
        names = [
            name
            for name, rule in rules.items()
            if fits(_without_caller(rule), asked, ())
            if not rule.caller or (self._has_template(name) and self._likeness[name].difference(asked) is None)
        ]
        return [name for name in names if not rules[name].otherwise] or names

    def _passage(self, asked: providers.ModelRequest, fitting: list[str], steering: Steering) -> LivePassage:
        role = fitting[0] if len(fitting) == 1 else None
        models = steering.models
        pick = failure = None
        if role is not None and role in models:
            try:
                pick = self._pick(asked, role, models[role])
            except Exception as error:
                report(error)
            if pick is not None and not pick.breaker.allows():
                pick, failure = None, "paused"
        elif role not in self.casting.roles and role not in self.models:
            _say_misfit(asked.model, *fitting)
        found = LivePassage(asked, role, pick, failure, self._count, steering.on_call, report)
        if found.direct:
            self._count(found.handling)
        return found

    def _pick(self, asked: providers.ModelRequest, role: str, candidate: Any) -> Pick | None:
        outgoing = providers.rewrite_again(asked, candidate)
        if outgoing.request is asked.request:
            return None
        likeness = None if self._swap_untested else self._likeness.get(role)
        if likeness is not None and (part := likeness.difference(asked)):
            _say_untested(role, part)
            return None
        breaker = self._breakers.get((role, candidate)) or self._breakers.setdefault((role, candidate), Breaker())
        return Pick(outgoing, getattr(candidate, "model", candidate), breaker)

    def _count(self, handling: Handling) -> None:
        next(self._counters[handling])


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
        for said in (_say_once, _say_misfit, _say_untested):
            said.cache_clear()

    def remove(self, deployment: Deployment) -> None:
        with self._lock:
            self._set(tuple(other for other in self.deployments if other is not deployment))

    def _set(self, deployments: tuple[Deployment, ...]) -> None:
        names = frozenset[str]().union(*(deployment.casting.wanted.names for deployment in deployments))
        self.wanted = stack.Wanted(names) if names else None
        self.deployments = deployments


in_force = _InForce()


def passage(request: HttpRequest) -> LivePassage | None:
    """How to make a request of this process's own, or `None` if it asks no model for text."""
    if not (deployments := in_force.deployments) or (asked := providers.read(request)) is None:
        return None
    frames = stack.frames(wanted) if (wanted := in_force.wanted) else ()
    chosen = steerings()
    if chosen and len(deployments) > 1:  # a run's own deployment comes first, or its side would be misreported
        deployments = tuple(sorted(deployments, key=lambda deployment: deployment not in chosen))
    unclaimed = None
    for deployment in deployments:
        casting = deployment.casting
        steering = chosen.get(deployment) or deployment.default
        fitting = casting.fitting(asked, frames)
        if len(fitting) > 1 or (
            fitting and any(fitting[0] in known for known in (steering.models, casting.roles, casting.models))
        ):
            return deployment._passage(asked, fitting, steering)
        if unclaimed is None or (steering.on_call and not unclaimed[2].on_call):
            unclaimed = deployment, fitting, steering
    assert unclaimed is not None
    return unclaimed[0]._passage(asked, *unclaimed[1:])


def report(error: Exception) -> None:
    """Log why a call is not rewritten. The message of a foreign error is left out, since it may quote the request."""
    if isinstance(error, providers.Unsendable):
        _say_once(logging.WARNING, f"A call was sent as it is. {error}")
    else:
        _say_once(logging.ERROR, f"rolecast failed on a call ({type(error).__name__}), and left it to the agent.")


@functools.lru_cache(maxsize=256)
def _without_caller(rule: Role) -> Role:
    return replace(rule, caller=None)


@functools.lru_cache(maxsize=256)
def _say_untested(role: str, part: str) -> None:
    _say_once(
        logging.WARNING,
        f"A call of the role {role!r} was sent as the agent made it, since its {part} is like none that was tested. "
        "Search again on the agent as it is now, or pass swap_untested=True to swap such calls too.",
    )


@functools.lru_cache(maxsize=256)
def _say_misfit(model: str, *fitting: str) -> None:
    if len(fitting) == 1:
        _say_once(logging.WARNING, f"A call is marked as {fitting[0]!r}, which is no role that has been applied.")
    else:
        _say_once(logging.WARNING, misfit(model, None, list(fitting)))


@functools.lru_cache(maxsize=256)
def _say_once(level: int, message: str) -> None:
    _log.log(level, Secrets(os.environ).redact(message))
