"""Describes data by its content, in text that is the same in every process and version of Python."""

from __future__ import annotations

from rolecast.identity.walk import Walk


def content(value: object) -> str:
    """Text that is equal for equal data and differs otherwise: no addresses, and no dependence on hash order."""
    return Walk.content(value)
