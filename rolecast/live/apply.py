"""`rolecast.apply`: an exported combination or a router, put in force in production, with no store and no engine."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rolecast.calls import hooks
from rolecast.calls.roles.casting import check_candidates
from rolecast.calls.roles.deployed import CallCounts, Deployment, in_force
from rolecast.calls.roles.steering import Steering
from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role
from rolecast.inputs.config import read_export

if TYPE_CHECKING:
    from rolecast.route.router import Router

_log = logging.getLogger("rolecast")
# Held here, or the garbage collector would take the hooks off when the caller of `apply` keeps no reference.
_undoing: dict[Deployment, ExitStack] = {}


class Applied:
    """A combination in force, in every thread and task, until `undo` or the end of a `with` block."""

    def __init__(self, deployment: Deployment, router: Router | None = None) -> None:
        self._router = router
        self._deployment = deployment
        undoing = _undoing[deployment] = ExitStack()
        undoing.enter_context(hooks.installed())
        in_force.add(deployment)
        undoing.callback(in_force.remove, deployment)

    @property
    def counts(self) -> CallCounts:
        """How many of this process's LLM calls were `swapped`, left `untouched`, or have `fallen_back` so far."""
        return self._deployment.counts()

    def using(self, models: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Use another combination within this block, and in the tasks and threads that it starts.

        A role that `models` leaves out stays as the agent has it. A candidate that cannot be used is logged, and
        its calls are sent as they are.
        """
        return self._deployment.steered(Steering(dict(models)))

    def routing(self, input: Any, tags: Mapping[str, Any] | None = None) -> AbstractContextManager[None]:
        """Use the router's choice for this input, as `using` would. Put one block around each run of the agent.

        If the choice fails, as an embedding function may, that is logged and the run gets the fixed choice.
        Raises a `ConfigError` if what was applied is no router.
        """
        if not self._router:
            raise ConfigError("routing needs a router, as in rolecast.apply('router.json'), not one combination.")
        try:
            return self.using(self._router.choose(input, tags))
        except Exception as error:  # another's message is left out, since it may quote the input
            cause = str(error) if isinstance(error, ConfigError) else type(error).__name__
            _log.error("A run got the fixed choice, since the router failed on its input: %s", cause)
            return self.using(self._deployment.models)

    def undo(self) -> None:
        """Leave further calls alone. Those under way finish as they began. A second `undo` does nothing."""
        _undoing.pop(self._deployment, ExitStack()).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def apply(path: str | os.PathLike[str] | Router, *, swap_untested: bool = False) -> Applied:
    """Rewrite this process's LLM calls to the combination that `results.to_yaml(path)` exported, from now on.

    As a `with` block it undoes itself at the end. Calls within a search are left to that search.

    If the pick answers with an error, or fails before the first content of a stream, the call is sent again as the
    agent made it. While the pick is failing, calls go straight to today's model. One call tries the pick again after
    a second, and then at intervals that double up to a minute.

    A call is sent as the agent made it if it fits no rule or two, if it cannot be rewritten, or if its prompt or its
    tools are like none that the search tested. `swap_untested=True` turns that last check off. Each cause is logged
    once, to the logger `rolecast`.

    It also takes a router, or the `.json` file of one. A run within `applied.routing(input)` then gets the router's
    choice, and any other call its fixed choice.

    Raises a `ConfigError` if the file is wrong, or if a candidate's key is not in the environment.
    """
    if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() != ".json":
        return Applied(load_deployment(path, swap_untested=swap_untested))
    from rolecast.route.file import load_router  # only a router needs numpy
    from rolecast.route.router import Router

    if not isinstance(path, str | os.PathLike | Router):
        raise ConfigError(f"apply takes the path of an export, or a router, not a {type(path).__name__}.")
    router = path if isinstance(path, Router) else load_router(path)
    for combination in router._candidates:
        _check(router._roles, combination)
    fixed = router._candidates[router._policy.fixed]
    return Applied(Deployment(router._roles, fixed, router._tested, swap_untested=swap_untested), router)


def load_deployment(path: str | os.PathLike[str], *, swap_untested: bool = False) -> Deployment:
    """An export, checked and ready for calls, but not yet in force. Raises as `apply` does."""
    export = read_export(path)
    _check(export.roles, export.models)
    return Deployment(export.roles, export.models, export.tested, swap_untested=swap_untested)


def _check(roles: Mapping[str, Role], combination: Mapping[str, Any]) -> None:
    check_candidates(roles, {role: [candidate] for role, candidate in combination.items()})
