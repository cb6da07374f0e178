"""The keys of a hand-written TOML file: how one may be spelt, and on which line it went wrong.

It knows which keys belong at the top of the file, and nothing of what they mean.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pydantic import BeforeValidator, ValidationError

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import brief, fold, nearest


class BadKey(ConfigError):
    """A fault that can be traced to the line of `key`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Keys:
    """Reads tables. `top_keys` is called on first use, as the model that has them is built with these methods."""

    def __init__(self, top_keys: Callable[[], Iterable[str]]) -> None:
        self._top_keys = top_keys

    @cached_property
    def top(self) -> dict[str, str]:
        """The keys that belong above the first [table], by their folded names."""
        return {fold(key): key for key in self._top_keys()}

    def respelt(
        self, where: str, table: object, known: Collection[str] | None = None, what: str = "key"
    ) -> dict[str, Any]:
        """The table with each key spelt as in `known`, or as a Python keyword where its consumer checks the keys."""
        if not isinstance(table, dict):
            raise BadKey(where, f"{where} must be a table of keys and values, not {brief(table)}.")
        if known is None:
            known = [keyword(key) for key in table if fold(key) not in self.top]
        folded = {fold(name): name for name in known}
        respelt = {}
        for key, value in table.items():
            name = key if key in known else folded.get(fold(key))
            if name is None and fold(key) in self.top and fold(key).removesuffix("s") not in folded:
                raise misplaced(key, where)
            if name is None and "dataset" in known and fold(key) in ("input", "expected", "tags", "encoding"):
                raise BadKey(key, f"{key} belongs in a [dataset] table or an [inputs] table, beside path.")
            if name is None:
                raise BadKey(key, f"Unknown {what} {brief(key)} in {where}.{suggestion(key, known)}")
            if name in respelt:
                raise BadKey(key, f"{name} is given twice in {where}. Keep one.")
            respelt[name] = value
        return respelt

    def by_model(
        self, where: str, table: object, known: Collection[str] | None = None, prefix: str = ""
    ) -> dict[str, Any]:
        """Tables by model's name. TOML splits an unquoted `gpt-5.4` at the dot, so the parts are joined again."""
        tables = {}
        for name, item in table.items() if isinstance(table, dict) else [(where, table)]:
            if not isinstance(item, dict):
                if name != where and fold(name) in self.top:
                    raise misplaced(name, where)
                raise BadKey(name, f'{where} takes one table for each model, as in [{where}."gpt-5.4"].')
            if own := {key: value for key, value in item.items() if not isinstance(value, dict)}:
                tables[prefix + name] = self.respelt(f"{where} of {prefix + name!r}", own, known)
            tables |= self.by_model(
                where, {key: item[key] for key in item if key not in own}, known, f"{prefix}{name}."
            )
        return tables

    def shorthand(self, where: str, key: str, known: Collection[str] | None = None) -> BeforeValidator:
        """Lets the value of `key` stand for the whole table."""
        return BeforeValidator(
            lambda value: self.respelt(where, value, known) if isinstance(value, dict) else {key: value}
        )


def keyword(name: str) -> str:
    """`name` as Python would spell it."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Traces a fault that a value finds in itself to the line of `key`."""
    try:
        yield
    except BadKey:
        raise
    except ValueError as error:
        raise BadKey(key, f"{key}: {error}") from None


def worded(error: ValidationError) -> BadKey:
    """The first fault that pydantic found, in the file's terms."""
    fault = error.errors()[0]
    place = [part for part in fault["loc"] if isinstance(part, str)] or [""]
    name = ".".join(place)
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        return BadKey(getattr(cause, "key", place[-1]), str(cause))
    # Every plain value has words of its own, so what is left is a table: of the wrong type, or short of a key.
    shape = "is missing." if fault["type"] == "missing" else f"must be a table, not {brief(fault['input'])}."
    return BadKey(place[-1], f"{name} {cause or shape}")


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or else all of them."""
    near = nearest(name, known, 0.6)
    return f" Did you mean {near!r}?" if near else f" Choose from: {', '.join(known)}."


def misplaced(key: str, where: str) -> BadKey:
    """The fault of a key that TOML has given to the table above it."""
    return BadKey(key, f"{key} stands below a [table], so it is read as part of {where}. Move it to the top.")


def line_of(key: str, text: str) -> str:
    """tomllib keeps no positions, so a line is given where the key is written just once."""
    written = re.compile(rf"(?:^|[{{,\[])[ \t]*+[\"']?{re.escape(key)}[\"']?[ \t]*+[=\].]", re.IGNORECASE)
    lines = [n for n, line in enumerate(text.split("\n"), 1) if written.search(line.partition("#")[0])]
    return f", line {lines[0]}" if key and len(lines) == 1 else ""
