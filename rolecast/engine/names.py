"""The keys and versions under which a problem's agent, scorer, candidates and datapoints are stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError
from rolecast.core.grades import extras_of
from rolecast.core.space import Space
from rolecast.identity.candidates import name_candidates
from rolecast.identity.hashing import digest
from rolecast.identity.released import ReleasedWalk
from rolecast.identity.versions import data_version, undated_version
from rolecast.identity.walk import Walk
from rolecast.problem import Problem
from rolecast.scorers.today import scorer_of
from rolecast.store.adoption import EarlierNames


class Identity:
    """The names under which a problem's evaluations are stored, as they are when a search starts.

    An output counts while `agent_version` stays, and its score while `scorer_version` does too. A `version` that the
    user gives stands for the agent's code. The scorer's code counts even then, since grading again is cheap and a
    stale score is wrong; and a new `version` renews both, since it may be the scorer's files that changed.
    The rules for roles and the tools' policies always count, as they decide which calls are swapped and what runs.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        named = {role: name_candidates(role, candidates) for role, candidates in problem.models.items()}
        self.candidate_keys = {role: keys for role, (_, keys) in named.items()}
        self.space = Space({role: labels for role, (labels, _) in named.items()}, problem.exclude and self._excluded)
        self.datapoint_keys = _datapoint_keys(problem.dataset, Walk)
        eval_fn = scorer_of(problem)
        self.scorer_reads_tags = "tags" in extras_of(eval_fn)
        agent, scorer = Walk(problem.agent), Walk(eval_fn)
        self._in_format_2 = EarlierNames(*_versions(problem, agent.version(), scorer.version()))
        version, self.scorer_version = _versions(problem, undated_version(agent), undated_version(scorer))
        self.scorer_data = data_version(scorer, agent)
        self.agent_version = _with_tools(version, problem)
        if problem._recorded:  # a log's outputs are today's answers, where the same values as labels are right ones
            self.scorer_version = digest(f"{self.scorer_version} recorded")
        self.tables = agent.tables if problem.version is None else {}

    def names_in(self, format: int) -> EarlierNames:
        """This problem's names in a store of an older format. None fits if those releases could not have run it."""
        if _with_tools("", self._problem) or self._problem._recorded:
            return EarlierNames("")
        if format == 1:
            return EarlierNames(self.released, renamed=self.released_keys | self.released_datapoints)
        return self._in_format_2

    @cached_property
    def released(self) -> str:
        """The one version that a store of format 1 has for this agent and scorer, if it was made on this Python."""
        problem = self._problem
        if problem.version is not None:
            return _with_rules(f"user:{problem.version}", problem)
        return _with_rules(ReleasedWalk(problem.agent, problem.eval_fn).version(), problem)

    @cached_property
    def released_keys(self) -> dict[str, str]:
        """Today's key of each candidate that format 1 has under another."""
        return {
            old: new
            for role, candidates in self._problem.models.items()
            for old, new in zip(
                name_candidates(role, candidates, ReleasedWalk)[1], self.candidate_keys[role], strict=True
            )
            if old != new
        }

    @cached_property
    def released_datapoints(self) -> dict[str, str]:
        """Today's key of each datapoint that format 1 has under another."""
        keys = zip(_datapoint_keys(self._problem.dataset, ReleasedWalk), self.datapoint_keys, strict=True)
        return {old: new for old, new in keys if old != new}

    def candidates(self, arm: int) -> dict[str, Any]:
        """What the agent gets as `models`."""
        roles = self._problem.models.items()
        return {role: options[i] for (role, options), i in zip(roles, self.space.choice(arm), strict=True)}

    def find(self, models: Mapping[str, Any]) -> int:
        """The arm of a combination, given by its candidates or their labels."""
        labels = dict(models)
        for (role, options), names in zip(self._problem.models.items(), self.space.labels, strict=True):
            if role in models and not isinstance(chosen := models[role], str):
                found = (
                    name for name, option in zip(names, options, strict=True) if option is chosen or option == chosen
                )
                labels[role] = next(found, type(chosen).__name__)
        return self.space.find(labels)

    def _excluded(self, arm: int) -> bool:
        assert self._problem.exclude is not None
        models = self.candidates(arm)
        try:
            return bool(self._problem.exclude(models)) and models != self._problem._todays()
        except Exception as error:
            raise ConfigError(f"exclude raised {error!r} for {self.space.models(arm)}.") from error


def _versions(problem: Problem, agent: str, scorer: str) -> tuple[str, str]:
    """The agent's and the scorer's version, given those of their code."""
    if problem.version is not None:
        agent = f"user:{problem.version}"
        scorer = digest(f"{agent} {scorer}")
    return _with_rules(agent, problem), scorer


def _with_tools(version: str, problem: Problem) -> str:
    """Letting every tool run is what searches did before there were policies, so it adds nothing to the version."""
    policies = problem.tools.to_dict()
    return version if set(policies.values()) <= {"run"} else f"{version}+{digest(Walk.content(policies))}"


def _with_rules(version: str, problem: Problem) -> str:
    if problem.takes_models:
        return version
    rules = {name: rule.to_dict() for name, rule in problem.roles.items()}
    return f"{version}+{digest(Walk.content(rules))}"


def _datapoint_keys(dataset: Sequence[Datapoint], walk: type[Walk]) -> list[str]:
    """A row that repeats is a datapoint of its own each time, as it is in the user's mean."""
    keys = []
    for row in dataset:
        actions = [(action.name, action.arguments, action.step) for action in row._actions]
        keys.append(digest("\n".join(map(walk.content, [*row, actions] if actions else row))))
    if len(set(keys)) < len(keys):
        seen = Counter[str]()
        for i, key in enumerate(keys):
            keys[i] += f"+{seen[key]}" if seen[key] else ""
            seen[key] += 1
    return keys
