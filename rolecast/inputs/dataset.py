"""From a file to (input, expected) pairs: which columns they are, and whether every row has them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.sheet import Sheet, read_sheet
from rolecast.inputs.text import brief, fold, nearest

# Folded names, the surest first: beside `expected`, an `output` is what some model once said.
_GUESSES = {
    "input": ["input inputs question questions prompt query problem instruction text sentence messages", "task q"],
    "expected": [
        "expected expectedoutput expectedanswer correctanswer referenceanswer groundtruth gold goldanswer ideal",
        "answer answers target label reference",
        "output outputs response completion solution a",
    ],
}
_PART_OF_INPUT = frozenset({"context", "contexts", "passage", "document", "choices", "options", "b", "optionb"})
_BOOKKEEPING = frozenset({"id", "idx", "index", "no", "#", "unnamed0", "note", "notes", "comment", "remarks", "source"})


def load_dataset(
    path: str | os.PathLike[str], input: str | Sequence[str] | None = None, expected: str | Sequence[str] | None = None
) -> list[tuple[Any, Any]]:
    """Read (input, expected) pairs from CSV, TSV, JSON, JSON Lines or xlsx.

    `input` and `expected` name columns, in any letter case, and are guessed where only one column fits. A list of
    names gives a dict with those keys, and `expected=[]` gives `None`, for a dataset with no answers. Cells are
    text, so `007` stays `007`; JSON keeps its types. A file that could be read in two ways, or a row that lacks its
    input or answer, raises a `ConfigError` with the line.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"load_dataset takes the path of a file, not {brief(path)}.")
    given = {"input": input, "expected": expected}
    named = {side: _names(side, value) for side, value in given.items() if value is not None}
    sought = [name for side in given for name in named.get(side, " ".join(_GUESSES[side]).split())]
    sheet = read_sheet(Path(path).expanduser(), sought)
    columns = {side: [_named(sheet, name) for name in names] for side, names in named.items()}
    if shared := set(columns.get("input", ())) & set(columns.get("expected", ())):
        raise sheet.error(f"{brief(sheet.names[min(shared)])} is both input and expected, which gives the answer away.")
    for guess in (_by_name, _left_over):
        for side in given:
            if side not in columns and (position := guess(sheet, side, columns)) is not None:
                columns[side] = [position]
    if absent := [side for side in given if side not in columns]:
        example = " and ".join(f'{side}="NAME"' for side in absent)
        raise sheet.error(
            f"It is not clear which column to take as {' and which as '.join(absent)}. The header reads "
            f"{sheet.listed()}. Give {example}, or head the columns input and expected."
        )
    inputs, answers = (
        _values(sheet, side, columns[side], None if isinstance(value, str) else named.get(side))
        for side, value in given.items()
    )
    return list(zip(inputs, answers, strict=True))


def _names(side: str, value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(isinstance(n, str) for n in names) and (names or side == "expected"):
        return list(names)
    raise ConfigError(f"{side} must be a column's name or a list of names, not {brief(value)}.")


def _named(sheet: Sheet, name: str) -> int:
    if (position := sheet.find(name)) is None:
        hint = f" Did you mean {near!r}?" if (near := nearest(name, sheet.names.values())) else ""
        raise sheet.error(f"There is no column {brief(name)}.{hint} The header reads {sheet.listed()}.")
    return position


def _free(sheet: Sheet, columns: dict[str, list[int]]) -> dict[int, str]:
    taken = {position for positions in columns.values() for position in positions}
    return {position: fold(name) for position, name in sheet.names.items() if position not in taken}


def _by_name(sheet: Sheet, side: str, columns: dict[str, list[int]]) -> int | None:
    free = _free(sheet, columns)
    for names in map(str.split, _GUESSES[side]):
        if found := [position for position, name in free.items() if name in names]:
            if side == "input":  # a question without its context would waste the whole search
                found += [position for position, name in free.items() if name in _PART_OF_INPUT]
            if len(found) == 1:
                return found[0]
            rivals = [sheet.names[position] for position in found[:10]]
            several = f", or {side}={rivals} for a dict of them" if len(set(rivals)) == len(rivals) else ""
            raise sheet.error(
                f"The columns {', '.join(map(repr, rivals))} could each be the {side} column. "
                f"Give {side}={rivals[0]!r} for one{several}."
            )
    return None


def _left_over(sheet: Sheet, side: str, columns: dict[str, list[int]]) -> int | None:
    free = [position for position, name in _free(sheet, columns).items() if name not in _BOOKKEEPING]
    return free[0] if len(free) == 1 and any(columns.values()) else None


def _values(sheet: Sheet, side: str, positions: list[int], keys: list[str] | None) -> list[Any]:
    """One column's cells, or with `keys` a dict for each row."""
    if not positions:
        return [None] * len(sheet.rows)
    rows = list(zip(*(_with_points(sheet, sheet.column(position)) for position in positions), strict=True))
    for row, cells in enumerate(rows):
        # Only JSON can say that the right answer is the empty text.
        if all(cell is None or (cell == "" and side == "input") for cell in cells):
            names = ", ".join(brief(sheet.names[position]) for position in positions)
            raise sheet.error(f"There is no value for {names}. Fill it in, or delete the {sheet.unit}.", row)
    if keys is None:
        return [cell for (cell,) in rows]
    empty = None if sheet.header is None else ""
    return [{key: empty if cell is None else cell for key, cell in zip(keys, cells, strict=True)} for cells in rows]


def _with_points(sheet: Sheet, cells: list[Any]) -> list[Any]:
    """A column of numbers with decimal commas, as a spreadsheet elsewhere would have saved it.

    Spreadsheets separate by semicolons just where the comma is the decimal mark. In other files, `1,3` may as well
    be two labels, so it stays as it is.
    """
    if not sheet.semicolons or not any(cell and "," in cell for cell in cells):
        return cells
    numbers = {row: readings(cell) for row, cell in enumerate(cells) if cell is not None}
    if any(number.comma is None for number in numbers.values()):
        return cells
    if not any(number.needs_comma for number in numbers.values()):
        row = next(row for row in numbers if "," in cells[row])
        raise sheet.error(ambiguity(cells[row]), row)
    return [cell if cell is None or cell.isdigit() else f"{numbers[row].comma:f}" for row, cell in enumerate(cells)]
