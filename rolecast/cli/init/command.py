"""The flags of `init`, checked before anything is run or spent."""

from __future__ import annotations

import asyncio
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

_Columns = list[str] | None


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path(),
    agent: Annotated[
        str | None, Option(metavar="MODULE:NAME|COMMAND", help="Your agent: a function, or 'node bot.js {input}'.")
    ] = None,
    stdin: Annotated[bool, Option("--stdin", help="The command reads its input from standard input.")] = False,
    inputs: Annotated[Path | None, Option(help="A file of inputs with no answers.")] = None,
    dataset: Annotated[Path | None, Option(help="A file of inputs with their expected answers.")] = None,
    log: Annotated[
        Path | None, Option(help="A file or folder of traces. With no --agent, its recorded calls are searched.")
    ] = None,
    model: Annotated[str | None, Option(help="Today's model, for a log that does not name it.")] = None,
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
    """Find the roles of your agent, or of its log, and write a search.toml. With no flags, write an example."""
    from rolecast.cli.init.reading import logged_warnings, read_rows, survey_log
    from rolecast.cli.init.sampling import Sampler
    from rolecast.cli.init.telling import tell
    from rolecast.inputs import starter
    from rolecast.providers.pricing import Prices
    from rolecast.store.location import locate
    from rolecast.store.sqlite_file import SqliteFile

    folder = folder.expanduser()
    files = options.given(inputs=inputs, dataset=dataset, log=log)
    columns = options.given(input=_columns(input_column), expected=_columns(expected_column), tags=_columns(tag))
    reading = columns | options.given(model=model, encoding=encoding)
    limits = options.given(budget_usd=budget_usd, timeout_s=timeout_s, tenant=tenant)
    if agent is None and log is None:
        if files or reading or limits or stdin or tool or price or options.given(sample=sample, store=store):
            raise ConfigError(
                f"These flags are for an agent of your own, and none is named. {FORMS}. For a log alone, use --log."
            )
        _write_example(folder, json)
        return

    # All that can be found wrong for nothing comes before the first call.
    starter.check_free(folder)
    kind = _kind_of_file(files, reading)
    if agent is None and (stdin or sample is not None or budget_usd is not None):
        raise ConfigError("With --log alone, init runs nothing, so --stdin, --sample and --budget-usd do not apply.")
    size = None if sample is None else whole("--sample", sample)
    for flag, value in (("--budget-usd", budget_usd), ("--timeout-s", timeout_s)):
        if value is not None:
            number(flag, value, above=0)
    policies = tool_flag.policies(tool)
    prices = options.prices(price)
    location = locate(folder / options.STORE if store is None else store)
    source: dict[str, Any] = {kind: {"path": files[kind], **reading} if reading else files[kind]}
    settings = options.given(timeout_s=timeout_s, tenant=tenant, model_prices=prices or None)
    if store is not None and isinstance(location, SqliteFile):  # a URL may hold a password, and the file is shared
        settings |= options.given(store=location.path)

    if agent is None:
        with logged_warnings() as warnings:
            findings = survey_log(files[kind], reading, policies, Prices(prices))
    else:
        with logged_warnings() as warnings:
            given, answers = read_rows(kind, files[kind], reading, policies)
        named = find_agent(agent.strip(), stdin, folder, given)
        source = {"agent" if isinstance(named.written, str) else "command": named.written, **source}
        settings = named.settings | settings
        starter.make_writable(folder)
        with asyncio.Runner() as runner:
            sampler = Sampler(named.agent, {"store": location, "model_prices": prices}, limits, policies, json, runner)
            findings = sampler.sample(list({content(one): one for one in given}.values()), size, answers)
        findings.references = kind != "log"
    findings.warnings[:0] = warnings
    path, forecast = findings.write(folder, source, settings, Prices(prices))
    command = f"rolecast run {shlex.quote(str(path))}" + " --store URL" * (not isinstance(location, SqliteFile))
    tell(path, findings, forecast, command, json)


def _kind_of_file(files: dict[str, Path], reading: dict[str, Any]) -> str:
    """Which of `inputs`, `dataset` and `log` was given. Raises a `ConfigError` for a flag that does not go with it."""
    if len(files) != 1:
        raise ConfigError(
            "init needs one file: --inputs FILE with no answers, --dataset FILE with them, or --log FILE with traces."
        )
    [kind] = files
    if kind == "log" and reading.keys() - {"model", "encoding"}:
        raise ConfigError("A log has no columns, so --input-column, --expected-column and --tag do not apply.")
    if kind != "log" and "model" in reading:
        raise ConfigError("--model goes with --log. An agent's models are found by running it.")
    if kind == "inputs" and "expected" in reading:
        raise ConfigError("--expected-column goes with --dataset. With --inputs, today's outputs are the answers.")
    return kind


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
