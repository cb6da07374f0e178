"""What the user hands over, checked before any money is spent."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError
from rolecast.core.identity.candidates import name_candidates
from rolecast.core.identity.fingerprint import content


class Problem:
    """An agent, the candidates for each of its roles, a dataset, and how to score an output.

    `agent` is `(models, input) -> output`, sync or async, or a class used as `Agent(models).run(input)`, with a new
    instance for each evaluation. `dataset` holds `(input, expected)` pairs. `eval_fn` is `(expected, actual)` to a
    number or bool, sync or async; higher is better. `exclude(models)` rules a combination out by returning true.

    Stored scores are reused while the version stays the same. By default that is a fingerprint of the code of
    `agent` and `eval_fn`; set `version` yourself if they depend on something else, such as a prompt in a file.
    """

    def __init__(
        self,
        agent: Callable[..., Any],
        models: Mapping[str, Iterable[Any]],
        dataset: Iterable[tuple[Any, Any]],
        eval_fn: Callable[[Any, Any], Any],
        *,
        version: str | None = None,
        exclude: Callable[[dict[str, Any]], bool] | None = None,
    ) -> None:
        _check_agent(agent)
        _check_call("eval_fn", eval_fn, "expected", "actual")
        if exclude is not None:
            _check_call("exclude", exclude, "models")
        if version is not None and (isinstance(version, bool) or not isinstance(version, str | int)):
            raise ConfigError(f"version must be text, such as 'v2', not {version!r}.")
        self.agent, self.eval_fn, self.version, self.exclude = agent, eval_fn, version, exclude
        self.models = _checked_models(models)
        self.dataset = _checked_dataset(dataset)
        if hasattr(type(agent), "_check_problem"):  # a Command, whose placeholders must fit
            agent._check_problem(self.models, (given for given, _ in self.dataset))  # type: ignore[attr-defined]


def _checked_models(models: object) -> dict[str, tuple[Any, ...]]:
    if not isinstance(models, Mapping) or not models:
        raise ConfigError("models must map at least one role to its candidates, as in {'solver': ['gpt-4o', 'o3']}.")
    checked = {}
    for role, candidates in models.items():
        if not isinstance(role, str) or not role.strip():
            raise ConfigError(f"A role's name must be text, not {role!r}.")
        if isinstance(candidates, str | bytes | Mapping) or not isinstance(candidates, Iterable):
            kind = type(candidates).__name__
            raise ConfigError(f"The candidates of the role {role!r} must be a list, not a {kind}. Put them in [...].")
        checked[role] = tuple(sorted(candidates, key=content) if isinstance(candidates, Set) else candidates)
        if not checked[role]:
            raise ConfigError(f"The role {role!r} has no candidates. Give it at least one.")
        name_candidates(role, checked[role])
    return checked


def _checked_dataset(dataset: object) -> tuple[Datapoint, ...]:
    if isinstance(dataset, str | bytes | Mapping) or not isinstance(dataset, Iterable):
        raise ConfigError(
            f"dataset must be a list of (input, expected) pairs, not a {type(dataset).__name__}. "
            "To read a file, use rolecast.load_dataset(path)."
        )
    rows = []
    for i, row in enumerate(dataset):
        if not isinstance(row, tuple | list) or len(row) != 2:
            size = f" of {len(row)}" if isinstance(row, tuple | list) else ""
            raise ConfigError(f"dataset[{i}] must be an (input, expected) pair, not a {type(row).__name__}{size}.")
        rows.append(row if isinstance(row, Datapoint) else Datapoint(*row))
    if not rows:
        raise ConfigError("The dataset is empty. Give at least one (input, expected) pair.")
    return tuple(rows)


def _check_agent(agent: object) -> None:
    if not isinstance(agent, type):
        if not callable(agent) and hasattr(agent, "run"):
            raise ConfigError(f"agent is an instance of {type(agent).__name__}. Pass the class itself.")
        _check_call("agent", agent, "models", "input")
        return
    _check_call(f"The agent class {agent.__name__}", agent, "models")
    if not hasattr(agent, "run"):
        raise ConfigError(f"The agent class {agent.__name__} needs a method run(self, input).")
    unbound = inspect.isfunction(inspect.getattr_static(agent, "run"))
    _check_call(f"The agent's {agent.__name__}.run", agent.run, *(["self"] if unbound else []), "input")


def _check_call(what: str, function: object, *arguments: str) -> None:
    shape = f"({', '.join(arguments)})"
    if not callable(function):
        raise ConfigError(f"{what} must be a function that takes {shape}, not a {type(function).__name__}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{what} is a generator. It must return its result, not yield it.")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # some built-ins have none
        return
    try:
        signature.bind(*arguments)
    except TypeError:
        raise ConfigError(f"{what} must take {shape}, but it takes ({', '.join(signature.parameters)}).") from None
