"""The one reader under datasets and tables: from a file of any format to named columns and numbered rows.

It is told which column names to look for, and they settle the separator, the worksheet and the row of the header.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rolecast.core.errors import ConfigError
from rolecast.inputs import delimited
from rolecast.inputs.delimited import Line
from rolecast.inputs.numerals import readings
from rolecast.inputs.records import read_records
from rolecast.inputs.text import MAX_DATA_BYTES, MAX_ROWS, brief, decode, fold, read_bytes, too_long
from rolecast.inputs.workbook import FailedFormula, Workbook

_HEADER_WITHIN = 50
_LONGEST_NAME = 200
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Sheet:
    """`names` are by position, and so are a row's cells; an empty cell is absent. Only JSON gives other than text."""

    path: Path
    names: dict[int, str]
    rows: list[dict[int, Any]]
    numbers: list[int]
    unit: str = "line"
    header: int | None = None
    semicolons: bool = False

    def find(self, name: str) -> int | None:
        """The position of the column of this name, however it is spelt."""
        found = [i for i, other in self.names.items() if fold(other) == fold(name)]
        if len(found) > 1 and len(found := [i for i in found if self.names[i] == name]) != 1:
            raise self.error(f"More than one column is named {brief(name)}. Rename all but one.")
        return found[0] if found else None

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
        names = list(self.names.values())
        return ", ".join(map(brief, names[:20])) + (", ..." if len(names) > 20 else "")


class _Header(NamedTuple):
    """A guess at the header: its known names, the rows of its length, its filled cells, and its place."""

    known: int
    fitting: int
    width: int
    row: int


def read_sheet(path: Path, sought: Collection[str]) -> Sheet:
    """Read a file that has at least one row of data. `sought` are names that its header is likely to hold."""
    known = {fold(name) for name in sought}
    data = read_bytes(path, MAX_DATA_BYTES)
    if data.startswith(b"PK\x03\x04"):
        sheet = _from_workbook(Workbook(data, path), path, known)
    elif _is_json(text := decode(data, path), path):
        sheet = _from_records(text, path, known)
    else:
        sheet = _from_delimited(text, path, known)
    if not sheet.rows:
        raise sheet.error("There are no rows of data." if sheet.header is None else "No data follows the header.")
    return sheet


def _is_json(text: str, path: Path) -> bool:
    named = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return named or re.match(r'\s*+(\{\s*+"|\[\s*+[\[{])', text) is not None


def _from_delimited(text: str, path: Path, known: set[str]) -> Sheet:
    text, separators = delimited.separators(text)
    if re.fullmatch(r'[\s,;|"]*', text):
        raise ConfigError(f"{path} is empty.")
    if '"' not in text and text.count("\n") > MAX_ROWS + _HEADER_WITHIN:  # with no quotes, each line is a row
        raise too_long(path)
    tops = {separator: delimited.first_lines(text, separator, _HEADER_WITHIN) for separator in separators}
    headers = {separator: _find_header(top, known) for separator, top in tops.items()}
    # With no known name to go by, a separator that splits nothing would fit every row.
    separator = max(headers, key=lambda s: (headers[s].known, headers[s].width > 1, headers[s].fitting))
    text = delimited.from_line(text, tops[separator][headers[separator].row][0])
    lines = delimited.all_lines(text, separator, path, MAX_ROWS + 2)
    sheet = _from_lines(lines, path, "line", semicolons=separator == ";")
    last, width = max(sheet.names), len(lines[0][1])
    # A stray separator that pushed an empty last cell out of the row has moved the cells before it too.
    may_shift = any(last not in row for row in sheet.rows)
    lengths_vary = len({len(cells) for _, cells in lines[1:]}) > 1
    for number, cells in lines[1:]:
        if "".join(cells[last + 1 :]).strip() or (len(cells) > width and may_shift and lengths_vary):
            raise ConfigError(
                f"{path}, line {number}: the row has more cells than the header on line {sheet.header} has names. "
                f"Put quotes around a value that holds {separator!r}, or name the column."
            )
    return sheet


def _from_workbook(book: Workbook, path: Path, known: set[str]) -> Sheet:
    headers = {title: _find_header(book.rows(title, _HEADER_WITHIN), known) for title in book.titles}
    if not (ranks := {title: min(header.known, 2) for title, header in headers.items() if header.width}):
        raise ConfigError(f"{path} is empty.")
    most = max(ranks.values())
    titles = [title for title, rank in ranks.items() if rank == most]
    if most and len(titles) > 1:
        raise ConfigError(
            f"{path}: the sheets {', '.join(map(brief, titles))} could each be the data. "
            "Hide all but one, or save that one as CSV."
        )
    title = max(titles, key=lambda title: headers[title].width)
    return _from_lines(book.rows(title, MAX_ROWS)[headers[title].row :], path, "row")


def _find_header(lines: Sequence[Line], known: set[str]) -> _Header:
    """The row with the most known names, or with none, the first that is as wide as the data."""
    if not lines:
        return _Header(0, 0, 0, 0)
    widths = [sum(1 for cell in cells if cell.strip()) for _, cells in lines]
    usual = sorted(widths)[len(widths) // 2]
    counts = [len(known & {fold(c) for c in cells if len(c) < _LONGEST_NAME}) for _, cells in lines]
    first = next((i for i, (_, cells) in enumerate(lines) if widths[i] >= usual and not cells[0].startswith("# ")), 0)
    row = max(range(len(lines)), key=lambda i: (counts[i], widths[i], -i))
    # A lone known word further down is likelier a value, such as the label "question", unless a gap sets it off.
    after_gap = 0 < row < 5 and lines[row][0] > lines[row - 1][0] + 1 + "".join(lines[row - 1][1]).count("\n")
    if counts[row] < (1 if after_gap else 2):
        row = first
    below = lines[row:]
    return _Header(counts[row], sum(len(cells) == len(below[0][1]) for _, cells in below), widths[row], row)


def _from_lines(lines: list[Line], path: Path, unit: str, *, semicolons: bool = False) -> Sheet:
    if len(lines) > MAX_ROWS + 1:
        raise too_long(path)
    names = _filled(lines[0][1])
    rows, numbers = [], []
    for number, cells in lines[1:]:
        if (row := _filled(cells)) and row != names:  # files joined end to end repeat the header
            rows.append(row)
            numbers.append(number)
    if len(rows) > 2 and _ends_in_totals(rows):
        del rows[-1], numbers[-1]
    return Sheet(path, names, rows, numbers, unit, lines[0][0], semicolons)


def _filled(cells: list[str]) -> dict[int, Any]:
    row: dict[int, str] = {}
    for position, cell in enumerate(cells):
        if isinstance(cell, FailedFormula):
            row[position] = cell
        elif bare := cell.strip():
            # Space around a line is padding. In a block of text, such as code, it may matter.
            text = cell.replace("\r\n", "\n") if "\n" in bare else bare
            row[position] = text if text.isascii() else unicodedata.normalize("NFC", text).lstrip("\ufeff")
    return row


def _ends_in_totals(rows: list[dict[int, Any]]) -> bool:
    """Whether the last row is headed Total and holds the sum of a column."""
    (_, label), *cells = rows[-1].items()
    for position, cell in cells if _TOTAL.fullmatch(label) else ():
        for comma in (False, True):
            total = readings(cell).value(prefer_comma=comma)
            above = sum(readings(row.get(position, "")).value(prefer_comma=comma) or 0 for row in rows[:-1])
            if total and abs(total - above) <= abs(total) / 1000:
                return True
    return False


def _from_records(text: str, path: Path, known: set[str]) -> Sheet:
    unit, records = read_records(text, path)
    header = ["input", "expected"]
    if records and isinstance(top := records[0][1], list) and sum(fold(str(cell)) in known for cell in top) > 1:
        header = [str(cell) for cell in records.pop(0)[1]]
    positions: dict[str, int] = {}
    folded: dict[str, int] = {}
    sheet = Sheet(path, {}, [], [number for number, _ in records], unit)
    for index, (_, record) in enumerate(records):
        if isinstance(record, list) and len(record) == len(header):
            record = dict(zip(header, record, strict=True))
        if not isinstance(record, dict):
            raise sheet.error(f'{brief(record)} is not a record such as {{"input": ..., "expected": ...}}.', index)
        row: dict[int, Any] = {}
        for key, value in record.items():
            if key not in positions:
                # Another spelling of a key is the same column, unless one record has both.
                twin = folded.setdefault(fold(key), len(positions))
                positions[key] = len(positions) if twin in row else twin
                sheet.names.setdefault(positions[key], key)
            if positions[key] in row:
                raise sheet.error(f"The key {brief(key)} is given in two spellings. Keep one.", index)
            row[positions[key]] = unicodedata.normalize("NFC", value) if isinstance(value, str) else value
        sheet.rows.append(row)
    return sheet
