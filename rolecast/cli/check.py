"""The `check` command."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from rolecast.cli import options, session
from rolecast.cli.target import load_target

if TYPE_CHECKING:
    from rolecast.engine.results import Results
    from rolecast.problem import Problem


def check(
    target: options.Target,
    config: Annotated[Path, typer.Argument(help="The exported combination, as YAML.")],
    against: Annotated[
        str | None,
        Option(
            "--against", "--store", help="The store or exported table with its earlier run (default: the search's)."
        ),
    ] = None,
    goal: Annotated[
        str | None, Option(help="Pass only on a proof: match:0.03 of the earlier run, or above:0.8.")
    ] = None,
    inputs: Annotated[
        Path | None,
        Option(help="New rows to check on, in a file like the search's own. A log has today's outputs too."),
    ] = None,
    score_range: options.ScoreRange = None,
    metric: options.Metric = None,
    repeats: options.Repeats = None,
    max_score_drop: Annotated[float | None, Option(help="Default: fail on any drop that is beyond chance.")] = None,
    max_cost_rise: Annotated[float, Option(help="As a share of the earlier cost.")] = 0.25,
    max_latency_rise: Annotated[float | None, Option(help="As a share of the earlier latency.")] = None,
    budget_usd: options.Budget = None,
    max_concurrent: options.MaxConcurrent = None,
    price: options.Prices = None,
    limit: options.Limits = None,
    assumed_output_tokens: options.AssumedOutputTokens = None,
    json: options.Json = False,
) -> None:
    """Evaluate an exported combination afresh, and exit with 1 if its score, cost or latency has got worse."""
    from rolecast.checking.comparison import Allowance
    from rolecast.checking.run import run_check

    allowance = Allowance(max_score_drop, max_cost_rise, max_latency_rise)
    setup = load_target(target, inputs)
    setup.engine |= options.given(max_concurrent=max_concurrent, assumed_output_tokens=assumed_output_tokens)
    setup.add(price, limit)
    codes = []

    def evaluate(problem: Problem, engine: dict[str, Any], search: dict[str, Any]) -> Results:
        results, code = session.search(
            replace(setup, problem=problem, engine=setup.engine | engine, search=search), json_logs=json
        )
        codes.append(code)
        return results

    search = setup.search | options.given(
        budget_usd=budget_usd, score_range=score_range, metric=metric, repeats=repeats
    )
    new_inputs = None if inputs is None else True
    found = run_check(
        setup.problem, config, against or setup.engine["store"], goal, allowance, search, new_inputs, evaluate
    )
    if json:
        options.print_json(found.to_dict())
    else:
        typer.echo(found)
    raise typer.Exit(codes[0] if codes[0] > 1 else int(not found))
