"""How a method is replaced and put back, and how a module is caught as it is imported."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Container, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Patch:
    """Replaces `owner.name` with `wrap(original)`. Outside a trial, the wrapper must only call the original."""

    def __init__(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._original = owner, name, getattr(owner, name)
        self._inherited = name not in vars(owner)
        self._wrapper = functools.wraps(self._original)(wrap(self._original))

    def apply(self) -> None:
        """Put the wrapper in place."""
        setattr(self._owner, self._name, self._wrapper)

    def undo(self) -> None:
        """If another library has since patched over the wrapper, both stay: restoring would remove theirs."""
        if vars(self._owner).get(self._name) is self._wrapper:
            if self._inherited:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, self._original)


class ImportWatcher:
    """A finder for `sys.meta_path` that calls `imported` as soon as a module in `names` has run."""

    def __init__(self, names: Container[str], imported: Callable[[ModuleType], None]) -> None:
        self._names, self._imported = names, imported
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The spec that the other finders give, with its loader wrapped."""
        if name not in self._names or name in self._finding:  # other libraries' watchers search the path too
            return None
        self._finding.add(name)
        try:
            for finder in list(sys.meta_path):
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, self._imported)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._finding.discard(name)


class _Loader:
    def __init__(self, loader: Any, imported: Callable[[ModuleType], None]) -> None:
        self._loader, self._imported = loader, imported

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ is not None and isinstance(module.__spec__.loader, _Loader):
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._imported(module)
