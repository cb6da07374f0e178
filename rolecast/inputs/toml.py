"""Parses TOML, forgiving the slips of hand-typed and pasted files that can mean only one thing."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.text import MAX_NESTING, check_nesting, too_deep

# Strings and comments match first, so that nothing inside them is taken for a slip.
_TOKEN = re.compile(
    r'''"""(?:\\[\s\S]|[^\\])*?(?:"{3,5}|\\?\Z)|\'\'\'[\s\S]*?(?:'{3,5}|\Z)|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?|\#.*'''
    r"|[“„](?P<curly>[^“”„\n\"]*+)[”“\"]"
    r"|(?m:^)[ \t]*+(?P<pattern>[\w.-]*+\*[\w.*-]*+)(?=[ \t]*+=)"
    r"|(?P<space>[\xa0\u202f\u3000])"
    r"|=\s*+(?P<number>[-+]?\d[\d.]*+,\d++)(?=[ \t]*+(?:[,}#\n]|\Z))"
    r"|=\s*+(?P<switch>(?i:true|false))\b"
)
# tomllib takes quadratic time over the parts of one dotted key.
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:[\w\"' \t-]++\.){{{MAX_NESTING}}}", re.MULTILINE)
_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """The file's top-level table, or a `ConfigError` with the line."""
    if _DEEP_KEY.search(text):
        raise too_deep(path)
    try:
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            document = tomllib.loads(_TOKEN.sub(lambda token: _mended(token, path), text))
    except RecursionError:
        raise too_deep(path) from None
    except ConfigError:
        raise
    except ValueError as error:
        raise _invalid(str(error), text, path) from None
    check_nesting([document], path)
    return document


def _mended(token: re.Match[str], path: Path) -> str:
    match token.lastgroup:
        case "curly":
            return f'"{token["curly"]}"'
        case "pattern":  # a key with a *, as in [tools]
            return f'"{token["pattern"]}"'
        case "space":
            return " "
        case "switch":
            return f"= {token['switch'].lower()}"
        case "number":
            number = readings(token["number"])
            if number.ambiguous:
                line = token.string.count("\n", 0, token.start()) + 1
                raise ConfigError(f"{path}, line {line}: {ambiguity(token['number'])}")
            if number.needs_comma:
                return f"= {number.comma}"
    return token[0]


def _invalid(error: str, text: str, path: Path) -> ConfigError:
    place = _PLACE.search(error)
    line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
    cause = _PLACE.sub("", error)
    if cause.startswith("Invalid value"):
        fix = ' Text goes in quotes, as in scorer = "exact", and a number has no unit.'
    elif "\\" in text.split("\n")[line - 1]:
        fix = " Write a path with / in place of \\, or in 'single quotes'."
    elif cause.startswith("Cannot"):
        fix = " A key or a [table] can be given only once."
    else:
        fix = ""
    return ConfigError(f"{path}, line {line}: this is not valid TOML. {cause}.{fix}")
