"""Numbers as people and models write them. `1,234.5` and `1.234,5` are one number; `1,234` is either of two."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

_LONGEST = 400


def _notation(point: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # the second is Indian
    return re.compile(rf"[-+]?(?:(?:\d+|{grouped})(?:{point}\d+)?|{point}\d+)(?:[eE][-+]?\d{{1,3}})?")


_WITH_POINT = _notation(r"\.", ",")
_WITH_COMMA = _notation(",", r"\.")
_FROM_POINT = str.maketrans("", "", ", '’")
_FROM_COMMA = str.maketrans(",", ".", ". '’")


class Readings(NamedTuple):
    """A numeral's value where the decimal mark is a point, and where it is a comma. `None` where it has none."""

    point: Decimal | None
    comma: Decimal | None

    @property
    def ambiguous(self) -> bool:
        return self.point is not None and self.comma is not None and self.point != self.comma

    @property
    def needs_comma(self) -> bool:
        return self.point is None and self.comma is not None

    def value(self, *, prefer_comma: bool = False) -> Decimal | None:
        """The only reading, or the preferred one of two."""
        first, second = (self.comma, self.point) if prefer_comma else self
        return second if first is None else first


def readings(text: str) -> Readings:
    """Read `text`, which must be a numeral and nothing else."""
    if len(text) > _LONGEST:
        return Readings(None, None)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-") if not re.search("[²³¹]", text) else ""
    return Readings(
        Decimal(text.translate(_FROM_POINT)) if _WITH_POINT.fullmatch(text) else None,
        Decimal(text.translate(_FROM_COMMA)) if _WITH_COMMA.fullmatch(text) else None,
    )


def ambiguity(text: str) -> str:
    """The cause and the fix, for a numeral with two readings."""
    small, large = sorted(value for value in readings(text) if value is not None)
    return f"{text!r} could be {small} or {large}. Write it with no thousands mark, and a point for decimals."
