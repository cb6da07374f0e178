"""Writes a user's file whole or not at all, and by default for its owner alone."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from rolecast.core.errors import ConfigError

StrPath = str | os.PathLike[str]
_SQLITE = b"SQLite format 3\x00"


@contextmanager
def replacing(path: StrPath, encoding: str = "utf-8", *, private: bool = True) -> Iterator[TextIO]:
    """A stream that takes the place of `path` when the block ends. After any error, what was there is unchanged.

    A `private` file has mode 0600 from its creation, whatever it replaces. Pass `private=False` only for a file that
    holds no inputs or outputs. It then gets the mode of the file that it replaces, or the usual one.
    """
    try:
        target = Path(path).expanduser()
        if target.exists() and not target.is_file():  # a pipe or /dev/stdout cannot be replaced
            with _open(target, "w", encoding, private) as file:
                yield file
            return
        target = target.resolve()
        _spare_a_store(target)
        draft = target.with_name(f".rolecast-{secrets.token_hex(6)}.tmp")
        try:
            with _open(draft, "x", encoding, private) as file:
                if not private and target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. "
            "Name a file in a folder that exists, is writable and has room."
        ) from error


def owner_only(path: StrPath, flags: int) -> int:
    """An `opener` for `open` that creates a file with mode 0600, for files that are binary or are added to."""
    return os.open(path, flags, 0o600)


def _open(path: Path, mode: Literal["w", "x"], encoding: str, private: bool) -> TextIO:
    opener = owner_only if private else None
    return open(path, mode, encoding=encoding, errors="backslashreplace", newline="", opener=opener)


def _spare_a_store(target: Path) -> None:
    if target.exists() and _is_database(target):
        raise ConfigError(f"{str(target)!r} is a database, and an export would erase it. Name another file.")


def _is_database(path: Path) -> bool:
    # A store that is open has a write-ahead log. It must not be opened here: closing any handle on a file drops all of
    # this process's locks on it, and another process could then delete the log.
    if Path(f"{path}-wal").exists():
        return True
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE
