"""Candidates as JSON values, so that the store can keep them and an export can give back what was searched.

A label would not do: that of `False` is the text "False", which an agent would take as true.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from rolecast.core.choice import Choice
from rolecast.core.secrets import Secrets, is_secret_setting, redacted

SECTION = "rolecast"  # the key of an export that is no role
KINDS: dict[str, Callable[[Any], Any]] = {"choice": Choice.from_dict, "list": list, "tuple": tuple}


class Portable(TypedDict):
    """`kind` is one of `KINDS`, which rebuilds the candidate from `value`. `omitted` names what `value` lacks."""

    value: Any
    kind: NotRequired[str]
    omitted: NotRequired[list[str]]


def portable_candidates(
    models: Mapping[str, Sequence[object]], labels: Iterable[Sequence[str]]
) -> dict[str, dict[str, Portable]]:
    """By role and label, each candidate that is more than a name. Credentials and live objects are left out."""
    secrets = Secrets(os.environ)
    return {
        role: {
            label: _portable(candidate, label, secrets)
            for candidate, label in zip(candidates, names, strict=True)
            if not isinstance(candidate, str)
        }
        for (role, candidates), names in zip(models.items(), labels, strict=True)
    }


def restore(portable: Portable) -> Any:
    """The candidate, as `load_config` gives it."""
    return KINDS[portable["kind"]](portable["value"]) if "kind" in portable else portable["value"]


def labels_of(exported: Mapping[str, Any], candidates: Mapping[str, Mapping[str, Portable]]) -> dict[str, str]:
    """The labels of an exported combination. A value that is not among `candidates` is its own label."""
    labels = {role: str(value) for role, value in exported.items()}
    for role, value in exported.items():
        for label, portable in candidates.get(role, {}).items():
            own = restore(portable)
            if own == value and isinstance(own, bool) == isinstance(value, bool):
                labels[role] = label
    return labels


def _portable(candidate: object, label: str, secrets: Secrets) -> Portable:
    if isinstance(candidate, Choice):
        return _portable_choice(candidate, secrets)
    omitted: list[str] = []
    try:
        portable: Portable = {"value": _plain(candidate, secrets, omitted)}
    except (TypeError, RecursionError):
        return {"value": label, "omitted": [f"the {type(candidate).__name__} that this names"]}
    if isinstance(candidate, list | tuple):
        portable["kind"] = type(candidate).__name__
    if omitted:
        portable["omitted"] = omitted
    return portable


def _portable_choice(choice: Choice, secrets: Secrets) -> Portable:
    given = choice.to_dict()
    safe = redacted(given, secrets.redact)
    portable: Portable = {"value": safe, "kind": "choice"}
    if omitted := [f"a credential in {setting}" for setting in given if safe[setting] != given[setting]]:
        portable["omitted"] = omitted
    return portable


def _plain(value: Any, secrets: Secrets, omitted: list[str]) -> Any:
    """The value as plain JSON data, or a `TypeError` if it is none or holds a credential.

    In a mapping, only the setting at fault is left out, and its name is added to `omitted`.
    """
    if value is None or type(value) in (bool, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, str) and secrets.redact(value) == value:
        return value
    if type(value) in (list, tuple):
        return [_plain(item, secrets, omitted) for item in value]
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise TypeError
    table = {}
    for name, item in value.items():
        try:
            if is_secret_setting(name):
                raise TypeError
            table[name] = _plain(item, secrets, omitted)
        except TypeError:
            omitted.append(name)
    return table
