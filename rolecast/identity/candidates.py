"""Names for candidates, which may be any object: a label for people, and a key for the store."""

from __future__ import annotations

import enum
import functools
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any
from urllib.parse import urlsplit

from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.core.secrets import Secrets, is_secret_setting
from rolecast.identity.hashing import digest
from rolecast.identity.walk import Walk, dataclass_fields

_NAMING = ("model", "model_name", "model_id", "name")
_DEPTH = 4


def name_candidates(role: str, candidates: Sequence[object], walk: type[Walk] = Walk) -> tuple[list[str], list[str]]:
    """The labels and keys of one role's candidates. No two share either, and a duplicate is an error.

    A key follows the candidate's settings, so one model at another temperature does not inherit its scores.
    """
    redact = Secrets(os.environ, placeholders=walk is not Walk, released=True).redact  # format 1 masked them
    names = [_name(candidate) for candidate in candidates]
    settings = [_route(one) if isinstance(one, Choice) else _settings(one) for one in candidates]
    if any(isinstance(candidate, Choice) for candidate in candidates):
        _check_choices(role, candidates, redact)
    namesakes: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        if not name.strip():
            raise ConfigError(f"The role {role!r} has a candidate with an empty name.")
        if any(_same(candidates[i], candidates[j]) for j in namesakes.setdefault(name, [])):
            raise ConfigError(
                f"The role {role!r} has the duplicate candidate {redact(name)!r}. List each candidate once."
            )
        namesakes[name].append(i)
    labels, keys = [], []
    for candidate, name, own in zip(candidates, names, settings, strict=True):
        rivals = [settings[j] for j in namesakes[name]]
        apart = [f"{k}={v}" for k, v in own.items() if len(v) <= 40 and any(other.get(k) != v for other in rivals)]
        labels.append(redact(f"{name} ({', '.join(apart[:3])})" if apart else name))
        if isinstance(candidate, str) and labels[-1] == name:
            keys.append(name)
            continue
        if isinstance(candidate, Choice):
            keys.append(redact(candidate.key))
            continue
        code = walk(candidate).version() if callable(candidate) else type(candidate).__qualname__
        # Candidates whose public settings are equal are told apart by their private ones. If only their order did that,
        # removing one would give its stored scores to the other.
        telling = _settings(candidate, private=True) if rivals.count(own) > 1 else own
        keys.append(f"{redact(name)}@{digest(code + walk.content(telling or name))}")
    return _numbered(labels), _numbered(keys)


def _check_choices(role: str, candidates: Sequence[object], redact: Callable[[str], str]) -> None:
    """Refuse two choices that send the same requests. They would give one candidate two chances to win by luck."""
    plain = {Choice(name).key for name in candidates if isinstance(name, str) and name.strip() and name.isprintable()}
    seen: dict[str, str] = {}
    for candidate in candidates:
        if isinstance(candidate, Choice):
            if candidate.key in seen or candidate.key in plain:
                first = seen.get(candidate.key, candidate.model)
                again = "" if first == candidate.label else f": {candidate.label!r} has the same model and settings"
                message = f"The role {role!r} has the duplicate candidate {first!r}{again}. List each candidate once."
                raise ConfigError(redact(message))
            seen[candidate.key] = candidate.label


def _route(choice: Choice) -> dict[str, str]:
    """The provider and host, which tell apart choices with one label. The URL's path is left out: it may hold a key."""
    route = {"provider": choice.provider, "host": choice.base_url and urlsplit(choice.base_url).netloc}
    return {setting: value for setting, value in route.items() if value}


def _name(candidate: object) -> str:
    if isinstance(candidate, Choice):
        return candidate.label
    # Never an object's repr, which may hold a key or an address.
    if isinstance(candidate, enum.Enum):
        return candidate.value if isinstance(candidate.value, str) else candidate.name
    if candidate is None or isinstance(candidate, str | Number):
        return str(candidate)
    if isinstance(candidate, list | tuple) and not hasattr(candidate, "_asdict"):
        return "+".join(_name(part) for part in candidate)
    if isinstance(candidate, functools.partial):
        return _name(candidate.keywords if candidate.keywords.keys() & _NAMING else candidate.func)
    for attribute in (*_NAMING, "__name__"):
        name = candidate.get(attribute) if isinstance(candidate, Mapping) else getattr(candidate, attribute, None)
        if isinstance(name, str) and name:
            return name
    return type(candidate).__name__


def _settings(value: object, path: str = "", depth: int = _DEPTH, *, private: bool = False) -> dict[str, str]:
    """The plain values inside a candidate, by dotted path, without credentials. Of a live client, only its address."""
    if value is None or isinstance(value, str | Number | enum.Enum):
        return {path: repr(value)} if path else {}
    found: dict[str, str] = {}
    if not isinstance(value, Mapping) and (address := getattr(value, "base_url", None)) is not None:
        found[f"{path}.base_url".lstrip(".")] = repr(str(address))
    for name, member in _members(value).items() if depth and not path.endswith("client") else ():
        if not is_secret_setting(name) and (private or not name.startswith("_")):
            found |= _settings(member, f"{path}.{name}" if path else name, depth - 1, private=private)
    return found


def _members(value: Any) -> dict[str, object]:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): member for key, member in value.items()}
    if isinstance(value, list | tuple):
        return {str(i): member for i, member in enumerate(value)}
    if isinstance(value, functools.partial):
        return _members(value.args) | value.keywords
    if isinstance(value, Choice):
        return dataclass_fields(value)
    slots = [
        name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()) if not name.startswith("__")
    ]
    return {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))


def _same(one: object, other: object) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def _numbered(names: list[str]) -> list[str]:
    taken, seen, numbered = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}#{seen[name]}" in taken:
                seen[name] += 1
            name = f"{name}#{seen[name]}"
        numbered.append(name)
    return numbered
