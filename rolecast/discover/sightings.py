"""What discovery notes of each call: where it was made, what it asked for, and what it was told."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rolecast import providers
from rolecast.calls.roles.marks import marked
from rolecast.calls.roles.stack import Frame, Frames, is_own
from rolecast.core.calls import Call
from rolecast.discover.wording import Context, Wording, strings_in
from rolecast.providers import HttpRequest, parse

# Where the formats keep what a model said, and the arguments that it gave a tool.
_SAID = frozenset({"content", "text", "delta", "response", "arguments", "partial_json"})
_GIVEN = frozenset({"input", "args"})


@dataclass(frozen=True, slots=True, eq=False)
class Sighting:
    """The call that came `turn`-th in the run `run`.

    `frames` are the user's own and the graph's, innermost first. `stack` adds the libraries', which a rule may name.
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

    @property
    def system(self) -> str:
        return self.instructions.text

    @property
    def prompt(self) -> str:
        return self.message.text

    @property
    def agent(self) -> str:
        """The name that a framework has for the agent that made the call, or nothing."""
        return next((frame.agent for frame in self.stack if frame.agent), "")


Group = list[Sighting]


class _Asked(NamedTuple):
    reading: providers.Reading
    frames: Frames
    mark: str | None


class _Answered(NamedTuple):
    request: HttpRequest
    call: Call
    body: bytes


class Watch:
    """Follows one run, from any thread. The modules of `package` are the user's own, even if they are installed."""

    def __init__(self, given: object, redact: Callable[[str], str] = str, package: str | None = None) -> None:
        self._context = Context(given)
        self._redact = redact
        self._package = package
        self._events: list[_Asked | _Answered] = []
        self._lock = threading.Lock()

    def asked(self, reading: providers.Reading, frames: Frames) -> None:
        """A `Casting`'s listener."""
        with self._lock:
            self._events.append(_Asked(reading, frames, next(reversed(marked.get()), None)))

    def answered(self, request: HttpRequest, call: Call, body: bytes) -> None:
        """A trial's witness."""
        with self._lock:
            self._events.append(_Answered(request, call, body))

    def sightings(self, run: int) -> list[Sighting]:
        """The run's calls, in order. To be asked once."""
        with self._lock:
            events = self._events.copy()
        calls = {id(event.request): event.call for event in events if isinstance(event, _Answered)}
        turns: dict[int, int] = {}
        found: list[Sighting] = []
        for event in events:
            if isinstance(event, _Answered):
                self._context.add(_said(event.body), turns.get(id(event.request)))
                continue
            reading, frames, mark = event
            turns[id(reading.request)] = len(found)
            system = self._context.wording(self._redact(reading.system))
            message = self._context.wording(self._redact(reading.prompt))
            own = tuple(frame._replace(agent="") for frame in frames if self._is_own(frame))
            about = frozenset(reading.tools), own, frames, mark, reading.signed, calls.get(id(reading.request))
            found.append(Sighting(run, len(found), reading.model, system, message, *about))
        return found

    def _is_own(self, frame: Frame) -> bool:
        return not frame.file or is_own(frame.file) or frame.module.partition(".")[0] == self._package


def _said(body: bytes) -> list[str]:
    """What a reply says, whole or streamed, and the values in that if it is JSON."""
    if (whole := parse(body)) is not None:
        texts = list(_pieces(whole))
    else:
        events = [parse(line.removeprefix(b"data:")) for line in body.splitlines()]
        # The Responses API sends the whole text several times more, after its deltas.
        deltas = [event["delta"] for event in events if isinstance(event, dict) and isinstance(event.get("delta"), str)]
        texts = ["".join(deltas or _pieces(events))]
    inner = (parse(text.strip("`\n ").removeprefix("json").encode(errors="replace")) for text in texts)
    return [*texts, *strings_in(list(inner))]


def _pieces(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _GIVEN or (key in _SAID and isinstance(item, str)):
                yield from strings_in(item)
            else:
                yield from _pieces(item)
