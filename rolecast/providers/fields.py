"""Reads and writes JSON that may have any shape. A field that is missing or of the wrong type reads as empty."""

from __future__ import annotations

import hashlib
import json
from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json, to_json

Json = dict[str, Any]

_MOST_TOKENS = 2**53
_TOOLS_WITH_STATE = ("filesearch", "retrieval", "mcp", "mcpserver", "mcpservers", "mcptoolset")
_PRICED_TIERS = ("flex", "priority", "fast", "ultrafast", "reserved", "optimized")


def parse(data: bytes) -> object:
    """The JSON value in `data`, or `None` if there is none."""
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        pass
    try:  # `json` is several times slower, but also takes half of a surrogate pair, and deeper nesting
        return json.loads(data.removeprefix(BOM_UTF8).decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def encode(value: object) -> bytes:
    """A request's body. Cache keys are hashes of these bytes, so their spelling must never change."""
    try:
        return to_json(value)
    except ValueError:  # half of a surrogate pair, which only an escape can carry, or very deep nesting
        return dump(value).encode()


def dump(value: object) -> str:
    """Compact JSON in ASCII."""
    return json.dumps(value, separators=(",", ":"), default=str)


def fingerprint(value: object) -> str:
    return hashlib.blake2b(dump(value).encode(), digest_size=12).hexdigest()


def without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def text_of(content: object, between: str = "\n\n") -> str:
    """The text of a message's content: a string, a list of parts, or an object that has the list in `parts`."""
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        parts = content.get("parts")
        content = [parts] if isinstance(parts, dict) else parts
    return between.join([words for part in mappings(content) if (words := text(part.get("text")))])


def system_span(messages: list[Any]) -> slice:
    """Where the system prompt is: the first run of system messages. Later ones are part of the conversation."""
    start = None
    for position, message in enumerate(messages):
        if isinstance(message, dict) and message.get("role") in ("system", "developer"):
            start = position if start is None else start
        elif start is not None:
            return slice(start, position)
    return slice(0, 0) if start is None else slice(start, len(messages))


def system_in(messages: object) -> str:
    """The text of the system prompt in a list of messages."""
    if not isinstance(messages, list):
        return ""
    return "\n\n".join(filter(None, [text_of(message.get("content")) for message in messages[system_span(messages)]]))


def count(source: Json, *names: str) -> int | None:
    """The first of the named fields that holds a count of tokens."""
    for name in names:
        if name in source and type(value := source[name]) in (int, float) and 0 <= value < _MOST_TOKENS:
            return int(value)
    return None


def tokens(source: Json, *names: str) -> int:
    """As `count`, for a field that providers leave out when it is zero."""
    return (count(source, *names) or 0) if source else 0


def has_state(tools: object) -> bool:
    """Whether any of a request's tools reads or changes something of the user's that the request does not hold."""
    # Some formats name a tool's kind in `type`, and Gemini's by its key.
    names = (name for tool in mappings(tools) for name in (*tool, text(tool.get("type")) or ""))
    return any(name.replace("_", "").lower() in _TOOLS_WITH_STATE for name in names)


def tier(value: object) -> str | None:
    """The service tier that `value` names, as `flex` or `ON_DEMAND_FLEX` does, unless it has the usual price."""
    name = (text(value) or "").lower().rpartition("_")[2]
    return name if name in _PRICED_TIERS else None
