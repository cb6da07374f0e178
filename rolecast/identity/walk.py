"""The walk from a callable to all the code and settings that it reaches."""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import functools
import inspect
import json
import re
import string
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, timedelta
from fractions import Fraction
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, get_args, get_origin

from rolecast.core.choice import Choice
from rolecast.core.secrets import names_credential
from rolecast.identity.code import syntax, variables, without_position
from rolecast.identity.hashing import digest

UNSTABLE = re.compile(r" at 0x[0-9a-fA-F]+|\w+\.(?=\w)")  # addresses, and the name by which a module was imported
_SCALARS = (str, int, float, bool, bytes, type(None))
_IMMUTABLE = (*_SCALARS, Number, enum.Enum, PurePath, date, timedelta, range)
_INDIRECT = {"getattr", "vars", "asdict", ".asdict", ".__dict__"}  # ways to read an attribute without naming it


class Walk:
    """Visits all that some callables reach, and collects a text for each part.

    `version` is what format 2 of the store holds, and is part of some keys, so what it computes may never change.
    `rolecast.identity.versions` builds today's versions from the same walk.

    `tables` has a digest of each list or dict that is named in capitals. These are likely to be prompts, but may be
    logs or counters, so a change earns a warning and not a new version.
    """

    def __init__(self, *callables: object) -> None:
        self.tables: dict[str, str] = {}
        self.data: list[tuple[str, object]] = []  # lists, dicts, sets and records, by their variables' names
        self.parameters: list[tuple[str, object]] = []  # those with a default, or a value from `partial`
        self.mutated: set[str] = set()  # the names that the code assigns, or changes in place
        self.files: set[str] = set()
        self._parts: list[tuple[str, object, str]] = []  # a variable's name, its value, and the text of both
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._updated: set[str] = set()  # read and written by one function
        self._reads_unseen = False  # whether code that is not visited may read any attribute
        self._seen: dict[int, object] = {}
        self._packages = {_package(_innermost(root)) for root in callables}
        for root in callables:
            self._visit(root, configured=True)

    def version(self, rewrite: Callable[[object, str], str] = lambda _, text: text) -> str:
        """A digest of all the parts. `rewrite` is given each one's value, if it is a value, and its text."""
        text = "\n".join(rewrite(value, text) for name, value, text in self._parts if not self._is_state(name, value))
        # Which characters `repr` escapes depends on the Python's version of Unicode.
        return digest(text.encode("ascii", "backslashreplace").decode())

    @classmethod
    def content(cls, value: object, within: tuple[int, ...] = ()) -> str:
        if cls._by_repr(value):
            return repr(value)
        if id(value) in within:
            return "<cycle>"
        inner = functools.partial(cls.content, within=(*within, id(value)))
        if isinstance(value, Mapping):
            return "{" + ",".join(sorted(f"{inner(k)}:{inner(v)}" for k, v in value.items())) + "}"
        if isinstance(value, Set):
            return "set(" + ",".join(sorted(map(inner, value))) + ")"
        if isinstance(value, list | tuple):
            return "[" + ",".join(map(inner, value)) + "]"
        if isinstance(value, type | FunctionType | MethodType):
            return _name(value) + (cls(value).version() if not isinstance(value, type) else "")
        try:  # What pickle would save is the most general account of an object's state.
            reduce: Any = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(2)
        except Exception:
            return repr(value)
        if isinstance(parts, str):
            return parts
        if type(value) is Choice:
            parts = (*parts[:2], list(dataclass_fields(value).values()), *parts[3:])
        return _name(type(value)) + inner([list(part) if isinstance(part, Iterator) else part for part in parts[1:5]])

    @staticmethod
    def _by_repr(value: object) -> bool:
        # What pickle saves of these three differs between versions of Python.
        return type(value) in _SCALARS or isinstance(value, PurePath | enum.Enum | Fraction)

    def _is_state(self, name: str, value: object) -> bool:
        """Whether a variable holds state that the code changes as it runs, and so is left out of the version.

        In doubt it counts as a setting. A needless new version only costs a rerun from the cache, and a missed one
        reuses wrong scores.
        """
        if name not in self._written:
            return False
        unread = name not in self._read and not (self._reads_unseen and name.startswith("."))
        is_text = isinstance(value, str | bytes | string.Template)
        return value is None or unread or (name in self._updated and not is_text)

    def _add(self, text: str) -> None:
        self._parts.append(("", None, text))

    def _visit(self, value: object, name: str = "", *, configured: bool = False) -> None:
        """With `configured`, the value is the agent or `eval_fn` itself, so its attributes count too."""
        # Rotating a key must not make a new search.
        if not (isinstance(value, str | bytes | None) and names_credential(name)):
            with suppress(Exception):  # a lazy proxy may raise at any look
                self._value(value, name, configured)

    def _value(self, value: object, name: str, configured: bool) -> None:
        if (text := self.plain(value)) is not None:
            self._parts.append((name, value, f"{name}={text}"))
            return
        if type(value) in (dict, list) and value and name.isupper():
            self.tables[name.lstrip(".")] = digest(json.dumps(value, default=lambda _: None, skipkeys=True))
        if isinstance(value, list | dict | set) or (self.is_record(value) and not configured):
            self.data.append((name, value))
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self._visit(value.__func__)
            self._visit(value.__self__, configured=configured)
        elif isinstance(value, functools.partial):
            self._visit(value.func, configured=configured)
            for key, argument in [*enumerate(value.args), *sorted(value.keywords.items())]:
                self._visit(argument, f"({key})")
            bound = inspect.signature(value.func).bind_partial(*value.args, **value.keywords).arguments
            self.parameters += bound.items()
        elif isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__)
        elif isinstance(value, property):
            self._visit(value.fget)
        elif isinstance(value, functools.cached_property):
            self._visit(value.func)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, tuple):
            for item in value:
                self._visit(item, name)
        elif not isinstance(value, ModuleType):
            self._instance(value, configured)

    def _function(self, function: FunctionType) -> None:
        ours = self._ours(function.__globals__.get("__name__"))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                self._visit(cell.cell_contents, name)
            if not ours:  # its code is not read, so it may change anything that it holds
                self.mutated.add(name)
        if not ours:
            self._add(_name(function))
            return
        self._visit(function.__defaults__)
        for name, default in sorted((function.__kwdefaults__ or {}).items()):
            self._visit(default, name)
        self._code(function.__code__, function.__globals__)
        self.parameters += [(name, each.default) for name, each in inspect.signature(function).parameters.items()]

    def _code(self, code: CodeType, scope: dict[str, Any]) -> None:
        self._add(syntax(code, code.co_filename) or self._bytecode(code))
        used = variables(code)
        self.files.add(code.co_filename)
        self.mutated |= used.mutated | used.written
        self._read |= used.read
        self._written |= used.written
        self._updated |= used.read & used.written
        self._reads_unseen |= bool(used.read & _INDIRECT)
        for name in sorted(used.globals & scope.keys() - {"__name__"}):  # every class's body reads __name__
            self._visit(value := scope[name], name)
            if isinstance(value, ModuleType) and self._ours(value.__name__):
                for member in sorted(used.read & {f".{member}" for member in vars(value)}):
                    self._visit(vars(value)[member[1:]], member)

    def _bytecode(self, code: CodeType) -> str:
        """For code with no source, as typed at a prompt. It holds for one version of Python."""
        instructions, constants = without_position(code)
        return instructions + str(
            [self._bytecode(c) if isinstance(c, CodeType) else self.content(c) for c in constants]
        )

    def _class(self, cls: type) -> None:
        for base in cls.__mro__:
            if self._ours(base.__module__):
                self._members(base)
            else:
                self._add(_name(base))
                self._reads_unseen |= _package(base) not in sys.stdlib_module_names

    def _members(self, cls: type) -> None:
        """Leaves out what Python generates for a class, since each version generates something else."""
        members = vars(cls)
        # A response schema has no code, only fields and a docstring, and both are sent to the model.
        if isinstance(doc := members.get("__doc__"), str) and not doc.startswith(f"{cls.__name__}("):
            self._add(inspect.cleandoc(doc))
        for name, field in members.get("__pydantic_fields__", {}).items():
            self._add(f"{name} {self._annotation(field.annotation)} {field.description}")
        for name, field in members.get("__dataclass_fields__", {}).items():
            self._add(f"{name} {self._annotation(field.type)}")
            for default in (field.default, field.default_factory):
                if default is not dataclasses.MISSING:
                    self._visit(default, f".{name}")
        self._visit(tuple(members.get("_field_defaults", {}).items()))
        self._visit(tuple(getattr(cls, "__members__", {}).values()))
        for name, member in sorted(members.items()):
            if name.startswith("_") and name.endswith("_"):
                code = getattr(_innermost(getattr(member, "__func__", member)), "__code__", None)
                if not code or not (name == "__call__" or code.co_qualname.endswith(f"{cls.__name__}.{name}")):
                    continue
            if name not in getattr(cls, "__members__", ()):
                self._visit(member, f".{name}")

    def _annotation(self, annotation: object) -> str:
        if arguments := get_args(annotation):
            origin = _name(get_origin(annotation)).replace("UnionType", "Union")
            return f"{origin}{[self._annotation(argument) for argument in arguments]}"
        if isinstance(annotation, type):
            self._visit(annotation)
            return annotation.__name__
        return UNSTABLE.sub("", str(getattr(annotation, "__forward_arg__", annotation)))

    def _instance(self, value: object, configured: bool) -> None:
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:
            self._visit(attributes["__wrapped__"])
        if _package(type(value)) == "rolecast" and hasattr(value, "_fingerprint"):
            self._add(value._fingerprint())
            return
        if type(value).__name__ == "builtin_function_or_method":
            self._add(_name(value))
        if self._ours(type(value).__module__) or configured:
            self._visit(type(value))
        if dataclasses.is_dataclass(value) and (configured or value.__dataclass_params__.frozen):  # type: ignore[union-attr]
            attributes = dataclass_fields(value)
            configured = True
        if configured:
            for name, attribute in sorted(attributes.items()):
                self._visit(attribute, f".{name}")

    def is_record(self, value: object) -> bool:
        """Whether it is an instance of one of the user's own dataclasses or pydantic models."""
        kind = type(value)
        return (hasattr(kind, "__pydantic_fields__") or dataclasses.is_dataclass(kind)) and self._ours(kind.__module__)

    def _ours(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in sys.stdlib_module_names or package == "rolecast":
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package in self._packages or not ("site-packages" in file or "dist-packages" in file)

    def plain(self, value: object) -> str | None:
        """The text of a value that cannot change, else `None`."""
        if isinstance(value, re.Pattern):
            return f"{value.pattern!r}{value.flags}"
        if isinstance(value, string.Template):
            return repr(value.template)
        if isinstance(value, _IMMUTABLE):
            return repr(value)
        if isinstance(value, frozenset) and all(self.plain(item) is not None for item in value):
            return self.content(value)
        return None


def dataclass_fields(value: Any) -> dict[str, Any]:
    """Its fields by name. A `Choice` had no `profile` when versions were first stored, so one counts only if set."""
    fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Choice) and value.profile is None:
        del fields["profile"]
    return fields


def _innermost(value: object) -> object:
    while inner := value.func if isinstance(value, functools.partial) else getattr(value, "__wrapped__", None):
        value = inner
    return value


def _package(value: object) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _name(value: object) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))
