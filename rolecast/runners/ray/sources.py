"""The user's own modules, which the driver sends to each worker as source.

Pickling them by value would fail on the SDK client that most agents make at import. And a copy that a node already
has may be older than the driver's, under whose version the scores are stored.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_STDLIB = sysconfig.get_path("stdlib")
_INSTALLED = {"site-packages", "dist-packages"}
_NEVER = sys.stdlib_module_names | {"__main__", "ray", "rolecast"}


class ModuleSource(NamedTuple):
    """A namespace package has no `file`, and only a package has `folders`."""

    file: str | None
    code: bytes
    folders: list[str] | None


def own_folders() -> list[str]:
    """The entries of `sys.path` that hold neither Python's modules nor installed ones."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str) and _is_own(entry)]


def own_sources() -> dict[str, ModuleSource]:
    """The modules that are not installed ones: those imported so far, and those that they may import later."""
    sources: dict[str, ModuleSource] = {}
    names = [*sys.modules]
    with suppress(AttributeError, KeyError, OSError, TypeError):
        names += _imports(Path(sys.modules["__main__"].__file__).read_bytes(), "")  # type: ignore[arg-type]
    seen = set()
    while names:
        if (name := names.pop()) in seen:
            continue
        seen.add(name)
        if source := _find(name):
            sources[name], parent = source, name.rpartition(".")[0]
            names += [parent, *_imports(source.code, parent if source.folders is None else name)]
    return sources


@functools.lru_cache(1_024)
def _imports(code: bytes, package: str) -> tuple[str, ...]:
    """Every name that an import statement in `code` could mean as a module."""

    def named(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (base := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)

    try:
        return tuple(name for node in ast.walk(ast.parse(code)) for name in named(node))
    except (SyntaxError, ValueError, RecursionError):
        return ()


def _find(name: str) -> ModuleSource | None:
    """Without running it."""
    try:
        if not name or name.partition(".")[0] in _NEVER or (found := _locate(name)) is None:
            return None
        file, folders = found
        if file is None:
            return ModuleSource(None, b"", folders) if folders and all(map(_is_own, folders)) else None
        return ModuleSource(file, Path(file).read_bytes(), folders) if file.endswith(".py") and _is_own(file) else None
    except Exception:  # sys.modules holds all kinds of objects
        return None


def _locate(name: str) -> tuple[str | None, list[str] | None] | None:
    if (module := sys.modules.get(name)) is not None:
        known = object.__getattribute__(module, "__dict__")  # any other access would set off a lazy module
        file, folders = known.get("__file__"), known.get("__path__")
        return file, None if folders is None else list(folders)
    if not (parent := name.rpartition(".")[0]):
        spec = importlib.util.find_spec(name)
    else:  # PathFinder would need the parent to have been imported
        above = _locate(parent)
        finders = [pkgutil.get_importer(folder) for folder in (above and above[1]) or () if _is_own(folder)]
        spec = next(filter(None, (finder.find_spec(name) for finder in finders if finder)), None)
    if spec is None:
        return None
    file, folders = spec.origin if spec.has_location else None, spec.submodule_search_locations
    return file, None if folders is None else list(folders)


def _is_own(path: str) -> bool:
    where = Path(path).absolute()
    return _INSTALLED.isdisjoint(where.parts) and not where.is_relative_to(_STDLIB)


class DriverFinder:
    """On a worker: a finder for `sys.meta_path`."""

    def __init__(self, sources: Mapping[str, ModuleSource]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The driver's code, at the path of this node's copy if it has one, so that files beside it are found."""
        if (source := self._sources.get(name)) is None:
            return None
        file, folders = source.file, source.folders
        here = None if file and os.path.exists(file) else PathFinder.find_spec(name, path)
        if here and (here.origin is None) == (file is None):
            file, folders = here.origin, folders and [*(here.submodule_search_locations or ()), *folders]
        spec = ModuleSpec(name, _Loader(file, source.code) if file else None, origin=file)
        spec.has_location, spec.submodule_search_locations = file is not None, folders
        return spec


class _Loader(SourceLoader):
    def __init__(self, file: str, code: bytes) -> None:
        self._file, self._code = file, code

    def get_filename(self, fullname: str | None = None) -> str:
        return self._file

    def get_data(self, path: str) -> bytes:
        return self._code if path == self._file else Path(path).read_bytes()
