"""What the user wants from a search: the goal, the trade-off J and the ceilings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rolecast.core.errors import ConfigError, number, unknown

Goal = Literal["best", "within", "above", "pareto"]
_ROUNDING = 1 + 1e-9  # a mean of equal costs can come out a last bit above them
_GOALS: dict[str, Goal] = {"best": "best", "within": "within", "above": "above", "pareto": "pareto"}


@dataclass(frozen=True, slots=True)
class Objective:
    """`level` is the margin of `within` or the score to reach of `above`. Ceilings are on the mean per run."""

    goal: Goal = "best"
    level: float = 0.0
    lambda_cost: float = 0.0
    lambda_latency: float = 0.0
    max_cost_usd: float | None = None
    max_latency_s: float | None = None

    def __post_init__(self) -> None:
        for name in ("lambda_cost", "lambda_latency"):
            object.__setattr__(self, name, number(name, getattr(self, name), least=0))
        for name in ("max_cost_usd", "max_latency_s"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, number(name, getattr(self, name), above=0))

    @classmethod
    def parse(
        cls,
        goal: str = "best",
        lambda_cost: float = 0.0,
        lambda_latency: float = 0.0,
        max_cost_usd: float | None = None,
        max_latency_s: float | None = None,
    ) -> Objective:
        """Read a goal as users write it: `best`, `within:0.02`, `above:0.7` or `pareto`."""
        name, colon, text = (part.strip() for part in str(goal).lower().partition(":"))
        if name not in _GOALS:
            raise unknown("goal", goal, ["best", "within:0.02", "above:0.7", "pareto"])
        level = 0.0
        if name in ("within", "above"):
            try:
                level = float(text)
            except ValueError:
                raise ConfigError(f"The goal {goal!r} needs a score after a colon, as in '{name}:0.05'.") from None
            number(f"The number in the goal {goal!r}", level, least=0 if name == "within" else None)
        elif colon:
            raise ConfigError(f"The goal {name!r} takes no number. Write goal={name!r}.")
        return cls(_GOALS[name], level, lambda_cost, lambda_latency, max_cost_usd, max_latency_s)

    def __str__(self) -> str:
        return f"{self.goal}:{self.level:g}" if self.goal in ("within", "above") else self.goal

    def value(self, score: float, cost_usd: float, latency_s: float) -> float:
        """J = score − lambda_cost·cost − lambda_latency·latency."""
        return score - self.lambda_cost * cost_usd - self.lambda_latency * latency_s

    def admits(self, cost_usd: float | None, latency_s: float) -> bool:
        """Whether a combination is under the ceilings. An unknown cost is under no ceiling."""
        if self.max_cost_usd is not None and (cost_usd is None or cost_usd > self.max_cost_usd * _ROUNDING):
            return False
        return self.max_latency_s is None or latency_s <= self.max_latency_s * _ROUNDING
