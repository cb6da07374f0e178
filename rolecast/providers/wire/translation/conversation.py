"""A request and a reply in no provider's format. Each format is read into these values, and written from them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rolecast.providers.formats.fields import Json, parse
from rolecast.providers.wire.draft import Draft, Path

_DATA_URL = re.compile(r"data:(?P<type>[^;,]+)(?:;[^;,]+)*?;base64,")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic limits the characters, and OpenAI the length
_OPENING = "(The conversation begins.)"
PDF = "application/pdf"


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a PDF: `data` in base64 with its `media_type`, or a `url`."""

    kind: Literal["image", "pdf"]
    media_type: str = ""
    data: str = ""
    url: str = ""
    detail: str | None = None

    @classmethod
    def at(cls, kind: Literal["image", "pdf"], url: str, detail: str | None = None) -> Media:
        if found := _DATA_URL.match(url):
            return cls(kind, found["type"], url[found.end() :], detail=detail)
        return cls(kind, url=url, detail=detail)

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


@dataclass(slots=True)
class ToolCall:
    """`arguments` is JSON as the model wrote it. `state` is what its provider wants back with it: see `memory`."""

    id: str
    name: str
    arguments: str = ""
    state: Any = None

    def parsed(self) -> Json:
        """For the formats that hold an object. A malformed call stays malformed, and is not passed off as empty."""
        value = parse(self.arguments.encode(errors="replace")) if self.arguments.strip() else {}
        return value if isinstance(value, dict) else {"INVALID_JSON": self.arguments}


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    content: list[str | Media]
    failed: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.content if isinstance(part, str))

    @property
    def media(self) -> list[Media]:
        return [part for part in self.content if isinstance(part, Media)]


@dataclass(slots=True)
class Turn:
    """An assistant's turn may have `calls`. A user's may have their `results`, which come before its content."""

    role: Literal["system", "user", "assistant"]
    content: list[str | Media] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.content if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None
    schema: Json
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Output:
    """The reply is to be JSON, of `schema` if there is one."""

    schema: Json | None = None
    name: str = "reply"
    strict: bool = False

    def in_words(self) -> str:
        """For a system prompt, where a model cannot be bound to the format."""
        shape = f"JSON that fits this schema: {dump(self.schema)}" if self.schema else "one JSON object"
        return f"Give your final reply with no code fence and no other text, as {shape}"


@dataclass(slots=True)
class Conversation:
    """`settings` are the plain parameters, by the names that Chat Completions has for them, and `limit`.

    `reminder` is for the end of the system prompt, whichever prompt the candidate then has.
    """

    turns: list[Turn] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_choice: str | None = None  # auto, none or required
    forced_tool: str | None = None
    parallel_calls: bool = True
    output: Output | None = None
    effort: str | None = None
    settings: Json = field(default_factory=dict)
    streamed: bool = False
    reminder: str | None = None

    def add(self, turn: Turn) -> None:
        """Append a turn, joining the pieces into which some formats cut a round of tool calls or results."""
        last = self.turns[-1] if self.turns else None
        if last and last.role == turn.role and (turn.calls or last.calls or (turn.results and last.results)):
            last.content += turn.content
            last.calls += turn.calls
            last.results += turn.results
        else:
            self.turns.append(turn)

    def alternating(self, draft: Draft) -> tuple[str, list[Turn]]:
        """The system prompt, and turns that have content and alternate from the user's on, for Claude and Gemini."""
        prompts: list[str] = []
        turns: list[Turn] = []
        for turn in self.turns:
            content = [part for part in turn.content if not isinstance(part, str) or part.strip()]
            if turn.role == "system":
                prompts.append(turn.text)
                if turns:
                    draft.note(f"moved a later system message into the system prompt of {draft.model}")
            elif turns and turns[-1].role == turn.role:
                turns[-1].content += content
                turns[-1].calls += turn.calls
                turns[-1].results += turn.results
            elif content or turn.calls or turn.results:
                turns.append(Turn(turn.role, content, list(turn.calls), list(turn.results)))
        if not turns or turns[0].role != "user":
            turns.insert(0, Turn("user", [_OPENING]))
            draft.note(f"added an opening message from the user, which {draft.model} requires")
        return "\n\n".join(filter(None, prompts)), turns

    def write_settings(self, draft: Draft, paths: Mapping[str, Path]) -> None:
        for setting, value in self.settings.items():
            if setting in paths:
                draft.set(paths[setting], value)
            elif value is not False:
                note_dropped(draft, setting)


@dataclass(slots=True)
class Tokens:
    """`input` includes the two counts of the cache, and `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


@dataclass(slots=True)
class Reply:
    """What has come of a reply so far. `stop` is set once the provider has said why it ends."""

    id: str = ""
    model: str = ""
    created: int = 0
    pieces: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    stop: Literal["end", "length", "filtered"] | None = None
    tokens: Tokens | None = None
    error: object = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def say(self, piece: object) -> None:
        if isinstance(piece, str) and piece:
            self.pieces.append(piece)


def take_settings(draft: Draft, plain: Iterable[str], handled: Iterable[str]) -> Json:
    """The `plain` parameters that are set. One that is neither these nor `handled` may matter, and so is refused."""
    body = draft.body
    known = {"model", "stream", *plain, *handled}
    for name, value in body.items():
        if (value or value == {}) and name not in known:  # an empty object switches a feature on, with its defaults
            raise draft.refusal(f"the parameter {name}")
    return {name: body[name] for name in plain if body.get(name) is not None}


def stop_sequences(draft: Draft, name: str) -> list[str] | None:
    """The stop sequences in the parameter `name`, which may also hold a single one."""
    given = draft.body.get(name) or []
    stops = given if isinstance(given, list) else [given]
    if not all(isinstance(stop, str) for stop in stops):
        raise draft.refusal(f"something other than text in {name}")
    return stops or None


def note_dropped(draft: Draft, what: str) -> None:
    draft.note(f"dropped {what}, which has no counterpart for {draft.model}")


def note_others(draft: Draft, holder: str, fields: Json, *carried: str) -> None:
    """Note as dropped whatever is set in `fields`, besides those that are `carried` over."""
    for name, value in fields.items():
        if value and name not in carried:
            note_dropped(draft, f"{holder}.{name}")


def portable(call_id: str) -> str:
    """An id of a tool call that every provider accepts."""
    return call_id if _PORTABLE_ID.fullmatch(call_id) else f"call_{fingerprint(call_id)}"


def fingerprint(value: object) -> str:
    return hashlib.blake2b(dump(value).encode(), digest_size=12).hexdigest()


def dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def event(name: str, /, **fields: object) -> bytes:
    """A named server-sent event."""
    return f"event: {name}\ndata: {dump({'type': name, **fields})}\n\n".encode()
