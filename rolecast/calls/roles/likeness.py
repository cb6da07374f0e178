"""Whether a call in production is like those that a search tested. `discover.templates` makes the record of those."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from rolecast import providers
from rolecast.core.roles import Template, Tested

EDGE = "\0"
"""Stands twice before a prompt and twice after it, so that its first and last words are in runs of their own."""

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese, in which each character is a word
WORD = re.compile(rf"[{EDGE}{UNSPACED}]|[^\W{UNSPACED}]+")
_READ_AT_EACH_END = 16_000  # characters; the middle of a longer prompt is nearly always data
_LEAST_SHARE = 0.8  # of a template's digests, so that a word or two may differ
_SPARE_WORDS = 3  # by which a prompt of a fixed length may differ, as when a date is spelt otherwise


def framed(text: str) -> str:
    """The part of a prompt that is compared, between its edges."""
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]} 0 {text[-_READ_AT_EACH_END:]}"
    return f"{EDGE}{EDGE}{text}{EDGE}{EDGE}"


def digest(*words: str) -> int:
    """A short checksum of some words in lower case. Exports hold it, so it must never change."""
    return zlib.crc32(" ".join(words).lower().encode(errors="replace"))


def takes_in(one: Tested, other: Tested) -> bool:
    """Whether the templates of `one` are so loose that some calls of the role `other` would fit them too."""
    return all(
        not ours or any(len(a.digests & b.digests) >= _LEAST_SHARE * len(a.digests) for a in ours for b in theirs)
        for ours, theirs in ((one.system, other.system), (one.message, other.message))
    )


class Likeness:
    """Compares calls with one role's record. It is safe on any thread."""

    def __init__(self, tested: Tested) -> None:
        self._tools = tested.tools
        self._system = PromptMatcher(tested.system)
        self._message = PromptMatcher(tested.message)
        self._tools_seen: tuple[str, ...] = ()

    def difference(self, asked: providers.ModelRequest) -> str | None:
        """The part of a call that is like none that was tested, or `None` if the call is like them."""
        if self._system.templates and not self._system.fits(asked.system):
            return "system prompt"
        if self._message.templates and not self._message.fits(asked.prompt):
            return "first message"
        if (tools := asked.tools) != self._tools_seen:
            if not self._tools.issuperset(map(digest, tools)):
                return "list of tools"
            self._tools_seen = tools
        return None


class PromptMatcher:
    """Looks for templates in prompts.

    Only a prompt's own words can show which text a digest stands for, and cutting a prompt into words is slow. So the
    text of each digest is remembered once it has been seen, and later prompts are only searched for that.
    """

    def __init__(self, templates: tuple[Template, ...]) -> None:
        self.templates = templates
        self._wanted = frozenset[int]().union(*(template.digests for template in templates))
        self._texts: dict[int, str] = {}
        self._last: tuple[str | None, bool] = None, False

    def fits(self, prompt: str) -> bool:
        """Whether the prompt fits any of the templates."""
        last, fits = self._last
        if prompt != last:
            text = framed(prompt)
            fits = self._holds_one(prompt, text)
            if not fits and (found := dict(self._found_in(text))):
                self._texts.update(found)
                fits = self._holds_one(prompt, text)
            self._last = prompt, fits
        return fits

    def _holds_one(self, prompt: str, text: str) -> bool:
        for template in self.templates:
            spare = len(template.digests) * (1 - _LEAST_SHARE) + 1e-9
            for each in template.digests:
                if (known := self._texts.get(each)) is None or known not in text:
                    spare -= 1
                    if spare < 0:
                        break
            if spare >= 0 and (template.words is None or abs(len(prompt.split()) - template.words) <= _SPARE_WORDS):
                return True
        return False

    def _found_in(self, text: str) -> Iterator[tuple[int, str]]:
        words = list(WORD.finditer(text))
        for first, second, third in zip(words, words[1:], words[2:], strict=False):
            if (each := digest(first[0], second[0], third[0])) in self._wanted:
                yield each, text[first.start() : third.end()]
