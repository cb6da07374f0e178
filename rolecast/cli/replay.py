"""The `replay` command."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from rolecast.cli import options
from rolecast.cli.target import load_method
from rolecast.core.errors import number, whole
from rolecast.core.objective import Objective
from rolecast.core.results import Findings
from rolecast.inputs.recorded import Table


def replay(
    table: Annotated[Path, typer.Argument(help="Recorded evaluations, one per row.")],
    method: options.Method = None,
    option: options.MethodOptions = None,
    goal: options.Goal = None,
    budget_usd: options.Budget = None,
    seeds: Annotated[int, typer.Option(help="Replay with each seed from 0 to this, less one.")] = 1,
    lambda_cost: options.LambdaCost = None,
    lambda_latency: options.LambdaLatency = None,
    max_cost_usd: options.MaxCost = None,
    max_latency_s: options.MaxLatency = None,
    baseline: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=MODEL", help="The combination to match or compare with.")
    ] = None,
    score_range: options.ScoreRange = None,
    price: options.Prices = None,
    json: options.Json = False,
) -> None:
    """Run a method on recorded evaluations, at no cost."""
    from rolecast.inputs.table import read_table
    from rolecast.providers.pricing import Prices
    from rolecast.replay.replay import replay as play
    from rolecast.report.next_steps import Commands
    from rolecast.report.text import print_summary
    from rolecast.selectors.registry import make_selector, method_name

    own = options.method_options(option)
    aims = {name: own.pop(name) for name in _AIMS if name in own}
    aims |= options.given(**dict(zip(_AIMS, (lambda_cost, lambda_latency, max_cost_usd, max_latency_s), strict=True)))
    objective = Objective.parse(goal or "best", **aims, score_range=score_range)
    if budget_usd is not None:
        number("--budget-usd", budget_usd, above=0)
    chosen, rates = load_method(method or "auto"), Prices(options.prices(price)).rates
    make_selector(chosen, own)
    recorded = read_table(table)
    current = recorded.space.find(dict(options.pairs("--baseline", baseline))) if baseline else None
    runs = []
    for seed in range(whole("--seeds", seeds)):
        selector = make_selector(copy.deepcopy(chosen), own)
        found = play(
            recorded, selector, objective=objective, budget_usd=budget_usd, seed=seed, price_of=rates, baseline=current
        )
        runs.append(_run(seed, found))
    if json:
        options.print_json({"runs": runs})
    elif seeds == 1:
        print_summary(replace(found, method=method_name(chosen)), details=True, commands=Commands(kept=False))
    else:
        _print_overview(recorded, runs)
    raise typer.Exit(int(all(run["stop_reason"] == "failing" for run in runs)))


_AIMS = ("lambda_cost", "lambda_latency", "max_cost_usd", "max_latency_s")


def _run(seed: int, found: Findings) -> dict[str, Any]:
    return {
        "seed": seed,
        "best": found.best and found.best.models,
        "score": found.best and found.best.score,
        "interval": found.best and found.best.interval,
        "spent_usd": found.spent_usd,
        "evaluations": found.evaluations,
        "pareto": [combo.models for combo in found.pareto],
        "stop_reason": found.stop_reason,
        "decision": {"status": found.decision.status, "chance": found.decision.chance},
    }


def _print_overview(table: Table, runs: list[dict[str, Any]]) -> None:
    from rolecast.report.notation import assignment, dollars

    scores = defaultdict(list)
    for (arm, _), reward in table.cells.items():
        scores[arm].append(reward.score)
    true = {arm: fmean(values) for arm, values in scores.items()}
    picks = Counter(table.space.find(run["best"]) for run in runs if run["best"])
    total_usd = sum(reward.spent_usd for reward in table.cells.values())
    typer.echo(f"Over {len(runs)} seeds, on average:")
    if picks:
        picked = fmean(true[arm] for arm in picks.elements())
        typer.echo(f"  the pick's score in the whole table is {picked:.4g}, and the best is {max(true.values()):.4g}")
    typer.echo(f"  the spend is {dollars(fmean(run['spent_usd'] for run in runs))} of {dollars(total_usd)}")
    typer.echo(f"  {fmean(run['evaluations'] for run in runs):,.0f} of {len(table.cells):,} evaluations are used")
    statuses = Counter(run["decision"]["status"] for run in runs).most_common()
    typer.echo(f"  the decision is {', '.join(f'{status} in {count}' for status, count in statuses)}\n")
    for arm, count in picks.most_common(10):
        typer.echo(f"{count:5} x  {assignment(table.space.models(arm))}  ({true[arm]:.4g})")
    if unpicked := len(runs) - picks.total():
        typer.echo(f"{unpicked:5} x  no pick")
