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

_SCALES = {"%": "0.01", "percent": "0.01", "thousand": "1e3", "million": "1e6", "billion": "1e9"}
_PLAIN = str.maketrans("−–\xa0\u202f\u2009*", "--    ")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_MARKED = re.compile(
    r"\\boxed\{([^{}]{1,200})|^####[ \t]*+([-$\d].{0,200})\s*+\Z"
    r"|\banswer(?: is\b|\"?\s*+[:=])[:\s]*+(?!(?<=\n)1[.)] )((?:(?![.!?]\s|answer).){1,200})",
    re.IGNORECASE | re.MULTILINE,
)
_IN_PROSE = re.compile(
    r"(?:(?<![\w)])(?P<minus>-)\\?[$€£]?)?"
    r"(?<![A-Za-z\d^_])(?<![A-Za-z]-)(?<!\^\{)"  # not the digits of H2O, GPT-4 or m^2
    r"(?P<digits>(?:\d{1,3}(?:[ '’]\d{3}(?!\d))++|\d++|(?<![\w.])(?=\.\d))(?:[.,]\d++)*+(?:[eE][-+]?\d{1,3}(?!\d))?)"
    r"(?:/(?P<over>\d{1,30})(?![\d/]))?"
    r"(?: ?\\?(?P<scale>%|(?i:percent|thousand|million|billion)\b))?"
)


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


class Quantity(NamedTuple):
    """A number as written, and what a `%` or a `million` after it multiplies it by."""

    value: Decimal
    scale: Decimal


def final_number(text: str, *, prefer_comma: bool = False, alone: bool = False) -> Quantity | None:
    """The number that a piece of prose gives as its answer: the one marked as such, or else the last.

    With `alone`, text that marks none must hold exactly one, and not as `(3)` or `3-`, which an accountant means
    as negative and a quiz does not.
    """
    if alone and re.fullmatch(r"\([^a-z]*\)|[^a-z]*\d-", text.strip()):
        return None
    text = _LATEX_FRACTION.sub(r"\1/\2", text).replace("{,}", ",").replace("\\,", " ").translate(_PLAIN)
    for marker in reversed(list(_MARKED.finditer(text))):
        if found := _quantities(marker[marker.lastindex or 0].rpartition("=")[2], prefer_comma):
            return found[0]
    found = _quantities(text, prefer_comma)
    return found[-1] if found and (len(found) == 1 or not alone) else None


def _quantities(text: str, prefer_comma: bool) -> list[Quantity]:
    found = []
    for match in _IN_PROSE.finditer(text):
        digits = match["digits"]
        if (value := readings(digits).value(prefer_comma=prefer_comma)) is None:  # a list such as 1,2,3
            parts = (readings(part).value() for part in re.split(r"[, ]", digits))
            found += [Quantity(part, Decimal(1)) for part in parts if part is not None]
            continue
        if match["over"] and (divisor := Decimal(match["over"])):
            value /= divisor
        scale = Decimal(_SCALES.get((match["scale"] or "").lower(), 1))
        found.append(Quantity(value.copy_negate() if match["minus"] else value, scale))
    return found
