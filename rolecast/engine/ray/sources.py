"""The user's own modules, which a worker imports from the driver as it needs them.

Pickling them by value would fail on the SDK client that most agents make at import. And a copy that a node already
has may be older than the driver's, under whose version the scores are stored.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_INSTALLED = {"site-packages", "dist-packages"}
_NEVER = sys.stdlib_module_names | {"__main__", "ray", "rolecast"}


class Source(NamedTuple):
    """A namespace package has no `file`, and only a package has `folders`."""

    file: str | None
    code: bytes
    folders: list[str] | None


def own_folders() -> list[str]:
    """The entries of `sys.path` that hold neither Python's modules nor installed ones."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str) and _is_own(entry)]


def find_source(name: str) -> Source | None:
    """On the driver: a module that is not an installed one, found without running it."""
    try:
        if name.partition(".")[0] in _NEVER or (found := _locate(name)) is None:
            return None
        file, folders = found
        if file is None:
            return Source(None, b"", folders) if folders and all(map(_is_own, folders)) else None
        return Source(file, Path(file).read_bytes(), folders) if file.endswith(".py") and _is_own(file) else None
    except (ImportError, OSError, ValueError):
        return None


def _locate(name: str) -> tuple[str | None, list[str] | None] | None:
    if (module := sys.modules.get(name)) is not None:
        file, folders = getattr(module, "__file__", None), getattr(module, "__path__", None)
        return file, None if folders is None else list(folders)
    parent, _, last = name.rpartition(".")
    if not parent:
        spec = importlib.util.find_spec(name)
    else:  # by its last name alone, since a namespace package would look for its parent among the imported modules
        above = _locate(parent)
        spec = PathFinder.find_spec(last, above[1]) if above and above[1] else None
    if spec is None:
        return None
    file, folders = spec.origin if spec.has_location else None, spec.submodule_search_locations
    return file, None if folders is None else list(folders)


def _is_own(path: str) -> bool:
    where = Path(path).absolute()
    return _INSTALLED.isdisjoint(where.parts) and not where.is_relative_to(sysconfig.get_path("stdlib"))


class DriverFinder:
    """On a worker: a finder for `sys.meta_path`. `fetch` is the driver's `find_source`."""

    def __init__(self, fetch: Callable[[str], Source | None]) -> None:
        self._fetch = fetch
        self._packages: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The driver's code, at the path of this node's copy if it has one, so that files beside it are found."""
        parent = name.rpartition(".")[0]
        if (parent not in self._packages if parent else name in _NEVER) or (source := self._fetch(name)) is None:
            return None
        file, folders = source.file, source.folders
        here = None if file and os.path.exists(file) else PathFinder.find_spec(name, path)
        if here and (here.origin is None) == (file is None):
            file, folders = here.origin, folders and [*(here.submodule_search_locations or ()), *folders]
        spec = ModuleSpec(name, _Loader(file, source.code) if file else None, origin=file)
        spec.has_location, spec.submodule_search_locations = file is not None, folders
        if folders is not None:
            self._packages.add(name)
        return spec


class _Loader(SourceLoader):
    def __init__(self, file: str, code: bytes) -> None:
        self._file, self._code = file, code

    def get_filename(self, fullname: str | None = None) -> str:
        return self._file

    def get_data(self, path: str) -> bytes:
        return self._code if path == self._file else Path(path).read_bytes()
