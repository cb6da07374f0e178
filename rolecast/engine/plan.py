"""The arguments of one search, checked and resolved before anything is stored or spent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rolecast.core.errors import ConfigError, number, whole
from rolecast.core.objective import Objective
from rolecast.core.problem import Problem
from rolecast.selectors.protocol import Selector


@dataclass(frozen=True)
class Plan:
    """See `Engine.search`. `method` is the selector's name in results."""

    problem: Problem
    selector: Selector
    method: str
    objective: Objective
    budget_usd: float | None
    seed: int
    baseline: Mapping[str, Any] | None
    timeout_s: float | None
    failure_score: float | None
    fresh: bool
    retry_failures: bool
    repeats: int = 1
    tenant: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.problem, Problem):
            raise ConfigError(f"search() takes a rolecast.Problem, not a {type(self.problem).__name__}.")
        for name, above in (("budget_usd", 0), ("timeout_s", 0), ("failure_score", None)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, number(name, getattr(self, name), above=above))
        object.__setattr__(self, "seed", whole("seed", self.seed, least=0))
        object.__setattr__(self, "repeats", whole("repeats", self.repeats))
        if self.baseline is not None and not isinstance(self.baseline, Mapping):
            raise ConfigError("baseline must map each role to one of its candidates, as in {'solver': 'gpt-4o'}.")
