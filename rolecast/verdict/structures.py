"""Reads the structure in a stored output, which is JSON or else the `repr` of a tuple, a dataclass or the like."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress

_OPENING = re.compile(r"\s*(?:[{\[]|[\w.]*\()")
_ENUM = re.compile(r"<(\w+\.\w+): [^<>]*>")  # the `repr` of an enum's member, which is no Python expression
_LONGEST_REPR = 20_000  # characters


def structure_of(text: str) -> dict[str, object] | list[object] | None:
    """The text as a dict or a list, or else `None`. An object gives the dict of its fields. No code is run."""
    if not _OPENING.match(text):
        return None
    value = None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        if len(text) <= _LONGEST_REPR:
            with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # the last two are from deep nesting
                value = _plain(ast.parse(_ENUM.sub(r"\1", text.strip()), mode="eval").body)
    return value if isinstance(value, dict | list) else None


def _plain(node: ast.expr) -> object:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return list(map(_plain, items))
        case ast.Dict(keys=keys, values=values):
            return {str(key and _plain(key)): _plain(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(args=[], keywords=[_, *_] as fields):
            return {str(field.arg): _plain(field.value) for field in fields}
    return ast.unparse(node)
