"""Reads what an earlier search found for one combination, from its store or from an exported table."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from rolecast.core.errors import ConfigError
from rolecast.core.messages import Reward
from rolecast.core.outcomes import Outcome
from rolecast.core.space import Space
from rolecast.inputs.recorded import Table
from rolecast.runners.references import REFERENCE
from rolecast.store.catalogue import stored_search, stored_searches
from rolecast.store.location import locate
from rolecast.store.reader import SearchReader


@dataclass(frozen=True, slots=True)
class Earlier:
    """`rewards` are the combination's, by the key of their datapoint, and `datapoints` are all that the search had.

    `rewards_of` gives those of any combination, and raises a `ConfigError` for one that was not in the search.
    A store also knows the search's `baseline`, the `margin` by which it let a pick trail that, and, where there are no
    labels, the baseline's run on a datapoint: its `reference`.
    """

    rewards: dict[str, Reward]
    datapoints: Container[str]
    rewards_of: Callable[[Mapping[str, str]], dict[str, Reward]]
    baseline: dict[str, str] | None = None
    margin: float = 0.0
    labelled: bool = True
    reference: Callable[[str], Outcome | None] = lambda key: None

    def pairs(self, rival: Mapping[str, str]) -> list[tuple[Reward, Reward]]:
        """The rewards of `rival` and of the combination, on the datapoints where the search has both."""
        try:
            theirs = self.rewards_of(rival)
        except ConfigError:
            return []
        return [(theirs[key], own) for key, own in self.rewards.items() if key in theirs]


def from_store(store: str | os.PathLike[str], models: Mapping[str, str], export: str) -> Earlier:
    """The combination's results in the search that the comment in its `export` names.

    If the export names none, they come from the latest search that finished and that evaluated the combination.
    """
    location = locate(store)
    names = stored_searches(location)
    named = [name for name in names if f"search {name}," in export]
    for name in named or reversed(names):
        search, spec, ending = stored_search(location, name)
        if not named and ending.stop_reason in ("unfinished", "failing"):
            continue
        try:
            spec.space.find(models)
        except ConfigError:
            continue
        reader = SearchReader(location, search, spec, ending.ceiling)
        history = reader.history()
        rewards_of = partial(_rewards, spec.space, spec.datapoints, history.rewards)
        if rewards := rewards_of(models):
            rows = {
                spec.datapoints[cell.point]: row
                for cell, row in history.ungraded.items()
                if cell.repeat == REFERENCE and cell.arm == spec.baseline
            }
            return Earlier(
                rewards,
                set(spec.datapoints),
                rewards_of,
                None if spec.baseline is None else spec.space.models(spec.baseline),
                spec.objective.level if spec.objective.goal == "match" else 0.0,
                spec.labelled,
                partial(_reference, reader, rows),
            )
    raise ConfigError(f"No search in {location} evaluated this combination, so there is nothing to compare with.")


def from_table(table: Table, models: Mapping[str, str]) -> Earlier:
    """From a table that a search exported. It holds no outputs."""
    keys = [name.removeprefix("dp-") for name in table.names]
    rewards_of = partial(_rewards, table.space, keys, table.cells.values())
    return Earlier(rewards_of(models), set(keys), rewards_of)


def _rewards(
    space: Space, keys: Sequence[str], rewards: Iterable[Reward], models: Mapping[str, str]
) -> dict[str, Reward]:
    arm = space.find(models)
    return {keys[reward.point]: reward for reward in rewards if reward.arm == arm}


def _reference(reader: SearchReader, rows: Mapping[str, int], key: str) -> Outcome | None:
    outcome = reader.ungraded(rows[key]) if key in rows else None
    return outcome if outcome and outcome.form != "repr" else None
