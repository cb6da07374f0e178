"""The `demo` command: what `init --agent` and `run` do, with a simulated provider."""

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
from rolecast.cli.report import show
from rolecast.cli.target import Setup, import_object
from rolecast.problem import Problem

_TICKETS = 400
_GOAL = "match:0.05"  # what `init` chooses for a file of this size
_TOOLS = {"refund": "hold"}
_SLOTS = 8  # the provider answers at once and shares this process, so more would only contend
_AGENT_FILE = "support_bot.py"


def demo(
    store: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="Keep the search in this store, for `rolecast report`.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Find an agent's roles and prove a saving, with no API key, against a simulated provider on this machine."""
    from rolecast.cli.init.sampling import SAMPLE
    from rolecast.cli.init.telling import describe_roles, roles_as_json
    from rolecast.demo.provider import PRICES
    from rolecast.demo.tickets import tickets
    from rolecast.scorers import exact
    from rolecast.store.location import locate

    inputs = tickets(_TICKETS)
    engine = {"store": locate(store), "model_prices": PRICES, "max_concurrent": _SLOTS}
    if not json:
        typer.echo("The provider, its models, its prices and the tickets are simulated. Nothing is spent.\n")
        typer.echo(f"{_AGENT_FILE} knows nothing of rolecast, and its {len(inputs)} tickets have no labels.")
        typer.echo("Its tool `refund` pays money back, so it is held: its calls are compared, and never run.")
    with _bot() as bot:
        found = session.discover(bot.answer, inputs[:SAMPLE], engine, json_logs=json, tools=_TOOLS)
        if not json:
            typer.echo(describe_roles(found, SAMPLE))
            typer.echo("\nLooking for the cheapest models that are proven to be at most 5 points worse.\n")
        models = {role: list(PRICES) for role in found}
        # The provider's port is new each time, which would pass for a change in the agent.
        problem = Problem(bot.answer, models, eval_fn=exact, inputs=inputs, roles=found, version="demo", tools=_TOOLS)
        results, code = session.search(Setup(problem, engine, {"goal": _GOAL}), json_logs=json)
    show(results, json, simulated=True, roles=roles_as_json(found), refunds_made=len(bot.refunded))
    if not json:
        typer.echo(f"\nRefunds that the agent made during the search: {len(bot.refunded)}.")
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
