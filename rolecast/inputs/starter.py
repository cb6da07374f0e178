"""Writes the files that `rolecast init` starts a project with."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role
from rolecast.inputs.numerals import readings
from rolecast.providers.suggest import cheaper

_NAMES = ("search.toml", "agent.py", "questions.csv")
_LABEL_WORDS = 3
_LABEL_CHARS = 40
_BUDGET_USD = 5  # enough for a first answer, and little enough to run by mistake
_SIGNED = "its requests are signed, so it stays as it is"
_NO_CHEAPER = "no cheaper model is known: add the ones to try"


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


def write_search_file(
    folder: str | os.PathLike[str],
    agent: str | Sequence[str],
    roles: Mapping[str, Role],
    source: Mapping[str, Any],
    answers: Sequence[object],
    *,
    labelled: bool,
    providers: Mapping[str, str] | None = None,
    settings: Mapping[str, object] | None = None,
) -> Path:
    """Write the search.toml of an agent as it is, from what discovery found. Returns its path.

    `agent` is `module:name` as seen from `folder`, or a command's words. `source` holds the arguments with which the
    data was loaded, `path` among them. `answers` decide the scorer: they are the expected ones if the data is
    `labelled`, and else some outputs of the agent. `providers` says whose API each role calls, as a `Call` does.
    `settings` are further keys of the file. Paths are written as seen from `folder`.

    Raises a `ConfigError` if the file is already there or cannot be written, or if no role can be searched.
    """
    folder = Path(folder).expanduser()
    providers = providers or {}
    today = {name: role.model for name, role in roles.items() if role.model and not role.signed}
    if not today:
        raise ConfigError(
            "No role of this agent can be given another model on the wire: its requests are signed, or name no model. "
            "Have the agent take `models`, and start from `rolecast init` with no --agent."
        )
    data = {key: value for key, value in source.items() if value is not None}
    data["path"] = path_from(folder, Path(source["path"]).expanduser())
    last = list(today)[-1]  # it writes the output, so its model can read it, and is known to be within reach
    lines = [
        "# Run this with: rolecast run search.toml",
        "",
        _line("agent" if isinstance(agent, str) else "command", agent),
        _line("dataset" if labelled else "inputs", data if len(data) > 1 else data["path"]),
        *_scorer(answers, labelled, today[last], providers.get(last)),
        _line("goal", "best", 'or "match:0.03" for the cheapest that is proven nearly as good as today\'s')
        if labelled
        else _line("goal", "match:0.03", "the cheapest that is proven to be at most 3 points worse than today's"),
        _line("budget_usd", _BUDGET_USD),
        _line("baseline", today, "today's models"),
        *(_line(key, path_from(folder, v) if isinstance(v, Path) else v) for key, v in (settings or {}).items()),
        "",
        "# The candidates for each role: today's model, then cheaper ones. A role that you delete here stays as it is.",
        '# A candidate may have settings, as in { model = "gpt-5-mini", effort = "low" }.',
        "[models]",
    ]
    for name, model in today.items():
        others = cheaper(model, providers.get(name))
        lines.append(_line(name, [model, *others], "" if others else _NO_CHEAPER))
    lines += ["", "# Which calls make up each role. A part that you delete matches anything."]
    for name, role in roles.items():
        remark = "; ".join(filter(None, (role.site, _SIGNED if role.signed else None)))
        lines += [f"[roles.{_key(name)}]{_comment(remark)}", *(_line(*part) for part in role.to_dict().items()), ""]
    return _write_new(folder, {"search.toml": "\n".join(lines).encode(errors="replace")})[0]


def _scorer(answers: Sequence[object], labelled: bool, model: str, provider: str | None) -> list[str]:
    texts = [str(answer).strip() for answer in answers if answer is not None]
    if labelled and texts and all(re.fullmatch(r"[A-J]|\([A-J]\)", text) for text in texts):
        return [_line("scorer", "choice", "the answers are letters")]
    if labelled and texts and all(_is_number(text) for text in texts):
        return [_line("scorer", "numeric", "the answers are numbers")]
    if texts and all(_is_label(leaf) for answer in answers for leaf in _leaves(answer)):
        return [_line("scorer", "exact", f"the {'answers' if labelled else 'outputs'} are short labels")]
    # A plain name would go to OPENAI_BASE_URL, if that is set.
    judge = {"model": model, "provider": provider} if provider in ("anthropic", "gemini") else model
    return [
        "# A model grades each output, and tends to favour its own. If you have one that is no candidate, name that.",
        _line("scorer", {"name": "judge" if labelled else "prefer", "model": judge}),
    ]


def _is_number(text: str) -> bool:
    read = readings(text)
    return read.value() is not None and not read.needs_comma and not re.match(r"0\d", text)  # 007 is a code


def _is_label(value: object) -> bool:
    text = str(value).strip()
    # Scripts that run words together have whole sentences in one.
    is_sentence = re.search(r"[。！？，、]", text) or len(text.encode()) > _LABEL_CHARS
    return len(text.split()) <= _LABEL_WORDS and "\n" not in text and not is_sentence


def _leaves(value: object) -> Iterator[object]:
    """The values in a structured output, each of which `exact` compares."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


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
