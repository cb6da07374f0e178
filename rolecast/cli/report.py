"""The commands that read a stored search: `report` and `export`."""

from __future__ import annotations

import shlex
import sys
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rolecast.cli import options
from rolecast.core.errors import ConfigError
from rolecast.core.results import plain

if TYPE_CHECKING:
    from rolecast.engine.results import Results

Details = Annotated[bool, Option("--details", help="After the summary, print the ranking, the rivals and the errors.")]


def report(
    path: options.StoreArgument = None,
    store: options.Store = None,
    search: options.SearchId = None,
    tenant: options.Tenant = None,
    explain: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=MODEL", help="Say why this trails the pick. Repeat for more roles; the rest are the pick's."
        ),
    ] = None,
    html: Annotated[Path | None, Option(help="Write the full report as one page.")] = None,
    csv: Annotated[Path | None, Option(help="Write the ranked combinations.")] = None,
    yaml: Annotated[Path | None, Option(help="Write the pick, for rolecast.apply or load_config.")] = None,
    litellm: Annotated[Path | None, Option(help="Write the pick, as LiteLLM's model_list.")] = None,
    traces: Annotated[
        Path | None, Option(help="Write the runs and calls of the pick, or of what --explain names, as JSON Lines.")
    ] = None,
    details: Details = False,
    json: options.Json = False,
) -> None:
    """Show, explain or export a stored search."""
    from rolecast.report.notation import assignment, printable
    from rolecast.store.catalogue import stored_searches
    from rolecast.store.location import locate

    store = options.one_store(path, store)
    results = _load(store, search, tenant)
    models = {**(results.best.models if results.best else {}), **dict(options.pairs("--explain", explain))}
    explanation = results.explain(models) if explain else None
    if html:
        results.to_html(html)
    if csv:
        results.to_csv(csv)
    if yaml:
        results.to_yaml(yaml)
    if litellm:
        results.to_yaml(litellm, "litellm")
    if traces:
        _write_traces(results, models, traces)
    written = [str(path) for path in (html, csv, yaml, litellm, traces) if path]
    if json or details or not (written or explanation):
        show(results, json, details=details, search=search, **options.given(explanation=plain(explanation)))
    if explanation and not json:
        typer.echo(f"{assignment(explanation.models)}\n{printable(explanation.text)}")
    if written and not json:
        typer.echo(f"Wrote {', '.join(written)}.")
    if not search and not json and (others := len(stored_searches(locate(store), tenant)) - 1):
        typer.echo(f"The store holds {others:,} more. `rolecast list` names them, for --search.", err=True)


def export(
    table: Annotated[Path, Option(help="Write every evaluation as a CSV table, for `replay` and `check`.")],
    path: options.StoreArgument = None,
    store: options.Store = None,
    search: options.SearchId = None,
    tenant: options.Tenant = None,
    json: options.Json = False,
) -> None:
    """Write a stored search as a table of evaluations."""
    from rolecast.report.exports import write_table

    results = _load(options.one_store(path, store), search, tenant)
    write_table(results, results._evidence, table)
    if json:
        options.print_json({"table": str(table), "evaluations": results.evaluations})
    else:
        typer.echo(f"Wrote {results.evaluations:,} evaluations to {table}.")


def show(results: Results, json: bool, *, details: bool = False, search: str | None = None, **more: object) -> None:
    """Print results as the summary, or as JSON with `more` keys. `search` is the id that the user gave, if any."""
    from rolecast.report.next_steps import Commands

    if json:
        options.print_json(results.to_dict() | more)
        return
    opener = results._report_command(search)
    results._print_summary(None, details=details, commands=Commands(opener, _run_command(), kept=bool(opener)))


def _run_command() -> str | None:
    """The `rolecast run` that this process was started with, unless it has a URL, which may hold a password."""
    words = sys.argv[1:]
    if words[:1] != ["run"] or any("://" in word for word in words):
        return None
    # With `--fresh` the next run would pay for every score again.
    return shlex.join(["rolecast", *(word for word in words if word not in ("--fresh", "--estimate"))])


def _load(store: str, search: str | None, tenant: str | None) -> Results:
    from rolecast.engine.results import load_results
    from rolecast.engine.stored import checked_tenant

    return load_results(store, search, checked_tenant(tenant))


def _write_traces(results: Results, models: dict[str, str], path: Path) -> None:
    from rolecast.report.files import replacing

    if not models:
        raise ConfigError("This search has no pick. Name a combination for --traces, with --explain ROLE=MODEL.")
    with replacing(path, "utf-8") as file:
        for trace in results.traces(models):
            file.write(dumps(asdict(trace), default=str) + "\n")
