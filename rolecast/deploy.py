"""`rolecast.apply`: an exported combination, put in force in production. It needs no store and no engine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from rolecast.core.roles import Role
from rolecast.inputs.config import read_export
from rolecast.intercept import hooks
from rolecast.intercept.roles.casting import Casting, check_candidates
from rolecast.intercept.roles.deployed import Deployment, chosen, in_force

# Held here, or the garbage collector would take the hooks off when the caller of `apply` keeps no reference.
_undoing: dict[Deployment, ExitStack] = {}


class Applied:
    """A combination in force, in every thread and task, until `undo` or the end of a `with` block."""

    def __init__(self, roles: Mapping[str, Role], models: Mapping[str, Any]) -> None:
        check_candidates(roles, {role: [candidate] for role, candidate in models.items()})
        self._deployment = Deployment(Casting(roles, models))
        undoing = _undoing[self._deployment] = ExitStack()
        undoing.enter_context(hooks.installed())
        in_force.add(self._deployment)
        undoing.callback(in_force.remove, self._deployment)

    @contextmanager
    def using(self, models: Mapping[str, Any]) -> Iterator[None]:
        """Use another combination within this block, and in the tasks and threads that it starts.

        A role that `models` leaves out stays as the agent has it. A candidate that cannot be used is logged, and
        its calls are sent as they are.
        """
        token = chosen.set({**chosen.get(), self._deployment: dict(models)})
        try:
            yield
        finally:
            chosen.reset(token)

    def undo(self) -> None:
        """Leave further calls alone. Those under way finish as they began. A second `undo` does nothing."""
        _undoing.pop(self._deployment, ExitStack()).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def apply(path: str | os.PathLike[str]) -> Applied:
    """Rewrite this process's LLM calls to the combination that `results.to_yaml(path)` exported, from now on.

    As a `with` block it undoes itself at the end. A call that fits no rule, or two, or that cannot be rewritten, is
    sent as it is and logged once, to the logger `rolecast`. Calls within a search are left to that search.

    Raises a `ConfigError` if the file is wrong, or if a candidate's key is not in the environment.
    """
    export = read_export(path)
    return Applied(export.roles, export.models)
