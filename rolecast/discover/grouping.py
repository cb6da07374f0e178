"""Groups an agent's LLM calls into roles: by model, then by the code and the agent that made them, then by prompt.

A prompt's *fixed* words are those that its author wrote, as against those quoted from the input or a reply. Prompts are
compared by their trigrams (three tokens in a row) of fixed words; see `wording`.

One line of code may serve several roles. The sign of that is two prompts within one run whose fixed words differ.
Prompts that differ only from run to run belong to one role, whose prompt varies with the input.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from rolecast.calls.roles import stack
from rolecast.discover.sightings import Group, Sighting
from rolecast.discover.wording import Trigram

Fixed = Callable[[Sighting], frozenset[Trigram]]

_A_WORD = 3  # the trigrams in which two prompts differ if they differ in one word
_GENERIC = re.compile(r"(you are an? [\w ,]{0,30}assistant\.?)?", re.IGNORECASE)  # fits any role
_MADE_UP = re.compile(r"\d{3}|(?=[a-f]*\d)[0-9a-f]{6}")
_A_TEMPLATE = 6  # shared trigrams that show a common template; unrelated prompts share fewer


def groups(seen: Iterable[Sighting]) -> list[Group]:
    """Group the calls by role. The calls of a group all ask for one model, unless `rolecast.role` marked them."""
    seen = list(seen)
    runs = len(_runs(seen))
    found = []
    for place in _by([call for call in seen if not call.mark], lambda call: (call.model, call.frames)):
        for calls in _by_agent(place):
            found += _split_conversations(calls, runs)
    return [*_by([call for call in seen if call.mark], lambda call: call.mark), *_joined(found)]


def branches(calls: Group) -> list[Group]:
    """Split the calls in two by their prompts, even if the two kinds never occur in the same run.

    If the prompts do not differ, the result is one group.
    """
    # If the calls have a system prompt and come from one line of code, a difference in their messages is only data.
    by_message = not calls[0].system or not calls[0].frames
    for fixed in (_of_system, _of_message)[: 1 + by_message]:
        for part, _ in _parts(calls, fixed):
            return [part, _without(calls, part)]
    return [calls]


def _by_agent(calls: Group) -> list[Group]:
    """Split calls by a framework's agents, which are different roles if their names and instructions both differ.

    A name that is generated for each run, such as `helper-7f3a9c`, is ignored.
    """
    agents = _by(calls, lambda call: "" if _MADE_UP.search(call.agent) else call.agent)
    by_instructions: defaultdict[frozenset[Trigram], Group] = defaultdict(list)
    for agent in agents:
        by_instructions[_shared(agent, _of_system)] += agent
    return [sorted(part, key=lambda call: (call.run, call.turn)) for part in by_instructions.values()]


def _split_conversations(calls: Group, runs: int) -> list[Group]:
    """Split calls by their prompts, and keep every turn of a conversation in the group of its first call."""
    conversations: dict[Sighting, Group] = {}
    for call in calls:
        opener = next((first for first in reversed(conversations) if _continues(first, call)), call)
        conversations.setdefault(opener, []).append(call)
    return [[call for opener in part for call in conversations[opener]] for part in _split(list(conversations), runs)]


def _continues(first: Sighting, later: Sighting) -> bool:
    """Whether `later` is a further turn of the conversation that `first` began."""
    if first.run != later.run:
        return False
    if not later.prompt:  # the provider keeps the conversation
        return later.system in ("", first.system)
    # Some agent loops append each step to their single message, instead of adding messages.
    grown = bool(first.message.fixed) and later.prompt.startswith(first.prompt)
    return later.system == first.system and (later.prompt == first.prompt or grown)


def _split(calls: Group, runs: int) -> list[Group]:
    part = _by_system(calls, runs) or _by_message(calls, runs)
    if part:
        return _split(part, runs) + _split(_without(calls, part), runs)
    if len(_shared(calls, _of_system)) < _A_TEMPLATE and len(_systems(calls)) > 1:
        return _by(calls, lambda call: call.tools)  # each input reaches one of several specialists
    return [calls]


def _by_system(calls: Group, runs: int) -> Group | None:
    """The calls whose system prompt sets them apart as a role of their own, or `None`."""
    alike = len(_shared(calls, _of_system)) >= _A_TEMPLATE
    for part, own in _parts(calls, _of_system):
        rest = _without(calls, part)
        if not _runs(part) & _runs(rest):
            continue
        other_tools = {call.tools for call in part}.isdisjoint(call.tools for call in rest)
        if not alike or other_tools or (own >= _A_WORD and _is_regular(part, calls, runs)):
            return part
    return None


def _by_message(calls: Group, runs: int) -> Group | None:
    """The calls whose first message sets them apart as a role of their own, or `None`.

    This asks for more evidence than `_by_system`, since one role is often called once for each of several documents.
    """
    alike = bool(_shared(calls, _of_message))
    for part, own in _parts(calls, _of_message):
        rest = _without(calls, part)
        if not _runs(part) & _runs(rest):
            continue
        if not alike and not calls[0].system:
            return part
        if _is_regular(part, calls, runs) and own >= (_A_WORD if alike else _A_WORD - 1):
            instructs = not alike and len({call.prompt for call in part}) >= len(_runs(part))
            if instructs or not calls[0].frames or _are_steps(part, rest):
                return part
    return None


def _parts(calls: Group, fixed: Fixed) -> Iterator[tuple[Group, int]]:
    """Each subset of the calls that shares trigrams which the other calls lack, with the number of those trigrams.

    Subsets that occur in the most runs come first, as they are the likeliest to be roles.
    """
    holders: defaultdict[Trigram, list[int]] = defaultdict(list)
    for number, call in enumerate(calls):
        for trigram in fixed(call):
            holders[trigram].append(number)
    counts = Counter(tuple(numbers) for numbers in holders.values() if len(numbers) < len(calls))
    for numbers in sorted(
        counts, key=lambda numbers: (-len({calls[n].run for n in numbers}), -counts[numbers], numbers)
    ):
        yield [calls[number] for number in numbers], counts[numbers]


def _is_regular(part: Group, calls: Group, runs: int) -> bool:
    """Whether every run has a call in `part`. That holds for a role, and not for a document that recurs by chance."""
    return _runs(part) == _runs(calls) and len(_runs(part)) >= min(2, runs)


def _are_steps(one: Group, other: Group) -> bool:
    """Whether, in every run that has calls of both groups, a call of one quotes a reply to the other."""
    chained = {
        later.run
        for a, b in itertools.product(one, other)
        for first, later in ((a, b), (b, a))
        if first.run == later.run and first.turn in later.message.quotes
    }
    return chained == _runs(one) & _runs(other)


def _joined(found: list[Group]) -> list[Group]:
    """Merge the groups that are one role, called from several lines of code."""
    # If this agent tells its roles apart by system prompt, two groups with the same system prompt are the same role.
    by_system = len({_systems(group) for group in found if group[0].system}) > 1
    joined: list[Group] = []
    for group in found:
        peers = [other for other in joined if other[0].model == group[0].model]
        same = [other for other in peers if _are_one(other, group) or (by_system and _are_told_alike(other, group))]
        joined = [other for other in joined if other not in same]
        joined.append([*itertools.chain(*same), *group])
    return joined


def _are_told_alike(one: Group, other: Group) -> bool:
    """Whether two groups share a specific system prompt, and are called beneath the same named functions."""
    same = [system for system in _systems(one) & _systems(other) if not _GENERIC.fullmatch(system.strip())]
    return bool(same) and _telling(one[0]) == _telling(other[0])


def _systems(calls: Group) -> frozenset[str]:
    return frozenset(call.system for call in calls)


def _are_one(one: Group, other: Group) -> bool:
    """Whether two groups are turns of one conversation, or use one prompt in one function."""
    for a, b in itertools.product(one, other):
        if a.frames == b.frames or a.run != b.run:
            continue
        first, later = (a, b) if a.turn < b.turn else (b, a)
        goes_on = later.prompt in ("", first.prompt) and _continues(first, later)
        if goes_on and (_telling(a) <= _telling(b) or _telling(b) <= _telling(a)):
            return True  # a call before a loop and the calls within it, or a second try
    if one[0].frames == other[0].frames or _home(one[0]) != _home(other[0]) or one[0].tools != other[0].tools:
        return False
    # One function with one prompt, called from two places.
    systems = [_systems(one), _systems(other)]
    if len(systems[0]) == len(systems[1]) == 1 and systems[0] != systems[1]:
        return False
    for fixed in (_of_system, _of_message):
        smaller = min(_shared(one, fixed), _shared(other, fixed), key=len)
        if smaller != _shared([*one, *other], fixed) or bool(_shared(one, fixed)) != bool(_shared(other, fixed)):
            return False
    return bool(_shared(one, _of_system) or _shared(one, _of_message))


def _home(call: Sighting) -> stack.Frames:
    """The frames up to the first whose name says what the call is for."""
    count = next((n for n, frame in enumerate(call.frames, 1) if frame.telling), len(call.frames))
    return call.frames[:count]


def _telling(call: Sighting) -> set[str]:
    return {frame.function for frame in call.frames if frame.telling}


def _of_system(call: Sighting) -> frozenset[Trigram]:
    return call.instructions.fixed


def _of_message(call: Sighting) -> frozenset[Trigram]:
    return call.message.fixed


def _shared(calls: Group, fixed: Fixed) -> frozenset[Trigram]:
    return frozenset.intersection(*map(fixed, calls))


def _runs(calls: Group) -> set[int]:
    return {call.run for call in calls}


def _without(calls: Group, part: Group) -> Group:
    taken = set(part)
    return [call for call in calls if call not in taken]


def _by(calls: Group, key: Callable[[Sighting], Hashable]) -> list[Group]:
    parts: defaultdict[Hashable, Group] = defaultdict(list)
    for call in calls:
        parts[key(call)].append(call)
    return list(parts.values())
