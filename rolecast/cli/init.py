"""The `init` command: a search file for an agent as it is, or a small project to start from."""

from __future__ import annotations

import os
import random
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from rolecast.cli import options, session
from rolecast.cli.agent_flag import FORMS, find_agent
from rolecast.cli.target import load_target
from rolecast.core.errors import ConfigError, RolecastError, number, whole
from rolecast.identity.fingerprint import content

if TYPE_CHECKING:
    from rolecast.discover import Discovered
    from rolecast.inputs.search_file import SearchFile

SAMPLE = 8  # a branch that three inputs in ten take is then seen 94 times in 100
_ROWS_FOR_A_PROOF = 200  # at a margin of 0.03, where the two never disagree
_FLAGS = {"input": "--input-column", "expected": "--expected-column", "encoding": "--encoding"}

_Columns = list[str] | None


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path(),
    agent: Annotated[
        str | None, Option(metavar="MODULE:NAME|COMMAND", help="Your agent: a function, or 'node bot.js {input}'.")
    ] = None,
    stdin: Annotated[bool, Option("--stdin", help="The command reads its input from standard input.")] = False,
    inputs: Annotated[Path | None, Option(help="A file of inputs with no answers, such as a log.")] = None,
    dataset: Annotated[Path | None, Option(help="A file of inputs with their expected answers.")] = None,
    input_column: Annotated[_Columns, Option(help="A name, or a number from 0. Repeat it for a dict.")] = None,
    expected_column: Annotated[_Columns, Option(help="The same, for the answers of --dataset.")] = None,
    tag: Annotated[_Columns, Option(help="A column to slice the results by. Repeat for more.")] = None,
    encoding: Annotated[str | None, Option(help="That of a text file that is not Unicode, such as cp1250.")] = None,
    sample: Annotated[int | None, Option(help=f"How many inputs to run the agent on (default: {SAMPLE}).")] = None,
    budget_usd: Annotated[float | None, Option(help="The most that those runs may spend, in dollars.")] = None,
    timeout_s: Annotated[float | None, Option(help="Fail a run that works for longer than this.")] = None,
    price: options.Prices = None,
    store: options.Store = None,
    tenant: options.Tenant = None,
    json: options.Json = False,
) -> None:
    """Run your agent a few times, find its roles, and write a search.toml. With no flags, write an example."""
    from rolecast.inputs import starter
    from rolecast.store.location import locate
    from rolecast.store.sqlite_file import SqliteFile

    folder = folder.expanduser()
    reading = options.given(
        input=_columns(input_column), expected=_columns(expected_column), tags=_columns(tag), encoding=encoding
    )
    limits = options.given(budget_usd=budget_usd, timeout_s=timeout_s, tenant=tenant)
    if agent is None:
        if reading or limits or stdin or options.given(i=inputs, d=dataset, n=sample, p=price or None, s=store):
            raise ConfigError(f"These flags are for an agent of your own, and none is named. {FORMS}.")
        _write_example(folder, json)
        return

    # All that can be found wrong for nothing comes before the first call.
    starter.check_free(folder)
    size = whole("--sample", SAMPLE if sample is None else sample)
    for flag, value in (("--budget-usd", budget_usd), ("--timeout-s", timeout_s)):
        if value is not None:
            number(flag, value, above=0)
    prices = options.prices(price)
    given, answers = _load(inputs, dataset, reading)
    named = find_agent(agent.strip(), stdin, folder, given)
    location = locate(folder / options.STORE if store is None else store)
    starter.make_writable(folder)

    distinct = list({content(one): one for one in given}.values())
    # Not the first few: a log is often in order of time or of kind.
    chosen = random.Random(0).sample(distinct, min(size, len(distinct)))
    if not json:
        typer.echo(f"Running the agent on {len(chosen)} of its inputs, to see which calls it makes.", err=True)
    engine = {"store": location, "model_prices": prices}
    found = session.discover(named.agent, chosen, engine, json_logs=json, **limits)
    _check_outputs(found)

    settings = named.settings | options.given(timeout_s=timeout_s, tenant=tenant, model_prices=prices or None)
    if store is not None and isinstance(location, SqliteFile):  # a URL may hold a password, and the file is shared
        settings |= options.given(store=location.path)
    path = starter.write_search_file(
        folder,
        named.written,
        found,
        {"path": inputs or dataset, **reading},
        found.outputs if answers is None else answers,
        labelled=answers is not None,
        providers={name: calls[0].provider for name, calls in found.calls.items() if calls},
        settings=settings,
    )
    command = f"rolecast run {shlex.quote(str(path))}" + " --store URL" * (not isinstance(location, SqliteFile))
    _tell(path, found, len(chosen), len(distinct), command, json)


def describe_roles(found: Discovered, runs: int) -> str:
    """A heading, and a line for each role with its model, its share of the work and its place in the code."""
    from rolecast.report.notation import counted

    rows = [
        [name, role.model or "any model", counted(len(found.calls[name]), "call"), role.site or ""]
        for name, role in found.items()
    ]
    return f"Found {counted(len(found), 'role')} in {counted(runs, 'run')}:\n{options.columns(rows, '  ')}"


def roles_as_json(found: Discovered) -> dict[str, Any]:
    """Each role's rule, with its `site` and how many `calls` it made."""
    return {name: role.to_dict() | {"site": role.site, "calls": len(found.calls[name])} for name, role in found.items()}


def _write_example(folder: Path, json: bool) -> None:
    from rolecast.inputs.starter import write_starter

    paths = [str(path) for path in write_starter(folder)]
    if json:
        options.print_json({"files": paths})
    else:
        typer.echo(f"Wrote {', '.join(paths)}.\nSet OPENAI_API_KEY, then: rolecast run {shlex.quote(paths[0])}")
        typer.echo("For an agent of your own: rolecast init --agent MODULE:NAME --inputs FILE")


def _columns(texts: _Columns) -> str | int | list[str | int] | None:
    columns = [int(text) if re.fullmatch(r"[0-9]{1,9}", text) else text for text in texts or ()]
    return columns[0] if len(columns) == 1 else columns or None


def _load(inputs: Path | None, dataset: Path | None, reading: dict[str, Any]) -> tuple[list[Any], list[Any] | None]:
    """The inputs, and the answers if there are any."""
    from rolecast.problem.loading import load_dataset

    if (inputs is None) == (dataset is None):
        raise ConfigError("--agent needs one file: --inputs FILE with no answers, or --dataset FILE with them.")
    if inputs and "expected" in reading:
        raise ConfigError("--expected-column goes with --dataset. With --inputs, today's outputs are the answers.")
    try:
        rows = load_dataset(inputs, **reading, expected=[]) if inputs else load_dataset(dataset, **reading)
    except ConfigError as error:
        # The readers word their advice for Python and the search file.
        flags = [f"{key}= is {flag}" for key, flag in _FLAGS.items() if f" {key}=" in str(error)]
        unlabelled = " For a file with no answers, use --inputs." * (dataset is not None and " expected=" in str(error))
        raise ConfigError(f"{error}\nHere, {' and '.join(flags)}.{unlabelled}" if flags else str(error)) from None
    return [given for given, _ in rows], None if inputs else [expected for _, expected in rows]


def _check_outputs(found: Discovered) -> None:
    """With nothing to compare, any model would be proven as good as today's."""
    kept = "Nothing was written. The replies are stored, so another try does not pay for them again."
    if not found.outputs:
        raise RolecastError(f"{found.warnings[0]}\n{kept}")
    if all(output is None or (isinstance(output, str) and not output.strip()) for output in found.outputs):
        raise ConfigError(f"The agent gave no output. A function must return its answer, a command print it. {kept}")


def _tell(path: Path, found: Discovered, runs: int, rows: int, command: str, json: bool) -> None:
    from rolecast.inputs.search_file import read_search_file
    from rolecast.report.notation import counted, dollars, printable

    file = read_search_file(path)
    scorer = file.scorer.name if file.scorer else None
    warnings = [*found.warnings, *_doubts(path, found, file)]
    if file.inputs and rows < _ROWS_FOR_A_PROOF:
        warnings.append(
            f"A proof takes at least {_ROWS_FOR_A_PROOF} different inputs, and there are {rows}. The search will say "
            "which margin they do prove."
        )
    if json:
        written = {"models": file.models, "scorer": scorer, "goal": file.goal, "budget_usd": file.budget_usd}
        run = {"roles": roles_as_json(found), "runs": runs, "spent_usd": found.spent_usd, "warnings": warnings}
        options.print_json({"files": [str(path)], **run, **written, "next": command})
        return
    unpriced = any(call.cost_usd is None for calls in found.calls.values() for call in calls)
    lines = [describe_roles(found, runs), f"That cost {'at least ' * unpriced}{dollars(found.spent_usd)}.", ""]
    lines.append(f"Wrote {path}: goal {file.goal}, scorer {scorer}, {counted(rows, 'input')}. Edit what it will try:")
    lines.append(options.columns([[role, ", ".join(listed)] for role, listed in file.models.items()], "  "))
    lines += [f"\nWarning: {printable(warning, keep=chr(10))}" for warning in warnings]
    typer.echo("\n".join([*lines, f"\nNext, for at most {dollars(file.budget_usd)} (or --budget-usd):\n  {command}"]))


def _doubts(path: Path, found: Discovered, file: SearchFile) -> list[str]:
    """What would stop the search, or make its answer worthless."""
    doubts = []
    if all(len(listed) == 1 for listed in file.models.values()):
        doubts.append("No cheaper model is known for any role. Add the ones to try under [models].")
    if len(found.outputs) > 2 and len({content(output) for output in found.outputs}) == 1:
        doubts.append(
            "Every run gave the same output. If that is a status and not the answer, any model will match it."
        )
    calls = [call for own in found.calls.values() for call in own]
    if unpriced := dict.fromkeys(call.model for call in calls if call.usage and call.cost_usd is None):
        doubts.append(
            f"The budget needs a price for {', '.join(unpriced)}. Add a [model_prices] table with a line such as "
            f'"{next(iter(unpriced))}" = {{ input_price = 0.1, output_price = 0.4 }}.'
        )
    is_judged = file.scorer is not None and "model" in (file.scorer.model_extra or {})
    hosts = {call.provider for call in calls} - {"openai", "anthropic", "gemini", "charge"}
    if is_judged and hosts and not os.environ.get("OPENAI_BASE_URL"):
        doubts.append(
            f"The agent calls {', '.join(sorted(hosts))}, and the judge would be sent to its maker's own API. Give the "
            'scorer model = { model = "...", base_url = "...", api_key_env = "..." }, or name another judge.'
        )
    try:
        load_target(str(path))
    except ConfigError as error:
        doubts.append(f"It cannot run yet. {error}")
    return doubts
