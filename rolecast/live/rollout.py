"""`rolecast.rollout`: try an exported combination on a share of live traffic, until it is promoted or withdrawn."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from rolecast.calls.roles.deployed import Deployment
from rolecast.calls.roles.steering import Steering
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.identity.hashing import digest
from rolecast.inputs.config import Export, read_export
from rolecast.live.apply import Applied, load_deployment
from rolecast.live.experiment import Experiment, Terms, checked_score
from rolecast.live.sides import RunKey, hashed
from rolecast.live.status import RolloutStatus, status_of
from rolecast.live.worker import RolloutWorker
from rolecast.providers.pricing import Prices
from rolecast.store.location import Location, locate

BY_HAND = "The new models were withdrawn by hand."
_NO_EXPORT = "A rollout takes the path of a YAML export, as from: rolecast report --yaml best.yaml."


def rollout(
    export: str | os.PathLike[str],
    store: str | os.PathLike[str] | Location,
    margin: float = 0.03,
    default: float | None = None,
    wait_s: float = 3600,
    *,
    model_prices: Mapping[str, Mapping[str, float]] | None = None,
    max_cost_ratio: float | None = 1.0,
    max_slowdown: float | None = 2.0,
    swap_untested: bool = False,
) -> Rollout:
    """Give a random share of live runs the combination in `export`, and compare their outcomes with the others'.

    Call it once in each worker process. `store` is a SQLite file or a `postgresql://` URL that all of them share. A
    rollout is known by its store and its export, outlives a restart, and keeps the settings that it was started with.

    The pick is promoted once it is proven to fail at most `margin` more often than today's models, and withdrawn once
    it is proven to be worse than that. A run with no outcome `wait_s` after its last turn scores `default`. With no
    default, its outcome is missing.

    The pick is also withdrawn if it often has errors, if a run costs over `max_cost_ratio` times today's, or if its
    calls take over `max_slowdown` times as long and over half a second more. `None` turns either of the last two off.
    `model_prices` is as in `Engine`, and `swap_untested` as in `apply`.

    Raises a `ConfigError` for a bad argument or export, and a `StoreError` for a file that cannot be opened. If a
    PostgreSQL server is down, that is logged, and every run gets today's models until it answers.
    """
    terms = Terms(margin, default, wait_s, max_cost_ratio, max_slowdown)
    if not isinstance(export, str | os.PathLike):
        raise ConfigError(_NO_EXPORT)
    deployment = load_deployment(export, swap_untested=swap_untested)
    return Rollout(deployment, join(deployment, export, store, terms, model_prices))


def join(
    deployment: Deployment,
    export: str | os.PathLike[str],
    store: object,
    terms: Terms,
    model_prices: Mapping[str, Mapping[str, float]] | None,
) -> RolloutWorker:
    """Check the arguments, and make this process a worker of the rollout. Calls outside a run are left as they are."""
    if Path(export).suffix.lower() == ".json":
        raise ConfigError(_NO_EXPORT)
    if store is None or store == ":memory:":
        raise ConfigError("A rollout needs a store that outlives a restart: a file, or a postgresql:// URL.")
    read = read_export(export)
    todays = {role: rule.model for role, rule in read.roles.items()}
    changes = {
        role: (todays.get(role), candidate.label if isinstance(candidate, Choice) else str(candidate))
        for role, candidate in read.models.items()
        if candidate != todays.get(role)
    }
    if not changes:
        raise ConfigError(f"{export} keeps today's model in every role, so there is nothing to roll out.")
    deployment.default = Steering({})
    fresh = Experiment(terms, changes)
    return RolloutWorker(locate(store), name_of(read), fresh, dict(deployment.models), Prices(model_prices))


def name_of(export: Export) -> str:
    """The same for every file with these candidates and rules, whatever its comments and order."""
    models = {role: each.to_dict() if isinstance(each, Choice) else each for role, each in export.models.items()}
    rules = {role: rule.to_dict() for role, rule in export.roles.items()}
    return digest(json.dumps([models, rules], sort_keys=True, default=str))[:12]


class Rollout:
    """One process's handle on a rollout, for any thread or task. As a `with` block, it closes itself at the end."""

    def __init__(self, deployment: Deployment, worker: RolloutWorker) -> None:
        self._deployment = deployment
        self._worker = worker
        self._applied = Applied(deployment)

    def run(self, key: RunKey) -> _RunBlock:
        """A `with` block around one run of the agent, or one turn of it, in sync or async code. It never waits.

        `key` names the conversation or the request, and decides its side. The block's value is that side, `"pick"` or
        `"today"`. Calls in the block, and in the tasks and threads that it starts, get that side's models. If the block
        raises, the run scores 0.
        """
        return _RunBlock(self._deployment, self._worker, hashed(self._worker.name, key))

    def outcome(self, key: RunKey, score: float) -> None:
        """Say how a run went, from 0 to 1: at once or later, and from any process. It never waits.

        A run's first outcome stands. Raises a `ConfigError` if `score` is no such number.
        """
        self._worker.outcome(hashed(self._worker.name, key), checked_score("An outcome", score))

    def status(self) -> RolloutStatus:
        """The rollout's state and figures, with all that this process has recorded.

        It waits for the store, so call it in a thread from async code. Raises a `StoreError` if the store is down.
        """
        return status_of(self._worker.name, self._worker.sync())

    def withdraw(self) -> RolloutStatus:
        """End the rollout for good, in every process, within about a second. It waits and raises as `status` does."""
        return status_of(self._worker.name, self._worker.sync(withdraw=BY_HAND))

    def close(self) -> None:
        """Store this process's last records, and leave its further calls alone. The rollout goes on in the others."""
        self._applied.undo()
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _RunBlock:
    def __init__(self, deployment: Deployment, worker: RolloutWorker, key: bytes) -> None:
        self._deployment = deployment
        self._worker = worker
        self._key = key

    def __enter__(self) -> Literal["pick", "today"]:
        self._turn = turn = self._worker.enter(self._key)
        self._steered = self._deployment.steered(turn.steering())
        self._steered.__enter__()
        return "pick" if turn.pick else "today"

    def __exit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        # GeneratorExit only says that a stream's reader stopped early.
        self._turn.leave(raised=kind not in (None, GeneratorExit))
        self._steered.__exit__(None, None, None)

    async def __aenter__(self) -> Literal["pick", "today"]:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)
