"""Writes the files that `rolecast init` starts a project with."""

from __future__ import annotations

import os
from importlib import resources
from pathlib import Path

from rolecast.core.errors import ConfigError

_NAMES = ("search.toml", "agent.py", "questions.csv")


def write_starter(folder: str | os.PathLike[str]) -> list[Path]:
    """Write a search file, an agent and a dataset into `folder`, which is made if need be. Returns their paths.

    All are written or none: if one is already there, or cannot be written, this raises a `ConfigError`.
    """
    folder = Path(folder).expanduser()
    if taken := [name for name in _NAMES if os.path.lexists(folder / name)]:
        raise ConfigError(f"{folder} already has {', '.join(taken)}, so nothing was written. Name a new folder.")
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _NAMES:
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write((resources.files("rolecast.inputs") / "templates" / name).read_bytes())
    except OSError as error:
        for path in written:
            path.unlink()
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}. Name a folder that is writable.") from None
    return written
