"""A name for each role that its author would know it by, and the line to which they would go to edit it."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from rolecast.calls.roles import stack
from rolecast.calls.roles.stack import Frame
from rolecast.discover.rules import Ruled
from rolecast.discover.sightings import Group

_CONSTANT = re.compile(r"\b[A-Z][A-Z_]+\b|\b\w+(?=_(?:prompt|system|instructions)\b)")
_RECEIVER = re.compile(r"\.run\w*\((\w+),|(\w+)(?=\.(\w+)\()")  # as in self.critic.run(...) and Runner.run(critic, ...)
# What has one of these methods is a string, a container or a pool, and its name says nothing of a role.
_NOT_AN_AGENTS = frozenset({*dir(str), *dir(list), *dir(dict), "map", "put", "result", "submit"})
_STRING = re.compile(r"""(["']).*?\1""")
_PERSONA = re.compile(
    r"\b(?:you are|you're|act as) (?:an?|the|our) ((?:[\w-]+ ){0,3}?[\w-]+)"
    r"(?= (?:who|that|which|for|of|at|in|on|with|and)\b|[^\w -]|$)",
    re.IGNORECASE,
)
_VAGUE = frozenset(
    re.findall(
        r"\w+",
        """a an are assistant expert friendly helpful instructions is please runner self specialist sys system template
        the this you your""",
    )
)


def names(roles: list[Ruled]) -> list[str]:
    """A different name for each role."""
    options = [list(_options(role, [other for other in roles if other is not role])) for role in roles]
    taken = {role.calls[0].mark for role in roles}
    found = []
    for role, own in zip(roles, options, strict=True):
        theirs = [other for other in options if other is not own]
        stem = own[0] if own else "agent"
        if own and all(other[:1] != [stem] for other in theirs):
            distinct = [stem]
        else:
            distinct = [name for name in own if all(name not in other for other in theirs)]
        numbered = (f"{stem}_{number}" for number in range(2, len(roles) + 2))
        choices = [*distinct, stem, *numbered]
        found.append(role.calls[0].mark or next(name for name in choices if name not in taken))
        taken.add(found[-1])
    return found


def site(role: Ruled, roles: list[Ruled]) -> str | None:
    """The line that makes this role's calls and no other's; or else the line that holds its name or its prompt."""
    frames = [frame for frame in role.calls[0].frames if frame.file]
    rule = role.rule
    others = [other for other in roles if other is not role]
    for frame in frames:
        if rule.caller and stack.is_caller(frame, rule.caller) and _is_its_own(frame, others):
            return frame.site
    if line := _own_line(role, others):
        return line.site
    quoted = [f"{quote}{name}{quote}" for name in (rule.caller, role.calls[0].agent) for quote in "\"'" if name]
    for needle in filter(None, (*quoted, rule.message, rule.prompt)):
        for frame in sorted(frames, key=lambda frame: frame.relays) if others else ():
            if lines := [n for n, text in enumerate(linecache.getlines(frame.file), 1) if needle in text]:
                return frame._replace(line=min((abs(n - frame.line), n) for n in lines)[1]).site
    return stack.site(frames) or (frames[0].site if frames else None)


def sites(groups: list[Group]) -> list[str]:
    """The lines at which the ways to some groups of calls part."""
    ways = [[frame for frame in group[0].frames if frame.file] for group in groups]
    parting = next((frames for frames in zip(*ways, strict=False) if len(set(frames)) > 1), ())
    return list(dict.fromkeys(frame.site for frame in parting))


def _own_line(role: Ruled, others: list[Ruled]) -> Frame | None:
    """The innermost line, outside any helper, that leads to this role's calls and no other's."""
    frames = [frame for frame in role.calls[0].frames if frame.file]
    parting = _parting(role, others, lambda frame: frame, files_only=True) if others else None
    return parting and next((frame for frame in frames[frames.index(parting) :] if not frame.relays), parting)


def _is_its_own(frame: Frame, others: list[Ruled]) -> bool:
    return all(frame not in call.frames for other in others for call in other.calls)


def _options(role: Ruled, others: list[Ruled]) -> Iterator[str]:
    first = role.calls[0]
    for frame in first.frames:
        named = role.rule.caller and frame.telling and stack.is_caller(frame, role.rule.caller)
        if named and all(frame[:2] != their[:2] for other in others for their in other.calls[0].frames):
            yield from _of_function(frame)
    if first.agent and all(call.agent == first.agent for call in role.calls):
        yield re.sub(r"\W+", "_", first.agent)
    parting = _parting(role, others, lambda frame: frame[:2])
    outer = first.frames[first.frames.index(parting) :] if parting else ()
    theirs = [frame for other in others for call in other.calls for frame in call.frames]
    # A function that another role is beneath too may still be this one's, if that role is only its tool's.
    homes = {_home(call.frames) for other in others for call in other.calls}
    for frame in outer:
        if frame.function in homes:
            break
        if not frame.relays and "<" not in frame.name:
            yield from _of_function(frame)
            if others and frame.file and all(frame.file != their.file for their in theirs):
                yield from _plain(Path(frame.file).stem)
        if frame.telling:
            break
    if line := _own_line(role, others):
        code = _STRING.sub("", linecache.getline(line.file, line.line))
        calls = _RECEIVER.findall(code)
        receivers = (passed or owner for passed, owner, method in calls if method not in _NOT_AN_AGENTS)
        for identifier in (*_CONSTANT.findall(code), *receivers):
            yield from _plain(identifier)
    if persona := _PERSONA.search(role.rule.prompt or first.system[:200]):
        yield from _plain(persona[1])
    if others:
        words = stack.words(role.rule.message or role.rule.prompt or "")
        yield from [word for word in words if word not in _VAGUE and len(word) > 2][:3]
        yield from (tool for tool in sorted(first.tools)[:1])


def _home(frames: stack.Frames) -> str | None:
    return next((frame.function for frame in frames if frame.telling), None)


def _of_function(frame: Frame) -> Iterator[str]:
    owner, _, function = frame.name.rpartition(".")
    if stack.is_telling(function):
        yield function.strip("_") if frame.file else re.sub(r"\W+", "_", function)
    yield from _plain(owner)


def _plain(identifier: str) -> Iterator[str]:
    """The words of an identifier that say something, if any do: `triage` of `TRIAGE_PROMPT`."""
    if words := [word for word in stack.words(identifier) if word not in _VAGUE and stack.is_telling(word)]:
        yield "_".join(words)


def _parting(
    role: Ruled, others: list[Ruled], key: Callable[[Frame], Hashable], *, files_only: bool = False
) -> Frame | None:
    """Going outwards, the first frame at which the way to this role's calls is the way to no other's."""

    def way(frames: stack.Frames) -> list[Frame]:
        return [frame for frame in frames if frame.file or not files_only]

    rivals = {tuple(map(key, way(call.frames))) for other in others for call in other.calls}
    for depth, frame in enumerate(way(role.calls[0].frames)):
        if not (rivals := {rival for rival in rivals if rival[depth : depth + 1] == (key(frame),)}):
            return frame
    return None
