"""Loads the agent that `init --agent` names, and works out how the search file must refer to it."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolecast.cli.target import import_object
from rolecast.core.errors import ConfigError
from rolecast.problem import check_agent

_REFERENCE = re.compile(r"(?:\S+|.+\.py):[^\W\d]\w*(?:\.\w+)*")
FORMS = "--agent takes MODULE:NAME, as in support.bot:answer, or a command in quotes, as in 'node bot.js {input}'"


@dataclass(frozen=True)
class NamedAgent:
    """An agent, with how a search file names it and the other keys that it needs there."""

    agent: Any
    written: str | list[str]
    settings: dict[str, Any] = field(default_factory=dict)


def find_agent(text: str, stdin: bool, folder: Path, inputs: list[Any]) -> NamedAgent:
    """Load the agent. It is looked for in the working folder first, and then in the search file's folder."""
    from rolecast.inputs.starter import path_from

    if not _REFERENCE.fullmatch(text) or "{input}" in text:
        return _find_command(text, stdin, folder, inputs)
    if stdin:
        raise ConfigError(f"--stdin goes with a command, and {text} names a Python function.")
    module = text.rpartition(":")[0]
    top = Path(module) if module.endswith(".py") else Path(module).parent / Path(module).name.partition(".")[0]
    home = _home([str(top), f"{top}.py"], folder)
    agent = import_object(text, home or Path.cwd())
    try:
        check_agent(agent, takes_models=False)
    except ConfigError as error:
        raise ConfigError(
            f"{error} Name a function of one input; it may be a small one that calls yours. For an agent that takes "
            "`models`, there is nothing to find: start from `rolecast init` with no flags."
        ) from None
    return NamedAgent(agent, Path(path_from(folder, home), text).as_posix() if home else text)


def _find_command(text: str, stdin: bool, folder: Path, inputs: list[Any]) -> NamedAgent:
    from rolecast.runners.command.command import Command

    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"--agent cannot be split into words: {error}.") from None
    if not words or not (stdin or "{input}" in text):
        raise ConfigError(f"{FORMS}. For a command that reads standard input, add --stdin.")
    if shells := [word for word in words if word in ("|", "<", ">", "&&", ";")]:
        raise ConfigError(f"No shell runs the command, so {shells[0]} would be an argument. Put it in a script.")
    home = _home(words, folder) or Path.cwd()
    settings: dict[str, Any] = {"stdin": "{input}"} if stdin else {}
    command = Command(words, cwd=home, **settings)
    command._check_problem({}, inputs)
    return NamedAgent(command, words, settings if home == folder.resolve() else settings | {"cwd": home})


def _home(names: list[str], folder: Path) -> Path | None:
    """The first folder that holds any of `names`."""
    places = (Path.cwd(), folder.resolve())
    return next((place for place in places if any(os.path.exists(place / name) for name in names if name)), None)
