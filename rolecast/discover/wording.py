"""Tells the words that a prompt's author wrote from those that came from the input, a reply, or the clock."""

from __future__ import annotations

import calendar
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

Kind = Literal["fixed", "label", "data"]
"""A `label` is a word or two of the input or a reply, such as a category. It may be the author's word too."""
Trigram = tuple[str, ...]

GAP = "<gap>"  # stands for a stretch of what is not fixed; no token looks like this
_EDGE = "<edge>"
_QUOTED = 5  # tokens in a row that are taken for a quotation, and not for chance
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_TOKEN = re.compile(rf"\[redacted\]|[{_UNSPACED}]|[^\W{_UNSPACED}]+|\S")
_DATES = frozenset((*calendar.day_name, *calendar.day_abbr, *calendar.month_name, *calendar.month_abbr))
_FLEETING = re.compile(r"\d|\[redacted\]")
_TRIMMED = " \t\r-*#.,:;!?\"'`"


@dataclass(frozen=True, slots=True, eq=False)
class Wording:
    """A prompt, cut into tokens. `fixed` holds each three in a row, of which one at least is a fixed word.

    `quotes` are the turns of the calls whose replies it holds.
    """

    text: str
    spans: tuple[tuple[int, int], ...]
    kinds: tuple[Kind, ...]
    fixed: frozenset[Trigram]
    quotes: frozenset[int]


class Context:
    """What has passed in one run. Show it the prompts in the order in which they were sent."""

    def __init__(self, given: object) -> None:
        self._sources: dict[tuple[str, ...], int | None] = {}  # the turn whose reply has the words; None for the input
        self._written: set[Trigram] = set()
        self._read: dict[str, Wording] = {}
        self.add(strings_in(given), None)

    def add(self, texts: Iterable[str], turn: int | None) -> None:
        """Note what the call of `turn` replied. A prompt may quote any part of that."""
        for text in texts:
            for part in (text, *text.splitlines()):
                words = _words(part.strip(_TRIMMED))
                for start in range(max(1, len(words) - _QUOTED + 1) if words else 0):
                    self._sources.setdefault(words[start : start + _QUOTED], turn)

    def wording(self, text: str) -> Wording:
        if text not in self._read:
            self._read[text] = self._wording(text)
        return self._read[text]

    def _wording(self, text: str) -> Wording:
        tokens = list(_TOKEN.finditer(text))
        words = _words(text)
        around = _trigrams(words)[1:-1]
        kinds: list[Kind] = ["data" if t[0] in _DATES or _FLEETING.search(t[0]) else "fixed" for t in tokens]
        quotes = set()
        for size in range(_QUOTED, 0, -1):
            for start in range(len(words) - size + 1):
                if (piece := words[start : start + size]) not in self._sources:
                    continue
                for at in range(start, start + size):
                    # A reply that repeats its instructions does not make them any less fixed.
                    if kinds[at] == "data" or around[at] not in self._written:
                        quotes.add(self._sources[piece])
                        kinds[at] = "data" if size > 2 or kinds[at] == "data" else "label"
        self._written.update(trigram for trigram, kind in zip(around, kinds, strict=True) if kind == "fixed")
        skeleton: list[str] = []
        for word, kind in zip(words, kinds, strict=True):
            if kind == "fixed" or skeleton[-1:] != [GAP]:
                skeleton.append(word if kind == "fixed" else GAP)
        fixed = frozenset(trigram for trigram in _trigrams(skeleton) if any(word[0].isalpha() for word in trigram))
        turns = frozenset(turn for turn in quotes if turn is not None)
        return Wording(text, tuple(token.span() for token in tokens), tuple(kinds), fixed, turns)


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


def _words(text: str) -> tuple[str, ...]:
    return tuple(token.casefold() for token in _TOKEN.findall(text))


def _trigrams(words: Iterable[str]) -> list[Trigram]:
    padded = [_EDGE, _EDGE, *words, _EDGE, _EDGE]
    return list(zip(padded, padded[1:], padded[2:], strict=False))
