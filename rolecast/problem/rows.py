"""Checks the rows that a user hands over in Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError


def checked_dataset(dataset: object) -> tuple[Datapoint, ...]:
    """The rows of `Problem(dataset=)`, or a `ConfigError`."""
    rows = []
    for i, row in enumerate(_rows(dataset, "dataset", "(input, expected) pairs")):
        if not isinstance(row, tuple | list) or len(row) != 2:
            size = f" of {len(row)}" if isinstance(row, tuple | list) else ""
            raise ConfigError(
                f"dataset[{i}] must be an (input, expected) pair, not a {type(row).__name__}{size}. "
                "If there are no expected answers, pass inputs= in place of dataset=."
            )
        rows.append(row if isinstance(row, Datapoint) else Datapoint(*row))
    if not rows:
        raise ConfigError("The dataset is empty. Give at least one (input, expected) pair.")
    return tuple(rows)


def checked_inputs(inputs: object) -> tuple[Datapoint, ...]:
    """The rows of `Problem(inputs=)`, which have tags at most, or a `ConfigError`."""
    rows = tuple(
        Datapoint(row.input, None, row.tags) if isinstance(row, Datapoint) else Datapoint(row)
        for row in _rows(inputs, "inputs", "the agent's inputs")
    )
    if not rows:
        raise ConfigError("inputs is empty. Give at least one.")
    return rows


def _rows(given: object, argument: str, items: str) -> Iterable[Any]:
    if not isinstance(given, list | tuple):
        from rolecast.inputs import frames
        from rolecast.problem import loading  # a frame's columns are found just as a file's are

        if frames.is_frame(given):
            return loading.load_dataset(given) if argument == "dataset" else loading.load_inputs(given)
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ConfigError(
            f"{argument} must be a list of {items}, not a {type(given).__name__}. "
            f"To read a file, use rolecast.load_{argument}(path)."
        )
    return given
