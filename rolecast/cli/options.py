"""Options that several commands share, and how their text is read."""

from __future__ import annotations

import json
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
SearchId = Annotated[str | None, Option("--search", help="A search's id (default: the one that ran last).")]


def given(**values: Any) -> dict[str, Any]:
    """The values that the user set."""
    return {name: value for name, value in values.items() if value is not None}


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


def print_json(value: object) -> None:
    """To stdout."""
    typer.echo(json.dumps(value, indent=2))


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
