"""The names of one problem: of its agent, its candidates and its datapoints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.core.identity.candidates import name_candidates
from rolecast.core.identity.fingerprint import code_version, constant_tables, content, digest
from rolecast.core.problem import Problem
from rolecast.core.space import Space


class Identity:
    """The names under which a problem's evaluations are stored, as they are when a search starts."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        named = {role: name_candidates(role, candidates) for role, candidates in problem.models.items()}
        self.candidate_keys = {role: keys for role, (_, keys) in named.items()}
        self.space = Space({role: labels for role, (labels, _) in named.items()}, problem.exclude and self._excluded)
        given = problem.version
        self.version = code_version(problem.agent, problem.eval_fn) if given is None else f"user:{given}"
        self.tables = constant_tables(problem.agent, problem.eval_fn) if given is None else {}
        self.datapoint_keys = _datapoint_keys(problem.dataset)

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
        try:
            return bool(self._problem.exclude(self.candidates(arm)))
        except Exception as error:
            raise ConfigError(f"exclude raised {error!r} for {self.space.models(arm)}.") from error


def _datapoint_keys(dataset: Sequence[tuple[Any, Any]]) -> list[str]:
    """A row that repeats is a datapoint of its own each time, as it is in the user's mean."""
    keys = [digest(f"{content(given)}\n{content(expected)}") for given, expected in dataset]
    if len(set(keys)) < len(keys):
        seen = Counter[str]()
        for i, key in enumerate(keys):
            keys[i] += f"+{seen[key]}" if seen[key] else ""
            seen[key] += 1
    return keys
