"""An output that is an object, such as a dataclass or a pydantic model, as JSON from which it can be rebuilt.

Unlike a pickle, this JSON cannot make its reader run code. It names a class, which is used only if the program has
already imported it and it only holds data. The instance is made without calling the class, and given its fields.
"""

from __future__ import annotations

import dataclasses
import enum
import json
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from pathlib import Path
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

from rolecast.core.secrets import names_credential

# Each of these is stored as text: its name, how it is written, and how it is read.
_AS_TEXT: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    bytes: ("bytes", bytes.hex, bytes.fromhex),
    date: ("date", date.isoformat, date.fromisoformat),
    datetime: ("datetime", datetime.isoformat, datetime.fromisoformat),
    time: ("time", time.isoformat, time.fromisoformat),
    timedelta: ("timedelta", lambda span: repr(span.total_seconds()), lambda text: timedelta(seconds=float(text))),
    Decimal: ("decimal", str, Decimal),
    Fraction: ("fraction", str, Fraction),
    UUID: ("uuid", str, UUID),
    type(Path()): ("path", str, Path),
}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_READERS = {name: read for name, _, read in _AS_TEXT.values()}
_PYDANTIC_SLOTS = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


class Fields(dict[str, Any]):
    """Stands in for an object whose class is not imported, or has other fields now.

    It is a dict of the fields, which can also be read as attributes. It equals any object with the same fields.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __eq__(self, other: object) -> bool:
        return dict(self) == (_public(_fields_of(other)) if _holds_data(type(other)) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def dumps(value: object, most_chars: int) -> str | None:
    """`None` if the value holds something that is not data, a credential, or itself, or if it is too large."""
    try:
        text = json.dumps(_Writer(most_chars).write(value), separators=(",", ":"))
    except Exception:  # any look at a user's object may raise
        return None
    return text if len(text) <= most_chars else None


def loads(text: str) -> Any:
    """The inverse of `dumps`."""
    return _read(json.loads(text))


class _Writer:
    """A scalar is written as it is, and anything else as a list that starts with its kind."""

    def __init__(self, most_chars: int) -> None:
        self._chars_left = most_chars

    def write(self, value: Any) -> Any:
        kind = type(value)
        self._chars_left -= len(value) if kind in (str, bytes) else 2
        if self._chars_left < 0:
            raise ValueError("too large")
        if value is None or kind in (str, int, float, bool):
            return value
        if kind in _AS_TEXT:
            name, write, _ = _AS_TEXT[kind]
            return [name, write(value)]
        if kind in _SEQUENCES.values():
            return [kind.__name__, [self.write(item) for item in value]]
        if kind in _MAPPINGS.values():
            _check_credentials(value)
            return ["mapping", kind.__name__, [[self.write(key), self.write(item)] for key, item in value.items()]]
        if kind.__module__ == "numpy" and value.shape == ():  # a number, as from a mean
            return self.write(value.item())
        if isinstance(value, enum.Enum):
            return ["enum", kind.__module__, kind.__qualname__, self.write(value.value)]
        if not _holds_data(kind):
            raise TypeError(f"{kind} is not data")
        fields = _fields_of(value)
        _check_credentials(fields)
        return ["object", kind.__module__, kind.__qualname__, {name: self.write(item) for name, item in fields.items()}]


def _check_credentials(fields: dict[Any, Any]) -> None:
    if any(isinstance(item, str) and names_credential(str(name)) for name, item in fields.items()):
        raise ValueError("it holds a credential, which its repr may have hidden")


def _read(stored: Any) -> Any:
    match stored:
        case ["mapping", name, pairs]:
            return _MAPPINGS[name]({_read(key): _read(item) for key, item in pairs})
        case [name, list(items)]:
            return _SEQUENCES[name](map(_read, items))
        case [name, str(text)]:
            return _READERS[name](text)
        case ["enum", module, name, value]:
            kind, value = _imported(module, name), _read(value)
            members = kind.__members__.values() if kind and issubclass(kind, enum.Enum) else ()
            return next((member for member in members if member.value == value), value)
        case ["object", module, name, fields]:
            return _rebuilt(_imported(module, name), {field: _read(item) for field, item in fields.items()})
    return stored


def _imported(module: str, name: str) -> type | None:
    found = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), sys.modules.get(module)
    )
    return found if isinstance(found, type) else None


def _holds_data(kind: type) -> bool:
    """Whether an instance is nothing but its fields. A library's other classes may hold files, locks or processes."""
    if hasattr(kind, "__del__") or issubclass(kind, enum.Enum):
        return False
    if kind is SimpleNamespace or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return True
    if any(base.__module__ == "builtins" for base in kind.__mro__[:-1]) or kind is object:
        return False  # such as a dataclass that is also a list, whose items are in no field
    if _declared(kind) is not None:
        return True
    return not any(map(_is_from_a_library, kind.__mro__[:-1])) and not hasattr(kind, "__slots__")


def _is_from_a_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return (
        kind.__module__.partition(".")[0] in sys.stdlib_module_names
        or "site-packages" in file
        or "dist-packages" in file
    )


def _declared(kind: Any) -> list[str] | None:
    """The names of the fields of a dataclass, a pydantic model, an attrs class or a named tuple."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__pydantic_fields_set__"):
        return list(kind.model_fields)
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(kind._fields) if issubclass(kind, tuple) else None


def _fields_of(value: Any) -> dict[str, Any]:
    names = [*(_declared(type(value)) or ()), *(name for name in _PYDANTIC_SLOTS if hasattr(type(value), name))]
    return {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    own = {name: item for name, item in fields.items() if not name.startswith("__")}
    return own | (fields.get("__pydantic_extra__") or {})


def _rebuilt(kind: Any, fields: dict[str, Any]) -> Any:
    if kind is None or not _holds_data(kind) or not fields.keys() >= set(declared := _declared(kind) or ()):
        return Fields(_public(fields))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [fields[name] for name in declared])
    if kind is SimpleNamespace:
        return SimpleNamespace(**fields)
    try:
        value = object.__new__(kind)
        for name, item in fields.items():
            if isinstance(getattr(kind, name, None), MemberDescriptorType):  # a slot
                object.__setattr__(value, name, item)
            else:
                vars(value)[name] = item
    except TypeError:  # it is abstract now, or has no place for a field
        return Fields(_public(fields))
    return value
