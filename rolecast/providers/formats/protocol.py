"""What the pipeline needs to know of a provider's wire format. Formats do no I/O and never raise on odd bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from rolecast.core.calls import Usage


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """An HTTP request, whatever client made it. `url` is absolute and header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Fault:
    """An error inside a 200, as the status that it stands for and the provider's own error object."""

    status: int
    body: bytes


class Reader(Protocol):
    """Follows the decompressed body of one 2xx response, streamed or not.

    `started`: content has come, so the response can no longer be retried unseen. `complete`: the format's own end
    was seen. `usage` is `None` until the provider has given it. `model` is the one that the reply names.
    `finish_reason` is `stop`, `length`, `tool_calls` or `content_filter` in every format, or else the provider's own
    word in lower case. `response_id` is what a later request may give as the response that it `continues`.
    """

    started: bool
    complete: bool
    fault: Fault | None
    usage: Usage | None
    model: str | None
    finish_reason: str | None
    response_id: str | None

    def feed(self, chunk: bytes) -> bytes:
        """Take bytes cut anywhere. Return whole events for the agent, less a usage chunk that it did not ask for."""

    def close(self) -> bytes:
        """The body has ended with no error of the connection. Return any bytes still held.

        A stream that stops where a reply can stop is now `complete`, though it gave no finish reason.
        """


class Endpoint(Protocol):
    """A request that is an LLM call.

    `provider` is a name such as `openai`, or the host of a remote OpenAI-compatible server.
    `model` is the name asked for; with `alias` it is a deployment's name, and the reply has the real one. `body` is
    what to send: the request's own unless usage had to be asked for. A `stateful` request depends on state kept by
    the server, and is never cached. `input_tokens` is a rough count, for rate limits.
    `output_limit` is the request's limit on one reply, and `max_output_tokens` that on all the replies it asks for.
    `continues` is the id of an earlier response that the server must still have. With `cache_reads_exempt`, tokens
    read from the provider's cache do not count against its limit on input tokens.
    """

    @property
    def provider(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def alias(self) -> bool: ...
    @property
    def body(self) -> bytes: ...
    @property
    def streamed(self) -> bool: ...
    @property
    def stateful(self) -> bool: ...
    @property
    def input_tokens(self) -> int: ...
    @property
    def output_limit(self) -> int | None: ...
    @property
    def max_output_tokens(self) -> int | None: ...
    @property
    def continues(self) -> str | None: ...
    @property
    def cache_reads_exempt(self) -> bool: ...

    def ceiling(self, assumed_output_tokens: int) -> Usage:
        """The most that the call can use, for `Prices.worst_usd`. The assumption serves where it gives no limit.

        Input that the request only refers to, such as a file or an earlier response, has an allowance, not a bound.
        """

    def reader(self, content_type: str, headers: Mapping[str, str] | None = None) -> Reader:
        """A reader for one response. Some Bedrock models give usage only in its `headers` (names in lower case)."""
