"""For each group of calls, finds a rule that fits all of them and no other call.

A function's name is preferred to a prompt's text, since it survives edits to the prompt and covers inputs that were not
tried. A model's name alone is the last resort, because under `apply` it would also fit the application's other calls to
that model.

A rule never names a function that may have been written only for the search, since production would not call it.
"""

from __future__ import annotations

import itertools
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rolecast.calls.roles import stack
from rolecast.calls.roles.casting import fits
from rolecast.calls.roles.stack import Frame
from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role
from rolecast.discover import grouping
from rolecast.discover.phrases import find_phrase
from rolecast.discover.sightings import Group
from rolecast.discover.wording import Wording


@dataclass(slots=True)
class Ruled:
    """A role's calls and its rule. `merged` are the groups in it that no rule could tell apart."""

    calls: Group
    rule: Role
    merged: list[Group] = field(default_factory=list)


def ruled(groups: list[Group]) -> list[Ruled]:
    """A rule for each group.

    A group that no rule singles out is split by its prompts, if each part then has a rule. Otherwise it is merged with
    the groups that it cannot be told from.
    """
    marked = [group for group in groups if group[0].mark]
    unmarked = [call for group in groups if not group[0].mark for call in group]  # a mark wins over any rule
    found: list[Ruled] = []
    ruleless: list[list[Group]] = []
    for group in groups:
        if not group[0].mark:
            found += (parts := _ruled_or_split(group, unmarked))
            ruleless += [] if parts else [[group]]
    while ruleless:
        merged = ruleless.pop(0)
        calls = list(itertools.chain(*merged))
        rule = _rule(calls, unmarked) or replace(_nearest(calls), otherwise=True)
        if fuller := [other for other in found if rule.otherwise and _adds_to(other.calls, calls, rule)]:
            found = [other for other in found if other not in fuller]
            ruleless.insert(0, [*merged[1:], [*merged[0], *(call for other in fuller for call in other.calls)]])
            continue
        rivals = [other for other in ruleless if _fitting(rule, list(itertools.chain(*other)))]
        earlier = [other for other in found if other.rule.otherwise and _overlap(other, Ruled(calls, rule))]
        if rivals or (earlier and rule.otherwise):
            found = [other for other in found if other not in earlier]
            ruleless = [other for other in ruleless if other not in rivals]
            ruleless.insert(0, [*merged, *itertools.chain(*rivals, *(other.merged for other in earlier))])
        else:
            found.append(Ruled(calls, rule, merged))
    for group in marked:
        found.append(Ruled(group, _for_mark(group, unmarked, [other.rule for other in found])))
    return found


def _adds_to(fuller: Group, calls: Group, nearest: Role) -> bool:
    """Whether `fuller` has the prompt of `calls` with more text, from the same line, as later turns of a loop do."""
    same_line = fuller[0].frames == calls[0].frames and not fuller[0].mark
    differ_there = not calls[0].system or fuller[0].system != calls[0].system
    return bool(nearest.prompt) and same_line and differ_there and _fitting(nearest, fuller) == fuller


def _overlap(one: Ruled, other: Ruled) -> bool:
    return bool(_fitting(one.rule, other.calls) or _fitting(other.rule, one.calls))


def _ruled_or_split(calls: Group, everyone: Group) -> list[Ruled]:
    if rule := _rule(calls, everyone):
        return [Ruled(calls, rule)]
    branches = grouping.branches(calls)
    parts = [_ruled_or_split(branch, everyone) for branch in branches] if len(branches) > 1 else [[]]
    return list(itertools.chain(*parts)) if all(parts) else []


def _rule(calls: Group, everyone: Group) -> Role | None:
    ours = set(calls)
    others = [call for call in everyone if call not in ours]
    return next((rule for rule in _candidates(calls, others) if not _fitting(rule, others)), None)


def _candidates(calls: Group, others: Group) -> Iterator[Role]:
    """Rules that fit all of `calls`, the best first. They may fit some of `others` too."""
    bare = Role(calls[0].model)
    frames = _common_frames(calls)
    for frame in frames:
        own_file = others and all(frame.file != theirs.file for call in others for theirs in call.frames)
        if frame.telling or (own_file and not frame.relays):
            spelt = (caller for caller in _spellings(frame) if not _fitting(Role(caller=caller), others))
            yield from (replace(bare, caller=caller) for caller in spelt)
    yield from _with_text(bare, calls, others, messages=False)
    beneath = [replace(bare, caller=caller) for frame in sorted(frames, key=_vagueness) for caller in _spellings(frame)]
    yield from beneath
    for rule in (bare, *beneath):
        yield from _with_text(rule, calls, others, messages=True)
    yield bare


def _with_text(rule: Role, calls: Group, others: Group, *, messages: bool) -> Iterator[Role]:
    rivals = _fitting(rule, others)
    leading = _leading(calls)
    against = [call.system or call.prompt for call in rivals]
    source = _source(calls)
    if phrase := find_phrase(leading, against, source):
        yield replace(rule, prompt=phrase)
    if not messages:
        return
    for base in (rule, replace(rule, prompt=find_phrase(leading, [], source))):
        theirs = [call.prompt for call in _fitting(base, others)]
        if phrase := find_phrase([call.message for call in calls], theirs, source):
            yield replace(base, message=phrase)
    # A router's reply, such as 'billing', often occurs in the next role's system prompt, where it looks like a quote.
    if calls[0].system and (phrase := find_phrase(leading, against, source, ("fixed", "label"))):
        yield replace(rule, prompt=phrase)


def _nearest(calls: Group) -> Role:
    """The narrowest rule that fits all of `calls`, for when no rule fits them alone."""
    frame = min(_common_frames(calls), key=_vagueness, default=None)
    prompt = find_phrase(_leading(calls), [], _source(calls))
    return Role(calls[0].model, frame and _spellings(frame)[0], prompt)


def _leading(calls: Group) -> list[Wording]:
    """The texts in which a rule's `prompt` is looked for."""
    return [call.instructions if call.system else call.message for call in calls]


def _source(calls: Group) -> str:
    return "".join(line for file in {frame.file for frame in calls[0].frames} for line in linecache.getlines(file))


def _for_mark(calls: Group, unmarked: Group, taken: list[Role]) -> Role:
    """The rule of a role that `rolecast.role` marks.

    The mark already identifies its calls, so the rule only has to name today's model and fit no other role's call.
    """
    model = calls[0].model if len({call.model for call in calls}) == 1 else None
    named = re.sub(r"\W+", "_", f"marked {calls[0].mark}")
    spare = (Role(model, named + "_" * count) for count in itertools.count())
    for rule in itertools.chain(itertools.islice(_candidates(calls, unmarked), 1), spare):
        if (rule := replace(rule, model=model)) not in taken and not _fitting(rule, unmarked):
            break
    return rule


def _fitting(rule: Role, calls: Group) -> Group:
    return [call for call in calls if fits(rule, call, call.stack)]


def _common_frames(calls: Group) -> list[Frame]:
    """The functions that are on the stack of every call, and that a rule can name."""
    common = set.intersection(*({(frame.function, frame.file) for frame in call.frames} for call in calls))
    common -= {(frame.function, frame.file) for frame in calls[0].wrappers}
    return [frame for frame in calls[0].frames if (frame.function, frame.file) in common and _can_be_named(frame)]


def _can_be_named(frame: Frame) -> bool:
    try:
        Role(caller=_qualified(frame))
    except ConfigError:
        return False
    return "<" not in frame.name and stack.is_caller(frame, _qualified(frame))


def _vagueness(frame: Frame) -> tuple[bool, bool]:
    return not frame.telling, frame.relays


def _spellings(frame: Frame) -> list[str]:
    """The ways to name a function in a rule. A common name such as `run` needs its module, as libraries use it too."""
    return [frame.name, _qualified(frame)] if stack.is_telling(frame.name) else [_qualified(frame)]


def _qualified(frame: Frame) -> str:
    module = Path(frame.file).stem if frame.module in ("", "__main__") else frame.module
    return f"{module}:{frame.name}" if frame.file else frame.name
