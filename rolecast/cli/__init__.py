"""The `rolecast` command. Results go to stdout; logs and progress go to stderr.

Exit codes: 0 for success, 1 for a search with no answer or a failed check, 2 for bad input, 128 + N for signal N.
"""

from __future__ import annotations

import sys
from importlib import metadata
from typing import Annotated

import typer

from rolecast.cli import check, demo, init, live, replay, report, route, run, stored
from rolecast.core.errors import RolecastError

# Tracebacks are left plain, since typer's would show local variables, keys among them.
_app = typer.Typer(
    help="Find the right model for each role of an LLM agent, at the least spend.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (demo.demo, init.init, run.run, route.route, report.report, report.export, check.check, replay.replay):
    _app.command()(_command)
for _live_command in (live.serve, live.status, live.withdraw):
    _app.command()(_live_command)
_app.command("list")(stored.list_searches)
_app.command()(stored.forget)


@_app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        typer.echo(metadata.version("rolecast"))
        raise typer.Exit


def main() -> None:
    """Run the command line."""
    try:
        _app(prog_name="rolecast")
    except RolecastError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
