"""Writes the files that `rolecast init` starts a project with."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role

_NAMES = ("search.toml", "agent.py", "questions.csv")
_SIGNED = "its requests are signed, so it stays as it is"
_NO_CHEAPER = "no cheaper model is known: add the ones to try"
_MATCH = "the cheapest setup that is proven to fail on at most this share of inputs more than today's does"
_REMARKS: dict[object, str] = {
    "best": 'or "match:0.03" for the cheapest that is proven nearly as good as today\'s',
    "choice": "the answers are letters",
    "numeric": "the answers are numbers",
    "exact": "the outputs are short labels",
    "budget_usd": "the search stops here, and resumes if you run it again with more",
    "baseline": "today's models",
    "ends": "when your provider shuts these models down",
}
_ABOUT_OTHER_MAKERS = (
    "# You have keys for other providers too. To try these, add them above. Your data is then sent to that provider."
)
_ABOUT_TOOLS = (
    "# read: it only looks things up. It runs, and its calls are not compared with today's.",
    "# run: it is harmless or has a sandbox. It runs for real, and its calls are compared with today's.",
    "# hold: it never runs. The run ends there, and what was asked of it is compared with today's.",
)


def write_starter(folder: str | os.PathLike[str]) -> list[Path]:
    """Write a search file, an agent and a dataset into `folder`, which is made if need be. Returns their paths.

    All are written or none: if one is already there, or cannot be written, this raises a `ConfigError`.
    """
    templates = resources.files("rolecast.inputs") / "templates"
    return _write_new(Path(folder).expanduser(), {name: (templates / name).read_bytes() for name in _NAMES})


def check_free(folder: Path) -> None:
    """Raise a `ConfigError` if `write_search_file` would find its file already there."""
    _check_free(folder, _NAMES[:1])


def make_writable(folder: Path) -> None:
    """Make `folder` if need be, and raise a `ConfigError` unless a file can be written in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _unwritable(folder, error) from None


def todays_models(roles: Mapping[str, Role]) -> dict[str, str]:
    """Today's model for each role that can be searched. Raises a `ConfigError` if no role can be."""
    today = {name: role.model for name, role in roles.items() if role.model and not role.signed}
    if not today:
        raise ConfigError(
            "No role of this agent can be given another model on the wire: its requests are signed, or name no model. "
            "Have the agent take `models`, and start from `rolecast init` with no --agent."
        )
    return today


def write_search_file(
    folder: Path,
    settings: Mapping[str, object],
    models: Mapping[str, Sequence[str | Choice]],
    roles: Mapping[str, Role],
    tools: Mapping[str, str] | None = None,
    elsewhere: Mapping[str, Sequence[str | Choice]] | None = None,
) -> Path:
    """Write the search.toml of an agent as it is, or of its log, and return its path.

    `settings` are the keys at the top of the file, in order. A `Path` among them is written as seen from `folder`.
    The first of each role's `models` is today's, and those `elsewhere` are only offered, in a comment.
    Raises a `ConfigError` if the file is there or cannot be written.
    """
    lines = ["# Run this with: rolecast run search.toml", ""]
    for key, value in settings.items():
        lines.append(_line(key, _with_paths_from(folder, value), _remark(key, value)))
    lines += [
        "",
        "# The candidates for each role: today's model, then others to try. A role that you delete stays as it is.",
        '# A candidate may have settings, as in { model = "...", effort = "low" }.',
        "[models]",
        *(_line(name, listed, "" if listed[1:] else _NO_CHEAPER) for name, listed in models.items()),
    ]
    if offers := [f"#   {_line(name, listed)}" for name, listed in (elsewhere or {}).items() if listed]:
        lines += [_ABOUT_OTHER_MAKERS, *offers]
    if tools:
        lines += ["", *_ABOUT_TOOLS, "[tools]", *(_line(*policy) for policy in tools.items())]
    lines += ["", "# Which calls make up each role. A part that you delete matches anything."]
    for name, role in roles.items():
        remark = "; ".join(filter(None, (role.site, _SIGNED if role.signed else None)))
        lines += [f"[roles.{_key(name)}]{_comment(remark)}", *(_line(*part) for part in role.to_dict().items()), ""]
    return _write_new(folder, {"search.toml": "\n".join(lines).encode(errors="replace")})[0]


def _remark(key: str, value: object) -> str:
    if key == "scorer" and isinstance(value, Mapping):
        return "a model tends to favour its own outputs, so name a judge that is no candidate if you have one"
    return _REMARKS.get(value if key in ("scorer", "goal") else key, _MATCH if key == "goal" else "")


def _with_paths_from(folder: Path, value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _with_paths_from(folder, part) for key, part in value.items()}
    return path_from(folder, value.expanduser()) if isinstance(value, Path) else value


def path_from(folder: Path, path: Path) -> str:
    """`path` as a search file in `folder` names it."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.absolute().as_posix()


def _line(key: str, value: object, remark: str = "") -> str:
    return f"{_key(key)} = {_value(value)}{_comment(remark)}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, Choice):
        value = value.to_dict()
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_line(key, part) for key, part in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # in which alone TOML is stricter than JSON


def _comment(text: str) -> str:
    return f"  # {''.join(c if c.isprintable() else ' ' for c in text)}" if text else ""


def _write_new(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    _check_free(folder, files)
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write(content)
    except OSError as error:
        for path in written:
            path.unlink()
        raise _unwritable(folder, error) from None
    return written


def _check_free(folder: Path, names: Iterable[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        where = "This folder" if folder == Path() else folder
        raise ConfigError(
            f"{where} already has {', '.join(taken)}, so nothing was written. Move that away, or name a new folder, "
            "as in: rolecast init second"
        )


def _unwritable(folder: Path, error: OSError) -> ConfigError:
    return ConfigError(f"Cannot write to {folder}: {error.strerror}. Name a folder that is writable.")
