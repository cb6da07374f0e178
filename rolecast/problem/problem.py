"""What the user hands over, checked before any money is spent."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any

from rolecast.core.choice import Choice
from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError, unknown
from rolecast.core.grades import extras_of
from rolecast.core.roles import Role, checked_roles
from rolecast.core.tools import Tools
from rolecast.identity.candidates import name_candidates
from rolecast.identity.fingerprint import content
from rolecast.problem.rows import checked_dataset, checked_inputs

if TYPE_CHECKING:
    from rolecast.logs.runs import LoggedRun

_MISSPELT = 0.8  # difflib's ratio for one wrong letter in five


class Problem:
    """An agent, the candidates for each of its roles, its data, and how to score an output.

    `agent` is sync or async. As it is in production, it is `(input) -> output`: `roles` then says which of its calls
    belong to each role, they are rewritten on the wire, and today's models are candidates and the default baseline.
    Or it is `(models, input) -> output`, and is handed each combination. A class is used as `Agent(models).run(input)`,
    or with `roles` as `Agent().run(input)`, with a new instance for each evaluation.

    `dataset` holds `(input, expected)` pairs or `Datapoint`s, or is a data frame. With `inputs` in its place there are
    no labels, and the baseline's output for an input is the expected answer.

    `eval_fn` is `(expected, actual)` to a number, a bool or a dict of them, sync or async; higher is better. After
    those two it may name `input`, `tags`, `calls`, `actions` and `expected_actions`. `exclude(models)` rules out any
    combination but today's by returning true.

    `tools` gives each of the agent's tools a policy, `read`, `run` or `hold`, as in `{"refund": "hold", "*": "read"}`.
    One word stands for all. A tool with no policy stops the search, unless the agent takes `models`: then it runs.

    Stored scores are reused while the code of `agent` and `eval_fn` and the requests that they make stay the same.
    With `version`, they are reused for as long as that stays the same, and nothing is checked.

    Raises `ConfigError` if any of these has the wrong shape.
    """

    def __init__(
        self,
        agent: Callable[..., Any],
        models: Mapping[str, Iterable[Any]],
        dataset: Iterable[tuple[Any, Any]] | None = None,
        eval_fn: Callable[..., Any] | None = None,
        *,
        inputs: Iterable[Any] | None = None,
        roles: Mapping[str, Role] | None = None,
        version: str | None = None,
        exclude: Callable[[dict[str, Any]], bool] | None = None,
        tools: Mapping[str, str] | str | None = None,
    ) -> None:
        self.takes_models = roles is None and not takes_input_alone(agent)
        check_agent(agent, self.takes_models)
        if eval_fn is None:
            raise ConfigError("eval_fn must be a function that takes (expected, actual), such as scorers.exact.")
        _check_call("eval_fn", eval_fn, "expected", "actual", named=extras_of(eval_fn))
        if exclude is not None:
            _check_call("exclude", exclude, "models")
        if version is not None and (isinstance(version, bool) or not isinstance(version, str | int)):
            raise ConfigError(f"version must be text, such as 'v2', not {version!r}.")
        if (dataset is None) == (inputs is None):
            raise ConfigError("Give either dataset=, with expected answers, or inputs=, with none.")
        self.agent = agent
        self.eval_fn = eval_fn
        self.version = version
        self.exclude = exclude
        self.tools = Tools.parse(tools)
        self._recorded = False  # whether a log gave today's outputs, so that no run has to make them
        self._replayed = False  # whether the agent only repeats the calls of a log
        self._left_out: dict[str, int] = {}  # how many of a log's runs are not among the rows, by the reason why
        self.roles = {} if roles is None else checked_roles(roles)
        # Who serves each of today's models, where the roles come from `Engine.discover`.
        self._served = {call.model: call.provider for own in getattr(roles, "calls", {}).values() for call in own}
        self.models = {role: self._with_todays(role, options) for role, options in _checked_models(models).items()}
        _check_names(self.models, self.roles)
        self.labelled = inputs is None
        self.dataset: tuple[Datapoint, ...] = checked_dataset(dataset) if self.labelled else checked_inputs(inputs)
        if hasattr(type(agent), "_check_problem"):  # a Command, whose placeholders must fit
            handed = self.models if self.takes_models else {}
            agent._check_problem(handed, (given for given, _ in self.dataset))  # type: ignore[attr-defined]

    @classmethod
    def from_log(
        cls,
        runs: Iterable[LoggedRun],
        models: Mapping[str, Iterable[Any]],
        *,
        roles: Mapping[str, Role] | None = None,
        eval_fn: Callable[..., Any] | None = None,
        tools: Mapping[str, str] | str | None = None,
        exclude: Callable[[dict[str, Any]], bool] | None = None,
        version: str | None = None,
    ) -> Problem:
        """A search that needs no agent, from the `runs` that `load_log` has read. Each run is one row.

        Every recorded call is sent again to its role's candidate, on its recorded context, at the provider's usual
        address and key. No tool runs. Without `roles`, they are found in the calls, as `rolecast init --log` does.

        The new reply is compared with the recorded one. Tool calls are compared by value, but for those of the `tools`
        that have the policy `read`. Text goes to `eval_fn(recorded, new)`, which is by default a judge on today's
        model. A judge is asked about at most three of a role's replies in a run, and under a built-in scorer a label
        must be spelt as the recorded one is.

        A run scores the share of matching steps in its worst role, and the metric `actions` says whether all its
        actions were today's. Such a search compares steps and not whole runs, so confirm its pick with a rollout.

        Raises a `ConfigError` if no run can be replayed, a role has no call in the log, or a provider's key is missing.
        """
        from rolecast.logs.search import prepare

        if eval_fn is not None:
            _check_call("eval_fn", eval_fn, "expected", "actual", named=extras_of(eval_fn))
        candidates = _checked_models(models)
        log = prepare(runs, candidates, roles, eval_fn, Tools.parse(tools))
        problem = cls(
            log.scorer.replayer,
            candidates,
            eval_fn=log.scorer,
            inputs=log.rows,
            roles=log.roles,
            version=version,
            exclude=exclude,
            tools=log.scorer.tools.to_dict(),
        )
        problem._replayed = True
        problem._left_out = log.left_out
        if log.recorded:
            problem._take_recorded(log.rows, log.left_out)
        return problem

    def _take_recorded(self, rows: Iterable[Datapoint], left_out: Mapping[str, int]) -> None:
        """Use rows from a log, whose `expected` is today's output."""
        self.dataset = tuple(rows)
        self._left_out = dict(left_out)
        self._recorded = True

    def _todays(self) -> dict[str, Any] | None:
        """The combination that the agent uses as it is, if the rules name the model of every role that is searched."""
        found = {role: self._as_today(role, options) for role, options in self.models.items()}
        return None if None in found.values() else found

    def _needs_references(self) -> bool:
        """Whether today's agent must be run for outputs, or for actions, to compare with."""
        acts = any(policy != "read" for _, policy in self.tools.policies)
        return not (self.labelled or self._recorded) and (acts or getattr(self.eval_fn, "needs_expected", True))

    def _as_today(self, role: str, options: tuple[Any, ...]) -> Any:
        model = self.roles[role].model if role in self.roles else None
        return model and next((option for option in options if option in (model, Choice(model))), None)

    def _with_todays(self, role: str, options: tuple[Any, ...]) -> tuple[Any, ...]:
        model = self.roles[role].model if role in self.roles else None
        return options if model is None or self._as_today(role, options) else (model, *options)


def _checked_models(models: object) -> dict[str, tuple[Any, ...]]:
    if not isinstance(models, Mapping) or not models:
        raise ConfigError(
            "models must map at least one role to its candidates, as in {'solver': ['gpt-5.4', 'gpt-6-luna']}."
        )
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


def _check_names(searched: Mapping[str, object], roles: Mapping[str, Role]) -> None:
    """A role with no rule may be marked in the agent's code, so only a near miss of an unused rule is a mistake."""
    unused = [name for name in roles if name not in searched]
    for name in searched:
        if name not in roles and difflib.get_close_matches(name.lower(), unused, cutoff=_MISSPELT):
            raise unknown("role", name, roles)


def check_agent(agent: object, takes_models: bool) -> None:
    """Raise a `ConfigError` unless `agent` can be run on an input, with or without a combination."""
    handed = ["models"] if takes_models else []
    if not isinstance(agent, type):
        if not callable(agent) and hasattr(agent, "run"):
            raise ConfigError(f"agent is an instance of {type(agent).__name__}. Pass the class itself, or its .run.")
        _check_call("agent" if takes_models else "An agent whose calls are rewritten", agent, *handed, "input")
        return
    _check_call(f"The agent class {agent.__name__}", agent, *handed)
    if not hasattr(agent, "run"):
        raise ConfigError(f"The agent class {agent.__name__} needs a method run(self, input).")
    unbound = inspect.isfunction(inspect.getattr_static(agent, "run"))
    _check_call(f"The agent's {agent.__name__}.run", agent.run, *(["self"] if unbound else []), "input")


def takes_input_alone(agent: Any) -> bool:
    """Whether `agent` is a function that cannot be handed `models`, so that its calls are rewritten."""
    if isinstance(agent, type) or not callable(agent):
        return False
    # A decorator that only passes on what it gets, as tracing and retrying ones do, takes what its function takes.
    inner = inspect.unwrap(agent, stop=lambda outer: not _passes_on(outer))
    return _accepts(inner, ["input"]) and not _accepts(inner, ["models", "input"])


def _passes_on(wrapper: Any) -> bool:
    code = getattr(wrapper, "__code__", None)
    return code is None or (code.co_argcount == 0 and bool(code.co_flags & inspect.CO_VARARGS))


def _check_call(what: str, function: object, *arguments: str, named: Iterable[str] = ()) -> None:
    shape = f"({', '.join(arguments)})"
    if not callable(function):
        raise ConfigError(f"{what} must be a function that takes {shape}, not a {type(function).__name__}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{what} is a generator. It must return its result, not yield it.")
    if not _accepts(function, arguments, named):
        taken = ", ".join(inspect.signature(function, follow_wrapped=False).parameters)
        raise ConfigError(f"{what} must take {shape}, but it takes ({taken}).")


def _accepts(function: Callable[..., Any], arguments: Iterable[str], named: Iterable[str] = ()) -> bool:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # some built-ins have none
        return True
    try:
        signature.bind(*arguments, **dict.fromkeys(named))
    except TypeError:
        return False
    return True
