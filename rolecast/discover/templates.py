"""Records what each role's prompts were like in a search, so that `apply` can notice a call that was not tested.

A *template* is the text that many of a role's prompts share, less what came from the input, a reply or the clock. It is
kept as checksums of its *runs*, which here are three words in a row. If a role's prompts vary so freely that a new
input might fit none of the templates, the role gets no templates, and its prompts are not checked.
"""

from __future__ import annotations

import calendar
import functools
import heapq
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from rolecast import providers
from rolecast.calls.roles.likeness import EDGE, WORD, PromptMatcher, digest, framed
from rolecast.core.roles import Template, Tested
from rolecast.core.traces import Trace
from rolecast.discover.wording import said, strings_in
from rolecast.identity.dates import BLANK, without_dates

_Run = tuple[str, str, str]  # three words in a row

_SAMPLE = 100  # datapoints from which templates are made; later ones count only if they fit none of those
_MOST_DIGESTS = 32
_RUNS_AT_EACH_END = 500
_MOST_TEMPLATES = 50
_MOST_UNIQUE = 0.05  # the share of datapoints with a prompt like no other's, which estimates that of new inputs
_FEWEST_RUNS = 4  # unrelated texts share fewer by chance, except at their edges
_NUMBER = re.compile(r"\w*\d\w*")
_FLEETING = frozenset({"0", "redacted", *map(str.lower, (*calendar.day_name, *calendar.month_name[1:]))})


@dataclass(slots=True)
class _Prompt:
    """One prompt, whose `length` is its number of words between spaces.

    `written` are the runs that its author wrote: they occur in neither the input nor an earlier reply. `runs` also has
    those that look quoted here but were written in another of the role's prompts. It is filled in once all are seen.
    """

    datapoint: int
    words: tuple[str, ...]
    length: int
    written: frozenset[_Run]
    runs: frozenset[_Run] = frozenset()


@dataclass(slots=True)
class _Part:
    """The system prompts or the first messages of one role."""

    is_system: bool
    prompts: dict[tuple[int, int], _Prompt] = field(default_factory=dict)
    datapoints: set[int] = field(default_factory=set)
    later: set[int] = field(default_factory=set)
    shared: dict[frozenset[_Run], frozenset[_Run]] = field(default_factory=dict)  # one copy of each `written`
    sampled: PromptMatcher | None = None

    def wants(self, datapoint: int, text: str) -> bool:
        """Whether to read this prompt. Once the sample is full, only a prompt that fits no template so far is read."""
        if (datapoint, hash(text)) in self.prompts:
            return False
        if datapoint in self.datapoints or len(self.datapoints) < _SAMPLE:
            return True
        self.sampled = self.sampled or PromptMatcher(self.templates())
        self.later.add(datapoint)
        return bool(self.sampled.templates) and len(self.datapoints) < 3 * _SAMPLE and not self.sampled.fits(text)

    def add(self, datapoint: int, text: str, data: list[str]) -> None:
        """Add a prompt. `data` are the texts that it may quote: the input and the earlier replies."""
        self.datapoints.add(datapoint)
        words = _words(text)
        quoted = _quoted(words, data)
        written = _ends(
            run for at, run in enumerate(_runs(words)) if _FLEETING.isdisjoint(run) and not any(quoted[at : at + 3])
        )
        written = self.shared.setdefault(written, written)
        self.prompts[datapoint, hash(text)] = _Prompt(datapoint, words, len(text.split()), written)

    def templates(self) -> tuple[Template, ...]:
        """Templates of which each prompt fits one, or none if a new input's prompt might well fit no template."""
        prompts = list(self.prompts.values())
        written = frozenset[_Run]().union(*self.shared)
        runs = {words: written.intersection(_runs(words)) for words in {prompt.words for prompt in prompts}}
        for prompt in prompts:
            prompt.runs = runs[prompt.words]
        spare = _MOST_UNIQUE * len(self.datapoints | self.later) if len(self.datapoints) > 1 else 1
        found = (_constants(prompts, spare) if self.is_system else []) or _shared(prompts, spare)
        return tuple(dict.fromkeys(found)) if len(found) <= _MOST_TEMPLATES else ()


class TemplateRecorder:
    """Builds each role's templates from a search's traces.

    A candidate may replace or edit the system prompt, and such a prompt is not the agent's own. With `has_own_prompts`,
    some traces are the baseline's, and the agent's own prompt is taken from those. Without it, that role's system
    prompt is not checked at all.
    """

    def __init__(self, roles: Iterable[str], *, has_own_prompts: bool) -> None:
        self._parts = {role: (_Part(is_system=True), _Part(is_system=False)) for role in roles}
        self._has_own_prompts = has_own_prompts
        self._tools: dict[str, set[int]] = {}
        self._unchecked: set[str] = set()

    def add(self, trace: Trace, replaced: Collection[str] = ()) -> None:
        """Take in one run. The roles in `replaced` had a candidate with a system prompt of its own."""
        for position, call in enumerate(trace.calls):
            if call.role not in self._parts or not isinstance(call.request, dict):
                continue
            asked = providers.read_request(call.request)
            self._tools.setdefault(call.role, set()).update(digest(tool.name) for tool in asked.tools)
            system, message = self._parts[call.role]
            texts = [(system, asked.system), (message, asked.prompt)]
            if call.role in replaced or any("system prompt" in change for change in call.changes):
                del texts[0]
                if not self._has_own_prompts:
                    self._unchecked.add(call.role)
            for part, text in texts:
                if part.wants(trace.datapoint, text):
                    # An input that is a whole conversation holds the system prompt, which is still the agent's own.
                    data = [each for each in _data(trace, position) if not (part.is_system and each == text)]
                    part.add(trace.datapoint, text, data)

    def tested(self) -> dict[str, Tested]:
        """The record for each role that has a traced call."""
        return {
            role: Tested(
                () if role in self._unchecked else system.templates(), message.templates(), frozenset(self._tools[role])
            )
            for role, (system, message) in self._parts.items()
            if role in self._tools
        }


def _data(trace: Trace, position: int) -> Iterator[str]:
    yield from strings_in(trace.input)
    for call in trace.calls[:position]:
        yield from said(providers.read_reply(call.reply))


def _quoted(words: tuple[str, ...], data: list[str]) -> bytearray:
    """Marks the words that are part of a run of three in `data`, or that are one of its shorter texts or lines."""
    pieces: set[tuple[str, ...]] = set()
    for text in data:
        theirs = _words(text)[2:-2]
        pieces.update(_runs(theirs))
        pieces.update(_words(line)[2:-2] for line in framed(text).strip(EDGE).splitlines() if len(line.split()) < 3)
    marks = bytearray(len(words))
    for size in (1, 2, 3):
        for at in range(len(words) - size + 1):
            if words[at : at + size] in pieces:
                marks[at : at + size] = b"\1" * size
    return marks


def _constants(prompts: list[_Prompt], spare: float) -> list[Template]:
    """One template for each distinct prompt, if the role has only a few and none of them quotes the input.

    At most `spare` datapoints may have a prompt that no other datapoint has.
    """
    groups: defaultdict[tuple[str, ...], list[_Prompt]] = defaultdict(list)
    for prompt in prompts:
        groups[prompt.words].append(prompt)
    if len({group[0].datapoint for group in groups.values() if _datapoints(group) == 1}) > spare:
        return []
    for words, group in groups.items():
        is_typical = _datapoints(group) > 1 or len(groups) == 1
        if is_typical and not _common(group) >= _ends(filter(_FLEETING.isdisjoint, _runs(words))):
            return []
    return [Template(_digests(_common(group)), group[0].length) for group in groups.values()]


def _shared(prompts: list[_Prompt], spare: float) -> list[Template]:
    """Templates that cover all the prompts, or none if more than `spare` of them would cover one datapoint alone.

    Each is made from the remaining prompts that contain the run which the most datapoints share.
    """
    found: list[Template] = []
    unique = 0
    while prompts and unique <= spare and len(found) <= _MOST_TEMPLATES:
        written = frozenset[_Run]().union(*(prompt.written for prompt in prompts))
        held: defaultdict[int, set[_Run]] = defaultdict(set)
        for prompt in prompts:
            held[prompt.datapoint] |= prompt.runs & written
        counts = Counter(run for runs in held.values() for run in runs)
        if not counts:
            return []
        commonest = max(counts, key=lambda run: (counts[run], EDGE in run, run))
        group = [prompt for prompt in prompts if commonest in prompt.runs]
        common = _common(group)
        if len(common) < _FEWEST_RUNS and not any(EDGE in run for run in common):
            return []
        unique += counts[commonest] == 1
        found.append(Template(_digests(common)))
        prompts = [prompt for prompt in prompts if commonest not in prompt.runs]
    return [] if prompts or unique > spare else found


def _common(group: list[_Prompt]) -> frozenset[_Run]:
    """The runs that are in all the prompts, and that are not quoted in at least one of them."""
    shared = frozenset.intersection(*(prompt.runs for prompt in group))
    return frozenset(run for run in shared if any(run in prompt.written for prompt in group))


def _ends(runs: Iterable[_Run]) -> frozenset[_Run]:
    """The first and the last runs of a long prompt. Its middle is most often a retrieved document."""
    listed = list(runs)
    return frozenset([*listed[:_RUNS_AT_EACH_END], *listed[-_RUNS_AT_EACH_END:]])


def _digests(runs: Iterable[_Run]) -> frozenset[int]:
    """The smallest digests, which are a sample from the whole text."""
    return frozenset(heapq.nsmallest(_MOST_DIGESTS, (digest(*run) for run in runs)))


def _datapoints(group: list[_Prompt]) -> int:
    return len({prompt.datapoint for prompt in group})


@functools.lru_cache(maxsize=8)  # a system prompt comes again and again
def _words(text: str) -> tuple[str, ...]:
    """The words in lower case, with `EDGE` twice at each end, and "0" for each date and each word with a digit."""
    steady = _NUMBER.sub("0", without_dates(framed(text)).replace(BLANK, " 0 "))
    return tuple(map(sys.intern, map(str.lower, WORD.findall(steady))))


def _runs(words: tuple[str, ...]) -> Iterator[_Run]:
    return zip(words, words[1:], words[2:], strict=False)
