"""Picks the words by which a rule knows a prompt: few enough to read, and likely to be there for any input."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rolecast.discover.wording import Kind, Wording

_LONGEST = 60  # characters, so that a rule fits on a line
_SHORTEST_OPENING = 12
_SHORTEST_WITHIN = 20  # unrelated prompts share shorter stretches by chance
_STOPS = ".!?。！？"
_WORDY = re.compile(r"[^\W\d_]{2}")


def find_phrase(
    prompts: list[Wording], against: list[str], source: str = "", usable: tuple[Kind, ...] = ("fixed",)
) -> str | None:
    """Fixed words that all of `prompts` hold and none of `against`: the start of a sentence, if one will do.

    `source` is the code that made the prompts. A template in it shows what varies, even if no input has varied it yet.
    """
    first = prompts[0]
    texts = {prompt.text for prompt in prompts}
    rivals = set(against)

    def is_own(phrase: str) -> bool:
        return bool(_WORDY.search(phrase)) and not any(phrase in rival for rival in rivals)

    within = None
    short = ""
    for at, kind in enumerate(first.kinds):
        opens = at == 0 or first.kinds[at - 1] not in usable or _ends_sentence(first, at - 1)
        if kind not in usable or (within and not opens):
            continue
        options = list(_from(first, at, usable))
        if not is_own(options[-1]):  # then nor is any shorter one
            continue
        shared = [option for option in options if all(option in text for text in texts)]
        if not shared or not is_own(phrase := shared[-1]):
            continue
        # The slot's value may be just what tells this role from another that has the same template.
        if templated := next(filter(is_own, _before_a_slot(shared, source)), None):
            phrase = templated
        if opens and len(phrase) >= _SHORTEST_OPENING:
            clause = phrase.rpartition(",")[0] if phrase[-1] not in _STOPS + ":" else ""  # reads better than a stump
            return clause if len(clause) >= _SHORTEST_WITHIN and is_own(clause) else phrase
        if len(phrase) >= _SHORTEST_WITHIN and phrase[0].isalpha():
            within = within or phrase
        elif opens and (templated or shared == options or at == 0):
            short = max(short, phrase, key=len)
    return within or short or None


def _before_a_slot(options: list[str], source: str) -> Iterator[str]:
    """The options that the source has just before a placeholder, unless it has the longest as it stands."""
    if options[-1] not in source:
        yield from (option for option in options[::-1] if re.search(re.escape(option) + " ?[{%]", source))


def _from(wording: Wording, first: int, usable: tuple[Kind, ...]) -> Iterator[str]:
    """The phrases that begin at a token, the shortest first."""
    start = wording.spans[first][0]
    yield wording.text[start : wording.spans[first][1]]
    for at in range(first + 1, len(wording.spans)):
        end = wording.spans[at][1]
        if end - start > _LONGEST or wording.kinds[at] not in usable or _ends_sentence(wording, at - 1):
            return
        yield wording.text[start:end]


def _ends_sentence(wording: Wording, at: int) -> bool:
    """For any token but the last."""
    start, end = wording.spans[at]
    return wording.text[start:end] in _STOPS or "\n" in wording.text[end : wording.spans[at + 1][0]]
