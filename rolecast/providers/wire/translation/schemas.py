"""JSON Schemas, fitted to the subsets in which providers guarantee a reply's shape."""

from __future__ import annotations

from collections.abc import Iterator

from rolecast.providers.formats.fields import Json, mapping, mappings
from rolecast.providers.wire.draft import Draft
from rolecast.providers.wire.translation.conversation import dump

_BY_NAME = ("properties", "$defs", "definitions")
_LISTS = ("anyOf", "oneOf", "allOf")
_CLAUDE_KEYWORDS = {"type", "title", "description", "enum", "const", "default", "required", "$ref", "items"}
_CLAUDE_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


def is_open(schema: Json) -> bool:
    """Whether the schema has an object whose keys are left to the model, which no strict mode can express."""
    return any(
        _is_object(node) and node.get("additionalProperties", "properties" not in node) is not False
        for node in _nodes(schema)
    )


def strict_for_openai(schema: Json, wanted: bool, draft: Draft) -> bool:
    """Whether to ask for OpenAI's strict mode, which refuses a schema with optional or unlisted properties."""
    fits = _is_object(schema) and all(
        node.get("additionalProperties") is False and set(node.get("required") or ()) == set(node.get("properties", ()))
        for node in _nodes(schema)
        if _is_object(node)
    )
    if wanted and not fits and draft.traits.maker == "openai":
        draft.note(f"dropped strict from a schema with optional properties, which {draft.model} refuses")
        return False
    return wanted


def for_claude(schema: Json, draft: Draft) -> Json:
    """`schema` with its objects closed, and the constraints that Claude refuses moved into descriptions."""
    fitted: Json = {}
    unenforced: Json = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME:
            fitted[keyword] = {name: for_claude(mapping(inner), draft) for name, inner in mapping(value).items()}
        elif keyword in _LISTS:
            fitted["allOf" if keyword == "allOf" else "anyOf"] = [for_claude(inner, draft) for inner in mappings(value)]
        elif keyword == "items":
            fitted[keyword] = for_claude(mapping(value), draft)
        elif _claude_takes(keyword, value):
            fitted[keyword] = value
        elif keyword not in ("additionalProperties", "$schema"):
            unenforced[keyword] = value
            draft.note(f"moved {keyword} in a schema to its description, as {draft.model} cannot enforce it")
    if _is_object(schema):
        fitted["additionalProperties"] = False
    if unenforced:
        fitted["description"] = f"{schema.get('description', '')} {dump(unenforced)}".strip()
    return fitted


def _claude_takes(keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _CLAUDE_FORMATS
    return keyword in _CLAUDE_KEYWORDS or (keyword == "minItems" and value in (0, 1))


def _is_object(node: Json) -> bool:
    kinds = node.get("type")
    return kinds == "object" or (isinstance(kinds, list) and "object" in kinds) or "properties" in node


def _nodes(schema: Json) -> Iterator[Json]:
    yield schema
    named = [inner for keyword in _BY_NAME for inner in mapping(schema.get(keyword)).values()]
    listed = [inner for keyword in _LISTS for inner in mappings(schema.get(keyword))]
    for inner in mappings([*named, *listed, schema.get("items")]):
        yield from _nodes(inner)
