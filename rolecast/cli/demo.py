"""The `demo` command: a search and then a rollout, with a simulated provider."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer

from rolecast.cli import options, session
from rolecast.cli.report import Details, show
from rolecast.cli.target import Setup, import_object
from rolecast.problem import Problem

_TICKETS = 400
_GOAL = "match:0.05"  # what `init` chooses for a file of this size
_TOOLS = {"refund": "hold"}
_SLOTS = 8  # the provider answers at once and shares this process, so more would only contend
_AGENT_FILE = "support_bot.py"


def demo(
    store: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="Keep it all in this store, for `report` and `status`.")
    ] = None,
    json: options.Json = False,
    details: Details = False,
) -> None:
    """Prove a saving for an example agent and roll it out, with a simulated provider and no API key."""
    from rolecast.cli.init.sampling import SAMPLE
    from rolecast.cli.init.telling import describe_roles, roles_as_json
    from rolecast.demo.live_traffic import roll_out
    from rolecast.demo.provider import PRICES
    from rolecast.demo.tickets import tickets
    from rolecast.scorers import exact
    from rolecast.store.location import locate

    inputs = tickets(_TICKETS)
    location = locate(store)
    engine = {"store": location, "model_prices": PRICES, "max_concurrent": _SLOTS}
    if not json:
        typer.echo("The provider, its models, its prices and the tickets are simulated. Nothing is spent.\n")
        typer.echo(f"{_AGENT_FILE} knows nothing of rolecast, and its {len(inputs)} tickets have no labels.")
        typer.echo("Its tool `refund` pays money back, so it is held: its calls are compared, and never run.")
    with _bot() as bot:
        found = session.discover(bot.answer, inputs[:SAMPLE], engine, json_logs=json, tools=_TOOLS)
        if not json:
            typer.echo(describe_roles(found, SAMPLE))
            typer.echo("\nLooking for the cheapest models that fail on at most 5 more tickets in 100 than today's.\n")
        models = {role: list(PRICES) for role in found}
        # The provider's port is new each time, which would pass for a change in the agent.
        problem = Problem(bot.answer, models, eval_fn=exact, inputs=inputs, roles=found, version="demo", tools=_TOOLS)
        results, code = session.search(Setup(problem, engine, {"goal": _GOAL}), json_logs=json)
        refunds = len(bot.refunded)
        if not json:
            show(results, json, details=details)
            typer.echo(f"\nRefunds that the agent made during the search: {refunds}.")
        status = None
        if not code and results.decision.status == "proven":
            if not json:
                typer.echo("\nStarting that rollout on simulated customers, whose refunds now run.\n")
            results.to_yaml(export := Path("best.yaml").absolute())
            status = roll_out(bot.answer, export, locate("live.db") if store is None else location)
    if json:
        rollout = status and status.to_dict()
        show(results, json, simulated=True, roles=roles_as_json(found), refunds_made=refunds, rollout=rollout)
    else:
        typer.echo(status or "")
        typer.echo("\nAll of that was simulated. For your own agent: rolecast init --agent MODULE:NAME --inputs FILE")
    raise typer.Exit(code)


@contextmanager
def _bot() -> Iterator[Any]:
    """The agent's module, with its provider up.

    It is copied to a folder of its own, since rolecast does not look for an agent's roles in its own source files.
    """
    from rolecast.demo.provider import serving

    with serving() as url, tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path(_AGENT_FILE).write_bytes((resources.files("rolecast.demo") / _AGENT_FILE).read_bytes())
        os.environ["SIMULATED_PROVIDER_URL"] = url
        with import_object(f"{_AGENT_FILE}:client", Path.cwd()):
            yield sys.modules[Path(_AGENT_FILE).stem]
