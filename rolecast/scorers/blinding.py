"""Removes from a structured output whatever would tell a judge which model wrote it.

An agent may return its framework's whole state, in which each message records its model, its id and its token counts.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from rolecast.scorers.answers import as_data

_METADATA = frozenset({"response_metadata", "usage_metadata", "token_usage", "system_fingerprint", "provider_details"})
_TOKEN_COUNTS = frozenset({"prompt_tokens", "input_tokens", "promptTokenCount", "inputTokens"})
# These differ on every run. They are removed only from a dict that is recognised as a model's reply.
_ABOUT_A_REPLY = frozenset({"id", "created", "created_at", "timestamp", "run_id", "provider_response_id", "usage"})
_BODY_OF_A_REPLY = frozenset({"content", "choices", "parts"})
_MODEL_KEY = re.compile(r"model|llm|deployment", re.IGNORECASE)


def blinded(expected: object, actual: object, models: Collection[str]) -> tuple[Any, Any]:
    """Both outputs, without models' names and replies' metadata. An output that has none is returned as it is.

    `models` are those that may have made either output. A key such as `model` is removed from both if it names one of
    them, so that the model of a car stays. If none is known, `model_name` is removed from a dict, as frameworks use
    that key.
    """
    pair = (expected, actual)
    data = list(map(_opened, pair))
    hidden = _METADATA | {key for key, name in _named(data) if any(_is_same_model(name, model) for model in models)}
    if not models and not isinstance(actual, str):
        hidden |= {"model_name"}
    kept = [_without(each, hidden) for each in data]
    first, second = (
        given if new is old or new == old else new for given, old, new in zip(pair, data, kept, strict=True)
    )
    return first, second


def _is_same_model(name: str, model: str) -> bool:
    """A framework may put its provider before the name that was asked for, and a reply may add a date to it."""
    short, long = sorted((name, model), key=len)
    return re.fullmatch(rf"(?:.*[/:])?{re.escape(short)}(?:[-@:].*)?", long) is not None


def _opened(output: object) -> Any:
    """As JSON data, down to the fields of a framework's messages. A command prints its state as JSON text."""
    if isinstance(output, str):
        with suppress(ValueError, RecursionError):
            return json.loads(output) if output.lstrip().startswith(("{", "[")) else output
        return output
    try:
        return json.loads(json.dumps(as_data(output), default=_fields))
    except TypeError:  # an expected answer may be any object, and the scorer itself reports a bad output
        return output


def _fields(value: Any) -> object:
    """An object's fields as JSON data. An unknown object is shown by `str`, as its attributes may hold a key."""
    if isinstance(value, type):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    with suppress(TypeError):
        if (data := as_data(value)) is not value:
            return data
    return str(value)


def _named(data: Any) -> Iterator[tuple[str, str]]:
    """Each key that may hold a model's name, with its text."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        if isinstance(key, str) and _MODEL_KEY.search(key):
            names = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            yield from ((key, name) for name in names if isinstance(name, str) and re.fullmatch(r"\S+", name))
        yield from _named(value)


def _without(data: Any, hidden: frozenset[str]) -> Any:
    if isinstance(data, list):
        return [_without(item, hidden) for item in data]
    if not isinstance(data, dict):
        return data
    counts_tokens = isinstance(data.get("usage"), dict) and not _TOKEN_COUNTS.isdisjoint(data["usage"])
    is_reply = not _BODY_OF_A_REPLY.isdisjoint(data) and (counts_tokens or not _METADATA.isdisjoint(data))
    dropped = hidden | _ABOUT_A_REPLY if is_reply else hidden
    return {key: _without(value, hidden) for key, value in data.items() if key not in dropped}
