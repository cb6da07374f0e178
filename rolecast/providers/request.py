"""A request to a model, parsed once, and the description of the wire format that it is in."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import quote

from rolecast.core.calls import Usage
from rolecast.providers.conversation import Conversation, Tool
from rolecast.providers.draft import Draft
from rolecast.providers.editor import Editor
from rolecast.providers.fields import Json, dump, mappings, system_in, text_of
from rolecast.providers.reader import Reader
from rolecast.providers.repairs import Repairer
from rolecast.providers.speaker import Speaker

FormatName = Literal[
    "chat", "responses", "completions", "messages", "contents", "interactions", "converse", "invoke", "ollama"
]

_BYTES_PER_TOKEN = 4
_ATTACHMENT = re.compile(rb'(?:;base64,|"(?:data|bytes)": ?"|"images": ?\[")[\w+/\\=-]{4000,}')
_ATTACHMENT_CLUES = (b";base64,", b'"data"', b'"bytes"', b'"images"')
_ATTACHMENT_TOKENS = 1500  # about one large image, whose size in bytes says little
# For each attachment, and for input that the server adds: the dearest image, or some twenty pages.
_UNSEEN_TOKENS = 50_000
_UNSEEN = re.compile(
    rb'"(?=[fsguwit])'  # the first letters of what follows, which makes the search several times as fast
    rb'(?:(?:file_id|file_url|file_?[uU]ri|s3Location|google_?[sS]earch|url_?[cC]ontext|web_search_options)"'
    rb'|(?:url|image_url)": ?"http|type": ?"(?:web_(?:search|fetch)|google_search|code_(?:execution|interpreter)))'
)
_TOOL_PROMPT_TOKENS = 1000  # Anthropic explains tool use to the model in several hundred tokens, and bills them
_TEMPLATE_TOKENS = 100  # some servers put a system prompt of their own first
_LONG_CACHE = re.compile(rb'"ttl": ?"(1h|12h)"')
# The models before Claude 3.7, whose cache reads still count against the limit.
_EARLY_CLAUDE = re.compile(r"claude-3-(?:5-|haiku|sonnet|opus)")


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """An HTTP request, whatever client made it. `url` is absolute and header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, slots=True, eq=False)
class WireFormat:
    """One API's way to spell requests and replies, with the code that reads and writes them.

    `maker` is the provider whose format this is, if a `Choice` can name it. `system_at`, `turns_at` and `tools_at` are
    the fields that may hold the system prompt, the messages and the tools. With `system_in_turns`, the messages may
    hold the system prompt too.

    A candidate of another provider can be asked in a format that has `write`, and an agent can be answered in one
    that has a `speaker`.
    """

    name: FormatName
    title: str
    read: Callable[[Json], Conversation]
    read_tools: Callable[[Json], list[Tool]]
    reader: type[Reader]
    editor: Editor
    maker: str | None = None
    system_at: tuple[str, ...] = ()
    turns_at: tuple[str, ...] = ("messages",)
    tools_at: tuple[str, ...] = ("tools", "functions", "web_search_options")
    system_in_turns: bool = False
    write: Callable[[Conversation, Draft], None] | None = None
    speaker: type[Speaker] | None = None
    repairer: type[Repairer] = Repairer


@dataclass(frozen=True, slots=True)
class ApiUrl:
    """All that follows from the URL of a call alone. It is worked out once for each URL.

    `found` is the match of the format's path. `provider` is who sends the bill: a name where there is one, or else
    the host. `model` is the name in the path, if there is one, and `model_at` is where it is in the URL.
    """

    found: re.Match[str]
    host: str
    path: str
    query: str
    provider: str
    model: str | None
    model_at: tuple[int, int] | None
    presigned: bool


@dataclass(frozen=True, slots=True)
class OtherModel:
    """A model that a request lets the server call up to `uses` times, as an advisor or a fallback."""

    model: str
    output_limit: int | None
    uses: int = 1


@dataclass(slots=True, eq=False)
class ModelRequest:
    """A request that is an LLM call. `fields` is its parsed body, which must not be changed.

    - `provider` is a name such as `openai`, or the host of a remote OpenAI-compatible server.
    - `model` is the name asked for. With `alias` it is a deployment's name, and the reply has the real one.
    - `wants_text` is false for embeddings and the like, which are metered but belong to no role.
    - A `stateful` request depends on state kept by the server, and is never cached. `continues` is the id of an
      earlier response that the server must still have.
    - `output_limit` is the limit on one reply, and `replies` is how many the request asks for.
    - `added` are fields that the meter needs in the body, such as the option that asks a stream for its usage.
    - `tool_names` maps the names under which rolecast sends tools to the agent's own, where they differ.
    """

    request: HttpRequest
    url: ApiUrl
    format: WireFormat
    fields: Json
    provider: str
    model: str
    wants_text: bool = True
    streamed: bool = False
    stateful: bool = False
    alias: bool = False
    output_limit: int | None = None
    replies: int = 1
    continues: str | None = None
    service_tier: str | None = None
    region: str | None = None
    other_models: tuple[OtherModel, ...] = ()
    own_reader: type[Reader] | None = None  # in place of the format's
    added: Json | None = None
    tool_names: Mapping[str, str] | None = None
    _body: bytes | None = field(default=None, init=False, repr=False)
    _stripped: tuple[bytes, int] | None = field(default=None, init=False, repr=False)

    @property
    def body(self) -> bytes:
        """The bytes to send when the call is metered."""
        if self.added is None:
            return self.request.body
        self._body = self._body or dump(self.fields | self.added).encode()
        return self._body

    @property
    def signed(self) -> bool:
        """Whether a signature, in a header or in the URL, covers the request. Then it cannot be edited."""
        return self.url.presigned or self.request.headers.get("authorization", "").startswith("AWS4-")

    @property
    def background(self) -> bool:
        """Whether the provider answers later, so that the agent fetches the reply with another request."""
        return bool(self.fields.get("background"))

    @property
    def conversation(self) -> Conversation:
        """All that the request asks, read anew each time. The properties below are much quicker."""
        conversation = self.format.read(self.fields)
        conversation.model, conversation.streamed = self.model, self.streamed
        return conversation

    @property
    def system(self) -> str:
        """The text of the system prompt, or an empty string."""
        texts = [text_of(self.fields.get(name)) for name in self.format.system_at]
        if self.format.system_in_turns:
            texts.append(system_in(self.fields.get(self.format.turns_at[0])))
        return "\n\n".join(filter(None, texts))

    @property
    def prompt(self) -> str:
        """The text of the user's first message."""
        given = next(filter(None, map(self.fields.get, self.format.turns_at)), None)
        for message in mappings(given):
            if (message.get("role") or message.get("type") or "user") in ("user", "user_input"):
                return text_of(message.get("content") or message)
        return text_of(given)

    @property
    def offered(self) -> list[Tool]:
        """The tools on offer, under the agent's own names for them."""
        if self.fields.keys().isdisjoint(self.format.tools_at):
            return []
        tools = self.format.read_tools(self.fields)
        if names := self.tool_names:
            return [replace(tool, name=names.get(tool.name, tool.name)) for tool in tools]
        return tools

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the tools on offer."""
        return tuple(tool.name for tool in self.offered)

    @property
    def cache_reads_exempt(self) -> bool:
        """Whether tokens read from the provider's cache are left out of its rate limit on input tokens."""
        if self.provider in ("bedrock", "api.groq.com"):
            return True
        is_claude = self.provider == "anthropic" or "claude" in self.model
        return is_claude and self.provider != "openrouter" and not _EARLY_CLAUDE.search(self.model)

    @property
    def input_tokens(self) -> int:
        """A rough count, for rate limits."""
        rest, attachments = self._without_attachments()
        return len(rest) // _BYTES_PER_TOKEN + attachments * _ATTACHMENT_TOKENS

    def ceiling(self, assumed_output_tokens: int) -> Usage:
        """The most that the call can use. `assumed_output_tokens` serves where the request sets no limit.

        Input that the request only refers to, such as a file or an earlier response, has an allowance, not a bound.
        """
        rest, attachments = self._without_attachments()
        unseen = attachments + len(_UNSEEN.findall(rest)) + self.stateful
        # No tokenizer makes more than one token of a byte.
        prompt = len(rest) + _TEMPLATE_TOKENS + unseen * _UNSEEN_TOKENS + (b'"tools"' in rest) * _TOOL_PROMPT_TOKENS
        output = assumed_output_tokens if self.output_limit is None else self.output_limit
        kept = _LONG_CACHE.findall(rest)
        most = Usage(
            input_tokens=prompt,
            output_tokens=output * self.replies,
            cache_write_tokens=prompt,
            cache_write_1h_tokens=prompt if b"1h" in kept and b"12h" not in kept else 0,
            cache_write_12h_tokens=prompt if b"12h" in kept else 0,
            service_tier=self.service_tier,
            region=self.region,
        )
        if not self.other_models:
            return most
        # Another model reads the prompt and what has been written so far.
        helping = replace(most, input_tokens=prompt + output)
        others = [
            (other.model, replace(helping, output_tokens=other.output_limit or assumed_output_tokens))
            for other in self.other_models
            for _ in range(other.uses)
        ]
        return replace(most, others=tuple(others))

    def reader(self, content_type: str, headers: Mapping[str, str] | None = None) -> Reader:
        """A reader for one response. Some Bedrock models give usage only in its `headers` (names in lower case)."""
        reader = (self.own_reader or self.format.reader)(content_type, headers or {})
        if self.tool_names:
            reader.names = self.tool_names
        return reader

    def url_for(self, model: str) -> str:
        """The URL that the request would have if it asked for `model`."""
        url = self.request.url
        if self.url.model_at is None or model == self.model:
            return url
        start, stop = self.url.model_at
        return url[:start] + quote(model.removeprefix("models/"), safe="@") + url[stop:]

    def _without_attachments(self) -> tuple[bytes, int]:
        """The body with its attachments taken out, and how many there were."""
        if self._stripped is None:
            body = self.body
            # The pattern takes a millisecond for each 100 kB, and most long bodies are only text.
            may_have = _has_long_word(body) and any(clue in body for clue in _ATTACHMENT_CLUES)
            self._stripped = _ATTACHMENT.subn(b"", body) if may_have else (body, 0)
        return self._stripped


def _has_long_word(body: bytes) -> bool:
    """It is true if `body` has 4,000 bytes in a row with no space, as an attachment does, and false for prose."""
    return any(body.find(b" ", at, at + 2000) < 0 for at in range(0, len(body) - 1999, 2000))
