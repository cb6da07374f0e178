"""The command `route`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rolecast.cli import options, session
from rolecast.cli.target import import_object, load_target
from rolecast.core.errors import ConfigError

_SHARED = ("budget_usd", "baseline", "timeout_s", "failure_score", "fresh", "retry_failures", "metric", "repeats")
_UNHEEDED = ("require", "max_latency_s", "lambda_cost", "lambda_latency")


def route(
    target: options.Target = "search.toml",
    max_cost_usd: Annotated[float | None, Option(help="The most that a run may cost on average.")] = None,
    goal: Annotated[str | None, Option(help="best (the default), within:0.02 or above:0.7.")] = None,
    budget_usd: options.Budget = None,
    out: Annotated[Path, Option(help="Where to save the router.")] = Path("router.json"),
    html: Annotated[Path | None, Option(help="Also write the report, with the routed curve.")] = None,
    embed: Annotated[str | None, Option(metavar="MODULE:NAME", help="Your function from an input to a vector.")] = None,
    tags: Annotated[str | None, Option(metavar="A,B", help="The tags to route by (default: all; '': none).")] = None,
    store: options.Store = None,
    tenant: options.Tenant = None,
    baseline: Annotated[list[str] | None, Option(metavar="ROLE=MODEL", help="Your current model, per role.")] = None,
    metric: options.Metric = None,
    repeats: options.Repeats = None,
    seed: Annotated[int | None, Option(help="Seeds the order of the inputs (default: 0).")] = None,
    max_concurrent: options.MaxConcurrent = None,
    price: options.Prices = None,
    limit: options.Limits = None,
    no_traces: options.NoTraces = False,
    assumed_output_tokens: options.AssumedOutputTokens = None,
    ray: Annotated[bool, Option("--ray", help="Evaluate on the Ray cluster at RAY_ADDRESS, or a local one.")] = False,
    json: options.Json = False,
) -> None:
    """Measure whether routing each input to its own combination pays, and save the router."""
    from rolecast.engine.routing import Routing
    from rolecast.report.notation import dollars
    from rolecast.route.summary import summary

    for path in filter(None, (out, html)):
        if path.expanduser().is_dir() or not path.expanduser().parent.is_dir():
            raise ConfigError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
    setup = load_target(target)
    keys = setup.search | options.given(max_cost_usd=max_cost_usd, budget_usd=budget_usd, seed=seed, tenant=tenant)
    keys |= options.given(baseline=dict(options.pairs("--baseline", baseline)) or None, metric=metric, repeats=repeats)
    routing = Routing(
        setup.problem,
        goal or ("best" if max_cost_usd is not None else keys.get("goal", "best")),
        keys.get("max_cost_usd"),
        keys.get("seed"),
        None if tags is None else [name.strip() for name in tags.split(",") if name.strip()],
        import_object(embed, Path.cwd()) if embed else None,
    )
    setup.search = {key: keys[key] for key in (*_SHARED, "tenant") if key in keys}
    setup.search |= {"method": routing.selector, "goal": routing.GOAL}
    setup.engine |= options.given(store=store, max_concurrent=max_concurrent, traces=False if no_traces else None)
    setup.engine |= options.given(assumed_output_tokens=assumed_output_tokens)
    setup.add(price, limit)
    if ray:
        from rolecast.runners.ray import RayRunner

        setup.engine["runner"] = RayRunner()
    results, code = session.search(setup, json_logs=json)
    if code:  # a router from a search that was cut short must not take the place of a good one
        cause = results.stop_detail or results.decision.claim
        if json:
            options.print_json({"kind": None, "search_id": results.search_id, "error": cause})
        typer.echo(f"No router was saved. {cause}", err=True)
        raise typer.Exit(code)
    router = routing.router(results)
    unheeded = [f"Routing takes no account of {key}." for key in _UNHEEDED if keys.get(key)]
    router = replace(router, warnings=(*unheeded, *router.warnings))
    router.save(out)
    if html:
        router.to_html(html)
    if json:
        options.print_json(router.to_dict() | {"path": str(out)})
    else:
        typer.echo("\n".join([*summary(router, results), f"Spent {dollars(router.spent_usd)}. Saved to {out}."]))
