"""Streams the records of a log: JSON Lines, JSON, CSV or Parquet, gzipped or not, in one file or a folder of them."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, TextIO

from rolecast.core.errors import ConfigError
from rolecast.inputs import delimited, frames
from rolecast.inputs.records import is_conversation
from rolecast.inputs.text import encoding_of, too_deep, unreadable

MAX_RECORD_CHARS = 32 * 2**20
BROKEN = object()
"""Stands for a line that is not valid JSON, as the last one is when its writer was killed."""

_HEAD_BYTES = 2**16
_BATCH_ROWS = 64
_HEADER_WITHIN = 20
_NAMES = re.compile(r'[ "]*+\w[\w .]{0,60}"? *+[,;\t][ "]*+\w')
_PADDING = " \t\r\n\ufeff\x1a\x00"
_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".log"}
_OPENING = re.compile(rb'\x1f\x8b|PAR1|(\xef\xbb\xbf)?\s*+[\[{]\s*+["\[{]')  # of gzip, Parquet or JSON
# An API's page, or a collector's batch, keeps its records under one of these keys.
_PAGES = ("data", "runs", "observations", "traces", "logs", "resourceSpans", "batches")
_PAGE = re.compile(rf'\s*+\{{[^\[]{{0,2000}}?"({"|".join(_PAGES)})"\s*+:\s*+\[')
_SPANS = ".scopeSpans.item.spans.item"


def records(path: Path, encoding: str | None = None) -> Generator[Any]:
    """Each record in turn, with no more than one in memory. Raises a `ConfigError` if a file cannot be read."""
    for file in files_in(path):
        try:
            yield from _records(file, encoding)
        except RecursionError:
            raise too_deep(file) from None
        except UnicodeDecodeError as error:
            raise ConfigError(
                f"{file} is not valid {error.encoding.upper()}. Name its encoding with encoding=."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise ConfigError(f"{file} is a damaged gzip file. Copy or export it again.") from None
        except OSError as error:
            raise unreadable(file, error) from None


def files_in(path: Path) -> list[Path]:
    """The file itself, or those in a folder that are named as a log is or begin as one does."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.is_file() and _may_be_log(file))


def _may_be_log(file: Path) -> bool:
    if file.name.startswith("."):
        return False
    if _SUFFIXES & {suffix.lower() for suffix in file.suffixes}:
        return True
    try:
        with file.open("rb") as stored:  # a rotated file, or an object from a bucket, may have any name
            return _OPENING.match(stored.peek()) is not None
    except OSError as error:
        raise unreadable(file, error) from None


def _records(path: Path, encoding: str | None) -> Iterator[Any]:
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is not a plain file. A log is read more than once, so save it to a file first.")
    with path.open("rb") as stored:
        file: Any = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if head.startswith(b"PAR1"):
            yield from frames.parquet_rows(file, path, _BATCH_ROWS)
            return
        with io.TextIOWrapper(file, encoding_of(head, path, encoding), newline="") as text:
            opening = text.read(_HEAD_BYTES).lstrip("\ufeff")
            text.seek(0)
            if not re.search(r'^\s*+[\[{]\s*+["\[{\]}]', opening, re.MULTILINE) or re.match(r'"?\w+"?[,;\t]', opening):
                yield from _rows(text, path)
            elif _is_one_document(text):
                yield from _items(text, opening, path)
            else:
                yield from _lines(text, path)


def _is_one_document(text: TextIO) -> bool:
    """Whether the JSON is indented, or is one line that is too long to parse whole."""
    lines = (line for raw in iter(lambda: text.readline(MAX_RECORD_CHARS // 4), "") if (line := raw.strip(_PADDING)))
    first = next(lines, "")
    text.seek(0)
    if len(first) > MAX_RECORD_CHARS // 5:
        return first.startswith("[") or _PAGE.match(first) is not None
    return first.startswith(("[", "{")) and first.endswith(("[", "{", ",")) and _parsed(first) is BROKEN


def _parsed(line: str) -> Any:
    try:
        return json.loads(line, strict=False)
    except ValueError:
        return BROKEN


def _bounded_lines(text: TextIO, path: Path) -> Iterator[str]:
    while line := text.readline(MAX_RECORD_CHARS + 1):
        if len(line) > MAX_RECORD_CHARS:
            raise _too_large(path)
        yield line


def _lines(text: TextIO, path: Path) -> Iterator[Any]:
    for raw in _bounded_lines(text, path):
        if (line := raw.strip(_PADDING)) and not line.startswith(("```", "#", "//")):
            yield from _unpacked(_parsed(line.removesuffix(",")))


def _unpacked(value: Any) -> Iterator[Any]:
    """The records in a list or a page of them, or else the value itself."""
    if isinstance(value, list) and not is_conversation(value):
        for item in value:
            yield from _unpacked(item)
    elif isinstance(value, dict) and "id" not in value and (key := next(filter(value.get, _PAGES), None)):
        if key in ("resourceSpans", "batches"):
            scopes = (scope for resource in _dicts(value[key]) for scope in _dicts(resource.get("scopeSpans")))
            yield from (span for scope in scopes for span in _dicts(scope.get("spans")))
        else:
            yield from _dicts(value[key]) or [value]
    else:
        yield value


def _dicts(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


class _Metered:
    """Hands ijson the text as UTF-8, and stops it inside a record that is over the limit."""

    def __init__(self, text: TextIO, path: Path) -> None:
        self._text, self._path = text, path
        self.in_record = 0

    def read(self, size: int) -> bytes:
        if self.in_record > MAX_RECORD_CHARS:
            raise _too_large(self._path)
        self.in_record += size
        return self._text.read(size).lstrip("\ufeff").removesuffix("\x1a").encode()


def _items(text: TextIO, opening: str, path: Path) -> Iterator[Any]:
    import ijson  # type: ignore[import-untyped]

    if page := _PAGE.match(opening):
        prefix = f"{page[1]}.item{_SPANS * (page[1] in ('resourceSpans', 'batches'))}"
    else:
        is_list = opening.lstrip().startswith("[") and not re.match(r'\s*+\[\s*+\{\s*+"(role|content)"', opening)
        prefix = "item" if is_list else ""
    source = _Metered(text, path)
    try:
        for item in ijson.items(source, prefix, multiple_values=True, use_float=True):
            source.in_record = 0
            yield from _unpacked(item)
    except ijson.JSONError as error:
        cause = (error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)).split("\n")
        raise ConfigError(f"{path} is not valid JSON, or is cut short ({cause[0]}). Export it again.") from None


def _rows(text: TextIO, path: Path) -> Iterator[dict[str, Any]]:
    lines = (line.lstrip("\ufeff") for line in _bounded_lines(text, path) if not line.startswith("```"))
    # The header is the first line with several names. A title or a spreadsheet's `sep=` may stand above it.
    header = next((line for line in itertools.islice(lines, _HEADER_WITHIN) if _NAMES.match(line)), "")
    separator = max(",;\t", key=header.count)
    names = [_field(name) for name in next(csv.reader([header], delimiter=separator, skipinitialspace=True), ())]
    rows = csv.DictReader(lines if names else (), names, delimiter=separator, strict=True, skipinitialspace=True)
    while True:
        try:
            with delimited.long_cells(MAX_RECORD_CHARS):
                row = next(rows, None)
        except csv.Error as error:
            raise ConfigError(
                f"{path}, line {rows.line_num + 1}: this is neither JSON nor valid CSV ({error})."
            ) from None
        if row is None:
            return
        # ClickHouse and PostgreSQL, from which the services export, write a null as \\N.
        yield {key: cell for key, cell in row.items() if key and cell and cell != "\\N"}


def _field(name: str) -> str:
    """A column's name as the service spells it, if someone has changed `trace_id` to `Trace Id` or `TRACE_ID`."""
    words = name.split()
    return "_".join(words).lower() if words[1:] or name.strip().isupper() or name.istitle() else name.strip()


def _too_large(path: Path) -> ConfigError:
    limit = MAX_RECORD_CHARS // 2**20
    return ConfigError(f"{path} has a record that is larger than the limit of {limit} MiB. Delete that record.")
