"""The `run` command."""

from __future__ import annotations

import inspect
import math
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer
from typer import Option

from rolecast.cli import options, session, tool_flag
from rolecast.cli.report import Details, show
from rolecast.cli.target import Setup, load_method, load_target


def run(
    target: options.Target = "search.toml",
    store: options.Store = None,
    tenant: options.Tenant = None,
    method: options.Method = None,
    option: options.MethodOptions = None,
    goal: options.Goal = None,
    budget_usd: options.Budget = None,
    seed: Annotated[int | None, Option(help="Seeds the method's choices (default: 0).")] = None,
    lambda_cost: options.LambdaCost = None,
    lambda_latency: options.LambdaLatency = None,
    max_cost_usd: options.MaxCost = None,
    max_latency_s: options.MaxLatency = None,
    metric: options.Metric = None,
    require: Annotated[
        list[str] | None, Option(metavar="BOUND", help="As in 'tone>=0.8' or 'correct by lang>=0.7'. Repeat for more.")
    ] = None,
    score_range: options.ScoreRange = None,
    repeats: options.Repeats = None,
    baseline: Annotated[list[str] | None, Option(metavar="ROLE=MODEL", help="Your current model, per role.")] = None,
    tool: tool_flag.ToolFlags = None,
    allow_slower: Annotated[
        bool,
        Option(
            "--allow-slower",
            help="Advise a pick even if it is over twice as slow as today's, and over half a second slower.",
        ),
    ] = False,
    ends: Annotated[
        list[str] | None, Option(metavar="MODEL=DATE", help="When a model is shut down, or never. Repeat for more.")
    ] = None,
    timeout_s: Annotated[float | None, Option(help="Fail an evaluation that works for longer than this.")] = None,
    failure_score: Annotated[float | None, Option(help="The score of a failure (default: 0).")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no stored score.")] = False,
    retry_failures: Annotated[bool, Option("--retry-failures", help="Run stored failures again.")] = False,
    max_concurrent: options.MaxConcurrent = None,
    price: options.Prices = None,
    limit: options.Limits = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Send every call, even one whose reply is stored.")] = False,
    no_traces: options.NoTraces = False,
    assumed_output_tokens: options.AssumedOutputTokens = None,
    ray: Annotated[bool, Option("--ray", help="Evaluate on the Ray cluster at RAY_ADDRESS, or a local one.")] = False,
    estimate: Annotated[bool, Option("--estimate", help="Only run a small paid pilot, and say the cost.")] = False,
    details: Details = False,
    json: options.Json = False,
) -> None:
    """Search for the best combination. Running it again resumes."""
    setup = load_target(target, tools=tool_flag.policies(tool))
    if method is not None and method != setup.search.get("method"):
        setup.search = _without_method(setup.search) | {"method": load_method(method)}
    setup.search |= options.method_options(option) | options.given(
        goal=goal,
        budget_usd=budget_usd,
        seed=seed,
        lambda_cost=lambda_cost,
        lambda_latency=lambda_latency,
        max_cost_usd=max_cost_usd,
        max_latency_s=max_latency_s,
        baseline=dict(options.pairs("--baseline", baseline)) or None,
        metric=metric,
        require={**setup.search.get("require", {}), **options.bounds(require)} or None,
        score_range=score_range,
        repeats=repeats,
        tenant=tenant,
        timeout_s=timeout_s,
        failure_score=failure_score,
        allow_slower=allow_slower or None,
        ends={**setup.search.get("ends", {}), **dict(options.pairs("--ends", ends))} or None,
        fresh=fresh or None,
        retry_failures=retry_failures or None,
    )
    setup.engine |= options.given(
        store=store,
        max_concurrent=max_concurrent,
        cache=False if no_cache else None,
        traces=False if no_traces else None,
        assumed_output_tokens=assumed_output_tokens,
    )
    setup.add(price, limit)
    if ray:
        from rolecast.runners.ray import RayRunner

        setup.engine["runner"] = RayRunner()
    if estimate:
        raise typer.Exit(_estimate(setup, json))
    results, code = session.search(setup, json_logs=json)
    show(results, json, details=details)
    raise typer.Exit(code)


def _without_method(search: dict[str, Any]) -> dict[str, Any]:
    """Without the method and its options."""
    from rolecast.engine.engine import Engine

    keywords = inspect.signature(Engine.search).parameters.keys() - {"method", "options"}
    return {name: value for name, value in search.items() if name in keywords}


def _estimate(setup: Setup, json: bool) -> int:
    from rolecast.engine.engine import DEFAULT_SLOTS
    from rolecast.replay.estimate import Overhead, forecast
    from rolecast.report.notation import counted, dollars, duration
    from rolecast.selectors.pilot import Pilot
    from rolecast.selectors.registry import make_selector

    common, pilot = _without_method(setup.search), Pilot()
    own = {name: value for name, value in setup.search.items() if name not in common}
    selector = make_selector(own.pop("method", "auto"), own)
    results, code = session.search(replace(setup, search=common | {"method": pilot}), json_logs=json)
    if not pilot.context.board.n or results.stop_reason in session.NO_ANSWER:
        show(results, json)
        return code or 1
    slots = setup.engine.get("max_concurrent", DEFAULT_SLOTS)
    repeats = setup.search.get("repeats", 1)
    judged = [use.cost_usd for use in results._evidence.usage() if use.role == "judge"]
    judge_usd = None if None in judged else sum(filter(None, judged)) / (results.evaluations * repeats)
    overhead = Overhead(repeats, judge_usd, setup.problem._needs_references())
    search, brute_force = forecast(pilot, selector, slots, overhead)
    budget_usd = results.budget_usd
    # The budget also counts earlier runs of this search, whose scores an edit to the agent may have made useless.
    earlier_usd = round(max(0.0, results.spent_usd - pilot.context.board.spent_usd), 9)
    if json:
        paid = {"evaluations": results.evaluations, "spent_usd": results.spent_usd, "earlier_usd": earlier_usd}
        ranges = {"search": asdict(search), "brute_force": asdict(brute_force)}
        options.print_json({"pilot": paid, **ranges, "budget_usd": budget_usd})
    else:
        for name, each in (("The search:", search), ("Brute force:", brute_force)):
            cost = " to ".join(map(dollars, each.cost_usd)) if each.cost_usd else "cost unknown"
            typer.echo(f"{name:13}{cost}, {' to '.join(map(duration, each.time_s))}")
        paid_for = ["the agent", *["the judge"] * bool(judged), *["today's outputs"] * overhead.references]
        earlier = f" Earlier runs took {dollars(earlier_usd)} of the budget." if earlier_usd else ""
        typer.echo(
            f"\nFrom {counted(results.evaluations, 'evaluation')} for {dollars(results.spent_usd - earlier_usd)}, "
            f"which the search will reuse.{earlier}\n"
            f"Costs are for {' and '.join(paid_for)}, at full price: the cache lowers them.\n"
            f"Times are the agent's, with {slots} evaluations at once, if rate limits allow."
        )
        if results.goal.startswith("match"):
            typer.echo("The low end is a search that finds nothing to prove, and the high end is the longest proof.")
        if budget_usd is not None and search.cost_usd and earlier_usd + search.cost_usd[1] > budget_usd:
            typer.echo(
                f"The budget of {dollars(budget_usd)} may stop the search before its end. To cover all of it, pass "
                f"--budget-usd {math.ceil(earlier_usd + search.cost_usd[1])}."
            )
    return code if code > 1 else 0
