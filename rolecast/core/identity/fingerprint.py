"""Digests that are the same in every process: of data by its content, and of an agent by its code."""

from __future__ import annotations

import copyreg
import dataclasses
import dis
import enum
import functools
import hashlib
import json
import re
import string
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

# Rotating a key must not make a new search. These names are narrow, since `STOP_TOKEN` may well shape an answer.
CREDENTIAL = re.compile(
    r"(api_?key|secret|password|credentials?|authorization|(access|auth|api|secret|session)_?(token|key))\)?$", re.I
)
_UNSTABLE = re.compile(r" at 0x[0-9a-fA-F]+|\w+\.(?=\w)")  # addresses, and the name by which a module was imported
_SCALARS = (str, int, float, bool, bytes, type(None))
_IMMUTABLE = (*_SCALARS, Number, enum.Enum, PurePath, date, timedelta, range)


def digest(text: str) -> str:
    """A short name for `text`."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def content(value: object, within: tuple[int, ...] = ()) -> str:
    """Text that is equal for equal data and differs otherwise: no addresses, and no dependence on hash order."""
    if type(value) in _SCALARS:
        return repr(value)
    if id(value) in within:
        return "<cycle>"
    within = (*within, id(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{content(k, within)}:{content(v, within)}" for k, v in value.items())) + "}"
    if isinstance(value, Set):
        return "set(" + ",".join(sorted(content(item, within) for item in value)) + ")"
    if isinstance(value, list | tuple):
        return "[" + ",".join(content(item, within) for item in value) + "]"
    if isinstance(value, type | FunctionType | MethodType):
        return _name(value) + (code_version(value) if not isinstance(value, type) else "")
    try:  # What pickle would save is the most general account of an object's state.
        reduce: Any = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(2)
    except Exception:
        return repr(value)
    if isinstance(parts, str):
        return parts
    state = [list(part) if isinstance(part, Iterator) else part for part in parts[1:5]]
    return _name(type(value)) + content(state, within)


def code_version(*callables: object) -> str:
    """A digest of the callables' code, and of the functions and plain immutable values that they can reach by name.

    Code in other installed packages counts by its name alone. Variables that the code itself assigns are state,
    not configuration, and are left out.
    """
    walk = _walked(callables)
    return digest("\n".join(text for name, text in walk.parts if name not in walk.assigned))


def constant_tables(*callables: object) -> dict[str, str]:
    """A digest of each list or dict that the callables reach by a name in capitals.

    These are likely to be prompts, but may be logs or counters, so a change earns a warning and not a new version.
    """
    return _walked(callables).tables


def _walked(callables: tuple[object, ...]) -> _Walk:
    walk = _Walk({_package(_innermost(root)) for root in callables})
    for root in callables:
        walk.visit(root, configured=True)
    return walk


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.parts: list[tuple[str, str]] = []
        self.assigned: set[str] = set()
        self.tables: dict[str, str] = {}
        self._packages = packages
        self._seen: dict[int, object] = {}

    def visit(self, value: object, name: str = "", *, configured: bool = False) -> None:
        """With `configured`, the value is the agent or `eval_fn` itself, so its attributes count too."""
        if not (isinstance(value, str | bytes | None) and CREDENTIAL.search(name)):
            with suppress(Exception):  # a lazy proxy may raise at any look
                self._visit(value, name, configured)

    def _visit(self, value: object, name: str, configured: bool) -> None:
        if (text := _plain(value)) is not None:
            self.parts.append((name, f"{name}={text}"))
            return
        if type(value) in (dict, list) and value and name.isupper():
            self.tables[name.lstrip(".")] = digest(json.dumps(value, default=lambda _: None, skipkeys=True))
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self.visit(value.__func__)
            self.visit(value.__self__, configured=configured)
        elif isinstance(value, functools.partial):
            self.visit(value.func, configured=configured)
            for key, argument in [*enumerate(value.args), *sorted(value.keywords.items())]:
                self.visit(argument, f"({key})")
        elif isinstance(value, staticmethod | classmethod):
            self.visit(value.__func__)
        elif isinstance(value, property):
            self.visit(value.fget)
        elif isinstance(value, functools.cached_property):
            self.visit(value.func)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, tuple):
            for item in value:
                self.visit(item, name)
        elif not isinstance(value, ModuleType):
            self._instance(value, configured)

    def _function(self, function: FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self.visit(value, name)
        if not self._ours(function.__globals__.get("__name__")):
            self.parts.append(("", _name(function)))
            return
        self.visit(function.__defaults__)
        for name, default in sorted((function.__kwdefaults__ or {}).items()):
            self.visit(default, name)
        self._code(function.__code__, function.__globals__)

    def _code(self, code: CodeType, scope: dict[str, Any]) -> None:
        instructions, constants = _without_position(code)
        self.parts.append(("", f"{instructions} {code.co_names} {code.co_argcount}"))
        for constant in constants:
            if isinstance(constant, CodeType):
                self._code(constant, scope)
            else:
                self.parts.append(("", content(constant)))
        for step in dis.get_instructions(code):
            if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
                self.assigned.add(step.argval)
            elif step.opname == "STORE_ATTR" and code.co_name not in ("__init__", "__post_init__"):
                self.assigned.add(f".{step.argval}")
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                self.visit(value := scope[step.argval], step.argval)
                if isinstance(value, ModuleType) and self._ours(value.__name__):
                    for name in code.co_names:
                        if name in vars(value):
                            self.visit(vars(value)[name], f".{name}")

    def _class(self, cls: type) -> None:
        for base in cls.__mro__:
            if not self._ours(base.__module__):
                self.parts.append(("", _name(base)))
                continue
            # A response schema has no code, only fields and a docstring, and both are sent to the model.
            if isinstance(doc := vars(base).get("__doc__"), str) and not doc.startswith(f"{base.__name__}("):
                self.parts.append(("", doc))
            for name, field in vars(base).get("__pydantic_fields__", {}).items():
                self.parts.append(("", f"{name} {_UNSTABLE.sub('', str(field.annotation))} {field.description}"))
            for name, member in sorted(vars(base).items()):
                if not name.startswith("__") or isinstance(member, FunctionType):
                    self.visit(member, f".{name}")

    def _instance(self, value: object, configured: bool) -> None:
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:
            self.visit(attributes["__wrapped__"])
        if _package(type(value)) == "rolecast" and hasattr(value, "_fingerprint"):
            self.parts.append(("", value._fingerprint()))
            return
        if type(value).__name__ == "builtin_function_or_method":
            self.parts.append(("", _name(value)))
        if self._ours(type(value).__module__) or configured:
            self.visit(type(value))
        if dataclasses.is_dataclass(value) and (configured or value.__dataclass_params__.frozen):  # type: ignore[union-attr]
            attributes, configured = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}, True
        if configured:
            for name, attribute in sorted(attributes.items()):
                self.visit(attribute, f".{name}")

    def _ours(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in sys.stdlib_module_names or package == "rolecast":
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package in self._packages or not ("site-packages" in file or "dist-packages" in file)


def _without_position(code: CodeType) -> tuple[str, Sequence[object]]:
    """The instructions and constants of `code`. From Python 3.13, those of a class's body hold its line number."""
    if "__firstlineno__" not in code.co_names:
        return code.co_code.hex(), code.co_consts
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    kept = [step for step, after in pairwise(steps) if after.argval != "__firstlineno__"]
    return " ".join(step.opname for step in kept), [step.argval for step in kept]


def _plain(value: object) -> str | None:
    """The text of a value that cannot change, else `None`."""
    if isinstance(value, re.Pattern):
        return f"{value.pattern!r}{value.flags}"
    if isinstance(value, string.Template):
        return repr(value.template)
    if isinstance(value, _IMMUTABLE):
        return repr(value)
    if isinstance(value, frozenset) and all(_plain(item) is not None for item in value):
        return content(value)
    return None


def _innermost(value: object) -> object:
    while inner := value.func if isinstance(value, functools.partial) else getattr(value, "__wrapped__", None):
        value = inner
    return value


def _package(value: object) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _name(value: object) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))
