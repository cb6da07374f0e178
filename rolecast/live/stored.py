"""Rollouts as an operator reaches them: by their store alone, from a process that serves no traffic."""

from __future__ import annotations

from pathlib import Path

from rolecast.core.errors import ConfigError
from rolecast.inputs.config import read_export
from rolecast.live import journal
from rolecast.live.rollout import BY_HAND, name_of
from rolecast.live.status import RolloutStatus, status_of
from rolecast.store import rollouts
from rolecast.store.location import Location, locate


def read_status(store: str, export: Path | None) -> RolloutStatus:
    """That of the export's rollout, or with `None` of the newest."""
    location = locate(store)
    return _visit(location, _names(location, export)[0], withdraw=False)


def withdraw_all(store: str, export: Path | None) -> list[RolloutStatus]:
    """Withdraw the export's rollout, or with `None` each in the store. Returns their statuses, the newest first."""
    location = locate(store)
    return [_visit(location, name, withdraw=True) for name in _names(location, export)]


def _names(location: Location, export: Path | None) -> list[str]:
    names = rollouts.names(location)
    if export is not None:
        wanted = name_of(read_export(export))
        names = [name for name in names if name == wanted]
    if not names:
        raise ConfigError(
            f"The store {location} holds no rollout{f' of {export}' if export else ''}. Name the store that was given "
            "to rolecast.rollout, or to rolecast serve --store."
        )
    return names


def _visit(location: Location, name: str, *, withdraw: bool) -> RolloutStatus:
    with journal.opened(location, name) as rollout:
        if withdraw:
            rollout.experiment.withdraw(BY_HAND, rollout.now)
        rollout.advance(look_ahead=True)
    return status_of(name, rollout.experiment)
