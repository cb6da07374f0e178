"""Reads JSON that may have any shape. A field that is missing or of the wrong type reads as empty."""

from __future__ import annotations

import json
from codecs import BOM_UTF8
from typing import Any

Json = dict[str, Any]

_MOST_TOKENS = 2**53
_TOOLS_WITH_STATE = ("filesearch", "retrieval", "mcp", "mcpserver", "mcpservers", "mcptoolset")
_PRICED_TIERS = ("flex", "priority", "fast", "ultrafast", "reserved", "optimized")


def parse(data: bytes) -> object:
    """The JSON value in `data`, or `None` if there is none."""
    try:
        return json.loads(data.removeprefix(BOM_UTF8).decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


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
