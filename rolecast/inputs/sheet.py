"""Named columns and numbered rows: what a file of any format is read into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import brief, fold
from rolecast.inputs.workbook import FailedFormula


@dataclass(frozen=True, slots=True)
class Sheet:
    """`names` are by position, and so are a row's cells; an empty cell is absent.

    `header` is the line of the names, and 0 in a file that has none. It is `None` where names come with the values, as
    in JSON and frames, and only there are cells other than text. `derived` are the columns added since the reading.
    """

    path: Path | str
    names: dict[int, str]
    rows: list[dict[int, Any]]
    numbers: list[int]
    unit: str = "line"
    header: int | None = None
    semicolons: bool = False
    derived: set[int] = field(default_factory=set)

    def find(self, name: str) -> int | None:
        """The position of the column of this name, however it is spelt."""
        found = [i for i, other in self.names.items() if fold(other) == fold(name)]
        if len(found) > 1 and len(found := [i for i in found if self.names[i] == name]) != 1:
            raise self.error(f"More than one column is named {brief(name)}. Rename all but one.")
        return found[0] if found else None

    def reach(self, name: str) -> int | None:
        """As `find`, and a name such as `metadata.lang` may also lead into a column whose cells are tables."""
        if (position := self.find(name)) is not None or "." not in name:
            return position
        top, *keys = name.split(".")
        if (position := self.find(top)) is None:
            return None
        cells = self.column(position)
        for key in keys:
            cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
        return self.add(name, cells) if any(cell is not None for cell in cells) else None

    def add(self, name: str, cells: Sequence[Any]) -> int:
        """The position of a new column."""
        position = max(self.names) + 1
        self.names[position] = name
        self.derived.add(position)
        for row, cell in zip(self.rows, cells, strict=True):
            row[position] = cell
        return position

    def column(self, position: int | None) -> list[Any]:
        """A column's cells, with `None` for an empty one. A column that is not there has only empty ones."""
        cells = [row.get(-1 if position is None else position) for row in self.rows]
        for row, cell in enumerate(cells):
            if isinstance(cell, FailedFormula):
                raise self.error(f"A cell shows the spreadsheet error {cell}. Correct its formula.", row)
        return cells

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def error(self, message: str, row: int | None = None) -> ConfigError:
        """An error at one of `rows`, or else at the header."""
        if row is not None:
            return ConfigError(f"{self.path}, {self.place(row)}: {message}")
        return ConfigError(f"{self.path}{f', {self.unit} {self.header}' if self.header else ''}: {message}")

    def listed(self) -> str:
        """The column names, for a message."""
        names = [name for position, name in self.names.items() if position not in self.derived]
        return ", ".join(map(brief, names[:20])) + (", ..." if len(names) > 20 else "")
