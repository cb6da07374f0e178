"""Reads a search.toml into plain values. It imports none of the user's code and opens no other file."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rolecast.core.calls import Limit
from rolecast.core.errors import ConfigError, number, whole
from rolecast.core.objective import Objective
from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.text import brief, fold, nearest, read_settings
from rolecast.inputs.toml import parse_toml

_NUMBERS: dict[str, dict[str, float]] = {
    "budget_usd": {"least": 0},
    "lambda_cost": {"least": 0},
    "lambda_latency": {"least": 0},
    "max_cost_usd": {"above": 0},
    "max_latency_s": {"above": 0},
    "timeout_s": {"above": 0},
    "failure_score": {},
}
_SWITCHES = ("fresh", "retry_failures")
_WITH_COMMAND = ("upstreams", "stdin", "env")
_KEYS = (
    *("agent", "command", *_WITH_COMMAND, "models", "exclude", "dataset", "scorer", "eval_fn", "version"),
    *("method", "goal", "seed", "baseline", *_NUMBERS, *_SWITCHES),
    *("store", "max_concurrent", "max_retries", "cache", "limits", "model_prices"),
)
_FOLDED = {fold(key): key for key in _KEYS}


@dataclass(frozen=True, slots=True)
class SearchFile:
    """Exactly one of `agent` and `command` is set, and one of `scorer` and `eval_fn`.

    `agent` and `eval_fn` are `module:name`, to be looked for in `folder`. Paths are absolute. `engine` and `search`
    hold the keywords that the file gives for `Engine` and for `Engine.search`, the method's options among them.
    """

    folder: Path
    agent: str | None
    command: tuple[str, ...] | None
    upstreams: Mapping[str, str]
    stdin: str | None
    env: Mapping[str, Any]
    models: Mapping[str, list[Any]]
    exclude: tuple[Mapping[str, Any], ...]
    dataset: Path
    input: str | list[str] | None
    expected: str | list[str] | None
    scorer: str | None
    scorer_options: Mapping[str, Any]
    eval_fn: str | None
    version: str | None
    engine: Mapping[str, Any]
    search: Mapping[str, Any]

    def excludes(self, models: Mapping[str, Any]) -> bool:
        """Whether a combination has every candidate of some entry of `exclude`."""
        return any(all(models[role] == candidate for role, candidate in entry.items()) for entry in self.exclude)


class _BadKey(ConfigError):
    """A fault that can be traced to the line of `key`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def read_search_file(path: str | os.PathLike[str]) -> SearchFile:
    """Read and check a search file. Raises a `ConfigError` that names the file, the key and the fix."""
    path = Path(path)
    text = read_settings(path)
    document = parse_toml(text, path)
    try:
        return _search_file(_table("the file", document, _KEYS), path.absolute().parent)
    except ConfigError as error:
        line = _line_of(error.key, text) if isinstance(error, _BadKey) else None
        raise ConfigError(f"{path}{f', line {line}' if line else ''}: {error}") from None


def _search_file(given: dict[str, Any], folder: Path) -> SearchFile:
    models = _models(given)
    _one_of(given, "agent", "command", 'agent = "module:function", or command = ["program", "{input}"]')
    _one_of(given, "scorer", "eval_fn", 'scorer = "exact" (or contains, numeric, judge), or eval_fn = "module:name"')
    for key in _WITH_COMMAND:
        if key in given and "command" not in given:
            raise _BadKey(key, f"{key} goes with command. A Python agent needs none.")
    if not isinstance(given.get("stdin", ""), str):
        raise _BadKey("stdin", 'stdin needs text in quotes, as in stdin = "{input}".')
    env = _mapping("env", given.get("env", {}))
    for name in env:
        if name in _KEYS:
            raise _misplaced(name, "env")
    if "dataset" not in given:
        raise ConfigError('There is no dataset. Above the first [table], add dataset = "questions.csv".')
    dataset = given["dataset"] if isinstance(given["dataset"], dict) else {"path": given["dataset"]}
    dataset = _table("dataset", dataset, ("path", "input", "expected"))
    scorer, scorer_options = _named("scorer", given["scorer"]) if "scorer" in given else (None, {})
    upstreams = _mapping("upstreams", given.get("upstreams", {}))
    exclude = given.get("exclude", [])
    return SearchFile(
        folder=folder,
        agent=_reference("agent", given.get("agent")),
        command=_command(given["command"]) if "command" in given else None,
        upstreams={name.lower(): _text(name, url) for name, url in upstreams.items()},
        stdin=given.get("stdin"),
        env=env,
        models=models,
        exclude=_combinations("exclude", exclude if isinstance(exclude, list) else [exclude], models),
        dataset=_path("dataset's path", dataset.get("path"), folder),
        input=_columns("input", dataset.get("input")),
        expected=_columns("expected", dataset.get("expected")),
        scorer=scorer,
        scorer_options=scorer_options,
        eval_fn=_reference("eval_fn", given.get("eval_fn")),
        version=str(given["version"]) if "version" in given else None,
        engine=_engine(given, folder),
        search=_search(given, models),
    )


def _engine(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    engine: dict[str, Any] = {}
    if "store" in given:
        engine["store"] = _path("store", given["store"], folder)
    if "cache" in given:
        engine["cache"] = _switch("cache", given["cache"])
    for key, least in (("max_concurrent", 1), ("max_retries", 0)):
        if key in given:
            engine[key] = whole(key, _numeral(key, given[key]), least=least)
    if "limits" in given:
        known = [field.name for field in fields(Limit)]
        engine["limits"] = {
            model: Limit(**{key: _numeral(key, v) for key, v in _table(f"limits of {model!r}", limit, known).items()})
            for model, limit in _by_model("limits", given["limits"]).items()
        }
    if "model_prices" in given:
        engine["model_prices"] = {
            model: {key: _numeral(key, price) for key, price in _options("model_prices", prices).items()}
            for model, prices in _by_model("model_prices", given["model_prices"]).items()
        }
    return engine


def _search(given: dict[str, Any], models: dict[str, list[Any]]) -> dict[str, Any]:
    search: dict[str, Any] = {
        key: number(key, _numeral(key, given[key]), **bounds) for key, bounds in _NUMBERS.items() if key in given
    }
    search |= {key: _switch(key, given[key]) for key in _SWITCHES if key in given}
    if "seed" in given:
        search["seed"] = whole("seed", _numeral("seed", given["seed"]), least=0)
    if "goal" in given:
        search["goal"] = _text("goal", given["goal"]).lower().replace(",", ".")
        Objective.parse(search["goal"])
    if "baseline" in given:
        [search["baseline"]] = _combinations("baseline", [given["baseline"]], models)
        if absent := [role for role in models if role not in search["baseline"]]:
            raise _BadKey("baseline", f"baseline names no candidate for the role {absent[0]!r}.")
    if "method" in given:
        search["method"], options = _named("method", given["method"])
        search |= options
    return search


def _models(given: dict[str, Any]) -> dict[str, list[Any]]:
    if not given.get("models"):
        raise ConfigError('There are no roles. Add a [models] table with lines such as solver = ["gpt-4o", "o3"].')
    models = {}
    for role, candidates in _mapping("models", given["models"]).items():
        key = _FOLDED.get(fold(role))
        is_role = key is None or key in given or (key == "agent" and "command" in given)
        if not is_role and (not isinstance(candidates, list) or key in ("command", "exclude")):
            raise _misplaced(role, "models")
        if not isinstance(candidates, list | str) or not candidates or "" in (candidates, *candidates):
            raise _BadKey(role, f'The role {role!r} needs a list of candidates, as in ["gpt-4o", "gpt-4o-mini"].')
        if isinstance(candidates, str) and "," in candidates:
            raise _BadKey(role, f'Give the candidates of {role!r} as a list, as in ["gpt-4o", "gpt-4o-mini"].')
        models[role] = candidates if isinstance(candidates, list) else [candidates]
    return models


def _combinations(key: str, entries: list[Any], models: dict[str, list[Any]]) -> tuple[dict[str, Any], ...]:
    names = {role: {name for name in candidates if isinstance(name, str)} for role, candidates in models.items()}
    combinations = tuple(_table(key, entry, models, "role") for entry in entries)
    for chosen in combinations:
        if not chosen:
            raise _BadKey(key, f'{key} needs roles and candidates, as in {{ {next(iter(models))} = "gpt-4o" }}.')
        for role, candidate in chosen.items():
            if candidate not in (names[role] if isinstance(candidate, str) else models[role]):
                hint = _hint(str(candidate), [str(other) for other in models[role]])
                raise _BadKey(key, f"{key} names {brief(candidate)}, which is not a candidate for {role!r}.{hint}")
    return combinations


def _table(where: str, value: object, known: Collection[str], what: str = "key") -> dict[str, Any]:
    """The table with each key respelt as the one of `known` that it matches."""
    table: dict[str, Any] = {}
    folded = {fold(name): name for name in known}
    for key, item in _mapping(where, value).items():
        if (name := key if key in known else folded.get(fold(key))) is None:
            if fold(key) in _FOLDED:
                raise _misplaced(key, where)
            if known is _KEYS and fold(key) in ("input", "expected"):
                raise _BadKey(key, f"{key} belongs in a [dataset] table, beside path.")
            raise _BadKey(key, f"Unknown {what} {brief(key)} in {where}.{_hint(key, known)}")
        if name in table:
            raise _BadKey(key, f"{name} is given twice in {where}. Keep one.")
        table[name] = item
    return table


def _options(where: str, value: object) -> dict[str, Any]:
    """A table whose keys its consumer checks, respelt as Python keywords."""
    return _table(where, value, [_keyword(key) for key in _mapping(where, value) if fold(key) not in _FOLDED])


def _named(key: str, value: object) -> tuple[str, dict[str, Any]]:
    """A name alone, or a table of a name and options."""
    options = _options(key, value) if isinstance(value, dict) else {"name": value}
    name = _keyword(_text(f"{key}'s name", options.pop("name", None)))
    return name, {option: _numeral(option, v) if isinstance(v, str) else v for option, v in options.items()}


def _by_model(key: str, value: object, prefix: str = "") -> dict[str, Any]:
    """Tables by model's name. TOML splits an unquoted `gpt-4.1` at the dot, so the parts are joined again."""
    tables = {}
    for name, item in _mapping(key, value).items():
        if not isinstance(item, dict) and fold(name) in _FOLDED:
            raise _misplaced(name, key)
        if not isinstance(item, dict):
            raise _BadKey(name, f'{key} takes one table for each model, as in [{key}."gpt-4o"].')
        if own := {k: v for k, v in item.items() if not isinstance(v, dict)}:
            tables[prefix + name] = own
        tables |= _by_model(key, {k: v for k, v in item.items() if k not in own}, f"{prefix}{name}.")
    return tables


def _one_of(given: dict[str, Any], first: str, second: str, examples: str) -> None:
    if first in given and second in given:
        raise _BadKey(second, f"Both {first} and {second} are given. Keep one.")
    if first not in given and second not in given:
        raise ConfigError(f"There is no {first}. Above the first [table], add {examples}.")


def _mapping(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _BadKey(key, f"{key} must be a table of keys and values, not {brief(value)}.")
    return value


def _text(key: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _BadKey(key, f"{key} needs text in quotes" + ("." if value in (None, "") else f", not {brief(value)}."))
    return value.strip()


def _reference(key: str, value: object) -> str | None:
    if value is None:
        return None
    if not re.fullmatch(r".+:[^\W\d]\w*(\.\w+)*", text := _text(key, value)):
        raise _BadKey(key, f'{key} must name a module and a function, as in "agent:answer", not {brief(text)}.')
    return text


def _command(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not value or not all(type(word) in (str, int, float) for word in value):
        raise _BadKey("command", 'command must be a list of words, as in ["node", "agent.js", "{input}"].')
    return tuple(map(str, value))


def _path(key: str, value: object, folder: Path) -> Path:
    text = _text(key, value)
    if re.search(r"[\x00-\x1f]", str(value)):
        raise _BadKey(key, f"{key} is {brief(value)}: TOML reads \\ as an escape. Write / or use 'single quotes'.")
    return folder / os.path.expanduser(text.replace("\\", "/"))


def _columns(key: str, value: object) -> str | list[str] | None:
    if isinstance(value, list):
        return [_text(key, name) for name in value]
    return None if value is None else _text(key, value)


def _numeral(key: str, value: object) -> Any:
    """A quoted number as a number, and 4.0 as 4. Anything else is left for the check of its range to refuse."""
    if isinstance(value, str):
        if (read := readings(value.strip())).ambiguous and "," in value:
            raise _BadKey(key, f"{key}: {ambiguity(value.strip())}")
        if (found := read.value()) is not None:
            value = float(found)
    if isinstance(value, int) and value.bit_length() > 64:
        raise _BadKey(key, f"{key} is too large.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _switch(key: str, value: object) -> bool:
    if (word := str(value).lower()) not in ("true", "false"):
        raise _BadKey(key, f"{key} must be true or false, not {brief(value)}.")
    return word == "true"


def _keyword(name: str) -> str:
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _hint(name: str, known: Collection[str]) -> str:
    near = nearest(name, known, 0.6)
    return f" Did you mean {near!r}?" if near else f" Choose from: {', '.join(known)}."


def _misplaced(key: str, where: str) -> _BadKey:
    return _BadKey(key, f"{key} stands below a [table], so it is read as part of {where}. Move it to the top.")


def _line_of(key: str, text: str) -> int | None:
    """tomllib keeps no positions, so a line is given where the key is written just once."""
    written = re.compile(rf"(?:^|[{{,\[])[ \t]*+[\"']?{re.escape(key)}[\"']?[ \t]*+[=\].]", re.IGNORECASE)
    lines = [n for n, line in enumerate(text.split("\n"), 1) if written.search(line.partition("#")[0])]
    return lines[0] if len(lines) == 1 else None
