"""A request and a reply in no provider's format. Each format is read into these values, and written from them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from rolecast.core.calls import Usage
from rolecast.providers.fields import Json, dump, parse

_DATA_URL = re.compile(r"data:(?P<type>[^;,]+)(?:;[^;,]+)*?;base64,")
PDF = "application/pdf"
CONTINUE = "Continue your last message from exactly where it stops. Do not repeat any of it."
"""What the user is made to say after a prefilled reply, for a model that cannot continue one unasked."""

# The first characters of each type of image, in base64.
_IMAGE_TYPES = {"iVBO": "image/png", "/9j/": "image/jpeg", "R0lG": "image/gif", "UklG": "image/webp"}

MediaKind = Literal["image", "pdf", "other"]


@dataclass(frozen=True, slots=True)
class Media:
    """An attachment: `data` in base64 with its `media_type`, or a `url`. One of the kind `other` may have neither."""

    kind: MediaKind
    media_type: str = ""
    data: str = ""
    url: str = ""
    detail: str | None = None

    @classmethod
    def at(cls, kind: MediaKind, url: str, detail: str | None = None) -> Media:
        """The attachment at `url`, which may be a data URL."""
        if found := _DATA_URL.match(url):
            return cls.of(kind, found["type"], url[found.end() :], detail)
        return cls(kind, url=url, detail=detail)

    @classmethod
    def of(cls, kind: MediaKind, media_type: str, data: str, detail: str | None = None) -> Media:
        """An image gets the type that its `data` shows. OpenAI takes one with a wrong type, and Claude refuses it."""
        return cls(kind, _IMAGE_TYPES.get(data[:4], media_type) if kind == "image" else media_type, data, detail=detail)

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"

    def __str__(self) -> str:
        return "[attachment]"


@dataclass(slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is the text that the model wrote, which should be JSON.

    `name` is that of a `Tool`. If that is an MCP server or a set of tools, `member` says which of its tools is meant.
    `state` is what the provider wants back with the call in the next request, such as the reasoning that led to it.
    """

    id: str
    name: str
    arguments: str = ""
    state: Any = None
    member: str = ""

    def parsed(self) -> Json:
        """The arguments as an object. Malformed ones come under `INVALID_JSON`, so that they do not look empty."""
        value = parse(self.arguments.encode(errors="replace")) if self.arguments.strip() else {}
        return value if isinstance(value, dict) else {"INVALID_JSON": self.arguments}

    def __str__(self) -> str:
        value = parse(self.arguments.encode(errors="replace"))
        return f"{self.name}({json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else self.arguments})"


def as_arguments(given: object) -> str:
    """The text of a call's arguments, which some formats give as text and others as an object."""
    return given if isinstance(given, str) else dump(given) if given else ""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool returned for the call `call_id`."""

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
    """One message. An assistant's may have `calls`. A user's may have their `results`, which precede its content."""

    role: Literal["system", "user", "assistant"]
    content: list[str | Media] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.content if isinstance(part, str))

    def __str__(self) -> str:
        returned = [part for result in self.results for part in result.content]
        return "\n".join(filter(None, map(str, [*returned, *self.content, *self.calls])))


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool on offer. `kind` is the provider's word for its type, and a tool that has no name is named by that.

    The provider itself runs a `hosted` tool, such as web search or a remote MCP server, before the reply is sent.
    """

    name: str
    description: str | None = None
    schema: Json = field(default_factory=dict)
    strict: bool = False
    kind: str = "function"
    hosted: bool = False


@dataclass(frozen=True, slots=True)
class Output:
    """The reply must be JSON, and must fit `schema` if there is one."""

    schema: Json | None = None
    name: str = "reply"
    strict: bool = False

    def in_words(self) -> str:
        """The same demand as a sentence for the system prompt, for a model that cannot be bound to a format."""
        shape = f"JSON that fits this schema: {dump(self.schema)}" if self.schema else "one JSON object"
        return f"Give your final reply with no code fence and no other text, as {shape}"


@dataclass(slots=True)
class Conversation:
    """All that a request asks of a model.

    `settings` are the plain parameters under the names that Chat Completions has for them, but for the limit on
    output, which is `limit`. `tool_choice` is `auto`, `none` or `required`.

    Two lists name what was in the request and is not held here. The agent may depend on what is `foreign`, so such a
    conversation is never written in another format. It cannot depend on `hints`, which are dropped with a note.
    """

    turns: list[Turn] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_choice: str | None = None
    forced_tool: str | None = None
    parallel_calls: bool = True
    output: Output | None = None
    effort: str | None = None
    settings: Json = field(default_factory=dict)
    streamed: bool = False
    model: str | None = None
    foreign: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    @property
    def system(self) -> str:
        """The system prompt, which is the first run of system turns. Later ones are part of the conversation."""
        runs = (turns for role, turns in groupby(self.turns, lambda turn: turn.role) if role == "system")
        return "\n\n".join(filter(None, (turn.text for turn in next(runs, ()))))

    @property
    def prompt(self) -> str:
        """The text of the user's first turn."""
        return next((turn.text for turn in self.turns if turn.role == "user"), "")

    def add(self, turn: Turn) -> None:
        """Append a turn. Some formats send each tool call or result as a message of its own, and those are joined."""
        last = self.turns[-1] if self.turns else None
        if last and last.role == turn.role and (turn.calls or last.calls or (turn.results and last.results)):
            last.content += turn.content
            last.calls += turn.calls
            last.results += turn.results
        else:
            self.turns.append(turn)

    def take_settings(self, body: Json, plain: Iterable[str], handled: Iterable[str]) -> None:
        """Copy the `plain` parameters of `body`. Any that is neither plain nor `handled` by the caller is foreign."""
        known = {"model", "stream", *plain, *handled}
        for name, value in body.items():
            if (value or value == {}) and name not in known:  # an empty object switches a feature on, with its defaults
                self.foreign.append(f"the parameter {name}")
        self.settings |= {name: body[name] for name in plain if body.get(name) is not None}

    def take_limits(self, limit: int | None, stops: object = None) -> None:
        """Set the limit on output tokens and the stop sequences, of which `stops` is one or a list."""
        if limit is not None:
            self.settings["limit"] = limit
        listed = stops if isinstance(stops, list) else [stops] if stops else []
        if not all(isinstance(stop, str) for stop in listed):
            self.foreign.append("a stop sequence that is not text")
        elif listed:
            self.settings["stop"] = listed

    def take_hints(self, holder: str, fields: Json, *carried: str) -> None:
        """Count as a hint whatever is set in the object `holder`, besides the fields that are `carried` over."""
        self.hints += [f"{holder}.{name}" for name, value in fields.items() if value and name not in carried]

    def unread(self, what: str) -> Media:
        """Count a part of a message as foreign, and return an attachment to stand in its place."""
        self.foreign.append(what)
        return Media("other")


@dataclass(frozen=True, slots=True)
class Fault:
    """An error inside a response of status 200: the status that it stands for, and the provider's error object."""

    status: int
    body: bytes


@dataclass(slots=True)
class ModelReply:
    """What a model answered.

    `text` is that of the first choice, and `asides` are the model's other texts: its thinking, and any other choices.
    `calls` are all the tool calls that the agent could run, from every choice, and `hosted_calls` those that the
    provider ran itself. `finish_reason` is `stop`, `length`, `tool_calls` or `content_filter` in every format, or else
    the provider's own word in lower case.
    """

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage | None = None
    model: str | None = None
    id: str | None = None
    complete: bool = True
    fault: Fault | None = None
    hosted_calls: list[ToolCall] = field(default_factory=list)
    created: int = 0
    asides: list[str] = field(default_factory=list)

    @property
    def turn(self) -> Turn:
        """The reply as the next turn of its conversation."""
        return Turn("assistant", [self.text] if self.text else [], list(self.calls))

    def __str__(self) -> str:
        return str(self.turn)
