"""Reads a search.toml into plain values. It imports none of the user's code and opens no other file.

pydantic checks the shape, with the kinds of value in `fields` and the spellings in `keys`. Written by hand is which
keys depend on each other.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationError, ValidationInfo, model_validator

from rolecast.core.calls import Limit
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.core.objective import Objective
from rolecast.core.requirements import parse_requirements
from rolecast.core.roles import PARTS, Role
from rolecast.core.tools import Policy, Tools
from rolecast.inputs import fields
from rolecast.inputs.keys import BadKey, Keys, at_key, keyword, line_of, misplaced, suggestion, worded
from rolecast.inputs.text import brief, fold, read_settings
from rolecast.inputs.toml import parse_toml
from rolecast.providers.end_dates import checked_ends

_keys: Keys = Keys(lambda: (key for key in SearchFile.model_fields if key != "folder"))


def _goal(text: str, info: ValidationInfo) -> str:
    Objective.parse(goal := text.lower().replace(",", "."), score_range=info.data.get("score_range"))
    return goal


def _require(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ConfigError('require must be a table of bounds, as in { tone = ">=0.8" }.')
    bounds: dict[str, Any] = {}
    for name, bound in table.items():
        if fold(name) in _keys.top and not re.search("[<>≤≥]", str(bound)):
            raise misplaced(name, "require")
        bounds[name] = re.sub(r"(?<=\d),(?=\d\d?\s*\Z)|(?<=\b0),", ".", bound) if isinstance(bound, str) else bound
        with at_key(name):
            parse_requirements({name: bounds[name]})
    return bounds


def _ends(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ConfigError('ends must be a table of dates by model, as in { "my-model" = 2027-03-31 }.')
    ends = dict(_undotted(table))
    for name, end in ends.items():
        if fold(name) in _keys.top:
            raise misplaced(name, "ends")
        with at_key(name):
            checked_ends({name: end})
    return ends


def _undotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML splits an unquoted name such as gpt-5.4 at the dot, so the parts are joined again."""
    for key, value in table.items():
        yield from _undotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _rules(table: object) -> dict[str, Role]:
    rules = {}
    for name, rule in table.items() if isinstance(table, dict) else [("NAME", table)]:
        if not isinstance(rule, dict):
            if fold(name) in _keys.top:
                raise misplaced(name, "roles")
            raise BadKey(name, f'A rule is a table, as in [roles.{name}] above caller = "{name}". {_WHERE_CANDIDATES}')
        if isinstance(rule.get("models", rule.get("model")), list):
            raise BadKey(name, f"In a rule, model is the one that the agent asks for today. {_WHERE_CANDIDATES}")
        with at_key(name):
            rules[name] = Role.from_dict(_keys.respelt(f"the rule of {name!r}", rule, PARTS))
    return rules


def _tools(table: object) -> Tools:
    if not isinstance(table, dict):
        return Tools.parse(table)
    policies: dict[str, Any] = {}
    for name, policy in _named_policies(table):
        if fold(name) in _keys.top and not _is_policy(policy):
            raise misplaced(name, "tools")
        with at_key(name):
            if Tools.parse({name: policy}) != Tools.parse({name: policies.setdefault(name, policy)}):
                raise BadKey(name, f"The tool {name!r} is given two policies. Keep one.")
    return Tools.parse(policies)


def _named_policies(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each tool with its policy, from `refund = "hold"` or from `hold = ["refund", "mail"]`."""
    for key, value in table.items():
        if isinstance(value, dict) and value.keys() == {"policy"}:
            yield prefix + key, value["policy"]
        elif isinstance(value, dict):  # TOML splits an unquoted name such as shop.refund at the dot
            yield from _named_policies(value, f"{prefix}{key}.")
        elif isinstance(value, list) and not prefix and _is_policy(key):
            yield from ((str(name), key) for name in value)
        else:
            yield prefix + key, value


def _is_policy(word: object) -> bool:
    return str(word).strip().lower() in get_args(Policy)


def _choice(role: str, table: dict[str, Any]) -> Choice:
    settings = _keys.respelt(f"a candidate of {role!r}", table, Choice.__dataclass_fields__, "setting")
    with at_key(role):
        return Choice.from_dict(
            {key: fields.numeral(v) if key in ("temperature", "max_tokens") else v for key, v in settings.items()}
        )


_ONE_OF = {
    ("agent", "command"): 'agent = "module:function", or command = ["program", "{input}"]',
    ("scorer", "eval_fn"): 'scorer = "exact" (or numeric, judge, ...), or eval_fn = "module:name"',
    ("dataset", "inputs", "log"): 'dataset = "questions.csv", or with no answers, inputs = "log.jsonl"',
}
_WHERE_CANDIDATES = "Candidates go under [models]."
_Numerals = dict[str, fields.Numeral]
_Limit = Annotated[_Numerals, AfterValidator(lambda keys: Limit(**keys))]
_LIMIT_KEYS = Limit.__dataclass_fields__.keys()


class Inputs(BaseModel):
    """A file of inputs, and how to read it: the arguments of `load_inputs`."""

    path: fields.FilePath
    input: fields.Columns = None
    tags: fields.Columns = None
    encoding: fields.Text | None = None


class Source(Inputs):
    """A file of datapoints: the arguments of `load_dataset`."""

    expected: fields.Columns = None


class LogFile(BaseModel):
    """A log of the agent's calls: the arguments of `load_log`."""

    path: fields.FilePath
    model: fields.Text | None = None
    encoding: fields.Text | None = None
    max_mb: fields.Positive | None = None


class Named(BaseModel, extra="allow"):
    """A scorer or a method. It checks its options, the `model_extra`, itself."""

    name: Annotated[fields.Text, AfterValidator(keyword)]
    __pydantic_extra__: dict[str, Annotated[Any, BeforeValidator(lambda v: fields.numeral(v) if type(v) is str else v)]]


class _EngineKeys(BaseModel, protected_namespaces=()):
    store: fields.Store = None
    traces: fields.Switch | None = None
    assumed_output_tokens: fields.Count | None = None
    cache: fields.Switch | None = None
    max_concurrent: fields.Count | None = None
    max_retries: fields.Whole | None = None
    limits: Annotated[dict[str, _Limit], BeforeValidator(lambda v: _keys.by_model("limits", v, _LIMIT_KEYS))] = {}
    model_prices: Annotated[dict[str, _Numerals], BeforeValidator(lambda v: _keys.by_model("model_prices", v))] = {}


class _SearchKeys(BaseModel):
    score_range: fields.Range | None = None  # before the goal, whose margin is checked against it
    goal: Annotated[fields.Text, AfterValidator(_goal)] | None = None
    seed: fields.Whole | None = None
    baseline: Any = None
    budget_usd: fields.Amount | None = None
    lambda_cost: fields.Amount | None = None
    lambda_latency: fields.Amount | None = None
    max_cost_usd: fields.Positive | None = None
    max_latency_s: fields.Positive | None = None
    timeout_s: fields.Positive | None = None
    failure_score: fields.Finite | None = None
    fresh: fields.Switch | None = None
    retry_failures: fields.Switch | None = None
    allow_slower: fields.Switch | None = None
    metric: fields.Text | None = None
    require: Annotated[dict[str, Any], BeforeValidator(_require)] = {}
    ends: Annotated[dict[str, Any], BeforeValidator(_ends)] = {}
    repeats: fields.Count | None = None
    tenant: fields.Text | None = None


class SearchFile(_EngineKeys, _SearchKeys):
    """Exactly one is set of `agent` and `command`, of `scorer` and `eval_fn`, and of `dataset`, `inputs` and `log`.

    Paths are absolute. With `roles`, a candidate that is a table has become a `Choice`.
    """

    folder: Path  # the file's own, which is no key of it
    agent: fields.Reference | None = None
    command: fields.Words = ()
    upstreams: dict[Annotated[str, AfterValidator(lambda name: name.lower())], fields.Text] = {}
    stdin: Annotated[str | None, fields.must('be text in quotes, as in "{input}"')] = None
    env: dict[str, Any] = {}
    cwd: fields.FilePath | None = None
    roles: Annotated[dict[str, Any] | None, BeforeValidator(_rules)] = None
    models: dict[str, Any] = {}
    tools: Annotated[Any, AfterValidator(_tools)] = None
    exclude: Annotated[list[Any], BeforeValidator(lambda value: value if isinstance(value, list) else [value])] = []
    dataset: Annotated[Source | None, _keys.shorthand("dataset", "path", Source.model_fields)] = None
    inputs: Annotated[Inputs | None, _keys.shorthand("inputs", "path", Inputs.model_fields)] = None
    log: Annotated[LogFile | None, _keys.shorthand("log", "path", LogFile.model_fields)] = None
    scorer: Annotated[Named | None, _keys.shorthand("scorer", "name")] = None
    eval_fn: fields.Reference | None = None
    version: Annotated[str | None, BeforeValidator(lambda value: str(value))] = None
    method: Annotated[Named | None, _keys.shorthand("method", "name")] = None

    @property
    def replays(self) -> bool:
        """Whether the search is from a log alone, which needs neither an agent nor a scorer."""
        return self.log is not None and not (self.agent or self.command)

    @property
    def engine(self) -> dict[str, Any]:
        """The keywords that the file gives for `Engine`."""
        return self._given(_EngineKeys)

    @property
    def search(self) -> dict[str, Any]:
        """The keywords that the file gives for `Engine.search`, the method's options among them."""
        method = {"method": self.method.name, **(self.method.model_extra or {})} if self.method else {}
        return self._given(_SearchKeys) | method

    def excludes(self, models: Mapping[str, Any]) -> bool:
        """Whether a combination has every candidate of some entry of `exclude`."""
        return any(all(models[role] == candidate for role, candidate in entry.items()) for entry in self.exclude)

    def make_choices(self) -> None:
        """Turn each candidate that is a table into a `Choice`. Raises a `ConfigError` for one that is none."""

        def made(role: str, candidate: Any) -> Any:
            return _choice(role, candidate) if isinstance(candidate, dict) else candidate

        self.models = {role: [made(role, candidate) for candidate in listed] for role, listed in self.models.items()}
        for entry in (*self.exclude, self.baseline):
            if isinstance(entry, dict):
                entry.update({role: made(role, candidate) for role, candidate in entry.items()})

    def _given(self, keys: type[BaseModel]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys.model_fields if key in self.model_fields_set}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.models:
            raise ConfigError(
                'There are no roles. Add a [models] table with lines such as solver = ["gpt-5.4", "gpt-6-luna"].'
            )
        self.models = {role: self._candidates(role, listed) for role, listed in self.models.items()}
        for keys, example in _ONE_OF.items():
            given = [key for key in keys if key in self.model_fields_set]
            if len(given) > 1:
                raise BadKey(given[1], f"Both {given[0]} and {given[1]} are given. Keep one.")
            if not given and not self.replays:
                raise ConfigError(f"There is no {keys[0]}. Above the first [table], add {example}.")
        for key in () if self.command else self.model_fields_set & {"upstreams", "stdin", "env", "cwd"}:
            raise BadKey(key, f"{key} goes with command. A {'log' if self.replays else 'Python agent'} needs none.")
        for name in self.env.keys() & _keys.top.values():
            raise misplaced(name, "env")
        self.exclude = self._combinations("exclude", self.exclude)
        if isinstance(self.baseline, dict):
            # A role that was deleted from [models] is no longer searched, so it needs no baseline.
            deleted = (self.roles or {}).keys() - self.models.keys()
            self.baseline = {role: named for role, named in self.baseline.items() if role not in deleted} or (
                None if self.baseline else {}
            )
        if self.baseline is not None:
            [self.baseline] = self._combinations("baseline", [self.baseline])
            if absent := [role for role in self.models if role not in self.baseline and not self._today(role)]:
                raise BadKey("baseline", f"baseline names no candidate for the role {absent[0]!r}.")
        if self.roles is not None or self.replays:
            self.make_choices()
        return self

    def _today(self, role: str) -> str | None:
        """The model that the agent asks for, which is a candidate without being listed."""
        return self.roles[role].model if self.roles and role in self.roles else None

    def _candidates(self, role: str, listed: Any) -> list[Any]:
        key = _keys.top.get(fold(role))
        is_role = key is None or key in self.model_fields_set or (key == "agent" and (self.command or self.log))
        is_role = is_role or role in (self.roles or ())
        if not is_role and (not isinstance(listed, list) or key in ("command", "exclude", "score_range")):
            raise misplaced(role, "models")
        if not isinstance(listed, list | str) or not listed or "" in (listed, *listed):
            raise BadKey(role, f'The role {role!r} needs a list of candidates, as in ["gpt-5.4", "gpt-5.4-mini"].')
        if isinstance(listed, str) and "," in listed:
            raise BadKey(role, f'Give the candidates of {role!r} as a list, as in ["gpt-5.4", "gpt-5.4-mini"].')
        return listed if isinstance(listed, list) else [listed]

    def _combinations(self, key: str, entries: list[Any]) -> list[dict[str, Any]]:
        # By name, so that thousands of entries do not each scan thousands of candidates.
        names = {role: self._by_name(role) for role in self.models}
        combinations = [_keys.respelt(key, entry, self.models, "role") for entry in entries]
        if not all(combinations):
            raise BadKey(key, f'{key} needs roles and candidates, as in {{ {next(iter(names))} = "gpt-5.4" }}.')
        for chosen in combinations:
            for role, candidate in chosen.items():
                if candidate not in (names[role] if isinstance(candidate, str) else self.models[role]):
                    hint = suggestion(str(candidate), [str(other) for other in self.models[role]])
                    raise BadKey(key, f"{key} names {brief(candidate)}, which is not a candidate for {role!r}.{hint}")
                if isinstance(candidate, str):
                    chosen[role] = names[role][candidate]
        return combinations

    def _by_name(self, role: str) -> dict[str, Any]:
        """A role's candidates that have a name: their own, or the `name` in their table."""
        listed = [self._today(role), *self.models[role]] if self._today(role) else self.models[role]
        named = {table["name"]: table for table in listed if isinstance(table, dict) and type(table.get("name")) is str}
        return named | {name: name for name in listed if isinstance(name, str)}


def read_search_file(path: str | os.PathLike[str]) -> SearchFile:
    """Read and check a search file. Raises a `ConfigError` that names the file, the key and the fix."""
    path = Path(path)
    text = read_settings(path)
    document = parse_toml(text, path)
    folder = path.absolute().parent
    try:
        keys = _keys.respelt("the file", document, _keys.top.values())
        return SearchFile.model_validate({**keys, "folder": folder}, context=folder)
    except (ValidationError, BadKey) as error:
        fault = worded(error) if isinstance(error, ValidationError) else error
        raise ConfigError(f"{path}{line_of(fault.key, text)}: {fault}") from None
