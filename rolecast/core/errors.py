"""The errors that rolecast raises, and the checks on arguments that several packages share."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class RolecastError(Exception):
    """The base of every error that rolecast raises."""


class ConfigError(RolecastError, ValueError):
    """An argument or an input file is wrong. Raised before any money is spent."""


class StoreError(RolecastError):
    """The store cannot be opened, read or written. What it already holds is left as it was."""


class SelectorError(RolecastError):
    """A selector broke the ask/tell protocol."""


def unknown(what: str, name: object, known: Iterable[str]) -> ConfigError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = list(known)
    near = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
    return ConfigError(f"Unknown {what} {name!r}.{hint} {choices}")


def number(
    name: str, value: object, *, least: float | None = None, above: float | None = None, most: float | None = None
) -> float:
    """Return `value` as a float, or raise a `ConfigError` if it is not a finite number in range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ConfigError(f"{name} must be a finite number, not {value!r}.")
    result = float(value)
    if least is not None and result < least:
        raise ConfigError(f"{name} must be at least {least:g}, not {value!r}.")
    if above is not None and result <= above:
        raise ConfigError(f"{name} must be more than {above:g}, not {value!r}.")
    if most is not None and result > most:
        raise ConfigError(f"{name} must be at most {most:g}, not {value!r}.")
    return result


def whole(name: str, value: object, *, least: int = 1) -> int:
    """Return `value` as an int, or raise a `ConfigError` if it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
