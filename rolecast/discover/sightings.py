"""What discovery notes of each call: where it was made, what it asked for, and what it was told."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rolecast.calls.roles.marks import marked
from rolecast.calls.roles.stack import Frame, Frames, is_own
from rolecast.core.calls import Call
from rolecast.discover.wording import RunTexts, Wording, said, strings_in
from rolecast.providers import Conversation, HttpRequest, ModelReply, ModelRequest, read_reply

_CLIENTS = frozenset({"openai", "anthropic", "litellm", "ollama", "botocore", "httpx", "httpx2", "requests", "aiohttp"})


@dataclass(frozen=True, slots=True, eq=False)
class Sighting:
    """The call that came `turn`-th in the run `run`.

    `frames` are the user's own and the graph's, innermost first. `stack` adds the libraries', which a rule may name.
    `agent` is the name that a framework has for the agent that made the call, or nothing. `wrappers` are those
    of `frames` that may exist only for the search. `exchange` is an answered call's request and reply.
    """

    run: int
    turn: int
    model: str
    instructions: Wording
    message: Wording
    tools: frozenset[str] = frozenset()
    frames: Frames = ()
    stack: Frames = ()
    mark: str | None = None
    signed: bool = False
    call: Call | None = None
    agent: str = ""
    wrappers: Frames = ()
    exchange: tuple[ModelRequest, bytes] | None = field(default=None, repr=False)

    @property
    def system(self) -> str:
        return self.instructions.text

    @property
    def prompt(self) -> str:
        return self.message.text


Group = list[Sighting]


def with_wrappers(seen: Group) -> Group:
    """Note the function that was given as the agent, and those defined inside it that every call is beneath.

    Users often write it only to adapt their service to a search. It is no mere wrapper if it calls a provider's SDK or
    an HTTP client itself, as production must then run it too.
    """
    entries = {next((frame[:2] for frame in reversed(call.frames) if frame.file), None) for call in seen}
    if len(entries) != 1 or (entry := entries.pop()) is None:
        return seen
    function, file = entry
    everywhere = set.intersection(*({frame[:2] for frame in call.frames} for call in seen))
    inside = {
        each for each in everywhere if each[1] == file and f"{each[0]}.<locals>.".startswith(f"{function}.<locals>.")
    }
    for call in seen:
        for inner, frame in itertools.pairwise(call.stack):
            if inner.module.partition(".")[0] in _CLIENTS:
                inside.discard(frame[:2])
    return [replace(call, wrappers=tuple(frame for frame in call.frames if frame[:2] in inside)) for call in seen]


class _Asked(NamedTuple):
    """`request` is a number by which the reply is paired with it."""

    request: int
    model: str
    system: str
    prompt: str
    tools: frozenset[str]
    agent: str = ""
    frames: Frames = ()
    mark: str | None = None
    signed: bool = False


class _Answered(NamedTuple):
    request: int
    call: Call
    said: list[str]


class Watch:
    """Follows one run, from any thread. The modules of `package` are the user's own, even if they are installed."""

    def __init__(self, given: object, redact: Callable[[str], str] = str, package: str | None = None) -> None:
        self._given = list(strings_in(given))
        self._redact = redact
        self._package = package
        self._events: list[_Asked | _Answered] = []
        self._unanswered: dict[int, tuple[ModelRequest, int]] = {}  # holds each request, so that its id is not reused
        self._exchanges: dict[int, tuple[ModelRequest, bytes]] = {}
        self._lock = threading.Lock()

    def asked(self, request: ModelRequest, frames: Frames) -> None:
        """A `Casting`'s listener."""
        about = request.model, request.system, request.prompt, frozenset(request.tools)
        agent = next((frame.agent for frame in frames if frame.agent), "")
        mark = next(reversed(marked.get()), None)
        with self._lock:
            self._unanswered[id(request.request)] = request, len(self._events)
            self._events.append(_Asked(len(self._events), *about, agent, frames, mark, request.signed))

    def answered(self, request: HttpRequest, call: Call, body: bytes) -> None:
        """A trial's witness."""
        texts = said(read_reply(body))
        with self._lock:
            if asked := self._unanswered.pop(id(request), None):
                self._events.append(_Answered(asked[1], call, texts))
                self._exchanges[asked[1]] = asked[0], body

    def recorded(self, asked: Conversation, reply: ModelReply | None, agent: str, call: Call) -> None:
        """Note a call from a log, which has no stack."""
        number = len(self._events)
        tools = frozenset(tool.name for tool in asked.tools)
        self._events.append(_Asked(number, asked.model or call.model, asked.system, asked.prompt, tools, agent))
        self._events.append(_Answered(number, call, said(reply)))

    def sightings(self, run: int) -> list[Sighting]:
        """The run's calls, in order."""
        with self._lock:
            events = self._events.copy()
        context = RunTexts(self._given)
        calls = {event.request: event.call for event in events if isinstance(event, _Answered)}
        turns: dict[int, int] = {}
        found: list[Sighting] = []
        for event in events:
            if isinstance(event, _Answered):
                context.add(event.said, turns[event.request])
                continue
            turns[event.request] = len(found)
            system = context.wording(self._redact(event.system))
            message = context.wording(self._redact(event.prompt))
            own = tuple(frame._replace(agent="") for frame in event.frames if self._is_own(frame))
            about = event.tools, own, event.frames, event.mark, event.signed, calls.get(event.request), event.agent
            exchange = self._exchanges.get(event.request)
            found.append(Sighting(run, len(found), event.model, system, message, *about, exchange=exchange))
        return found

    def _is_own(self, frame: Frame) -> bool:
        return not frame.file or is_own(frame.file) or frame.module.partition(".")[0] == self._package
