"""From rows of text cells, in CSV or a workbook, to a sheet.

It is told which column names to look for, and they settle the separator, the worksheet and the row of the header.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rolecast.core.errors import ConfigError
from rolecast.inputs import delimited
from rolecast.inputs.delimited import Line
from rolecast.inputs.numerals import readings
from rolecast.inputs.sheet import Sheet
from rolecast.inputs.text import MAX_ROWS, brief, fold, too_long
from rolecast.inputs.workbook import FailedFormula, Workbook

_HEADER_WITHIN = 50
_LONGEST_NAME = 200
# The last is a number too wide for its column. Spreadsheets translate the others.
_FORMULA_ERROR = re.compile(
    r"#(?:N/A|N/[BD]|NV|Н/Д|GETTING_DATA|¡?(?:DIV/0|DEEL/0|ДЕЛ/0|VALUE|VALOR|VALORE|VALEUR|WERT|WAARDE|ЗНАЧ|REF|RIF|BEZUG"
    r"|NUM|NÚM|ZAHL|NOMBRE|NULL|SPILL|CALC|FIELD|ERROR)!|¿?(?:NAME|NOM|NOME|NOMBRE|NAAM)\?|#{6,})|Err:5\d\d"
)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class _Header(NamedTuple):
    """A guess at the header: its known names, the rows of its length, its filled cells, and its place."""

    known: int
    fitting: int
    width: int
    row: int


def from_delimited(text: str, path: Path, known: set[str] | None) -> Sheet:
    text, separators = delimited.separators(text)
    if re.fullmatch(r'[\s,;|"]*', text):
        raise ConfigError(f"{path} is empty.")
    if '"' not in text and text.count("\n") > MAX_ROWS + _HEADER_WITHIN:  # with no quotes, each line is a row
        raise too_long(path)
    tops = {separator: delimited.first_lines(text, separator, _HEADER_WITHIN) for separator in separators}
    if not all(tops.values()):
        raise ConfigError(f"{path} is empty.")
    if known is None:
        return _without_header(text, path, tops)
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


def _without_header(text: str, path: Path, tops: dict[str, list[Line]]) -> Sheet:
    """With no names to go by, the separator is the one that splits the rows evenly."""
    even = [s for s, top in tops.items() if len(top[0][1]) > 1 and len({len(cells) for _, cells in top}) == 1]
    even = (
        ["\t"] if "\t" in even else [s for s in even if delimited.is_well_quoted(text, s, _HEADER_WITHIN)] or even[:1]
    )
    if len(even) > 1:
        raise ConfigError(
            f"{path}: the cells could be separated by {' or '.join(map(repr, even))}. "
            f"Add a header, or a first line that reads sep={even[-1]}"
        )
    separator = even[0] if even else max(tops, key=lambda s: sum(len(cells) > 1 for _, cells in tops[s]))
    lines = delimited.all_lines(text, separator, path, MAX_ROWS + 1)
    for number, cells in lines:
        if len(cells) != len(lines[0][1]):
            raise ConfigError(
                f"{path}, line {number}: the row has {len(cells)} cells, and the first has {len(lines[0][1])}. "
                f"With no header, each row must have as many. Put quotes around a value that holds {separator!r}, and "
                "delete any title."
            )
    return _from_lines(_numbered(lines), path, "line", semicolons=separator == ";")


def _numbered(lines: list[Line]) -> list[Line]:
    """`lines` under a header of their own, on line 0."""
    return [(0, [f"column {position}" for position in range(max(len(cells) for _, cells in lines))]), *lines]


def from_workbook(book: Workbook, path: Path, known: set[str] | None) -> Sheet:
    headers = {title: _find_header(book.rows(title, _HEADER_WITHIN), known or set()) for title in book.titles}
    if not (ranks := {title: min(header.known, 2) for title, header in headers.items() if header.width}):
        raise ConfigError(f"{path} is empty.")
    most = max(ranks.values())
    titles = [title for title, rank in ranks.items() if rank == most]
    if (most or known is None) and len(titles) > 1:
        raise ConfigError(
            f"{path}: the sheets {', '.join(map(brief, titles))} could each be the data. "
            "Hide all but one, or save that one as CSV."
        )
    title = max(titles, key=lambda title: headers[title].width)
    lines = book.rows(title, MAX_ROWS)
    return _from_lines(_numbered(lines) if known is None else lines[headers[title].row :], path, "row")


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
        bare = cell.strip()
        if isinstance(cell, FailedFormula) or (bare.startswith(("#", "Err:")) and _FORMULA_ERROR.fullmatch(bare)):
            row[position] = FailedFormula(bare)
        elif bare:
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
