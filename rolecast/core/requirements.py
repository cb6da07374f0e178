"""The bounds of `require`, as users write them: `{"tone": ">=0.8", "correct by lang": ">=0.7"}`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from rolecast.core.errors import ConfigError

P95 = "latency_p95_s"
BUILT_IN = ("score", "cost_usd", "latency_s", P95)

_BOUND = re.compile(r"\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_ROUNDING = 1e-9  # a mean of equal values can come out a last bit off them


@dataclass(frozen=True, slots=True, order=True)
class Requirement:
    """A bound on a metric's mean, or on p95 latency. With a `tag`, it must hold for each of that tag's values."""

    metric: str
    sign: str
    bound: float
    tag: str = ""

    def __str__(self) -> str:
        return f"{self.metric} {self.sign} {self.bound:g}" + (f" for every {self.tag}" if self.tag else "")

    @property
    def is_floor(self) -> bool:
        """Whether more is better."""
        return self.sign.startswith(">")

    def holds(self, value: float) -> bool:
        """Whether a figure is on the right side of the bound."""
        if math.isclose(value, self.bound, rel_tol=_ROUNDING):
            return self.sign.endswith("=")
        return (value > self.bound) == self.is_floor


def parse_requirements(require: object) -> tuple[Requirement, ...]:
    """In a fixed order, so that the order of writing does not make another search. Raises `ConfigError`."""
    if require is None:
        return ()
    if not isinstance(require, Mapping):
        raise ConfigError(f"require must map a metric to its bound, as in {{'tone': '>=0.8'}}, not {require!r}.")
    return tuple(sorted(_parsed(name, text) for name, text in require.items()))


def _parsed(name: object, text: object) -> Requirement:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"A key of require must name a metric, as 'tone' or 'correct by lang' do, not {name!r}.")
    found = _BOUND.fullmatch(text.replace("≥", ">=").replace("≤", "<=")) if isinstance(text, str) else None
    if not found or not math.isfinite(float(found[2])):
        raise ConfigError(f"The bound on {name!r} must be a sign and a number, as in '>=0.8' or '<=4', not {text!r}.")
    metric, _, tag = " ".join(name.split()).partition(" by ")
    requirement = Requirement(metric, found[1], float(found[2]), tag)
    if metric == P95 and requirement.is_floor:
        raise ConfigError(f"{P95} takes a ceiling, as in '<=4', not {text!r}.")
    return requirement
