"""Names for candidates, which may be any object: a label for people, and a key for the store."""

from __future__ import annotations

import dataclasses
import enum
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Number

from rolecast.core.errors import ConfigError
from rolecast.core.fingerprint import CREDENTIAL, code_version, content, digest

_NAMING = ("model", "model_name", "model_id", "name")
_DEPTH = 4


def name_candidates(role: str, candidates: Sequence[object]) -> tuple[list[str], list[str]]:
    """The labels and keys of one role's candidates. No two share either, and a duplicate is an error.

    A key follows the candidate's settings, so one model at another temperature does not inherit its scores.
    """
    names = [_name(candidate) for candidate in candidates]
    settings = [_settings(candidate) for candidate in candidates]
    namesakes: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        if not name.strip():
            raise ConfigError(f"The role {role!r} has a candidate with an empty name.")
        if any(_same(candidates[i], candidates[j]) for j in namesakes.setdefault(name, [])):
            raise ConfigError(f"The role {role!r} has the duplicate candidate {name!r}. List each candidate once.")
        namesakes[name].append(i)
    labels, keys = [], []
    for candidate, name, own in zip(candidates, names, settings, strict=True):
        rivals = [settings[j] for j in namesakes[name]]
        apart = [f"{k}={v}" for k, v in own.items() if len(v) <= 40 and any(other.get(k) != v for other in rivals)]
        labels.append(f"{name} ({', '.join(apart[:3])})" if apart else name)
        if isinstance(candidate, str):
            keys.append(name)
        else:
            code = code_version(candidate) if callable(candidate) else type(candidate).__qualname__
            keys.append(f"{name}@{digest(code + content(own))}")
    return _numbered(labels), _numbered(keys)


def holds(label: str, model: str) -> bool:
    """Whether a call to `model` is plainly a call to the candidate `label`, such as `openai/gpt-4o` or `gpt-4o#2`."""
    name = label.partition(" (")[0].partition("#")[0]
    return model in (label, name) or name.endswith((f"/{model}", f":{model}")) or model.endswith(f"/{name}")


def _name(candidate: object) -> str:
    # Never an object's repr, which may hold a key or an address.
    if isinstance(candidate, enum.Enum):
        return candidate.value if isinstance(candidate.value, str) else candidate.name
    if candidate is None or isinstance(candidate, str | Number):
        return str(candidate)
    if isinstance(candidate, list | tuple):
        return "+".join(_name(part) for part in candidate)
    for attribute in (*_NAMING, "__name__"):
        name = candidate.get(attribute) if isinstance(candidate, Mapping) else getattr(candidate, attribute, None)
        if isinstance(name, str) and name:
            return name
    return type(candidate).__name__


def _settings(value: object, path: str = "", depth: int = _DEPTH) -> dict[str, str]:
    """The public plain values inside a candidate, by dotted path, without credentials or live clients."""
    if value is None or isinstance(value, str | Number | enum.Enum):
        return {path: repr(value)} if path else {}
    if isinstance(value, Mapping):
        members = {str(key): member for key, member in value.items()}
    elif isinstance(value, list | tuple):
        members = {str(i): member for i, member in enumerate(value)}
    elif dataclasses.is_dataclass(value):
        members = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        members = getattr(value, "__dict__", {})
    found: dict[str, str] = {}
    for name, member in members.items() if depth else ():
        private = name.startswith("_") or name.lower() in ("key", "token") or name.endswith(("client", "headers"))
        if not private and not CREDENTIAL.search(name.replace("-", "_")):
            found |= _settings(member, f"{path}.{name}" if path else name, depth - 1)
    return found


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
