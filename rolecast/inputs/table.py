"""Reads a table of recorded evaluations, for a replay: one row each, with the roles in front of `datapoint`."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

from rolecast.core.errors import ConfigError
from rolecast.core.messages import ArmPoint, Reward
from rolecast.core.space import Space
from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.reader import read_sheet
from rolecast.inputs.recorded import Table
from rolecast.inputs.sheet import Sheet
from rolecast.inputs.text import brief, nearest, one_spelling

_UNITS = {"score": ("%",), "cost_usd": ("$", "usd"), "latency_s": ("sec", "s")}
_COLUMNS = ("datapoint", *_UNITS, "input_tokens", "output_tokens")
_GUARDED = re.compile(r"'[=+\-@'\t\r]")  # an export's guard against spreadsheet formulas
_PLAIN = re.compile(r"\d{1,30}(?:\.\d{1,30})?(?:e-\d\d)?", re.ASCII)


def read_table(path: str | os.PathLike[str]) -> Table:
    """Read a table in any format that a dataset may have. Roles, candidates and datapoints keep the file's order.

    `score` is required. An empty `cost_usd` is unknown, and an empty `latency_s` is 0. Raises a `ConfigError` with
    the line for a bad figure, or for two different rows of one evaluation.
    """
    sheet = read_sheet(Path(path).expanduser(), _COLUMNS)
    found = {name: sheet.find(name) for name in _COLUMNS}
    roles = _roles(sheet, found)
    names = {role: _texts(sheet, position, role) for role, position in roles.items()}
    datapoints = _texts(sheet, found["datapoint"], "datapoint")
    figures = _figures(sheet, found)
    respelt = {role: one_spelling(column) for role, column in names.items()}
    # Names that differ only in case or spacing are one candidate, unless they were evaluated on the same datapoint.
    if respelt != names and _distinct(respelt, datapoints) == _distinct(names, datapoints):
        names = respelt
    try:
        space = Space({role: list(dict.fromkeys(column)) for role, column in names.items()})
    except ConfigError as error:
        raise sheet.error(f"{error} Each column before 'datapoint' counts as a role.") from None
    combinations = list(zip(*names.values(), strict=True))
    arms = {labels: space.find(dict(zip(names, labels, strict=True))) for labels in set(combinations)}
    points = {datapoint: point for point, datapoint in enumerate(dict.fromkeys(datapoints))}
    cells: dict[ArmPoint, Reward] = {}
    for row, (labels, datapoint, (score, cost, latency)) in enumerate(
        zip(combinations, datapoints, figures, strict=True)
    ):
        if score is None:
            raise sheet.error("There is no score. Fill it in, or delete the row if it has no record.", row)
        reward = Reward(arms[labels], points[datapoint], score, cost, latency or 0.0, cost or 0.0)
        if (kept := cells.setdefault((reward.arm, reward.point), reward)) is not reward and kept != reward:
            first = next(i for i in range(row) if (combinations[i], datapoints[i]) == (labels, datapoint))
            raise sheet.error(
                f"This combination has another result for the datapoint {brief(datapoint)} on {sheet.place(first)}. "
                "Keep one, or give the repeat a datapoint of its own.",
                row,
            )
    return Table(space, len(points), cells, tuple(points))


def _roles(sheet: Sheet, found: dict[str, int | None]) -> dict[str, int]:
    others = {position: name for position, name in sheet.names.items() if position not in found.values()}
    anchor = found["datapoint"]
    before = {position: name for position, name in others.items() if anchor is not None and position < anchor}
    for column in ("datapoint", *_UNITS):
        if found[column] is None:
            # A cost under another name would pass for unknown, so even an optional column gets its suggestion.
            near = nearest(column, [name for position, name in others.items() if position not in before])
            if near or column in ("datapoint", "score"):
                hint = f"Did you mean it by {near!r}? Rename that." if near else f"The header reads {sheet.listed()}."
                raise sheet.error(f"There is no column {column!r}. {hint}")
    if anchor is None or not (chosen := before or others):
        raise sheet.error("There is no role. Before 'datapoint', add a column for each, with the model's name.")
    if len(set(chosen.values())) < len(chosen):
        raise sheet.error(f"Two roles have the same name. The header reads {sheet.listed()}.")
    recased = not sheet.names[anchor].islower() and len({name.lower() for name in chosen.values()}) == len(chosen)
    return {_unguarded(name.lower() if recased else name): position for position, name in chosen.items()}


def _texts(sheet: Sheet, position: int | None, name: str) -> list[str]:
    cells = sheet.column(position)
    for row, cell in enumerate(cells):
        if cell is None or cell == "":
            raise sheet.error(f"There is no value for {brief(name)}. Fill it in, or delete the row.", row)
    return [_unguarded(str(cell)) for cell in cells]


def _unguarded(text: str) -> str:
    return text[1:] if _GUARDED.match(text) else text


def _distinct(names: dict[str, list[str]], datapoints: list[str]) -> int:
    return len(set(zip(*names.values(), datapoints, strict=True)))


def _figures(sheet: Sheet, found: dict[str, int | None]) -> list[tuple[float | None, ...]]:
    """Each row's score, cost and latency. One decimal mark holds for the file, which settles `1,829`."""
    columns = {name: [_bare(cell, name) for cell in sheet.column(found[name])] for name in _UNITS}
    commas = [cell for cells in columns.values() for cell in cells if "," in cell]
    comma = any(readings(cell.removesuffix("%")).needs_comma for cell in commas) or (sheet.semicolons and bool(commas))
    figures = ([_figure(sheet, name, cell, row, comma) for row, cell in enumerate(columns[name])] for name in columns)
    return list(zip(*figures, strict=True))


def _bare(cell: object, name: str) -> str:
    """A cell less its unit. A `%` stays, since it changes the value."""
    text = "" if cell is None else str(cell)
    if _PLAIN.fullmatch(text):
        return text
    for unit in _UNITS[name]:
        if (bare := text.lower().removeprefix(unit).removesuffix(unit).strip()) and bare != text.lower():
            return bare + "%" if unit == "%" else bare
    return _unguarded(text)


def _figure(sheet: Sheet, name: str, text: str, row: int, comma: bool) -> float | None:
    if not text:
        return None
    if not comma and _PLAIN.fullmatch(text):
        return float(text)
    numeral = text.removesuffix("%") if name == "score" else text
    if (number := readings(numeral)).ambiguous and comma != ("," in text):
        raise sheet.error(f"The {name} {ambiguity(numeral)}", row)
    value = number.value(prefer_comma=comma)
    if value is None or not math.isfinite(value) or (value < 0 and name != "score"):
        wanted = "a number" if name == "score" else "a number of at least 0, or empty if it is unknown"
        raise sheet.error(f"The {name} must be {wanted}, not {brief(text)}.", row)
    return float(value if numeral == text else value / 100)
