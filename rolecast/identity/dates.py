"""Finds dates and times in text, so that a prompt which tells the time still counts as the same prompt."""

from __future__ import annotations

import re
from datetime import date, timedelta

from rolecast.identity.hashing import digest

BLANK = "<date>"

# English names, as `strftime` gives them by default, and then German, French, Spanish, Portuguese, Italian and Dutch.
_MONTH = r"""(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?
    |oct(?:ober)?|nov(?:ember)?|dec(?:ember)?
    |januari?|februari?|märz|mai|juni|juli|oktober|dezember|janvier|février|mars|avril|juin|juillet|août|septembre
    |octobre|novembre|décembre|enero|febrero|marzo|abril|mayo|junio|julio|agosto|septiembre|octubre|noviembre|diciembre
    |janeiro|fevereiro|março|maio|junho|julho|setembro|outubro|novembro|dezembro|gennaio|febbraio|aprile|maggio|giugno
    |luglio|settembre|ottobre|dicembre|maart|mei|augustus)\b\.?"""
_FULL_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_WEEKDAY = rf"""(?:{_FULL_WEEKDAY}|mon|tues?|wed|thu(?:rs?)?|fri|sat|sun
    |(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch
    |(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|lunes|martes|miércoles|jueves|viernes|sábado|domingo)\b\.?"""
_DAY = r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th|er)?"
_YEAR = r"(?:19|20)\d\d"
_ZONE = r"""(?:\s?(?:(?-i:Z|UTC|GMT|[ECMP][SD]T|[CEW]ES?T|[BIJK]ST|AE[SD]T)\b))?(?:\s?[+-]\d\d:?\d\d)?"""
_TIME = rf"""(?:(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-6]\d(?:[.,]\d{{1,9}})?)?(?:\s?[ap]\.?m\b\.?)?
    |(?:0?\d|1[0-2])\s?[ap]\.?m\b\.?){_ZONE}"""
_DATE = rf"""(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?
    |\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d
    |{_YEAR}(?:0\d|1[0-2])[0-3]\d(?:[T_-]?\d{{6}}Z?)?
    |{_YEAR}\s?[年년]\s?\d\d?\s?[月월](?:\s?\d\d?\s?[日일])?
    |{_DAY}\.?[\s-]+(?:(?:of|de)\s)?{_MONTH}(?:,?[\s-]+(?:de\s)?{_YEAR})?
    |{_MONTH}\s+(?:{_YEAR}|(?:the\s)?{_DAY}\b(?:\s{_TIME})?(?:,?\s{_YEAR})?))"""
# What follows a letter or a hyphen is part of a name, as in the model gpt-5.4-2026-03-05. In JSON, a line's first word
# follows the letter of an escape.
_MOMENT = re.compile(
    rf"""(?:(?<![a-z0-9_@])(?<![a-z0-9][-.])|(?<=\\[nrt]))
    (?:(?:{_WEEKDAY},?\s+(?:the\s)?)?{_DATE}(?:(?:T|_|,?\s+(?:at\s)?){_TIME})?(?:,?\s\(?{_FULL_WEEKDAY}\)?)?
        |(?:{_WEEKDAY},?\s+)?{_TIME}
        |(?:(?<=today\sis\s)|(?<=it\sis\s)|(?<=it's\s)|(?<=day:\s)|(?<=week:\s)){_FULL_WEEKDAY}
        |datetime\.date(?:time)?\([\d,\s]+
        |(?:1[6-9]|2[01])\d{{8}}(?:\d{{3}}){{0,3}}(?:\.\d+)?  # Unix time, from seconds to nanoseconds
    )(?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)
_ESCAPED = re.compile(r"\\u([0-9a-fA-F]{4})")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def without_dates(text: str, keep: str = "") -> str:
    """`text` with `BLANK` in place of each date and time, except those that are also written in `keep`."""
    return _MOMENT.sub(lambda found: found[0] if found[0] in keep else BLANK, text)


def steady_text(request: str) -> str:
    """A request's JSON without what changes from run to run by itself: dates, times and UUIDs."""
    text = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), request)
    return without_dates(_RANDOM_ID.sub("<id>", text))


def steady_digest(model: str, request: str) -> str:
    """The same for two requests to `model` whose `steady_text` is the same."""
    return digest(f"{model}\n{steady_text(request)}")


def tells_today(text: str) -> bool:
    """Whether `text`, which is one date or time, names today in some time zone."""
    day_part = re.sub(_TIME, "", text, flags=re.IGNORECASE | re.VERBOSE).lower()
    named = {word[:3] if word.isalpha() else word.lstrip("0") for word in re.findall(r"\d+|[a-z]{3,}", day_part)}
    days = (date.today() + timedelta(shift) for shift in (-1, 0, 1))
    return bool(named) and any(
        named <= {part.lstrip("0") for part in f"{day:%Y %y %m %d %b %a %Y%m%d}".lower().split()} for day in days
    )
