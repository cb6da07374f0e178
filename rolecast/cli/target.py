"""From what the user names on the command line to a problem and its settings. Only here is their code imported."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolecast.cli import options
from rolecast.core.errors import ConfigError, RolecastError, unknown
from rolecast.core.secrets import Secrets
from rolecast.problem import Problem, takes_input_alone


@dataclass
class Setup:
    """A problem, with the keywords for `Engine` and for `Engine.search`."""

    problem: Problem
    engine: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)

    def add(self, prices: list[str] | None, limits: list[str] | None) -> None:
        """Lay --price and --limit over what the file gives."""
        for key, more in (("model_prices", options.prices(prices)), ("limits", options.limits(limits))):
            self.engine[key] = {**self.engine.get(key, {}), **more}


def load_target(target: str) -> Setup:
    """Read a search file, or import a problem."""
    if target.lower().endswith(".toml"):
        return _from_file(Path(target))
    if ":" not in target:
        raise ConfigError(f"{target!r} is neither a .toml file nor MODULE:NAME, as in my_search:problem.")
    problem = import_object(target, Path.cwd())
    if not isinstance(problem, Problem):
        raise ConfigError(f"{target} is a {type(problem).__name__}, not a rolecast.Problem.")
    return Setup(problem, {"store": Path(options.STORE)})


def load_method(method: str) -> Any:
    """A method's name as it is, or the user's own selector."""
    return import_object(method, Path.cwd()) if ":" in method else method


def import_object(reference: str, folder: Path) -> Any:
    """What MODULE:NAME names, where the module is looked for in `folder` first.

    A path may stand before the module, as in `src/support.bot`, and the module may be a file, as in `src/bot.py`.
    """
    module, _, name = reference.rpartition(":")
    if str(folder) not in sys.path:  # also for a file further down, which may import its own package
        sys.path.insert(0, str(folder))
    folder = Path(os.path.normpath(folder / Path(module).parent))
    module = Path(module).name.removesuffix(".py")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):
            found: Any = importlib.import_module(module)
    except RolecastError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module {module!r} in {folder} or among the installed ones.") from None
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [f for f in described.stack if f.filename != __file__ and "importlib" not in f.filename]
        cause = Secrets(os.environ).redact("".join(described.format()).rstrip())
        raise ConfigError(f"Importing {module!r} failed.\n{cause}") from None
    for part in name.split("."):
        if not hasattr(found, part):
            raise unknown(f"name in {module}:", part, [known for known in dir(found) if not known.startswith("_")])
        found = getattr(found, part)
    return found


def _from_file(path: Path) -> Setup:
    from rolecast.inputs.search_file import read_search_file
    from rolecast.problem.loading import load_dataset, load_inputs
    from rolecast.scorers.named import by_name

    file = read_search_file(path)
    dataset = load_dataset(**dict(file.dataset)) if file.dataset else None
    inputs = load_inputs(**dict(file.inputs)) if file.inputs else None
    if file.scorer:
        eval_fn = by_name(file.scorer.name, file.scorer.model_extra or {}, [expected for _, expected in dataset or ()])
    else:
        eval_fn = import_object(file.eval_fn or "", file.folder)
    if file.command:
        from rolecast.runners.command.command import Command

        cwd = file.cwd or file.folder
        agent = Command(file.command, upstreams=file.upstreams or None, stdin=file.stdin, env=file.env, cwd=cwd)
    else:
        agent = import_object(file.agent or "", file.folder)
    if takes_input_alone(agent):  # it has no rules, but may mark its roles
        try:
            file.make_choices()
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
    exclude = file.excludes if file.exclude else None
    problem = Problem(
        agent,
        file.models,
        dataset,
        eval_fn,
        inputs=inputs,
        roles=file.roles,
        version=file.version,
        exclude=exclude,
        tools=file.tools,
    )
    return Setup(problem, {"store": file.folder / options.STORE, **file.engine}, file.search)
