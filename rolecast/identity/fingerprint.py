"""Digests that are the same in every process and Python: of data by its content, and of an agent by its code."""

from __future__ import annotations

from rolecast.identity.walk import Walk


def content(value: object) -> str:
    """Text that is equal for equal data and differs otherwise: no addresses, and no dependence on hash order."""
    return Walk.content(value)


def code_version(*callables: object) -> str:
    """A digest of the callables' code, and of the functions and plain immutable values that they can reach by name.

    Code in other installed packages counts by its name alone. Variables in which the code keeps state are left out.
    """
    return Walk(*callables).version()
