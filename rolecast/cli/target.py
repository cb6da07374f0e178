"""From what the user names on the command line to a problem and its settings. Only here is their code imported."""

from __future__ import annotations

import copy
import importlib
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolecast.cli import options
from rolecast.core.errors import ConfigError, RolecastError, unknown
from rolecast.core.secrets import Secrets
from rolecast.core.tools import Tools
from rolecast.problem import Problem, takes_input_alone

if TYPE_CHECKING:
    from rolecast.inputs.search_file import SearchFile
    from rolecast.logs.runs import LoggedRuns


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


def load_target(target: str, data: Path | None = None, *, tools: Mapping[str, str] | None = None) -> Setup:
    """Read a search file, or import a problem.

    The policies in `tools` are laid over its own, and the file `data` takes the place of its dataset, inputs or log.
    """
    if target.lower().endswith(".toml"):
        return _from_file(Path(target), tools or {}, data)
    if ":" not in target:
        raise ConfigError(f"{target!r} is neither a .toml file nor MODULE:NAME, as in my_search:problem.")
    problem = import_object(target, Path.cwd())
    if not isinstance(problem, Problem):
        raise ConfigError(f"{target} is a {type(problem).__name__}, not a rolecast.Problem.")
    if tools:
        if problem._recorded:
            raise ConfigError(f"{target} is made from a log, whose rows depend on its tools. Give it tools= instead.")
        problem = copy.copy(problem)
        problem.tools = Tools.parse(problem.tools.to_dict() | Tools.parse(tools).to_dict())
    if data is not None:
        problem = _with_rows(problem, data)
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


def _from_file(path: Path, tools: Mapping[str, str], data: Path | None) -> Setup:
    from rolecast.inputs.search_file import read_search_file
    from rolecast.logs.loading import load_log
    from rolecast.problem.loading import load_dataset

    file = read_search_file(path)
    policies = Tools.parse(file.tools).to_dict() | Tools.parse(tools).to_dict()
    reading = options.given(**dict(file.dataset or file.inputs or file.log or {})) | options.given(path=data)
    exclude = file.excludes if file.exclude else None
    shared: dict[str, Any] = {"roles": file.roles, "version": file.version, "exclude": exclude, "tools": policies}
    if file.replays:
        problem = Problem.from_log(load_log(**reading), file.models, eval_fn=_scorer(file), **shared)
    elif file.dataset:
        dataset = load_dataset(**reading)
        eval_fn = _scorer(file, [expected for _, expected in dataset])
        agent = _agent(file, path)
        problem = Problem(agent, file.models, dataset, eval_fn, **shared)
    else:
        runs = load_log(**reading) if file.log else None
        rows, left_out = _unlabelled(reading, Tools.parse(policies), runs, may_be_log=data is not None)
        problem = Problem(_agent(file, path), file.models, None, _scorer(file), inputs=rows, **shared)
        if left_out is not None:
            problem._take_recorded(rows, left_out)
    return Setup(problem, {"store": file.folder / options.STORE, **file.engine}, file.search)


def _unlabelled(
    reading: Mapping[str, Any], tools: Tools, runs: LoggedRuns | None = None, *, may_be_log: bool = True
) -> tuple[list[Any], dict[str, int] | None]:
    """The rows of a search with no labels. If a log gave them with today's outputs, also the runs that it left out."""
    from rolecast.logs.loading import runs_in
    from rolecast.logs.rows import first_turns
    from rolecast.problem.loading import load_inputs

    if runs is None and may_be_log and "input" not in reading:
        runs = runs_in(reading["path"], reading.get("encoding"))
    return (load_inputs(**reading), None) if runs is None else first_turns(runs, tools)


def _with_rows(problem: Problem, data: Path) -> Problem:
    """The same problem on the rows of another file."""
    from rolecast.logs.loading import load_log
    from rolecast.problem.loading import load_dataset

    shared: dict[str, Any] = {"version": problem.version, "exclude": problem.exclude, "tools": problem.tools}
    if problem._replayed:
        text_scorer = problem.eval_fn.text_scorer  # type: ignore[attr-defined]
        return Problem.from_log(load_log(data), problem.models, roles=problem.roles, eval_fn=text_scorer, **shared)
    shared |= {"eval_fn": problem.eval_fn, "roles": None if problem.takes_models else problem.roles}
    if problem.labelled:
        return Problem(problem.agent, problem.models, load_dataset(data), **shared)
    rows, left_out = _unlabelled({"path": data}, problem.tools)
    other = Problem(problem.agent, problem.models, inputs=rows, **shared)
    if left_out is not None:
        other._take_recorded(rows, left_out)
    return other


def _scorer(file: SearchFile, answers: Sequence[object] = ()) -> Any:
    from rolecast.scorers.named import by_name

    if file.scorer:
        return by_name(file.scorer.name, file.scorer.model_extra or {}, answers)
    return file.eval_fn and import_object(file.eval_fn, file.folder)


def _agent(file: SearchFile, path: Path) -> Any:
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
    return agent
