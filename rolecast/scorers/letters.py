"""The `choice` scorer, and how to tell option A from the word "A"."""

from __future__ import annotations

import re
import unicodedata

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import brief
from rolecast.scorers.answers import accepted, answer_text, as_text, before_next_question, boxes

_DRESSING = re.compile(r"\\(?:text|math)[a-z]*|\\[()\[\] ]|[*`$\"{}]|(?<!\w)_+|_+(?!\w)")
_ONE = r"(?i:option |choice |letter )?[(\[']?(?P<letter>[A-Z]|[a-z](?=[)\]]|[.,]?[ \t]*+(?:\n|\Z)))(?![\w+#]|[-.]\w)"
_HEDGE = r"(?P<hedge>[)\]]?(?:,? (?:or|and) |, ?|/| & )\(?[A-Z](?:[).,]|[ \t]*+(?:\n|\Z)| (?:or|and|are) ))?"
_MARKED = re.compile(
    r"(?<!wrong )(?<!incorrect )(?i:\b(?:answer|(?:correct|best|right|my|final) (?:option|choice|one))"
    r"(?: is| would be| must be| should be|\s*+[:=])|\bI(?:'d| would| will)? (?:choose|pick|select|go with)|<answer>"
    rf"|答案[是为]?)[:\s]*+{_ONE}{_HEDGE}"
)
_AFFIRMED = re.compile(rf"(?<![\w'])(?<!or )(?<!and ){_ONE}[)\]]? is (?:the )?(?:correct|right|best|answer)\b")
_LABEL = re.compile(rf"^[ \t-]*+{_ONE}(?:[)\].:']| [-–—(]|[ \t]*+$)", re.MULTILINE)
_ALONE = re.compile(rf"\s*+{_ONE}[)\]']?\.?\s*+")
_CAPITAL = re.compile(r"(?<![\w°'’.-])(?P<letter>[A-Z])(?![\w+#]|[-.'’]\w)")
_DENIED_BEFORE = re.compile(r"(?:\bnot|n['’]t|\bneither|\bnor|\brather than|\binstead of) (?:be |option )?\(?\Z", re.I)
_DENIED_AFTER = re.compile(r"\)? (?:is(?:n['’]t| not| wrong| incorrect| false)|cannot|can['’]t)")
# What may follow an option's letter, and never the article.
_AFTER_AN_OPTION = re.compile(
    r" (?:is|isn|was|and|or|nor|but|because|since|as|for|with|which|here|would|must|should|seems|looks|fits|has)\b"
)
_AFTER_OPTION_I = re.compile(r" (?:is|isn|and|or|nor|because|since|seems|looks|fits|has)\b")
_SENTENCE_START = re.compile(r"(?:\A|[.!?\n])[\s\"“*>#-]*+\Z")
_LOOK_BACK = 20


def choice(expected: object, actual: object, *, any_of: bool = False) -> bool:
    r"""Whether the output picks the expected option, which is a letter such as `B` or `(B)`.

    The pick is the last letter marked as the answer, as in `\boxed{B}` or "The answer is B". Failing that, it is the
    letter that stands alone or labels a line, or the only one that the output names. An output that picks several, or
    none, is wrong. With `any_of`, an expected list holds the accepted letters. Raises a `ConfigError` for an expected
    answer that is no letter.
    """
    wanted = [_marked(text) or _labelled(text) for text in map(as_text, accepted(expected, any_of))]
    if not all(wanted) or (isinstance(expected, list | tuple) and not any_of):
        hint = " For a list of accepted letters, set any_of." if isinstance(expected, list | tuple) else ""
        raise ConfigError(f"choice needs an expected answer that is one letter, not {brief(expected)}.{hint}")
    text = before_next_question(answer_text(actual), _CAPITAL)
    picked = _marked(text)
    if picked is None:
        picked = _labelled(text) or _only_named(text)
    return picked in wanted


def is_a_word(text: str, position: int) -> bool:
    """Whether the lone letter at `position` is the English article or pronoun, and so names no option."""
    before = text[max(position - _LOOK_BACK, 0) : position]
    after = text[position + 1 : position + _LOOK_BACK]
    if text[position] in "Ii":
        is_numeral = re.search(r"\w (?:[A-Z][a-z]+|option|type|class|phase) \Z", before)  # World War I
        return not is_numeral and bool(re.match(r"['’][a-z]| [a-z]", after)) and not _AFTER_OPTION_I.match(after)
    if text[position] not in "Aa" or not re.match(r" [\"“*]*\w", after) or _AFTER_AN_OPTION.match(after):
        return False
    opens_a_clause = re.search(r":[\s*]*\Z", before) and after[1].islower()
    return text[position] == "a" or bool(opens_a_clause or _SENTENCE_START.search(before))


def _plain(text: str) -> str:
    return _DRESSING.sub("", unicodedata.normalize("NFKC", text).replace("\r", ""))


def _marked(text: str) -> str | None:
    """The last letter marked as the answer. It is "" if that mark holds several, and `None` if nothing is marked."""
    for start, held in reversed(list(boxes(text))[-20:]):
        text = f"{text[:start]}\nAnswer: {held.strip()}\n{text[text.index(held, start) + len(held) :]}"
    text = _plain(text)
    for pattern in (_MARKED, _AFFIRMED):
        marks = [mark for mark in pattern.finditer(text) if not is_a_word(text, mark.start("letter"))]
        if marks:
            return "" if marks[-1].groupdict().get("hedge") else marks[-1]["letter"].upper()
    return None


def _labelled(text: str) -> str | None:
    """The letter that is a last or first line by itself, or the only one that labels a line."""
    text = _plain(text).strip()
    for line in (text.rpartition("\n")[2], text.partition("\n")[0]):
        if alone := _ALONE.fullmatch(line):
            others = {found["letter"].upper() for other in text.split("\n") if (found := _ALONE.fullmatch(other))}
            return alone["letter"].upper() if len(others) == 1 else None
    labels = {label["letter"].upper() for label in _LABEL.finditer(text) if not _denied(text, label.start("letter"))}
    first = text.partition("\n")[0]
    several = re.search(r"(?:\bor|\band|,) \(?[A-Z](?:\)|\.?$)", first) and _LABEL.match(first)
    return labels.pop() if len(labels) == 1 and not several else None


def _only_named(text: str) -> str | None:
    text = _plain(text)
    places = (capital.start() for capital in _CAPITAL.finditer(text))
    named = {text[place] for place in places if not is_a_word(text, place) and not _denied(text, place)}
    return named.pop() if len(named) == 1 else None


def _denied(text: str, position: int) -> bool:
    before = text[max(position - _LOOK_BACK, 0) : position]
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(text, position + 1))
