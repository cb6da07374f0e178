"""The `--tool NAME=POLICY` flag."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from rolecast.cli import options
from rolecast.core.errors import ConfigError
from rolecast.core.tools import Tools

ToolFlags = Annotated[
    list[str] | None,
    Option(
        "--tool",
        metavar="NAME=POLICY",
        help="What a tool may do: read (it only looks things up), run (it runs for real) or hold (it never runs). "
        "Repeat for more. A * in a name stands for any text.",
    ),
]


def policies(flags: list[str] | None) -> dict[str, str]:
    """As `tools`. Raises a `ConfigError` for an unknown policy, or a tool that is given two."""
    found: dict[str, str] = {}
    for pair in options.pairs("--tool", flags):
        for name, policy in Tools.parse(dict([pair])).policies:
            if found.setdefault(name, policy) != policy:
                raise ConfigError(f"--tool gives {name!r} two policies, {found[name]} and {policy}. Keep one.")
    return found
