"""Finds the number that a piece of prose, Markdown or LaTeX gives as its answer."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from rolecast.inputs.numerals import readings
from rolecast.scorers.answers import before_next_question, boxes

_SCALES = {"%": "0.01", "percent": "0.01", "thousand": "1e3", "million": "1e6", "billion": "1e9"}
_DASHES_AND_SPACES = str.maketrans("−–\xa0\u202f\u2009⁄", "--   /")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_ARGUMENT = r"\s?(?:\{\s?(-?\d[\d.,]{0,30})\s?\}|(\d))"
# In order, each rewriting a way to typeset a plain number as the way to type it.
_TYPESETTING = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\{,\}|,\\[!,] ?(?=\d{3})", ","),
        (r"\\!|\\left|\\right(?!a)|\\displaystyle", ""),
        (r"\\[,;: ]|\\q?quad|~|\\[()\[\]]", " "),
        (r"\^\s?(?:\\circ|\{\\circ\})|\\degree", "°"),
        (r"\\(?:text[a-z]*|math(?:rm|bf|it)|mbox|boldsymbol)\s?\{([^{}]{0,200})\}", r" \1"),
        (r"\\approx|≈", "="),
        (rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}", r" \1\2/\3\4"),
        (r"- (?=\d+/\d)", "-"),
        (r"[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0]).replace("⁄", "/")),
        (r"[⁰¹²³⁴-⁹⁻]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS)),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"(?<=\d) ?(?:\\times|\\cdot|[×x*·]) ?10\^[{(]?([-+]?\d{1,3})(?!\d)[})]?", r"e\1"),
        (r"(?<=[\d)])(?: \* |\*)(?=[\d(\\√π]|sqrt|pi\b)| ?\\(?:times|cdot) ?", " × "),
        (r"(?<=\d) {2,}(?=\d+/\d)", " "),
    )
]
_MARKED = re.compile(
    r"^####[ \t]*+(?:(?P<line>-?\\?\$?-?\d[\d,./ ]{0,40}(?<!\d\.)%?)[ \t]*+$|(?P<last>[-$\d].{0,200})\s*+\Z)"
    r"|\banswer(?: is\b|[\"*]*+\s*+[:=]|(?<!/answer)>)(?:[:\s]|\*\*(?![-$\d]))*+(?!(?<=\n)1[.)] )"
    r"(?P<said>(?:(?![.!?]\s|answer).){1,200})",
    re.IGNORECASE | re.MULTILINE,
)
_NUMBER = re.compile(
    r"(?:(?<![\w)}])(?P<minus>-)\\?[$€£]?)?"
    r"(?<![A-Za-z\d^_])(?<![A-Za-z]-)(?<![\^_]\{)(?<!\^-)(?<!\^\{-)"  # not the digits of H2O, GPT-4 or m^2
    r"(?:(?P<whole>\d{1,30}) (?:and )?(?=\d{1,3}/\d))?"
    r"(?P<digits>(?:\d{1,3}(?:[ '’]\d{3}(?!\d))++|\d++|(?<![\w.])(?=\.\d))(?:[.,]\d++)*+(?:[eE][-+]?\d{1,3}(?!\d))?)"
    r"(?:/(?P<over>-?\d{1,30}(?:\.\d{1,30})?)(?![\d/]))?"
    r"(?: ?\\?(?P<scale>%|(?i:percent|thousand|million|billion)\b))?"
)

# What, next to a number, makes it a part of an expression.
_SYMBOL = r"[√∛π∞]|\\(?!boxed|fbox|end|checkmark)[a-zA-Z]+|\b(?:sqrt|pi|log|ln|exp|sin|cos|tan)\b"
_TERM_BEFORE = re.compile(
    r"(?:[√∛]|\b(?:sqrt|log|ln|exp|sin|cos|tan)(?:_\S{1,4}|\[\d\])? ?[({]|\\(?:sqrt|log|ln|sin|cos|tan|pm)|frac\{|\}\{"
    r"|\^\(|±|\S/|(?:[\d)}π]|\b[a-z]) ?[+×÷·]|(?:[\d}π]|\b[b-z])(?: - |-)|\d x |\d / )[ (]*\Z"
)
_TERM_AFTER = re.compile(
    rf" ?(?:{_SYMBOL}|\^|[+×÷·±] ?(?:[\d(]|{_SYMBOL}|[a-z]\b)|[-/] ?(?:[\d(\\√π]|[xyn]\b)|x \d)"
    r"|[)}]\^|\}\{|(?:pi|sqrt)\b|[xyzi]\b(?! [a-z])|\([\da-z]|\.?\\overline|_[{\d]"
)
_IN_A_BOX = re.compile(rf"{_SYMBOL}|[<>≤≥+!|]|(?<![\w/°])(?<!° )[abcdeijknpqrtuvwxyz](?![\w/.])")
_CONTEXT = 24  # characters to look at on either side
_LONGEST_LINE = 400

# In "after 3 days, she has 18 eggs, as 3 hens lay 2 each", only one number is stated. The rest are circumstances.
_ASIDE = re.compile(r"\([^()]*\)|\b(?:because|since|which|as|if|when|given|assuming)\b(?:(?![,;] ).)*", re.IGNORECASE)
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|before|in|within|during|over|for|per|on|at|from|with|by|than|among|across|each|every|all|the|these"
    r"|those|her|his|their|first|last|next|day|week|month|year|step|(?:out|each|end) of) [$€£]?\Z",
    re.IGNORECASE,
)
_BOLD = re.compile(r"\*\*\\?[$€£]?\Z")
_OPENING = re.compile(r"[\W_]*+(?:(?:about|approximately|roughly|around|exactly|therefore|thus|then)\W*+)?", re.I)
_RESULT = re.compile(r"(?:(?![,;] | and | but ).)*\b(?:makes?|gives?|equals?|costs?|totals?|leaves?) [$€£]?", re.I)


class Quantity(NamedTuple):
    """A number as written, and what a `%` or a `million` after it multiplies it by."""

    value: Decimal
    scale: Decimal


class _Found(NamedTuple):
    """A number in a text. `quantity` is `None` where it is only a part of an expression."""

    start: int
    end: int
    quantity: Quantity | None


def final_number(text: str, *, prefer_comma: bool = False, alone: bool = False) -> Quantity | None:
    """The number that is marked as the answer, or else the last. `None` if there is none, or it is in an expression.

    With `alone`, text that marks none must hold exactly one, and not as `(3)` or `3-`, which an accountant means
    as negative and a quiz does not.
    """
    if alone and re.fullmatch(r"\([^a-z]*\)|[^a-z]*\d-|#\S+[!?]", text.strip()):
        return None
    text = before_next_question(text.replace("\r", "").translate(_DASHES_AND_SPACES), _NUMBER)
    for pattern, plain in _TYPESETTING:
        text = pattern.sub(plain, text)
    marks = [(start, held, True) for start, held in boxes(text)]
    marks += [(mark.start(), mark[mark.lastindex or 0], False) for mark in _MARKED.finditer(text)]
    for _, held, is_box in sorted(marks, reverse=True):
        if is_box:
            return _boxed(held.rpartition("=")[2], prefer_comma)
        if stated := _stated(held, prefer_comma):
            return stated.quantity
    found = _numbers(text, prefer_comma)
    if not found or (alone and len(found) > 1):
        return None
    line = text[: found[-1].start].rpartition("\n")[2] + text[found[-1].start :].partition("\n")[0]
    return (_emphasised(line[-_LONGEST_LINE:], prefer_comma) or found[-1]).quantity


def _emphasised(line: str, prefer_comma: bool) -> _Found | None:
    """A number in bold that only circumstances follow, as in "**16** eggs remain after 2 days"."""
    line = _ASIDE.sub(" ", line)
    stated = [number for number in _numbers(line, prefer_comma) if not _CIRCUMSTANCE.search(line[: number.start])]
    if not stated or re.match(r"[.):]\W*\s\w", line[stated[-1].end :]):  # the number of a step
        return None
    return stated[-1] if _BOLD.search(line[: stated[-1].start]) else None


def _boxed(held: str, prefer_comma: bool) -> Quantity | None:
    """A box holds the answer and nothing else, so all but one number and its unit make it an expression."""
    found = _numbers(held, prefer_comma)
    if len(found) != 1 or _IN_A_BOX.search(f"{held[: found[0].start]} {held[found[0].end :]}"):
        return None
    return found[0].quantity


def _stated(sentence: str, prefer_comma: bool) -> _Found | None:
    """The number that a sentence which is marked as the answer states."""
    bare = _ASIDE.sub(" ", sentence)
    if re.search(r"\d", bare) and not re.search(r"[\w√^]\(|\)[\^/]", sentence):  # those brackets are no aside
        sentence = bare
    sentence = sentence.rpartition("=")[2]
    found = _numbers(sentence, prefer_comma)
    if not found:
        return _Found(0, 0, None) if re.search(r"[√π]|\\pi\b|\^", sentence) else None
    if _OPENING.fullmatch(sentence, 0, found[0].start):
        return next((later for later in found[1:] if _RESULT.fullmatch(sentence, found[0].end, later.start)), found[0])
    bold = [number for number in found if _BOLD.search(sentence[: number.start])]
    stated = [number for number in found if not _CIRCUMSTANCE.search(sentence[: number.start])]
    return bold[0] if len(bold) == 1 else (stated or found)[-1]


def _numbers(text: str, prefer_comma: bool) -> list[_Found]:
    found = []
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        if _TERM_BEFORE.search(text[max(start - _CONTEXT, 0) : start]) or _TERM_AFTER.match(text, end, end + _CONTEXT):
            found.append(_Found(start, end, None))
        elif (value := readings(match["digits"]).value(prefer_comma=prefer_comma)) is None:  # a list such as 1,2,3
            parts = (readings(part).value() for part in re.split(r"[, ]", match["digits"]))
            found += [_Found(start, end, Quantity(part, Decimal(1))) for part in parts if part is not None]
        else:
            found.append(_Found(start, end, _quantity(match, value)))
    return found


def _quantity(match: re.Match[str], value: Decimal) -> Quantity | None:
    if match["over"]:
        if not (divisor := Decimal(match["over"])):
            return None
        value /= divisor
    if match["whole"] and 0 < value < 1:
        value += Decimal(match["whole"])
    scale = Decimal(_SCALES.get((match["scale"] or "").lower(), 1))
    return Quantity(value.copy_negate() if match["minus"] else value, scale)
