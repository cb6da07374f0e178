"""Tells the words that a prompt's author wrote from those that came from the input, a reply, or the clock."""

from __future__ import annotations

import calendar
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rolecast.calls.roles.likeness import UNSPACED
from rolecast.providers import ModelReply, parse

Kind = Literal["fixed", "label", "data"]
"""A `label` is a word or two of the input or a reply, such as a category. It may be the author's word too."""
Trigram = tuple[str, ...]

GAP = "<gap>"  # stands for a stretch of what is not fixed; no token looks like this
_EDGE = "<edge>"
_QUOTED = 5  # tokens in a row that are taken for a quotation, and not for chance
_TOKEN = re.compile(rf"\[redacted\]|[{UNSPACED}]|[^\W{UNSPACED}]+|\S")
_DATES = frozenset((*calendar.day_name, *calendar.day_abbr, *calendar.month_name, *calendar.month_abbr))
_FLEETING = re.compile(r"\d|\[redacted\]")
_READ_AT_EACH_END = 16_000  # characters; the middle of a longer prompt is taken for data
_MIDDLE = re.compile(".*", re.DOTALL)
_LINE = re.compile(r"[^\r\n]+")
_TRIMMED = " \t\r-*#.,:;!?\"'`"


@dataclass(frozen=True, slots=True, eq=False)
class Wording:
    """A prompt, cut into tokens, each with its span and its kind. Consecutive tokens of data make one span.

    `fixed` holds the trigrams (three tokens in a row) that contain a word of the author's. `quotes` numbers the earlier
    calls whose replies the prompt quotes.
    """

    text: str
    spans: tuple[tuple[int, int], ...]
    kinds: tuple[Kind, ...]
    fixed: frozenset[Trigram]
    quotes: frozenset[int]


class RunTexts:
    """The input and the replies of one run, which its prompts may quote. Give it the prompts in the order sent."""

    def __init__(self, given: Iterable[str]) -> None:
        # Hashes of the pieces that a prompt may quote. An input can be long, so its hashes take eight bytes each.
        self._given = np.fromiter(_pieces(given), np.int64)
        self._given.sort()
        self._replied: dict[int, int] = {}  # with the turn whose reply has the piece
        self._written: set[Trigram] = set()
        self._read: dict[str, Wording] = {}

    def add(self, texts: Iterable[str], turn: int) -> None:
        """Note what the call of `turn` replied. A prompt may quote any part of that."""
        for piece in _pieces(texts):
            self._replied.setdefault(piece, turn)

    def wording(self, text: str) -> Wording:
        """Classify each token of a prompt as the author's, or as quoted."""
        if text not in self._read:
            self._read[text] = self._wording(text)
        return self._read[text]

    def _wording(self, text: str) -> Wording:
        if len(text) > 2 * _READ_AT_EACH_END:
            middle = _MIDDLE.match(text, _READ_AT_EACH_END, len(text) - _READ_AT_EACH_END)
            assert middle is not None
            tokens = [*_TOKEN.finditer(text, 0, middle.start()), middle, *_TOKEN.finditer(text, middle.end())]
        else:
            tokens = list(_TOKEN.finditer(text))
        spelt = ["0" if token.re is _MIDDLE else token[0] for token in tokens]
        words = [word.casefold() for word in spelt]
        around = _trigrams(words)[1:-1]
        kinds: list[Kind] = ["data" if word in _DATES or _FLEETING.search(word) else "fixed" for word in spelt]
        quotes = set()
        for size in range(_QUOTED, 0, -1):
            for start, turn in self._quotations(words, size):
                for at in range(start, start + size):
                    # Words that an earlier prompt's author wrote stay fixed, even if a reply has since repeated them.
                    if kinds[at] == "data" or around[at] not in self._written:
                        quotes.add(turn)
                        kinds[at] = "data" if size > 2 or kinds[at] == "data" else "label"
        self._written.update(trigram for trigram, kind in zip(around, kinds, strict=True) if kind == "fixed")
        skeleton: list[str] = []
        spans: list[tuple[int, int]] = []
        kept: list[Kind] = []
        for token, word, kind in zip(tokens, words, kinds, strict=True):
            if kind == "fixed" or skeleton[-1:] != [GAP]:
                skeleton.append(sys.intern(word) if kind == "fixed" else GAP)
            if kind == "data" and kept[-1:] == ["data"]:
                spans[-1] = spans[-1][0], token.end()
            else:
                spans.append(token.span())
                kept.append(kind)
        fixed = frozenset(trigram for trigram in _trigrams(skeleton) if any(word[0].isalpha() for word in trigram))
        return Wording(text, tuple(spans), tuple(kept), fixed, frozenset(turn for turn in quotes if turn is not None))

    def _quotations(self, words: list[str], size: int) -> Iterator[tuple[int, int | None]]:
        """Where `size` words in a row are quoted, and from which turn's reply; `None` stands for the input."""
        hashes = list(map(hash, _windows(words, size)))
        given = self._given
        if len(given) and hashes:
            is_given = (given.take(given.searchsorted(hashes), mode="clip") == hashes).tolist()
        else:
            is_given = [False] * len(hashes)
        for start, piece in enumerate(hashes):
            if is_given[start]:
                yield start, None
            elif piece in self._replied:
                yield start, self._replied[piece]


def said(reply: ModelReply | None) -> list[str]:
    """The texts in a reply: its own, its tool calls' arguments, and the strings inside any of those that is JSON."""
    texts = [reply.text, *(call.arguments for call in reply.calls)] if reply else []
    inner = (parse(text.strip("`\n ").removeprefix("json").encode(errors="replace")) for text in texts)
    return [*texts, *strings_in(list(inner))]


def strings_in(value: object, depth: int = 8) -> Iterator[str]:
    """The texts in a value of any shape, less the keys of its mappings."""
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, Mapping):
        yield from strings_in(list(value.values()), depth - 1)
    elif depth and isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from strings_in(item, depth - 1)
    elif depth and hasattr(value, "__dict__") and not callable(value):
        yield from strings_in(vars(value), depth // 2)  # an object may lead to a whole program


def _pieces(texts: Iterable[str]) -> Iterator[int]:
    """The hash of each `_QUOTED` tokens in a row, and of each line that is shorter than that."""
    for text in texts:
        yield from map(hash, _windows(_words(text), _QUOTED))
        for line in _LINE.finditer(text):
            if 0 < len(words := tuple(itertools.islice(_words(line[0]), _QUOTED))) < _QUOTED:
                yield hash(words)
        if 0 < len(words := tuple(itertools.islice(_words(text), _QUOTED))) < _QUOTED:
            yield hash(words)


def _words(text: str) -> Iterator[str]:
    return (token[0].casefold() for token in _TOKEN.finditer(text.strip(_TRIMMED)))


def _windows(words: Iterable[str], size: int) -> Iterator[tuple[str, ...]]:
    shifted = (itertools.islice(each, start, None) for start, each in enumerate(itertools.tee(words, size)))
    return zip(*shifted, strict=False)


def _trigrams(words: Iterable[str]) -> list[Trigram]:
    padded = [_EDGE, _EDGE, *words, _EDGE, _EDGE]
    return list(zip(padded, padded[1:], padded[2:], strict=False))
