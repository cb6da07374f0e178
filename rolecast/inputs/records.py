"""Finds the records in JSON or JSON Lines, in the shapes that people and dataframe libraries write."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import MAX_ROWS, brief, check_nesting, too_deep, too_long

_SPACE = re.compile(r"[\s\ufeff]*")  # files joined end to end keep their byte-order marks
_GAP = re.compile(r"[\s,]*")


def read_records(text: str, path: Path) -> tuple[str, list[tuple[int, Any]]]:
    """What a record's number counts, `line` or `record`, and each record with its number."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n{") > MAX_ROWS:  # spares parsing them all to find out
        raise too_long(path)
    values = _values(text, path)
    check_nesting([value for _, value in values], path)
    top = values[0][1]
    is_one_record = isinstance(top, dict) or is_conversation(top)
    by_line = len(values) > 1 or (is_one_record and path.suffix.lower() in (".jsonl", ".ndjson"))
    if by_line or (records := _unwrapped(top, path)) is None:
        return "line", values
    if len(records) > MAX_ROWS:
        raise too_long(path)
    if isinstance(top, list) and len(set(lines := _lines_of_items(text, len(top)))) == len(top):
        return "line", list(zip(lines, records, strict=True))
    return "record", list(enumerate(records, 1))


def is_conversation(value: object) -> bool:
    """Whether `value` is a list of chat messages."""
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    has_speaker = "role" in value[0] or value[0].get("type") in ("human", "system")  # as LangChain names it
    return "parts" in value[0] or (has_speaker and "content" in value[0])


def _lines_of_items(text: str, count: int) -> list[int]:
    """Where each item of a valid array starts."""
    decoder = json.JSONDecoder(strict=False)
    lines: list[int] = []
    line, start, end = 1, 0, text.index("[") + 1
    while len(lines) < count and (gap := _GAP.match(text, end)):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        lines.append(line)
        _, end = decoder.raw_decode(text, start)
    return lines


def _values(text: str, path: Path) -> list[tuple[int, Any]]:
    """Each top-level value and its line. JSON has one, and JSON Lines many."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_constant, strict=False)
    values: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise too_deep(path) from None
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            if values and error.lineno > line:
                place = f"line {line}"  # a record that was cut short is noticed only on the next line
            raise ConfigError(
                f"{path}, {place}: this is not valid JSON ({error.msg.removesuffix(' at')}). JSON takes double "
                "quotes, no comments, no comma after a last item, and a point in decimals."
            ) from None
        except ValueError as error:
            raise ConfigError(f"{path}, in the value from line {line}: {error}") from None
        values.append((line, value))
        if len(values) > MAX_ROWS:
            raise too_long(path)
    if not values:
        raise ConfigError(f"{path} is empty.")
    return values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"an object has the key {brief(key)} twice. Keep one.")
            seen.add(key)
    return record


def _constant(name: str) -> float | None:
    return None if name == "NaN" else float(name)  # NaN is how a dataframe writes an empty cell


def _unwrapped(value: Any, path: Path) -> list[Any] | None:
    """The records inside a file's one value, or `None` if it is itself a record."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    parts = list(value.values())
    if isinstance(value.get("columns"), list) and _holds(value.get("data"), list):
        if all(len(row) == len(value["columns"]) for row in value["data"]):
            return [dict(zip(map(str, value["columns"]), row, strict=True)) for row in value["data"]]
        raise ConfigError(f"{path}: each row of 'data' must have one value for each of 'columns'.")
    lists = [key for key, part in value.items() if _holds(part, dict)]
    if len(lists) == 1 and not (_holds(parts, list) and len(parts) > 1 and len(set(map(len, parts))) == 1):
        return list(value[lists[0]])
    if len(lists) == len(parts) > 1:
        raise ConfigError(f"{path} has several lists of records: {', '.join(map(brief, lists))}. Save one by itself.")
    if _holds(parts, list) and len(parts) > 1:
        if len(set(map(len, parts))) > 1:
            raise ConfigError(f"{path} has a list for each column, but their lengths differ. Make them equal.")
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if _holds(parts, dict):
        if parts[0] and all(key.isdigit() for key in parts[0]):  # by column, then by row number
            rows: dict[str, dict[str, Any]] = {}
            for column, cells in value.items():
                for number, cell in cells.items():
                    rows.setdefault(number, {})[column] = cell
            return list(rows.values())
        if len(parts) > 1 and parts[0].keys() == parts[1].keys():  # by id
            return parts
    return None


def _holds(value: object, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
