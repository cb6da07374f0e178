"""The arguments of one search, checked and resolved before anything is stored or spent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rolecast.calls.roles.casting import check_candidates
from rolecast.core.errors import ConfigError, number, whole
from rolecast.core.objective import NO_BASELINE, ROUTE, Objective
from rolecast.core.requirements import BUILT_IN
from rolecast.engine.actions import comparison
from rolecast.problem import Problem
from rolecast.providers.end_dates import checked_ends
from rolecast.runners.evaluator import Work
from rolecast.scorers.quick import never_waits
from rolecast.scorers.today import scorer_of
from rolecast.selectors.pilot import Pilot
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
    label: str | None = None
    ends: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.problem, Problem):
            raise ConfigError(f"search() takes a rolecast.Problem, not a {type(self.problem).__name__}.")
        for name, above in (("budget_usd", 0), ("timeout_s", 0), ("failure_score", None)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, number(name, getattr(self, name), above=above))
        object.__setattr__(self, "seed", whole("seed", self.seed, least=0))
        object.__setattr__(self, "repeats", whole("repeats", self.repeats))
        object.__setattr__(self, "ends", checked_ends(self.ends))
        if self.baseline is not None and not isinstance(self.baseline, Mapping):
            raise ConfigError("baseline must map each role to one of its candidates, as in {'solver': 'gpt-5.4'}.")
        if not isinstance(self.label, str | None):
            raise ConfigError(f"label must be text, not {self.label!r:.80}.")
        problem = self.problem
        if todays := problem._todays():
            object.__setattr__(self, "baseline", {**todays, **(self.baseline or {})})
        if self.baseline is None and problem._needs_references():
            raise ConfigError(
                "With no labels, the baseline's outputs are the expected answers. Pass baseline= with today's model "
                "for each role, or give the problem roles= that name them."
            )
        if self.objective.goal == "match":
            self._check_match()
        if not problem.takes_models:
            check_candidates(problem.roles, problem.models)

    @property
    def ends_with_baseline(self) -> bool:
        """Whether the baseline is run last, on the pick's rows. A proof runs it throughout; some have no pick."""
        picks = self.method != ROUTE and not isinstance(self.selector, Pilot) and getattr(self.selector, "picks", True)
        return self.baseline is not None and self.objective.goal != "match" and picks

    def _check_match(self) -> None:
        if self.baseline is None:
            raise ConfigError(NO_BASELINE)
        low, high = self.objective.limits
        if self.failure_score is not None and not low <= self.failure_score <= high:
            raise ConfigError(
                f"failure_score is {self.failure_score:g}, and a proof relies on scores from {low:g} to {high:g}. "
                "Pass a score_range that holds it."
            )

    def work(self) -> Work:
        """The user's code, as a runner is given it."""
        problem = self.problem
        todays = {role: rule.model for role, rule in problem.roles.items()}
        return Work(
            problem.agent,
            scorer := scorer_of(problem),
            self.timeout_s,
            (problem.models, problem.dataset),
            problem.takes_models,
            problem.roles,
            frozenset(role for role, options in problem.models.items() if options != (todays.get(role),)),
            self.objective.metric,
            tuple(each.metric for each in self.objective.require if each.metric not in BUILT_IN),
            problem.tools,
            comparison(problem, self.objective.limits),
            never_waits(scorer),
        )
