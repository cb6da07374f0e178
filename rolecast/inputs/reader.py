"""The one reader under datasets and tables: from a file of any format, or a frame, to a sheet."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rolecast.inputs import frames
from rolecast.inputs.grid import from_delimited, from_workbook
from rolecast.inputs.records import is_conversation, read_records
from rolecast.inputs.sheet import Sheet
from rolecast.inputs.text import MAX_DATA_BYTES, MAX_ROWS, brief, decode, fold, read_bytes, too_long
from rolecast.inputs.workbook import Workbook


def read_sheet(
    path: Path, sought: Collection[str] | None, *, encoding: str | None = None, alone: bool = False
) -> Sheet:
    """Read a file that has at least one row of data.

    `sought` are names that its header is likely to hold, or `None` if it has no header. With `alone`, one value is
    wanted of each row, so a row may be a bare value.
    """
    known = None if sought is None else {fold(name) for name in sought}
    data = read_bytes(path, MAX_DATA_BYTES)
    if data.startswith(b"PK\x03\x04"):
        sheet = from_workbook(Workbook(data, path), path, known)
    elif data.startswith(b"PAR1\x15"):
        sheet = _from_columns(frames.parquet_columns(data, path), path)
    elif _is_json(text := decode(data, path, encoding), path):
        sheet = _from_records(text, path, known or set(), alone)
    elif alone and path.suffix.lower() == ".txt" and _is_plain(text, known or set()):
        sheet = _from_plain(text, path)
    else:
        sheet = from_delimited(text, path, known)
    return _with_data(sheet)


def frame_sheet(frame: object) -> Sheet:
    """As `read_sheet`, for a data frame."""
    return _with_data(_from_columns(frames.frame_columns(frame), frames.FRAME))


def _with_data(sheet: Sheet) -> Sheet:
    if not sheet.rows:
        raise sheet.error("No data follows the header." if sheet.header else "There are no rows of data.")
    return sheet


def _from_columns(columns: dict[str, list[Any]], path: Path | str) -> Sheet:
    """Rows are counted from 0, as the frame libraries count them."""
    sheet = Sheet(path, dict(enumerate(columns)), [], [], "row")
    for number, cells in enumerate(zip(*columns.values(), strict=True)):
        if row := {position: _composed(cell) for position, cell in enumerate(cells) if cell is not None}:
            sheet.rows.append(row)
            sheet.numbers.append(number)
    return sheet


def _composed(value: Any) -> Any:
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _is_plain(text: str, known: set[str]) -> bool:
    """Whether text is no table. Excel saves tables as .txt too, with tabs."""
    first = re.split(r"[\r\n]", text.lstrip()[:10_000])[0]
    return "\t" not in first and fold(first) not in known and len(known & set(map(fold, re.split("[,;|]", first)))) < 2


def _from_plain(text: str, path: Path) -> Sheet:
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + 1:
        raise too_long(path)
    lines = {number: bare for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if (bare := line.strip())}
    return Sheet(path, {0: "input"}, [{0: _composed(line)} for line in lines.values()], list(lines))


def _is_json(text: str, path: Path) -> bool:
    named = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return named or re.match(r'\s*+(\{\s*+"|\[\s*+[\[{])', text) is not None


def _from_records(text: str, path: Path, known: set[str], alone: bool) -> Sheet:
    unit, records = read_records(text, path)
    header = ["input", "expected"]
    if records and isinstance(top := records[0][1], list) and sum(fold(str(cell)) in known for cell in top) > 1:
        header = [str(cell) for cell in records.pop(0)[1]]
        alone = False
    positions: dict[str, int] = {}
    folded: dict[str, int] = {}
    sheet = Sheet(path, {}, [], [number for number, _ in records], unit)
    for index, (_, record) in enumerate(records):
        if is_conversation(record) or (alone and not isinstance(record, dict)):
            record = {"input": record}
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
            row[positions[key]] = _composed(value)
        sheet.rows.append(row)
    return sheet
