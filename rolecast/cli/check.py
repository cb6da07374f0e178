"""The `check` command."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rolecast.cli import options, session
from rolecast.cli.target import load_target
from rolecast.core.errors import ConfigError, number
from rolecast.core.identity.names import Identity

if TYPE_CHECKING:
    from rolecast.analysis.check import Drift

_LEAST_SCORED = 0.9


def check(
    target: options.Target,
    config: Annotated[Path, typer.Argument(help="The exported combination, as YAML.")],
    against: Annotated[
        Path | None, Option(help="The store or exported table with its earlier run (default: the search's store).")
    ] = None,
    max_score_drop: Annotated[float | None, Option(help="Default: fail on any drop that is beyond chance.")] = None,
    max_cost_rise: Annotated[float, Option(help="As a share of the earlier cost.")] = 0.25,
    max_latency_rise: Annotated[float | None, Option(help="As a share of the earlier latency.")] = None,
    budget_usd: options.Budget = None,
    max_concurrent: options.MaxConcurrent = None,
    price: options.Prices = None,
    limit: options.Limits = None,
    json: options.Json = False,
) -> None:
    """Evaluate an exported combination afresh, and exit with 1 if its score, cost or latency has got worse."""
    from rolecast.analysis.check import Allowance, Recheck, drift, stored_reference, table_reference
    from rolecast.inputs.config import load_config
    from rolecast.inputs.table import read_table
    from rolecast.inputs.text import read_settings

    for flag, value in (
        ("score-drop", max_score_drop),
        ("cost-rise", max_cost_rise),
        ("latency-rise", max_latency_rise),
    ):
        if value is not None:
            number(f"--max-{flag}", value, least=0)
    setup, models = load_target(target), load_config(config)
    identity = Identity(setup.problem)
    arm, against = identity.find(models), against or Path(setup.engine["store"])
    is_table = against.suffix.lower() in (".csv", ".tsv", ".xlsx")
    if is_table:
        earlier = table_reference(read_table(against), models)
    else:
        earlier = stored_reference(against, models, read_settings(config))
    before = {point: earlier[key] for point, key in enumerate(identity.datapoint_keys) if key in earlier}
    if not before:
        raise ConfigError(f"{against} has no score of this combination on any datapoint of the dataset.")

    # In memory and uncached: a stored reply would hide a change in the model, and the record must stay as it is.
    setup.engine |= {"store": None, "cache": False} | options.given(max_concurrent=max_concurrent)
    setup.add(price, limit)
    kept = {name: setup.search[name] for name in ("timeout_s", "failure_score", "budget_usd") if name in setup.search}
    setup.search = kept | options.given(budget_usd=budget_usd) | {"method": (recheck := Recheck(arm, list(before)))}
    results, code = session.search(setup, json_logs=json)

    pairs = [(before[point], now) for point, now in recheck.rewards.items() if point in before]
    moved = drift(pairs, Allowance(max_score_drop, max_cost_rise, max_latency_rise)) if pairs else None
    gap = None
    if len(pairs) < _LEAST_SCORED * len(before) or results.stop_reason == "failing":
        cause = results.stop_detail or next((failure.error for failure in results.errors), "")
        gap = f"{len(pairs)} of {len(before)} datapoints were scored. {cause}"
    passed = bool(moved and not moved.failed and not gap)
    if json:
        figures = asdict(moved) if moved else {}
        options.print_json(
            {"passed": passed, "models": models, **figures, "problem": gap, "spent_usd": results.spent_usd}
        )
    else:
        typer.echo("\n".join(_lines(passed, models, moved, gap)))
    raise typer.Exit(code if code > 1 else int(not passed))


def _lines(passed: bool, models: dict[str, str], moved: Drift | None, gap: str | None) -> list[str]:
    from rolecast.report.notation import assignment, duration, per_thousand, printable

    lines = [f"{'Passed' if passed else 'Failed'}: {assignment(models)}"]
    if gap:
        lines.append(f"  {printable(gap)}")
    if moved:
        low, high = moved.interval
        figures = {
            "score": f"{moved.score[0]:.3f} -> {moved.score[1]:.3f}; paired difference {moved.difference:+z.3f} "
            f"(95 % interval {low:+z.3f} to {high:+z.3f}, {moved.n} datapoints)",
            "cost": " -> ".join(map(per_thousand, moved.cost_usd)) + " per 1,000 runs",
            "latency": " -> ".join(map(duration, moved.latency_s)),
        }
        lines += [f"  {name:8}{text}{'  PAST ITS LIMIT' * (name in moved.failed)}" for name, text in figures.items()]
    return lines
