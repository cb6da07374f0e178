"""Reads the sheets of an xlsx workbook as rows of text."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import MAX_CELLS, MAX_DATA_BYTES

_EXCEL_ROWS = 2**20
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # how Excel writes a control character, such as a carriage return
_LITERAL = re.compile(r'"[^"]*"|\\.')


class FailedFormula(str):
    """A cell that shows an error such as #DIV/0!. It matters only in a column that is read."""


class Workbook:
    """The visible sheets, by title. Formulas give the value that was saved with them."""

    def __init__(self, data: bytes, path: Path) -> None:
        import openpyxl

        self._path = path
        with self._reading():
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_DATA_BYTES:
                    raise ConfigError(f"{path} unpacks to more than the limit of {MAX_DATA_BYTES // 2**20} MiB.")
                # Reading in pieces stops at the declared size, so a member that understates it fails its checksum.
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(damaged)
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            self._sheets: dict[str, Any] = {s.title: s for s in book.worksheets if s.sheet_state == "visible"}
        self.titles = list(self._sheets)

    def rows(self, title: str, most: int) -> list[tuple[int, list[str]]]:
        """Up to `most` rows that are not blank, each with its number."""
        with self._reading():
            return list(islice(self._filled(self._sheets[title]), most))

    def _filled(self, sheet: Any) -> Iterator[tuple[int, list[str]]]:
        sheet.reset_dimensions()  # some programs declare a size that cuts the data short
        count = 0
        for number, row in enumerate(islice(sheet.iter_rows(), _EXCEL_ROWS), 1):
            if (count := count + len(row)) > MAX_CELLS:
                raise ConfigError(f"{self._path} spans more than the limit of {MAX_CELLS:,} cells. Save it as CSV.")
            cells = ["" if cell.value is None else _text(cell) for cell in row]
            if "".join(cells).strip():
                yield number, cells

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, not values
                yield
        except ConfigError:
            raise
        except Exception as error:  # openpyxl lets through whatever zip, XML and its own parsing raise
            raise ConfigError(
                f"{self._path} is damaged, or is not an xlsx workbook ({type(error).__name__}). "
                "Save it again as .xlsx or CSV."
            ) from error


def _text(cell: Any) -> str:
    match value := cell.value:
        case str() if cell.data_type == "e":
            return FailedFormula(value)
        case str():
            return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value)
        case bool():
            return str(value).upper()
        case int() | float():
            return _numeral(value, cell.number_format or "")
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    return str(value)


def _numeral(value: float, style: str) -> str:
    """The number to Excel's 15 digits. Its style counts where it changes the meaning: 007, and 50%."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if "%" in style and "%" in _LITERAL.sub("", style):
        return f"{number.scaleb(2):f}%"
    if re.fullmatch("00+", style) and number == number.to_integral_value():
        return f"{number:0{len(style)}f}"
    return f"{number:f}"
