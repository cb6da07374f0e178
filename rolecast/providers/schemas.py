"""JSON Schemas, fitted to the subsets that providers accept."""

from __future__ import annotations

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from rolecast.providers.draft import Draft
from rolecast.providers.fields import Json, dump, mapping, mappings, text

_BY_NAME = ("properties", "$defs", "definitions")
_LISTS = ("anyOf", "oneOf", "allOf")
_CLAUDE_KEYWORDS = {"type", "title", "description", "enum", "const", "default", "required", "$ref", "items"}
_CLAUDE_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


def is_open(schema: Json) -> bool:
    """Whether some part of the schema is one that no strict mode can express.

    That is a value of any type, an object whose keys are left to the model, or an object that is described in several
    parts, each of which would forbid the properties of the others once it was closed.
    """
    return any(
        node.keys().isdisjoint(("type", "$ref", "enum", "const", *_LISTS))
        or (_is_object(node) and node.get("additionalProperties", "properties" not in node) is not False)
        or (_is_object(node) and not node.keys().isdisjoint(_LISTS))
        or sum(_is_object(_resolved(part, schema)) for part in mappings(node.get("allOf"))) > 1
        for node in _nodes(schema)
    )


def is_recursive(schema: Json) -> bool:
    """Whether some part of the schema refers to itself, directly or through other definitions."""
    parts = {f"#/{holder}/{name}": inner for holder in _BY_NAME for name, inner in mapping(schema.get(holder)).items()}
    parts["#"] = {keyword: value for keyword, value in schema.items() if keyword not in ("$defs", "definitions")}
    uses = {
        place: [ref for node in _nodes(mapping(part)) if (ref := text(node.get("$ref")))]
        for place, part in parts.items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def optional_and_unions(schema: Json) -> tuple[int, int]:
    """How many of the schema's properties are optional, and how many of its parts may be of several types."""
    optional = unions = 0
    for node in _nodes(schema):
        optional += len(mapping(node.get("properties")).keys() - _required(node))
        unions += "anyOf" in node or "oneOf" in node or isinstance(node.get("type"), list)
    return optional, unions


def as_one_object(schema: Json, draft: Draft) -> Json:
    """A tool's schema with no `anyOf`, `oneOf` or `allOf` at its top level, where Claude and GPT refuse them.

    The result has the properties of all the alternatives, and its description says how they may be combined.
    """
    if not any(keyword in schema for keyword in _LISTS):
        return schema
    properties = {name: [inner] for name, inner in mapping(schema.get("properties")).items()}
    required = _required(schema)
    for keyword in _LISTS:
        branches = [_resolved(branch, schema) for branch in mappings(schema.get(keyword))]
        for branch in branches:
            for name, inner in mapping(branch.get("properties")).items():
                if inner not in properties.setdefault(name, []):
                    properties[name].append(inner)
        if needed := [_required(branch) for branch in branches]:
            required |= set.union(*needed) if keyword == "allOf" else set.intersection(*needed)
    rule = dump({keyword: schema[keyword] for keyword in _LISTS if keyword in schema})
    draft.note(f"merged the alternatives at the top of a tool's schema, which {draft.model} refuses there")
    return {keyword: value for keyword, value in schema.items() if keyword not in (*_LISTS, "discriminator")} | {
        "type": "object",
        "description": f"{schema.get('description', '')} The arguments must also fit this: {rule}".strip(),
        "properties": {name: one[0] if len(one) == 1 else {"anyOf": one} for name, one in properties.items()},
        "required": sorted(required),
    }


def with_items(schema: Json, draft: Draft) -> Json:
    """`schema` with `items` on every array, which GPT requires. It is the same object if nothing lacked them."""
    if not any(map(_lacks_items, _nodes(schema))):
        return schema
    copied = json.loads(dump(schema))
    for node in _nodes(copied):
        if _lacks_items(node):
            node["items"] = {}
    draft.note(f"gave items to an array in a schema, as {draft.model} requires them")
    return mapping(copied)


def strict_for_openai(schema: Json, wanted: bool, draft: Draft) -> bool:
    """Whether to ask for OpenAI's strict mode, which refuses a schema with optional or unlisted properties."""
    fits = _is_object(schema) and all(
        node.get("additionalProperties") is False and _required(node) == mapping(node.get("properties")).keys()
        for node in _nodes(schema)
        if _is_object(node)
    )
    if wanted and not fits and draft.profile.maker == "openai":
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


def _lacks_items(node: Json) -> bool:
    kinds = node.get("type")
    return "items" not in node and (kinds == "array" or (isinstance(kinds, list) and "array" in kinds))


def _required(node: Json) -> set[str]:
    names = node.get("required")
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()


def _resolved(node: Json, root: Json) -> Json:
    """The definition that `node` refers to, or else `node`."""
    holder, _, name = (text(node.get("$ref")) or "").removeprefix("#/").partition("/")
    return mapping(mapping(root.get(holder)).get(name)) or node


def _nodes(schema: Json) -> Iterator[Json]:
    """The schema and every schema inside it."""
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        yield node
        for keyword, value in node.items():
            if keyword in _BY_NAME:
                waiting += mappings(list(mapping(value).values()))
            elif keyword in (*_LISTS, "prefixItems", "items", "additionalProperties"):
                waiting += mappings(value if isinstance(value, list) else [value])
