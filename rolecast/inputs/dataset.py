"""From a file or a frame to datapoints, each with all that it needs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError
from rolecast.inputs.columns import Column, checked_columns, choose_columns, is_header, sought_names
from rolecast.inputs.conversations import find_log
from rolecast.inputs.frames import is_frame
from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.reader import frame_sheet, read_sheet
from rolecast.inputs.sheet import Sheet
from rolecast.inputs.text import brief, one_spelling

Columns = Column | Sequence[Column] | None

# How promptfoo writes a check in its __expected columns: contains:Paris, similar(0.8):Paris, is-json.
_CHECK = re.compile(r"(?!https?:)[a-z][a-z-]*+(?:\([\d.]+\))?:|(?:not-)?(?:is|contains)-[a-z-]+\Z")


def read_dataset(
    path: str | os.PathLike[str] | Any, input: Columns, expected: Columns, tags: Columns, encoding: str | None
) -> list[tuple[Any, Any]]:
    """As `rolecast.load_dataset`, for any file or frame that has one datapoint in each row."""
    given = {"input": input, "expected": expected, "tags": tags}
    asked = {side: checked_columns(side, value) for side, value in given.items() if value is not None}
    sought = sought_names(asked)
    if is_frame(path):
        sheet = frame_sheet(path)
    elif isinstance(path, str | os.PathLike):
        alone = asked.get("expected") == [] and not isinstance(input, str | list | tuple)
        sheet = read_sheet(Path(path).expanduser(), sought, encoding=encoding, alone=alone)
    else:
        raise ConfigError(f"A dataset is read from the path of a file, or from a data frame, not {brief(path)}.")
    columns = choose_columns(sheet, asked, find_log(sheet))
    if sheet.header == 0 and sought is None and len(sheet.rows) > 1 and is_header(sheet, columns):
        del sheet.rows[0], sheet.numbers[0]
    keys = {side: asked[side] if isinstance(value, list | tuple) else None for side, value in given.items()}
    inputs = _values(sheet, "input", columns["input"], keys["input"])
    answers = _values(sheet, "expected", columns["expected"], keys["expected"])
    if not asked.get("tags"):
        return list(zip(inputs, answers, strict=True))
    return list(map(Datapoint, inputs, answers, _tags(sheet, columns["tags"], asked["tags"])))


def _values(sheet: Sheet, side: str, positions: list[int], keys: list[Column] | None) -> list[Any]:
    """One column's cells, or with `keys` a dict for each row."""
    if not positions:
        return [None] * len(sheet.rows)
    rows = list(zip(*(_with_points(sheet, sheet.column(position)) for position in positions), strict=True))
    for row, cells in enumerate(rows):
        # Only JSON can say that the right answer is the empty text.
        if all(cell is None or (side == "input" and isinstance(cell, str) and not cell) for cell in cells):
            names = ", ".join(brief(sheet.names[position]) for position in positions)
            raise sheet.error(f"There is no value for {names}. Fill it in, or delete the {sheet.unit}.", row)
    if keys is None:
        _refuse_checks(sheet, positions[0])
        return [cell for (cell,) in rows]
    empty = None if sheet.header is None else ""
    return [{key: empty if cell is None else cell for key, cell in zip(keys, cells, strict=True)} for cells in rows]


def _refuse_checks(sheet: Sheet, position: int) -> None:
    name = sheet.names[position]
    for row, cell in enumerate(sheet.column(position)) if name.lower().startswith("__expected") else ():
        if isinstance(cell, str) and _CHECK.match(cell):
            raise sheet.error(
                f"{brief(cell)} in {name} is a promptfoo assertion, and would be graded as that whole text. Keep the "
                "answer alone, and choose a scorer such as contains. For an eval_fn that reads assertions, give "
                f"expected=[{name!r}].",
                row,
            )


def _tags(sheet: Sheet, positions: list[int], names: list[Column]) -> list[dict[str, str]]:
    """Each row's tags. An empty cell gives none, and a cell that is a table gives each of its own."""
    by_tag: dict[str, dict[int, str]] = {}
    for position, name in zip(positions, names, strict=True):
        for row, cell in enumerate(sheet.column(position)):
            for tag, value in cell.items() if isinstance(cell, dict) else [(name, cell)]:
                if isinstance(value, list | dict):
                    raise sheet.error(f"The tag {brief(tag)} must be one value, not {brief(value)}.", row)
                if value is not None and (text := str(value).strip()):
                    by_tag.setdefault(str(tag), {})[row] = text
    tags: list[dict[str, str]] = [{} for _ in sheet.rows]
    for tag, values in by_tag.items():
        for row, text in zip(values, one_spelling(list(values.values())), strict=True):  # DE and de are one slice
            tags[row][tag] = text
    return tags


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
