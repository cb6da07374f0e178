"""Splits CSV and TSV text into rows of cells. Which separator is right is for the caller to judge."""

from __future__ import annotations

import csv
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import MAX_DATA_BYTES

Line = tuple[int, list[str]]

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_HINT = re.compile(r'"?sep=([^\w"\r\n])"?[ ,;\t]*(?=[\r\n])', re.IGNORECASE)
_FIELD_LIMIT = threading.Lock()


def separators(text: str) -> tuple[str, str]:
    """The text less Excel's `sep=;` line, and the separators that it may have."""
    hint = _HINT.match(text)
    return (text[hint.end() :], hint[1]) if hint else (text, ",;\t|")


def first_lines(text: str, separator: str, count: int) -> list[Line]:
    """Up to `count` rows that are not blank, read with no complaint about quotes."""
    lines: list[Line] = []
    with long_cells(), suppress(csv.Error):
        lines.extend(islice(_split(text, separator, strict=False), count))
    return lines


def is_well_quoted(text: str, separator: str, count: int) -> bool:
    """Whether the quotes of the first `count` rows close where `separator` ends a cell."""
    with long_cells(), suppress(csv.Error):
        return bool(list(islice(_split(text, separator, strict=True), count)))
    return False


def from_line(text: str, number: int) -> str:
    """`text` with the lines before `number` emptied, so that a title need not be valid CSV."""
    return "\n" * (number - 1) + text[sum(len(line[0]) for line in islice(_LINE.finditer(text), number - 1)) :]


def all_lines(text: str, separator: str, path: Path, most: int) -> list[Line]:
    """Up to `most` rows that are not blank, each with the number of the line on which it starts."""
    with long_cells():
        try:
            return list(islice(_split(text, separator, strict=True), most))
        except csv.Error as error:
            line = error.args[0]
        with suppress(csv.Error):
            return list(islice(_split(_unpadded(text, separator), separator, strict=True), most))
        if separator == "\t":  # many programs write tabs with no quoting, and then a quote is only a character
            lines = list(islice(_split(text, separator, strict=True, quoted=False), most))
            if len({len(cells) for _, cells in lines if len(cells) > 1}) == 1 and len(lines[-1][1]) > 1:
                return lines
    raise ConfigError(
        f"{path}, line {line}: a cell opens with a quote that does not close at the cell's end. "
        'Put the whole cell in quotes, and write each quote inside it as "".'
    )


def _unpadded(text: str, separator: str) -> str:
    """`text` without the spaces that people type after a cell's closing quote, which the csv module refuses."""
    edge = rf"{re.escape(separator)}\r\n"
    return re.sub(rf'(?<![^{edge}])( *+"(?:[^"]++|"")*+") *+(?![^{edge}])', r"\1", text)


def _split(text: str, separator: str, *, strict: bool, quoted: bool = True) -> Iterator[Line]:
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)),
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    start = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        raise csv.Error(start) from None


@contextmanager
def long_cells(most: int = MAX_DATA_BYTES) -> Iterator[None]:
    """The csv module's limit on a cell belongs to the whole process, so the host gets its own back."""
    with _FIELD_LIMIT:
        before = csv.field_size_limit(max(most, csv.field_size_limit()))
        try:
            yield
        finally:
            csv.field_size_limit(before)
