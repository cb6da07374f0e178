"""What every format of log is read into, and the small steps that the formats share."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import brief
from rolecast.logs.runs import Gap, LoggedCall
from rolecast.providers import Json

MAX_CALLS = 1_000  # in one run
SESSION_KEYS = ("session_id", "sessionId", "thread_id", "threadId", "conversation_id", "conversationId")


class Span(NamedTuple):
    """A record's place in its run. This much is read of every record, and `fields` only of those in the sample.

    `fields` are kept for a call to a model and for a trace's root. Without a `trace`, it is found through `parent`.
    """

    trace: str
    id: str = ""
    parent: str = ""
    session: str = ""
    started_at: float = 0.0
    is_call: bool = False
    agent: str = ""
    fields: Any = None
    turns: int = 0  # of a whole conversation, which becomes many calls


class Root(NamedTuple):
    """What a trace as a whole was given and gave back, where the log says."""

    input: Any = None
    output: Any = None
    tags: Mapping[str, str] = {}


@dataclass(frozen=True)
class LogFormat:
    """How to read one kind of log.

    `calls` reads the fields of a span that is a call, and `root` those of a trace's root. `cuts` are what the logger
    writes in place of text that it leaves out. `settings` say how to have it record what is missing.
    """

    name: str
    recognises: Callable[[Json], bool]
    spans: Callable[[Iterable[Json]], Iterator[Span]]
    calls: Callable[[Any], list[LoggedCall]]
    root: Callable[[Any], Root]
    settings: Mapping[Gap, str] = field(default_factory=dict)
    cuts: tuple[bytes, ...] = ()


def first(fields: Mapping[str, Any], *keys: str) -> Any:
    """The first of these fields that is filled. A service's API and its exports often spell a name differently."""
    for key in keys:
        if value := fields.get(key):
            return value
    return None


def name(fields: Mapping[str, Any], *keys: str) -> str:
    """As `first`, for an identifier, which may be the number 0."""
    value = next((value for key in keys if (value := fields.get(key)) or type(value) is int), None)
    return str(value) if isinstance(value, str | int) else ""


def unquoted(value: Any) -> Any:
    """The value in a string of JSON, which some exports quote twice. Any other value comes back as it is."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
            value = json.loads(value, strict=False)
    return value


def table(value: Any) -> Json:
    """The object that `value` is or holds as JSON text, or else an empty one."""
    return found if isinstance(found := unquoted(value), dict) else {}


def is_cut_json(value: Any) -> bool:
    """Whether `value` is text that begins as a list of messages or a request does, and does not parse."""
    return isinstance(found := unquoted(value), str) and found.lstrip().startswith(("[{", '{"'))


def numbered(attributes: Json, prefix: str) -> list[Json]:
    """The list that was flattened into keys such as `prefix.0.role`. Each item keeps the rest of its keys."""
    items: dict[int, Json] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal() and len(index) < 10:
                items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def count(value: Any) -> int:
    """A number of tokens, which OTLP and CSV give as text. It is 0 if there is none."""
    try:
        return max(0, int(float(value)))
    except (TypeError, ValueError, OverflowError):
        return 0


def seconds(value: Any) -> float:
    """Unix time from an ISO date, or from seconds, milliseconds, microseconds or nanoseconds. It is 0 if unknown."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, str) and not value.replace(".", "").isdigit():
            moment = datetime.fromisoformat(value)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        number = float(value)
        return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if number / unit < 1e11), 0.0)
    return 0.0


def elapsed(start: Any, end: Any) -> float:
    """The seconds between two times of a tracing service, or 0 if either is absent."""
    if isinstance(start, str) and start.strip("0") and not seconds(start):  # the calls could not be put in order
        raise ConfigError(
            f"The log has the time {brief(start)}, which is neither ISO 8601 nor Unix time. If a spreadsheet has "
            "rewritten the file, use the export itself."
        )
    return max(0.0, seconds(end) - seconds(start)) if seconds(start) else 0.0


def tags(metadata: Any, labels: Any = ()) -> dict[str, str]:
    """The plain values of a trace's metadata, and its labels. A label such as `lang:de` is a name and a value."""
    found = {key: str(value) for key, value in table(metadata).items() if isinstance(value, str | int | float)}
    for label in labels if isinstance(labels := unquoted(labels), list | tuple) else ():
        key, _, value = str(label).partition(":")
        found[key.strip()] = value.strip() or "true"
    return found
