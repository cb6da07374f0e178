"""Scorers that compare text: `exact` and `contains`."""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.numerals import readings
from rolecast.inputs.text import brief
from rolecast.scorers.answers import accepted, answer_text, as_data, as_json, as_text, listed, without_thinking
from rolecast.scorers.letters import is_a_word

_LABEL_WORDS = 3
_LABEL_BYTES = 40
_TYPOGRAPHY = str.maketrans("‘’“”–−", "''\"\"--")
_WRAPPED = re.compile(r"(\*\*|[*`\"'])(.+)\1")
_LETTER = r"[^\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"  # less scripts that run words together


def exact(
    expected: object, actual: object, *, case_sensitive: bool = False, any_of: bool = False, verbatim: bool = False
) -> bool:
    """Whether the output is the expected answer and nothing more.

    Case, spacing, a final full stop, and quotes or Markdown emphasis around the whole are ignored. Text is compared
    as text, so `007` is not `7`. An expected number, list or dict, or JSON for one of the last two, is compared by
    value. With `any_of`, an expected list holds the accepted answers. Raises a `ConfigError` if there is no answer.

    With `verbatim`, none of that is ignored, and a model's thinking is not removed: the caller of the agent must be
    able to use the output in place of the expected one. A search with no labels sets it, unless you have set it or
    `case_sensitive` yourself.
    """
    if verbatim:
        return any(is_verbatim(answer, actual) for answer in (any_of and listed(expected)) or [expected])
    return any(_equals(as_data(answer), actual, case_sensitive) for answer in accepted(expected, any_of))


def is_verbatim(expected: object, actual: object) -> bool:
    """Whether code that reads `expected` would read the same from `actual`. JSON may differ in its layout alone."""
    if not (isinstance(expected, str) and isinstance(actual, str)):
        return _same(as_json(expected), as_json(actual))
    if (answer := without_thinking(expected)) != expected:  # then the caller already has to remove the thinking
        expected, actual = answer.strip(), without_thinking(actual).strip()
    if (structure := _structure(expected)) is None:
        return expected == actual
    return expected.lstrip().startswith("`") == actual.lstrip().startswith("`") and _same(structure, _structure(actual))


def is_label(value: object) -> bool:
    """Whether a value is short enough to be a label: three words at most, and no sentence."""
    text = str(value).strip()
    # In scripts that have no spaces, a whole sentence is one word.
    is_sentence = re.search(r"[。！？，、]", text) or len(text.encode(errors="replace")) > _LABEL_BYTES
    return len(text.split()) <= _LABEL_WORDS and "\n" not in text and not is_sentence


def is_respelt(expected: object, actual: object) -> bool:
    """Whether the output, or a field of it, gives the expected label in another spelling, as `**Billing**.` does."""
    if isinstance(expected, str) and isinstance(actual, str) and _structure(expected) is None:
        if not expected.strip() or not is_label(without_thinking(expected)):
            return False
        return exact(expected, actual) and not is_verbatim(expected, actual)
    ours, theirs = (_structure(each) if isinstance(each, str) else as_json(each) for each in (actual, expected))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return any(is_respelt(theirs[key], ours[key]) for key in theirs.keys() & ours.keys())
    return isinstance(theirs, list) and isinstance(ours, list) and any(map(is_respelt, theirs, ours))


def contains(expected: object, actual: object, *, case_sensitive: bool = False, any_of: bool = False) -> bool:
    """Whether the expected answer appears in the output as whole words: `4` is not in `42`, nor `no` in `know`.

    Case and spacing are ignored, except that a single capital must appear as a capital, and not as the word "A" or
    "I". A list holds the accepted answers; with `any_of`, so does text that spells a list. Raises a `ConfigError`
    if there is no text to look for.
    """
    answers = [as_data(answer) for answer in accepted(expected, any_of or not isinstance(expected, str))]
    if any(isinstance(answer, list | tuple | dict) or not as_text(answer).strip() for answer in answers):
        raise ConfigError(f"contains needs an expected text to look for, or a list of them, not {brief(expected)}.")
    return any(_appears(as_text(answer), answer_text(actual, answer), case_sensitive) for answer in answers)


def _about_lists(scorer: str, options: Mapping[str, Any], answers: Sequence[object], models: object) -> list[str]:
    # contains takes a real list for accepted answers as it is.
    lists = [answer for answer in answers if (scorer == "exact" or isinstance(answer, str)) and listed(answer)]
    if not lists or "any_of" in options:
        return []
    return [
        f"{len(lists):,} of the expected answers are lists, such as {brief(lists[0])}, and {scorer} wants the whole "
        "list in the output. If each holds accepted answers, set any_of=True. If not, any_of=False ends this warning."
    ]


vars(exact)["_warnings"] = functools.partial(_about_lists, "exact")
vars(contains)["_warnings"] = functools.partial(_about_lists, "contains")


def _equals(expected: object, actual: object, case_sensitive: bool) -> bool:
    if expected is None:
        raise ConfigError("exact needs an expected answer, and this datapoint has none.")
    output = answer_text(actual, expected)
    if (structure := _structure(as_text(expected))) is not None and _same(structure, _structure(output)):
        return True
    if actual is None or isinstance(expected, list | tuple | dict):
        return False
    wanted = _bare(_tidy(as_text(expected), case_sensitive))
    given = _bare(_tidy(output, case_sensitive))
    if _is_number(expected) or (_is_number(as_data(actual)) and not re.match(r"0\d", wanted)):
        value = readings(wanted).value()
        return value is not None and value == readings(given).value()
    return wanted == given


def _appears(answer: str, output: str, case_sensitive: bool) -> bool:
    wanted = _bare(_tidy(answer, True))
    case_sensitive = case_sensitive or (len(wanted) == 1 and wanted.isupper())
    wanted = _tidy(wanted, case_sensitive)
    # Whether a letter is a word depends on where its line starts and ends.
    lines = output.splitlines() if len(wanted) == 1 else [output]
    given = "\n".join(_tidy(line, case_sensitive) for line in lines)
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, wanted[0]) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, wanted[-1]) else ""
    if wanted[0].isdigit():
        before += r"(?<!\d[.,])(?<!(?<!\w)[-.])"
    if wanted[-1].isdigit():
        after += r"(?!,\d|\.\d*[1-9])"
    found = re.finditer(before + re.escape(wanted) + after, given)
    return any(len(wanted) > 1 or not is_a_word(given, match.start()) for match in found)


def _structure(text: str) -> list[Any] | dict[str, Any] | None:
    try:
        value = json.loads(text.strip().removeprefix("```json").strip("`"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, list | dict) else None


def _same(one: Any, other: Any) -> bool:
    """Equality as JSON has it, where `true` is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _is_number(value: object) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def _tidy(text: str, case_sensitive: bool) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).split())
    return text if case_sensitive else text.casefold()


def _bare(text: str) -> str:
    for _ in range(3):
        if len(text) > 1 and text[-1] in ".。" and text[-2] != ".":
            text = text[:-1]
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[2]
    return text
