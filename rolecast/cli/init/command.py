"""The flags of `init`, checked before anything is run or spent."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rolecast.cli import options, tool_flag
from rolecast.cli.agent_flag import FORMS, find_agent
from rolecast.core.errors import ConfigError, number, whole
from rolecast.identity.fingerprint import content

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
    sample: Annotated[int | None, Option(help="How many inputs to run the agent on (default: 8 to 32).")] = None,
    budget_usd: Annotated[float | None, Option(help="The most that those runs may spend, in dollars.")] = None,
    timeout_s: Annotated[float | None, Option(help="Fail a run that works for longer than this.")] = None,
    tool: tool_flag.ToolFlags = None,
    price: options.Prices = None,
    store: options.Store = None,
    tenant: options.Tenant = None,
    json: options.Json = False,
) -> None:
    """Run your agent a few times, find its roles, and write a search.toml. With no flags, write an example."""
    from rolecast.cli.init.sampling import Sampler
    from rolecast.cli.init.telling import tell
    from rolecast.inputs import starter
    from rolecast.providers.pricing import Prices
    from rolecast.store.location import locate
    from rolecast.store.sqlite_file import SqliteFile

    folder = folder.expanduser()
    reading = options.given(
        input=_columns(input_column), expected=_columns(expected_column), tags=_columns(tag), encoding=encoding
    )
    limits = options.given(budget_usd=budget_usd, timeout_s=timeout_s, tenant=tenant)
    if agent is None:
        if reading or limits or stdin or tool or options.given(i=inputs, d=dataset, n=sample, p=price or None, s=store):
            raise ConfigError(f"These flags are for an agent of your own, and none is named. {FORMS}.")
        _write_example(folder, json)
        return

    # All that can be found wrong for nothing comes before the first call.
    starter.check_free(folder)
    size = None if sample is None else whole("--sample", sample)
    policies = tool_flag.policies(tool)
    for flag, value in (("--budget-usd", budget_usd), ("--timeout-s", timeout_s)):
        if value is not None:
            number(flag, value, above=0)
    prices = options.prices(price)
    given, answers = _load(inputs, dataset, reading)
    named = find_agent(agent.strip(), stdin, folder, given)
    location = locate(folder / options.STORE if store is None else store)
    starter.make_writable(folder)

    distinct = list({content(one): one for one in given}.values())
    sampler = Sampler(named.agent, {"store": location, "model_prices": prices}, limits, policies, json)
    findings = sampler.sample(distinct, size, answers)

    data = {"path": inputs or dataset, **reading} if reading else inputs or dataset
    source: dict[str, Any] = {"agent" if isinstance(named.written, str) else "command": named.written}
    source["inputs" if inputs else "dataset"] = data
    settings = named.settings | options.given(timeout_s=timeout_s, tenant=tenant, model_prices=prices or None)
    if store is not None and isinstance(location, SqliteFile):  # a URL may hold a password, and the file is shared
        settings |= options.given(store=location.path)
    path, forecast = findings.write(folder, source, settings, Prices(prices))
    command = f"rolecast run {shlex.quote(str(path))}" + " --store URL" * (not isinstance(location, SqliteFile))
    tell(path, findings, forecast, command, json)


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
