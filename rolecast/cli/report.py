"""The commands that read a stored search: `report` and `export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rolecast.cli import options

if TYPE_CHECKING:
    from rolecast.engine.results import Results

Store = Annotated[Path, typer.Argument(help="The store's file.")]


def report(
    store: Store = Path(options.STORE),
    search: options.SearchId = None,
    html: Annotated[Path | None, Option(help="Write the full report as one page.")] = None,
    csv: Annotated[Path | None, Option(help="Write the ranked combinations.")] = None,
    yaml: Annotated[Path | None, Option(help="Write the pick, as role: model.")] = None,
    litellm: Annotated[Path | None, Option(help="Write the pick, as LiteLLM's model_list.")] = None,
    json: options.Json = False,
) -> None:
    """Show or export a stored search."""
    from rolecast.engine.results import load_results
    from rolecast.store.catalogue import stored_searches
    from rolecast.store.location import locate

    results = load_results(store, search)
    if html:
        results.to_html(html)
    if csv:
        results.to_csv(csv)
    if yaml:
        results.to_yaml(yaml)
    if litellm:
        results.to_yaml(litellm, "litellm")
    if json or not (written := [str(path) for path in (html, csv, yaml, litellm) if path]):
        show(results, json)
    else:
        typer.echo(f"Wrote {', '.join(written)}.")
    others = [name for name in stored_searches(locate(store)) if name != results.search_id]
    if others and not search and not json:
        typer.echo(f"The store holds other searches too, for --search: {', '.join(reversed(others))}", err=True)


def export(
    table: Annotated[Path, Option(help="Write every evaluation as a CSV table, for `replay` and `check`.")],
    store: Store = Path(options.STORE),
    search: options.SearchId = None,
    json: options.Json = False,
) -> None:
    """Write a stored search as a table of evaluations."""
    from rolecast.engine.results import load_results
    from rolecast.report.exports import write_table

    results = load_results(store, search)
    write_table(results, results._evidence, table)
    if json:
        options.print_json({"table": str(table), "evaluations": results.evaluations})
    else:
        typer.echo(f"Wrote {results.evaluations:,} evaluations to {table}.")


def show(results: Results, json: bool, **more: object) -> None:
    """Print results as the summary, or as JSON with `more` keys."""
    from rolecast.report.exports import as_json

    if json:
        options.print_json(as_json(results) | {"usage": [asdict(use) for use in results._evidence.usage()]} | more)
    else:
        results.print_summary()
