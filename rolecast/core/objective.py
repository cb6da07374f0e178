"""What the user wants from a search: the goal, the trade-off J, the ceilings and the required bounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rolecast.core.errors import ConfigError, number, unknown
from rolecast.core.requirements import Requirement, parse_requirements

Goal = Literal["best", "within", "above", "match", "pareto"]
_ROUNDING = 1 + 1e-9  # a mean of equal costs can come out a last bit above them
_GOALS: dict[str, Goal] = {"best": "best", "within": "within", "above": "above", "match": "match", "pareto": "pareto"}
NO_BASELINE = (
    "The goal match needs a combination to match. Give today's as baseline={role: candidate}, "
    "or --baseline role=candidate."
)
ROUTE = "route"  # the method of the search behind a router
_LEVELLED = ("within", "above", "match")


@dataclass(frozen=True, slots=True)
class Objective:
    """`level` is the margin of `within` and `match`, or the score to reach of `above`.

    Ceilings are on the mean per run. `metric` names the one of a scorer's metrics that is the score, and
    `score_range` is the least and the most that a score can be, where the user has said so. With `allow_slower`,
    `match` may advise a pick that is much slower than the baseline.
    """

    goal: Goal = "best"
    level: float = 0.0
    lambda_cost: float = 0.0
    lambda_latency: float = 0.0
    max_cost_usd: float | None = None
    max_latency_s: float | None = None
    require: tuple[Requirement, ...] = ()
    score_range: tuple[float, float] | None = None
    metric: str | None = None
    allow_slower: bool = False

    def __post_init__(self) -> None:
        for name in ("lambda_cost", "lambda_latency"):
            object.__setattr__(self, name, number(name, getattr(self, name), least=0))
        for name in ("max_cost_usd", "max_latency_s"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, number(name, getattr(self, name), above=0))
        # The store gives each back as a dict.
        require = tuple(Requirement(**each) if isinstance(each, dict) else each for each in self.require)
        object.__setattr__(self, "require", require)
        if self.score_range is not None:
            object.__setattr__(self, "score_range", _checked_range(self.score_range))
        if not (self.metric is None or (isinstance(self.metric, str) and self.metric)):
            raise ConfigError(f"metric must be the name of one of eval_fn's metrics, not {self.metric!r}.")
        if not isinstance(self.allow_slower, bool):
            raise ConfigError(f"allow_slower must be true or false, not {self.allow_slower!r}.")
        low, high = self.limits
        if self.goal == "match" and self.level >= high - low:
            raise ConfigError(
                f"The margin of {self} is as wide as the scores, which run from {low:g} to {high:g}. Write 3 points "
                "as 'match:0.03', or give the scores' range, as in score_range=(0, 100)."
            )

    @classmethod
    def parse(
        cls,
        goal: str = "best",
        lambda_cost: float = 0.0,
        lambda_latency: float = 0.0,
        max_cost_usd: float | None = None,
        max_latency_s: float | None = None,
        require: Mapping[str, str] | None = None,
        score_range: Sequence[float] | None = None,
        metric: str | None = None,
        allow_slower: bool = False,
    ) -> Objective:
        """Read a goal as users write it: `best`, `within:0.02`, `above:0.7`, `match:0.03` or `pareto`."""
        name, colon, text = (part.strip() for part in str(goal).lower().partition(":"))
        if name not in _GOALS:
            raise unknown("goal", goal, ["best", "within:0.02", "above:0.7", "match:0.03", "pareto"])
        level = 0.0
        if name in _LEVELLED:
            try:
                level = float(text)
            except ValueError:
                raise ConfigError(f"The goal {goal!r} needs a score after a colon, as in '{name}:0.05'.") from None
            number(f"The number in the goal {goal!r}", level, least=None if name == "above" else 0)
        elif colon:
            raise ConfigError(f"The goal {name!r} takes no number. Write goal={name!r}.")
        return cls(
            _GOALS[name],
            level,
            lambda_cost,
            lambda_latency,
            max_cost_usd,
            max_latency_s,
            parse_requirements(require),
            None if score_range is None else _checked_range(score_range),
            metric,
            allow_slower,
        )

    def __str__(self) -> str:
        return f"{self.goal}:{self.level:g}" if self.goal in _LEVELLED else self.goal

    @property
    def wants_proof(self) -> bool:
        """Whether the goal's claim is put to a test."""
        return self.goal in ("match", "above")

    @property
    def limits(self) -> tuple[float, float]:
        """The range of scores that a proof relies on."""
        return self.score_range or (0.0, 1.0)

    @property
    def is_testable(self) -> bool:
        """Whether there is a claim to test. A level at the edge of the range, or outside it, is none."""
        return self.goal == "match" or (self.goal == "above" and self.limits[0] < self.level < self.limits[1])

    def out_of_range(self, least: float, most: float) -> ConfigError:
        """The error for a proof whose scores, with these extremes, have left `limits`."""
        low, high = self.limits
        return ConfigError(
            f"eval_fn gave a score of {most if most > high else least:g}, and a proof relies on scores from {low:g} to "
            f"{high:g}. Pass score_range=(least, most), or --score-range, and run again."
        )

    def value(self, score: float, cost_usd: float, latency_s: float) -> float:
        """J = score − lambda_cost·cost − lambda_latency·latency."""
        return score - self.lambda_cost * cost_usd - self.lambda_latency * latency_s

    def admits(self, cost_usd: float | None, latency_s: float) -> bool:
        """Whether a combination is under the ceilings. An unknown cost is under no ceiling."""
        return not self.broken(cost_usd, latency_s)

    def broken(self, cost_usd: float | None, latency_s: float) -> list[str]:
        """The ceilings that a combination is over, in words."""
        ceilings = ("cost_usd", self.max_cost_usd, cost_usd), ("latency_s", self.max_latency_s, latency_s)
        return [
            f"{name} <= {most:g} ({'it is unknown' if figure is None else f'it has {figure:.3g}'})"
            for name, most, figure in ceilings
            if most is not None and (figure is None or figure > most * _ROUNDING)
        ]


def _checked_range(given: object) -> tuple[float, float]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ConfigError(
            f"score_range must be the least and the most that a score can be, as in (1, 5), not {given!r}."
        )
    low = number("The start of score_range", given[0])
    return float(low), float(number("The end of score_range", given[1], above=low))
