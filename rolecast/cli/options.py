"""Options that several commands share, and how their text is read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from rolecast.core.calls import Limit
from rolecast.core.errors import ConfigError, unknown

STORE = "rolecast.db"

Target = Annotated[str, typer.Argument(help="A search.toml, or MODULE:NAME of a rolecast.Problem.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and log in JSON lines.")]
Method = Annotated[str | None, Option(help="A method's name (default: auto), or MODULE:NAME of your own selector.")]
Goal = Annotated[str | None, Option(help="best (the default), within:0.02, above:0.7, match:0.03 or pareto.")]
Budget = Annotated[float | None, Option(help="The most to spend, in dollars.")]
LambdaCost = Annotated[float | None, Option(help="The score that one dollar per run is worth.")]
LambdaLatency = Annotated[float | None, Option(help="The score that one second per run is worth.")]
MaxCost = Annotated[float | None, Option(help="Pick nothing that costs more than this per run.")]
MaxLatency = Annotated[float | None, Option(help="Pick nothing that is slower than this per run.")]
ScoreRange = Annotated[
    tuple[float, float] | None, Option(metavar="LEAST MOST", help="The range of scores, for a proof (default: 0 1).")
]
MethodOptions = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option of the method. Repeat for more.")
]
Prices = Annotated[
    list[str] | None, Option("--price", metavar="MODEL=IN,OUT", help="A model's dollars per million tokens.")
]
Limits = Annotated[
    list[str] | None, Option("--limit", metavar="MODEL=rpm:N,tpm:N,concurrent:N", help="A model's rate limits.")
]
MaxConcurrent = Annotated[int | None, Option(help="Evaluations in flight (default: 20).")]
# Text, since a Path would make one slash of a URL's two.
Store = Annotated[
    str | None, Option("--store", metavar="FILE|URL", help=f"A SQLite file or a postgresql:// URL (default: {STORE}).")
]
StoreArgument = Annotated[str | None, typer.Argument(metavar="[STORE]", help="The same as --store.")]
Tenant = Annotated[str | None, Option(help="A name whose searches, scores and bill are kept from all others.")]
Metric = Annotated[str | None, Option(help="Which of the scorer's metrics is the score.")]
Repeats = Annotated[int | None, Option(help="Separate runs of each combination on each datapoint (default: 1).")]
NoTraces = Annotated[bool, Option("--no-traces", help="Keep no request of a call.")]
AssumedOutputTokens = Annotated[
    int | None, Option(help="The output limit that the budget assumes for a call that sets none (default: 16384).")
]
SearchId = Annotated[str | None, Option("--search", help="A search's id (default: the one that ran last).")]


def given(**values: Any) -> dict[str, Any]:
    """The values that the user set."""
    return {name: value for name, value in values.items() if value is not None}


def one_store(argument: str | None, flag: str | None) -> str:
    """The store of a command that takes it either way. Neither is quoted, as a URL may hold a password."""
    if argument is not None and flag not in (None, argument):
        raise ConfigError("Two stores are named, one of them by --store. Keep one.")
    return next(store for store in (argument, flag, STORE) if store is not None)


def bounds(texts: list[str] | None) -> dict[str, str]:
    """As `require`. `tone=>=0.8` is read too, since the other flags take NAME=VALUE."""
    found: dict[str, str] = {}
    for text in texts or ():
        if not (parts := re.fullmatch(r"([^<>≤≥=]+?)\s*(?:=\s*(?=[<>≤≥]=|[≤≥]))?([<>≤≥].*)", text.strip())):
            raise ConfigError(
                f"--require takes a metric, a sign and a number, as in 'tone>=0.8', not {text!r}. "
                "Put it in quotes, or the shell takes the sign for its own."
            )
        if found.setdefault(parts[1], parts[2]) != parts[2]:
            raise ConfigError(f"--require bounds {parts[1]!r} twice. Keep one.")
    return found


def pairs(flag: str, texts: list[str] | None) -> Iterator[tuple[str, str]]:
    """Each NAME=VALUE, split."""
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise ConfigError(f"{flag} takes a name, an equals sign and a value, not {text!r}.")
        yield name.strip(), value.strip()


def method_options(texts: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it reads as JSON, and otherwise text."""
    found = {name.replace("-", "_"): _value(value) for name, value in pairs("--option", texts)}
    for name in found.keys() & {"self", "problem", "method"}:
        raise ConfigError(f"{name} is no option of a method.")
    return found


def prices(texts: list[str] | None) -> dict[str, dict[str, float]]:
    """As `model_prices`."""
    found = {}
    for model, value in pairs("--price", texts):
        try:
            found[model] = dict(zip(("input_price", "output_price"), map(float, value.split(",")), strict=True))
        except ValueError:
            raise ConfigError(f"--price takes two numbers, as in {model}=0.15,0.60, not {value!r}.") from None
    return found


def limits(texts: list[str] | None) -> dict[str, Limit]:
    """As `limits`."""
    found = {}
    for model, value in pairs("--limit", texts):
        parts = {name.strip(): _value(size) for name, _, size in (part.partition(":") for part in value.split(","))}
        for name in parts.keys() - Limit.__dataclass_fields__.keys():
            raise unknown("limit", name, Limit.__dataclass_fields__)
        found[model] = Limit(**parts)
    return found


def columns(rows: list[list[str]], indent: str = "") -> str:
    """Rows of cells as aligned lines, with nothing in them that could steer a terminal."""
    from rolecast.report.notation import printable

    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def print_json(value: object, indent: int | None = 2) -> None:
    """To stdout."""
    typer.echo(json.dumps(value, indent=indent))


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
